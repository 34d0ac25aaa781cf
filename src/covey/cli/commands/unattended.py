"""What `--unattended` does, and the two hidden commands that jobs run."""

import shlex
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import covey
from covey.cli.app import Topic, command
from covey.cli.terminal import printable, say

if TYPE_CHECKING:
    from covey.pools.task_run import TaskRun
    from covey.unattended.order import Tune, Work

Unattended = Annotated[
    bool, typer.Option("--unattended", help="Return at once, and leave the rest to a small job on Slurm.")
]


def check_for_slurm(run: "TaskRun", stored: Mapping[str, Any], on: str | dict[str, Any] | None) -> dict[str, Any]:
    """Returns the launcher's settings. Raises, before anything is created, if no job could drive the run."""
    from covey.launchers.registry import launcher_for
    from covey.launchers.settings import choose
    from covey.unattended.submit import check

    launcher = launcher_for(run._session, choose({"name": "local", **stored}, on))
    check(run._session, launcher.name)
    return launcher.settings


def leave_study_to_slurm(
    study: "covey.Study", parallel: int | None, on: str | dict[str, Any] | None, settings: dict[str, Any]
) -> bool:
    """Returns False if the study is over, and needs no job."""
    from covey.unattended.order import Tune

    study._reopen()
    if is_running := study.status().state == "running":
        _submit(study, Tune(parallel, on), settings)
    return is_running


def leave_pool_to_slurm(
    pool: "covey.Pool",
    function: str | None,
    words: str | list[str] | None,
    on: str | dict[str, Any] | None,
    processes: int,
    fresh: bool,
    options: dict[str, Any],
) -> None:
    from covey.pools import filters
    from covey.pools.workers.templates import Template
    from covey.unattended.order import Work

    settings, status = check_for_slurm(pool, {}, on), pool.status()
    filters.prepare(options["where"])
    if words is not None:
        Template(words)
    if status.state == "running" or (options["until"] == "stopped" and status.state != "stopped"):
        _submit(pool, Work(function, words, processes, fresh, options), settings)
    else:
        say(printable(f"{pool.name} {status.state}: {status.reason}; no job is needed"))


def _submit(run: "TaskRun", task: "Tune | Work", launcher: dict[str, Any]) -> None:
    from covey.unattended.order import Order
    from covey.unattended.submit import submit

    session = run._session
    line, job, is_new = submit(session, Order(run.name, task, launcher, str(Path.cwd()), session.allow_pickle))
    name, number = shlex.quote(run.name), f" {job.id}" if job else ""
    say(f"Slurm job{number} {'will drive' if is_new else 'already drives'} {name}, and logs to {line.log}")
    say(f"to follow it: covey status {name} --watch; to end it: covey stop {name}")


@command(Topic.STUDIES, hidden=True)
def attend(folder: Annotated[Path, typer.Argument(metavar="FOLDER")]) -> None:
    """What the job of `--unattended` runs."""
    from covey.unattended.job import Attendant

    Attendant(folder).attend()


@command(Topic.POOLS, hidden=True)
def work_as_job() -> None:
    """What a job runs that works on an engine with a function."""
    from covey.pools.workers import engine_job

    engine_job.main(lambda allow_pickle: covey.connect(allow_pickle=allow_pickle)._session)
