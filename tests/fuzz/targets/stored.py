"""Values, weights and a replay's rows, as Covey stores them."""

import io
import json
import struct

import numpy as np

from covey.errors import Invalid
from covey.exchanges.columns import SPAN, Column
from covey.exchanges.numerics.window import Window
from covey.values import decode, describe, encode, plain
from covey.values.frozen import Base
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


def frozen(data):
    """Weights are whole again after their frozen and local entries were stored apart. In JSON, a number is an array."""

    def with_arrays(node):
        if isinstance(node, dict):
            return {int(key) if key in ("0", "1") else key: with_arrays(each) for key, each in node.items()}
        return np.array([node]) if type(node) in (int, float) else node

    try:
        match json.loads(data):
            case [dict(given), list(frozen), list(local)] if all(type(each) is str for each in frozen + local):
                whole = with_arrays(given)
                expected, base = encode(whole), Base.of(whole, frozen, local)
            case _:
                return
        if base is None:
            return
        model, own = base.split(whole)
        stored, model = encode(base.as_value()), decode_weights(b"".join(encode_weights(model)))
    except (Invalid, ValueError, RecursionError):
        return
    assert identity(Base.from_value(decode(stored)).complete(model, own)) == identity(decode(expected))


def chunks(data):
    """A learner draws only rows that are in its window, however the log was cut and whichever chunks it missed.

    Each line is a chunk. Its first byte says where it begins, and each further six are a span's size, version and
    priority.
    """
    window, end, added = Window(1 + len(data) % 40, [Column("id", "int64", ())]), 0, {}
    for line in filter(None, data.split(b"\n")[:8]):
        first = end = end + (line[0] if line[0] > 240 else 0)
        spans = content = b""
        for size, version, priority in struct.iter_unpack("<BBf", line[1 : 1 + (len(line) - 1) // 6 * 6]):
            ids, has_priorities = np.arange(end, end := end + 1 + size % 50), 0 <= priority < float("inf")
            spans += SPAN.pack(len(ids), version, has_priorities)
            content += ids.tobytes() + np.full(len(ids) * has_priorities, priority, "<f4").tobytes()
            added |= dict.fromkeys(ids.tolist(), (version, priority))
        for _ in range(1 + line[0] % 2):  # a chunk that has grown is read again
            window.add_chunk(first, spans, memoryview(content))
        fit = {each for each in added if window.start <= each and added[each][1] != 0}
        sample = window.sample(20, line[0] % 6, 1, np.random.default_rng(0)) if added else None
        assert bool(sample) == bool(fit)
        if sample:
            assert window.end == max(added) + 1 <= window.start + window.size
            assert set(sample.ids) <= fit and (sample.columns["id"] == sample.ids).all()
            assert sample.versions.tolist() == [added[each][0] for each in sample.ids]
            assert ((sample.weights >= 0) & (sample.weights <= 1)).all()


def framed(prefix, document, rest=b""):
    """A document behind its length, as both values and weights begin."""
    return prefix + struct.pack("<Q", len(document)) + document + rest
