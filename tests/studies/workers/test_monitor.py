import random
import sys

import pytest

from covey.studies.curve import Curve
from tests.studies.support import LOSS, counting, spec_with, statuses

in_a_folder = pytest.mark.backends("folder")


def follow(trial, curve):
    for step, loss in curve.items():
        trial.report(step, loss=loss)
        if trial.should_stop():
            break


def run(ws, curves, rule, **settings):
    study = ws.study("s", spec_with(**counting(len(curves)), early_stopping=rule, **settings))
    study.optimize(lambda trial: follow(trial, curves[trial.number]))
    return study


@pytest.mark.parametrize("rule", ["asha", {"name": "median", "min_trials": 1, "min_step": 1}])
def test_trials_that_report_at_different_steps_are_compared_at_equal_progress(ws, rule):
    def line(offset, stride):
        return {stride * k: 10 + offset - stride * k for k in range(1, int(3 / stride) + 1)}

    study = run(ws, [line(0, 0.75), line(-0.1, 0.25), line(0.1, 1.25)], rule)
    assert statuses(study) == ["done", "done", "stopped"]
    assert study.trial(2).reason.startswith("at step 1.25 ")
    assert study.metrics(0)["loss"] == list(line(0, 0.75).items())


@in_a_folder
def test_a_trial_is_not_ranked_against_one_whose_first_report_came_later(ws):
    assert statuses(run(ws, [{2: 1, 4: 0.5}, {1: 2, 2: 0.9}], "asha")) == ["done", "done"]


@in_a_folder
def test_trials_that_were_stopped_at_a_rung_keep_their_places_for_one_that_passes_it_later(ws):
    curves = [{1: 1, 2: 1}, {1: 5, 2: 5}, {1: 6, 2: 6}, {1.5: 2, 2: 2}]
    assert statuses(run(ws, curves, "asha")) == ["done", "stopped", "stopped", "done"]


@in_a_folder
def test_a_trial_does_not_escape_by_passing_several_rungs_between_two_looks(ws):
    study = ws.study("s", spec_with(early_stopping="asha"))
    follow(study.ask(), {1: 1, 3: 1})
    fast = study.ask()
    for step in range(1, 30):
        fast.report(step, loss=2)
    assert fast.should_stop()


@in_a_folder
def test_the_named_step_keeps_its_fraction(ws):
    study = ws.study("s", spec_with(objective={**LOSS, "step": "epoch"}))
    trial = study.ask()
    trial.report(loss=2, epoch=0.5)
    trial.report(loss=1, epoch=1.0)
    assert repr(study.metrics(0)["loss"]) == "[(0.5, 2.0), (1, 1.0)]"


def test_a_trial_that_was_stopped_as_worse_is_best_only_while_none_is_done(ws):
    study = ws.study("s", spec_with(early_stopping="asha"))
    leader, other = study.ask(), study.ask()
    follow(leader, {1: 1, 2: 3})
    follow(other, {1: 2})
    other.complete()
    assert study.best().number == other.number
    leader.complete()
    assert study.best().number == study.status().details["best"]["number"] == leader.number
    assert [trial.number for trial in study.pareto()] == [leader.number]


@in_a_folder
def test_a_trial_that_was_stopped_as_worse_does_not_reach_the_goal(ws):
    objective = {"metric": "loss", "direction": "minimize", "goal": 2}
    study = ws.study("s", spec_with(early_stopping="asha", objective=objective))
    leader, other = study.ask(), study.ask()
    follow(leader, {1: 1, 2: 3})
    follow(other, {1: 2})
    other.complete()
    leader.complete()
    assert study.status().state == "running"


@in_a_folder
def test_a_trial_that_ran_out_of_patience_may_be_the_best(ws):
    study = run(ws, [{1: 3, 2: 2}, {1: 1, 2: 1}], {"name": "patience", "patience": 1})
    assert (study.best().number, study.best().status) == (1, "stopped")


