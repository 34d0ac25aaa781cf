"""The transactions that one call of an operation takes: as a rule one, but a long job takes several short ones."""

import secrets
from collections.abc import Callable
from functools import partial
from typing import Any, Generic, NamedTuple

from covey.core import idempotency, restores
from covey.core.operations import Operation, ReplyT, RequestT, Role, Transaction, Unfinished

_IN_USE = "in use"  # in an engine's memory, once it knows that its database is not an untouched backup


class Step(NamedTuple):
    """A transaction. Its work returns the next step, or else the reply."""

    work: Callable[[Transaction], Any]
    writes: bool


class Call(Generic[RequestT, ReplyT]):
    """With a request id, a repeat gets the first reply."""

    def __init__(self, operation: Operation[RequestT, ReplyT], request: RequestT, request_id: str | None) -> None:
        self._operation, self._request = operation, request
        self._request_id = None if operation.repeatable else request_id
        self._id = request_id or (secrets.token_hex(12) if operation.writes else "")
        self.doomed: list[str] = []  # by its last transaction, so they may be deleted only once there is a reply

    def first_step(self) -> Step:
        scout = self._operation.scout
        if scout is not None and scout.is_needed(self._request):
            return Step(partial(self._look_ahead, scout.look), writes=False)
        return Step(partial(self._perform, self._request), self._operation.writes)

    def _look_ahead(self, look: Callable[[Transaction, RequestT], RequestT], tx: Transaction) -> ReplyT | Step:
        if self._request_id and idempotency.has_run(tx, self._request_id):
            return idempotency.first_reply(tx, self._operation, self._request_id)
        try:
            return Step(partial(self._perform, look(tx, self._request)), writes=True)
        except Unfinished:
            return self.first_step()

    def _perform(self, request: RequestT, tx: Transaction) -> ReplyT | Step:
        operation, tx.call = self._operation, self._id
        self.doomed = tx.doomed = []
        # A viewer's pins and leases leave a backup as it is.
        if operation.writes and operation.role > Role.VIEWER and _IN_USE not in tx.memory:
            if restores.is_backup(tx):
                restores.begin_work(tx)
                return self.first_step()
            tx.memory[_IN_USE] = True
        try:
            if self._request_id is None:
                return operation.function(tx, request)
            return idempotency.run_once(tx, operation, request, self._request_id)
        except Unfinished:
            if self._request_id is not None:
                idempotency.withdraw(tx, self._request_id)
            return self.first_step()
