"""The handle of a study."""

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex, Unpack

import msgspec

from covey.client.notebook import showing_progress
from covey.client.session import Session
from covey.client.value_store import ValueStore, naming_loss
from covey.core import metrics
from covey.core.loops import paged
from covey.core.operations import RunRequest, checked_name
from covey.core.runs import Missing, Status
from covey.core.settings import as_whole, checked_choices, checked_count, plain
from covey.errors import Invalid, NotFound
from covey.pools.messages import Want
from covey.pools.ops import claim as claim_ops
from covey.pools.task_run import TaskRun
from covey.pools.workers.code_watch import CodeWatch
from covey.pools.workers.source import Source, program_stamp
from covey.storage.disk import explaining_disk_errors
from covey.studies.confirmation import Confirmation
from covey.studies.ops import ask as ask_ops
from covey.studies.ops import code as code_ops
from covey.studies.ops import curate as curate_ops
from covey.studies.ops import declare as declare_ops
from covey.studies.ops import read as read_ops
from covey.studies.ops import revise as revise_ops
from covey.studies.ops import state
from covey.studies.records import STATUSES, Reproduction, Revision, TrialRecord, TrialStatus, pareto_front
from covey.studies.rules import Parallelism
from covey.studies.spec import Changes, Spec
from covey.studies.trial import Trial
from covey.studies.workers import declaring, tuning
from covey.studies.workers.announcing import announce_failure
from covey.studies.workers.asker import Asker
from covey.studies.workers.blueprint import Blueprint, GivenSpec
from covey.studies.workers.checkpoints import Pruner
from covey.studies.workers.function import TrialRoutine, run_trials
from covey.studies.workers.recipe import Folders, Recipe
from covey.studies.workers.replica import NO_TRIALS, look_at, read_specs

if TYPE_CHECKING:
    import pandas

log = logging.getLogger("covey")


