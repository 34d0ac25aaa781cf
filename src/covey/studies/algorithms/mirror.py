"""A study's history as an Optuna study in memory, kept up to date one change at a time."""

import logging
import math
import warnings
from collections.abc import Callable, Container, Iterator
from contextlib import contextmanager
from typing import Any

import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution, IntDistribution
from optuna.samplers import BaseSampler, GPSampler, TPESampler
from optuna.trial import FrozenTrial, TrialState

from covey.studies.algorithms.base import Search
from covey.studies.algorithms.samplers import constraints_func
from covey.studies.parameters import Choice, Parameter, Range, identity
from covey.studies.records import History, TrialRecord
from covey.studies.space import Params, is_finite


class Axis:
    """A parameter as Optuna sees it: by its own values where Optuna can express them, else by stand-ins."""

    def __init__(self, parameter: Parameter) -> None:
        self.distribution: BaseDistribution
        self.outward: Callable[[Any], Any] = lambda value: value
        self.inward: Callable[[Any], Any] = lambda value: value
        self._is_own_scale = False
        if isinstance(parameter, Choice):
            self._for_choice(parameter)
        else:
            self._for_range(parameter)

    def _for_choice(self, choice: Choice) -> None:
        scalar = not any(isinstance(each, list | dict) for each in choice.choices)
        if scalar and len(set(choice.choices)) == choice.size:
            self.distribution = CategoricalDistribution(choice.choices)
        else:
            self.distribution = CategoricalDistribution(range(choice.size))
            self.outward, self.inward = choice.index, choice.choices.__getitem__

    def _for_range(self, span: Range) -> None:
        if span.distribution == "normal" or (span.log and span.step is not None):
            self.distribution = FloatDistribution(0, 1)
            self.outward, self.inward = span.to_unit, span.from_unit
            return
        high = span.high if span.size is None else span.at(span.size - 1)
        if span.type == "int":
            self.distribution = IntDistribution(int(span.low), int(high), span.log, int(span.step or 1))
        else:
            self.distribution = FloatDistribution(span.low, high, span.log, span.step)
        self.inward, self._is_own_scale = span.nearest, True

    def stretched(self, value: Any) -> BaseDistribution | None:
        """The range that reaches as far as `value`, if that lies beyond an end and on the same scale."""
        span = self.distribution
        if not (self._is_own_scale and isinstance(span, FloatDistribution | IntDistribution) and is_finite(value)):
            return None
        if span.low <= value <= span.high or (span.log and value <= 0):
            return None
        return FloatDistribution(min(span.low, value), max(span.high, value), span.log)

    def suggest(self, trial: optuna.Trial, name: str) -> Any:
        match self.distribution:
            case CategoricalDistribution(choices=choices):
                return self.inward(trial.suggest_categorical(name, choices))
            case IntDistribution(low=low, high=high, step=step, log=log):
                return self.inward(trial.suggest_int(name, low, high, step=step, log=log))
            case FloatDistribution(low=start, high=end, step=stride, log=log):
                return self.inward(trial.suggest_float(name, start, end, step=stride, log=log))


class _Forewarned:
    """A sampler that is told which parameters every trial has.

    Finding that out from the history takes a quarter of TPE's time, and would miss those that a revision has changed.
    """

    def __init__(self, always: dict[str, BaseDistribution], **settings: Any) -> None:
        super().__init__(**settings)
        self._always = always

    def infer_relative_search_space(self, study: optuna.Study, trial: FrozenTrial) -> dict[str, BaseDistribution]:
        return self._always


class ForewarnedTpe(_Forewarned, TPESampler):
    pass


class ForewarnedGp(_Forewarned, GPSampler):
    pass


