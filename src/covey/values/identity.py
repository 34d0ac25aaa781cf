"""A value's identity: a hash of its canonical tree. Stored tasks are recognised by it, so it never changes."""

import re
import struct
from typing import Any

import msgspec
from blake3 import blake3

from covey.errors import Invalid
from covey.values.codec import is_plain_data
from covey.values.kinds import Kind
from covey.values.tree import INLINE_BYTES, Packer

_NAN: float = struct.unpack(">d", bytes.fromhex("7ff8000000000000"))[0]
_write_sorted = msgspec.msgpack.Encoder(order="sorted").encode
# In MessagePack, the start of -0.0 and of every NaN, which a canonical tree does not keep as they are.
_ODD_FLOAT = re.compile(rb"\xcb(?:\x80\x00|[\x7f\xff][\xf0-\xff])")


class _CanonicalPacker(Packer):
    __slots__ = ()

    def _float(self, number: float) -> float:
        return number + 0.0 if number == number else _NAN  # Adding zero turns -0.0 into 0.0.

    def _split(self, kind: Kind, value: Any) -> list[Any]:
        return list((kind.canonical or kind.split)(value))

    def _arrange(self, fields: list[Any], size: int) -> list[Any]:
        return sorted((fields[start : start + size] for start in range(0, len(fields), size)), key=_write_sorted)

    def _payload(self, view: memoryview) -> bytes:
        return blake3(view).digest()


_PACKERS = {allow_pickle: _CanonicalPacker(allow_pickle) for allow_pickle in (False, True)}


def identity(
    value: Any, version: str | None = None, *, label: str = "value", allow_pickle: bool = False, encoded: bytes = b""
) -> bytes:
    """16 bytes that are the same for equal values of the same types and version, whatever the order of their keys.

    `encoded` saves time if it is at hand: it shows whether the value is its own canonical tree, as most are.
    """
    packer = _PACKERS[bool(allow_pickle)]
    if version is not None:
        if type(version) is not str:
            raise Invalid(f"version must be text, not {type(version).__name__}")
        version = packer.tree(version, "version")
    is_canonical = is_plain_data(encoded) and len(encoded) < INLINE_BYTES and not _ODD_FLOAT.search(encoded)
    return blake3(_write_sorted((version, value if is_canonical else packer.tree(value, label)))).digest(16)
