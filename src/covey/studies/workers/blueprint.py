"""A spec as its author gave it, checked and tried out without a workspace."""

import json
import logging
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cache, partial
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

from covey.core.operations import checked_name
from covey.errors import Invalid
from covey.studies import revising
from covey.studies.algorithms import split_object
from covey.studies.algorithms.base import Algorithm, Suggestion, Wait
from covey.studies.records import History, TrialRecord, seed_of
from covey.studies.spec import Spec, parse_spec
from covey.studies.spec_files import load_spec, native
from covey.studies.workers.advisor import algorithm_for, proposal_for
from covey.studies.workers.recipe import Recipe, fields_for

GivenSpec: TypeAlias = Spec | Mapping[str, Any] | str | PathLike[str]

log = logging.getLogger("covey")


@dataclass(frozen=True)
class Blueprint:
    """A spec that has passed every check which holds on any machine. Making one contacts nothing."""

    spec: Spec
    algorithm: Algorithm
    given: object | None  # the algorithm's class or sampler, if the spec held an object
    written: frozenset[str]  # the keys that the spec gave, as opposed to those that have their defaults

    @classmethod
    def of(cls, name: str, source: GivenSpec) -> "Blueprint":
        if isinstance(source, Spec):
            source = source.to_mapping()
        if not isinstance(source, Mapping | str | PathLike):
            raise Invalid(f"a spec is a mapping or the path of a file, not {source!r:.80}")
        checked_name(name)
        fields = dict(native([source])[0] if isinstance(source, Mapping) else load_spec(source))
        algorithm, given = split_object(fields.get("algorithm"))
        folder = fields.get("folder") or ("." if fields.get("command") or fields.get("function") else None)
        if isinstance(folder, str | PathLike):
            folder = Path(folder).expanduser().absolute()
        spec = parse_spec({**fields, "name": name, "algorithm": algorithm, "folder": folder})
        for doubt in _doubts(spec, fields["parameters"]):
            _say_once(doubt)
        blueprint = cls(spec, algorithm_for(name, spec, spec.seed or 0, given), given, frozenset(fields))
        if spec.command is not None:
            Recipe(spec, spec.launcher).check(placeholders(spec, blueprint.algorithm), spec.parallel)
        return blueprint

    def revising(self, stored: Spec) -> "Blueprint":
        """What it comes to as a revision of `stored`, whose algorithm it keeps unless it names one."""
        name = str(self.spec.name)
        spec = revising.redeclared(name, stored, self.spec, self.written, revise=True)
        return Blueprint(
            spec, algorithm_for(name, spec, spec.seed or 0, self.given), self.given, frozenset(revising.FIXED)
        )

    @property
    def points(self) -> int | None:
        size = None if self.algorithm.covers is None else self.algorithm.covers.size
        return size if size is not None and size < 2**62 else None

    @property
    def unused(self) -> list[str]:
        """The parameters that neither reach the spec's command nor decide which others do."""
        spec = self.spec
        if spec.command is None:
            return []
        parents = {parent for parameter in spec.space.values() for parent in parameter.when}
        recipe = Recipe(spec, spec.launcher)
        return [name for name in spec.space if name not in parents and not recipe.uses(name)]

    def first_trials(self, count: int) -> Iterator[TrialRecord]:
        """What the algorithm suggests before it has any results. Without a seed, the study's own will differ."""
        history = History()
        for number in range(min(count, self.spec.max_trials or count)):
            answer = self.algorithm.suggest(number, history)
            if answer is None or isinstance(answer, Wait):
                return
            new = proposal_for(self.algorithm, answer if isinstance(answer, Suggestion) else Suggestion(answer))
            history.update([TrialRecord(number, "waiting", new.params, budget=new.budget, notes=new.notes)])
            yield history[number]

    def first_commands(self, count: int = 3) -> list[list[str]]:
        """For a dry run: the arguments of the first trials, or nothing if the spec has no command."""
        if self.spec.command is None:
            return []
        recipe, seed = Recipe(self.spec, self.spec.launcher), partial(seed_of, self.spec.seed or 0, "trial")
        return [
            recipe.arguments(fields_for(n, trial.params, Path(f"checkpoints/trial-{n}"), seed(n)))
            for n, trial in enumerate(self.first_trials(count))
        ]


def _doubts(spec: Spec, written: Mapping[str, Any]) -> Iterator[str]:
    """What may not mean what its author thinks. `written` are the parameters before they were parsed."""
    for name, parameter in written.items():
        if not isinstance(parameter, Mapping) and isinstance(value := spec.space[name].from_unit(0), list):
            yield (
                f"parameters.{name} is a constant, so every trial gets the whole list; to try each item write "
                f"{{choices: {json.dumps(value):.80}}}, or to keep the list, {{choices: [{json.dumps(value):.80}]}}"
            )
    if spec.step_name and spec.collect and spec.collect.tensorboard:
        yield "objective.step has no effect with collect.tensorboard, where each event has its own step; leave it out"


@cache
def _say_once(text: str) -> None:
    log.warning("%s", text)


def placeholders(spec: Spec, algorithm: Algorithm) -> list[str]:
    return [*spec.space, *filter(None, [algorithm.budget_parameter])]
