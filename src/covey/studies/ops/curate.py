"""The operations with which people correct and add to what a study knows of its trials."""

import json
from typing import Annotated, Any

from msgspec import Meta

from covey import values
from covey.core.blobs import INLINE_LIMIT, Stored
from covey.core.operations import Id, Role, RunRequest, Transaction, operation, storable
from covey.core.settings import plain
from covey.errors import Invalid, NotFound
from covey.pools.messages import MOST_IDS
from covey.pools.ops import claim as claim_ops
from covey.pools.ops import transitions
from covey.studies.ops import ask as ask_ops
from covey.studies.ops import scoring, state
from covey.studies.ops.state import State

LONGEST_REASON = 2000


class Exclude(RunRequest):
    numbers: Annotated[list[Id], Meta(max_length=MOST_IDS)]
    reason: Annotated[str, Meta(min_length=1)] | None  # None includes them again


class Add(RunRequest):
    params: dict[str, Any]
    result: scoring.Result
    is_extra: bool = False  # not among the algorithm's `points`


class Annotate(claim_ops.Held):
    annotations: dict[str, Any]


@operation("study.exclude", Role.ADMIN)
def exclude(tx: Transaction, request: Exclude) -> int:
    """Take trials out of the best, the stopping rules and the search, or put them back. Answers with how many."""
    study = State.lock(tx, request.run)
    tasks = [state.task_of(tx, study.run, number) for number in set(request.numbers)]
    count = tx.execute(
        f"""UPDATE trials SET excluded = :reason, revision = :revision
            WHERE task_id IN :ids {"" if request.reason else "AND excluded IS NOT NULL"}""",
        ids=tasks,
        reason=request.reason and storable(request.reason, LONGEST_REASON),
        revision=study.run.revision,
    )
    scoring.score_again(tx, study)
    return count


@operation("study.add", Role.ADMIN)
def add(tx: Transaction, request: Add) -> int:
    """Record a trial that ran elsewhere, unless the same has been added before. Answers with its number."""
    study, result = State.lock(tx, request.run), request.result
    for objective in study.spec.objective:
        if objective.metric not in result.metrics:
            raise Invalid(f"the trial has no value for the objective {objective.metric!r}")
    twins = study.trials("AND params = :params ORDER BY number", params=json.dumps(request.params))
    for twin in twins:
        if twin.added and twin.metrics == json.dumps(result.metrics):
            return int(twin.number)
    encoded = values.encode({"metrics": result.metrics, "stopped": result.stopped, "violations": result.violations})
    if len(encoded) > INLINE_LIMIT:
        raise Invalid(f"a trial's metrics may take {INLINE_LIMIT:,} bytes, not {len(encoded):,}")
    if (request.is_extra or twins) and study.points is not None:
        study.points += 1
    number = study.created
    ask_ops.add_trials(tx, study, [ask_ops.Proposal(request.params)])
    task = state.task_of(tx, study.run, number)
    study.mark_added(task)
    transitions.set_status_and_results(tx, study.run, {task: Stored(encoded)}, "done", "finished = :now", now=tx.now)
    return number


@operation("study.annotate", Role.WORKER, repeatable=True)
def annotate(tx: Transaction, request: Annotate) -> None:
    """Add to a running trial's annotations. Other drivers see them once it has ended."""
    task = claim_ops.hold(tx, request)
    if (trial := tx.one("SELECT annotations FROM trials WHERE task_id = :task", task=task.id)) is None:
        if task.stage:  # a repeat, which has no record
            return
        raise NotFound(f"task {task.id} is not a trial")
    text = json.dumps(json.loads(trial.annotations or "{}") | plain(request.annotations, "annotations"))
    if len(text) > INLINE_LIMIT:
        raise Invalid(f"a trial's annotations may take {INLINE_LIMIT:,} bytes, not {len(text):,}; use trial.save")
    tx.execute("UPDATE trials SET annotations = :text WHERE task_id = :task", task=task.id, text=text)
