"""Every kind of run at ten times the size that the other benchmarks use: CPU time for a unit of work, and peak memory.

Name workloads to run only those: `python -m benchmarks.scale tasks asha`.
"""

import json
import os
import re
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, redirect_stdout
from functools import partial
from pathlib import Path
from statistics import median
from typing import NamedTuple

import psutil

import covey
from benchmarks import cluster_work, pools, studies
from benchmarks import scale_work as work
from benchmarks.harness import Row, run_json, show
from tests.support.server import Server

FACTOR = 10
LEVEL = 1.5  # the most that a figure may rise and still count as level
MOST_TURNS, REPEAT_SECONDS = 5, 25


class Workload(NamedTuple):
    stages: Callable[[covey.Workspace, int], work.Stages]
    size: int
    of: str
    is_served: bool = False
    memory: float = LEVEL  # `FACTOR` where some process has to hold the data


WORKLOADS = {
    "tasks": Workload(work.tasks, pools.TASKS, "tasks"),
    "served-tasks": Workload(work.tasks, 10_000, "tasks, served", is_served=True),
    "exports": Workload(work.exports, 10_000, "results"),
    "random": Workload(partial(work.trials, algorithm="random"), studies.TRIALS, "random trials"),
    "tpe": Workload(partial(work.trials, algorithm="tpe"), 200, "tpe trials"),
    "asha": Workload(partial(work.trials, algorithm="random", early_stopping="asha"), studies.TRIALS, "asha trials"),
    "rounds": Workload(work.rounds, 200, "rounds"),
    "clients": Workload(work.clients, 100, "clients a round"),
    "model": Workload(work.model, 45, "MB of model, served", is_served=True, memory=FACTOR),
    "items": Workload(work.items, 1000, "items"),
    "versions": Workload(work.versions, 200, "versions"),
    "weights": Workload(work.weights, 100, "MB of weights, served", is_served=True, memory=FACTOR),
    "rows": Workload(work.rows, cluster_work.ROWS, "rows", memory=FACTOR),
    "edges": Workload(work.edges, 3_000_000, "edges", memory=FACTOR),
}


def measure(names: list[str] | None = None) -> Iterator[Row]:
    for name in names or WORKLOADS:
        workload = WORKLOADS[name]
        sizes = workload.size, FACTOR * workload.size
        (few, little), (many, much) = _medians(name, sizes)
        where, against = f"{sizes[1]:,} {workload.of}", f"{sizes[0]:,}"
        for unit, seconds in many.items():
            yield Row(f"{where}: {unit}", "µs", 1e6 * seconds, against, 1e6 * few[unit], at_most=LEVEL)
        yield Row(f"{where}: peak memory", "MB", much, against, little, at_most=workload.memory)


def _medians(name: str, sizes: tuple[int, int]) -> Iterator[tuple[dict[str, float], float]]:
    """A short run is at the mercy of the machine, so it is repeated, with the sizes taking turns."""
    turns, until = [], time.monotonic() + REPEAT_SECONDS
    while len(turns) < MOST_TURNS and time.monotonic() < until:
        turns.append([run_json(sys.executable, "-m", __spec__.name, "--probe", name, size) for size in sizes])
    for runs in zip(*turns, strict=True):
        seconds, peaks = zip(*runs, strict=True)
        yield {unit: median(each[unit] for each in seconds) for unit in seconds[0]}, median(peaks)


def probe(workload: Workload, size: int) -> tuple[dict[str, float], float]:
    """The processor's seconds for each unit of work, and the peak megabytes, of all the processes together."""
    seconds: dict[str, float] = {}
    with workspace(is_served=workload.is_served) as (ws, servers), Path(os.devnull).open("w") as nowhere:
        others, started = servers, 0.0
        with redirect_stdout(nowhere):
            for unit, count in workload.stages(ws, size):
                if count:
                    seconds[unit] = (cpu_seconds(others) - started) / count
                others = servers + [shard.pid for cluster in clusters(ws) for shard in cluster.shards()]
                started = cpu_seconds(others)
        return seconds, sum(map(peak_bytes, [os.getpid(), *others])) / 1e6


@contextmanager
def workspace(*, is_served: bool) -> Iterator[tuple[covey.Workspace, list[int]]]:
    """With its server's process id, if it has one. The command line's functions find it too."""
    with tempfile.TemporaryDirectory() as folder, Server(Path(folder)) if is_served else nullcontext() as server:
        os.environ.update(server.location if server else {"COVEY_URL": folder})
        with covey.connect() as ws:
            try:
                yield ws, [server.process.pid] if server else []
            finally:
                for cluster in clusters(ws):
                    cluster.stop()


def cpu_seconds(others: list[int]) -> float:
    return time.process_time() + sum(sum(psutil.Process(pid).cpu_times()[:2]) for pid in others)


def clusters(ws: covey.Workspace) -> list[covey.Cluster]:
    return [ws.cluster(run.name) for run in ws.runs() if run.kind == "cluster"]


def peak_bytes(pid: int) -> int:
    return 1024 * int(re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{pid}/status").read_text())[0])


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["--probe", name, size]:
            print(json.dumps(probe(WORKLOADS[name], int(size))))
        case names:
            show(measure(names))
