"""A driver's operations: learn what step is due, and store its result.

Driving is not exclusive. A step is a function of stored state, and only the first result for its turn is stored. So a
driver that dies holds nothing, and the next one carries on without waiting for a lease to lapse.
"""

from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from covey.core import blobs, metrics, notices, runs
from covey.core.blobs import Stored
from covey.core.operations import Id, Name, Pending, Request, Role, RunRequest, Transaction, operation, storable
from covey.core.rows import insert_row
from covey.core.runs import Status
from covey.errors import Invalid
from covey.federations import doubts
from covey.federations.ops import results
from covey.federations.ops import rounds as rounds_ops
from covey.federations.ops.clients import ERROR_LIMIT
from covey.federations.ops.state import COUNTED, STEP_VERBS, State, check_speaks_for
from covey.federations.settings import MOST_CLIENTS, Settings, TrimmedMean, parse

Central = Annotated[dict[Name, float], Meta(max_length=metrics.MOST_NAMES)]


class Drive(RunRequest):
    run_id: Id | None = None  # if given, that run's deletion is an error and not a reason to wait
    has_code: bool = False  # the run's own strategy, codec and `evaluate`


class Upload(Struct):
    assignment: int
    client: str
    samples: int
    staleness: int  # how many rounds have been aggregated since its client took the model
    metrics: dict[str, float]
    stored: Stored


class Step(Struct, tag=True):
    run_id: int
    turn: int
    number: int
    settings: Settings
    config: bytes
    memory: Stored | None


class Selection(Step):
    draw: int
    present: list[str]


class Aggregation(Step):
    model: Stored
    uploads: list[Upload]  # by client
    base: Stored | None = None


class Judgement(Step):
    model: Stored
    base: Stored | None = None


class Ended(Struct, tag=True):
    status: Status


class InTurn(RunRequest):
    """The result of a step. It is dropped if the federation has moved on or, unless `evaluate` saw it, was stopped."""

    run_id: Id
    turn: Id


class Select(InTurn):
    clients: Annotated[list[Name], Meta(max_length=MOST_CLIENTS)]
    memory: Stored | None = None


class Commit(InTurn):
    model: Stored
    memory: Stored | None = None
    central: Central = {}
    was_evaluated: bool = False
    epsilon: Annotated[float, Meta(ge=0)] | None = None
    is_last: bool = False  # another round would pass `max_epsilon`


class Judge(InTurn):
    central: Central = {}


class Refuse(InTurn):
    assignment: Id
    cause: str


class Fail(InTurn):
    cause: str


@operation("federation.due", Role.ADMIN, writes=False)
def list_due(tx: Transaction, request: Request) -> list[Drive]:
    """The federations that have a round to aggregate and need none of the user's code, so that a server can."""
    rows = tx.all(
        """SELECT name, id, settings, number FROM federations JOIN runs ON id = run_id
           WHERE phase = 'aggregating' AND stopped = 0 AND failure IS NULL"""
    )
    return [
        Drive(row.name, row.id)
        for row in rows
        if row.number <= (settings := parse(row.settings)).rounds and not settings.needs_user_code
    ]


@operation("federation.step", Role.ADMIN, writes=False)
def next_step(tx: Transaction, request: Drive) -> Selection | Aggregation | Judgement | Ended:
    """Waits for a step that this driver can take, or for the federation to end."""
    check_speaks_for(tx, None)
    name, run_id = request.run, request.run_id
    state = State.find(tx, name) if run_id is None else State.still(tx, name, run_id, runs.find)
    if not state.is_running:
        return Ended(runs.status_of(tx, state.run))
    is_able = request.has_code or not state.settings.needs_user_code
    if not is_able or state.phase not in STEP_VERBS:
        raise Pending(f"a step in round {state.number} of {request.run!r}")
    memory = state.all("SELECT memory, memory_blob FROM federations WHERE run_id = :run_id")[0]
    step = (state.run.id, state.turn, state.number, state.settings, state.config(state.number), Stored.of(*memory))
    if state.phase == "selecting":
        return Selection(*step, state.draw + 1, sorted(client.name for client in state.present()))
    if state.phase == "judging":
        return Judgement(*step, state.latest_model(), state.base())
    return Aggregation(*step, state.latest_model(), _uploads(state), state.base())


