"""A group's one checkpoint, which outlasts its generations."""

from covey.core import runs
from covey.core.blobs import Stored
from covey.core.operations import Role, RunRequest, Transaction, operation
from covey.core.rows import put_row
from covey.errors import MemberLost
from covey.groups.ops.state import KIND, FromMember, State, fenced


class Save(FromMember):
    checkpoint: Stored


@operation("group.save", Role.WORKER)
def save(tx: Transaction, request: Save) -> None:
    """Replace the checkpoint. Only a member that still holds its rank in the latest generation may."""
    group = _holding(fenced(tx, request, runs.lock), request.ticket)
    saved = {"generation": group.generation, "checkpoint": request.checkpoint}
    put_row(tx, group.run, "group_checkpoints", "run_id", **saved)


@operation("group.restore", Role.WORKER, writes=False)
def restore(tx: Transaction, request: FromMember) -> Stored | None:
    """The checkpoint, for a member that still holds its rank."""
    _holding(fenced(tx, request, runs.find), request.ticket)
    return latest.function(tx, request)


@operation("group.checkpoint", Role.VIEWER, writes=False)
def latest(tx: Transaction, request: RunRequest) -> Stored | None:
    """The checkpoint, for someone outside the group."""
    sql = "SELECT checkpoint, checkpoint_blob FROM group_checkpoints WHERE run_id = :run_id"
    row = tx.one(sql, run_id=runs.find(tx, request.run, KIND).id)
    return None if row is None else Stored(*row)


def _holding(group: State, ticket: str) -> State:
    seat = group.seat(ticket)
    if seat is None or seat.rank is None or seat.departed is not None:
        cause = f": it {seat.death}" if seat and seat.death else ""
        raise MemberLost(f"this member was lost to group {group.run.name!r}{cause}")
    return group
