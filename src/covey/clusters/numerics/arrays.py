"""Arrays of ids and rows: checks of what users pass, and the vectorised steps that the other numerics share."""

from collections.abc import Sequence
from typing import Any, Protocol, SupportsIndex, TypeAlias

import ml_dtypes  # noqa: F401  (it teaches NumPy the name bfloat16)
import numpy as np
from numpy.typing import NDArray

from covey.clusters.specs import DTYPES, FLOATS
from covey.core.settings import checked_choice
from covey.errors import Invalid
from covey.values.arrays import as_numpy, is_tensor
from covey.values.kinds import Unsupported

Array: TypeAlias = NDArray[Any]
Ids: TypeAlias = NDArray[np.int64]


class HasArray(Protocol):
    """What NumPy can make an array of, such as a tensor or a column of pandas."""

    def __array__(self) -> Any: ...


class TensorLike(HasArray, Protocol):
    """Tells a tensor from an array, also for a type checker that has no PyTorch."""

    def detach(self) -> Any: ...


GivenIds: TypeAlias = HasArray | SupportsIndex | Sequence[SupportsIndex | list[Any] | tuple[Any, ...]]


def as_array(value: Any, what: str) -> Array:
    try:
        return as_numpy(value)
    except (Unsupported, ValueError, TypeError, RuntimeError) as error:
        raise Invalid(f"{what} must be an array, a tensor or a list of numbers: {error}") from None


def like(model: Any, array: Array) -> Any:
    """The array, as a tensor on the same device if `model` is a tensor."""
    if not is_tensor(model):
        return array
    from covey.values.torch_kinds import from_array

    return from_array(array).to(model.device)


def checked_ids(ids: Any, count: int, what: str = "ids") -> Ids:
    """In the shape that they were given in."""
    given = as_array(ids, what)
    if given.dtype.kind not in "iu" and given.size:
        raise Invalid(f"{what} must be whole numbers, not {given.dtype}")
    array = given.astype(np.int64, copy=False)
    # Read as unsigned, a negative id is huge, so one pass finds both faults.
    if array.size and array.view(np.uint64).max() >= count:
        wrong = given[array.view(np.uint64) >= count][0]
        raise Invalid(f"{what} must be 0 to {count - 1:,}, and {wrong} is out of that range")
    return array


def checked_rows(rows: Any, shape: tuple[int, ...], dtype: np.dtype[Any], what: str = "rows") -> Array:
    """Floats are rounded to the dtype. Whole numbers must fit it."""
    array = as_array(rows, what)
    if array.shape != shape and (array.size or 0 not in shape):
        raise Invalid(f"{what} must have the shape {shape}, not {array.shape}")
    if array.dtype == dtype or not array.size:
        return array.astype(dtype, copy=False).reshape(shape)
    is_whole = array.dtype.kind in "biu"
    if not (is_whole or (array.dtype.name in FLOATS and dtype.name in FLOATS)):
        raise Invalid(f"{what} of {array.dtype} do not go into {dtype}")
    converted = array.astype(dtype)
    if dtype.name not in FLOATS and (converted != array).any():
        raise Invalid(f"{what} hold {array[converted != array][0]}, which does not fit into {dtype}")
    return converted


def dtype_name(dtype: Any) -> str:
    """Of NumPy's or PyTorch's dtype, or of a name for one."""
    try:
        name = np.dtype(str(dtype).removeprefix("torch.") if type(dtype).__module__ == "torch" else dtype).name
    except (TypeError, ValueError):
        name = dtype
    return checked_choice("dtype", name, DTYPES)


def distinct(ids: Ids) -> Ids:
    """Sorted. For whole numbers this is several times faster than `np.unique`."""
    ordered = np.sort(ids, axis=None)
    return ordered[run_starts(ordered)]


def sorted_stably(ids: Ids) -> tuple[Ids, Ids]:
    """The ids in order, and where each was. Sorting the two as one number is quicker than a stable `argsort`."""
    bits = len(ids).bit_length()  # 100 million of them leave room for more nodes than a disk does
    keys = np.sort(ids << bits | np.arange(len(ids)))
    return keys >> bits, keys & ((1 << bits) - 1)


def narrow_dtype(count: int) -> Any:
    """For storing ids below `count`."""
    return np.int32 if count <= 2**31 else np.int64


def run_starts(ordered: Array) -> Ids:
    """Where each run of equal values begins."""
    is_first = np.ones(len(ordered), bool)
    np.not_equal(ordered[1:], ordered[:-1], out=is_first[1:])
    return np.flatnonzero(is_first)


def counting(lengths: Ids) -> Ids:
    """0, 1, ... up to each length in turn."""
    ends = np.cumsum(lengths)
    counted: Ids = np.arange(ends[-1] if len(ends) else 0) - np.repeat(ends - lengths, lengths)
    return counted


def scrambled(numbers: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """SplitMix64's finaliser. Stored rows are placed by it, so it never changes."""
    mixed = numbers ^ (numbers >> np.uint64(30))
    mixed *= np.uint64(0xBF58476D1CE4E5B9)
    mixed ^= mixed >> np.uint64(27)
    mixed *= np.uint64(0x94D049BB133111EB)
    mixed ^= mixed >> np.uint64(31)
    return mixed
