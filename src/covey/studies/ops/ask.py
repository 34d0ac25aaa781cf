"""The operations with which drivers follow a study's history, and add trials to it."""

import json
from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from covey import values
from covey.core import leases
from covey.core.blobs import INLINE_LIMIT, Stored
from covey.core.operations import Id, Key, Pending, Role, RunRequest, Transaction, operation, storable
from covey.core.settings import plain
from covey.errors import Conflict, Invalid
from covey.pools.messages import Claim, NewTask, Terms, Want
from covey.pools.ops import claim as claim_ops
from covey.pools.ops import submit as submit_ops
from covey.studies import rules
from covey.studies.ops import state
from covey.studies.ops.state import State
from covey.studies.records import TrialRecord

PAGE = 500
MOST_PROPOSALS = 500


class Proposal(Struct, omit_defaults=True, forbid_unknown_fields=True):
    """A trial that a driver would like to add."""

    params: dict[str, Any]
    parent: Id | None = None
    budget: Annotated[float, Meta(gt=0, le=1e18)] | None = None
    notes: dict[str, Any] = {}


class Cursor(Struct, forbid_unknown_fields=True):
    """How much a driver knows already."""

    revision: Id = 0
    edition: Id = 0
    start: Id = 0  # the first trial number of this page


class View(Struct):
    """A study as its drivers need to know it, less what they knew."""

    run_id: int
    revision: int
    edition: int
    spec: dict[str, Any] | None
    seed: int
    detached: bool
    stopped: bool
    is_open: bool  # it may have another trial
    has_waiting: bool
    has_running: bool
    paused: str | None
    changed: list[TrialRecord]  # a page of them, by number
    spec_revision: int = 1


class Look(RunRequest):
    cursor: Cursor = msgspec.field(default_factory=Cursor)


class Watch(RunRequest):
    revision: Id
    reason: str


class Ask(RunRequest):
    lease: Key
    want: Want
    cursor: Cursor
    known: Id  # how many trials there were when the proposals were made
    proposals: Annotated[list[Proposal], Meta(max_length=MOST_PROPOSALS)] = []
    concurrent: bool = False  # the proposals hold even if there are more trials by now
    spec_revision: Id | None = None  # the one that they were made under


class Assignment(Struct, array_like=True):
    number: int
    claim: Claim


class Answer(Struct):
    assignments: list[Assignment]
    view: View


class Exhaust(RunRequest):
    known: Id
    spec_revision: Id | None = None


class Pause(RunRequest):
    reason: str | None


@operation("study.look", Role.VIEWER, writes=False)
def look(tx: Transaction, request: Look) -> View:
    """What has changed in a study since a cursor."""
    study = State.find(tx, request.run)
    return _view(study, study.tally(), request.cursor)


@operation("study.watch", Role.VIEWER, writes=False)
def watch(tx: Transaction, request: Watch) -> None:
    """Waits until a study has changed since a revision, or is gone."""
    if tx.scalar("SELECT revision FROM runs WHERE name = :name", name=request.run) == request.revision:
        raise Pending(request.reason)


@operation("study.ask", Role.WORKER)
def ask(tx: Transaction, request: Ask) -> Answer:
    """Take waiting trials or, if there are none, add and take the first proposals that are new and in budget."""
    worker = leases.require(tx, request.lease)
    study = State.lock(tx, request.run)
    if request.known > study.created:
        raise Conflict(
            f"study {request.run!r} was restored from a backup that has fewer trials; start this driver again"
        )
    tally = study.tally()
    claims = claim_ops.take(tx, study.run, request.lease, worker, request.want)
    if not claims and not study.run.stopped and not rules.ending(study.spec, tally):
        total = rules.planned(study.spec, tally)
        room = request.want.limit if total is None else min(request.want.limit, total - study.created)
        if fresh := _still_new(tx, study, request)[:room]:
            add_trials(tx, study, fresh)
            tally.created = study.created
            claims = claim_ops.take(tx, study.run, request.lease, worker, request.want)
    numbers = dict(tx.all("SELECT task_id, number FROM trials WHERE task_id IN :ids", ids=[c.task for c in claims]))
    assignments = [Assignment(numbers[claim.task], claim) for claim in claims]
    return Answer(assignments, _view(study, tally, request.cursor))


