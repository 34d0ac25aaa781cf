"""A study: its best trial, its charts and its trials."""

import shlex
from contextlib import suppress
from pathlib import Path

from covey.core.operations import Transaction
from covey.core.runs import Run, Status
from covey.dashboard import tables
from covey.dashboard.pages import study_cards
from covey.dashboard.visit import Context, Visit
from covey.errors import Invalid
from covey.studies.ops import revise as revise_ops
from covey.studies.ops import views
from covey.studies.ops.state import State
from covey.studies.records import TrialRecord
from covey.studies.workers.recipe import Recipe, fields_for

LEADERS = 20


def read(tx: Transaction, run: Run, status: Status, visit: Visit) -> Context:
    study = State(tx, run)
    leaders = views.leaders(study, LEADERS)
    best = next(iter(leaders.values()), None)
    cards = study_cards.read(study, leaders, visit)
    marks = {"best": [best.number] if best else [], "front": cards["front"]}
    return {
        "spec": study.spec,
        "best": best,
        "command": best and _command(study, best),
        **cards,
        **tables.read(tx, run, status, visit, marks, [f"params.{name}" for name in cards["featured"]]),
    }


def about_trial(tx: Transaction, run: Run, task: int) -> Context:
    study = State(tx, run)
    trial = views.trial_of(study, task)
    return {"trial": trial, "command": _command(study, trial)}


def _command(study: State, trial: TrialRecord) -> str | None:
    """A page cannot make a fresh folder, so a command that may name one is left to `covey reproduce`."""
    spec = revise_ops.spec_of(study, trial.revision)
    if spec.command is None:
        return None
    recipe = Recipe(spec, study.spec.launcher)
    if recipe.arguments_suffice(trial) and not recipe.takes_folder and not recipe.takes_number:
        with suppress(Invalid):  # then the trial failed, and its error says why
            return shlex.join(recipe.arguments(fields_for(trial.number, trial.params, Path(), trial.seed)))
    return shlex.join(["covey", "reproduce", study.run.name, str(trial.number)])
