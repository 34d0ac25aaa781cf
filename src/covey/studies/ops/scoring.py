"""Keeps trials in step with their tasks, in the transaction that changes those."""

import json
import math

import msgspec

from covey import values
from covey.core.operations import Row, Transaction, storable
from covey.errors import Invalid
from covey.pools.messages import Selection
from covey.pools.ops import edit as edit_ops
from covey.pools.ops.transitions import StatusChanged
from covey.studies import rules
from covey.studies.ops import state
from covey.studies.ops.state import State
from covey.studies.stopping import is_outranked


class Result(msgspec.Struct, forbid_unknown_fields=True):
    """The result of a trial's task, which is stored as a mapping."""

    metrics: dict[str, float]
    stopped: str | None = None  # why it was ended early
    violations: list[float] = []  # of a sampler's own constraints, each broken if it is above 0


def follow_tasks(tx: Transaction, changed: StatusChanged) -> None:
    run = changed.run
    if run.kind != state.KIND:
        return
    tx.execute("UPDATE trials SET revision = :revision WHERE task_id IN :ids", revision=run.revision, ids=changed.ids)
    if changed.status not in ("done", "failed"):
        return
    study = State(tx, run)
    if changed.status == "done":
        sql = f"""SELECT task_id, number, excluded, result, result_blob FROM {state.TRIALS}
                  WHERE task_id IN :ids ORDER BY number"""
        _score(tx, study, tx.all(sql, ids=changed.ids))
    if study.at_goal is not None or changed.status == "failed":
        _cancel_needless(tx, study)


def _score(tx: Transaction, study: State, done: list[Row]) -> None:
    updates = []
    for row in done:
        result = _result(row)
        violations = [math.inf if math.isnan(each) else each for each in result.violations]
        counts = not row.excluded and all(each <= 0 for each in violations + study.spec.violations(result.metrics))
        updates.append(
            {
                "task": row.task_id,
                "metrics": json.dumps(result.metrics),
                "score": _score_of(study, result.metrics) if counts else None,
                "why": result.stopped and storable(result.stopped),
                "violations": json.dumps(violations) if violations else None,
            }
        )
        if counts and _is_first_at_goal(study, result.metrics, result.stopped):
            study.update(at_goal=row.number)
    sql = """UPDATE trials SET metrics = :metrics, score = :score, stopped = :why, violations = :violations
             WHERE task_id = :task"""
    tx.execute_many(sql, updates)


def score_again(tx: Transaction, study: State) -> None:
    """Decide anew which trials can be the best, and whether one has reached the goal."""
    study.at_goal, updates = None, []
    for row in study.trials("AND metrics IS NOT NULL ORDER BY number"):
        trial = study.record(row)
        counts = trial.feasible and not trial.excluded
        updates.append({"task": row.task_id, "score": _score_of(study, trial.metrics) if counts else None})
        if counts and _is_first_at_goal(study, trial.metrics, trial.reason):
            study.at_goal = trial.number
    tx.execute_many("UPDATE trials SET score = :score WHERE task_id = :task", updates)
    study.update(at_goal=study.at_goal)
    if study.at_goal is not None:
        _cancel_needless(tx, study)


def _is_first_at_goal(study: State, metrics: dict[str, float], stopped: str | None) -> bool:
    """An outranked trial does not count, or the study would end with a best trial that misses the goal."""
    return study.at_goal is None and not is_outranked(stopped) and rules.reaches_goal(study.spec.objective, metrics)


def _score_of(study: State, metrics: dict[str, float]) -> float | None:
    objective = study.spec.objective[0]
    value = metrics.get(objective.metric, math.nan)
    return None if math.isnan(value) else objective.score(value)


def _result(row: Row) -> Result:
    try:
        if row.result is not None and row.result_blob is None:
            return msgspec.convert(values.decode(row.result), Result)
    except msgspec.ValidationError:
        pass
    raise Invalid(f"the result of trial {row.number} must be a small mapping whose `metrics` are numbers")


def _cancel_needless(tx: Transaction, study: State) -> None:
    """Once the goal is reached or the study has failed, trials that never started need not. Running ones finish."""
    end = study.ending()
    if end and (end.state == "failed" or study.at_goal is not None):
        sql = "SELECT id FROM tasks WHERE run_id = :run_id AND status = 'waiting' AND stage = '' AND attempts = 0"
        if unstarted := tx.column(sql, run_id=study.run.id):
            edit_ops.cancel_tasks(tx, study.run, Selection(ids=unstarted))
