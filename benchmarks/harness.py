"""What the benchmarks share: peers in environments of their own, turns, and one form of result."""

import compileall
import json
import os
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from tests.release.source import unpack_release

ROOT = Path(__file__).parent.parent
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "FLWR_TELEMETRY_ENABLED": "0", "AWS_EC2_METADATA_DISABLED": "true"}


@dataclass(frozen=True)
class Row:
    """Covey's figure against a peer's, a floor's or a fixed limit. The target is for `covey / reference`."""

    what: str
    unit: str
    covey: float
    against: str
    reference: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def ratio(self) -> float:
        return self.covey / self.reference

    @property
    def target(self) -> str:
        if self.at_least is not None:
            return f"≥ {self.at_least:.3g}, {'met' if self.ratio >= self.at_least else 'missed'}"
        if self.at_most is not None:
            return f"≤ {self.at_most:.3g}, {'met' if self.ratio <= self.at_most else 'missed'}"
        return ""


def show(rows: Iterable[Row]) -> None:
    """Print a Markdown table, each row as soon as it is measured."""
    print("| what | Covey | against | ratio | target |\n| --- | --- | --- | --- | --- |")
    for row in rows:
        ours, theirs = f"{_figure(row.covey)} {row.unit}", f"{row.against}: {_figure(row.reference)}"
        print(f"| {row.what} | {ours} | {theirs} | {row.ratio:.3g} | {row.target} |", flush=True)


def medians(*measurements: Callable[[], float], runs: int = 3) -> list[float]:
    """Take the measurements in turn, so that a slow spell of the machine hits all alike."""
    turns = [[measure() for measure in measurements] for _ in range(runs)]
    return [statistics.median(column) for column in zip(*turns, strict=True)]


def peer_python(name: str, *requirements: str) -> Path:
    """The interpreter of an environment that holds a peer. It is installed on first use, one requirement at a time."""
    environment = ROOT / f".venv-{name}"
    python, stamp = environment / "bin" / "python", environment / "requirements"
    if not stamp.exists() or stamp.read_text() != repr(requirements):
        subprocess.run([sys.executable, "-m", "venv", "--clear", environment], check=True)
        for requirement in requirements:
            subprocess.run([python, "-m", "pip", "install", "--quiet", *requirement.split()], check=True)
        stamp.write_text(repr(requirements))
    return python


@contextmanager
def first_release() -> Iterator[Path]:
    """Its source and its benchmarks, from git."""
    with tempfile.TemporaryDirectory() as tree:
        unpack_release(tree)
        for each in (tree, ROOT):  # or a side that may not store its bytecode would compile it in every process
            compileall.compile_dir(Path(each, "src"), quiet=1)
        yield Path(tree)


def run_json(*command: object, isolated: bool = False) -> Any:
    """Run a command whose last line of output is JSON. An isolated one sees only a loopback of its own (Linux)."""
    box = ["unshare", "--net", "--map-root-user", "sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
    arguments = [*(box if isolated else []), *map(str, command)]
    environment = {**os.environ, **NO_TELEMETRY}
    output = subprocess.run(arguments, check=True, stdout=subprocess.PIPE, text=True, env=environment, cwd=ROOT).stdout
    return json.loads(output.splitlines()[-1])


def _figure(value: float) -> str:
    return f"{value:,.0f}" if value >= 100 else f"{value:.3g}"
