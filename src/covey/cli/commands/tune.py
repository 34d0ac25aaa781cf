"""`covey tune` and `covey agent`."""

import os
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

import covey
from covey.cli.app import Topic, command
from covey.cli.commands.unattended import Unattended, check_for_slurm, leave_study_to_slurm
from covey.cli.options import On, Plain, parse_launcher
from covey.cli.terminal import FAILED, printable, say
from covey.wording.words import amount, assignments, brief

if TYPE_CHECKING:
    from covey.studies.records import TrialRecord
    from covey.studies.study import Study
    from covey.studies.workers.blueprint import Blueprint

Parallel = Annotated[int | None, typer.Option(metavar="N", min=1, help="Trials at once, in place of the spec's.")]

SHOWN_OF_FRONT = 20
LEAST_SHARE = 0.005  # less would be printed as 0%


@command(Topic.STUDIES)
def tune(
    spec: Annotated[Path, typer.Argument(metavar="SPEC", help="A study file, or a Katib Experiment.")],
    name: Annotated[str | None, typer.Option("--name", metavar="NAME", help="In place of the spec's.")] = None,
    parallel: Parallel = None,
    max_trials: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The total budget. A larger one extends the study.")
    ] = None,
    on: On = None,
    revise: Annotated[
        bool, typer.Option("--revise", help="Go on with a spec that has changed, and keep the trials.")
    ] = False,
    detach: Annotated[bool, typer.Option("--detach", help="Only create the study; `covey agent` runs it.")] = False,
    unattended: Unattended = False,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Print the spec and the first commands.")] = False,
    check: Annotated[
        Path | None, typer.Option(metavar="LOG", help="Print what would be read from this output of the command.")
    ] = None,
    plain: Plain = False,
) -> None:
    """Search for the best hyperparameters.

    Run it again, or on more machines, to carry on with the same study.
    """
    from covey.studies.spec_files import load_spec

    if detach and unattended:
        raise covey.Invalid("--detach leaves the study to `covey agent`, and --unattended to a Slurm job; give one")
    fields, launcher = load_spec(spec), parse_launcher(on)
    name = name if name is not None else fields.get("name", spec.stem)
    if max_trials is not None:
        fields["max_trials"] = max_trials
    # Otherwise these two are for this process alone.
    blueprint = _blueprint(name, fields, parallel, launcher) if detach or dry_run else _blueprint(name, fields)
    if check is not None:
        _check(blueprint, check)
        return
    if dry_run:
        _point_out_unused(blueprint)
        _rehearse(blueprint)
        return
    with covey.connect() as ws:
        study = ws.study(name)
        settings = check_for_slurm(study, blueprint.spec.launcher, launcher) if unattended else None
        study._declare_for_tuning(blueprint, parallel=parallel, on=launcher, detach=detach, revise=revise)
        _point_out_unused(blueprint)
        if detach:
            say(f"{name} is waiting for `covey agent`; to follow it: covey status {shlex.quote(name)} --watch")
        elif settings is None or not leave_study_to_slurm(study, parallel, launcher, settings):
            _drive(study, parallel, on, plain=plain)


@command(Topic.STUDIES)
def agent(
    on: On = None,
    parallel: Parallel = None,
    until: Annotated[
        Literal["stopped", "done"], typer.Option(help="Go on until it is interrupted, or until no study has work.")
    ] = "stopped",
) -> None:
    """Run the trials of detached studies."""
    with covey.connect() as ws:
        ws.agent(on=parse_launcher(on), parallel=parallel, until=until)


def _blueprint(name: str, fields: dict[str, Any], parallel: int | None = None, on: Any = None) -> "Blueprint":
    from covey.launchers.settings import choose
    from covey.studies.workers.blueprint import Blueprint

    blueprint = Blueprint.of(name, fields)
    if parallel is None and on is None:
        return blueprint
    spec = blueprint.spec
    changes = {"parallel": parallel or spec.parallel, "launcher": choose(spec.launcher, on)}
    return Blueprint.of(name, fields | changes)


def _point_out_unused(blueprint: "Blueprint") -> None:
    for name in blueprint.unused:
        say(printable(f"the command has no {{{name}}}, so that parameter never reaches it"))


def _rehearse(blueprint: "Blueprint") -> None:
    """The output is itself a study file, with the first trials as comments."""
    from ruamel.yaml import YAML

    yaml = YAML(typ="safe", pure=True)
    yaml.sort_base_mapping_type_on_output = False  # type: ignore[assignment]
    yaml.width = 120
    fields = blueprint.spec.to_mapping()
    if (folder := _from_here(fields.pop("folder", None))) != Path():
        fields["folder"] = str(folder)
    yaml.dump(fields, sys.stdout)
    first = [shlex.join(arguments) for arguments in blueprint.first_commands(3)]
    print("\n# The first trials:")
    for line in first or [assignments(trial.params) for trial in blueprint.first_trials(3)]:
        print(f"#   {printable(line)}")


