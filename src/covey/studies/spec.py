"""What a study searches for, and how: the spec, its checks, and which parts of it may change later.

`parse_spec` neither imports nor runs a user's code, so a server can check any spec that it is sent.
"""

import math
import re
from collections.abc import Mapping
from functools import cached_property
from os import PathLike
from typing import Annotated, Any, Literal, SupportsIndex, TypedDict

import msgspec

from covey.core.settings import Changeable, Count, Name, Positive, plain, typed
from covey.errors import Invalid
from covey.studies.space import MAX_PARAMETERS, Space, parse_space
from covey.studies.stopping import Rule, parse_rule

BUILT_IN_PLACEHOLDERS = ("trial", "checkpoint_dir")
_UNITS = {"d": 86_400, "h": 3600, "m": 60, "s": 1}
OBJECT = "object"  # The stored name of an algorithm that only the program which made the study can supply.
OPTUNAS = {"name": OBJECT, "class": "optuna.Study"}  # The algorithm of a study that an Optuna program runs.


class Objective(msgspec.Struct, frozen=True, omit_defaults=True):
    """A metric to minimize or maximize."""

    metric: Name
    direction: Literal["minimize", "maximize"]
    goal: float | None = None  # The study ends once a trial is at least this good.
    use: Literal["last", "best"] = "last"  # Which of a trial's reports is its value.
    step: Name | None = None  # The printed name that numbers the reports.

    def score(self, value: float | None) -> float:
        """`value` on a scale where lower is better, and where NaN and nothing at all are the worst."""
        if value is None or math.isnan(value):
            return math.inf
        return value if self.direction == "minimize" else -value


class Limits(msgspec.Struct, frozen=True, omit_defaults=True):
    """The values of a metric with which a trial is feasible. Both ends are included."""

    min: int | float | None = None
    max: int | float | None = None

    def violation(self, value: float) -> float:
        """How far `value` lies outside, as a share of the limit. It is 0 or less inside, and infinite for NaN."""
        if math.isnan(value):
            return math.inf
        ends = [(sign, limit) for sign, limit in ((-1, self.min), (1, self.max)) if limit is not None]
        return max(sign * (value - limit) / (abs(limit) or 1) for sign, limit in ends)


class Collect(msgspec.Struct, frozen=True, omit_defaults=True):
    """Where a command's metrics come from, if not from `name=value` on its output. Paths may hold placeholders."""

    file: str | None = None
    patterns: list[str] = []
    tensorboard: str | None = None


class Spec(msgspec.Struct, frozen=True, omit_defaults=True, kw_only=True, dict=True):
    """A checked spec, with every short form written out. `Workspace.study` takes one as it takes a mapping.

    A change to a fixed setting would make the trials that exist incomparable with the ones to come.
    """

    name: Name | None = None
    owner: Name | None = None
    command: str | list[Any] | None = None
    function: Annotated[str, msgspec.Meta(pattern=r"^[^:]+:[^:]+$")] | None = None
    objective: list[Objective]
    constraints: dict[Name, Limits] = {}
    metrics: Changeable[list[Name]] = []
    collect: Changeable[Collect | None] = None
    parameters: dict[Name, Any]
    algorithm: dict[str, Any] = msgspec.field(default_factory=lambda: {"name": "auto"})  # Always stored.
    early_stopping: dict[str, Any] | None = None
    max_trials: Changeable[Positive | None] = None
    max_time: Changeable[Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None] = None  # In seconds.
    max_failures: Changeable[Count | None] = None
    retries: Changeable[Annotated[int, msgspec.Meta(ge=0, le=1_000_000)]] = 0
    time_limit: Changeable[Annotated[float, msgspec.Meta(gt=0, le=1e9)] | None] = None
    keep_checkpoints: Changeable[Count | None] = None
    seed: int | None = None
    parallel: Changeable[Annotated[int, msgspec.Meta(ge=1, le=10_000)]] = 1
    launcher: Changeable[dict[str, Any]] = msgspec.field(default_factory=lambda: {"name": "local"})
    folder: Changeable[str | None] = None  # Where commands run and modules are found; by default the spec file's.

    @cached_property
    def space(self) -> Space:
        """The parameters, as an algorithm sees them."""
        return parse_space(self.parameters)

    @cached_property
    def stopping_rule(self) -> Rule | None:
        """The rule that `early_stopping` names, if any."""
        return None if self.early_stopping is None else parse_rule(self.early_stopping)

    @cached_property
    def recorded(self) -> list[str]:
        """The objectives' metrics, and then the others."""
        objectives = [objective.metric for objective in self.objective]
        return list(dict.fromkeys([*objectives, *self.constraints, *self.metrics]))

    def violations(self, metrics: Mapping[str, float]) -> list[float]:
        """For each constraint, how far these `metrics` break it. A metric that is missing breaks it without bound."""
        return [limits.violation(metrics.get(name, math.nan)) for name, limits in self.constraints.items()]

    @property
    def is_optunas(self) -> bool:
        """Whether `covey.compat.optuna` made it, so that its trials draw their parameters as they run."""
        return self.algorithm == OPTUNAS

    @property
    def step_name(self) -> str | None:
        """The printed name that numbers a trial's reports, if an objective gives one."""
        return next((objective.step for objective in self.objective if objective.step), None)

    def to_mapping(self) -> dict[str, Any]:
        """Plain data that reads back as this spec."""
        mapping: dict[str, Any] = plain(msgspec.to_builtins(self), "spec")
        if len(self.objective) == 1:
            mapping["objective"] = mapping["objective"][0]
        return mapping


