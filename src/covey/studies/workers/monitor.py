"""Follows one attempt at a trial: what its metrics come to, and whether it should stop."""

import math
from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import msgspec

from covey.client.handle import read_history
from covey.client.user_code import summarize_error
from covey.core.metrics import LAST_STEP, Report
from covey.core.notices import Notice
from covey.errors import Invalid
from covey.studies import stopping
from covey.studies.algorithms.samplers import GivenSampler
from covey.studies.curve import Curve
from covey.studies.workers.asker import Asker, Assigned


class Monitor:
    """An attempt that goes on from a checkpoint, or adopts a job, builds on what the trial reported before."""

    def __init__(self, asker: Asker, assigned: Assigned) -> None:
        self.last: dict[str, float] = {}
        self.stopped: str | None = None  # why it should stop; once set, it stays
        self.annotations: dict[str, Any] = dict(assigned.record.annotations)
        self.unseeded: str | None = None  # why the seed may not have been passed on
        self._asker = asker
        self._spec = asker.replica.spec_of(assigned.record)
        if assigned.repeats is not None:
            self._spec = msgspec.structs.replace(self._spec, early_stopping=None)
        self._assigned = assigned
        self._peers = partial(asker.leaderboard.peers, assigned.record.number)
        self._reached = partial(asker.leaderboard.reached, assigned.record.number)
        self._step_limit = asker.step_limit(assigned.record)
        self._curves = {objective.metric: Curve(objective.score) for objective in self._spec.objective}
        self._recalled: set[str] = set()  # the names that have not been reported since
        self._judged = -math.inf  # the last step that the stopping rule has seen

    def recall(self) -> dict[str, int]:
        """Take in what the trial reported earlier. Returns each metric's last whole step."""
        points = list(read_history(self._asker.session, self._asker.name, str(self._assigned.claim.task), patient=True))
        self.add(Report({point.name: point.value}, point.step) for point in points)
        self._recalled = set(self._curves)
        return {point.name: math.floor(point.step) for point in points}

    def add(self, reports: Iterable[Report]) -> None:
        for report in reports:
            assert report.step is not None
            self.last.update(report.values)
            for name in self._curves.keys() & report.values.keys():
                if name in self._recalled:  # the workspace drops the same points
                    self._recalled.remove(name)
                    self._curves[name].drop_from(report.step)
                self._curves[name].put(report.step, report.values[name])

    def should_stop(self) -> bool:
        curve, rule = self._curves[self._spec.objective[0].metric], self._spec.stopping_rule
        if self.stopped or not curve or not (rule or self._step_limit):
            return self.stopped is not None
        if self._step_limit and curve.steps[-1] >= self._step_limit:
            self.stopped = f"it used its budget of {self._step_limit:g} steps"
        elif rule:
            self.stopped = rule.verdict(stopping.Evidence(curve, self._judged, self._peers, self._reached))
        self._judged = curve.steps[-1]
        return self.stopped is not None

    def result(self, final: Mapping[str, float], *, asked: bool = True) -> dict[str, object]:
        """The result of the trial's task, given its last word. Raises `Invalid` if an objective has no value.

        `asked` is whether the trial's code has ever asked if it should stop.
        """
        counted = {**self.last, **final}
        for objective in self._spec.objective:
            if (name := objective.metric) not in counted:
                others = f" (it gave {', '.join(counted):.300})" if counted else ""
                raise Invalid(f"the trial gave no value for the objective {name!r}{others}")
            if objective.use == "best":
                counted[name] = min([counted[name], *self._curves[name].values], key=objective.score)
        if self._spec.stopping_rule and not self.stopped and (doubt := self._why_unstoppable(asked)):
            self._asker.notify(doubt)
        if self._assigned.repeats is not None:
            return {"metrics": counted, "stopped": self.stopped, "unseeded": self.unseeded}
        violations = self._violations(counted)
        return {"metrics": counted, "stopped": self.stopped} | ({"violations": violations} if violations else {})

    def _violations(self, metrics: dict[str, float]) -> list[float]:
        if not isinstance(algorithm := self._asker.algorithm, GivenSampler):
            return []
        trial = msgspec.structs.replace(self._assigned.record, metrics=metrics, annotations=self.annotations)
        try:
            return algorithm.violations(trial)
        except Exception as error:
            text = (
                f"the sampler's constraints_func raised {summarize_error(error)} for trial {trial.number}, and such "
                "trials count as infeasible; its `user_attrs` are the trial's metrics and what it gave trial.annotate"
            )
            self._asker.notify(Notice("constraints_func raised", text))
            return [math.inf]

    def _why_unstoppable(self, asked: bool) -> Notice | None:
        objective = self._spec.objective[0].metric
        curve = self._curves[objective]
        if not (doubt := stopping.doubt(objective, len(curve), self.last)):
            return None if asked else stopping.NEVER_ASKED
        # One trial may be short by design: it has a small budget, or it gave up where others went on.
        if curve and self._assigned.record.budget is not None:
            return None
        further = min(math.nextafter(curve.steps[-1], math.inf), LAST_STEP) if curve else -LAST_STEP
        return None if self._reached(further) else doubt