class Study(TaskRun):
    """A hyperparameter search. Any number of processes, on any machines, may run its trials at once."""

    kind = state.KIND

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(session, name)
        self._given: object | None = None  # the algorithm's class or sampler, if the spec held an object
        self._folder: str | None = None  # of the spec that this process gave, which may differ from the stored one
        self._asker: Asker | None = None

    def optimize(self, fn: Callable[[Trial], Any] | str, parallel: SupportsIndex = 1) -> Status:
        """Call `fn(trial)` for trial after trial until the study is over or stopped, and return its status.

        Args:
            fn: A function, or "module:function". It returns the objective's value or a mapping of metrics. An exception
                fails that trial alone.
            parallel: With 1 it runs in this process. Otherwise it runs in so many supervised ones.

        Raises:
            Invalid: `fn` cannot be loaded, or cannot be sent to another process.

        Example:
            >>> spec = {
            ...     "objective": {"metric": "loss", "direction": "minimize"},
            ...     "parameters": {"x": {"type": "int", "low": 0, "high": 4}},
            ...     "algorithm": "grid",
            ... }
            >>> study = covey.connect().study("parabola", spec)
            >>> study.optimize(lambda trial: (trial.params["x"] - 3) ** 2).state
            'done'
            >>> study.best().params
            {'x': 3}
        """
        parallel = checked_count("parallel", parallel)
        source = Source.of_function(fn)
        routine = TrialRoutine(self.name, fn, self._given, source=source)
        self._session.wait(ask_ops.look, ask_ops.Look(self.name, NO_TRIALS), None)
        self._reopen()
        with CodeWatch(self._session, self.name, code_ops.compare).over(source), showing_progress(self.status):
            run_trials(self._session, routine, self._spec().launcher, None if parallel == 1 else parallel)
        status = self.status()
        announce_failure(status, lambda: self.trials("failed"))
        self._advise()
        return status

    def tune(self, parallel: int | None = None, on: tuning.On = None) -> Status:
        """Run the spec's command or function until the study is over or stopped, and return its status.

        Args:
            parallel: How many trials this process runs at once, by default the spec's `parallel`. A later change of
                that wins.
            on: A launcher for this process alone, as a name or a mapping of `name` and settings.

        Raises:
            Invalid: The spec has no command or function, or it cannot run here.
        """
        with showing_progress(self.status):
            self._drive(parallel, on, reopen=True)
        self._advise()
        return self.status()

    def confirm(
        self,
        fn: Callable[[Trial], Any] | str | None = None,
        top: SupportsIndex = 5,
        repeats: SupportsIndex = 3,
        parallel: SupportsIndex | None = None,
        *,
        on: tuning.On = None,
    ) -> Confirmation:
        """Run the best settings again on the same fresh seeds, and say whether the winner is clear of the others.

        Repeats are not stopped early, use no budget and leave `best` as it is. Those that are done never run twice.

        Args:
            fn: As for `optimize`; it should use `trial.seed`. By default the spec's command or function runs.
            top: How many different settings to compare, by the first objective.
            repeats: How many seeds each is to have had, in all.
            parallel: How many repeats run at once; by default one of `fn`, or else the spec's `parallel`.
            on: The launcher of a command, as for `tune`.

        Raises:
            Conflict: No trial has a value yet.
            Invalid: There is nothing to run, or the best trials went on from others' checkpoints, as under `pbt`.
            Stopped: The study is stopped.
        """
        from covey.studies.workers.repeats import confirm

        parallel = None if parallel is None else checked_count("parallel", parallel)
        return confirm(self, fn, checked_count("top", top), checked_count("repeats", repeats), parallel, on)

    def ask(self, timeout: float | None = None) -> Trial | None:
        """The next trial, held by this process. None if the study will have no more, or is stopped.

        It waits if the study does not exist yet, or if the algorithm needs a running trial's result or is paused.

        Args:
            timeout: The seconds to wait. None waits for ever.

        Raises:
            Timeout: No trial came in time.
        """
        # Threads that race here each make one, which is as harmless as two drivers.
        if (asker := self._asker) is None:
            asker = Asker(self._session, self.name, self._given, timeout)
            self._pruner, self._asker = Pruner(asker), asker
            CodeWatch(self._session, self.name, code_ops.compare).see(program_stamp())
        lease = self._session.lease
        try:
            found = asker.ask(lease, Want(code=program_stamp()), timeout, linger=False)
            self._pruner.prune()
        except Missing:  # there may be another study of this name by now
            self._asker = None
            self.status()
            return self.ask(timeout)
        return Trial(lease, asker, found[0]) if found else None

    def enqueue(self, params: Mapping[str, Any]) -> int:
        """Have some parameters tried next, within the budget, and return the trial's number.

        Enqueuing the same again, or what has been tried, adds nothing, unless that trial is excluded.

        Args:
            params: Values by name. Those left out are drawn at random.

        Raises:
            Invalid: A name or a value is not in the study's space.
            Conflict: The study takes no more trials.
        """
        return declaring.enqueue(self._session, self.name, self._given, params)

    def add(self, params: Mapping[str, Any], metrics: Mapping[str, SupportsFloat]) -> int:
        """Record a trial that ran elsewhere, and return its number. It uses none of the budget.

        Adding the same again adds nothing.

        Args:
            params: A value for each active parameter, which may lie outside the study's space.
            metrics: Its results by name, with one for each objective.

        Raises:
            Invalid: A parameter is unknown or missing, a metric is not a number, or an objective has no value.
        """
        return declaring.add(self._session, self.name, self._given, params, metrics)

    def exclude(self, numbers: Iterable[SupportsIndex], *, reason: str | None = None) -> int:
        """Take trials out of the best, the front, the goal, the stopping rules and the search. Returns how many.

        They stay listed and still count towards the budget. To try the same parameters again, `enqueue` them.

        Args:
            numbers: The trials' numbers.
            reason: Why, which becomes their records' `excluded`.

        Raises:
            NotFound: There is no such trial. Nothing is changed then.
        """
        reason = str(reason or "no reason was given")
        return self._session.call(curate_ops.exclude, curate_ops.Exclude(self.name, _checked_numbers(numbers), reason))

    def include(self, numbers: Iterable[SupportsIndex]) -> int:
        """Undo `exclude` for the trials with these `numbers`. Returns how many had been excluded."""
        return self._session.call(curate_ops.exclude, curate_ops.Exclude(self.name, _checked_numbers(numbers), None))

    def revisions(self) -> list[Revision]:
        """Each version of the spec, from the study's creation on, with what changed."""
        return self._session.call(revise_ops.revisions, RunRequest(self.name))

    def add_metric(self, name: str) -> None:
        """Also record the metric that commands print under this `name`, from the trials that are running on."""
        self.configure(metrics=[checked_name(name, "a metric's name")])

    def configure(self, **settings: Unpack[Changes]) -> None:
        """Change settings of the spec, even while the study runs.

        Args:
            max_trials: The study's budget, in trials. A larger one extends a finished study.
            max_time: For how long it may run, in seconds or as in "8h". No trial starts after that.
            keep_checkpoints: How many of the best trials keep their checkpoints. None is all.
            max_failures: How many failed trials end the study.
            retries: How often a trial that failed is tried again.
            time_limit: The seconds that one attempt may take.
            parallel: How many trials each driver runs at once.
            launcher: Where they run: a name, or a mapping of `name` and settings.
            metrics: More names to record, beside those that there are.
            collect: Where a command's metrics come from, as in a spec.
            folder: Where commands run and modules are found.

        Raises:
            Invalid: A setting is not one of these, or its value is not acceptable.
        """
        fields = plain(settings, "settings")
        if isinstance(fields.get("folder"), str):
            fields["folder"] = str(Path(fields["folder"]).expanduser().absolute())
        self._session.call(declare_ops.change, declare_ops.Change(self.name, fields))

    def retry(self, numbers: Iterable[SupportsIndex] | None = None) -> int:
        """Let failed and cancelled trials run again: those with these `numbers`, or all. Returns how many."""
        return self._session.call(declare_ops.retry, self._selection(numbers))

    def cancel(self, numbers: Iterable[SupportsIndex] | None = None) -> int:
        """Cancel waiting and running trials: those with these `numbers`, or all. Returns how many."""
        count = self._session.call(declare_ops.cancel, self._selection(numbers))
        self._end_orphans()
        return count

    def spec(self) -> dict[str, Any]:
        """The spec as it is stored now."""
        return self._spec().to_mapping()

    def best(self) -> TrialRecord | None:
        """The feasible trial with the best value, which is never NaN. With several objectives, by the first."""
        return self._session.call(read_ops.best, RunRequest(self.name))

    def pareto(self) -> list[TrialRecord]:
        """The feasible trials that no other beats in one objective without losing in another."""
        return pareto_front(self.trials(["done", "stopped"]), self._spec().objective)

    def importance(self, metric: str | None = None) -> dict[str, float]:
        """What mattered: each parameter's share of the variation in the objective, from 0 to 1, largest first.

        What the shares leave to 1 is noise, or more than these trials show. It is empty with fewer than 8 results, or
        if they are all the same.

        Args:
            metric: Which objective; by default the first.

        Raises:
            Invalid: That is not an objective's metric.
        """
        from covey.studies.importance import importances

        spec = self._spec()
        objectives = {each.metric: each for each in spec.objective}
        if metric is not None and metric not in list(objectives):
            raise Invalid(f"{metric!r:.80} is not an objective of {self.name!r}, which has {', '.join(objectives)}")
        objective = objectives[metric] if metric else spec.objective[0]
        return importances(spec.space, self.trials(["done", "stopped"]), objective)

    def trials(
        self, status: TrialStatus | Iterable[TrialStatus] | None = None, start: SupportsIndex = 0
    ) -> list[TrialRecord]:
        """The trials, by number.

        Args:
            status: Only those with this status, or with one of several.
            start: Only those from this number on.
        """
        request = read_ops.ListTrials(self.name, start=checked_count("start", start, least=0))
        if status is not None:
            request.status = checked_choices("status", status, STATUSES)

        def fetch(first: int) -> list[TrialRecord]:
            return self._session.call(read_ops.list_trials, msgspec.structs.replace(request, start=first))

        return list(paged(fetch, request.start, lambda _, page: page[-1].number + 1, full=request.limit))

    def trial(self, number: SupportsIndex) -> TrialRecord:
        """The trial with that `number`, which counts from 0. Raises `NotFound` if there is none."""
        request = read_ops.ListTrials(self.name, None, _checked_number(number), 1)
        for trial in self._session.call(read_ops.list_trials, request):
            return trial
        raise NotFound(f"study {self.name!r} has no trial {number}")

    def dataframe(self) -> "pandas.DataFrame":
        """A row for each trial, and a column for each parameter and metric. Raises `Invalid` without pandas."""
        from covey.studies.tabular import to_dataframe

        return to_dataframe(self._spec(), self.trials())

    def metrics(self, number: SupportsIndex) -> dict[str, list[tuple[float, float]]]:
        """What trial `number` reported: for each name, its steps and values. Raises `NotFound` as `trial` does."""
        return metrics.curves(self._history(str(self._task(number))))

    def logs(self, number: SupportsIndex, attempt: int | None = None, follow: bool = False) -> Iterator[bytes]:
        """Stream what a trial printed.

        Args:
            number: The trial's.
            attempt: Which attempt, from 1. By default it is the latest.
            follow: Whether to go on until the trial has ended.

        Raises:
            NotFound: There is no such trial or attempt.
        """
        return self._log(self._task(number), attempt, follow)

    def checkpoint(self, number: SupportsIndex) -> Any:
        """What trial `number` saved, or the path of its command's checkpoint folder; None if there is neither.

        Raises `NotFound` if there is no such trial.
        """
        stored = self._session.call(claim_ops.restore, claim_ops.AboutTask(self.name, self._task(number)))
        with naming_loss(f"the checkpoint of trial {number} of {self.name!r}"):
            saved = ValueStore(self._session, self.name).get(stored)
        is_commands = saved is None and self._spec_of(self.trial(number)).command is not None
        return Folders(self._session, self.name, {}).of_trial(_checked_number(number)) if is_commands else saved

    def command(self, number: SupportsIndex) -> list[str] | None:
        """The arguments that run a trial, from the spec's `folder`. None if the spec has no command.

        For `{checkpoint_dir}` each call makes a new, empty folder, and an output that is named with `{trial}` gets a
        fresh name, so the trial's own checkpoint is safe. The launcher's `env` and a parent's checkpoint are not among
        the arguments; `reproduce` provides those too.

        Args:
            number: The trial's number.

        Raises:
            NotFound: There is no such trial.
        """
        trial = self.trial(number)
        spec = self._spec_of(trial)
        if spec.command is None:
            return None
        if trial.parent is not None:
            log.warning("trial %d went on from another's checkpoint; `covey reproduce` starts from that too", number)
        recipe = Recipe(spec, spec.launcher)
        folder = Folders(self._session, self.name, {}).fresh(trial.number)  # here, wherever the `workdir` is
        if recipe.takes_folder:
            with explaining_disk_errors(folder):
                folder.mkdir(parents=True)
        return recipe.arguments(recipe.for_second_run(trial, folder, Path(self._folder or spec.folder or ".")))

    def reproduce(self, number: int | None = None, *, on: tuning.On = None) -> Reproduction:
        """Run a trial's command again in a fresh checkpoint folder, and compare its value. The study is unchanged.

        The folder starts as a copy of the parent's, if there is one. A trial that was stopped ends at the same step.

        Args:
            number: The trial's number; by default the best.
            on: The launcher, as for `tune`; by default the spec's.

        Raises:
            NotFound: There is no such trial, or no best one yet.
            Invalid: The spec has no command, or the program or the parent's checkpoint is not on this machine.
        """
        from covey.studies.reproduction import reproduce

        return reproduce(self, self._trial_or_best(number), on, echo=lambda output: None)

    def _declare(self, blueprint: Blueprint, detach: bool | None, *, revise: bool = False) -> None:
        self._given, self._folder = blueprint.given, blueprint.spec.folder
        declaring.declare(self._session, blueprint, detach, revise=revise)

    def _declare_for_tuning(
        self, blueprint: Blueprint, *, parallel: int | None, on: tuning.On, detach: bool, revise: bool = False
    ) -> None:
        """A study that cannot run here is not created, or correcting its command would be a `Conflict`."""
        spec = blueprint.spec
        if detach:
            tuning.require_work(spec)
        else:
            folder = Path(spec.folder or ".")
            tuning.check_runnable(self._session, spec, blueprint.algorithm, folder, on, parallel or spec.parallel)
        self._declare(blueprint, detach, revise=revise)

    def _drive(self, parallel: int | None, on: tuning.On, *, reopen: bool) -> None:
        own = None if parallel is None else checked_count("parallel", parallel)
        asker = Asker(self._session, self.name, self._given)
        spec, parallelism = asker.spec, Parallelism(own, asker.spec.parallel)
        folder = self._working_folder(spec)
        tuning.check_runnable(self._session, spec, asker.algorithm, folder, on, parallelism.now(spec))
        if reopen:
            self._reopen()
        tuning.drive(asker, folder, on, parallelism)

    def _working_folder(self, spec: Spec) -> Path:
        folder = Path(self._folder or spec.folder or ".")
        if folder.is_dir():
            return folder
        log.warning("%s is not on this machine, so the trials of %r run in %s", folder, self.name, Path.cwd())
        return Path.cwd()

    def _reopen(self) -> None:
        if count := self._session.call(declare_ops.reopen, RunRequest(self.name), patient=True):
            log.warning("no trial of %r has worked so far; running those %d again", self.name, count)

    def _spec(self) -> Spec:
        return look_at(self._session, self.name)[1]

    def _spec_of(self, trial: TrialRecord) -> Spec:
        return read_specs(self._session, self.name)[trial.revision - 1]

    def _advise(self) -> None:
        for text in self._session.call(read_ops.read_advice, RunRequest(self.name)):
            log.warning("%s: %s", self.name, text)

    def _task(self, number: SupportsIndex) -> int:
        return self._session.call(read_ops.task, read_ops.AboutTrial(self.name, _checked_number(number)))

    def _trial_or_best(self, number: int | None) -> TrialRecord:
        if trial := self.best() if number is None else self.trial(number):
            return trial
        raise NotFound(f"no trial of {self.name!r} has a value yet, so none is best; give a trial's number")

    def _selection(self, numbers: Iterable[SupportsIndex] | None) -> declare_ops.SelectTrials:
        return declare_ops.SelectTrials(self.name, None if numbers is None else _checked_numbers(numbers))


def open_study(
    session: Session, name: str, spec: GivenSpec | None, detach: bool | None, *, revise: bool = False
) -> Study:
    study = Study(session, name)
    if spec is not None:
        study._declare(Blueprint.of(name, spec), detach, revise=revise)
    elif revise:
        raise Invalid("revise=True needs the spec that the study is to have")
    return study


def _checked_numbers(numbers: Iterable[SupportsIndex]) -> list[int]:
    if not isinstance(numbers, Iterable):
        raise Invalid(f"give a list of trials' numbers, such as [3, 7], not {numbers!r:.80}")
    return list(map(_checked_number, numbers))


def _checked_number(number: Any) -> int:
    if (whole := as_whole(number)) is None or not 0 <= whole < 2**63:
        raise Invalid(f"a trial's number is a whole number, 0 or more, not {number!r:.80}")
    return whole
