"""A study whose spec changes: what is kept, who follows, and what algorithms make of the old trials."""

import sys
from concurrent.futures import ThreadPoolExecutor

import optuna
import pytest

import covey
from covey.studies.parameters import identity
from tests.studies.support import LOSS, PLANE, bowl, counting, spec_with, statuses
from tests.support.waiting import eventually

folder_only = pytest.mark.backends("folder")


def span(low, high, **more):
    return {"type": "float", "low": low, "high": high, **more}


def by_n(trial):
    return trial.params["n"]


def test_a_widened_grid_keeps_its_trials_and_runs_only_its_new_points(ws):
    def train(trial):
        trial.report(1, loss=trial.params["n"])
        trial.save(trial.number)

    study = ws.study("s", spec_with(**counting(3)))
    study.optimize(train)
    with pytest.raises(covey.Conflict, match=r"parameters\.n\.high was 2 and is now 4.*--revise"):
        ws.study("s", spec_with(**counting(5)))
    for _ in range(2):
        ws.study("s", spec_with(**counting(5)), revise=True)
    assert (study.status().finished, study.status().total) == (3, 5)
    assert study.optimize(train).reason == "the space is exhausted after 5 trials"
    assert [(by_n(each), each.revision) for each in study.trials()] == [(0, 1), (1, 1), (2, 1), (3, 2), (4, 2)]
    assert (study.metrics(1), study.checkpoint(1)) == ({"loss": [(1, 1.0)]}, 1)
    first, second = study.revisions()
    assert (first.number, first.changes, second.number) == (1, [], 2)
    assert second.changes == ["parameters.n.high was 2 and is now 4"]
    assert first.created <= second.created


@folder_only
def test_a_grid_that_moves_or_becomes_float_repeats_nothing(ws):
    study = ws.study("s", spec_with(**counting(4)))
    study.optimize(by_n)
    ws.study("s", spec_with(parameters={"n": span(2, 5, step=1)}, algorithm="grid"), revise=True)
    assert study.status().total == 6
    study.optimize(by_n)
    assert list(map(by_n, study.trials())) == [0, 1, 2, 3, 4, 5]


@folder_only
@pytest.mark.parametrize("change", [{"direction": "maximize"}, {"metric": "error"}, {"use": "best"}])
def test_the_objective_cannot_be_revised(ws, change):
    ws.study("s", spec_with())
    with pytest.raises(covey.Conflict, match=r"Not even `--revise`.*--name"):
        ws.study("s", spec_with(objective=LOSS | change), revise=True)


@folder_only
def test_a_revision_drops_what_it_leaves_out_but_for_the_algorithm_and_the_seed(ws):
    study = ws.study("s", spec_with(early_stopping="median", seed=3))
    ws.study("s", {"objective": LOSS, "parameters": PLANE}, revise=True)
    assert study.revisions()[-1].changes == ['early_stopping was {"name": "median"} and is now not set']
    assert (study.spec()["algorithm"], study.spec()["seed"]) == ({"name": "random"}, 3)


def test_an_earlier_spec_joins_and_says_so_and_only_a_revision_goes_back(ws, caplog):
    old = spec_with(**counting(2), max_trials=2)
    ws.study("s", old)
    ws.study("s", spec_with(**counting(4), max_trials=9), revise=True)
    study = ws.study("s", old)
    assert "this spec is revision 1 of study 's', which is at revision 2" in caplog.text
    assert study.optimize(by_n).finished == 4
    assert len(study.revisions()) == 2
    assert len(ws.study("s", old, revise=True).revisions()) == 3


@folder_only
def test_a_driver_pauses_at_a_revision_to_an_object_that_it_lacks_and_the_reviser_goes_on(connect):
    spec = spec_with(parameters=PLANE, algorithm="random", max_trials=3)
    study, other = connect().study("s", spec), connect()
    study.ask().complete(1)
    revised = other.study("s", spec | {"algorithm": optuna.samplers.RandomSampler()}, revise=True)
    with pytest.raises(covey.Timeout, match=r"paused.*RandomSampler"):
        study.ask(timeout=0.05)
    assert "RandomSampler" in study.status().reason
    assert revised.optimize(bowl).state == "done"
    assert study.ask(timeout=5) is None