class Mirror:
    """Lets any Optuna sampler see a study's trials and suggest the next.

    A stopped trial counts with the value that it had reached. With `shun_failures`, a failure or a NaN counts as the
    worst possible value, so that the search leaves the region that causes it. With `stretch`, a trial that lies beyond
    an end of today's range is shown where it was, rather than at that end.
    """

    def __init__(self, search: Search, *, shun_failures: bool, hidden: Container[int], stretch: bool = False) -> None:
        self.search = search
        self._hidden = hidden
        self.axes = {name: Axis(parameter) for name, parameter in search.space.items()}
        self.ran_out = False
        self._shun_failures = shun_failures
        self._stretch = stretch
        self._revision = 0
        self._size = 0
        self._unfinished: dict[int, int] = {}  # Optuna's number for each of our trials that it believes running.
        self._proposed: tuple[str, int] | None = None  # The last suggestion: its identity, and Optuna's number.
        self._storage = optuna.storages.InMemoryStorage()  # in which a trial's id is its number
        with _quietly():
            directions = [objective.direction for objective in search.objectives]
            self._study = optuna.create_study(storage=self._storage, directions=directions)
        # A sampler with nothing left says so by calling `stop`, which raises outside Optuna's own loop.
        self._study.stop = self._run_out  # type: ignore[method-assign]

    def suggest(self, sampler: BaseSampler, trials: History) -> tuple[Params, dict[str, Any]]:
        """The sampler's next point, and the `system_attrs` that it attached to it."""
        self._study.sampler = sampler
        with _quietly():
            self._catch_up(trials)
            trial = self._study.ask()
            self._size += 1
            self._proposed = "", trial.number
            params = self.search.space.build(lambda name, _: self.axes[name].suggest(trial, name))
        drawn = self._study.get_trials(deepcopy=False)[trial.number]
        if drawn.params == self._outward(params):  # Otherwise it was rounded, and Optuna must learn to what.
            self._proposed = identity(params), trial.number
        return params, drawn.system_attrs

    def unconditional(self) -> dict[str, BaseDistribution]:
        """The parameters that vary, and that every trial has."""
        shapes = {name: axis.distribution for name, axis in self.axes.items() if not self.search.space[name].when}
        return {name: shapes[name] for name in sorted(shapes) if not shapes[name].single()}

    def _outward(self, params: Params) -> dict[str, Any]:
        return {name: self.axes[name].outward(value) for name, value in params.items()}

    def _catch_up(self, trials: History) -> None:
        for record in trials.changed_since(self._revision):
            if record.number in self._hidden:
                continue
            if (
                self._proposed
                and record.number not in self._unfinished
                and self._proposed[0] == identity(record.params)
            ):
                self._unfinished[record.number], self._proposed = self._proposed[1], None
            if record.number not in self._unfinished:
                self._add(record, trials.as_run(record.number).params)
            elif record.finished:
                self._finish(record, self._unfinished.pop(record.number))
        self._revision = trials.revision
        if self._proposed:  # It never became a trial.
            self._study.tell(self._proposed[1], state=TrialState.FAIL)
            self._proposed = None

    def _finish(self, record: TrialRecord, number: int) -> None:
        values = self._values(record)
        for key, value in self._constraints(record).items():
            self._storage.set_trial_system_attr(number, key, value)
        if constraints_func(self._study.sampler):  # It was called when the trial ended, and `tell` would call it again.
            self._storage.set_trial_state_values(number, _state(record, values), values)
        else:
            self._study.tell(number, values, _state(record, values))

    def _constraints(self, record: TrialRecord) -> dict[str, Any]:
        """As `system_attrs`. Every trial with a value needs the same number, and a failure breaks them all."""
        declared = len(self.search.constraints)
        violations = record.violations if record.measured else [math.inf] * declared
        if (own := constraints_func(self._study.sampler)) is None:
            violations = violations[:declared]
        elif record.measured and len(violations) == declared:  # It ended before the study had this sampler.
            violations = [*violations, *own(frozen(self.search, record))]
        return {"constraints": violations} if violations and record.finished else {}

    def _add(self, record: TrialRecord, as_run: Params) -> None:
        values = self._values(record)
        # Optuna's CMA-ES keeps a pickle under such keys, and stored data is never unpickled.
        attrs = {key: value for key, value in record.notes.get("optuna", {}).items() if ":optimizer" not in key}
        params = self._outward(record.params)
        distributions = {name: self.axes[name].distribution for name in params}
        for name in params if self._stretch and as_run is not record.params else ():
            if stretched := self.axes[name].stretched(as_run.get(name)):
                params[name], distributions[name] = as_run[name], stretched
        self._study.add_trial(
            optuna.trial.create_trial(
                state=_state(record, values),
                values=values,
                params=params,
                distributions=distributions,
                system_attrs=(attrs if self.search.has_stamped(record) else {}) | self._constraints(record),
            )
        )
        if not record.finished:
            self._unfinished[record.number] = self._size
        self._size += 1

    def _values(self, record: TrialRecord) -> list[float] | None:
        objectives = self.search.objectives
        values = [record.metrics.get(objective.metric, math.nan) for objective in objectives]
        if record.measured and not any(map(math.isnan, values)):
            return values
        if self._shun_failures and (record.measured or record.status == "failed"):
            return [math.inf if objective.direction == "minimize" else -math.inf for objective in objectives]
        return None

    def _run_out(self) -> None:
        self.ran_out = True


def frozen(search: Search, record: TrialRecord) -> FrozenTrial:
    """A finished trial as a `constraints_func` expects it. Its metrics and annotations are the `user_attrs`."""
    values = [record.metrics[objective.metric] for objective in search.objectives]
    trial = optuna.trial.create_trial(state=TrialState.RUNNING, user_attrs=record.metrics | record.annotations)
    trial.number, trial.state, trial.values, trial.params = record.number, TrialState.COMPLETE, values, record.params
    return trial


def _state(record: TrialRecord, values: list[float] | None) -> TrialState:
    if not record.finished:
        return TrialState.RUNNING
    return TrialState.FAIL if values is None else TrialState.COMPLETE


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna's notices speak of its own studies and arguments, which would only mislead a user of ours."""
    logger = logging.getLogger("optuna")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)
