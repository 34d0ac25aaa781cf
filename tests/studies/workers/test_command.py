"""Studies whose trials are real commands."""

import json
import signal
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

import covey
from covey.studies.workers.blueprint import Blueprint
from tests.studies.support import LOSS, counting, spec_with, statuses
from tests.support.waiting import eventually, is_alive

PRELUDE = """
import json, os, sys, time
from pathlib import Path
def wait_for(name):
    while not Path(name).exists(): time.sleep(0.01)
"""


@pytest.fixture
def script(processes):
    """Writes a training script, and gives a spec that runs it with the trial's `n` and checkpoint folder."""

    def script(source, count=1, **settings):
        processes.write("prelude.py", PRELUDE)
        path = processes.write("train.py", source)
        path.write_text(f"from prelude import *\nn, saved = sys.argv[1], Path(sys.argv[2])\n{path.read_text()}")
        command = [sys.executable, "-S", "train.py", "{n}", "{checkpoint_dir}"]
        return spec_with(**{"command": command, "folder": str(processes.folder), **counting(count), **settings})

    return script


def test_a_grid_of_six_with_a_budget_of_eight_and_five_at_once_runs_six(ws, script):
    source = """
        Path(f"started{n}").touch()
        wait_for("started4")
        print(f"\\x1b[32mloss={n}e-1\\x1b[0m val_loss=9 unasked=3", file=sys.stderr)
    """
    study = ws.study("s", script(source, 6, max_trials=8, parallel=5, metrics=["val_loss"]))
    assert study.tune().reason == "the space is exhausted after 6 trials"
    assert [trial.metrics for trial in study.trials()] == [{"loss": n / 10, "val_loss": 9} for n in range(6)]
    assert b"unasked=3" in b"".join(study.logs(5))


def test_a_spec_file_runs_its_command_beside_it_with_each_value_as_one_argument(ws, processes):
    processes.write(
        "echo.py", "import json, os, sys; print(json.dumps([*sys.argv[1:], os.environ['TAG']])); print('loss: 1')"
    )
    path = processes.write(
        "study.yaml",
        """
        command: [python, echo.py, "{text}", "${hydra}", [--depth, "{depth}"]]
        objective: {metric: loss, direction: minimize}
        parameters:
          text: {choices: ["a b; rm x", deep]}
          depth: {choices: [3], when: {text: deep}}
        algorithm: grid
        launcher: {name: local, env: {TAG: "t{trial}"}}
        """,
    )
    study = ws.study("s", path)
    study.tune()
    given = [json.loads(b"".join(study.logs(number)).splitlines()[0]) for number in range(2)]
    assert given == [["a b; rm x", "${hydra}", "t0"], ["deep", "${hydra}", "--depth", "3", "t1"]]
    assert study.command(1) == ["python", "echo.py", "deep", "${hydra}", "--depth", "3"]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"command": "python train.py {xx}"}, r"unknown placeholder \{xx\}"),
        ({"command": "no-such-program {x}"}, "no-such-program"),
        ({"function": "no_such_module:run"}, "no module 'no_such_module'"),
        ({"command": "true", "launcher": "locl"}, "'locl'"),
        ({"command": "true", "collect": {"file": "m.txt"}, "parallel": 2}, "would share the path"),
        (
            {"command": "true {b}", "parameters": {"a": {"choices": [1, 2]}, "b": {"choices": [1], "when": {"a": 1}}}},
            "no value in some",
        ),
        ({}, "neither a `command` nor a `function`"),
    ],
)
def test_a_study_that_cannot_run_says_why_before_any_trial_is_spent(ws, settings, message):
    with pytest.raises(covey.Invalid, match=message):
        ws.study("s", spec_with(**settings)).tune()
    assert not any(status.finished for status in ws.runs())


def test_a_dry_run_shows_the_commands_that_a_seeded_study_starts_with(ws):
    spec = spec_with(command="train {x} {trial}", seed=3)
    study = ws.study("s", spec)
    assert Blueprint.of("s", spec).first_commands(2) == [study.command(study.ask().number) for _ in range(2)]


def test_a_clean_exit_without_the_objective_fails_the_trial_and_shows_the_last_lines(ws, script):
    study = ws.study("s", script("print('val_loss=0.3'); print('saved the model')"))
    assert study.tune().state == "failed"
    assert "no value for the objective 'loss'" in study.trial(0).error
    assert study.trial(0).error.endswith("val_loss=0.3\nsaved the model")


def test_a_script_that_always_crashes_spends_five_trials_and_shows_its_error(ws, script):
    study = ws.study("s", script("import not_installed", 40))
    status = study.tune()
    assert (status.state, len(study.trials())) == ("failed", 5)
    assert status.reason.endswith("No module named 'not_installed'")


