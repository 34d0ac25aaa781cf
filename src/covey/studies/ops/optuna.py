"""The operations behind `covey.compat.optuna`, whose trials start with no parameters and draw them as they run.

Such a trial is an ordinary one: its user attributes are its annotations, and the rest of what Optuna knows is in its
notes. The spec's parameters follow what the trials draw, for the sake of those who look at the study.
"""

import json
from collections import defaultdict
from contextlib import suppress
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from covey import values
from covey.core import leases, metrics, runs
from covey.core.blobs import Stored
from covey.core.metrics import Report, Step
from covey.core.operations import Id, Key, Request, Role, Row, RunRequest, Transaction, operation, storable
from covey.core.settings import plain
from covey.errors import Conflict, Denied, Invalid, LeaseLost, NotFound, Stopped
from covey.pools import rules as pool_rules
from covey.pools.code import Stamp
from covey.pools.messages import TaskStatus, Want
from covey.pools.ops import claim as claim_ops
from covey.pools.ops import transitions
from covey.studies.ops import ask as ask_ops
from covey.studies.ops import declare as declare_ops
from covey.studies.ops import state
from covey.studies.ops.scoring import Result
from covey.studies.ops.state import State
from covey.studies.parameters import Range, parse_parameter
from covey.studies.spec import parse_spec

PAGE = 200
# How the system attributes begin that an attempt's reports gave rise to. Optuna would not replace them in the next.
JUDGEMENTS = ("completed_rung_", "constraints")

Texts = dict[str, str]  # Each value is JSON as Python writes it, since a request's own data may not hold NaN.


