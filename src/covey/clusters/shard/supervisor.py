"""The parent of a shard's process: it tells the workspace of a death at once, and may start the shard again.

It runs inside the shard's job, so it works on every launcher and needs no caller. It forks before any of the user's
code has run, which spares each new process the imports.
"""

import faulthandler
import logging
import mmap
import os
import re
import secrets
import signal
import sys
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from types import FrameType

from covey.client.session import Session
from covey.clusters.ops import membership
from covey.errors import Error
from covey.launchers.child_process import die_with_parent
from covey.launchers.processes import describe_exit

DEATHS_ALLOWED = 10  # in a row, each before it had served for STEADY seconds
STEADY = 60.0
PAUSE = 0.1  # more after each of those deaths
LAST_WORDS = 3000  # bytes

_ENDING = (signal.SIGINT, signal.SIGTERM)
_EXCEPTION = re.compile(r"^[\w.]*(?:Error|Exception): .*", re.MULTILINE)  # its message may go on for more lines

log = logging.getLogger("covey")


class Ward:
    """What a shard's process knows of its supervisor. What it notes lies in memory that the two share."""

    def __init__(self, supervisor: str, is_replacement: bool) -> None:
        self.supervisor = supervisor
        self.is_replacement = is_replacement
        self._notes = memoryview(mmap.mmap(-1, 16)).cast("d")

    def note_serving(self) -> None:
        self._notes[0] = time.monotonic()

    def note_dismissal(self) -> None:
        """The cluster was stopped or deleted, so this end is no death."""
        self._notes[1] = 1

    @property
    def seconds_served(self) -> float:
        return time.monotonic() - self._notes[0] if self._notes[0] else 0

    @property
    def was_dismissed(self) -> bool:
        return bool(self._notes[1])


class Supervisor:
    def __init__(self, connect: Callable[[], Session], name: str, rank: int, launch: int, restart: bool) -> None:
        self._connect = connect
        self._seat = name, rank, launch
        self._name = f"shard {rank} of {name!r}"
        self._restart = restart
        self._id = secrets.token_hex(16)
        self._child: int | None = None
        self._was_signalled = self._has_served = False

    def fork(self) -> Ward:
        """Returns in each of the shard's processes in turn. The supervisor itself exits as the last of them did."""
        handlers = {number: signal.signal(number, self._pass_on) for number in _ENDING}
        deaths = 0
        ward = Ward(self._id, is_replacement=False)
        while True:
            (output, sink), (lifeline, held) = os.pipe(), os.pipe()
            signal.pthread_sigmask(signal.SIG_BLOCK, _ENDING)  # until each side knows which it is
            if not (child := os.fork()):
                _detach(sink, lifeline, unused=(output, held))
                for number, handler in handlers.items():
                    signal.signal(number, handler)
                signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING)
                return ward
            self._child = child
            signal.pthread_sigmask(signal.SIG_UNBLOCK, _ENDING)
            os.close(sink)
            os.close(lifeline)
            code, last_words = self._outlive(child, ward, output)
            os.close(held)
            self._has_served |= ward.seconds_served > 0
            deaths = 1 if ward.seconds_served > STEADY else deaths + 1
            if self._was_signalled or ward.was_dismissed or not self._goes_on(ward, deaths, code, last_words):
                sys.exit(code if code >= 0 else 128 - code)
            time.sleep(PAUSE * (deaths - 1))
            ward = Ward(self._id, is_replacement=True)

    def _outlive(self, child: int, ward: Ward, output: int) -> tuple[int, str]:
        """Its exit code, and the end of what it printed since it began to serve, or else since its start."""
        tails = {False: b"", True: b""}

        def keep(data: bytes) -> None:
            has_served = ward.seconds_served > 0
            tails[has_served] = (tails[has_served] + data)[-LAST_WORDS:]

        copier = threading.Thread(target=_copy, args=(output, keep), daemon=True)
        copier.start()
        code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        self._child = None
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(child, signal.SIGKILL)  # what its services forked, which may hold its port
        copier.join(0.5)  # at once, unless a process out of reach holds the pipe
        return code, tails[ward.seconds_served > 0].decode(errors="replace").strip()

    def _goes_on(self, ward: Ward, deaths: int, code: int, last_words: str) -> bool:
        """Only the workspace knows whether the rank is still this supervisor's."""
        cannot_start = code > 0 and not ward.is_replacement and not ward.seconds_served
        state: membership.Fate = "dead"
        if self._restart:
            state = "given up" if cannot_start or deaths >= DEATHS_ALLOWED else "restarting"
        request = membership.Died(*self._seat, self._id, state, _error(code, last_words))
        try:
            session = self._connect()
            try:
                is_wanted = session.call(membership.died, request, patient=state == "restarting")
            finally:
                session.close()
        except Error as error:
            log.debug("the death of %s was not recorded: %s", self._name, error)
            return False
        is_wanted |= code < 0 and not self._has_served  # the rank may still have been its predecessor's
        if is_wanted and not cannot_start:
            outcome = {"dead": "", "given up": ", and is given up", "restarting": ", and is started again"}[state]
            log.warning("%s %s%s", self._name, describe_exit(code), outcome)
        return is_wanted and state == "restarting"

    def _pass_on(self, number: int, frame: FrameType | None) -> None:
        """The first signal ends the shard in order. A later Ctrl-C ends it at once."""
        if self._child is None:
            if not self._was_signalled:
                raise KeyboardInterrupt
            return
        is_insistent = self._was_signalled and number == signal.SIGINT
        self._was_signalled = True
        with suppress(ProcessLookupError):
            os.kill(self._child, signal.SIGKILL if is_insistent else signal.SIGTERM)


def _detach(sink: int, lifeline: int, unused: tuple[int, ...]) -> None:
    os.setsid()
    os.dup2(sink, 2)
    for descriptor in (sink, *unused):
        os.close(descriptor)
    die_with_parent(lifeline)
    faulthandler.enable(2, all_threads=False)  # so that a crash in a library says where


def _copy(output: int, keep: Callable[[bytes], None]) -> None:
    while data := os.read(output, 1 << 16):
        keep(data)
        with suppress(OSError):
            while data:
                data = data[os.write(2, data) :]
    os.close(output)


def _error(code: int, last_words: str) -> str:
    """Its first line completes "it ...". What a process printed says nothing about a signal from outside."""
    if code == -signal.SIGKILL or not last_words:
        return describe_exit(code)
    gist = (_EXCEPTION.findall(last_words) or last_words.splitlines())[-1]
    printed = f", after printing: {gist:.300}" if code >= 0 else ""
    return f"{describe_exit(code)}{printed}\n{last_words}"
