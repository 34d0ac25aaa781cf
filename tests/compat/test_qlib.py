"""`TaskManager` and `run_task` on their own, which need no Qlib."""

import datetime
import os
import tempfile
from fractions import Fraction

import pytest

import covey
from covey.compat import qlib
from covey.compat.qlib import TaskManager, connection, fetching, run_task
from tests.storage.support import blob_files
from tests.support.waiting import eventually

folder_only = pytest.mark.backends("folder")


@pytest.fixture(autouse=True)
def _installed(location, monkeypatch):
    for module, name, value in ((connection, "_opened", {}), (connection, "_options", {}), (fetching, "_held", {})):
        monkeypatch.setattr(module, name, value)
    monkeypatch.setattr(connection, "_url", None)
    qlib.install(location["COVEY_URL"], token=location.get("COVEY_TOKEN"))
    yield
    for workspace in connection._opened.values():
        workspace.close()


@pytest.fixture
def manager():
    return TaskManager("models")


def years(*numbers):
    return [{"model": {"class": "ab"[year % 2]}, "span": (datetime.date(year, 1, 1), None)} for year in numbers]


def statuses(manager):
    return [task["status"] for task in manager.query()]


def test_tasks_are_created_once_in_an_ordinary_pool(manager, ws):
    first, second = manager.create_task(years(2001, 2002))
    third = manager.create_task(years(2003))[0]
    assert manager.create_task(years(2002, 2003, 2001, 2002)) == [second, third, first, second]
    [definition] = years(2001)
    assert manager.re_query(str(first)) == {"_id": first, "def": definition, "filter": definition, "status": "waiting"}
    assert (TaskManager.list(), ws.pool("models").stats()["waiting"]) == (["models"], 3)


@folder_only
def test_a_dry_run_prints_what_is_new_and_adds_nothing(manager, capsys):
    manager.create_task([{"n": 1}])
    assert manager.create_task([{"n": 1}, {"n": 2}], dry_run=True, print_nt=True) == []
    assert (capsys.readouterr().out, manager.task_stat()) == ("{'n': 2}\n", {"waiting": 1})


@folder_only
def test_a_pool_that_does_not_exist_is_empty(manager):
    manager.remove()
    manager.reset_waiting()
    manager.wait()
    assert (manager.task_stat(), list(manager.query()), manager.fetch_task()) == ({}, [], None)
    assert (run_task(print, "models"), TaskManager.list()) == (False, [])


def test_a_task_goes_through_both_stages(manager):
    low, high = manager.create_task(years(2001, 2002))
    manager.prioritize({"_id": high}, 5)
    task = manager.fetch_task()
    assert (task["_id"], task["status"], task["priority"]) == (high, "running", 5)
    manager.commit_task_res(task, "begun", status="part_done")
    assert manager.task_stat() == {"waiting": 1, "part_done": 1}

    task = manager.fetch_task(status="part_done")
    assert task["res"] == "begun"
    manager.return_task(task, status="part_done")
    manager.commit_task_res(manager.fetch_task(status="part_done"), "ended")
    assert [(each["_id"], each.get("res")) for each in manager.query()] == [(low, None), (high, "ended")]
    assert statuses(manager) == ["waiting", "done"]


def test_queries_name_ids_statuses_and_fields(manager):
    ids = manager.create_task(years(2001, 2002, 2003, 2004))
    manager.reset_status({"_id": {"$in": [str(ids[0]), ids[1]]}}, "part_done")

    def found(query):
        return [ids.index(task["_id"]) for task in manager.query(query)]

    assert found({"filter.model.class": "b"}) == [0, 2]
    assert found({"filter.model.class": "a", "status": "waiting"}) == [3]
    assert found({"status": {"$ne": "waiting"}}) == [0, 1]
    assert found({"_id": {"$in": []}}) == []
    manager.remove({"status": "part_done", "filter.model.class": {"$in": ["a"]}})
    assert found({}) == [0, 2, 3]


@folder_only
@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda manager: manager.remove({"res": None}), "not 'res'"),
        (lambda manager: manager.remove({"_id": "615498be837d0053acbc5d58"}), "whole number"),
        (lambda manager: manager.remove({"filter.model": {"$regex": "a"}}), r"\$regex"),
        (lambda manager: manager.reset_status({}, "running"), "running"),
        (lambda manager: manager.insert_task({"status": "done"}), "`def`"),
        (lambda manager: TaskManager().remove(), "name the pool"),
    ],
)
def test_what_cannot_be_done_is_refused_and_changes_nothing(manager, call, cause):
    manager.create_task(years(2001))
    with pytest.raises(covey.Invalid, match=cause):
        call(manager)
    assert statuses(manager) == ["waiting"]


@folder_only
def test_inserting_makes_twins_and_replacing_keeps_the_id(manager):
    first, twin = (manager.insert_task_def({"n": 1}).inserted_id for _ in range(2))
    ready = manager.insert_task({"def": {"n": 2}, "status": "done", "res": 4}).inserted_id
    manager.replace_task({"_id": twin}, {"def": {"n": 3}, "status": "part_done", "res": 9})
    assert [(task["_id"], task["def"]["n"], task["status"], task.get("res")) for task in manager.query()] == [
        (first, 1, "waiting", None),
        (twin, 3, "part_done", 9),
        (ready, 2, "done", 4),
    ]


