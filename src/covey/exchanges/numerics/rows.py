"""Users' columns and priorities, checked and turned into the bytes of rows, and back."""

from collections.abc import Mapping
from typing import Any, get_args

import ml_dtypes  # noqa: F401  (it teaches NumPy the names of the narrow floats)
import numpy as np

from covey.core.operations import checked_name
from covey.errors import Invalid
from covey.exchanges.columns import MOST_COLUMNS, Column, Dtype
from covey.exchanges.numerics.priorities import Array
from covey.exchanges.rules import HIGHEST_PRIORITY
from covey.values.arrays import as_numpy, is_tensor
from covey.values.kinds import Unsupported
from covey.values.numpy_kinds import raw_bytes

PRIORITY = np.dtype("<f4")
SLOT = np.dtype("<u4")

_LOWEST_PRIORITY = float(np.finfo(PRIORITY).tiny)
_DTYPE_NAMES = {np.dtype(name): name for name in get_args(Dtype)}


class Rows:
    """The arguments of one `extend`. Raises `Invalid`, naming the column, for anything but rows of numbers."""

    def __init__(self, columns: Mapping[str, Any], priorities: Any) -> None:
        if not isinstance(columns, Mapping) or not 0 < len(columns) <= MOST_COLUMNS:
            raise Invalid(f"columns must map 1 to {MOST_COLUMNS} names to arrays or tensors, not {columns!r:.80}")
        arrays = {checked_name(name, "a column's name"): _column(name, each) for name, each in columns.items()}
        (first, self.size), *others = ((name, len(array)) for name, array in arrays.items())
        for name, size in others:
            if size != self.size:
                raise Invalid(f"column {name!r} has {size:,} rows, but column {first!r} has {self.size:,}")
        self.columns = [
            Column(name, _DTYPE_NAMES[array.dtype], array.shape[1:], is_tensor(columns[name]))
            for name, array in arrays.items()
        ]
        self.priorities = None if priorities is None else checked_priorities(priorities, self.size)
        self._bytes = [
            np.frombuffer(raw_bytes(arrays[column.name]), np.uint8).reshape(self.size, column.nbytes)
            for column in _in_row_order(self.columns)
        ]

    def pack(self, start: int, stop: int) -> list[memoryview]:
        """Those rows, and then their priorities."""
        packed = np.concatenate([column[start:stop] for column in self._bytes], axis=1)
        return [raw_bytes(packed), *([] if self.priorities is None else [raw_bytes(self.priorities[start:stop])])]


class Unpacker:
    """Splits packed rows into columns, each contiguous and of the kind that it was first given as."""

    def __init__(self, columns: list[Column]) -> None:
        places, start = {}, 0
        for column in _in_row_order(columns):
            places[column] = slice(start, start := start + column.nbytes)
        self._columns = [(column, places[column], np.dtype(column.dtype)) for column in columns]

    def __call__(self, packed: Array) -> dict[str, Any]:
        found = {}
        for column, place, dtype in self._columns:
            array = packed[:, place].copy().reshape(-1).view(dtype).reshape(len(packed), *column.shape)
            found[column.name] = _tensor(column.name, array) if column.is_tensor else array
        return found


def checked_ids(given: Any) -> Array:
    ids = _array("ids", given).reshape(-1)
    if ids.dtype.kind not in "iu" and len(ids):
        raise Invalid(f"ids must be whole numbers, as in `sample.ids`, not {ids.dtype}")
    return ids.astype(np.int64, copy=False)


def checked_priorities(given: Any, count: int) -> Array:
    """One for each row, from as many or from one number."""
    array = _array("priorities", given)
    if array.ndim and array.size != count:
        raise Invalid(f"there are {count:,} rows, but the priorities have the shape {array.shape}")
    if array.dtype.kind == "c":
        raise Invalid("priorities must be real numbers, not complex ones")
    array = array.astype(float).reshape(-1) if array.ndim else np.full(count, array, float)
    if count and not (array.min() >= _LOWEST_PRIORITY and array.max() <= HIGHEST_PRIORITY):
        if len(unfit := np.flatnonzero(~((array >= 0) & (array <= HIGHEST_PRIORITY)))):
            rule = f"a priority must be finite, from 0 to {HIGHEST_PRIORITY:.2g}"
            raise Invalid(f"priorities[{unfit[0]}] is {array[unfit[0]]}, but {rule}")
        np.maximum(array, _LOWEST_PRIORITY, out=array, where=array > 0)  # so that none is rounded to zero
    return array.astype(PRIORITY)


def _in_row_order(columns: list[Column]) -> list[Column]:
    return sorted(columns, key=lambda column: column.name)


def _column(name: str, given: Any) -> Array:
    array = _array(f"column {name!r}", given)
    if not array.ndim:
        raise Invalid(
            f"column {name!r} is one number, but its first axis must count the rows; for one row, pass [value]"
        )
    return array


def _array(what: str, given: Any) -> Array:
    try:
        array = as_numpy(given)
    except Unsupported as error:
        raise Invalid(f"{what} {error.problem}") from None
    except (ValueError, TypeError, RuntimeError) as error:
        raise Invalid(f"{what} is not one array: {error}") from None
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    if array.dtype not in _DTYPE_NAMES:
        found = f"a {type(given).__name__}" if array.dtype == object and given is not array else f"dtype {array.dtype}"
        raise Invalid(f"{what} must be an array or a tensor of numbers of up to 64 bits, or booleans, not of {found}")
    return array


def _tensor(name: str, array: Array) -> Any:
    try:
        from covey.values.torch_kinds import from_array
    except ImportError as error:
        raise Invalid(
            f"column {name!r} was added as a tensor, so sampling it needs torch: pip install torch"
        ) from error
    return from_array(array)
