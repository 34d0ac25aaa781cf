"""A client's operations: join, wait for an assignment, and answer it. It leaves when its lease ends."""

from typing import Annotated, Literal

import msgspec
from msgspec import Meta, Struct

from covey.core import blobs, leases, notices, restores, runs
from covey.core.blobs import Stored
from covey.core.metrics import MOST_NAMES
from covey.core.operations import Id, Key, Name, Pending, Role, Row, RunRequest, Transaction, operation, storable
from covey.core.runs import Missing
from covey.errors import Invalid, LeaseLost
from covey.federations import doubts, rules, sums
from covey.federations.ops import rounds as rounds_ops
from covey.federations.ops.state import KIND, OPEN, State, check_speaks_for
from covey.federations.rules import Outcome, Task
from covey.federations.settings import Count, FedAvgM, RoundNumber, Settings, parse
from covey.federations.sums import Sums

MOST_SEATS = 1024
MOST_SAMPLES = 2**53
ERROR_LIMIT = 2000
# What a client says that it understands. From 1 on: privacy, a base, and a config that comes with an assignment.
EDITION = 1
Edition = Annotated[int, Meta(ge=0, le=1000)]


class Join(RunRequest):
    """One named client, or so many simulated ones, dealt in turn to the seats."""

    lease: Key
    seats: Annotated[list[Key], Meta(min_length=1, max_length=MOST_SEATS)]
    name: Name | None = None
    simulated: Count | None = None
    evaluates: bool = True
    edition: Edition = 0


class Joined(Struct):
    run_id: int
    key: str  # names the run's files
    settings: Settings
    config: bytes  # the one that it began with
    base: Stored | None = None


class Seated(RunRequest):
    """A request by the process that joined with this seat."""

    run_id: Id
    seat: Key


class Next(Seated):
    until: Literal["done", "forever"] = "done"
    edition: Edition = 0


class Presence(RunRequest):
    seats: Annotated[list[Key], Meta(max_length=MOST_SEATS)]
    lease: Key


class Assignment(Struct):
    id: int
    client: str
    task: Task
    round: int
    base: int  # the round that made `model`
    model: Stored
    # For a client that keeps something between rounds: its last update that is stored, and its last that counted.
    last_stored: int = 0
    last_counted: int = 0
    has_kept: bool = False  # whether it put something on its disk with the last that is stored
    config: bytes | None = None  # if it is not the one that the run began with


def simulated_names(settings: Settings, count: int) -> list[str]:
    if settings.clients is None:
        return [f"client-{index}" for index in range(count)]
    if count > len(settings.clients):
        raise Invalid(f"the federation names {len(settings.clients)} clients, so {count} cannot be simulated")
    return list(settings.clients[:count])


@operation("federation.join", Role.WORKER)
def join(tx: Transaction, request: Join) -> Joined:
    """Become present. Whoever had joined under the same name before is replaced."""
    if (request.name is None) == (request.simulated is None):
        raise Invalid("joining takes either a name or a number of simulated clients")
    check_speaks_for(tx, request.name)
    leases.require(tx, request.lease)
    state = State.lock(tx, request.run)
    base = state.base()
    if not request.edition and (state.settings.privacy or base):
        raise _too_old(state, "privacy" if state.settings.privacy else "entries that are frozen, or not arrays")
    if state.settings.rate is not None and request.name and tx.caller.client is None:
        notices.add(tx, state.run.id, doubts.shared_token(request.name))
    names = [request.name] if request.name else simulated_names(state.declared, request.simulated or 0)
    eligible = set(state.settings.clients or names)
    shared = {
        "run_id": state.run.id,
        "lease": request.lease,
        "period": tx.scalar("SELECT period FROM leases WHERE id = :id", id=request.lease),
        "evaluates": int(request.evaluates),
        "simulated": int(request.name is None),
    }
    tx.execute_many(
        """INSERT INTO federation_clients (run_id, name, seat, lease_id, period, eligible, evaluates, simulated)
           VALUES (:run_id, :name, :seat, :lease, :period, :eligible, :evaluates, :simulated)
           ON CONFLICT (run_id, name) DO UPDATE
           SET seat = :seat, lease_id = :lease, period = :period, evaluates = :evaluates, simulated = :simulated""",
        [
            {**shared, "name": name, "seat": request.seats[i % len(request.seats)], "eligible": int(name in eligible)}
            for i, name in enumerate(names)
        ],
    )
    rounds_ops.take_attendance(state)
    rounds_ops.advance(state)
    return Joined(state.run.id, runs.key_of(tx, state.run), _for_clients(state.declared), state.first_config(), base)