@operation("study.exhaust", Role.WORKER, repeatable=True)
def exhaust(tx: Transaction, request: Exhaust) -> None:
    """Note that the algorithm has nothing to suggest after the trials that it knew of."""
    study = State.lock(tx, request.run)
    if request.known == study.created and request.spec_revision in (None, study.spec_revision):
        study.update(points=study.created, paused=None)


@operation("study.pause", Role.WORKER, repeatable=True)
def pause(tx: Transaction, request: Pause) -> None:
    """Say in the study's status why no trial can be had, until one is added."""
    State.lock(tx, request.run).update(paused=request.reason and storable(request.reason, 2000))


def add_trials(tx: Transaction, study: State, proposals: Sequence[Proposal]) -> None:
    """Add waiting trials to a locked study."""
    run, spec = study.run, study.spec
    numbered = list(enumerate(proposals, study.created))
    terms = Terms(retries=spec.retries, time_limit=spec.time_limit)
    tasks = submit_ops.add_tasks(tx, run, [new_task(number, new.params) for number, new in numbered], terms).ids
    tx.insert_many(
        "trials",
        shared={"run_id": run.id, "revision": run.revision, "spec_revision": study.spec_revision},
        columns=("task_id", "number", "params", "parent", "budget", "notes"),
        rows=[
            (task, number, json.dumps(new.params), new.parent, new.budget, _notes(new))
            for task, (number, new) in zip(tasks, numbered, strict=True)
        ],
    )
    for task, proposal in zip(tasks, proposals, strict=True):
        if proposal.parent is not None:
            tx.execute(
                """UPDATE tasks SET (checkpoint, checkpoint_blob) =
                       (SELECT checkpoint, checkpoint_blob FROM tasks WHERE id = :parent) WHERE id = :task""",
                task=task,
                parent=state.task_of(tx, run, proposal.parent),
            )
    study.update(created=study.created + len(proposals), points=study.points, paused=None)


def new_task(number: int, params: dict[str, Any]) -> NewTask:
    definition = values.encode(plain(params, "params"))
    if len(definition) > INLINE_LIMIT:
        raise Invalid(f"a trial's parameters may take {INLINE_LIMIT:,} bytes, not {len(definition):,}")
    return NewTask(f"{number:032x}", Stored(definition), "{}")


def _notes(proposal: Proposal) -> str | None:
    return json.dumps(plain(proposal.notes, "notes")) if proposal.notes else None


def _still_new(tx: Transaction, study: State, request: Ask) -> list[Proposal]:
    """The proposals that neither another driver nor a revision has got ahead of."""
    if request.spec_revision not in (None, study.spec_revision):
        return []
    if request.known == study.created:
        return request.proposals
    if not request.concurrent:
        return []
    sql = "SELECT params FROM trials WHERE run_id = :run_id AND number >= :known"
    unseen = set(tx.column(sql, run_id=study.run.id, known=request.known))
    return [proposal for proposal in request.proposals if json.dumps(plain(proposal.params, "params")) not in unseen]


def _view(study: State, tally: rules.Tally, cursor: Cursor) -> View:
    # The sum keeps the planner off the index of numbers, which would have it read every trial for the few that changed.
    number = "number + 0" if cursor.revision else "number"
    rows = study.trials(
        f"AND revision > :revision AND {number} >= :start ORDER BY {number} LIMIT {PAGE}",
        revision=cursor.revision,
        start=cursor.start,
    )
    return View(
        run_id=study.run.id,
        revision=study.run.revision,
        edition=study.edition,
        spec=None if cursor.edition == study.edition else study.spec.to_mapping(),
        seed=study.seed,
        detached=study.detached,
        stopped=bool(study.run.stopped),
        is_open=rules.ending(study.spec, tally) is None,
        has_waiting=study.has_task("waiting"),
        has_running=study.has_task("running"),
        paused=study.paused,
        changed=[study.record(row) for row in rows],
        spec_revision=study.spec_revision,
    )