def test_a_printed_step_numbers_the_reports_and_a_repeated_one_overwrites(ws, script):
    source = "print('epoch=10 loss=4\\nepoch: 20\\nloss=9\\nloss=1\\nepoch=30 loss=nan')"
    study = ws.study("s", script(source, objective={**LOSS, "step": "epoch", "use": "best"}))
    study.tune()
    assert (study.best().value, study.metrics(0)["loss"][:2]) == (1, [(10, 4), (20, 1)])


def test_a_retry_finds_the_same_checkpoint_folder_and_counts_its_steps_on(ws, script):
    source = """
        assert os.environ["COVEY_CHECKPOINT_DIR"] == str(saved)
        if (saved / "model").exists():
            print("loss=2")
        else:
            (saved / "model").touch()
            sys.exit("loss=5")
    """
    study = ws.study("s", script(source, retries=1))
    study.tune()
    assert study.metrics(0) == {"loss": [(1, 5), (2, 2)]}
    assert (study.checkpoint(0) / "model").exists()


def test_a_trial_past_its_time_limit_is_ended(ws, script):
    study = ws.study("s", script("time.sleep(600)", time_limit=0.2))
    assert "time limit of 0.2 s" in study.tune().reason


def test_a_killed_driver_is_carried_on_by_the_next_which_adopts_its_running_commands(
    ws, script, processes, notice_deaths, tmp_path
):
    source = """
        with open("starts", "a") as starts: starts.write(n + "\\n")
        print("loss=9")
        if n in "23": wait_for("go")
        print(f"loss={n}")
    """
    spec = script(source, 9, max_trials=6, parallel=2, objective={**LOSS, "use": "best"})
    program = f"ws.study('s', {spec!r}).tune()"
    study, first = ws.study("s"), processes.python(program)
    eventually(lambda: [trial.metrics for trial in study.trials(start=2)] == [{"loss": 9}] * 2)
    first.kill_now()
    notice_deaths()
    eventually(lambda: study.status().counts["waiting"] == 2)
    second = processes.python(program)
    eventually(lambda: study.status().counts["running"] == 2)
    (tmp_path / "go").touch()
    second.finish()
    assert sorted((tmp_path / "starts").read_text().split()) == list("012345")
    assert [(trial.value, trial.attempts) for trial in study.trials()] == [(n, 1) for n in range(6)]
    assert study.metrics(2) == {"loss": [(1, 9), (2, 2)]}


def test_an_unpromising_command_is_ended_and_keeps_its_metrics(ws, script, tmp_path):
    source = """
        Path(f"pid{n}").write_text(str(os.getpid()))
        print(f"loss={n}")
        if n == "1": time.sleep(600)
    """
    study = ws.study("s", script(source, 2, early_stopping="asha"))
    assert study.tune().state == "done"
    assert [(trial.status, trial.value) for trial in study.trials()] == [("done", 0), ("stopped", 1)]
    assert not is_alive(int((tmp_path / "pid1").read_text()))


def test_a_running_study_takes_a_new_metric_more_parallelism_and_a_larger_budget(ws, script):
    source = """
        print("loss=1 f1=0.5")
        Path(f"started{n}").touch()
        wait_for("started2")
    """
    study = ws.study("s", script(source, 9, max_trials=1))
    with ThreadPoolExecutor() as threads:
        ended = threads.submit(study.tune)
        try:
            eventually(lambda: study.trials() and study.trial(0).metrics)
            study.add_metric("f1")
            study.configure(parallel=3, max_trials=3)
            ended.result(60)
        finally:
            study.stop()
    assert [trial.metrics for trial in study.trials()] == [{"loss": 1, "f1": 0.5}] * 3


def test_stopping_a_study_ends_its_commands_and_its_driver(ws, script, tmp_path):
    study = ws.study("s", script("Path('pid').write_text(str(os.getpid())); print('loss=1'); time.sleep(600)"))
    with ThreadPoolExecutor() as threads:
        ended = threads.submit(study.tune)
        eventually(lambda: study.trials() and study.trial(0).metrics)
        study.stop()
        assert ended.result(60).state == "stopped"
    assert statuses(study) == ["waiting"]
    assert not is_alive(int((tmp_path / "pid").read_text()))


def test_a_pbt_child_gets_a_copy_of_its_parents_folder_without_its_metrics(ws, script):
    source = """
        with open(saved / "lineage", "a") as lineage: lineage.write(saved.name + " ")
        with open(saved / "log", "a") as log: log.write(f"loss={saved.name[-1]}\\n")
    """
    settings = {"algorithm": {"name": "pbt", "population": 2}, "collect": {"file": "{checkpoint_dir}/log"}}
    study = ws.study("s", script(source, 9, max_trials=4, parallel=2, **settings))
    study.tune()
    assert [(study.checkpoint(number) / "lineage").read_text() for number in (0, 3)] == ["trial-0 ", "trial-0 trial-3 "]
    assert study.metrics(3) == {"loss": [(1, 3)]}


