"""Tasks that come after others."""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import covey
from covey.access import tokens
from covey.client.value_store import ValueStore
from covey.pools import submission
from covey.pools.ops import inputs as input_ops

one_backend = pytest.mark.backends("folder")


def total(_):
    return sum(covey.current_task().inputs)


def statuses(pool):
    return [task.status for task in pool.tasks()]


@pytest.fixture
def line(ws):
    """Three pools, each after the one before. The first has the tasks 1 and 2."""
    pools = [ws.pool(name) for name in "abc"]
    ids = pools[0].submit([1, 2], retries=0).ids
    for pool in pools[1:]:
        ids = pool.submit(["sum"], after=ids).ids
    return pools


def run(line, first=lambda n: n):
    return [pool.work(fn) for pool, fn in zip(line, (first, total, total), strict=True)]


def test_a_task_waits_for_its_inputs_and_gets_them_in_order(ws, monkeypatch):
    monkeypatch.setattr(input_ops, "PAGE", 2)
    a, b = ws.pool("a"), ws.pool("b")
    one, two, large = a.submit([1, 2, 100_000]).ids
    order = [two, large, one, two]
    receipt = b.submit(["x"], after=order)
    with b.claim() as task:
        assert task is None
    assert b.status().reason == f"1 task waits for task {two} of 'a', which is waiting, and for 3 other inputs"
    a.work(np.ones)
    b.work(lambda _: [len(each) for each in covey.current_task().inputs])
    assert b.results(receipt.ids) == [[2, 100_000, 1, 2]]


@one_backend
def test_inputs_are_part_of_the_identity(ws):
    pool = ws.pool("p")
    one, two = pool.submit([1, 2]).ids
    afters = [[one, two], [two, one], [one], []]
    ids = [pool.submit(["x"], after=after).ids[0] for after in afters]
    assert len(set(ids)) == 4
    for dry_run in (False, True):
        assert [pool.submit(["x"], after=np.array(after, int), dry_run=dry_run).ids[0] for after in afters] == ids
    assert pool.submit(["x"], after=[one, None], dry_run=True).ids == [None]
    pool.replace(ids[0], "y")
    assert pool.submit(["y"], after=[one, two]).ids == ids[:1]


@pytest.mark.parametrize("after", [[1, 99], [3], "1", 1, [1.0], [None], [True], [-1], {1}])
@one_backend
def test_what_is_not_a_task_is_refused(ws, after):
    ws.pool("a").submit([1, 2])
    with pytest.raises((covey.NotFound, covey.Invalid), match="after"):
        ws.pool("b").submit(["x"], after=after)
    assert [run.name for run in ws.runs()] == ["a"]


