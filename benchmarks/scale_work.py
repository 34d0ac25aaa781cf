"""The workloads of `scale`. Each takes a workspace and a size, and yields a `Done` after each of its stages.

The first stage only prepares, so that imports and the start of shards are not counted.
"""

import os
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

import covey
from benchmarks import cluster_work, federations, graph_work, studies
from covey.cli.commands.results import results

CLIENTS, BATCH, STEPS = 2, 32, 3
ITEM_BYTES, PIECE = 10_000, 1_000_000


class Done(NamedTuple):
    """The work since the last one."""

    unit: str
    count: float


PREPARED = Done("", 0)  # not reported
Stages = Iterator[Done]


def tasks(ws: covey.Workspace, count: int) -> Stages:
    (pool := ws.pool("run")).submit([])
    yield PREPARED
    pool.submit({"i": i} for i in range(count))
    yield Done("submit a task", count)
    assert pool.work(lambda definition: definition["i"]) == count
    yield Done("run a task", count)


def exports(ws: covey.Workspace, count: int) -> Stages:
    for _ in tasks(ws, count):
        yield PREPARED
    results(["run"], "csv")
    yield Done("export a result", count)


def trials(ws: covey.Workspace, count: int, **settings: str) -> Stages:
    def train(trial: covey.Trial) -> float:
        loss = sum(x * x for x in trial.params.values())
        for step in range(1, STEPS + 1) if "early_stopping" in settings else ():
            trial.report(step, loss=loss + 1 / step)
            if trial.should_stop():
                break
        return loss

    spec = {
        "objective": {"metric": "loss", "direction": "minimize"},
        "parameters": {
            name: {"type": "float", "low": low, "high": high} for name, (low, high) in studies.BOUNDS.items()
        },
        "seed": 0,
        **settings,
    }
    ws.study("imports", {**spec, "max_trials": 12}).optimize(train)
    results(["imports"], "csv")
    yield PREPARED
    assert ws.study("run", {**spec, "max_trials": count}).optimize(train).finished == count
    yield Done("run a trial", count)
    results(["run"], "csv")
    yield Done("export a trial", count)


def rounds(ws: covey.Workspace, count: int) -> Stages:
    fed = yield from _federation(ws, federations.SMALL, count, CLIENTS)
    yield Done("run a round", count)
    assert len(fed.rounds()) == count and len(fed.history()) == count * CLIENTS
    yield Done("read a round's history", count)


def clients(ws: covey.Workspace, count: int) -> Stages:
    yield from _federation(ws, federations.SMALL, 3, count)
    yield Done("count an update", 3 * count)


def model(ws: covey.Workspace, megabytes: int) -> Stages:
    yield from _federation(ws, megabytes * 250_000, 2, CLIENTS)
    yield Done("a round, for each MB", 2 * megabytes)


def _federation(ws: covey.Workspace, numbers: int, rounds: int, clients: int):
    (fed := ws.federation("run")).start(federations.model(numbers), rounds, clients, evaluate_every=0, keep=2)
    yield PREPARED
    assert fed.simulate(lambda _: lambda weights, round: covey.Update(weights, 1), clients).finished == rounds
    return fed


def items(ws: covey.Workspace, count: int) -> Stages:
    """The learner starts with all of them in the buffer."""
    ex, item, seen = ws.exchange("run", capacity=count, max_staleness=count), os.urandom(ITEM_BYTES), 0
    yield PREPARED
    for _ in range(count):
        ex.submit([item], version=0)
    yield Done("submit an item", count)
    while seen < count:
        with ex.drain(max_items=BATCH) as batch:
            seen += len(batch.items)
    yield Done("drain an item", count)


def versions(ws: covey.Workspace, count: int) -> Stages:
    yield from _published(ws, federations.SMALL, count)
    yield Done("publish and fetch a version", count)


def weights(ws: covey.Workspace, megabytes: int) -> Stages:
    yield from _published(ws, megabytes * 250_000, 1)
    yield Done("publish and fetch a MB", megabytes)


def _published(ws: covey.Workspace, numbers: int, count: int) -> Stages:
    learner, layers = ws.exchange("run", keep=2), federations.model(numbers)
    yield PREPARED
    for _ in range(count):
        assert learner.publish(layers) == ws.exchange("run").latest().version


def rows(ws: covey.Workspace, count: int) -> Stages:
    (cluster := ws.cluster("run", direct=False)).start(1)
    pulls = np.random.default_rng(0).integers(count, size=(cluster_work.PULLS[1000], 1000))
    yield PREPARED
    table = cluster.table("rows", (count, cluster_work.WIDTH), init="uniform")
    yield Done("create 1,000 rows", count / 1000)
    for ids in pulls:
        table.pull(ids)
    yield Done("pull 1,000 rows", len(pulls))


def edges(ws: covey.Workspace, count: int) -> Stages:
    (cluster := ws.cluster("run", direct=False)).start(1)
    rng, nodes = np.random.default_rng(0), count * graph_work.NODES // graph_work.EDGES
    batches = rng.integers(nodes, size=(6 * graph_work.BATCHES, graph_work.BATCH))
    yield PREPARED
    graph = cluster.graph("graph", (rng.integers(nodes, size=(2, PIECE)) for _ in range(count // PIECE)), nodes)
    yield Done("load 1,000 edges", count / 1000)
    for seeds in batches:
        graph.sample(seeds, fanouts=graph_work.FANOUTS)
    yield Done("sample for 1,000 seeds", len(batches))
