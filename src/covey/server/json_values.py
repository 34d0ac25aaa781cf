"""JSON bodies, in which a stored value appears as itself wherever JSON can hold it.

Any other is `{"$encoded": BASE64}`, with the nearest JSON beside it under "$plain" where that is cheap, or
`{"$blob": {"key": ..., "size": ..., "digest": HEX}}`.
"""

from base64 import b64decode, b64encode
from functools import cache
from typing import Any

import msgspec

from covey import values
from covey.core import blobs
from covey.core.blobs import Stored
from covey.errors import Invalid
from covey.values.codec import is_plain_data

_MARKS = frozenset({"$blob", "$encoded"})
# To decode these the server would load a library of hundreds of megabytes.
_HEAVY = (b"torch.", b"pandas.")


def to_json(value: Any) -> Any:
    """msgspec's `enc_hook`. It never unpickles."""
    if not isinstance(value, Stored):
        raise NotImplementedError(f"{type(value).__name__} has no place in a message")
    if value.blob is not None:
        return {"$blob": {"key": value.blob, "size": value.size, "digest": value.digest.hex()}}
    exact = {"$encoded": b64encode(value.data).decode()}
    if not is_plain_data(value.data) and any(name in value.data for name in _HEAVY):
        return exact
    try:
        nearest = values.plain(values.decode(value.data))
        is_exact = values.encode(nearest) == value.data and not _is_marked(nearest)
    except Invalid:
        return exact
    return nearest if is_exact else {**exact, "$plain": nearest}


def from_json(expected: type, value: Any) -> Stored:
    """msgspec's `dec_hook`."""
    match value:
        case {"$blob": {"key": key, "size": size, "digest": str(digest)}}:
            return blobs.from_wire(expected, [key, size, bytes.fromhex(digest)])
        case {"$encoded": str(text)}:
            data = b64decode(text, validate=True)
        case _ if _is_marked(value):
            raise ValueError('Expected {"$encoded": BASE64} or {"$blob": {"key", "size", "digest"}}')
        case _:
            data = values.encode(value)
    if len(data) > blobs.INLINE_LIMIT:
        raise ValueError(f"A value of {len(data):,} bytes must be a blob: the limit is {blobs.INLINE_LIMIT:,}")
    return Stored(data)


def _is_marked(value: Any) -> bool:
    return isinstance(value, dict) and not _MARKS.isdisjoint(value)


encode = msgspec.json.Encoder(enc_hook=to_json).encode


@cache
def decoder(message_type: Any) -> "msgspec.json.Decoder[Any]":
    return msgspec.json.Decoder(message_type, dec_hook=from_json)
