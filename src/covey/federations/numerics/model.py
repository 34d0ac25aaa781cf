"""A global model in memory: how each entry is treated, and whether other weights fit it."""

from collections.abc import Collection, Iterator, Mapping
from fnmatch import fnmatchcase
from functools import cached_property
from typing import Any, Self

import ml_dtypes
import numpy as np

from covey.errors import Invalid
from covey.federations.answers import Weights
from covey.federations.codecs import Array
from covey.federations.settings import Settings
from covey.values.arrays import as_numpy, is_tensor
from covey.values.frozen import Base, is_array, leaves, matches, name_of
from covey.values.kinds import Unsupported
from covey.values.weights import Entry, encode_weights, nest, read_header
from covey.wording.words import listing

# Batch normalization's statistics, as PyTorch, Keras and Flax name them. They are measured and not learnt, and an
# optimizer's step or a codec's error could make a variance negative.
STATISTICS = ("*running_mean", "*running_var", "*moving_mean*", "*moving_variance*", "batch_stats.*")


class Misfit(Invalid):
    """Weights that cannot stand for the model. The message quotes names and shapes, never values."""


class Model:
    """A safetensors file. `arrays` are views of its bytes, so changing them changes `file`."""

    def __init__(self, file: memoryview, settings: Settings) -> None:
        self.file = file
        self._settings = settings
        self.header = read_header(file)
        self.entries = self.header.entries
        self.arrays = {name: _view(entry, file) for name, entry in self.entries.items()}
        self.local = {name for name in self.entries if matches(name, settings.local)}
        self.shared = [name for name in self.entries if name not in self.local]  # in the order of their bytes

    @classmethod
    def of(cls, weights: Weights, settings: Settings) -> Self:
        return cls(memoryview(bytearray().join(encode_weights(weights))), settings)

    @cached_property
    def learnt(self) -> frozenset[str]:
        """The entries that codecs and server optimizers act on. Counters, masks and statistics are only averaged."""
        return frozenset(
            name
            for name in self.shared
            if (array := self.arrays[name]).size
            and array.dtype.kind not in "biuc"
            and not matches(name, STATISTICS + self._settings.averaged)
            and is_finite(array)
        )

    def weights(self, replaced: Mapping[str, Array] | None = None) -> dict[Any, Any]:
        """A copy for the user's code, nested and of the kind that it was started with."""
        return nest(self.header, {name: array.copy() for name, array in {**self.arrays, **(replaced or {})}.items()})

    def fit(self, weights: Weights) -> dict[str, Array]:
        """The weights by entry, in the model's dtypes. Local entries may be left out. Raises `Misfit`."""
        given = dict(_leaves(weights))
        paths = {entry.path: name for name, entry in self.entries.items()}
        unknown = [".".join(map(str, path)) for path in given if path not in paths]
        self.check_names([paths[path] for path in given if path in paths], unknown)
        return {paths[path]: self._fit_entry(paths[path], value) for path, value in given.items()}

    def check_names(self, known: Collection[str], unknown: Collection[str]) -> None:
        lacking = set(self.shared).difference(known)
        problems = [
            f"{verb} {', '.join(f'{name!r:.100}' for name in sorted(group)[:5])}{', ...' * (len(group) > 5)}"
            for verb, group in (("lacks the entries", lacking), ("has the unknown entries", unknown))
            if group
        ]
        if problems:
            raise Misfit(f"it {', and '.join(problems)}")

    def check_shape(self, name: str, shape: tuple[int, ...]) -> None:
        if shape != self.entries[name].shape:
            raise Misfit(f"{name!r} has the shape {shape}, not {self.entries[name].shape}")

    def _fit_entry(self, name: str, value: Any) -> Array:
        array, base = as_array(name, value), self.arrays[name]
        self.check_shape(name, array.shape)
        if array.dtype.kind == "c" and base.dtype.kind != "c":
            raise Misfit(f"{name!r} is complex, and the model's is {base.dtype}")
        check_finite(name, array, base)
        if array.dtype == base.dtype:
            return array
        if base.dtype.kind in "biu" and array.dtype.kind not in "biu":
            array = np.rint(array.astype(np.float64))
        with np.errstate(all="ignore"):
            cast = np.asarray(array.astype(base.dtype))
            overflows = (cast != array) if base.dtype.kind in "iu" else (np.isfinite(array) & ~np.isfinite(cast))
        if overflows.any():
            raise Misfit(f"{name!r} has values that do not fit the model's {base.dtype}")
        return cast


