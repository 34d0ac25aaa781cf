"""Runs a study's trials as calls of a function, in processes that have the GPUs that its launcher asks for."""

import logging
import os
import sys
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import msgspec

from covey.client.session import Session
from covey.client.user_code import load_work
from covey.core.runs import Missing
from covey.errors import Invalid
from covey.launchers import capacity
from covey.launchers.reservations import reserve
from covey.launchers.settings import Settings, choose
from covey.pools.messages import Claim, Outcome, Want
from covey.pools.task import Task, hand_back
from covey.pools.workers.function import BatchWorker
from covey.pools.workers.source import Source
from covey.pools.workers.workplace import Workplace, work_here
from covey.studies.algorithms.blind import Ahead
from covey.studies.trial import Trial
from covey.studies.workers.announcing import announce
from covey.studies.workers.asker import LARGEST_BATCH, Asker, Assigned
from covey.studies.workers.checkpoints import Pruner

TRY_INTERVAL = 0.05  # at GPUs that others have

log = logging.getLogger("covey")


@dataclass(frozen=True)
class TrialRoutine:
    """What to do, in a form that can be sent to a supervised process."""

    study: str
    function: Callable[[Trial], Any] | str | None  # None for the one that each trial's revision names
    algorithm: object | None  # the object that the spec held, if any
    folder: str | None = None
    source: Source | None = None  # of `function`
    asker: type[Asker] = Asker

    def __call__(self, workplace: Workplace) -> bool:
        if self.folder:
            os.chdir(self.folder)
            sys.path.insert(0, self.folder)
        return _TrialWorker(self, workplace).work()


def run_trials(
    session: Session,
    routine: TrialRoutine,
    launcher: Mapping[str, Any],
    processes: int | Callable[[], int] | None,
    *,
    echo: bool = True,
) -> None:
    """Without `processes` they run in this one, unless they are to see only some of its GPUs."""
    admission = _admission(choose(launcher))

    def supervised() -> int:
        from covey.pools.workers.supervisor import supervise

        return supervise(session, routine.study, routine, processes or 1, echo=echo, admission=admission)

    if processes is None and admission is None:
        work_here(session, routine, supervised)
    else:
        supervised()


class _TrialWorker(BatchWorker):
    def __init__(self, routine: TrialRoutine, workplace: Workplace) -> None:
        super().__init__(routine.study, workplace)
        self._load = cache(lambda name: load_work(name, "the trial"))
        self._function = None if routine.function is None else load_work(routine.function, "the trial")
        self._asker = routine.asker(workplace.session, routine.study, routine.algorithm)
        self._pruner = Pruner(self._asker)
        self._stamp = cache(lambda name: (routine.source or Source.of_function(name or "")).stamp())
        if self._function is None and self._asker.spec.function:
            self._load(self._asker.spec.function)  # so that importing it takes none of a trial's time
        self._assigned: dict[int, Assigned] = {}  # by task
        self._has_succeeded = False

    def next_batch(self, size: int) -> list[Claim]:
        self.send()  # first, so that the algorithm learns from it, and no result waits for a slow suggestion
        if self._workplace.is_surplus:
            return []
        want = Want(limit=self._limit(size), code=self._stamp(None if self._function else self._asker.spec.function))
        try:
            found = self._asker.ask(self._workplace.lease, want, None, linger=True)
        except Missing:
            return []
        self._pruner.prune()
        if self._function is None and not all(self._asker.replica.spec_of(each.record).function for each in found):
            hand_back(self._workplace.session, self._run_name, [each.claim for each in found])
            return []
        self._assigned = {each.claim.task: each for each in found}
        return [each.claim for each in found]

    def task_for(self, claim: Claim) -> Trial:
        return Trial(self._workplace.lease, self._asker, self._assigned[claim.task])

    def call(self, task: Task) -> object:
        assert isinstance(task, Trial)
        task._ends_on_return = True
        function = self._function
        if function is None:
            function = self._load(self._asker.replica.spec_of(task._assigned.record).function)
        returned = function(task)
        return None if task._verdict else task._result(returned)

    def announce(self, outcomes: Sequence[Outcome], refused: Collection[int]) -> None:
        for outcome in outcomes:
            self._has_succeeded = self._has_succeeded or outcome.verdict == "done"
            announce(self._asker.spec, self._assigned[outcome.task], outcome, refused=outcome.task in refused)

    def _limit(self, size: int) -> int:
        """Very short trials go in batches, but only if no result can have a say in whether the next should run."""
        spec = self._asker.spec
        has_goal = any(objective.goal is not None for objective in spec.objective)
        is_foregone = self._has_succeeded and not has_goal and spec.max_failures is None and not spec.stopping_rule
        return min(size, LARGEST_BATCH) if is_foregone and isinstance(self._asker.algorithm, Ahead) else 1


@dataclass(frozen=True)
class _GpuAdmission:
    count: float
    devices: list[str]

    def __call__(self, workplace: Workplace) -> bool:
        while not workplace.is_surplus:
            if reservation := reserve(workplace.worker, gpus=self.count, devices=self.devices):
                workplace.reservation = reservation
                workplace.confine(reservation.devices, self.devices)
                return True
            time.sleep(TRY_INTERVAL)
        return False


def _admission(launcher: Mapping[str, Any]) -> _GpuAdmission | None:
    """None if the trials may see whatever their driver does."""
    if launcher.get("gpus") is None or launcher.get("name", "local") != "local":
        return None
    settings = msgspec.convert(launcher, Settings)
    devices = capacity.gpus(os.environ | {key: str(value) for key, value in settings.env.items()})
    if not devices:
        if settings.gpus:
            log.warning("the local launcher does not apply: gpus (this machine has none)")
        return None
    if settings.whole_gpus > len(devices):
        raise Invalid(f"each trial asks for {settings.gpus} GPUs, and this machine has {len(devices)}")
    return _GpuAdmission(settings.gpus or 0, devices)
