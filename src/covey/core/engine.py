"""Runs operations against a database, and does the upkeep that no request asks for."""

import time
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

from covey.core import blobs, run_folders
from covey.core.blob_store import BlobStore, Buffer
from covey.core.calls import Call, Step
from covey.core.operations import Caller, Database, Features, Operation, ReplyT, RequestT, Transaction
from covey.errors import Error

T = TypeVar("T")

UPKEEP_INTERVAL = 0.2
COLLECTION_INTERVAL = 2.0
SYSTEM = Caller("covey")


class Engine:
    """It keeps no state that matters, so any number of them can share a database."""

    def __init__(
        self, database: Database, blob_store: BlobStore, features: Features, scratch: Path | None = None
    ) -> None:
        """`scratch` is the workspace's own folder on this machine, where runs keep files."""
        self.scratch = scratch
        self.database = database
        self.blob_store = blob_store
        self.features = features
        self._memory: dict[str, Any] = {}
        self._collect_at = 0.0

    def execute(
        self, operation: Operation[RequestT, ReplyT], request: RequestT, caller: Caller, request_id: str | None = None
    ) -> ReplyT:
        """Run an operation that the caller is allowed. With a request id, a repeat gets the first reply."""
        call = Call(operation, request, request_id)
        outcome: ReplyT | Step = call.first_step()
        while isinstance(outcome, Step):
            outcome = self.transact(outcome.work, writes=outcome.writes, caller=caller)
        if call.doomed:
            self.delete_doomed(call.doomed)
        return outcome

    def delete_doomed(self, keys: list[str]) -> None:
        """Ahead of the collector, which forgets their rows, and tries again if this fails."""
        with suppress(Error):
            for key in keys:
                self.blob_store.delete(key)

    def transact(self, work: Callable[[Transaction], T], *, writes: bool = True, caller: Caller = SYSTEM) -> T:
        def equipped(tx: Transaction) -> T:
            tx.features, tx.caller, tx.memory = self.features, caller, self._memory
            return work(tx)

        return self.database.transact(equipped, writes=writes)

    def close(self) -> None:
        """Drop the connections, and all that was learnt through them: a backup may take the database's place."""
        self.database.close()
        self._memory.clear()

    def upkeep(self) -> None:
        """To be called every `UPKEEP_INTERVAL` by someone. It writes only when there is something to do."""
        self.enforce_deadlines()
        self.collect_when_due()

    def collect_when_due(self) -> None:
        started = time.monotonic()
        if started >= self._collect_at:
            self._collect_at = started + COLLECTION_INTERVAL  # in case the store is out of reach
            more = self._collect_files()
            # The search reads every blob's row, so a workspace with many looks less often.
            self._collect_at = 0 if more else started + max(COLLECTION_INTERVAL, 50 * (time.monotonic() - started))
            if self.database.shrink(at_once=False):
                self._collect_at = 0

    def enforce_deadlines(self) -> None:
        def enforce(tx: Transaction) -> None:
            for deadline in self.features.deadlines:
                if deadline.is_due(tx):
                    deadline.enforce(tx)

        if self.transact(lambda tx: any(each.is_due(tx) for each in self.features.deadlines), writes=False):
            self.transact(enforce)

    def write_blob(self, key: str, parts: Iterable[Buffer]) -> None:
        """Store an announced blob. If the collector came first, nothing would ever look for these bytes."""
        self.blob_store.write(key, parts)
        if not self.transact(lambda tx: blobs.is_wanted(tx, key), writes=False):
            self.blob_store.delete(key)

    def collect(self) -> bool:
        """Give back some of the space of what was deleted. Returns whether more may be waiting."""
        return self._collect_files() | self.database.shrink(at_once=True)

    def _collect_files(self) -> bool:
        more = self.collect_blobs()
        if self.scratch is not None and (found := run_folders.survey(self.scratch)):
            more |= run_folders.remove(self.transact(lambda tx: run_folders.leftovers(tx, found), writes=False))
        return more

    def collect_blobs(self) -> bool:
        """Delete a batch of the blobs that nothing refers to or pins. Returns whether more may be waiting."""
        unused = self.transact(blobs.find_unused, writes=False)
        doomed = self.transact(lambda tx: blobs.condemn(tx, unused)) if unused else []
        for key in doomed:
            self.blob_store.delete(key)
        if doomed:
            self.transact(lambda tx: blobs.forget(tx, doomed))
        return len(unused) == blobs.BATCH
