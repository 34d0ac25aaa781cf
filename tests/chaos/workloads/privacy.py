"""One private federation after another, each until it has spent its budget, with a second driver that races the first.

Every driver draws its own noise, so a round that was released twice shows as two different models.
"""

import itertools
from contextlib import suppress
from functools import partial

import dp_accounting
import numpy as np

import covey
from tests.chaos import records
from tests.chaos.records import acknowledge, intend, note, until_wound_down
from tests.chaos.workloads.common import persistently, toil

RUN = "privacy"
NOISE, DELTA, ROUNDS = 4.0, 1e-5, 12


def _epsilon(rounds):
    return dp_accounting.get_epsilon_gaussian(NOISE / rounds**0.5, DELTA) if rounds else 0.0


def create(ws):
    pass


def clients(has_server):
    return {owner: 1, driver: 0 if has_server else 1}


def _current():
    return f"{RUN} {len(records.read(RUN)['ended'])}"


def owner(ws, number):
    def train(name, weights, round):
        note(RUN, "released", name=name, round=round.number - 1, model=weights["w"].tolist())
        toil(0.1)
        return covey.Update({"w": weights["w"] + 0.1}, 1)

    def evaluate(name, weights, round):
        acknowledge(RUN, name=name, round=round.number, model=weights["w"].tolist())
        return {"sum": weights["w"].sum()}

    privacy = {"clip": 1.0, "noise": NOISE, "delta": DELTA, "max_epsilon": _epsilon(ROUNDS + 0.5)}
    for _ in until_wound_down():
        name = _current()
        code = {"simulate": lambda index: partial(train, name), "evaluate": partial(evaluate, name)}  # noqa: B023
        with suppress(covey.Conflict):  # one that was restored cannot go on
            persistently(partial(ws.federation(name).run, {"w": np.zeros(2)}, 100, 2, privacy=privacy, **code))
        if persistently(ws.federation(name).status).state != "running":
            intend(RUN, "ended")


def driver(ws, number):
    for _ in until_wound_down():
        with suppress(covey.Timeout, covey.Unavailable):
            ws.federation(_current()).wait(timeout=2)
        toil(0.1)


PRODUCERS = [owner, driver]


def finish(ws, timeout):
    pass


def check(ws, notes):
    runs = {run.name: run for run in ws.runs() if run.name.startswith(RUN)}
    restores, models = records.read(records.RESTORES)["restored"], {}
    for name, run in runs.items():
        rounds, stored = ws.federation(name).rounds(), list(_models(ws.federation(name)))
        models |= {(name, number): model for number, model in enumerate(stored)}
        released = len(stored) - 1  # a restore may have ended the run while its last model was being evaluated
        shown = [each.epsilon for each in rounds] + [run.details["epsilon"]]
        if not np.allclose(shown, [_epsilon(count) for count in [*range(1, len(rounds) + 1), released]]):
            yield f"lost: the ε of {name!r} does not count each of its rounds"
        if released > ROUNDS:
            yield f"twice: {name!r} released {released} rounds, on a budget for {ROUNDS}"
        if len(rounds) < ROUNDS and not any(run.created < each.at for each in restores):
            yield f"stuck: {name!r} is {run.state} after {len(rounds)} rounds: {run.reason}"
    for each in notes["released"] + notes["acknowledged"]:
        if models.get((each.name, each.round)) != each.model:
            yield f"twice: round {each.round} of {each.name!r} was released with a model that is not the stored one"
        elif any(runs[each.name].created < restore.at < each.since for restore in restores):
            yield f"twice: {each.name!r} went on after a restore had forgotten what it spent"


def _models(federation):
    with suppress(covey.NotFound):
        for number in itertools.count():
            yield federation.weights(number)["w"].tolist()
