"""How the members of a generation meet.

A generation numbers its barriers and gathers as steps, and the last member to arrive completes a step for all.
"""

from msgspec import Struct

from covey.core import runs
from covey.core.blobs import Stored
from covey.core.operations import Id, Key, Pending, Role, Transaction, operation
from covey.core.rows import put_row
from covey.errors import Conflict, Invalid, Regroup
from covey.groups import rules
from covey.groups.ops.state import InGeneration, fenced

PAGE = 128  # values, each of 64 KiB at most


class Step(InGeneration):
    step: Id


class Arrive(Step):
    ticket: Key
    value: Stored | None = None  # None at a barrier


class Passage(Step):
    start: Id = 0  # the first rank whose value is wanted


class Outcome(Struct):
    """A page of the gathered values, or the member whose loss means that there will be none."""

    values: list[Stored] = []
    lost: int | None = None
    loss: str = ""


@operation("group.arrive", Role.WORKER)
def arrive(tx: Transaction, request: Arrive) -> None:
    """Come to the next barrier or gather. Coming to it again replaces the value, unless it has completed."""
    group = fenced(tx, request, runs.lock)
    seat, call = group.seat(request.ticket), "barrier" if request.value is None else "gather"
    if seat is None or seat.rank is None or request.step > group.passed + 1:
        raise Invalid(f"ticket {request.ticket} cannot come to step {request.step} of {request.run!r}")
    is_over = group.regrouped or seat.departed is not None or rules.culprit(group.members, request.step)
    if is_over or request.step <= group.passed:
        return  # the outcome is settled
    group.run.refuse_if_stopped()
    if group.call not in (None, call):
        early = [member for member in group.members if member.arrived == request.step]
        raise Conflict(
            f"rank {seat.rank} of {request.run!r} called {call}, where {rules.name_ranks(early)} called {group.call}; "
            "all members must make the same calls in the same order"
        )
    key = {"run_id": group.run.id, "step": request.step, "rank": seat.rank}
    tx.execute("UPDATE group_members SET arrived = :step WHERE run_id = :run_id AND rank = :rank", **key)
    if request.value is not None:
        put_row(tx, group.run, "group_contributions", "run_id, step, rank", value=request.value, **key)
    seat.arrived = request.step
    if rules.awaited(group.members, request.step):
        tx.execute("UPDATE group_generations SET call = :call WHERE run_id = :run_id", call=call, **key)
    else:
        tx.execute(
            "UPDATE group_generations SET passed = :step, call = NULL, regrouped = :grows WHERE run_id = :run_id",
            grows=int(call == "barrier" and rules.can_grow(group.settings, group.members, group.waiting)),
            **key,
        )
        # Whoever came to this step has read the values of the one before.
        tx.execute("DELETE FROM group_contributions WHERE run_id = :run_id AND step < :step", **key)


@operation("group.passage", Role.WORKER, writes=False)
def passage(tx: Transaction, request: Passage) -> Outcome:
    """Waits until a step has completed, or never can. Every member hears the same."""
    group = fenced(tx, request, runs.find)
    if group.regrouped and request.step >= group.passed:
        raise Regroup(f"others wait to join group {request.run!r}, so generation {group.generation} ends here")
    if request.step <= group.passed:
        rows = tx.all(
            f"""SELECT value, value_blob FROM group_contributions JOIN group_generations USING (run_id)
                WHERE run_id = :run_id AND generation = :generation AND step = :step AND rank >= :start
                ORDER BY rank LIMIT {PAGE}""",
            run_id=group.run.id,
            generation=request.generation,
            step=request.step,
            start=request.start,
        )
        return Outcome([Stored(*row) for row in rows])
    group.run.refuse_if_stopped()
    if lost := rules.culprit(group.members, request.step):
        return Outcome(lost=lost.rank, loss=rules.describe_loss(lost))
    reason = rules.step_waits_for(group.members, request.step, group.call or "barrier")
    raise Pending(f"{reason} in group {request.run!r}")