def _uploads(state: State) -> list[Upload]:
    rows = state.all(
        f"SELECT client, id, samples, base, metrics, upload, upload_blob FROM federation_assignments WHERE {COUNTED}"
    )
    return [
        Upload(
            row.id,
            row.client,
            state.settings.weight(row.samples),
            state.latest - row.base,
            msgspec.msgpack.decode(row.metrics),
            Stored(row.upload, row.upload_blob),
        )
        for row in sorted(rows)  # here, because databases collate names in their own ways
    ]


def _in_turn(tx: Transaction, request: InTurn, *phases: str, despite_stop: bool = False) -> State | None:
    check_speaks_for(tx, None)
    state = State.lock(tx, request.run)
    is_current = (state.run.id, state.turn) == (request.run_id, request.turn) and state.phase in phases
    is_wanted = state.failure is None and not state.is_done and (despite_stop or not state.run.stopped)
    return state if is_current and is_wanted else None


def _remember(state: State, memory: Stored | None) -> None:
    if memory is not None:
        data, blob = blobs.attach(state.tx, state.run.name, memory)
        sql = "UPDATE federations SET memory = :data, memory_blob = :blob WHERE run_id = :run_id"
        state.execute(sql, data=data, blob=blob)


@operation("federation.select", Role.ADMIN, repeatable=True)
def select(tx: Transaction, request: Select) -> None:
    """Store the draw that the user's strategy made."""
    if state := _in_turn(tx, request, "selecting"):
        known = state.column("SELECT name FROM federation_clients WHERE run_id = :run_id AND eligible = 1")
        if unknown := set(request.clients).difference(known):
            raise Invalid(f"{min(unknown)!r} was selected, but is not a client of {request.run!r}")
        _remember(state, request.memory)
        rounds_ops.open_draw(state, request.clients, [client.name for client in state.present()])
        rounds_ops.take_attendance(state)
        rounds_ops.advance(state)


@operation("federation.commit", Role.ADMIN, repeatable=True)
def commit(tx: Transaction, request: Commit) -> None:
    """Store a round's model together with the strategy's memory, and with the privacy that it has spent."""
    if not (state := _in_turn(tx, request, "aggregating", despite_stop=request.was_evaluated)):
        return
    settings = state.settings
    if (settings.privacy is None) != (request.epsilon is None):
        raise Invalid("a model comes with an epsilon exactly if its federation has privacy")
    course = {"number": state.number, "draws": state.draw, "opened": state.opened, "absent": state.absent}
    insert_row(tx, state.run, "federation_rounds", model=request.model, epsilon=request.epsilon, **course)
    state.last_round = state.number if request.is_last else None
    _remember(state, request.memory)
    results.forget_old_models(state)
    if isinstance(settings.strategy, TrimmedMean) and (doubt := doubts.trims_nobody(settings, len(_uploads(state)))):
        notices.add(tx, state.run.id, doubt)
    rounds_ops.after_aggregation(state)
    if settings.privacy and settings.evaluates_centrally and settings.evaluates(state.number):
        state.task = "evaluate"
        state.enter("judging")
        state.save()
    else:
        _after_central_evaluation(state, request.central)


@operation("federation.judge", Role.ADMIN, repeatable=True)
def judge(tx: Transaction, request: Judge) -> None:
    """Store what the central `evaluate` found of a private model."""
    if state := _in_turn(tx, request, "judging", despite_stop=True):
        _after_central_evaluation(state, request.central)


def _after_central_evaluation(state: State, central: dict[str, float]) -> None:
    if central:
        metrics.record(state.tx, state.run.id, "central", [metrics.Report(central, state.number)])
    rounds_ops.have_evaluated(state)
    rounds_ops.advance(state)


@operation("federation.refuse", Role.ADMIN, repeatable=True)
def refuse(tx: Transaction, request: Refuse) -> None:
    """Take an unsound update out of the round, which is then judged again on the others."""
    if state := _in_turn(tx, request, "aggregating"):
        state.execute(
            f"UPDATE federation_assignments SET outcome = 'refused', error = :cause WHERE {COUNTED} AND id = :id",
            id=request.assignment,
            cause=storable(request.cause, ERROR_LIMIT),
        )
        state.execute(f"UPDATE federation_assignments SET outcome = 'answered' WHERE {COUNTED}")
        state.enter("collecting")
        rounds_ops.take_attendance(state)
        rounds_ops.advance(state)


@operation("federation.fail", Role.ADMIN)
def fail(tx: Transaction, request: Fail) -> bool:
    """Fail the run because a step cannot be taken. Resuming it tries that step again. False: it has moved on."""
    if state := _in_turn(tx, request, *STEP_VERBS):
        state.failure = storable(request.cause)
        state.save()
    return state is not None
