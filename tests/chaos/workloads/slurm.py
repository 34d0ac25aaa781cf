"""Two workers that run a pool's commands on a real Slurm, and adopt each other's jobs."""

from functools import partial
from pathlib import Path

from tests.chaos.records import until_wound_down
from tests.chaos.workloads import pool
from tests.chaos.workloads.common import toil

RUN = "slurm"


def equip(site):
    site.add_slurm()


def create(ws):
    pool.submit(ws, RUN, 1, {"by": "command"})


def clients(has_server):
    return {submitter: 1, commander: 2}


def submitter(ws, number):
    for _ in until_wound_down():
        pool.top_up(ws, RUN, 2, {"by": "command"})
        toil(0.5)


def commander(ws, number):
    on = {"name": "slurm", "status_interval": 1, "workdir": str(Path.cwd().with_name("shared"))}
    on["setup"] = 'export SUBMITTED=$(date -r "$folder/submitted" +%s.%N)'  # the batch script has set `folder`
    pool.commander(ws, number, RUN, processes=2, on=on)


PRODUCERS = [submitter]
finish, check = partial(pool.finish, run=RUN), partial(pool.check, run=RUN)