class Changes(TypedDict, total=False):
    """The `Changeable` fields of a spec, as `Study.configure` takes them."""

    metrics: list[str] | tuple[str, ...]
    collect: Mapping[str, Any] | None
    max_trials: SupportsIndex | None
    max_time: float | str | None
    max_failures: SupportsIndex | None
    keep_checkpoints: SupportsIndex | None
    retries: SupportsIndex
    time_limit: float | None
    parallel: SupportsIndex
    launcher: str | Mapping[str, Any] | None
    folder: str | PathLike[str] | None


def parse_spec(given: Mapping[str, Any]) -> Spec:
    """Checks a spec. Raises `Invalid`, naming the first mistake."""
    fields = plain(given, "spec")
    for key in ("algorithm", "early_stopping", "launcher"):
        if fields.get(key) is None:
            fields.pop(key, None)
        else:
            fields[key] = _named(fields[key], key)
    if "objective" in fields:
        fields["objective"] = _objectives(fields["objective"])
    if "constraints" in fields:
        fields["constraints"] = _constraints({} if fields["constraints"] is None else fields["constraints"])
    if isinstance(fields.get("max_time"), str):
        fields["max_time"] = _seconds(fields["max_time"])
    if fields.get("collect") is not None:
        fields["collect"] = _collect(fields["collect"])

    spec = typed(fields, Spec, "spec")
    if spec.command is not None and spec.function is not None:
        raise Invalid("a spec has either a `command` or a `function`, not both")
    if spec.stopping_rule and len(spec.objective) > 1:
        raise Invalid("early_stopping ranks trials by one metric, so it cannot be used with several objectives")
    if not spec.parameters and spec.algorithm["name"] != OBJECT:  # whose trials may draw their own as they run
        raise Invalid(f"parameters must name between 1 and {MAX_PARAMETERS} parameters, not 0")
    for name in BUILT_IN_PLACEHOLDERS:
        if name in spec.parameters and spec.command is not None:
            raise Invalid(f"parameters.{name} clashes with the built-in placeholder {{{name}}}; rename it")
    return msgspec.structs.replace(spec, parameters=msgspec.to_builtins(dict(spec.space)))


def _named(given: object, where: str) -> dict[str, Any]:
    settings = {"name": given} if isinstance(given, str) else given
    if where == "launcher" and isinstance(settings, dict):
        settings = {"name": "local", **settings}
    if not isinstance(settings, dict) or not isinstance(settings.get("name"), str):
        raise Invalid(f"{where} must be a name, or a mapping with a `name` and settings, not {given!r}")
    return settings


def _seconds(text: str) -> float:
    part = r"(\d{1,9}(?:\.\d{1,9})?) ?([dhms]) ?"
    if not re.fullmatch(f"(?:{part}){{1,4}}", text):
        raise Invalid(f"max_time must be a number of seconds, or a time such as 90m, 8h or 1d12h, not {text!r:.80}")
    return sum(float(count) * _UNITS[unit] for count, unit in re.findall(part, text))


def _objectives(given: object) -> list[Objective]:
    objectives = [typed(each, Objective, "objective") for each in (given if isinstance(given, list) else [given])]
    if not objectives or len({objective.metric for objective in objectives}) < len(objectives):
        raise Invalid("objective must name at least one metric, and each only once")
    if len({objective.step for objective in objectives} - {None}) > 1:
        raise Invalid("several objectives must share one `step`")
    if any(objective.goal is not None and not math.isfinite(objective.goal) for objective in objectives):
        raise Invalid("objective.goal must be a finite number")
    return objectives


def _constraints(given: object) -> dict[str, Limits]:
    if not isinstance(given, dict):
        raise Invalid(f"constraints must be a mapping such as {{latency: {{max: 20}}}}, not {given!r:.80}")
    constraints = {name: typed(each, Limits, f"constraints.{name}") for name, each in given.items()}
    for name, limits in constraints.items():
        ends = [end for end in (limits.min, limits.max) if end is not None]
        if not ends or not all(map(math.isfinite, ends)) or ends != sorted(ends):
            raise Invalid(f"constraints.{name} needs a finite `min`, a finite `max`, or both with the `min` lower")
    return constraints


def _collect(given: object) -> Collect:
    collect = typed(given, Collect, "collect")
    if collect.tensorboard and (collect.file or collect.patterns):
        raise Invalid("collect.tensorboard cannot be combined with `file` or `patterns`")
    for pattern in collect.patterns:
        try:
            compiled = re.compile(pattern)
        except (re.error, OverflowError, RecursionError) as error:
            raise Invalid(f"collect.patterns: {pattern!r} is not a regular expression: {error}") from None
        if compiled.groups < 2 and not compiled.groupindex:
            raise Invalid(
                f"collect.patterns: {pattern!r} needs two groups, for a name and a value, "
                "or a group named after each metric, as in (?P<loss>\\S+)"
            )
    return collect