@folder_only
def test_programs_for_the_first_release_name_the_pool_on_each_call():
    manager = TaskManager()
    manager.create_task([1, 2], task_pool="old")
    for task in manager.task_fetcher_iter(task_pool="old"):
        manager.commit_task_res(task, -task["def"], task_pool="old")
    assert [task["res"] for task in manager.query(task_pool="old")] == [-1, -2]


@folder_only
def test_an_exception_gives_a_fetched_task_back_until_its_retries_are_used(manager):
    manager.create_task([1])
    for expected in ("waiting", "waiting", "failed"):
        with pytest.raises(ZeroDivisionError), manager.safe_fetch_task() as task:
            task["def"] / 0
        assert statuses(manager) == [expected]
    manager.reset_waiting({"status": "failed"})
    assert manager.fetch_task()["def"] == 1


@folder_only
def test_a_result_counts_unless_someone_else_took_the_task_away(manager, ws):
    manager.create_task([1, 2])
    own, taken = manager.fetch_task(), manager.fetch_task()
    manager.reset_waiting({"_id": own["_id"]})
    manager.commit_task_res(own, "kept")
    ws.pool("models").cancel(ids=[taken["_id"]])
    with pytest.raises(covey.LeaseLost):
        manager.commit_task_res(taken, "late")
    assert [task.get("res") for task in manager.query()] == ["kept", None]


@folder_only
def test_a_task_comes_back_when_the_process_that_fetched_it_is_killed(manager, processes):
    manager.create_task([20])
    fetcher = processes.python("""
        from covey.compat.qlib import TaskManager
        print(TaskManager("models").fetch_task()["def"])
        time.sleep(120)""")
    eventually(lambda: fetcher.out)
    assert manager.fetch_task() is None
    fetcher.kill_now()
    assert run_task(lambda number: number + 1, "models")
    assert [task["res"] for task in manager.query()] == [21]


def test_run_task_passes_the_definition_and_then_the_result(manager):
    ids = manager.create_task([1, 2, 3])
    query = {"_id": {"$in": ids[:2]}}
    assert run_task(lambda number, by: number * by, "models", query, after_status="part_done", by=10)
    assert not run_task(print, "models", query)
    assert run_task(lambda result: result + 1, "models", before_status="part_done")
    manager.wait(query, timeout=60)
    assert [task.get("res") for task in manager.query()] == [11, 21, None]
    with pytest.raises(covey.Timeout):
        manager.wait(timeout=0)


@folder_only
def test_a_task_that_always_raises_fails_alone_and_is_reported(manager):
    bad, good = manager.create_task([0, 2])
    assert run_task(lambda number: 1 / number, "models")
    assert manager.task_stat() == {"failed": 1, "done": 1}
    manager.wait({"_id": good})
    with pytest.raises(covey.RemoteError, match=f"task {bad}: ZeroDivisionError"):
        manager.wait()
    with pytest.raises(covey.RemoteError, match="ZeroDivisionError"):
        manager.re_query(bad)["res"]


@folder_only
def test_force_release_gives_each_task_a_process_of_its_own(manager):
    manager.create_task([1, 2])
    assert run_task(lambda _: os.getpid(), "models", force_release=True)
    assert len({os.getpid(), *(task["res"] for task in manager.query())}) == 3


@folder_only
@pytest.mark.slow
@pytest.mark.parametrize("force_release", [False, True])
def test_a_task_that_needs_a_gpu_gets_a_process_that_sees_only_that(ws, tmp_path, monkeypatch, force_release):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "4,7")
    monkeypatch.setenv("TMPDIR", str(tmp_path))  # for reservations of its own
    monkeypatch.setattr(tempfile, "tempdir", str(tmp_path))
    ids = ws.pool("models").submit([1], needs={"gpus": 1}).ids
    assert run_task(lambda _: os.environ["CUDA_VISIBLE_DEVICES"], "models", force_release=force_release)
    assert ws.pool("models").results(ids) == ["4"]


@folder_only
def test_pickle_is_used_only_when_it_is_allowed(manager, folder):
    with pytest.raises(covey.Invalid, match="allow_pickle"):
        manager.create_task([Fraction(1, 3)])
    qlib.install(folder, allow_pickle=True)
    [number] = TaskManager("models").create_task([3])
    run_task(lambda n: Fraction(1, n), "models")
    assert TaskManager("models").re_query(number)["res"] == Fraction(1, 3)

    qlib.install(folder)
    with pytest.raises(covey.Invalid, match="allow_pickle"):
        TaskManager("models").re_query(number)


@folder_only
def test_a_lost_result_is_named_and_the_other_tasks_are_still_found(manager, folder):
    lost, _ = manager.create_task([{"size": 100_000}, {"size": 1}])
    run_task(lambda task: b"x" * task["size"], "models")
    for path in blob_files(folder):
        path.unlink()
    first, second = manager.query()
    assert (first["def"], second["res"]) == ({"size": 100_000}, b"x")
    with pytest.raises(covey.NotFound, match=f"the result of task {lost} of 'models' is lost"):
        first["res"]
