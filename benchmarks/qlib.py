"""`create_task` and `run_task` in a folder workspace, beside Qlib's own on MongoDB. Qlib takes minutes."""

import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from types import ModuleType
from typing import Any

from benchmarks.harness import ROOT, Row, run_json, show

TASKS = 10_000


def measure(count: int = TASKS) -> Iterator[Row]:
    subprocess.run([ROOT / ".ci" / "install-qlib"], check=True)
    python = ROOT / ".venv-qlib" / "bin" / "python"
    seconds = run_json(python, "-m", "benchmarks.qlib", "compare", count, isolated=True)
    for call, ours in seconds["covey"].items():
        rates = count / ours, count / seconds["qlib"][call]
        yield Row(f"`{call}`, {count:,} tasks", "a second", rates[0], "Qlib on MongoDB", rates[1], at_least=50)


def compare(count: int) -> dict[str, dict[str, float]]:
    from benchmarks.mongodb import qlib_on_mongodb
    from covey.compat import qlib as ours
    from covey.compat.qlib import connection

    def turn() -> dict[str, float]:
        with tempfile.TemporaryDirectory() as folder:
            connection.configure(folder)  # `install` would replace Qlib's
            with connection.workspace() as ws:
                ws.runs()  # creates the database, as starting MongoDB does
                return timed(ours, count)

    # Qlib's minutes even out the machine's slow spells, and Covey's seconds would not.
    turns = [turn(), turn()]
    with qlib_on_mongodb() as theirs:
        qlib = timed(theirs, count)
    turns += [turn(), turn()]
    return {"covey": {call: statistics.mean(each[call] for each in turns) for call in qlib}, "qlib": qlib}


def timed(module: ModuleType, count: int) -> dict[str, float]:
    manager, definitions = module.TaskManager("rolling"), [definition(number) for number in range(count)]
    started = time.perf_counter()
    manager.create_task(definitions)
    created = time.perf_counter()
    module.run_task(lambda task: task["model"]["kwargs"]["seed"], "rolling")
    ended = time.perf_counter()
    assert sorted(task["res"] for task in manager.query({"status": "done"})) == list(range(count))
    return {"create_task": created - started, "run_task": ended - created}


def definition(number: int) -> dict[str, Any]:
    """Shaped like one of `RollingGen`'s."""
    import pandas as pd

    days = [pd.Timestamp("2008-01-01") + pd.Timedelta(days=number % 500 + offset) for offset in (0, 999, 1000, 1020)]
    return {
        "model": {"class": "LGBModel", "module_path": "qlib.contrib.model.gbdt", "kwargs": {"seed": number}},
        "dataset": {
            "class": "DatasetH",
            "module_path": "qlib.data.dataset",
            "kwargs": {"handler": "Alpha158", "segments": {"train": tuple(days[:2]), "test": tuple(days[2:])}},
        },
    }


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["compare", count]:
            print(json.dumps(compare(int(count))))
        case counts:
            show(measure(*map(int, counts)))