@in_a_folder
@pytest.mark.parametrize("resumes", [False, True])
def test_a_failed_attempt_leaves_no_tail(ws, resumes):
    def train(trial):
        if trial.attempt == 1:
            trial.save("epoch 1" if resumes else None)
            follow(trial, {1: 0.9, 2: 0.1, 3: 0.001})
            raise MemoryError
        follow(trial, {2: 0.7} if resumes else {1: 0.9, 2: 0.7})

    study = ws.study("s", spec_with(objective={**LOSS, "use": "best"}, max_trials=1, retries=1))
    study.optimize(train)
    assert (study.metrics(0), study.best().value) == ({"loss": [(1, 0.9), (2, 0.7)]}, 0.7)


def reports_another_name(trial):
    trial.report(1, val_loss=1)
    trial.should_stop()
    return 1


def never_asks(trial):
    trial.report(loss=2)
    trial.report(loss=1)


@in_a_folder
@pytest.mark.parametrize(
    ("train", "words"),
    [
        (reports_another_name, "no reports of the objective 'loss' (it gets only 'val_loss')"),
        (lambda trial: trial.report(loss=1), "only once, at exit"),
        (never_asks, "never calls trial.should_stop()"),
        (lambda trial: [follow(trial, {1: 2, 2: 1}) for _ in range(3)] and None, "'loss' go backwards, from 2 to 1"),
    ],
)
def test_a_doubt_about_a_functions_reports_is_said_once(ws, caplog, train, words):
    study = ws.study("s", spec_with(early_stopping="asha", max_trials=3))
    study.optimize(train)
    (notice,) = study.status().notices
    assert words in notice
    assert caplog.text.count(words) == 1


@in_a_folder
def test_a_command_that_prints_its_objective_once_is_told_so(ws):
    command = [sys.executable, "-Sc", "print('loss=1')", "{n}"]
    study = ws.study("s", spec_with(**counting(1), early_stopping="median", command=command))
    study.tune()
    assert "only once, at exit" in study.status().notices[0]


@in_a_folder
def test_there_is_no_doubt_about_one_short_trial_among_others_or_names_with_steps_of_their_own(ws):
    def train(trial):
        for epoch in range(1, 3 - trial.number):
            trial.report(100 * epoch, batch_loss=1)
            follow(trial, {epoch: 1})
        return 1

    study = ws.study("s", spec_with(early_stopping="patience", max_trials=3))
    study.optimize(train)
    assert study.status().notices == []


def test_a_spec_that_lowers_the_budget_says_so_until_it_is_raised_again(ws, caplog):
    spec = spec_with(max_trials=5)
    ws.study("s", spec).configure(max_trials=50)
    ws.study("s", spec)
    study = ws.study("s", spec)
    assert caplog.messages == [f"s: {text}" for text in study.status().notices]
    assert "lowered max_trials from 50 to 5" in caplog.text
    study.configure(max_trials=7)
    assert study.status().notices == []


def test_a_curve_knows_its_best_whatever_the_order_of_its_points():
    draw, curve, points = random.Random(0), Curve(abs), {}
    for _ in range(500):
        step = draw.randrange(40) / 4
        if draw.random() < 0.1:
            curve.drop_from(step)
            points = {earlier: value for earlier, value in points.items() if earlier < step}
        points[step] = draw.random()
        curve.put(step, points[step])
        left_out = draw.randrange(len(points))
        assert list(zip(curve.steps, curve.values, strict=True)) == sorted(points.items())
        assert curve.best(without_last=left_out) == min(curve.values[: len(points) - left_out])


@in_a_folder
@pytest.mark.parametrize("rule", ["asha", "median", "patience"])
def test_judging_a_trial_does_not_go_over_its_curve_again(ws, monkeypatch, rule):
    scored = []
    monkeypatch.setattr("covey.studies.spec.Objective.score", lambda self, value: scored.append(value) or value)
    study = ws.study("s", spec_with(early_stopping=rule, max_trials=2))
    follow(study.ask(), {step: 1 / step for step in range(1, 101)})
    assert len(scored) < 5 * 100
