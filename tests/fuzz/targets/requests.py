"""What a client may send to a server, in JSON or MessagePack."""

import json
from contextlib import suppress
from functools import cache

import msgspec
import numpy as np

import covey
from covey.catalog import FEATURES
from covey.core import leases
from covey.core.operations import Caller, Pending, Unfinished
from covey.errors import Error, Invalid
from covey.server import decoding, json_values
from covey.storage.folder import Folder
from covey.transport import wire
from tests.fuzz.targets.parts import scratch_folder
from tests.server.samples import LEASE, OPERATIONS, fill


class _Undo(Exception):
    pass


def requests(data):
    """The first line names an operation. Its request is refused or answered, and the answer can be sent."""
    name, _, body = data.partition(b"\n")
    if operation := OPERATIONS.get(name.decode(errors="replace")):
        bodies = [(body, False), (body, True)]
        with suppress(ValueError, OverflowError, RecursionError, msgspec.EncodeError):
            bodies.append((msgspec.msgpack.encode(json.loads(body)), True))
        for each in bodies:
            with suppress(Invalid):
                _answer(operation, decoding.decode(operation.request_type, *each))


def _answer(operation, request):
    def work(tx):
        tx.call, tx.doomed = "call", []
        reply = operation.function(tx, request)
        wire.encode(reply)
        json_values.encode(reply)
        raise _Undo

    # The server turns an overflow into `Invalid`.
    with suppress(_Undo, Error, Pending, Unfinished, OverflowError):
        _engine().transact(work, writes=operation.writes)


@cache
def _engine():
    """Of a workspace with every kind of run. Nothing does its upkeep, so it stays as it is."""
    with covey.connect(folder := scratch_folder() / "workspace") as ws:
        fill(ws)
        ws.exchange("replay", replay=8).extend({"a": np.arange(3)})
        ws.federation("federation").start({"w": np.zeros(2)}, rounds=2, clients_per_round=1)
        ws.group("group", size=1)
    (backend := Folder(folder, FEATURES)).open()
    backend.engine.execute(leases.renew, leases.Holder(LEASE, period=86_400), Caller("covey"))
    return backend.engine