def test_a_driver_follows_without_a_restart_and_its_running_trial_finishes_as_it_began(ws):
    def train(trial):
        if trial.number == 2:
            ws.study("s", spec_with(parameters={"z": span(7, 8)}, algorithm="sobol", max_trials=5), revise=True)
        return sum(trial.params.values())

    study = ws.study("s", spec_with(max_trials=5, max_failures=1))
    assert study.optimize(train).state == "done"
    assert [("".join(each.params), each.revision) for each in study.trials()] == [("xy", 1)] * 3 + [("z", 2)] * 2


class Nearest(covey.Algorithm):
    """Written with no thought of revisions."""

    def suggest(self, number, trials):
        space = self.search.space
        for trial in trials:
            assert space.has(trial.params)
        return space.build(lambda name, each: each.from_unit(self.search.unit(number, name)))


ALGORITHMS = {
    "auto": lambda: "auto",
    "sobol": lambda: "sobol",
    "tpe": lambda: {"name": "tpe", "startup_trials": 3},
    "gp": lambda: {"name": "gp", "startup_trials": 7},
    "cmaes": lambda: {"name": "cmaes", "population": 4},
    "hyperband": lambda: {"name": "hyperband", "max_budget": 4, "eta": 2, "parameter": "epochs"},
    "pbt": lambda: {"name": "pbt", "population": 3},
    "own": lambda: Nearest,
    "sampler": lambda: optuna.samplers.TPESampler(n_startup_trials=3, multivariate=True, group=True, seed=0),
    "genetic": lambda: optuna.samplers.NSGAIISampler(population_size=3, seed=0),
}


@folder_only
@pytest.mark.parametrize("name", [pytest.param(x, marks=[pytest.mark.slow] * (x == "gp")) for x in ALGORITHMS])
def test_every_algorithm_goes_on_from_trials_that_do_not_fit_its_space(ws, name):
    old = {"x": span(-5, 5), "n": span(0, 3), "kind": {"choices": ["a", "b"]}, "gone": span(0, 1), "size": 1.5}
    new = {
        "x": span(1, 100, log=True),
        "n": {"type": "int", "low": 2, "high": 9},
        "kind": {"choices": ["b", "c", ["d"]]},
        "size": {"choices": [1, 2]},
        "more": span(0, 1, when={"kind": "c"}),
    }
    study = ws.study("s", spec_with(parameters=old, algorithm=ALGORITHMS[name](), max_trials=16, seed=0))
    for number in range(16):
        trial = study.ask(timeout=10)  # an algorithm that raises would pause the study
        if number == 5:
            ws.study("s", spec_with(parameters=new, algorithm=ALGORITHMS[name](), max_trials=16), revise=True)
        if number == 10:
            study.exclude([1, 8])
        trial.complete(abs(trial.params["x"] - 3))
    space = covey.Spec(objective=[], parameters=new).space
    assert all(space.has({k: v for k, v in each.params.items() if k != "epochs"}) for each in study.trials(start=6))


@folder_only
@pytest.mark.parametrize("algorithm", ["tpe", "cmaes", "auto"])
def test_old_trials_inform_the_search_also_from_before_a_parameter_was_added(ws, algorithm):
    study = ws.study("s", spec_with(max_trials=40, seed=0))
    study.optimize(lambda trial: bowl(trial.params))
    wider = {"x": span(-15, 5), "y": span(-5, 15), "z": span(0, 1)}
    ws.study("s", spec_with(parameters=wider, algorithm=algorithm, max_trials=49), revise=True)
    study.optimize(lambda trial: bowl(trial.params))
    assert sorted(each.value for each in study.trials(start=40))[4] < 25  # by chance, the median is about 115


def printing(text):
    return [sys.executable, "-S", "-c", f"import sys; print({text})", "{n}"]


