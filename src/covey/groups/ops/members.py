"""How members come and go, and how each generation forms."""

from msgspec import Struct

from covey.core import leases, restores, runs
from covey.core.operations import Deadline, Key, Pending, Role, RunRequest, Transaction, operation
from covey.core.rows import insert_row
from covey.core.runs import Missing, Run
from covey.errors import Conflict, Denied
from covey.groups import rules
from covey.groups.ops.state import KIND, State
from covey.groups.rules import Seat, Settings, Size


class Declare(RunRequest):
    size: Size
    least: Size | None = None  # of an elastic group, whose `size` is its largest


class Join(RunRequest):
    lease: Key
    ticket: Key  # names this join
    thread: Key  # an earlier join by the same thread ends with this one
    size: Size
    least: Size | None = None


class Ticket(RunRequest):
    ticket: Key


class Place(Struct, frozen=True):
    """Where a member stands."""

    run_id: int
    generation: int
    size: int
    rank: int
    local_size: int
    local_rank: int


@operation("group.declare", Role.ADMIN)
def declare(tx: Transaction, request: Declare) -> None:
    """Create a group, or change its size between generations."""
    wanted = Settings.of(request.size, request.least)
    _resize(tx, _create(tx, request.run, wanted), wanted)


@operation("group.join", Role.WORKER)
def join(tx: Transaction, request: Join) -> None:
    """Queue for the next generation, which forms once enough have joined and the last one has left."""
    host = leases.require(tx, request.lease).rpartition(":")[0]
    wanted = Settings.of(request.size, request.least)
    run = (_create if tx.caller.role is Role.ADMIN else _lock_for_worker)(tx, request.run, wanted)
    _depart(tx, run, "lease_id = :lease AND thread = :thread", lease=request.lease, thread=request.thread)
    run = _resize(tx, run, wanted)
    before = State(tx, run)
    before.run.refuse_if_stopped()
    if before.seat(request.ticket):
        raise Conflict(f"ticket {request.ticket} has joined {run.name!r} already")
    who = {"ticket": request.ticket, "thread": request.thread, "lease_id": request.lease, "host": host}
    insert_row(tx, run, "group_members", joined=run.revision, since=tx.now, company=0, arrived=0, **who)
    tx.execute(
        "UPDATE group_members SET company = :waiting WHERE run_id = :run_id AND rank IS NULL AND company < :waiting",
        run_id=run.id,
        waiting=len(before.waiting) + 1,
    )
    advance(tx, run)


@operation("group.place", Role.WORKER, writes=False)
def place(tx: Transaction, request: Ticket) -> Place | None:
    """Waits until a join has its rank. Answers null if the join has ended instead, as when its lease lapsed."""
    group = State.find(tx, request.run)
    group.run.refuse_if_stopped()
    seat = group.seat(request.ticket)
    if seat is None or seat.departed is not None:
        return None
    if seat.rank is None:
        reason = rules.join_waits_for(group.settings, group.members, len(group.waiting), seat.company)
        raise Pending(f"group {request.run!r} to form: it needs {reason}")
    neighbours = [member for member in group.members if member.host == seat.host]
    return Place(group.run.id, group.generation, len(group.members), seat.rank, len(neighbours), neighbours.index(seat))


@operation("group.leave", Role.WORKER, repeatable=True)
def leave(tx: Transaction, request: Ticket) -> None:
    """Leave the generation, or the queue for the next."""
    run = runs.lock(tx, request.run, KIND)
    _depart(tx, run, "ticket = :ticket", ticket=request.ticket)
    advance(tx, run)


def release_lapsed(tx: Transaction, event: leases.Lapsed) -> None:
    for run in runs.lock_held_under(tx, event.lease, "group_members"):
        _depart(tx, run, "lease_id = :lease", lease=event.lease, death=event.death)
        advance(tx, run)


def release_stopped(tx: Transaction, event: runs.RunStopped) -> None:
    """Empty the queue. Members keep their ranks until they leave, which they do on hearing of the stop."""
    tx.execute("DELETE FROM group_members WHERE run_id = :run_id AND rank IS NULL", run_id=event.run.id)


def skip_generations(tx: Transaction, restored: restores.Restored) -> None:
    tx.execute("UPDATE group_generations SET generation = generation + :leap", leap=restored.leap)


