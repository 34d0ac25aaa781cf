"""A submission of several parts is taken whole or not at all, whenever its submitter stops."""

import json
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pytest

import covey
from covey.core import blobs, leases
from tests.support.waiting import eventually

# Four parts. The last definition is a blob.
DEFINITIONS = [{"i": i, "pad": "x" * (100_000 if i == 43 else 50_000)} for i in range(44)]

# `covey submit`, killed when so many requests that write tasks have been answered.
DOOMED = """
from covey.cli import main
backend, left = type(ws._session.backend), int(sys.argv.pop(1))
execute = backend.execute

def execute_and_die(self, operation, *rest):
    global left
    reply = execute(self, operation, *rest)
    left -= operation.name.startswith("pool.")
    return reply if left else os.kill(os.getpid(), 9)

backend.execute = execute_and_die
main()
"""
STAGED = 3  # requests, before the one that commits


def submit_and_die(processes, requests):
    processes.write("tasks.json", json.dumps(DEFINITIONS))
    arguments = ["submit", "tasks", "tasks.json", "--priority", 7]
    processes.python(DOOMED, requests, *arguments).finish(-9)


def before(ws, monkeypatch, name, action, nth=2):
    """Do something just before the nth request of that name."""
    execute, calls = ws._session.backend.execute, count(1)

    def intercept(operation, *rest):
        if operation.name == name and next(calls) == nth:
            action()
        return execute(operation, *rest)

    monkeypatch.setattr(ws._session.backend, "execute", intercept)


def lapse(ws):
    for lease in list(ws._session.heartbeat.holders):
        ws._session.call(leases.close, leases.Close(lease, "was not heard from"))


def rows(ws, table):
    return ws._session.backend.engine.transact(lambda tx: tx.scalar(f"SELECT count(*) FROM {table}"), writes=False)


def test_a_submit_that_is_killed_before_its_commit_adds_nothing(ws, processes):
    submit_and_die(processes, STAGED)
    assert ws.runs() == []
    assert ws.pool("tasks").submit(DEFINITIONS).new == len(DEFINITIONS)


def test_a_submit_that_is_killed_after_its_commit_adds_everything_and_a_worker_waits_for_it(
    ws, processes, notice_deaths
):
    submit_and_die(processes, STAGED + 1)
    pool, order = ws.pool("tasks"), []
    with ThreadPoolExecutor() as threads:
        working = threads.submit(pool.work, order.append)
        eventually(lambda: (counts := pool.stats())["done"] and not counts["waiting"] + counts["running"])
        notice_deaths()
        assert working.result() == len(DEFINITIONS)
    assert order == DEFINITIONS
    assert {task.priority for task in pool.tasks()} == {7}


def test_what_a_killed_submit_staged_is_cleared_away(folder, ws, processes, monkeypatch):
    monkeypatch.setattr(blobs, "GRACE", 0)
    submit_and_die(processes, STAGED)
    ws.runs()
    eventually(lambda: rows(ws, "submissions") == rows(ws, "blobs") == 0)


def test_the_blob_of_a_staged_task_outlives_its_submitter(folder, ws, processes, monkeypatch):
    monkeypatch.setattr(blobs, "GRACE", 0)
    submit_and_die(processes, STAGED + 1)
    ws.runs()
    for _ in range(2):  # the first starts a blob's grace
        ws._session.backend.collect_blobs()
    eventually(lambda: rows(ws, "submissions") == 0)
    assert [task.definition for task in ws.pool("tasks").tasks()] == DEFINITIONS


def test_a_part_stays_under_the_limit_of_proxies_in_any_script(folder, ws, monkeypatch):
    execute, sizes = ws._session.backend.execute, []

    def measure(operation, request, *rest):
        sizes.append(len(blobs.pack(request)))
        return execute(operation, request, *rest)

    monkeypatch.setattr(ws._session.backend, "execute", measure)
    ws.pool("tasks").submit({"i": i, "text": "\N{GRINNING FACE}" * 200} for i in range(800))
    assert 700_000 < max(sizes) < 800_000


def test_a_pool_is_not_done_while_tasks_are_still_being_added(ws, monkeypatch):
    pool, seen = ws.pool("tasks"), []

    def look():
        pool.cancel()
        seen.append(pool.status())
        with pytest.raises(covey.Timeout, match="16 more being added"):
            pool.wait(timeout=0)
        pool.wait(timeout=0, ids=[next(pool.tasks()).id])

    before(ws, monkeypatch, "pool.add_part", look)
    receipt = pool.submit(DEFINITIONS)
    assert (seen[0].state, seen[0].finished, seen[0].total) == ("running", 28, 44)
    assert (receipt.ids, receipt.new) == ([task.id for task in pool.tasks()], 44)


def test_an_interrupted_submission_is_finished_though_its_process_lives_on(ws, monkeypatch, caplog):
    def interrupt():
        raise KeyboardInterrupt

    before(ws, monkeypatch, "pool.add_part", interrupt)
    with pytest.raises(KeyboardInterrupt):
        ws.pool("tasks").submit(DEFINITIONS)
    assert "the whole submission is stored" in caplog.text
    eventually(lambda: [task.definition for task in ws.pool("tasks").tasks()] == DEFINITIONS)


def test_a_lapse_before_the_commit_adds_nothing_and_says_so(ws, monkeypatch):
    before(ws, monkeypatch, "pool.commit", lambda: lapse(ws), nth=1)
    with pytest.raises(covey.LeaseLost, match="no task was added to 'tasks'"):
        ws.pool("tasks").submit(DEFINITIONS[:-1])
    assert ws.runs() == []


def test_a_submitter_that_was_taken_for_dead_after_its_commit_still_gets_every_id(ws, monkeypatch):
    pool = ws.pool("tasks")
    before(ws, monkeypatch, "pool.add_part", lambda: (lapse(ws), eventually(lambda: pool.stats()["waiting"] == 44)))
    assert pool.submit(DEFINITIONS).ids == [task.id for task in pool.tasks()]


def test_deleting_the_pool_drops_what_was_still_to_be_added(folder, ws, monkeypatch):
    before(ws, monkeypatch, "pool.add_part", ws.pool("tasks").delete)
    with pytest.raises(covey.NotFound):
        ws.pool("tasks").submit(DEFINITIONS)
    eventually(lambda: rows(ws, "submissions") == 0)
    assert ws.runs() == []
