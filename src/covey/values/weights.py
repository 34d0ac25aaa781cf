"""Weights, a nested or flat mapping of names to arrays or tensors, to a safetensors file and back.

Unlike the rest of `covey.values`, importing this loads NumPy. PyTorch is loaded only to give back tensors.
"""

import sys
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.errors import Invalid
from covey.values.kinds import Unsupported
from covey.values.numpy_kinds import raw_bytes
from covey.values.standard_kinds import subscript
from covey.values.state_dicts import encode_metadata, restore_metadata
from covey.values.weights_header import (
    DTYPE_CODES,
    MAX_NESTING,
    METADATA,
    Branch,
    Entry,
    Header,
    Key,
    Leaf,
    LeafKind,
    is_key,
    read_header,
    write_header,
)

__all__ = ["Entry", "Header", "decode_weights", "encode_weights", "nest", "numbers_of", "read_header"]


def encode_weights(weights: Mapping[Any, Any]) -> list[bytes | memoryview]:
    """A safetensors file in flat pieces. Raises `Invalid`, naming the place, for anything but weights.

    Contiguous arrays on the CPU are not copied: leave them unchanged until the pieces are used.
    """
    if not isinstance(weights, Mapping):
        raise Invalid(
            "weights must be a mapping of names to arrays or tensors, such as model.state_dict(), "
            f"not {type(weights).__name__}"
        )
    flattener = _Flattener()
    nesting = flattener.branch(weights, ())
    # The format allows no padding. Widest elements first keeps every entry aligned without any.
    arrays = dict(sorted(flattener.arrays.items(), key=lambda named: -named[1].itemsize))
    return [write_header(arrays, nesting), *(raw_bytes(array) for array in arrays.values() if array.size)]


def decode_weights(buffer: bytes | bytearray | memoryview) -> dict[Any, Any]:
    """The weights in a safetensors file: writable, aligned, on the CPU, and of the kind and order they were given in.

    All but small tensors share the memory of a writable buffer. Raises `Invalid` if the bytes are not such a file.
    """
    file = memoryview(buffer).cast("B")
    header = read_header(file)
    return nest(header, {name: entry.array(file) for name, entry in header.entries.items()})


def numbers_of(entry: Any, label: str) -> list[bytes | memoryview]:
    """An array's or tensor's dtype, shape and elements, in pieces that are the same for both kinds."""
    try:
        array, _ = _as_array(entry)
    except Unsupported as error:
        raise Invalid(f"{label} {error.problem}") from None
    return [f"{array.dtype.name}{array.shape}".encode(), raw_bytes(array) if array.size else b""]


def nest(header: Header, arrays: Mapping[str, NDArray[Any]]) -> dict[Any, Any]:
    """Weights with a header's nesting and kinds, out of one contiguous, writable array for each entry's name."""
    return _nest(header.nesting, arrays)


def _nest(branch: Branch, arrays: Mapping[str, NDArray[Any]]) -> dict[Any, Any]:
    mapping: dict[Any, Any] = OrderedDict() if branch.ordered else {}
    for child in branch.children:
        if isinstance(child, Leaf):
            mapping[child.key] = _as_kind(arrays[child.name], child.kind)
        else:
            mapping[child.key] = _nest(child, arrays)
    if branch.metadata is not None and isinstance(mapping, OrderedDict):
        restore_metadata(mapping, branch.metadata)
    return mapping


def _as_kind(array: NDArray[Any], kind: LeafKind) -> Any:
    if kind != "tensor":
        return array[()] if kind == "scalar" else array
    try:
        from covey.values.torch_kinds import from_stored
    except ImportError as error:
        raise Invalid(
            "these weights were published as tensors, so reading them needs torch: pip install torch"
        ) from error
    return from_stored(array)


class _Flattener:
    """Gathers the arrays of nested mappings under names of their own."""

    def __init__(self) -> None:
        self.arrays: dict[str, NDArray[Any]] = {}

    def branch(self, mapping: Mapping[Any, Any], path: tuple[Key, ...]) -> Branch:
        if len(path) >= MAX_NESTING:
            raise Invalid(f"weights is nested more than {MAX_NESTING} levels deep, or contains itself")
        children = [self._child(item, (*path, key)) for key, item in mapping.items()]
        return Branch(path[-1] if path else "", isinstance(mapping, OrderedDict), children, encode_metadata(mapping))

    def _child(self, item: Any, path: tuple[Key, ...]) -> Branch | Leaf:
        try:
            if not is_key(path[-1]):
                raise Unsupported("has a name that is neither valid text nor an integer")
            if isinstance(item, Mapping):
                return self.branch(item, path)
            array, kind = _as_array(item)
        except Unsupported as error:
            raise Invalid(f"weights{''.join(map(subscript, path))} {error.problem}") from None
        name = ".".join(map(str, path))
        while name in self.arrays or name == METADATA:
            name += f"#{len(self.arrays)}"
        self.arrays[name] = array
        return Leaf(path[-1], name, kind)


def _as_array(item: Any) -> tuple[NDArray[Any], LeafKind]:
    kind: LeafKind
    if (torch := sys.modules.get("torch")) and type(item) in (torch.Tensor, torch.nn.Parameter):
        from covey.values.torch_kinds import to_array

        array, kind = to_array(item), "tensor"
    elif type(item) in (np.ndarray, np.memmap) or isinstance(item, np.generic):
        array, kind = np.asarray(item), "scalar" if isinstance(item, np.generic) else "array"
    else:
        raise Unsupported(f"has the type {type(item).__qualname__}, but weights hold only arrays, tensors and mappings")
    if array.dtype.byteorder == ">":
        array = array.astype(array.dtype.newbyteorder("<"))
    if array.dtype not in DTYPE_CODES:
        raise Unsupported(f"has the dtype {array.dtype}, which a safetensors file cannot hold")
    return array, kind