def initial_model(weights: Weights, settings: Settings, set_apart: Collection[str] = ()) -> Model:
    """Raises `Invalid` for weights that these settings could not train. `set_apart` names further local entries."""
    model = Model.of(weights, settings)
    if not model.shared:
        is_held_back = settings.local or settings.frozen
        raise Invalid("the weights have no entry to train" + (" that is not local or frozen" if is_held_back else ""))
    for what, patterns in (("local", settings.local), ("averaged", settings.averaged)):
        for pattern in patterns:  # a slip in `local` would send out what was meant to stay
            if not any(fnmatchcase(name, pattern) for name in (*model.entries, *set_apart)):
                raise Invalid(f"{what} has the pattern {pattern!r}, which matches no entry of the weights")
    for name, array in model.arrays.items():
        if not is_finite(array) and np.isnan(array).any():
            raise Invalid(f"the initial weights have NaN in {name!r}")
    unlearnt = [name for name in model.shared if name not in model.learnt and model.arrays[name].size]
    if settings.privacy and unlearnt:
        raise Invalid(
            f"privacy cannot cover {listing([repr(name) for name in unlearnt], shown=5)}: noise does not suit "
            "statistics, integers, masks, complex numbers or `averaged` entries, so make them local or frozen"
        )
    return model


def is_finite(array: Array) -> bool:
    return array.dtype.kind in "biu" or bool(np.isfinite(array).all())


def check_finite(name: str, values: Array, base: Array) -> None:
    """An infinity may stay where the model has the same one, as in an attention mask."""
    if is_finite(values):
        return
    if np.isnan(values).any():
        raise Misfit(f"{name!r} holds NaN")
    if (np.isinf(values) & (values != base)).any():
        raise Misfit(f"{name!r} holds an infinity")


def numbers(array: Array) -> Array:
    """A flat view of a contiguous array, with each complex number as two real ones."""
    flat = array.reshape(-1)
    return flat.view(flat.real.dtype) if flat.dtype.kind == "c" else flat


def saturate(wide: Array, dtype: np.dtype[Any]) -> Array:
    """Values clipped to a float dtype's range, so that storing them makes no infinity."""
    largest = float(ml_dtypes.finfo(dtype).max)  # type: ignore[no-untyped-call]
    return np.clip(wide, -largest, largest)


def working_dtype(dtype: np.dtype[Any]) -> np.dtype[Any]:
    """What changes to an entry, and an optimizer's moments, are kept in."""
    return np.dtype(np.float64 if dtype == np.float64 else np.float32)


def _view(entry: Entry, file: memoryview) -> Array:
    return np.frombuffer(file[entry.start : entry.stop], entry.dtype).reshape(entry.shape)


def thawed(base: Base, weights: Mapping[Any, Any]) -> str | None:
    """The name of a frozen array that has other values in these weights."""
    given = dict(leaves(weights, ()))
    for path, value in base.frozen_entries().items():
        if is_array(value) and is_array(given.get(path)):
            old, new = as_array(name := name_of(path), value), as_array(name, given[path])
            if old.dtype == new.dtype and not np.array_equal(old, new):
                return name
    return None


def _leaves(weights: Any, path: tuple[Any, ...] = ()) -> Iterator[tuple[tuple[Any, ...], Any]]:
    if not isinstance(weights, Mapping):
        raise Misfit(f"its weights are a {type(weights).__name__}, not a mapping of names to arrays or tensors")
    for key, value in weights.items():
        if isinstance(value, Mapping) and len(path) < 32:
            yield from _leaves(value, (*path, key))
        else:
            yield (*path, key), value


def as_array(name: str, value: Any) -> Array:
    if hasattr(value, "__array__") or isinstance(value, int | float):
        try:
            array = as_numpy(value)
        except Unsupported as error:
            raise Misfit(f"{name!r} {error.problem}") from None
        if is_tensor(value) or np.can_cast(array.dtype, np.complex128, "same_kind"):
            return array
    raise Misfit(f"{name!r} is a {type(value).__name__}, not an array or tensor of numbers")