def _check(blueprint: "Blueprint", log: Path) -> None:
    from covey.studies.workers.checking import check_log

    found = check_log(blueprint.spec, log)
    for name, curve in found.curves.items():
        print(f"{printable(name)}: {amount(len(curve), 'report')}")
        for step, value in curve:
            print(f"  step {step}: {value}")
    print(printable(f"other names: {', '.join(found.other_names) or 'none'}"))
    for notice in found.notices:
        print(printable(f"notice: {notice.text}"))
    if found.failure:
        say(printable(f"a trial with this output would fail: {found.failure}"))
        raise typer.Exit(FAILED)


def _drive(study: "Study", parallel: int | None, on: str | None, *, plain: bool) -> None:
    from covey.cli.display.live import showing_run

    name = shlex.quote(study.name)
    if kept := study.status().finished:
        say(f"resuming {name}: kept {amount(kept, 'finished trial')}")
    try:
        with showing_run(study, plain=plain):
            status = study.tune(parallel=parallel, on=parse_launcher(on))
    except KeyboardInterrupt:
        say(f"interrupted; the same command carries on with {name}")
        raise
    say(printable(f"{name} {status.state}: {status.reason}"))
    _print_best(study, [objective["metric"] for objective in status.details["objectives"]], on)
    if status.state == "stopped":
        say(f"to carry on: covey resume {name}, and this command again")
    elif status.state == "failed":
        if failed := study.trials("failed"):
            last = failed[-1]
            say(f"\ntrial {last.number} failed: {last.error}\n\nits whole log: covey logs {name} {last.number}")
        raise typer.Exit(FAILED)


def _print_best(study: "Study", objectives: list[str], on: str | None) -> None:
    if len(objectives) > 1 and (front := study.pareto()):
        print(f"Pareto front: {amount(len(front), 'trial')}")
        for trial in front[:SHOWN_OF_FRONT]:
            print(f"  trial {trial.number}: {_summary(trial, objectives)}")
    best = study.best()
    if best is None:
        return
    print(f"best: trial {best.number}, {_summary(best, objectives)}")
    if code := study.status().details.get("best_code"):
        print(f"its code: {code}; other trials ran other code")
    if shares := study.importance():
        print(f"what mattered: {_largest(shares)}")
    if study._spec_of(best).command is not None:
        print(f"to reproduce it:\n  {printable(_reproducing_command(study, best, on), keep=chr(10))}")


def _largest(shares: dict[str, float]) -> str:
    shown = [f"{brief(name)} {share:.0%}" for name, share in shares.items() if share >= LEAST_SHARE]
    rest = "; little or nothing showed of the others" if len(shown) < len(shares) else ""
    return ", ".join(shown) + rest if shown else "no parameter's effect stands out from the noise yet"


def _reproducing_command(study: "Study", trial: "TrialRecord", on: str | None) -> str:
    """The script's own where that is enough, since it needs no Covey."""
    from covey.launchers.settings import choose
    from covey.studies.workers.recipe import Recipe

    spec, saved = study._spec_of(trial), study.checkpoint(trial.number)
    recipe = Recipe(spec, choose(spec.launcher, parse_launcher(on)))
    # A script that left files there without being given the folder has read $COVEY_CHECKPOINT_DIR.
    reads_variable = not recipe.takes_folder and isinstance(saved, Path) and any(saved.glob("*"))
    if recipe.arguments_suffice(trial) and not reads_variable:
        folder = _from_here(study._folder)
        prefix = "" if folder == Path() else f"cd {shlex.quote(str(folder))} && "
        return prefix + shlex.join(study.command(trial.number) or [])
    options = [f"--{name}={value}" for name, value in (("on", on), ("url", os.environ.get("COVEY_URL"))) if value]
    return shlex.join(["covey", "reproduce", study.name, str(trial.number), *options])


def _from_here(folder: str | None) -> Path:
    path = Path(folder or ".").resolve()
    return path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path


def _summary(trial: "TrialRecord", objectives: list[str]) -> str:
    names = sorted(trial.metrics, key=lambda name: name not in objectives)
    metrics = " ".join(f"{brief(name)}={trial.metrics[name]:.6g}" for name in names)
    return f"{metrics} with " + " ".join(printable(f"{name}={value}") for name, value in trial.params.items())