def _for_clients(settings: Settings) -> Settings:
    """Without what only a driver needs: a smaller reply to remember, and one that released clients can read."""
    strategy = FedAvgM() if isinstance(settings.strategy, FedAvgM) else settings.strategy
    return msgspec.structs.replace(settings, config="", strategy=strategy, best=None, max_norm=None, max_samples=None)


def _too_old(state: State, what: str) -> Invalid:
    return Invalid(f"{state.run.name!r} has {what}, which this client's Covey is too old for; upgrade it")


@operation("federation.presence", Role.WORKER, repeatable=True)
def presence(tx: Transaction, request: Presence) -> None:
    """Be present again after a lapse. A seat that was replaced meanwhile stays replaced."""
    leases.require(tx, request.lease)
    state = State.lock(tx, request.run)
    names = state.column(
        "UPDATE federation_clients SET lease_id = :lease WHERE run_id = :run_id AND seat IN :seats RETURNING name",
        lease=request.lease,
        seats=request.seats,
    )
    for name in names:
        check_speaks_for(tx, name)
    rounds_ops.take_attendance(state)
    rounds_ops.advance(state)


def release_lapsed(tx: Transaction, event: leases.Lapsed) -> None:
    for run in runs.lock_held_under(tx, event.lease, "federation_clients"):
        state = State(tx, run)
        simulated = state.column(
            """UPDATE federation_clients SET lease_id = NULL WHERE run_id = :run_id AND lease_id = :lease
               RETURNING simulated""",
            lease=event.lease,
        )
        if any(simulated):  # a simulation's clients all go at once, and the same command will bring them all back
            rounds_ops.pause(state)
        rounds_ops.take_attendance(state)
        rounds_ops.advance(state)


def unseat_all(tx: Transaction, restored: restores.Restored) -> None:
    """Clients must join again, and the steps that drivers are taking are dropped. Private runs end."""
    tx.execute("UPDATE federation_clients SET seat = ''")
    tx.execute("UPDATE federations SET turn = turn + :leap", leap=restored.leap)
    restored.skip_ids(tx, "federation_assignments")
    for run in tx.all("SELECT id, settings FROM runs WHERE kind = :kind", kind=KIND):
        if parse(run.settings).privacy:
            sql = "UPDATE federations SET rewound = 1, failure = :why, due = NULL WHERE run_id = :run_id"
            tx.execute(sql, run_id=run.id, why=rules.REWOUND)


@operation("federation.next", Role.WORKER, writes=False)
def next_assignment(tx: Transaction, request: Next) -> Assignment | Literal["absent", "ended"]:
    """Waits for something to do. "absent": the lease has lapsed, so renew the presence. "ended": `until` has come."""
    try:
        state = State.find(tx, request.run)
    except Missing:
        return "ended"
    if state.run.id != request.run_id or (request.until == "done" and not state.is_running):
        return "ended"
    client = _seated(state, request.seat)
    if client.lease_id is None:
        return "absent"
    if not client.eligible and not client.simulated:
        raise Pending(f"the end of {request.run!r}, whose clients do not include {client.name!r}", surprising=True)
    if state.is_running and state.phase == "collecting" and (rows := _oldest_open(state, client)):
        assignment = _assignment(state, rows[0])
        if assignment.config is not None and not request.edition:
            raise _too_old(state, "a revised config")
        return assignment
    raise Pending(f"a round of {request.run!r} to ask for {client.name!r}")


