"""Calls a function in a new interpreter that dies with this one.

Not a fork, which CUDA, OpenMP and threads do not survive. Unlike multiprocessing's spawn, it does not run `__main__`
again, and it takes lambdas and functions from notebooks.
"""

import fcntl
import logging
import os
import signal
import subprocess
import sys
import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import suppress
from multiprocessing import connection
from typing import Any

from covey.client.user_code import describe_error
from covey.errors import Error, RemoteError
from covey.launchers.processes import describe_exit, end_process_tree
from covey.launchers.script import Outline, pack, pack_global, unpack

EXIT_GRACE = 5.0  # for the user's exit handlers

_BOOTSTRAP = """
import sys
from contextlib import suppress
from multiprocessing.connection import Connection
channel, lifeline = Connection(int(sys.argv[1])), int(sys.argv[2])
with suppress(EOFError):  # the parent has gone already
    sys.path[:], sys.argv[:] = channel.recv()
    from covey.launchers.child_process import _main
    _main(channel, lifeline)
"""

log = logging.getLogger("covey")


class ChildProcess:
    """What the child logs to "covey" is logged here, and what it raises is raised here, both by `poll`."""

    def __init__(
        self,
        target: Callable[[], Any],
        env: Mapping[str, str],
        pass_fds: Sequence[int] = (),
        *,
        stdout: int | None = None,
        stderr: int | None = None,
    ) -> None:
        packed = pack(target)
        self.has_returned = False
        self.result: Any = None
        self._exit_by = float("inf")
        self._channel, their_channel = connection.Pipe()
        their_lifeline, self._lifeline = os.pipe()
        with their_channel:
            descriptors = (their_channel.fileno(), their_lifeline)
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-u", "-c", _BOOTSTRAP, *map(str, descriptors)],
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                env={**os.environ, **env},
                pass_fds=(*descriptors, *pass_fds),
                start_new_session=True,  # Ctrl-C is for the parent to act on
            )
        os.close(their_lifeline)
        with suppress(OSError):  # if it has died already, that is noticed like any other death
            self._channel.send((sys.path, sys.argv))
            self._channel.send((log.getEffectiveLevel(), Outline.of_this_process(), packed))

    @property
    def pid(self) -> int:
        return self._process.pid

    def poll(self) -> bool:
        """Take its messages, and say whether it has ended. If it has not returned by then, it died."""
        has_exited = self._process.poll() is not None
        while message := self._receive():
            subject, content = message
            if subject == "log":
                log.log(content[0], "%s", content[1])
            elif subject == "wanted":
                with suppress(OSError):
                    self._channel.send(pack_global(content))
            elif subject == "returned":
                self.has_returned, self.result, self._exit_by = True, content, time.monotonic() + EXIT_GRACE
            else:
                raise content
        return has_exited or time.monotonic() > self._exit_by

    def close(self) -> None:
        """End it, and whatever it started. Call this once for every child, however it ended."""
        if self._process.poll() is None:
            end_process_tree(self.pid, grace=0)
        self._process.wait()
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(self.pid, signal.SIGKILL)
        self._channel.close()
        os.close(self._lifeline)

    @property
    def cause_of_death(self) -> str:
        return describe_exit(self._process.returncode)

    def _receive(self) -> Any:
        try:
            return self._channel.recv() if self._channel.poll() else None
        except (EOFError, OSError):
            self._channel.close()
            return None


def wait_for_news(children: Collection[ChildProcess], timeout: float) -> None:
    """Return when one of them may have something for `poll`."""
    channels = [child._channel for child in children if not child._channel.closed]
    connection.wait(channels, timeout if len(channels) == len(children) else min(timeout, 0.01))


class _ToParent(logging.Handler):
    def __init__(self, channel: connection.Connection) -> None:
        super().__init__()
        self._channel = channel
        self._pid = os.getpid()

    def emit(self, record: logging.LogRecord) -> None:
        self.send("log", (record.levelno, self.format(record)))

    def send(self, subject: str, content: object) -> None:
        with self.lock, suppress(OSError):  # type: ignore[union-attr]
            self._channel.send((subject, content))

    def fetch(self, name: str) -> Any:
        if os.getpid() != self._pid:
            return "a forked process has only what was in use before the fork"
        with self.lock:  # type: ignore[union-attr]
            self.send("wanted", name)
            return self._channel.recv()


def _main(channel: connection.Connection, lifeline: int) -> None:
    for descriptor in (channel.fileno(), lifeline):
        os.set_inheritable(descriptor, False)
    die_with_parent(lifeline)
    level, outline, packed = channel.recv()
    parent = _ToParent(channel)
    outline.install(parent.fetch)
    log.handlers, log.propagate = [parent], False
    log.setLevel(level)
    try:
        parent.send("returned", unpack(packed)())
    except Error as error:
        parent.send("raised", error)
    except BaseException as error:
        parent.send("raised", RemoteError(describe_error(error)))


def die_with_parent(lifeline: int) -> None:
    """End this process's whole group when the parent's end of the pipe closes."""
    if hasattr(fcntl, "F_SETSIG"):  # on Linux the kernel does it, which needs no GIL
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)

    def watch() -> None:
        os.read(lifeline, 1)
        os.killpg(0, signal.SIGKILL)

    threading.Thread(target=watch, daemon=True).start()
