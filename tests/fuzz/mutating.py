"""Changes that keep an input's syntax whole. Changing bytes blindly seldom gets past a length or a bracket."""

import json
import struct
from functools import cache

import msgspec

from tests.fuzz.seeds import SEEDS
from tests.fuzz.targets.messages import messages, upload
from tests.fuzz.targets.shard import ROUTES
from tests.fuzz.targets.stored import framed

_EDGES = [None, True, 0, 1, -1, 10**9, 2**31, 2**63 - 1, -(2**63), 1e308, float("nan"), "", "\0", "9" * 12, [], {}]
_EDGES += [-1e308, 5e-324, 1e-9, 0.5, float("inf"), "1e999", "nan", "-1"]


def _split_framed(data):
    end = 8 + struct.unpack_from("<Q", data)[0]
    return data[8:end], data[end:]


def _open_value(data):
    document, rest = _split_framed(data[1:]) if data[0] == 2 else (data[1:], b"")
    msgspec.msgpack.decode(document, type=msgspec.Raw)  # or a list is allocated at whatever length it claims
    return msgspec.msgpack.decode(document), lambda tree: framed(b"\x02", msgspec.msgpack.encode(tree), rest)


def _open_weights(data):
    document, rest = _split_framed(data)
    header = json.loads(document)
    nesting = json.loads(header.pop("__metadata__", {}).get("covey.nesting", "null"))

    def close(tree):
        metadata = {"__metadata__": {"covey.nesting": json.dumps(tree[1])}} if tree[1] else {}
        return framed(b"", json.dumps(metadata | tree[0]).encode(), rest)

    return [header, nesting], close


def _open_message(data):
    if messages.chosen(data) is not upload:
        return None, None
    tree, close = _open_weights(data[1:])
    return tree, lambda tree: data[:1] + close(tree)


def _open_json(data):
    return json.loads(data), lambda tree: json.dumps(tree).encode()


def _open_request(data):
    name, _, body = data.partition(b"\n")
    tree, close = _open_json(body)
    return tree, lambda tree: name + b"\n" + close(tree)


def _open_for_shard(data):
    if ROUTES[data[0] % len(ROUTES)].startswith("pull"):
        return None, None
    tree, close = _open_value(data[1:])
    return tree, lambda tree: data[:1] + close(tree)


# Each gives an input's tree, and the function that turns a tree into an input again.
OPENERS = {
    "values": _open_value,
    "weights": _open_weights,
    "where": _open_json,
    "specs": _open_json,
    "frozen": _open_json,
    "messages": _open_message,
    "requests": _open_request,
    "shard": _open_for_shard,
}


def graft(name, data, random, mutate_bytes):
    """The input with one node replaced, repeated, dropped or changed; or None, if its syntax is broken."""
    try:
        tree, close = OPENERS[name](data)
        root = [tree]
        holder, key = random.choice(list(_places(root)))
        match random.randrange(6), holder[key]:
            case 0, _:
                holder[key] = random.choice(_EDGES)
            case 1, _:
                del holder[key]
            case 2, node:
                holder[key] = [node] * random.choice([1, 2, 20])
            case 3 | 4, bytes(node):
                holder[key] = mutate_bytes(node, len(node) + 1)[: len(node)].ljust(len(node), b"\xff")
            case 3 | 4, str(node):
                holder[key] = mutate_bytes(node.encode(), len(node) + 12).decode(errors="replace")
            case _:
                holder[key] = random.choice(_stock(name))
        return close(root[0])
    except Exception:
        return None


def _places(node):
    for key in range(len(node)) if type(node) is list else node if type(node) is dict else ():
        yield node, key
        yield from _places(node[key])


@cache
def _stock(name):
    return [holder[key] for seed in SEEDS[name] for holder, key in _places([OPENERS[name](seed)[0]])]
