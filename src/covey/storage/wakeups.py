"""Wakes the processes that wait on a folder workspace: each listens on a named pipe, which writers poke."""

import errno
import hashlib
import os
import secrets
import select
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Self

from covey.storage.disk import needing

EVERY_RUN = "all"


class Listener:
    """Hears of the changes to one run, or to all of them, from the moment it is made."""

    def __init__(self, folder: Path, run: str | None) -> None:
        draft = folder / secrets.token_hex(8)
        self._path = folder / f"{EVERY_RUN if run is None else _topic(run)}.{draft.name}"
        self._unread = b""
        with needing("named pipes (FIFOs)", folder.parent):
            os.mkfifo(draft)
        # Open for writing too, or the pipe would read as ended after the first poke.
        self._pipe = os.open(draft, os.O_RDWR | os.O_NONBLOCK)
        draft.rename(self._path)  # only now, because writers remove a pipe that nobody has open

    def fileno(self) -> int:
        return self._pipe

    def wait(self, timeout: float) -> set[str]:
        """The runs that changed since the last call. Waits for one, up to the timeout."""
        poll = select.poll()
        poll.register(self._pipe, select.POLLIN)
        if not poll.poll(timeout * 1000):
            return set()
        *names, self._unread = (self._unread + os.read(self._pipe, 1 << 16)).split(b"\n")
        return {name.decode(errors="replace") for name in names}

    def close(self) -> None:
        self._path.unlink(missing_ok=True)
        os.close(self._pipe)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def wake(folder: Path, runs: Collection[str]) -> None:
    """Best effort: the change is already committed, and listeners also look again on their own now and then."""
    try:
        pipes = os.listdir(folder)  # noqa: PTH208
    except OSError:
        return
    for pipe in pipes:
        topic, is_listening, _ = pipe.partition(".")
        for run in runs:
            if is_listening and topic in (EVERY_RUN, _topic(run)):
                _poke(f"{folder}/{pipe}", run)


def _poke(path: str, run: str) -> None:
    with suppress(OSError):  # a full pipe has woken its listener already
        try:
            pipe = os.open(path, os.O_WRONLY | os.O_NONBLOCK)
        except OSError as error:
            if error.errno == errno.ENXIO:  # its listener died
                Path(path).unlink()
            return
        try:
            os.write(pipe, f"{run}\n".encode())
        finally:
            os.close(pipe)


def _topic(run: str) -> str:
    return hashlib.blake2b(run.encode(), digest_size=8).hexdigest()
