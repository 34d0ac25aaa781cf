"""One time limit for a call that takes several steps."""

import math
import time
from collections.abc import Callable
from contextlib import suppress
from typing import TypeVar

from covey.client.session import Session, checked_timeout
from covey.client.value_store import ValueStore
from covey.errors import LeaseLost, NotFound, Timeout, Unavailable

A = TypeVar("A")
T = TypeVar("T")


class TimeLimit:
    def __init__(self, timeout: float | None) -> None:
        self._timeout = checked_timeout(timeout)
        self.deadline = time.monotonic() + self._timeout

    @property
    def left(self) -> float | None:
        """The timeout for the next step. It is rounded up, so that a message quotes the figure that the user gave."""
        if math.isinf(self._timeout):
            return None
        return min(self._timeout, max(0, math.ceil(10 * (self.deadline - time.monotonic()))) / 10)

    def at_most(self, seconds: float) -> float:
        """So long, or the time that is left if that is less."""
        return max(0.0, min(seconds, self.deadline - time.monotonic()))

    def check(self, reason: str) -> None:
        """Raise `Timeout` once the time is up. The reason completes "waited for ..."."""
        if time.monotonic() >= self.deadline:
            raise Timeout(f"waited {self._timeout:g} s for {reason}")

    def with_store(self, session: Session, run: str, step: Callable[[ValueStore], T]) -> T:
        """Run a step that moves blobs, and again while the workspace is unavailable and time is left."""
        while True:
            try:
                with ValueStore(session, run, patient=self.left is None) as store:
                    return step(store)
            except Unavailable as error:
                if not self.left:
                    raise Timeout(f"waited {self._timeout:g} s for the workspace: {error}") from None
                time.sleep(0.1)

    def upload(self, session: Session, run: str, step: Callable[[ValueStore], T]) -> T:
        """`with_store`, for a step that waits with its uploads. A pause past the lease then has them collected."""
        with suppress(LeaseLost):
            return self.with_store(session, run, step)
        return self.with_store(session, run, step)

    def fetch(self, session: Session, run: str, find: Callable[[], A], read: Callable[[ValueStore, A], T]) -> T:
        """Read what `find` points to. If that was replaced and collected before it could be pinned, ask again."""
        found = find()
        while True:
            try:
                return self.with_store(session, run, lambda store: read(store, found))  # noqa: B023
            except NotFound:
                gone, found = found, find()
                if found == gone:
                    raise
