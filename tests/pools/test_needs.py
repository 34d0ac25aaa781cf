"""Tasks with needs, run by real workers. The tests need no GPU: CUDA_VISIBLE_DEVICES names some."""

import os
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

import covey
from covey.launchers.reservations import reserve
from tests.studies.support import spec_with
from tests.support.waiting import eventually

folder_only = pytest.mark.backends("folder")

# It notes what it saw when it was imported, which is when a library might start CUDA.
MODULE = """
import os, time
SEEN = os.environ["CUDA_VISIBLE_DEVICES"]
def run(definition):
    start = time.time()
    time.sleep(0.15)
    return {"devices": SEEN, "start": start, "end": time.time(), "pid": os.getpid()}
"""


@pytest.fixture(autouse=True)
def _two_gpus(request, tmp_path, monkeypatch):
    if "ws" in request.fixturenames:
        request.getfixturevalue("ws")  # first, since a database server cannot use this temporary folder
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    Path("seeing.py").write_text(MODULE)
    yield
    sys.modules.pop("seeing", None)


def most_at_once(results, amount=lambda result: 1):
    return max(
        sum(amount(other) for other in results if other["start"] <= each["start"] < other["end"]) for each in results
    )


def test_a_worker_leaves_what_it_cannot_fit_and_the_status_says_so(ws, caplog, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pool = ws.pool("tasks")
    large = pool.submit(["large"], priority=1, needs={"licence": 3}).ids
    pool.submit(["small"], needs={"licence": 1, "memory": "10M"})
    pool.submit(["plain"])
    reasons = []
    assert pool.work(lambda _: reasons.append(pool.status().reason), offers={"licence": 2}) == 2
    assert "no live worker can fit 1 task: it needs licence=3, and the closest worker offers licence=2" in reasons[0]
    assert "tasks that need licence=3 were left for another worker, since this one offers licence=2" in caplog.text
    assert (pool.get(*large).status, pool.get(*large).attempts) == ("waiting", 0)
    assert pool.status().reason.endswith("no live worker can fit 1 task: it needs licence=3")

    assert pool.submit(["large"], needs={"licence": 2}).ids == large
    assert pool.work(lambda _: 1, offers={"licence": 2}) == 1


@folder_only
@pytest.mark.slow
def test_processes_share_what_their_worker_offers(ws, monkeypatch):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    pool = ws.pool("tasks")
    ids = pool.submit(range(8), needs={"memory": "4G"}).ids
    assert pool.work("seeing:run", processes=3, offers={"memory": "9G"}) == 8
    assert most_at_once(pool.results(ids)) <= 2


@folder_only
@pytest.mark.slow
@pytest.mark.parametrize("processes", [None, 3])
def test_a_function_sees_only_its_own_gpus_from_its_first_import(ws, processes):
    pool = ws.pool("tasks")
    needs = [{"gpus": 1}] * 3 + [{"gpus": 2}, {"gpus": 0.5}, {"cpus": 1}, None]
    ids = [pool.submit([number], needs=each).ids[0] for number, each in enumerate(needs)]
    assert pool.work("seeing:run", processes) == len(needs)
    results = pool.results(ids)
    assert {result["devices"] for result in results[:3] + results[4:5]} <= {"4", "7"}
    assert [results[index]["devices"] for index in (3, 5, 6)] == ["4,7", "", "4,7"]
    for device in "47":
        assert most_at_once([result for result in results[:5] if device in result["devices"]]) == 1
    assert os.environ["CUDA_VISIBLE_DEVICES"] == "4,7"


@folder_only
def test_fractions_are_packed_onto_one_device_and_tasks_wait_until_theirs_is_free(ws):
    pool = ws.pool("tasks")
    halves = pool.submit(["a", "b"], needs={"gpus": 0.5}).ids
    wholes = pool.submit(["c", "d"], needs={"gpus": 1}).ids
    script = "echo gpu=$CUDA_VISIBLE_DEVICES; until [ -e go ]; do sleep 0.02; done"
    with ThreadPoolExecutor() as threads:
        working = threads.submit(pool.work_command, ["sh", "-c", script], processes=4)
        try:
            eventually(lambda: all(pool.metrics(task) for task in (*halves, wholes[0])))
            assert pool.get(wholes[1]).status == "waiting"
            assert "no live worker" not in pool.status().reason
        finally:
            Path("go").touch()
        assert working.result() == 4
    assert [result["gpu"] for result in pool.results([*halves, wholes[0]])] == [4, 4, 7]


@folder_only
def test_small_tasks_do_not_overtake_a_large_one_unless_they_take_nothing_from_it(ws):
    pool = ws.pool("tasks")
    for name, needs in [("first", {"seats": 1}), ("large", {"seats": 2}), ("small", {"seats": 1}), ("other", None)]:
        pool.submit([name], needs=needs)
    script = "echo $0 >> order; [ $0 = other ] && touch go; until [ -e go ]; do sleep 0.02; done"
    assert pool.work_command(["sh", "-c", script, "{definition}"], processes=3, offers={"seats": 2}) == 4
    assert Path("order").read_text().split()[2:] == ["large", "small"]


def test_a_worker_that_waits_for_both_gpus_is_not_overtaken_by_another():
    devices = ["4", "7"]
    running = reserve("small", gpus=0.5, devices=devices)
    assert not running.is_awaited
    assert reserve("large", gpus=2, devices=devices) is None
    assert running.is_awaited
    assert reserve("small", gpus=0.5, devices=devices) is None
    running.release()
    assert reserve("small", gpus=0.5, devices=devices) is None
    large = reserve("large", gpus=2, devices=devices)
    assert large.devices == ("4", "7")
    large.release()


def test_a_worker_that_stops_asking_loses_its_place(monkeypatch):
    assert reserve("gone", gpus=2, devices=["4"]) is None
    assert reserve("next", gpus=1, devices=["4"]) is None
    later = time.time() + 60
    monkeypatch.setattr(time, "time", lambda: later)
    reserve("next", gpus=1, devices=["4"]).release()


@folder_only
@pytest.mark.slow
@pytest.mark.parametrize(("gpus", "seen"), [(1, ["4", "7"]), (0.5, ["4", "4"])])
def test_a_function_study_gets_its_launchers_gpus(ws, gpus, seen):
    def objective(trial):
        Path(f"seen-{trial.number}").write_text(os.environ["CUDA_VISIBLE_DEVICES"])
        while len(list(Path().glob("seen-*"))) < 2:
            time.sleep(0.01)
        return 1.0

    spec = {"objective": {"metric": "loss", "direction": "minimize"}, "parameters": {"x": {"choices": [1, 2]}}}
    study = ws.study("study", {**spec, "algorithm": "grid", "launcher": {"gpus": gpus}})
    assert study.optimize(objective, parallel=2).state == "done"
    assert sorted(path.read_text() for path in Path().glob("seen-*")) == seen


@folder_only
def test_optimize_heeds_the_gpus_that_are_given_for_the_local_launcher_alone(ws):
    study = ws.study("study", spec_with(max_trials=1, launcher={"engines": {"local": {"gpus": 3}}}))
    with pytest.raises(covey.Invalid, match="asks for 3 GPUs, and this machine has 2"):
        study.optimize(lambda trial: 1.0)


@folder_only
@pytest.mark.parametrize(
    ("needs", "complaint"),
    [
        ({"gpu": 1}, "did you mean 'gpus'"),
        ({"gpus": 1.5}, "a whole number, or a fraction of one"),
        ({"memory": 8}, "give a unit"),
        ({"memory": "lots"}, "a size such as"),
        ({"cpus": -1}, "0 or more"),
        ({"cpus": float("nan")}, "0 or more"),
        ({"cpus": True}, "0 or more"),
        ({"a b": 1}, "letters, digits"),
        ("gpus=1", "is a mapping"),
    ],
)
def test_needs_that_make_no_sense_are_refused(ws, needs, complaint):
    with pytest.raises(covey.Invalid, match=complaint):
        ws.pool("tasks").submit([1], needs=needs)


@folder_only
def test_a_worker_cannot_offer_gpus_that_are_hidden_from_it(ws):
    with pytest.raises(covey.Invalid, match="offers gpus=3, and CUDA_VISIBLE_DEVICES names 2"):
        ws.pool("tasks").work(abs, offers={"gpus": 3})
