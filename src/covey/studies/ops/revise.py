"""A study's revisions: making one, and reading them."""

import json
from collections.abc import Sequence
from typing import Any

from covey.core import notices
from covey.core.operations import Role, RunRequest, Transaction, operation, storable
from covey.pools.messages import Selection
from covey.pools.ops import edit as edit_ops
from covey.studies import advice, revising, rules
from covey.studies.ops import scoring
from covey.studies.ops.state import State
from covey.studies.parameters import identity
from covey.studies.records import Revision
from covey.studies.space import Space
from covey.studies.spec import Spec, parse_spec


@operation("study.revisions", Role.VIEWER, writes=False)
def revisions(tx: Transaction, request: RunRequest) -> list[Revision]:
    """When a study was created and revised, and what changed each time."""
    run = State.find(tx, request.run).run
    sql = "SELECT number, created, changes FROM study_revisions WHERE run_id = :run_id ORDER BY number"
    later = [Revision(row.number, row.created, json.loads(row.changes)) for row in tx.all(sql, run_id=run.id)]
    return [Revision(1, run.created, []), *later]


@operation("study.specs", Role.VIEWER, writes=False)
def specs(tx: Transaction, request: RunRequest) -> list[dict[str, Any]]:
    """The spec of each revision, oldest first."""
    return [spec.to_mapping() for spec in specs_of(State.find(tx, request.run))]


def specs_of(study: State) -> list[Spec]:
    sql = "SELECT replaced FROM study_revisions WHERE run_id = :run_id ORDER BY number"
    return [*(parse_spec(json.loads(text)) for text in study.tx.column(sql, run_id=study.run.id)), study.spec]


def spec_of(study: State, revision: int) -> Spec:
    return study.spec if revision == study.spec_revision else specs_of(study)[revision - 1]


def begin_revision(tx: Transaction, study: State, spec: Spec, covers: Space | None) -> None:
    """Go on with `spec`, which has just replaced that of `study`. Its algorithm `covers` that finite space, if any."""
    old, run_id, number = study.spec, study.run.id, study.spec_revision + 1
    has_never_worked = rules.never_worked(old, study.tally())
    tx.execute(
        """INSERT INTO study_revisions (run_id, number, created, changes, replaced)
           VALUES (:run_id, :number, :now, :changes, :replaced)""",
        run_id=run_id,
        number=number,
        now=tx.now,
        changes=json.dumps(revising.changes(old, spec)),
        replaced=json.dumps(old.to_mapping()),
    )
    points = None if covers is None else study.created + _untried(study, covers)
    study.update(spec_revision=number, points=points)
    if spec.owner and spec.owner != old.owner:
        tx.execute("UPDATE runs SET owner = :owner WHERE id = :id", id=run_id, owner=storable(spec.owner))
    if spec.seed is not None:
        study.update(first_seed=study.first_seed, seed=spec.seed)
    if spec.algorithm != old.algorithm:  # a sampler's own constraints go with it
        tx.execute("UPDATE trials SET violations = NULL WHERE run_id = :run_id", run_id=run_id)

    study = State(tx, study.run)
    if (spec.constraints, spec.objective, spec.algorithm) != (old.constraints, old.objective, old.algorithm):
        scoring.score_again(tx, study)
        sql = "UPDATE trials SET revision = :revision WHERE run_id = :run_id"  # for drivers to read them again
        tx.execute(sql, run_id=run_id, revision=study.run.revision)
    if spec.constraints.keys() != old.constraints.keys():
        notices.withdraw(tx, run_id, advice.UNMEASURED)
        if doubt := advice.unmeasured(spec, list(map(study.record, study.trials("AND metrics IS NOT NULL")))):
            notices.add(tx, run_id, doubt)
    bring_forward(study, "AND status = 'waiting' AND attempts = 0")
    if has_never_worked:
        retry_current(study)


def bring_forward(study: State, condition: str, /, **parameters: Any) -> None:
    """Have trials that are about to start afresh run under the latest revision, if they have its parameters."""
    if not (rows := study.trials(f"AND spec_revision < :latest {condition}", latest=study.spec_revision, **parameters)):
        return
    earlier = specs_of(study)
    able = [
        row for row in rows if revising.can_run_under(study.record(row), earlier[row.spec_revision - 1], study.spec)
    ]
    study.tx.execute(
        "UPDATE trials SET spec_revision = :latest, revision = :revision WHERE task_id IN :ids",
        latest=study.spec_revision,
        revision=study.run.revision,
        ids=[row.task_id for row in able],
    )


def retry(study: State, tasks: Sequence[int] | None) -> int:
    """Let these failed and cancelled trials run again, or all of them."""
    chosen = "" if tasks is None else "AND task_id IN :tasks"
    bring_forward(study, f"AND status IN ('failed', 'cancelled') {chosen}", **{} if tasks is None else {"tasks": tasks})
    selection = Selection(status=["failed", "cancelled"], ids=None if tasks is None else list(tasks), later_stage=False)
    return edit_ops.retry_tasks(study.tx, study.run, selection)


def retry_current(study: State) -> int:
    """As `retry`, but not for trials that are excluded, or that would run under an earlier revision's command."""
    ended = "AND status IN ('failed', 'cancelled') AND excluded IS NULL"
    bring_forward(study, ended)
    rows = study.trials(f"{ended} AND spec_revision = :latest", latest=study.spec_revision)
    return retry(study, [row.task_id for row in rows])


def _untried(study: State, covers: Space) -> int:
    assert covers.size is not None
    tried = map(json.loads, study.tx.column("SELECT params FROM trials WHERE run_id = :id", id=study.run.id))
    return covers.size - len({identity(covers.accept(params)) for params in tried if covers.has(params)})