@folder_only
def test_a_trial_that_comes_back_runs_its_own_revision_s_command_and_is_reproduced_with_it(ws):
    study = ws.study("s", spec_with(**counting(2), command=printing("'loss=1'")))
    study.ask().release()
    ws.study("s", spec_with(**counting(2), command=printing("'loss=2'")), revise=True)
    study.tune()
    assert [(each.value, each.revision) for each in study.trials()] == [(1, 1), (2, 2)]
    assert "loss=1" in study.command(0)[3]


@folder_only
def test_a_study_that_failed_goes_on_once_its_command_is_corrected(ws):
    study = ws.study("s", spec_with(**counting(6), command=printing("1 / 0")))
    assert study.tune().state == "failed"
    ws.study("s", spec_with(**counting(6), command=printing("'loss=' + sys.argv[1]")), revise=True)
    assert study.tune().state == "done"
    assert [(each.value, each.revision) for each in study.trials()] == [(n, 2) for n in range(6)]


@folder_only
def test_failures_that_cannot_run_again_do_not_end_the_next_revision(ws):
    study = ws.study("s", spec_with(max_trials=8))
    assert study.optimize(by_n).state == "failed"
    ws.study("s", spec_with(**counting(9), max_trials=8), revise=True)
    assert study.optimize(by_n).state == "done"
    assert statuses(study) == ["failed"] * 5 + ["done"] * 3


@folder_only
@pytest.mark.slow
def test_a_driver_follows_from_a_command_to_a_function_and_to_another(ws, tmp_path):
    gate = "import os, time\ndef wait(path):\n    os.mkdir('at-' + path)\n"
    gate += "    while not os.path.exists(path): time.sleep(0.01)\n"
    (tmp_path / "steps.py").write_text(gate + "def second(t):\n    wait('2'); return 2\ndef third(t):\n    return 3\n")
    ways = [
        {"command": [sys.executable, "-c", "import steps; steps.wait('1'); print('loss=1')", "{n}"]},
        {"function": "steps:second"},
        {"function": "steps:third"},
    ]
    specs = [spec_with(**counting(3), **way, folder=tmp_path) for way in ways]
    study = ws.study("s", specs[0])
    with ThreadPoolExecutor(1) as thread:
        driver = thread.submit(study.tune)
        try:
            for number in (1, 2):
                # Not by its status: a function's trial also shows as running while the commands' worker hands it back.
                eventually((tmp_path / f"at-{number}").exists)
                ws.study("s", specs[number], revise=True)
                (tmp_path / str(number)).touch()
        finally:
            for name in "12":
                (tmp_path / name).touch()
        assert driver.result().state == "done"
    assert [each.value for each in study.trials()] == [1, 2, 3]


REVISER = """
    from covey.studies.ops import revise

    if sys.argv[1] == "inside":  # with the new spec and its revision written, and not committed
        revise.bring_forward = lambda *_: os.kill(os.getpid(), 9)
    spec = {"objective": {"metric": "loss", "direction": "minimize"}, "algorithm": "grid"}
    study = ws.study("s", spec | {"parameters": {"n": {"type": "int", "low": 0, "high": 11}}}, revise=True)
    study.optimize(lambda trial: os.kill(os.getpid(), 9) if sys.argv[1] == "after" else trial.params["n"])
"""


@pytest.mark.slow
def test_killing_drivers_while_they_revise_leaves_one_revision_and_each_trial_once(ws, processes, notice_deaths):
    study = ws.study("s", spec_with(**counting(6)))
    study.ask().complete(0)
    held = study.ask()
    if not ws.url.startswith("http"):  # a server would not die with its client
        processes.python(REVISER, "inside").finish(code=-9)
        assert (len(study.revisions()), study.spec()["parameters"]["n"]["high"]) == (1, 5)
    for doomed in [processes.python(REVISER, "after") for _ in range(2)]:
        doomed.finish(code=-9)
    notice_deaths()
    again = processes.python(REVISER, "never")
    held.complete(1)
    study.optimize(by_n)
    again.finish()
    assert [each.number for each in study.revisions()] == [1, 2]
    assert sorted(identity(each.params) for each in study.trials()) == sorted(identity({"n": n}) for n in range(12))
    assert [(each.status, each.revision) for each in study.trials()] == [("done", 1)] * 2 + [("done", 2)] * 10
