"""Where a study stands, and the queries that its operations share."""

import json
from functools import lru_cache
from typing import Any

from covey.core import runs
from covey.core.metrics import plain_step
from covey.core.operations import Row, Transaction
from covey.core.runs import Run, RunState, Standing
from covey.errors import NotFound
from covey.pools.code import code_of, host_of
from covey.studies import rules
from covey.studies.records import STATUSES, TrialRecord, seed_of
from covey.studies.spec import Spec, parse_spec

KIND = "study"
TRIALS = "trials JOIN tasks ON tasks.id = task_id"
STATUS = "CASE WHEN trials.stopped IS NULL THEN status ELSE 'stopped' END"
_RECORD_COLUMNS = f"""task_id, number, {STATUS} AS status, params, metrics, started, finished, error, stopped,
                      attempts, parent, budget, notes, worker, spec_revision, added, excluded, annotations,
                      violations, code"""


class State(RunState):
    """A row of `studies`, within one transaction. `schema.py` explains the columns."""

    kind = KIND

    def __init__(self, tx: Transaction, run: Run) -> None:
        super().__init__(tx, run)
        sql = """SELECT spec, edition, spec_revision, seed, detached, created, added, points, at_goal, paused,
                        first_seed FROM studies WHERE run_id = :id"""
        if (row := tx.one(sql, id=run.id)) is None:  # deleted since the run was read
            raise runs.Missing(f"there is no study named {run.name!r}")
        self.spec = _parsed(row.spec)
        self.edition: int = row.edition
        self.spec_revision: int = row.spec_revision
        self.seed: int = row.seed
        self.first_seed: int = row.seed if row.first_seed is None else row.first_seed
        self.detached = bool(row.detached)
        self.created: int = row.created
        self.added: int = row.added
        self.points: int | None = row.points
        self.at_goal: int | None = row.at_goal
        self.paused: str | None = row.paused

    def update(self, **columns: Any) -> None:
        """Set columns of a locked study, both here and in its row."""
        vars(self).update(columns)
        changes = ", ".join(f"{name} = :{name}" for name in columns)
        self.tx.execute(f"UPDATE studies SET {changes} WHERE run_id = :run_id", run_id=self.run.id, **columns)

    def mark_added(self, task: int) -> None:
        """Note that a trial ran elsewhere."""
        self.tx.execute("UPDATE trials SET added = 1 WHERE task_id = :task", task=task)
        self.update(added=self.added + 1)

    def has_task(self, status: str, stage: str = "") -> bool:
        """By default, a trial's."""
        sql = "SELECT 1 FROM tasks WHERE run_id = :run_id AND status = :status AND stage = :stage LIMIT 1"
        return bool(self.tx.scalar(sql, run_id=self.run.id, status=status, stage=stage))

    def count(self, condition: str, /, **parameters: Any) -> dict[str, int]:
        """How many of the trials that meet a condition have each status."""
        sql = f"SELECT {STATUS}, count(*) FROM {TRIALS} WHERE {condition} GROUP BY 1"
        return {**dict.fromkeys(STATUSES, 0), **dict(self.tx.all(sql, **parameters))}

    def tally(self) -> rules.Tally:
        """Its cost grows with the failures only, since it is taken at every ask."""
        sql = f"""SELECT count(*), count(CASE WHEN spec_revision = :latest THEN 1 END), max(id) FROM {TRIALS}
                  WHERE tasks.run_id = :run_id AND status = 'failed'"""
        in_all, failed, last = self.tx.all(sql, run_id=self.run.id, latest=self.spec_revision)[0]
        return rules.Tally(
            created=self.created,
            failed=failed,
            points=self.points,
            at_goal=self.at_goal,
            first_errors=self._first_errors() if failed >= rules.HOPELESS_AFTER else [],
            last_error=self.tx.scalar("SELECT error FROM tasks WHERE id = :id", id=last) if in_all else None,
            failed_earlier=in_all - failed,
            added=self.added,
            seconds=self._running_time(),
        )

    def _running_time(self) -> float:
        if (limit := self.spec.max_time) is None or self.tx.now - self.run.created < limit:
            return 0
        sql = f"""SELECT started, coalesce(finished, :now) FROM {TRIALS} WHERE trials.run_id = :run_id AND added = 0
                  AND started IS NOT NULL AND status != 'waiting' ORDER BY started"""
        return rules.running_time(self.tx.all(sql, run_id=self.run.id, now=self.tx.now), limit)

    def _first_errors(self) -> list[str]:
        """Those of the first trials that ran under the latest revision, unless any trial under it has a result."""
        current = "AND spec_revision = :latest AND added = 0"
        if self.trials(f"{current} AND metrics IS NOT NULL ORDER BY number DESC LIMIT 1", latest=self.spec_revision):
            return []
        first = self.trials(f"{current} ORDER BY number LIMIT {rules.HOPELESS_AFTER}", latest=self.spec_revision)
        return [row.error for row in first if row.status == "failed"]

    def ending(self) -> Standing | None:
        return rules.ending(self.spec, self.tally())

    def trials(self, rest: str, /, **parameters: Any) -> list[Row]:
        """Rows for `record`. `rest` follows the condition on the run: further conditions, an order, a limit."""
        sql = f"SELECT {_RECORD_COLUMNS} FROM {TRIALS} WHERE trials.run_id = :run_id {rest}"
        return self.tx.all(sql, run_id=self.run.id, **parameters)

    def record(self, row: Row) -> TrialRecord:
        metrics: dict[str, float] = json.loads(row.metrics) if row.metrics else {}
        end = self.tx.now if row.status == "running" else row.finished
        violations = self.spec.violations(metrics) if row.metrics else []
        if row.metrics and row.violations:
            violations += json.loads(row.violations)
        return TrialRecord(
            number=row.number,
            status=row.status,
            params=json.loads(row.params),
            value=metrics.get(self.spec.objective[0].metric),
            metrics=metrics,
            seconds=None if end is None or row.started is None else end - row.started,
            error=row.error,
            reason=row.stopped,
            attempts=row.attempts,
            parent=row.parent,
            budget=row.budget and plain_step(row.budget),
            notes=json.loads(row.notes) if row.notes else {},
            revision=row.spec_revision,
            added=bool(row.added),
            excluded=row.excluded,
            annotations=json.loads(row.annotations) if row.annotations else {},
            feasible=all(each <= 0 for each in violations) if row.metrics else not self.spec.constraints,
            violations=violations,
            started=row.started,
            host=None if row.started is None else host_of(row.worker),
            code=None if row.started is None else code_of(row.code),
            seed=seed_of(self.first_seed, "trial", row.number),
        )


def task_of(tx: Transaction, run: Run, number: int) -> int:
    sql = "SELECT task_id FROM trials WHERE run_id = :run_id AND number = :number"
    if (task := tx.scalar(sql, run_id=run.id, number=number)) is None:
        raise NotFound(f"study {run.name!r} has no trial {number}")
    return int(task)


@lru_cache(maxsize=64)
def _parsed(text: str) -> Spec:
    return parse_spec(json.loads(text))