@pytest.mark.parametrize(
    ("collect", "source"),
    [
        ({"file": "out.json"}, "print('loss=7'); Path('out.json').write_text(json.dumps({'loss': int(n)}, indent=2))"),
        ({"patterns": [r"final (\w+) is (\S+)"]}, "print(f'loss=7, final loss is {n}')"),
        ({"patterns": [r"error of (?P<loss>\d+)"]}, "print(f'an error of {n}, loss=7')"),
    ],
)
def test_metrics_can_come_from_a_file_or_a_pattern(ws, script, collect, source):
    study = ws.study("s", script(source, 2, collect=collect))
    study.tune()
    assert [study.metrics(number) for number in range(2)] == [{"loss": [(1, 0)]}, {"loss": [(1, 1)]}]


def test_a_pattern_that_matches_no_number_is_named_in_the_error_and_in_one_notice(ws, script, caplog):
    study = ws.study("s", script("print('loss: 0.4, acc: 1')", 2, collect={"patterns": [r"loss: (?P<loss>\S+)"]}))
    study.tune()
    assert "but collect.patterns matched '0.4,' for 'loss'" in study.trial(1).error
    assert sum(message.startswith("s: collect.patterns matched") for message in caplog.messages) == 1


def test_an_adopted_trial_reads_on_in_the_table_that_a_pattern_finds(ws, script, processes, notice_deaths, tmp_path):
    source = """
        table = Path("logs/version_1/metrics.csv")
        table.parent.mkdir()
        table.write_text("epoch,loss\\n0.5,3\\n")
        wait_for("go")
        table.write_text("epoch,f1,loss\\n0.5,,3\\n1,1,2\\n")
    """
    (tmp_path / "logs/version_0").mkdir(parents=True)
    (tmp_path / "logs/version_0/metrics.csv").write_text("epoch,loss\n7,0\n")
    spec = script(source, objective={**LOSS, "step": "epoch"}, collect={"file": "logs/**/metrics.csv"})
    study, first = ws.study("s", spec), processes.python("ws.study('s').tune()")
    eventually(lambda: study.trials() and study.trial(0).metrics)
    first.kill_now()
    notice_deaths()
    (tmp_path / "go").touch()
    study.tune()
    assert (study.metrics(0), study.trial(0).attempts) == ({"loss": [(0.5, 3), (1, 2)]}, 1)


def test_metrics_can_come_from_event_files_and_a_damaged_one_harms_nothing(ws, script, tmp_path):
    writers = pytest.importorskip("tensorboard.summary.writer.event_file_writer")
    from tensorboard.compat.proto import event_pb2, summary_pb2

    writer = writers.EventFileWriter(str(tmp_path / "recorded" / "val"))
    for step, loss in [(100, 0.5), (200, 0.25)]:
        scalar = summary_pb2.Summary(value=[summary_pb2.Summary.Value(tag="loss", simple_value=loss)])
        writer.add_event(event_pb2.Event(step=step, summary=scalar))
    writer.close()
    (tmp_path / "recorded" / "events.out.tfevents.damaged").write_bytes(b"\xff" * 100)

    source = "import shutil; shutil.copytree('recorded', saved / 'events')"
    study = ws.study("s", script(source, collect={"tensorboard": "{checkpoint_dir}/events"}, metrics=["val/loss"]))
    study.tune()
    assert study.best().metrics == {"loss": 0.25, "val/loss": 0.25}
    assert study.metrics(0)["loss"] == [(100, 0.5), (200, 0.25)]


def test_an_agent_runs_the_detached_studies_and_says_which_it_cannot(ws, script, processes):
    processes.write("objective.py", "def run(trial): return trial.params['n']")
    spec = script("print(f'loss={n}')", 2)
    ws.study("command", spec)
    ws.study("function", {**spec, "command": None, "function": "objective:run"})
    ws.study("elsewhere", {**spec, "command": "no-such-program"})
    ws.study("attached", spec, detach=False)
    processes.python("ws.agent(until='done')", cwd="/").finish()
    assert {status.name: status.finished for status in ws.runs()} == {
        "command": 2,
        "function": 2,
        "elsewhere": 0,
        "attached": 0,
    }
    assert "cannot run it" in ws.study("elsewhere").status().reason


@pytest.mark.parametrize(("end", "starts"), [("kill", 1), ("interrupt", 2)])
def test_a_killed_agents_command_is_adopted_and_an_interrupted_agents_is_handed_back(
    ws, script, processes, notice_deaths, tmp_path, end, starts
):
    source = """
        with open("starts", "a") as starts: starts.write(f"{os.getpid()}\\n")
        print("loss=1")
        wait_for("go")
    """
    study, agent = ws.study("s", script(source)), processes.python("ws.agent()")
    eventually(lambda: study.trials() and study.trial(0).metrics)
    agent.send_signal(signal.SIGKILL if end == "kill" else signal.SIGINT)
    agent.wait(60)
    notice_deaths()
    eventually(lambda: statuses(study) == ["waiting"])
    (tmp_path / "go").touch()
    ws.agent(until="done")
    assert (statuses(study), len((tmp_path / "starts").read_text().split())) == (["done"], starts)
