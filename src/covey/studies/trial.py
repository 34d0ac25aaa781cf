"""A trial, as the code that runs it sees it."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, SupportsFloat

from covey.core import metrics
from covey.core.settings import plain
from covey.errors import Invalid
from covey.pools.ops import claim as claim_ops
from covey.pools.task import Task
from covey.studies.ops import curate as curate_ops
from covey.studies.workers.asker import Asker, Assigned
from covey.studies.workers.monitor import Monitor


class Trial(Task):
    """One set of parameters to try. Like any task it can `save` and `restore` a checkpoint, and `fail`.

    A trial with a `parent` restores that trial's checkpoint until it has saved its own.
    """

    def __init__(self, lease: str, asker: Asker, assigned: Assigned) -> None:
        super().__init__(asker.session, asker.name, lease, assigned.claim)
        self.number = assigned.record.number
        self.parent = assigned.record.parent
        self.budget = assigned.record.budget
        self._asker = asker
        self._assigned = assigned
        self._step = 0
        self._has_asked = self._has_read_seed = False
        self._ends_on_return = False  # a worker will complete it with what its function returns

    def __repr__(self) -> str:
        return f"<Trial {self.number} of {self._run!r}: {self.params}>"

    @property
    def params(self) -> dict[str, Any]:
        """The value of each active parameter, by name."""
        params: dict[str, Any] = self.definition
        return params

    @property
    def seed(self) -> int:
        """For the trial's random numbers: below 2**31, and the same in every attempt. `confirm` gives fresh ones."""
        self._has_read_seed = True
        return self._assigned.record.seed

    def report(self, step: SupportsFloat | None = None, **values: SupportsFloat) -> None:
        """Record metrics, by which `should_stop` judges the trial.

        Args:
            step: Any number, by default the one after the last. A repeated step overwrites.
            **values: One number for each metric.

        Raises:
            Invalid: A value or the step is not one number.
            LeaseLost: The trial was cancelled, or another worker has taken it.
        """
        monitor = self._monitor
        report = metrics.make_report(step, values)
        if report.step is None:
            named = report.values.get(self._asker.spec.step_name or "", math.nan)
            report.step = metrics.plain_step(named) if abs(named) <= metrics.LAST_STEP else self._step + 1
        self._report(report)
        self._step = math.floor(report.step)
        monitor.add([report])

    def should_stop(self) -> bool:
        """Whether to end the trial now, judging by its reports. If so, complete it as usual: it counts as `stopped`."""
        self._has_asked = True
        return self._monitor.should_stop()

    def stop(self, reason: str = "its own code stopped it") -> None:
        """End the trial early by your own rule. It counts as `stopped`, with the last value that it reported, or NaN.

        In a function that `optimize` or `covey tune` has called, return after this: the trial ends then, and a value
        that you return counts. A trial from `ask` ends at once.

        Args:
            reason: Why, for the trial's record.

        Raises:
            LeaseLost: The trial was cancelled, or another worker has taken it.
        """
        monitor = self._monitor
        monitor.stopped = f"{reason!s:.2000}" or "its own code stopped it"
        for objective in self._asker.spec.objective:
            monitor.last.setdefault(objective.metric, math.nan)
        if not self._ends_on_return:
            self.complete()

    def annotate(self, /, **annotations: Any) -> None:
        """Keep notes in the trial's record, such as the path of its model. A name that is given again is replaced.

        Args:
            **annotations: Text, numbers, booleans, None, and lists and mappings of them; 64 KiB in all.

        Raises:
            Invalid: A value is of another type, or they are too large.
            LeaseLost: The trial was cancelled, or another worker has taken it.
        """
        given = plain(annotations, "annotations")
        request = curate_ops.Annotate(self._run, self._lease, self.id, self._claim.fence, given)
        self._session.call(curate_ops.annotate, request, patient=True)
        self._monitor.annotations |= given

    def complete(self, result: Any = None) -> None:  # type: ignore[override]
        """End the trial.

        Args:
            result: The objective's value, a list with one for each objective, or a mapping of metrics. With None, its
                reports count.

        Raises:
            Invalid: An objective has no value.
            LeaseLost: The trial was cancelled, or another worker has taken it.
        """
        super().complete(self._result(result))

    def _result(self, given: Any) -> dict[str, object]:
        try:
            final = metrics.make_report(None, self._as_metrics(given)).values
        except Invalid as error:
            self._unstorable = error
            raise
        if not self._has_read_seed:
            self._monitor.unseeded = "the seed was not passed on: the function never reads trial.seed"
        return self._monitor.result(final, asked=self._has_asked)

    def _as_metrics(self, given: Any) -> Mapping[str, Any]:
        if given is None or isinstance(given, Mapping):
            return given or {}
        names = [objective.metric for objective in self._asker.spec.objective]
        numbers = given if isinstance(given, list | tuple) else [given]
        if len(numbers) != len(names):
            raise Invalid(f"a trial's result needs one number for each of {', '.join(names)}, not {given!r:.80}")
        return dict(zip(names, numbers, strict=True))

    @cached_property
    def _monitor(self) -> Monitor:
        monitor = Monitor(self._asker, self._assigned)
        checkpoint = claim_ops.AboutTask(self._run, self.id)
        if self.attempt > 1 and self._session.call(claim_ops.restore, checkpoint, patient=True):
            self._step = max(monitor.recall().values(), default=0)
        return monitor
