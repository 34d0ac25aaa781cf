"""Values and weights, as Covey stores them."""

import io
import json
import struct

from covey.errors import Invalid
from covey.values import decode, describe, plain
from covey.values.identity import identity
from covey.values.weights import decode_weights, encode_weights, read_header


def values(data):
    """Whatever can be read can also be shown, stored again, and recognised afterwards."""
    try:
        value = decode(data)
    except Invalid:
        return
    json.dumps(plain(value), allow_nan=False, ensure_ascii=False).encode()
    stored, digest, projection = describe(value, None)
    json.loads(projection)
    assert identity(decode(stored)) == digest


def weights(data):
    """Whatever can be read is the same from a file, and the same after being published again."""
    try:
        first = decode_weights(data)
    except Invalid:
        return
    assert read_header(io.BytesIO(data)) == read_header(data)
    assert identity(decode_weights(b"".join(encode_weights(first)))) == identity(first)


def framed(prefix, document, rest=b""):
    """A document behind its length, as both values and weights begin."""
    return prefix + struct.pack("<Q", len(document)) + document + rest
