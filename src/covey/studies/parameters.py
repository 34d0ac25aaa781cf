"""One dimension of a search: a range of numbers, or a list of choices.

Every parameter maps the unit interval onto its values, so an algorithm that works in the unit cube gets
logarithms, steps and distributions for nothing.
"""

import json
import math
from collections.abc import Iterator, Mapping
from decimal import Decimal
from functools import cached_property
from statistics import NormalDist
from typing import Any, Literal

import msgspec

from covey.core.settings import typed
from covey.errors import Invalid

Condition = dict[str, Any]
_write_sorted = json.JSONEncoder(sort_keys=True).encode


def identity(value: Any) -> str:
    """Equal for equal values, and tells `True`, `1` and `1.0` apart."""
    return _write_sorted(value)


class Choice(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """One of a list of values, with no order among them."""

    choices: list[Any]
    when: Condition = {}

    @property
    def size(self) -> int:
        """How many choices there are."""
        return len(self.choices)

    @cached_property
    def _indices(self) -> dict[str, int]:
        return {identity(choice): index for index, choice in enumerate(self.choices)}

    def index(self, value: Any) -> int:
        """The position of `value` among the choices. Raises `KeyError` if it is not one."""
        return self._indices[identity(value)]

    def values(self) -> Iterator[Any]:
        """The choices, in order."""
        return iter(self.choices)

    def from_unit(self, unit: float) -> Any:
        """The choice at `unit`, a number from 0 to 1. Each has an equal share of that interval."""
        return self.choices[min(int(unit * self.size), self.size - 1)]

    def to_unit(self, value: Any) -> float:
        """The middle of the share of the unit interval that `value` has. Raises `KeyError` if it is no choice."""
        return (self.index(value) + 0.5) / self.size

    def accept(self, value: Any) -> Any:
        """The choice that equals `value`. Raises `ValueError` if there is none."""
        if identity(value) in self._indices:
            return self.choices[self.index(value)]
        if value in self.choices:
            return self.choices[self.choices.index(value)]
        raise ValueError(f"is not one of {self.choices}")

    def _check(self) -> None:
        if not self.choices:
            raise ValueError("needs at least one choice")
        if len(self._indices) < self.size:
            raise ValueError("lists the same choice twice")


class Range(msgspec.Struct, frozen=True, omit_defaults=True, dict=True):
    """The numbers from `low` to `high`, both included.

    A normal distribution is cut off at the bounds. By default it is centred between them, with a `std` of a sixth
    of the range. With `log`, `mean` is the median value and `std` is that of the natural logarithm.
    """

    type: Literal["float", "int"]
    low: int | float
    high: int | float
    log: bool = False
    step: int | float | None = None
    distribution: Literal["uniform", "normal"] = "uniform"
    mean: float | None = None
    std: float | None = None
    when: Condition = {}

    @cached_property
    def stride(self) -> int | float | None:
        """The distance between neighbouring values, or None if they are continuous."""
        return self.step or (1 if self.type == "int" else None)

    @cached_property
    def size(self) -> int | None:
        """How many values there are, or None if they are continuous."""
        if self.stride is None:
            return 1 if self.low == self.high else None
        return int((_exact(self.high) - _exact(self.low)) / _exact(self.stride)) + 1

    def at(self, index: int) -> int | float:
        """The value that lies `index` steps above `low`: 0.3, and not 0.30000000000000004."""
        if self.type == "int":
            return int(self.low + index * (self.stride or 0))
        return float(_exact(self.low) + index * _exact(self.stride or 0))

    def values(self) -> Iterator[int | float]:
        """Every value, from the lowest. The range must have a `size`."""
        assert self.size is not None
        return map(self.at, range(self.size))

    def nearest(self, number: float) -> int | float:
        """The value that is closest to `number`."""
        if self.stride is None or self.size is None:
            return float(min(max(number, self.low), self.high))
        return self.at(min(max(round((number - self.low) / self.stride), 0), self.size - 1))

    def from_unit(self, unit: float) -> int | float:
        """The value at `unit`, from 0 to 1. Uniform units give values in this range's own distribution."""
        if self.size == 1:
            return self.at(0)
        start, end = self._edges
        position = start * (1 - unit) + end * unit
        if self._bell:
            position = self._bell.inv_cdf(min(max(position, 1e-300), 1 - 1e-16))
        return self.nearest(math.exp(position) if self.log else position)

    def to_unit(self, value: float) -> float:
        """Where `value` lies in the unit interval: the inverse of `from_unit`."""
        start, end = self._edges
        width = end / 2 - start / 2  # in halves, since the whole may be too wide for a float
        return min(max((self._position(value) / 2 - start / 2) / width, 0.0), 1.0) if width else 0.5

    def accept(self, value: Any) -> int | float:
        """`value` as this parameter's type. Raises `ValueError` if it is not one of its values."""
        low, high = (float(self.low), float(self.high)) if self.type == "float" else (self.low, self.high)
        if isinstance(value, bool) or not isinstance(value, int | float) or not low <= value <= high:
            raise ValueError(f"is not a number from {self.low} to {self.high}")
        if not math.isclose(nearest := self.nearest(value), value, rel_tol=1e-9, abs_tol=1e-9 * (self.stride or 0)):
            raise ValueError(f"is not a whole number of steps of {self.stride} above {self.low}")
        return nearest

    def _check(self) -> None:
        numbers = [n for n in (self.low, self.high, self.step, self.mean, self.std) if n is not None]
        if not all(map(math.isfinite, numbers)):
            raise ValueError("needs finite numbers")
        if self.low > self.high:
            raise ValueError(f"has a low of {self.low}, which is above its high of {self.high}")
        if self.type == "int" and any(n != int(n) for n in (self.low, self.high, self.step or 1)):
            raise ValueError("is an int, so its low, high and step must be whole numbers")
        if self.type == "int" and not all(-(2**63) <= n < 2**63 for n in (self.low, self.high, self.step or 1)):
            raise ValueError("is an int, so its low, high and step must fit into 64 bits")
        if self.log and self.low <= 0:
            raise ValueError("is on a log scale, so its low must be above 0")
        if any(n is not None and n <= 0 for n in (self.step, self.std)):
            raise ValueError("needs its step and std to be above 0")
        if self.step and not math.isfinite((self.high - self.low + self.step) / self.step):
            raise ValueError("has more steps than can be counted")
        if self.distribution != "normal" and (self.mean is not None or self.std is not None):
            raise ValueError("has a mean or std, which needs `distribution: normal`")
        if self.mean is not None and not self.low <= self.mean <= self.high:
            raise ValueError("has a mean outside its bounds")

    def _scaled(self, number: float) -> float:
        return math.log(number) if self.log else number

    def _position(self, number: float) -> float:
        """Where `number` lies on the axis along which this parameter is uniform."""
        return self._bell.cdf(self._scaled(number)) if self._bell else self._scaled(number)

    @cached_property
    def _bell(self) -> NormalDist | None:
        if self.distribution != "normal" or self.low == self.high:
            return None
        low, high = self._scaled(self.low), self._scaled(self.high)
        centre = low / 2 + high / 2 if self.mean is None else self._scaled(self.mean)
        return NormalDist(centre, std) if (std := self.std or (high / 2 - low / 2) / 3) else None

    @cached_property
    def _edges(self) -> tuple[float, float]:
        """The range widened by half a step each way, so that its ends are as likely as their neighbours."""
        if self.stride is None or self.size is None:
            return self._position(self.low), self._position(self.high)
        first = self.low - self.stride / 2
        if self.log:
            first = max(first, self.low / 2 or self.low)
        return self._position(first), self._position(self.at(self.size - 1) + self.stride / 2)


Parameter = Choice | Range


def parse_parameter(given: object, where: str) -> Parameter:
    """Anything but a mapping is a constant, which is a choice of one."""
    parameter: Parameter
    if not isinstance(given, Mapping):
        parameter = Choice([given])
    elif "choices" in given or not {"type", "low", "high"} & given.keys():
        parameter = typed(given, Choice, where)
    else:
        parameter = typed(given, Range, where)
    try:
        parameter._check()
    except ValueError as problem:
        raise Invalid(f"{where} {problem}") from None
    if isinstance(parameter, Range) and parameter.type == "int":
        step = parameter.step and int(parameter.step)
        return msgspec.structs.replace(parameter, low=int(parameter.low), high=int(parameter.high), step=step)
    return parameter


def _exact(number: float) -> Decimal:
    return Decimal(repr(number))