def advance(tx: Transaction, run: Run) -> None:
    """Do what has become due in a locked group, and note when the next thing will be."""
    group = State(tx, run)
    due = rules.roll_call_ends(group.settings, group.members)
    if due is not None and due <= tx.now:
        _depart(tx, run, "rank IS NOT NULL AND alarmed IS NULL", death=rules.SILENCE)
        return advance(tx, run)
    if not rules.present(group.members):
        tx.execute("DELETE FROM group_contributions WHERE run_id = :run_id", run_id=run.id)
        due = rules.forms_at(group.settings, group.members, group.waiting, regrouped=group.regrouped)
        if due is not None and due <= tx.now:
            _form(group, rules.next_generation(group.settings, group.members, group.waiting))
            due = None
    tx.execute("UPDATE group_generations SET due = :due WHERE run_id = :run_id", run_id=run.id, due=due)
    return None


def _overdue(tx: Transaction) -> list[int]:
    return tx.column("SELECT run_id FROM group_generations WHERE due <= :now", now=tx.now)


def _advance_overdue(tx: Transaction) -> None:
    for run in runs.lock_all(tx, _overdue(tx)):
        advance(tx, run)


WAITS = Deadline(lambda tx: bool(_overdue(tx)), _advance_overdue)


def _create(tx: Transaction, name: str, wanted: Settings) -> Run:
    run = runs.create(tx, name, KIND, wanted)
    tx.execute(
        """INSERT INTO group_generations (run_id, generation, passed) VALUES (:run_id, 0, 0)
           ON CONFLICT (run_id) DO NOTHING""",
        run_id=run.id,
    )
    return run


def _lock_for_worker(tx: Transaction, name: str, wanted: Settings) -> Run:
    try:
        return runs.lock(tx, name, KIND)
    except Missing as missing:
        advice = f"a worker's token cannot create it, so an admin must call ws.group({name!r}, {wanted})"
        raise Missing(f"{missing}; {advice}") from None


def _resize(tx: Transaction, run: Run, wanted: Settings) -> Run:
    group = State(tx, run)
    if wanted == group.settings:
        return run
    difference = f"group {run.name!r} exists with other settings: size is {group.settings}, not {wanted}"
    if group.waiting:
        raise Conflict(
            f"{difference}. It can change once nobody is waiting to join, and the queue holds {len(group.waiting)}"
        )
    if rules.is_intact(group.members):
        raise Conflict(f"{difference}. It can change once generation {group.generation} has ended")
    if tx.caller.role < Role.ADMIN:
        raise Denied(f"{difference}, and only an admin token can change it")
    return runs.configure(tx, run, wanted, allowed=["size", "least"])


def _depart(tx: Transaction, run: Run, which: str, death: str | None = None, **parameters: object) -> None:
    """A member's row stays until the next generation forms, to tell the others who was lost."""
    scope = f"run_id = :run_id AND lease_id IS NOT NULL AND {which}"
    tx.execute(f"DELETE FROM group_members WHERE {scope} AND rank IS NULL", run_id=run.id, **parameters)
    tx.execute(
        f"UPDATE group_members SET lease_id = NULL, departed = :revision, since = :now, death = :death WHERE {scope}",
        now=tx.now,
        run_id=run.id,
        revision=run.revision,
        death=death,
        **parameters,
    )


def _form(group: State, chosen: list[Seat]) -> None:
    tx, run_id = group.tx, group.run.id
    tx.execute("DELETE FROM group_members WHERE run_id = :run_id AND rank IS NOT NULL", run_id=run_id)
    tx.execute_many(
        "UPDATE group_members SET rank = :rank WHERE run_id = :run_id AND ticket = :ticket",
        [{"run_id": run_id, "ticket": seat.ticket, "rank": rank} for rank, seat in enumerate(chosen)],
    )
    tx.execute(
        "UPDATE group_members SET company = :waiting WHERE run_id = :run_id AND rank IS NULL",
        run_id=run_id,
        waiting=len(group.waiting) - len(chosen),
    )
    tx.execute(
        """UPDATE group_generations SET generation = generation + 1, passed = 0, call = NULL, regrouped = 0
           WHERE run_id = :run_id""",
        run_id=run_id,
    )