class Facts(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """What to add to a trial."""

    params: Texts = {}
    draws: dict[str, tuple[float, str]] = {}  # for each parameter, Optuna's own form of its value and distribution
    shapes: Texts = {}  # parameters, as a spec has them, that the study's space should cover
    user_attrs: Texts = {}
    system_attrs: Texts = {}
    curve: list[tuple[Step, float]] = []


class Copy(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A trial that is given whole. It waits unless it has started or ended."""

    facts: Facts
    started: float | None = None
    finished: float | None = None
    is_running: bool = False
    result: Result | None = None
    error: str | None = None
    source: tuple[Id, float | None] | None = None  # its number and start in the study that it was imported from
    replaces: Id | None = None  # the task of an earlier copy


class Change(Struct):
    """A trial as it is stored. Its texts are JSON."""

    task: int
    number: int
    status: str
    fence: int
    attempts: int
    started: float | None
    finished: float | None
    excluded: str | None
    params: str
    notes: str | None
    annotations: str | None
    metrics: str | None
    curve: list[tuple[int, float]] = []


class News(Struct):
    run_id: int
    revision: int
    edition: int
    spec: dict[str, Any] | None = None  # with `attributes`, only if the edition is a new one
    attributes: str | None = None  # JSON
    changed: list[Change] = []  # a page of them, by number


class AboutStudy(RunRequest):
    run_id: Id  # since another study may have taken the name


class SetAttributes(AboutStudy):
    user_attrs: Texts = {}
    system_attrs: Texts = {}


class Start(AboutStudy):
    lease: Key
    by_hand: bool  # asked for outside `optimize`, so that any process may tell its result later
    task: Id | None = None  # this waiting trial or none
    afresh: bool = False  # a new trial, even if some are waiting
    code: Stamp | None = None


class Started(Struct):
    task: int
    fence: int
    blank: tuple[int, float] | None  # its number and start if it is new, which is all that there is to know of it


class Add(AboutStudy):
    copies: Annotated[list[Copy], Meta(max_length=PAGE)]
    known: Id | None = None  # add nothing unless the study has so many trials


class Write(RunRequest):
    lease: Key
    task: Id
    fence: Id | None  # None from a process that never held the trial, as Optuna allows
    facts: Facts = msgspec.field(default_factory=Facts)


class Finish(Write):
    result: Result | None = None  # None if it failed
    error: str = ""
    goes_on: bool = False  # start the next trial of `optimize` too, with this code
    code: Stamp | None = None


@operation("optuna.studies", Role.VIEWER, writes=False)
def studies(tx: Transaction, request: Request) -> list[tuple[int, str]]:
    """The id and name of each study that an Optuna program made, oldest first."""
    rows = tx.all(f"SELECT id, name FROM runs JOIN studies ON id = run_id WHERE {runs.NOT_DELETED} ORDER BY id")
    return [(row.id, row.name) for row in rows if State.find(tx, row.name).spec.is_optunas]


@operation("optuna.create", Role.ADMIN)
def create(tx: Transaction, request: declare_ops.Declare) -> bool:
    """Create a study, and answer whether it is new. One that exists is left as it is."""
    run = runs.create(tx, request.run, state.KIND)
    if is_new := not tx.scalar("SELECT 1 FROM studies WHERE run_id = :run_id", run_id=run.id):
        declare_ops.declare.function(tx, request)
    return is_new


@operation("optuna.look", Role.VIEWER, writes=False)
def look(tx: Transaction, request: ask_ops.Look) -> News:
    """What has changed in a study since a cursor."""
    run, cursor = runs.find(tx, request.run, state.KIND), request.cursor
    if run.revision == cursor.revision:
        return News(run.id, run.revision, cursor.edition)
    study = _checked(State(tx, run))
    news = News(run.id, run.revision, study.edition, changed=_changes(study, cursor))
    if study.edition != cursor.edition:
        news.spec, news.attributes = study.spec.to_mapping(), _attributes(study)
    return news


def _changes(study: State, cursor: ask_ops.Cursor) -> list[Change]:
    number = "number + 0" if cursor.revision else "number"  # as in `study.look`
    changes = study.tx.structs(
        Change,
        f"""SELECT task_id, number, {state.STATUS}, fence, attempts, started, finished, excluded,
                   params, notes, annotations, metrics FROM {state.TRIALS}
            WHERE trials.run_id = :run_id AND revision > :revision AND {number} >= :start
            ORDER BY {number} LIMIT {PAGE}""",
        run_id=study.run.id,
        revision=cursor.revision,
        start=cursor.start,
    )
    by_subject = {str(change.task): change for change in changes}
    sql = """SELECT subject, step, value, attempt FROM metrics
             WHERE run_id = :run_id AND subject IN :subjects AND name = :name ORDER BY subject, step"""
    its = {"run_id": study.run.id, "subjects": list(by_subject), "name": study.spec.objective[0].metric}
    for point in study.tx.all(sql, **its) if changes else ():
        change = by_subject[point.subject]
        # Optuna ignores the report of a step that it has, so a trial that runs again is shown none of its old ones.
        if change.status != "running" or point.attempt == change.attempts:
            change.curve.append((int(point.step), metrics.from_column(point.value)))
    return changes


@operation("optuna.set_attributes", Role.WORKER, repeatable=True)
def set_attributes(tx: Transaction, request: SetAttributes) -> None:
    """Add to the study's own attributes."""
    study = _lock(tx, request)
    attributes = defaultdict(dict, json.loads(_attributes(study) or "{}"))
    attributes["user"] |= _parsed(request.user_attrs)
    attributes["system"] |= _parsed(request.system_attrs)
    sql = "UPDATE studies SET attributes = :attributes, edition = edition + 1 WHERE run_id = :run_id"
    tx.execute(sql, run_id=study.run.id, attributes=json.dumps(attributes))


@operation("optuna.start", Role.WORKER)
def start(tx: Transaction, request: Start) -> Started | None:
    """Take the first waiting trial, or else a new one."""
    worker = leases.require(tx, request.lease)
    return _start(_lock(tx, request), worker, request)


def _start(study: State, worker: str, request: Start) -> Started | None:
    """It raises `Stopped` before it writes anything."""
    tx = study.tx
    study.run.refuse_if_stopped()
    task = request.task if request.task is not None or request.afresh else _next_waiting(study)
    blank = None
    if task is None:
        blank, study.points = (study.created, tx.now), None
        if end := study.ending():
            raise Stopped(f"study {request.run!r} takes no more trials: {end.reason}")
        task = _add_blank(study)
    claims = claim_ops.take(tx, study.run, request.lease, worker, Want(ids=[task], code=request.code))
    if not claims:
        return None
    [claim] = claims
    if request.by_hand or claim.attempt > 1:
        notes = json.loads(_find(study, task).notes or "{}")
        if request.by_hand:
            notes["lent"] = claim.fence
        if claim.attempt > 1:
            notes["optuna"] = {k: v for k, v in notes.get("optuna", {}).items() if not k.startswith(JUDGEMENTS)}
        tx.execute("UPDATE trials SET notes = :notes WHERE task_id = :task", task=task, notes=json.dumps(notes))
    return Started(task, claim.fence, blank)


def is_lent(notes: dict[str, Any], fence: int) -> bool:
    """Whether the trial's latest attempt was asked for by hand."""
    return notes.get("lent") == fence


def awaits_telling(notes: dict[str, Any], fence: int, finished: float | None) -> bool:
    """Whether a waiting trial was left by a process that asked for it and ended in good order. A death has a time."""
    return is_lent(notes, fence) and finished is None


def _next_waiting(study: State) -> int | None:
    sql = f"""SELECT task_id, fence, finished, notes FROM {state.TRIALS}
              WHERE tasks.run_id = :run_id AND status = 'waiting' AND stage = '' AND priority = 0 AND id > :after
              ORDER BY id LIMIT 1"""
    row = study.tx.one(sql, run_id=study.run.id, after=0)
    while row and awaits_telling(json.loads(row.notes or "{}"), row.fence, row.finished):
        row = study.tx.one(sql, run_id=study.run.id, after=row.task_id)
    return row and int(row.task_id)


@operation("optuna.write", Role.WORKER, repeatable=True)
def write(tx: Transaction, request: Write) -> None:
    """Add to an unfinished trial."""
    leases.require(tx, request.lease)
    study, trial = _lock_unfinished(tx, request)
    study.run.refuse_if_stopped()
    if trial.status == "waiting" and request.fence is not None:  # its lease lapsed, and nobody has taken it since
        claim_ops.hold(tx, claim_ops.Held(request.run, request.lease, request.task, request.fence))
    _learn(study, trial, request.facts)


@operation("optuna.finish", Role.WORKER)
def finish(tx: Transaction, request: Finish) -> Started | None:
    """End a trial. Answers with the next, if one is wanted and the study takes it."""
    worker = leases.require(tx, request.lease)
    study, trial = _lock_unfinished(tx, request)
    if request.result is None:
        _fail(study, trial.task_id, request.error, tx.now, pool_rules.after_failure(trial.failures + 1, trial.retries))
    else:
        _complete(study, trial.task_id, request.result, tx.now)
    if request.goes_on:
        with suppress(Stopped):
            next_one = Start(request.run, study.run.id, request.lease, by_hand=False, code=request.code)
            return _start(State(tx, study.run), worker, next_one)  # read again, since the goal may have been reached
    return None


@operation("optuna.add", Role.WORKER)
def add(tx: Transaction, request: Add) -> list[int] | None:
    """Add whole trials, and answer with their tasks. None if the study has trials that the caller did not know of."""
    study = _lock(tx, request)
    if request.known not in (None, study.created):
        return None
    return [_add(study, copy) for copy in request.copies]


def _add(study: State, copy: Copy) -> int:
    tx, task = study.tx, _add_blank(study) if copy.replaces is None else copy.replaces
    trial = _find(study, task)
    if trial.status != "waiting" or trial.attempts:  # it has gone its own way since it was copied
        return task
    marks = {"source": copy.source} if copy.source else {}
    notes = marks | {"lent": trial.fence} if copy.is_running else marks
    _learn(study, trial._replace(notes=json.dumps(notes)), copy.facts)
    tx.execute("UPDATE tasks SET started = :started WHERE id = :task", task=task, started=copy.started)
    if copy.result is not None or copy.error is not None:
        study.mark_added(task)
    if copy.result is not None:
        _complete(study, task, copy.result, copy.finished)
    elif copy.error is not None:
        _fail(study, task, copy.error, copy.finished, "failed")
    return task


@operation("optuna.rest", Role.WORKER, repeatable=True)
def rest(tx: Transaction, request: AboutStudy) -> None:
    """Note that a program wants no more trials, so that the study is done until one does."""
    study = _lock(tx, request)
    study.update(points=study.created)


def _checked(study: State) -> State:
    if not study.spec.is_optunas:
        raise Conflict(f"the study {study.run.name!r} has a spec of its own, and was not made by an Optuna program")
    return study


def _lock(tx: Transaction, request: AboutStudy) -> State:
    study = State.lock(tx, request.run)
    if study.run.id != request.run_id:
        raise runs.Missing(f"study {request.run!r} has been deleted")
    return _checked(study)


def _add_blank(study: State) -> int:
    study.points = None
    ask_ops.add_trials(study.tx, study, [ask_ops.Proposal({})])
    return state.task_of(study.tx, study.run, study.created - 1)


def _attributes(study: State) -> str | None:
    text: str | None = study.tx.scalar("SELECT attributes FROM studies WHERE run_id = :id", id=study.run.id)
    return text


def _find(study: State, task: int) -> Row:
    sql = f"""SELECT task_id, number, status, fence, attempts, failures, retries, params, notes, annotations,
                     (SELECT caller FROM leases WHERE leases.id = lease_id) AS holder
              FROM {state.TRIALS} WHERE task_id = :task AND trials.run_id = :run_id FOR UPDATE OF tasks"""
    if (trial := study.tx.one(sql, task=task, run_id=study.run.id)) is None:
        raise NotFound(f"study {study.run.name!r} has no trial with the id {task}")
    return trial


def _lock_unfinished(tx: Transaction, request: Write) -> tuple[State, Row]:
    study = _checked(State.lock(tx, request.run))
    trial = _find(study, request.task)
    if trial.status not in ("waiting", "running"):
        raise LeaseLost(f"trial {trial.number} is {trial.status}, and takes no more changes")
    if request.fence not in (None, trial.fence):
        raise LeaseLost(f"trial {trial.number} is no longer this process's: it was handed back, or another took it")
    is_anothers = trial.holder not in (None, tx.caller.name) and not leases.may_use_any(tx.caller)
    if is_anothers and not is_lent(json.loads(trial.notes or "{}"), trial.fence):
        raise Denied(f"trial {trial.number} is being run with another token")
    return study, trial


def _learn(study: State, trial: Row, facts: Facts) -> None:
    notes = json.loads(trial.notes or "{}")
    for section, added in (("draws", facts.draws), ("optuna", _parsed(facts.system_attrs))):
        if added:
            notes[section] = notes.get(section, {}) | added
    study.tx.execute(
        """UPDATE trials SET params = :params, notes = :notes, annotations = :annotations, revision = :revision
           WHERE task_id = :task""",
        task=trial.task_id,
        revision=study.run.revision,
        params=_merged(trial.params, _parsed(facts.params)),
        notes=json.dumps(notes),
        annotations=_merged(trial.annotations, _parsed(facts.user_attrs)),
    )
    reports = [Report({study.spec.objective[0].metric: value}, step) for step, value in facts.curve]
    metrics.record(study.tx, study.run.id, str(trial.task_id), reports, trial.attempts)
    for name, shape in _parsed(facts.shapes).items():
        with suppress(Invalid):  # A spec has limits that Optuna has not. The trial keeps the value all the same.
            _cover(study, name, shape)


def _parsed(texts: Texts) -> dict[str, Any]:
    try:
        return {key: plain(json.loads(text), key) for key, text in texts.items()}
    except (ValueError, RecursionError) as error:
        raise Invalid(f"a parameter or attribute is not JSON: {error}") from None


def _merged(stored: str | None, added: dict[str, Any]) -> str | None:
    return json.dumps(json.loads(stored or "{}") | added) if added else stored


def _cover(study: State, name: str, shape: Any) -> None:
    """Widen the study's space to take in one more range or list of choices."""
    old, new = study.spec.space.get(name), parse_parameter(shape, name)
    if isinstance(old, Range) and isinstance(new, Range) and old.type == new.type:
        step = old.step if (old.low, old.step) == (new.low, new.step) else None
        new = Range(old.type, min(old.low, new.low), max(old.high, new.high), old.log and new.log, step)
    if new != old:
        parameters = study.spec.parameters | {name: msgspec.to_builtins(new)}
        study.spec = parse_spec(study.spec.to_mapping() | {"parameters": parameters})
        sql = "UPDATE studies SET spec = :spec, edition = edition + 1 WHERE run_id = :run_id"
        study.tx.execute(sql, run_id=study.run.id, spec=json.dumps(study.spec.to_mapping()))


def _complete(study: State, task: int, result: Result, when: float | None) -> None:
    stored = Stored(values.encode(msgspec.to_builtins(result)))
    changes = f"error = NULL, finished = :when, {transitions.DISOWN}"
    transitions.set_status_and_results(study.tx, study.run, {task: stored}, "done", changes, when=when)


def _fail(study: State, task: int, error: str, when: float | None, status: TaskStatus) -> None:
    changes = f"error = :error, finished = :when, failures = failures + 1, {transitions.DISOWN}"
    transitions.set_status(study.tx, study.run, [task], status, changes, error=storable(error), when=when)