@pytest.mark.parametrize("fate", ["failed", "was cancelled", "was removed"])
def test_nothing_hangs_on_an_input_that_will_not_come(line, fate):
    a, b, c = line
    {"failed": lambda ids: None, "was cancelled": a.cancel, "was removed": a.remove}[fate](ids=[2])
    assert run(line, lambda n: 1 // (2 - n)) == [1, 0, 0]
    for pool in (b, c):
        status = pool.wait(timeout=30)
        assert (status.state, statuses(pool)) == ("failed", ["waiting"])
        assert f"task 2 of 'a', which {fate}" in status.reason
    with pytest.raises(covey.Conflict, match=f"task 2 of 'a', which {fate}"):
        c.results([4])
    if a.retry(status=["failed", "cancelled"]):
        assert c.status().state == "running"
        assert (run(line), c.results([4])) == ([1, 1, 1], [3])


def test_a_waiting_worker_goes_on_when_the_input_is_done_or_has_failed(line):
    a, b, c = line
    with ThreadPoolExecutor() as threads:
        later = [threads.submit(b.work, lambda _: 1 / 0), threads.submit(c.work, total)]
        a.work(abs)
        assert [each.result(60) for each in later] == [0, 0]
    assert (statuses(b), statuses(c)) == (["failed"], ["waiting"])


@pytest.mark.parametrize("rerun", [lambda a: a.retry(ids=[2], status="done"), lambda a: a.replace(2, 2.5)])
def test_all_that_was_computed_from_a_task_runs_again_with_it(line, rerun):
    a, b, c = line
    run(line)
    rerun(a)
    assert [(task.status, task.result) for pool in (b, c) for task in pool.tasks()] == [("waiting", None)] * 2
    assert (run(line, lambda _: 10), c.results([4])) == ([1, 1, 1], [11])


def test_a_task_that_is_running_on_a_stale_input_loses_its_result_and_checkpoint(line):
    a, b, _ = line
    a.work(abs)
    with b.claim() as task:
        task.save("stale")
        a.retry(ids=[1], status="done")
        a.work(lambda _: 10)
        for late in (lambda: task.inputs, lambda: task.complete(3)):
            with pytest.raises(covey.LeaseLost):
                late()
    with b.claim() as task:
        assert (task.inputs, task.restore()) == ([10, 2], None)


@pytest.mark.parametrize("lose", [lambda a: a.remove(), lambda a: a.delete()])
def test_done_tasks_outlive_their_inputs(line, lose):
    a, b, c = line
    run(line)
    unfinished = b.submit(["other"], after=[1]).ids
    lose(a)
    assert (b.results([3]), c.results([4]), b.work(total)) == ([3], [3], 0)
    assert b.get(unfinished[0]).status == "waiting"
    assert "was removed" in b.status().reason


def test_every_part_of_a_large_submission_has_the_inputs(ws, monkeypatch):
    monkeypatch.setattr(submission, "PART_BYTES", 200)
    ids = ws.pool("a").submit([5]).ids
    receipt = ws.pool("b").submit(range(20), after=ids)
    assert ws.pool("b").work(total, until="empty") == 0
    ws.pool("a").work(abs)
    assert ws.pool("b").map(total, range(20), after=ids) == [5] * 20
    assert ws.pool("b").submit(range(20), after=ids).ids == receipt.ids


@one_backend
def test_a_chain_longer_than_the_stack_is_voided_whole(ws):
    pool, ids = ws.pool("chain"), []
    for _ in range(120):
        ids = pool.submit(["link"], after=ids).ids
    pool.work(lambda _: total(_) + 1)
    assert pool.results(ids) == [120]
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(200)
    try:
        pool.retry(ids=[1], status="done")
    finally:
        sys.setrecursionlimit(limit)
    assert pool.stats()["waiting"] == 120


@pytest.mark.backends("postgres")
def test_pools_that_feed_each_other_do_not_deadlock(ws, monkeypatch):
    from covey.storage import postgres

    monkeypatch.setattr(postgres, "TRIES", 1)
    pools = ws.pool("a"), ws.pool("b")
    for chain in range(6):
        ids = []
        for link in range(6):
            ids = pools[(chain + link) % 2].submit([chain], after=ids).ids
    with ThreadPoolExecutor() as threads:
        assert sum(threads.map(lambda pool: pool.work(lambda _: total(_) + 1), pools * 2)) == 36
    assert sorted(task.result for pool in pools for task in pool.tasks()) == sorted([*range(1, 7)] * 6)


@one_backend
def test_a_command_finds_its_inputs_in_a_file(ws):
    a, b = ws.pool("a"), ws.pool("b")
    ids = a.submit([2, 3]).ids
    a.work(lambda n: {"ones": np.ones(n)})
    [task] = b.submit([{}], after=ids).ids
    b.work_command(["cat", "{inputs}"])
    assert json.loads(b"".join(b.logs(task))) == [{"ones": [1, 1]}, {"ones": [1, 1, 1]}]


@pytest.mark.backends("sqlite")
def test_a_confined_token_reads_its_inputs_and_nothing_else_of_their_pool(ws):
    secret = ws.pool("secret")
    given, withheld, broken = secret.submit([50_000, 60_000, -1], retries=0).ids
    secret.work(np.ones)
    [task] = ws.pool("mine").submit(["x"], after=[given]).ids
    ws.pool("mine").submit(["y"], after=[broken])
    token = tokens.generate()
    ws._session.call(tokens.create, tokens.NewToken(tokens.digest_of(token.encode()), "admin", only="mine"))
    with covey.connect(ws.url, token=token) as confined:
        mine = confined.pool("mine")
        mine.work(lambda _: len(covey.current_task().inputs[0]))
        assert mine.results([task]) == [50_000]
        assert f"task {broken} of another pool" in mine.status().reason
        with pytest.raises(covey.NotFound, match="this token"):
            mine.submit(["z"], after=[withheld])
        with pytest.raises(covey.NotFound):
            ValueStore(confined._session, "mine").get(secret._find(withheld).result)
        with pytest.raises(covey.Denied):
            confined.pool("secret").get(given)
