"""Checks a spec against this machine, and drives a study with the command or function that its spec names."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

from covey.client.session import Session
from covey.client.user_code import load_work
from covey.core.extras import require
from covey.errors import Invalid
from covey.launchers.registry import launcher_for
from covey.launchers.settings import choose
from covey.pools.workers.code_watch import CodeWatch
from covey.pools.workers.source import Source
from covey.studies.algorithms.base import Algorithm
from covey.studies.ops import code as code_ops
from covey.studies.rules import Parallelism
from covey.studies.spec import Spec
from covey.studies.workers.asker import Asker
from covey.studies.workers.blueprint import placeholders
from covey.studies.workers.function import TrialRoutine, run_trials
from covey.studies.workers.recipe import Recipe, fields_for

On: TypeAlias = str | Mapping[str, Any] | None


def require_work(spec: Spec) -> None:
    if spec.command is None and spec.function is None:
        raise Invalid("the spec has neither a `command` nor a `function` to run; from Python, use study.optimize(fn)")


def check_runnable(session: Session, spec: Spec, algorithm: Algorithm, folder: Path, on: On, parallel: int) -> None:
    """Raises `Invalid` if this machine plainly cannot run the spec's trials, so that none is spent on finding out."""
    require_work(spec)
    settings = choose(spec.launcher, on)
    if spec.function is not None:
        if settings["name"] != "local":
            raise Invalid(
                f"a function runs on its driver's machine; to use {settings['name']}, give a `command`, or detach the "
                f"study on a server (`covey serve`) and run `covey launch --on {settings['name']} -n N -- covey agent`"
            )
        load_work(spec.function, "the trial", str(folder))
        return
    recipe = Recipe(spec, settings)
    recipe.check(placeholders(spec, algorithm), parallel)
    if recipe.collect.tensorboard:
        require("tensorboard", "tensorboard", "collect.tensorboard")
    sample = dict.fromkeys(placeholders(spec, algorithm), 1) | spec.space.build(lambda _, each: each.from_unit(0.5))
    launcher = launcher_for(session, settings)
    fields = fields_for(0, sample, (launcher.workdir or session.backend.scratch) / "trial")
    launcher.check(recipe.arguments(fields), str(folder))
    if path := recipe.metrics_path(fields, folder):
        launcher.require_shared(path, "collecting metrics from files")


def drive(asker: Asker, folder: Path, on: On, parallelism: Parallelism) -> None:
    """Run trials until the study is over or stopped. A revision may change a command for a function, or back."""
    was_function = None
    while (is_function := (spec := asker.replica.next_spec).function is not None) != was_function:
        require_work(spec)
        _drive_alike(asker, spec, folder, choose(spec.launcher, on), parallelism)
        if not asker.refresh() or asker.replica.is_over:
            return
        was_function = is_function
    require_work(spec)


def _drive_alike(asker: Asker, spec: Spec, folder: Path, launcher: dict[str, Any], parallelism: Parallelism) -> None:
    def seats() -> int:
        return parallelism.now(asker.spec) if asker.refresh() and not asker.replica.is_over else 0

    watch = CodeWatch(asker.session, asker.name, code_ops.compare)
    with watch.over(source_of(spec, folder)):
        if spec.function is None:
            from covey.studies.workers.command import StudyPlan

            StudyPlan(asker, launcher, parallelism, folder, watch).work()
        else:
            routine = TrialRoutine(asker.name, None, asker.given, str(folder))
            run_trials(asker.session, routine, launcher, seats, echo=False)


def source_of(spec: Spec, folder: Path) -> Source:
    if spec.function is not None:
        return Source.of_function(spec.function, str(folder))
    return Recipe(spec, spec.launcher).source(folder)
