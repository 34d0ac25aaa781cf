"""The background thread of a session: it renews leases, and sees to what the foreground had to leave undone."""

import atexit
import logging
import os
import secrets
import socket
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from covey.core import leases
from covey.core.backend import Backend
from covey.core.engine import UPKEEP_INTERVAL
from covey.core.forks import ForkAware
from covey.core.leases import Holder
from covey.errors import Error, Unavailable

log = logging.getLogger("covey")


class Heartbeat(ForkAware):
    """Holds no reference to its session, and ends when `is_wanted` says that the session is gone."""

    def __init__(self, backend: Backend, period: float, is_wanted: Callable[[], bool]) -> None:
        self._backend = backend
        self._period = period
        self._is_wanted = is_wanted
        self.after_fork_in_child()
        self.watch_forks()

    def after_fork_in_child(self) -> None:
        # The parent goes on renewing and closing its own leases.
        self.holders: dict[str, Holder] = {}
        self._due: dict[str, float] = {}
        self._errands: deque[Callable[[], object]] = deque()
        self._lock = threading.Lock()
        self._thread: threading.Thread | None = None
        self._closing = threading.Event()

    def start(self) -> None:
        if self._thread is None:
            with self._lock:
                if self._thread is None:
                    self._closing = threading.Event()
                    thread = threading.Thread(target=self._run, args=[self._closing], name="covey", daemon=True)
                    thread.start()
                    self._thread = thread  # only now, in case of a Ctrl-C
                    atexit.register(self.close)

    def new_lease(self) -> Holder:
        """A lease that is renewed until it is closed. The first call that needs it opens it."""
        holder = Holder(secrets.token_hex(16), self._period, socket.gethostname(), os.getpid())
        self._backend.guard_lease(holder.lease)
        self._due[holder.lease] = time.monotonic() + self._period / 3
        self.holders[holder.lease] = holder
        self.start()
        return holder

    def close_lease(self, lease: str, death: str | None = None) -> None:
        """It raises no `Error`, which would hide a Ctrl-C and cut short its caller's clearing up."""

        def close() -> None:
            self._backend.execute(leases.close, leases.Close(lease, death), None, 0)
            self._backend.unguard_lease(lease)

        self.holders.pop(lease, None)
        self._due.pop(lease, None)
        with suppress(Error):  # then it lapses
            self.see_to(close)

    def see_to(self, errand: Callable[[], object]) -> None:
        """Do something now or, if the workspace is unavailable, as soon as it is back."""
        try:
            errand()
        except Unavailable:
            self.see_to_later(errand)

    def see_to_later(self, errand: Callable[[], object]) -> None:
        self._errands.append(errand)

    def close(self) -> None:
        with self._lock:
            thread, self._thread = self._thread, None
            self._closing.set()
        atexit.unregister(self.close)
        if thread is not None and thread is not threading.current_thread():
            thread.join(timeout=2)
        for lease in list(self.holders):
            self.close_lease(lease)
            self._backend.unguard_lease(lease)
        self._errands.clear()
        self._backend.close()

    def _run(self, closing: threading.Event) -> None:
        while not closing.wait(min(UPKEEP_INTERVAL, self._period / 6)):
            if not self._is_wanted():
                self.close()
                return
            for chore in (self._renew, self._run_errands, self._backend.upkeep):
                try:
                    chore()
                except Error as error:  # the foreground meets the same error, and reports it
                    log.debug("upkeep failed: %s", error)
                except Exception:
                    log.exception("upkeep failed")

    def _renew(self) -> None:
        for lease, holder in list(self.holders.items()):
            started = time.monotonic()
            if self._due.get(lease, started + 1) <= started:
                self._backend.execute(leases.renew, holder, None, 0)
                if lease in self.holders:
                    self._due[lease] = started + self._period / 3

    def _run_errands(self) -> None:
        for _ in range(len(self._errands)):
            self.see_to(self._errands.popleft())
