"""Coverage-guided fuzzing of Covey's own parsers, each in a process with limited memory.

What it learns stays in `.fuzz/`, and so does each input that breaks a target. Add that to `test_replay.py`.

atheris leaks the result of each comparison of arrays, so `chunks` reaches the limit after some 100,000 inputs. Give it
three minutes at a time: the next run goes on from what the last has learnt.
"""

import argparse
import logging
import random
import resource
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import atheris
import psutil

with atheris.instrument_imports(include=["covey"]):
    from tests.fuzz.targets import TARGETS

    # These are loaded on first use otherwise, and so without coverage.
    for lazy in (
        "values.pandas_kinds",
        "cli.taskfiles.yaml_files",
        "compat.katib.experiment",
        "compat.katib.study_config",
    ):
        __import__(f"covey.{lazy}")

from tests.fuzz.mutating import OPENERS, graft
from tests.fuzz.seeds import SEEDS

HOME = Path(".fuzz")
SPARE_MEMORY = 512 << 20  # beyond what the libraries take
SECONDS_AN_INPUT = 20


def fuzz(name, seconds):
    """Never returns: libFuzzer ends the process."""
    logging.disable(logging.WARNING)
    corpus = HOME / name
    corpus.mkdir(parents=True, exist_ok=True)
    tempfile.tempdir = str(HOME.absolute())  # since nothing is cleared away when libFuzzer ends the process
    for number, seed in enumerate(SEEDS[name]):
        (corpus / f"seed-{number}").write_bytes(seed)
        TARGETS[name](seed)  # so that all is imported before the memory is measured

    end = time.process_time() + seconds

    def mutate(data, largest, seed):
        if time.process_time() > end:
            signal.raise_signal(signal.SIGUSR1)  # libFuzzer's own limit is by the clock, which a busy machine wastes
        chance = random.Random(seed)
        grafted = name in OPENERS and chance.random() < 0.7 and graft(name, data, chance, atheris.Mutate)
        return grafted if grafted and len(grafted) <= largest else atheris.Mutate(data, largest)

    def attempt(data):
        try:
            TARGETS[name](data)
        except Exception:
            signal.setitimer(signal.ITIMER_REAL, 0)  # or libFuzzer's alarm may kill it before the input is saved
            raise

    cap = psutil.Process().memory_info().vms + SPARE_MEMORY
    resource.setrlimit(resource.RLIMIT_AS, (cap, cap))
    flags = [f"-timeout={SECONDS_AN_INPUT}", f"-artifact_prefix={corpus}-"]
    flags += [f"-max_len={max(map(len, SEEDS[name])) + 1000}", "-verbosity=0", "-print_final_stats=1"]
    atheris.Setup([name, str(corpus), *flags], attempt, custom_mutator=mutate)
    atheris.Fuzz()


parser = argparse.ArgumentParser(prog="python -m tests.fuzz", description=__doc__)
parser.add_argument("targets", nargs="*", metavar="TARGET", help=f"any of {', '.join(TARGETS)}; all by default")
parser.add_argument("--seconds", type=int, default=60, help="of CPU time for each target")
options = parser.parse_args()
if unknown := set(options.targets) - set(TARGETS):
    parser.error(f"the targets are {', '.join(TARGETS)}, not {', '.join(unknown)}")
if len(options.targets) == 1:
    fuzz(options.targets[0], options.seconds)
command = [sys.executable, "-m", "tests.fuzz", f"--seconds={options.seconds}"]
broken = [name for name in options.targets or TARGETS if subprocess.run([*command, name]).returncode]
sys.exit(f"broken: {', '.join(broken)}; the inputs are in {HOME}/" if broken else 0)
