"""The parameters of a search taken together: which exist when, how many points they make, and what those are."""

import graphlib
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from typing import Any, TypeGuard

from covey.core.settings import plain
from covey.errors import Invalid
from covey.studies.parameters import Parameter, Range, identity, parse_parameter
from covey.wording.words import hint

Params = dict[str, Any]

MAX_PARAMETERS = 500


class Space(Mapping[str, Parameter]):
    """The parameters by name. Each comes after those that its `when` mentions."""

    def __init__(self, parameters: Mapping[str, Parameter]) -> None:
        self._parameters = {name: parameters[name] for name in _parents_first(parameters)}
        self._conditions = {name: _conditions(name, parameters) for name in parameters}

    def __getitem__(self, name: str) -> Parameter:
        return self._parameters[name]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parameters)

    def __len__(self) -> int:
        return len(self._parameters)

    def is_active(self, name: str, params: Params) -> bool:
        """Whether the parameter `name` exists, given the values in `params` of those before it."""
        return all(
            parent in params and identity(params[parent]) in allowed
            for parent, allowed in self._conditions[name].items()
        )

    def build(self, choose: Callable[[str, Parameter], Any]) -> Params:
        """A point, in which `choose` gives the value of each parameter that turns out active.

        It is called as `choose(name, parameter)`, parents first.
        """
        params: Params = {}
        for name, parameter in self._parameters.items():
            if self.is_active(name, params):
                params[name] = choose(name, parameter)
        return params

    def accept(self, given: Mapping[str, Any], fill: Callable[[str, Parameter], Any] | None = None) -> Params:
        """Make a point of this space, without inactive parameters.

        Args:
            given: Values by name.
            fill: `fill(name, parameter)` supplies those that are missing.

        Raises:
            Invalid: A name is unknown, or a value is missing or is not one of its parameter's.
        """
        given = plain(given, "params")
        self.refuse_unknown(given)

        def choose(name: str, parameter: Parameter) -> Any:
            if name not in given:
                if fill is None:
                    raise Invalid(f"the parameter {name!r} has no value")
                return fill(name, parameter)
            try:
                return parameter.accept(given[name])
            except ValueError as problem:
                raise Invalid(f"the value {given[name]!r} for {name!r} {problem}") from None

        return self.build(choose)

    def refuse_unknown(self, names: Iterable[str]) -> None:
        """Raises `Invalid` if one of `names` is not a parameter."""
        for name in names:
            if name not in self:
                raise Invalid(f"the study has no parameter {name!r}; {hint(name, self)}")

    def nearest(self, given: Params, fill: Callable[[str, Parameter], Any]) -> Params:
        """The point that is most like `given`, which may belong to another space.

        Where `given` has no value that is like any of a parameter's, `fill` is called with its name and the parameter.
        """

        def choose(name: str, parameter: Parameter) -> Any:
            if name in given:
                with suppress(ValueError):
                    return parameter.accept(given[name])
            if is_finite(value := given.get(name)):
                if isinstance(parameter, Range):
                    return parameter.nearest(value)
                if all(map(is_finite, parameter.choices)):
                    return min(parameter.choices, key=lambda choice: abs(choice - value))
            return fill(name, parameter)

        return self.build(choose)

    def unit_of(self, name: str, params: Params) -> float | None:
        """Where the value of `name` in `params` lies from 0 to 1. None if there is none, or none in today's bounds."""
        parameter, value = self[name], params.get(name)
        if isinstance(parameter, Range):
            return parameter.to_unit(value) if is_finite(value) and parameter.low <= value <= parameter.high else None
        return parameter.to_unit(parameter.accept(value)) if name in params and value in parameter.choices else None

    def has(self, params: Params) -> bool:
        """Whether `params` is exactly a point of this space."""
        try:
            return self.accept(params) == params
        except Invalid:
            return False

    def points(self) -> Iterator[Params]:
        """Every point of a finite space, one at a time, with the last parameter changing fastest."""
        names = list(self)

        def extend(params: Params, position: int) -> Iterator[Params]:
            if position == len(names):
                yield params
            elif self.is_active(name := names[position], params):
                for value in self[name].values():
                    yield from extend({**params, name: value}, position + 1)
            else:
                yield from extend(params, position + 1)

        return extend({}, 0)

    @cached_property
    def size(self) -> int | None:
        """How many points there are, or None if a parameter is continuous."""
        if any(parameter.size is None for parameter in self.values()):
            return None
        return self._count(list(self), {})

    def _count(self, names: list[str], chosen: dict[str, str]) -> int:
        """The points of `names`, given the identities of the values chosen so far."""
        return math.prod(self._count_family(family, chosen) for family in self._families(names))

    def _count_family(self, family: list[str], chosen: dict[str, str]) -> int:
        name, *rest = family
        if not all(chosen.get(parent) in allowed for parent, allowed in self._conditions[name].items()):
            return self._count(rest, chosen)
        # Values that no condition mentions all have the same consequences, so a vast range is counted at once.
        mentioned = {value for other in rest for value in self._conditions[other].get(name, ())}
        others = (self[name].size or 0) - len(mentioned)
        total = sum(self._count(rest, {**chosen, name: value}) for value in mentioned)
        return total + (others and others * self._count(rest, chosen))

    def _families(self, names: list[str]) -> list[list[str]]:
        """`names` in groups that no condition links, so that their counts multiply."""
        families: list[list[str]] = []
        for name in names:
            related = [family for family in families if self._conditions[name].keys() & family]
            families = [family for family in families if family not in related]
            families.append([member for family in related for member in family] + [name])
        return families


def is_finite(value: object) -> TypeGuard[float]:
    return isinstance(value, int | float) and not isinstance(value, bool) and math.isfinite(value)


def parse_space(given: Mapping[str, Any]) -> Space:
    if len(given) > MAX_PARAMETERS:
        raise Invalid(f"parameters must name between 1 and {MAX_PARAMETERS} parameters, not {len(given)}")
    return Space({name: parse_parameter(each, f"parameters.{name}") for name, each in given.items()})


def _parents_first(parameters: Mapping[str, Parameter]) -> list[str]:
    for name, parameter in parameters.items():
        for parent in parameter.when:
            if parent not in parameters:
                raise Invalid(f"parameters.{name}.when names no parameter {parent!r}; {hint(parent, parameters)}")
    try:
        graphlib.TopologicalSorter({name: parameter.when for name, parameter in parameters.items()}).prepare()
    except graphlib.CycleError as cycle:
        raise Invalid(f"these parameters depend on each other through `when`: {' -> '.join(cycle.args[1])}") from None

    ordered: dict[str, None] = {}  # As written, but for moving parents forward.

    def place(name: str) -> None:
        if name not in ordered:
            for parent in parameters[name].when:
                place(parent)
            ordered[name] = None

    for name in parameters:
        place(name)
    return list(ordered)


def _conditions(name: str, parameters: Mapping[str, Parameter]) -> dict[str, set[str]]:
    """For each parameter that `name` depends on, the identities of the values that make it exist."""
    conditions = {}
    for parent, wanted in parameters[name].when.items():
        where = f"parameters.{name}.when.{parent}"
        if parameters[parent].size is None or wanted == []:
            raise Invalid(f"{where} can never hold: it needs one or more values of a parameter with choices or steps")
        allowed = set()
        for value in wanted if isinstance(wanted, list) else [wanted]:
            try:
                allowed.add(identity(parameters[parent].accept(value)))
            except ValueError as problem:
                raise Invalid(f"{where}: {value!r} {problem}") from None
        conditions[parent] = allowed
    return conditions
