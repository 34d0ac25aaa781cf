"""Confirms a winner: chooses the settings to repeat, and has the workers that otherwise run trials run the repeats."""

import shutil
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any

from covey.client.user_code import load_work
from covey.core.operations import RunRequest
from covey.errors import Conflict, Invalid
from covey.launchers.settings import choose
from covey.pools.messages import Want
from covey.pools.task import hand_back
from covey.pools.workers.source import Source
from covey.studies.confirmation import Confirmation
from covey.studies.ops import checkpoints as checkpoint_ops
from covey.studies.ops import repeats as repeat_ops
from covey.studies.ops.repeats import Contender
from covey.studies.parameters import identity
from covey.studies.records import merit
from covey.studies.rules import Parallelism
from covey.studies.trial import Trial
from covey.studies.workers import tuning
from covey.studies.workers.asker import Asker, Assigned
from covey.studies.workers.function import TrialRoutine, run_trials
from covey.studies.workers.recipe import Folders

if TYPE_CHECKING:
    from covey.studies.study import Study


def confirm(
    study: "Study", fn: Callable[[Trial], Any] | str | None, top: int, repeats: int, parallel: int | None, on: tuning.On
) -> Confirmation:
    session, name = study._session, study.name
    study.status()  # an asker would wait for a study that does not exist
    asker = RepeatAsker(session, name, study._given)
    spec, folder = asker.spec, study._working_folder(asker.spec)
    if fn is None and spec.command is None and spec.function is None:
        raise Invalid(f"{name!r} has no `command` or `function`; from Python, give study.confirm(fn) the function")
    if fn is None:
        tuning.check_runnable(session, spec, asker.algorithm, folder, on, parallel or spec.parallel)
    elif on is not None:
        raise Invalid("a function runs on this machine; `on` is for the spec's `command`")
    source = tuning.source_of(spec, folder) if fn is None else Source.of_function(load_work(fn, "the trial"))
    session.call(repeat_ops.confirm, repeat_ops.Confirm(name, asker.contenders(top), repeats, source.stamp()))

    launcher = choose(spec.launcher, on)
    if fn is None and spec.command is not None:
        from covey.studies.workers.command import StudyPlan

        StudyPlan(asker, launcher, Parallelism(parallel, spec.parallel), folder).work()
    elif fn is None:
        routine = TrialRoutine(name, None, study._given, str(folder), asker=RepeatAsker)
        run_trials(session, routine, launcher, parallel or spec.parallel, echo=False)
    else:
        routine = TrialRoutine(name, fn, study._given, source=source, asker=RepeatAsker)
        run_trials(session, routine, launcher, parallel if parallel and parallel > 1 else None)

    if spec.keep_checkpoints is not None and asker.refresh() and not asker.replica.view.stopped:
        session.call(checkpoint_ops.drop, checkpoint_ops.Drop(name, []))
        shutil.rmtree(Folders(session, name, launcher).repeats, ignore_errors=True)
    check = session.call(repeat_ops.read, RunRequest(name))
    return check or Confirmation(None, False, "the repeated trials have been excluded", [])


class RepeatAsker(Asker):
    def ask(self, lease: str, want: Want, timeout: float | None, *, linger: bool) -> list[Assigned]:
        def give_back(late: repeat_ops.Repeat | None) -> None:
            hand_back(self.session, self.name, [late.claim] if late else [])

        request = repeat_ops.ClaimRepeat(self.name, lease, want)
        repeat = self.session.wait(repeat_ops.claim, request, timeout, patient=True, hand_back=give_back)
        self.refresh()
        return [Assigned(repeat.record, repeat.claim, repeat.trial)] if repeat else []

    def contenders(self, top: int) -> list[Contender]:
        """The best different settings. Raises `Conflict` if there is none."""
        found: dict[str, Contender] = {}
        for contender in self._best_first():
            if len(found) == top:
                break
            found.setdefault(identity(contender.params), contender)
        if not found:
            raise Conflict(f"no trial of {self.name!r} can be the best yet, so there is nothing to confirm")
        return list(found.values())

    def _best_first(self) -> Iterator[Contender]:
        """Each as it ran, but on the algorithm's full budget, and with a value for a parameter that was added since."""
        algorithm, objective = self.algorithm, self.spec.objective[0]
        for trial in sorted(self.replica.history, key=lambda trial: merit(trial, objective)):
            if merit(trial, objective)[0] or not trial.feasible:
                return
            if trial.parent is not None and trial.budget is None:
                raise Invalid(
                    f"trial {trial.number} went on from the checkpoint of trial {trial.parent}, so its parameters "
                    "alone do not repeat it; to see the noise of such a search, run it again under another `seed`"
                )
            fitted = self._advisor.history[trial.number].params
            params = {name: trial.params.get(name, value) for name, value in fitted.items()}
            budget = algorithm.full_budget or trial.budget
            if algorithm.budget_parameter and budget:
                params[algorithm.budget_parameter] = budget
            yield Contender(trial.number, params, budget)
