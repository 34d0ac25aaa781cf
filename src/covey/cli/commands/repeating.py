"""`covey reproduce`, `confirm` and `checkpoint`, which go back to a study's trials."""

import math
import shlex
import shutil
from pathlib import Path
from typing import Annotated, Any

import typer

import covey
from covey.cli import runs
from covey.cli.app import Topic, command
from covey.cli.options import On, StudyName, parse_launcher
from covey.cli.terminal import FAILED, copy_log, printable, say
from covey.wording.words import assignments

Number = Annotated[
    int | None, typer.Argument(metavar="[NUMBER]", min=0, max=2**63 - 1, help="A trial's number; by default the best.")
]


@command(Topic.STUDIES)
def reproduce(name: StudyName, number: Number = None, on: On = None) -> None:
    """Run a trial again in a fresh folder, and compare its value."""
    from covey.studies import reproduction

    with runs.opened(name, "study") as study:
        again = reproduction.reproduce(study, study._trial_or_best(number), parse_launcher(on), copy_log)
    if again.error:
        say(f"trial {again.number} failed this time: {again.error}\nits files are in {again.folder}")
        raise typer.Exit(FAILED)
    print(f"trial {again.number} {'is reproduced' if again.same else 'differs' if again.expected else 'ran'}")
    for metric, value in again.got.items():
        print(printable(f"  {metric}: {value} now, {again.expected.get(metric, 'no value')} in the study"))
    print(printable(f"its files are in {again.folder}"))
    if again.expected and not again.same:
        say("if the script and its data are unchanged, then it is not deterministic; does it seed all its generators?")


@command(Topic.STUDIES)
def checkpoint(
    name: StudyName,
    number: Number = None,
    output: Annotated[Path | None, typer.Option("--output", "-o", metavar="PATH", help="Copy it there.")] = None,
) -> None:
    """Say where a trial's checkpoint is, or copy it."""
    with runs.opened(name, "study") as study:
        trial = study._trial_or_best(number)
        number, saved = trial.number, study.checkpoint(trial.number)
        is_folder = isinstance(saved, Path) and study._spec_of(trial).command is not None
    if saved is None:
        raise covey.NotFound(f"trial {number} saved no checkpoint")
    if is_folder and not saved.is_dir():
        raise covey.NotFound(f"trial {number} has no checkpoint on this machine; where it ran, look for {saved}")
    if is_folder and not any(saved.iterdir()):
        raise covey.NotFound(f"trial {number} saved nothing in {saved}; a command finds that as {{checkpoint_dir}}")
    if output:
        form = _copy(saved, output, is_folder=is_folder)
        say(printable(f"copied the checkpoint of trial {number} to {output}{form}"))
    elif is_folder:
        print(printable(str(saved)))
    else:
        print(printable(f"in the workspace: covey.connect().study({name!r}).checkpoint({number})"))
        say(f"to write it to a file: covey checkpoint {shlex.quote(name)} {number} --output PATH")


def _copy(saved: Any, output: Path, *, is_folder: bool) -> str:
    """Never over anything. Returns how to open it, if that is not plain."""
    import pickle

    try:
        if not is_folder:
            data = saved if isinstance(saved, bytes) else pickle.dumps(saved)
            with output.open("xb") as file:
                file.write(data)
            return "" if data is saved else ", as a pickle"
        if output.resolve().is_relative_to(saved.resolve()):
            raise covey.Invalid(f"{output} lies within the checkpoint itself; give another --output")
        shutil.copytree(saved, output, symlinks=True, dirs_exist_ok=output.is_dir() and not any(output.iterdir()))
    except FileExistsError:
        raise covey.Invalid(f"{output} exists already; give another --output") from None
    except OSError as error:
        raise covey.Invalid(f"cannot write {output}: {error.strerror or error}") from None
    return ""


@command(Topic.STUDIES)
def confirm(
    name: StudyName,
    top: Annotated[int, typer.Option(metavar="N", min=1, help="How many of the best settings to run again.")] = 5,
    repeats: Annotated[int, typer.Option(metavar="N", min=1, help="How many fresh seeds, in all.")] = 3,
    parallel: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Repeats at once, in place of the spec's.")
    ] = None,
    on: On = None,
) -> None:
    """Run the best settings again on fresh seeds, and say whether the winner is real.

    With more repeats, or after an interruption, it runs only those that are missing.
    """
    with runs.opened(name, "study") as study:
        try:
            check = study.confirm(top=top, repeats=repeats, parallel=parallel, on=parse_launcher(on))
        except KeyboardInterrupt:
            say(f"interrupted; the same command carries on with {shlex.quote(name)}")
            raise
        metric = study._spec().objective[0].metric
        for row in check.rows:
            interval = f"{row.low:.4g} to {row.high:.4g}" if math.isfinite(row.low) else "no interval"
            params = assignments(study.trial(row.number).params)
            print(printable(f"trial {row.number}: mean {metric}={row.mean:.6g} ({interval}) with {params}"))
    print(printable(f"{'clear' if check.clear else 'not clear'}: {check.reason}"))
    if check.winner is None:
        raise typer.Exit(FAILED)
