"""What a client may send to a shard."""

import asyncio
from functools import cache

import numpy as np

from covey.clusters import protocol
from covey.clusters.numerics import files
from covey.clusters.numerics.partitions import partition_of
from covey.clusters.ops.datasets import Dataset
from covey.clusters.shard import edges, rows
from covey.clusters.shard.front import Front
from covey.clusters.shard.served import ServedGraph, ServedTable
from covey.clusters.specs import Adam, GraphSpec, TableSpec
from covey.errors import NotFound
from tests.fuzz.targets.parts import scratch_folder

ROUTES = ["pull/1", "push/1", "add/1", "step/1", "open/1", "degrees/2", "sample/2", "sample", "sync", "ready"]
SIZE = 4

_EDGES = {
    "ids": np.array([0, 0, 0, 1]),
    "sources": np.array([1, 2, 3, 0]),
    "weights": np.array([1, 0, 2, 1], "f4"),
    "edge_ids": np.arange(4),
    "senders": np.arange(4),
    "sent": np.ones(4, int),
}


class _Surroundings:
    """In place of all that would need a workspace: it lets everyone in, and holds a table and a graph."""

    def __init__(self):
        self.table = self._served(1, TableSpec(shape=(SIZE, 2), optimizer=Adam()), ServedTable)
        self.graph = self._served(2, GraphSpec(nodes=SIZE, edges=4, weighted=True), ServedGraph)
        self.tickets = 0

    async def get(self, dataset, wait):
        if dataset not in (1, 2):
            raise NotFound(f"there is no dataset {dataset}")
        return self.table if dataset == 1 else self.graph

    async def check(self, *arguments):
        pass

    sync = set_up = check

    def forget_datasets(self):
        pass

    def _served(self, number, spec, kind):
        (folder := scratch_folder() / f"dataset-{number}").mkdir()
        files.allocate(folder / files.HEAD, files.HEAD_LENGTH, np.int64)
        partition = partition_of(spec, None, 1)
        if kind is ServedTable:
            rows.build(folder, spec, partition, 0, None)
        else:
            edges.build(folder, spec, partition, 0, lambda: [_EDGES])
        return kind(folder, Dataset(number, "name", spec, 1, None, None), partition, 0)


_surroundings = cache(_Surroundings)


def shard(data):
    """The first byte chooses a route. No body is an error of the shard's, and one that is refused changes nothing."""
    columns = _surroundings().table._rows.columns
    for column in columns:
        column[:] = 0
    status = asyncio.run(_status(ROUTES[sum(data[:1]) % len(ROUTES)], data[1:]))
    assert status == 200 or (status < 500 and not any(column.any() for column in columns))
    return status


async def _status(route, body):
    around, sent = _surroundings(), []
    around.tickets += 1
    headers = [(b"content-length", b"%d" % len(body)), (protocol.TICKET, b"01234567-%d" % around.tickets)]

    async def receive():
        return {"type": "http.request", "body": body, "more_body": False}

    async def send(message):
        sent.append(message)

    front = Front("", "shard", around, around, around, 1 << 20, around.check)
    await front({"method": "POST", "path": f"/{route}", "headers": headers}, receive, send)
    return sent[0]["status"]
