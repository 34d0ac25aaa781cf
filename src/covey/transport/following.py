"""A folder that several hosts share: used directly where this host has it, and otherwise through its server."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

from covey.core import idempotency
from covey.core.backend import Backend
from covey.core.blob_store import Buffer
from covey.core.operations import Caller, Features, Operation, ReplyT, RequestT
from covey.errors import Unavailable
from covey.storage.disk import explaining_disk_errors
from covey.storage.folder import RECHECK_INTERVAL, Folder
from covey.storage.tenancy import Occupied, Tenancy
from covey.storage.turns import Turns

if TYPE_CHECKING:
    from covey.transport.remote import Remote

T = TypeVar("T")

PERSISTENCE = 6.0  # a server that shuts down keeps the folder for up to 5 s after its last answer


class SharedFolder(Folder):
    """It finds its way anew after each failure, so it follows a server that moves.

    While no server runs it opens the database itself, and lets go of it when another host asks.
    """

    def __init__(self, path: Path, features: Features, blobs: str | None = None) -> None:
        super().__init__(path, features, blobs)
        self._turns = Turns(self.path)
        self._server: Remote | None = None
        self._asked = -math.inf
        self._is_pinned = False
        self._reset()
        with suppress(OSError):
            self.persistence = PERSISTENCE if self._turns.folder.exists() else 0

    def _reset(self) -> None:
        self._gate = threading.RLock()
        self._idle = threading.Condition(self._gate)
        self._direct_calls = 0
        self._is_leaving = False
        self._guarded: set[str] = set()
        self._unanswered = threading.local()

    def after_fork_in_child(self) -> None:
        super().after_fork_in_child()
        self._reset()

    def open_existing(self) -> None:
        self._is_pinned = True  # the caller goes on to use the engine, so this process cannot let go
        super().open_existing()

    def server_elsewhere(self) -> "Remote | None":
        """The server to go through, if one on another host has the folder."""
        with explaining_disk_errors(self.path):
            for tenant in Tenancy(self.path).others():
                if tenant.server and tenant.server.is_for_other_hosts:
                    from covey.transport.address import served_by

                    return served_by(self.path, tenant).remote()
        return None

    def is_stalled(self) -> bool:
        server = self._server
        return time.monotonic() < self._asked + 1 or (server is not None and server.is_stalled())

    def new_request_id(self) -> str | None:
        """Dated by this host's clock, since hosts that share a database must agree on the time anyway."""
        return idempotency.new_id(time.time()) if self._server else None

    def execute(
        self, operation: Operation[RequestT, ReplyT], request: RequestT, request_id: str | None, wait: float
    ) -> ReplyT:
        # A call that began before any server was known has no id, and needs the same one for each of its tries.
        earlier, earlier_id = vars(self._unanswered).pop("call", (None, None))
        request_id = request_id or (earlier_id if earlier is request else None)

        def execute(server: "Remote | None") -> ReplyT:
            nonlocal request_id
            if server is not None:
                request_id = request_id or idempotency.new_id(time.time())
                return server.execute(operation, request, request_id, wait)
            if request_id is not None:
                return self._repeat(operation, request, request_id, wait)
            return Folder.execute(self, operation, request, None, self._shortened(wait))

        try:
            return self._either_way(execute, wait)
        except Unavailable:
            self._unanswered.call = request, request_id
            raise

    def write_blob(self, run: str, key: str, parts: Callable[[], Iterable[Buffer]]) -> None:
        directly = super().write_blob
        self._either_way(lambda server: (server.write_blob if server else directly)(run, key, parts))

    def read_blob(self, run: str, key: str, buffer: memoryview, start: int) -> None:
        directly = super().read_blob
        self._either_way(lambda server: (server.read_blob if server else directly)(run, key, buffer, start))

    def guard_lease(self, lease: str) -> None:
        def guard(server: "Remote | None") -> None:
            if server is None:
                self._guarded.add(lease)
                Folder.guard_lease(self, lease)

        with suppress(Unavailable):  # unguarded, it lapses by the clock
            self._either_way(guard)

    def unguard_lease(self, lease: str) -> None:
        self._guarded.discard(lease)
        super().unguard_lease(lease)

    def upkeep(self, *, collect: bool = True) -> None:
        if self._mark is None:
            return
        self._is_leaving = not self._is_pinned and self._turns.is_anothers() is not None
        with self._if_open() as is_open:
            if is_open:
                super().upkeep(collect=collect)

    def collect_blobs(self) -> None:
        with self._if_open() as is_open:
            if is_open:
                super().collect_blobs()

    def close(self) -> None:
        super().close()
        if server := self._server:
            self._server = None
            server.close()

    def _shortened(self, wait: float) -> float:
        """The session asks again, and meanwhile another host may have its turn."""
        return min(wait, RECHECK_INTERVAL) if self.persistence or self._is_leaving else wait

    def _repeat(
        self, operation: Operation[RequestT, ReplyT], request: RequestT, request_id: str, wait: float
    ) -> ReplyT:
        """A server may have run it already, in the name of its token."""
        first = self.engine.transact(lambda tx: idempotency.caller_of(tx, request_id), writes=False)
        if first is None:
            return super().execute(operation, request, request_id, self._shortened(wait))
        return self.engine.execute(operation, request, Caller(first), request_id)

    def _either_way(self, call: Callable[["Remote | None"], T], wait: float = 0) -> T:
        """`call` gets the server, or None if the database is open here, as it then stays until the call is over."""
        with self._gate:
            if self._is_leaving:
                self._idle.wait_for(lambda: not self._direct_calls, wait)  # or waiting calls could overlap for ever
                self._leave_if_idle()
            server = None if self._mark is not None else self._server or self._find_way()
            self._direct_calls += server is None
        try:
            return call(server)
        except Unavailable:
            if server is not None:
                self._reconsider(server)
            raise
        finally:
            if server is None:
                self._end_direct_call()

    @contextmanager
    def _if_open(self) -> Iterator[bool]:
        with self._gate:
            self._leave_if_idle()
            self._direct_calls += 1
        try:
            yield self._mark is not None
        finally:
            self._end_direct_call()

    def _end_direct_call(self) -> None:
        with self._gate:
            self._direct_calls -= 1
            self._idle.notify_all()

    def _find_way(self) -> "Remote | None":
        if host := self._turns.is_anothers():
            refusal = f"{host} is about to use {self.path}"
        else:
            try:
                self.open()
            except Occupied as occupied:
                refusal = f"{occupied.tenant.host} has been asked to let go of the folder: {occupied}"
                if occupied.tenant.server is not None and not occupied.tenant.server.is_for_other_hosts:
                    raise
                if occupied.tenant.server is None and not self._turns.ask():
                    raise
            else:
                self._turns.withdraw()
                return None
        self.persistence = PERSISTENCE
        self._server = self.server_elsewhere()
        if self._server is None:
            self._asked = time.monotonic()
            raise Unavailable(refusal)
        return self._server

    def _reconsider(self, failed: "Remote") -> None:
        """The same server keeps its connections, and what they know of it."""
        with self._gate, suppress(Unavailable):
            current = self.server_elsewhere()
            if self._server is failed and (
                current is None or (current.url, current.token) != (failed.url, failed.token)
            ):
                self._server, self._asked = current, time.monotonic()
                failed.close()

    def _leave_if_idle(self) -> None:
        if self._is_leaving and not self._direct_calls:
            self._is_leaving, self.persistence = False, PERSISTENCE
            super().close()
            for lease in list(self._guarded):  # they go on by the clock
                self.unguard_lease(lease)


def or_its_server(backend: Backend) -> Backend:
    """For the commands that treat a folder and a server differently."""
    return (isinstance(backend, SharedFolder) and backend.server_elsewhere()) or backend