def _seated(state: State, seat: str) -> Row:
    rows = state.all(
        """SELECT name, seat, lease_id, eligible, simulated FROM federation_clients
           WHERE run_id = :run_id AND seat = :seat LIMIT 1""",
        seat=seat,
    )
    if not rows:
        raise LeaseLost(
            f"another process has joined {state.run.name!r} under this client's name, and taken over; "
            "or the workspace was restored from a backup, and the client must be started again"
        )
    check_speaks_for(state.tx, rows[0].name)
    return rows[0]


def _oldest_open(state: State, client: Row) -> list[Row]:
    """A simulation's seat has a large share of the clients, so one of the first assignments is its own."""
    its_seat = "(SELECT seat FROM federation_clients WHERE run_id = :run_id AND name = client) = :seat"
    whose = its_seat if client.simulated else "client = :name"
    sql = f"SELECT id, client FROM federation_assignments WHERE {OPEN} AND {whose} ORDER BY id LIMIT 1"
    return state.all(sql, seat=client.seat, name=client.name)


def _assignment(state: State, row: Row) -> Assignment:
    assignment = Assignment(row.id, row.client, state.task, state.number, state.latest, state.latest_model())
    if state.settings.local or state.settings.compression:
        counted, stored = last_updates(state, row.client)
        assignment.last_counted, (assignment.last_stored, assignment.has_kept) = counted[0], stored
    if state.revised is not None and (config := state.config(state.number)) != state.first_config():
        assignment.config = config
    return assignment


def last_updates(state: State, client: str) -> tuple[tuple[int, bool], tuple[int, bool]]:
    """The last that counted and the last that is stored: its id or 0, and whether the client kept something with it."""

    def last(outcome: Outcome) -> tuple[int, bool]:
        rows = state.all(
            """SELECT id, kept FROM federation_assignments WHERE run_id = :run_id AND outcome = :outcome
               AND client = :client AND task = 'train' ORDER BY id DESC LIMIT 1""",
            outcome=outcome,
            client=client,
        )
        return (rows[0].id, bool(rows[0].kept)) if rows else (0, False)

    return (counted := last("counted")), max(counted, last("answered"))


class AboutAssignment(Seated):
    assignment: Id


class Answer(AboutAssignment):
    outcome: Literal["answered", "failed", "refused", "declined"]  # declined: it has no `evaluate`
    base: RoundNumber = 0
    upload: Stored | None = None
    samples: Annotated[int, Meta(ge=0, le=MOST_SAMPLES)] = 0
    metrics: Annotated[dict[Name, float], Meta(max_length=MOST_NAMES)] = {}
    seconds: Annotated[float, Meta(ge=0, le=1e9)] = 0.0
    bytes_down: Annotated[int, Meta(ge=0, le=2**53)] = 0
    error: str | None = None
    sums: Sums = {}
    kept: bool = False


@operation("federation.wanted", Role.WORKER, writes=False)
def wanted(tx: Transaction, request: AboutAssignment) -> bool:
    """Whether the federation is running and an answer to this assignment could still count."""
    state = State.find(tx, request.run)
    row = _own_assignment(state, request)
    return state.is_running and row is not None and _is_open(state, row)


