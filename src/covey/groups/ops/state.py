"""A group as its operations see it."""

from collections.abc import Callable

import msgspec

from covey.core.operations import Id, Key, RunRequest, Transaction
from covey.core.runs import Run, RunState
from covey.errors import MemberLost
from covey.groups.rules import Seat, Settings

KIND = "group"

_SELECT = f"""SELECT generation, passed, call, regrouped, {", ".join(Seat.__struct_fields__)}
              FROM group_generations LEFT JOIN group_members USING (run_id)
              WHERE run_id = :run_id ORDER BY rank, joined"""


class InGeneration(RunRequest):
    run_id: Id
    generation: Id


class FromMember(InGeneration):
    ticket: Key


class State(RunState):
    """A group, as of one moment in a transaction."""

    kind = KIND

    def __init__(self, tx: Transaction, run: Run) -> None:
        super().__init__(tx, run)
        rows = tx.all(_SELECT, run_id=run.id)
        seats = [Seat(*row[4:]) for row in rows if row.ticket is not None]
        self.settings = msgspec.json.decode(run.settings, type=Settings)  # of the next generation
        self.generation: int = rows[0].generation
        self.passed: int = rows[0].passed
        self.call: str | None = rows[0].call
        self.regrouped = bool(rows[0].regrouped)
        self.members = [seat for seat in seats if seat.rank is not None]  # of the latest generation, by rank
        self.waiting = [seat for seat in seats if seat.rank is None]

    def seat(self, ticket: str) -> Seat | None:
        return next((seat for seat in (*self.members, *self.waiting) if seat.ticket == ticket), None)


def fenced(tx: Transaction, request: InGeneration, get: Callable[[Transaction, str], Run]) -> State:
    """The group, provided that it is still in the request's generation."""
    group = State.still(tx, request.run, request.run_id, get)
    if group.generation != request.generation:
        raise MemberLost(f"this member was lost to group {request.run!r}, which has formed again without it")
    return group
