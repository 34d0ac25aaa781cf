"""Runs a trial's command again, in a fresh folder.

The run is the only trial of a study of its own, which is deleted afterwards. So it is launched, read and cut short
exactly as the first run was, and the original study is left as it is.
"""

import math
import secrets
import shutil
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import msgspec

from covey.errors import Invalid, NotFound
from covey.launchers.settings import choose
from covey.pools.messages import Claim, Outcome
from covey.studies.algorithms.base import Algorithm, Search, Suggestion
from covey.studies.records import History, Reproduction, TrialRecord
from covey.studies.rules import Parallelism
from covey.studies.spec import Objective, Spec
from covey.studies.study import Study
from covey.studies.workers import tuning
from covey.studies.workers.asker import Asker, Assigned
from covey.studies.workers.blueprint import Blueprint
from covey.studies.workers.command import StudyPlan
from covey.studies.workers.recipe import Folders, Recipe


def reproduce(study: Study, trial: TrialRecord, on: tuning.On, echo: Callable[[Iterator[bytes]], Any]) -> Reproduction:
    """`echo` is given the job's output, in a thread of its own."""
    session, spec = study._session, study._spec_of(trial)
    if spec.command is None:
        raise Invalid(f"{study.name!r} has no command to run; call your function with study.trial(NUMBER).params")
    settings, folder = choose(spec.launcher, on), study._working_folder(spec)
    curve = study.metrics(trial.number).get(spec.objective[0].metric, [])
    last_step = curve[-1][0] if trial.status == "stopped" and curve else None
    blueprint = _blueprint(spec, trial, last_step)
    tuning.check_runnable(session, blueprint.spec, blueprint.algorithm, folder, on, parallel=1)
    fields = Recipe(spec, settings).for_second_run(trial, _starting_folder(study, trial, settings), folder)

    with ThreadPoolExecutor(1) as thread, _temporary(Study(session, str(blueprint.spec.name)), blueprint) as again:
        again.enqueue({})
        echoing = thread.submit(echo, again.logs(0, follow=True))
        asker = Asker(session, again.name, _Once)
        _PlanAgain(trial.number, fields, asker, settings, Parallelism(1, 1), folder).work()
        again.cancel()  # in case somebody stopped it, since its log would then never end
        echoing.result()
        result, curves = again.trial(0), again.metrics(0)

    expected, got = {}, {}
    for objective in spec.objective:
        name = objective.metric
        if trial.measured:
            expected[name] = trial.metrics[name]
        if result.measured:
            earlier = _value_at(last_step, objective, curves.get(name, []))
            got[name] = result.metrics[name] if earlier is None else earlier
    error = None if result.measured else result.error or "it was cancelled"
    return Reproduction(trial.number, expected, got, fields["checkpoint_dir"], error)


class _Once(Algorithm):
    """Suggests nothing, and ends the enqueued trial at a step."""

    def __init__(self, search: Search, step: float | None) -> None:
        super().__init__(search)
        self.full_budget = step if step and step > 0 else None

    def suggest(self, number: int, trials: History) -> Suggestion | None:
        return None


class _PlanAgain(StudyPlan):
    def __init__(self, number: int, fields: dict[str, Any], *arguments: Any) -> None:
        super().__init__(*arguments)
        self._number = number
        self._original = fields

    def _fields(self, assigned: Assigned) -> dict[str, Any]:
        return self._original

    def label(self, claim: Claim) -> str:
        return f"the second run of trial {self._number}"

    def announce(self, claim: Claim, outcome: Outcome, *, refused: bool) -> None:
        """The caller compares it with the original instead."""


def _blueprint(spec: Spec, trial: TrialRecord, last_step: float | None) -> Blueprint:
    changed = msgspec.structs.replace(spec, early_stopping=None, max_trials=1, retries=0, parallel=1).to_mapping()
    changed |= {"max_time": None, "keep_checkpoints": None}
    changed["parameters"] = {name: {"choices": [trial.params.get(name)]} for name in [*spec.space, *trial.params]}
    changed["algorithm"] = {"name": _Once, "step": last_step}
    return Blueprint.of(f"reproduction-{secrets.token_hex(4)}", changed)


@contextmanager
def _temporary(study: Study, blueprint: Blueprint) -> Iterator[Study]:
    study._declare(blueprint, detach=False)
    try:
        yield study
    finally:
        with suppress(NotFound):
            study.delete()


def _starting_folder(study: Study, trial: TrialRecord, launcher: dict[str, Any]) -> Path:
    """A fresh folder, with what the trial found in its own when it began."""
    folder = Folders(study._session, study.name, launcher).fresh(trial.number)
    if trial.parent is None:
        return folder
    source = study.checkpoint(trial.parent)
    if not source.is_dir():
        raise Invalid(
            f"trial {trial.number} started from the checkpoint of trial {trial.parent}, and {source} is not on this "
            "machine; reproduce it where that trial ran"
        )
    try:
        return shutil.copytree(source, folder, symlinks=True)
    except OSError as error:
        raise Invalid(f"the checkpoint of trial {trial.parent} cannot be copied: {error}") from None


def _value_at(step: float | None, objective: Objective, curve: list[tuple[Any, float]]) -> float | None:
    """A job that is being stopped prints on for a moment, and not equally far each time."""
    values = [value for at, value in curve if at <= (-math.inf if step is None else step)]
    return min(values if objective.use == "best" else values[-1:], key=objective.score, default=None)