@operation("federation.answer", Role.WORKER, repeatable=True)
def answer(tx: Transaction, request: Answer) -> Outcome:
    """Answer an assignment. The first answer settles it, so a repeat changes nothing."""
    state = State(tx, runs.lock(tx, request.run, KIND, wakes=False))
    row, turn = _own_assignment(state, request), state.turn
    if row is None and request.outcome == "declined":
        return "unused"  # declining deletes the assignment, so this may be a repeat
    if row is None:
        raise LeaseLost(f"assignment {request.assignment} is not this process's to answer")
    outcome: Outcome = row.outcome
    if row.answered is not None:
        return outcome
    if request.outcome == "declined" and row.task == "evaluate":
        tx.execute("DELETE FROM federation_assignments WHERE id = :id", id=request.assignment)
        state.execute(
            "UPDATE federation_clients SET evaluates = 0 WHERE run_id = :run_id AND name = :name", name=row.client
        )
        outcome = "unused"
    elif _is_open(state, row):
        outcome, error = _judge(state, row.task, request)
        _store(state, request, outcome, error)
    else:
        _store(state, request, outcome, None)  # for the history alone
    rounds_ops.advance(state)
    if state.turn != turn:  # until then nobody has anything new to do, and each who has answered would ask in vain
        tx.wake(request.run)
    return outcome


def _own_assignment(state: State, request: AboutAssignment) -> Row | None:
    rows = state.all(
        """SELECT client, seat, round, draw, task, outcome, answered FROM federation_assignments AS a
           JOIN federation_clients AS c ON c.run_id = a.run_id AND name = client
           WHERE a.run_id = :run_id AND id = :id""",
        id=request.assignment,
    )
    is_own = bool(rows) and rows[0].seat == request.seat
    if is_own or (rows and not state.hides_draw):  # ids can be guessed, so a refusal would show who was drawn
        check_speaks_for(state.tx, rows[0].client)
    return rows[0] if is_own else None


def _is_open(state: State, row: Row) -> bool:
    """A lapse alone discards nothing: a client that was taken for gone is heard until its draw closes."""
    in_this_draw = (row.round, row.draw, row.task) == (state.number, state.draw, state.task)
    is_collecting = state.phase in ("collecting", "paused")
    return row.answered is None and (
        row.outcome == "asked" or (row.outcome == "gone" and in_this_draw and is_collecting)
    )


def _judge(state: State, task: Task, request: Answer) -> tuple[Outcome, str | None]:
    """What can be told without reading the upload. Whoever aggregates checks the rest."""
    if request.outcome == "failed" or request.outcome == "refused":
        return request.outcome, storable(request.error or "no cause was given", ERROR_LIMIT)
    if not request.samples:
        return "refused", "it has no samples"
    if problem := sums.problem_with(request.sums):
        return "refused", problem
    if task == "evaluate":
        return "counted", rules.remark_on(request.metrics)
    if request.upload is None:
        return "refused", "it has no weights"
    if request.upload.blob is not None and request.upload.size > 10 * state.latest_model().size + 2**20:
        return "refused", f"it takes {request.upload.size:,} bytes, over ten times as many as the model"
    return "answered", rules.remark_on(request.metrics)


def _store(state: State, request: Answer, outcome: Outcome, error: str | None) -> None:
    tx = state.tx
    upload, blob = blobs.attach(tx, request.run, request.upload if outcome == "answered" else None)
    tx.execute(
        """UPDATE federation_assignments SET outcome = :outcome, answered = :now, base = :base, samples = :samples,
               metrics = :metrics, seconds = :seconds, bytes_up = :up, bytes_down = :down, error = :error,
               upload = :upload, upload_blob = :blob, sums = :sums, kept = :kept
           WHERE id = :id""",
        id=request.assignment,
        outcome=outcome,
        now=tx.now,
        base=min(request.base, state.latest),
        samples=request.samples,
        metrics=msgspec.msgpack.encode(request.metrics),
        seconds=request.seconds,
        up=request.upload.size if request.upload else 0,
        down=request.bytes_down,
        error=error,
        upload=upload,
        blob=blob,
        sums=msgspec.json.encode(request.sums) if request.sums and outcome in ("answered", "counted") else None,
        kept=int(request.kept),
    )
