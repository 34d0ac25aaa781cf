"""A pool's behaviour within one process."""

import datetime
import math
import threading

import numpy as np
import pytest

import covey
from tests.support.waiting import eventually


@pytest.fixture
def pool(ws):
    return ws.pool("tasks")


def counts(**nonzero):
    return {"waiting": 0, "running": 0, "done": 0, "failed": 0, "cancelled": 0} | nonzero


def fail(definition):
    raise ValueError("no good")


def test_results_come_back_in_the_order_asked_for(pool):
    receipt = pool.submit({"x": x} for x in range(300))
    assert pool.work(lambda definition: definition["x"] ** 2) == 300
    assert pool.results(receipt.ids[::-1]) == [x**2 for x in reversed(range(300))]
    assert {task.attempts for task in pool.tasks()} == {1}
    status = pool.wait()
    assert (status.name, status.kind, status.state, status.counts) == ("tasks", "pool", "done", counts(done=300))


def test_results_takes_ids_that_only_stand_for_numbers_as_a_tensors_items_do(pool):
    ids = pool.submit([1, 2]).ids
    pool.work(lambda n: -n)
    assert pool.results([np.array(each) for each in ids]) == [-1, -2]


def test_a_duplicate_gets_the_old_id_unless_its_types_or_version_differ(pool):
    first = pool.submit([{"a": 1, "b": 2}, {"b": 2, "a": 1}, {"a": 1.0, "b": 2}])
    assert (first.new, first.ids[0]) == (2, first.ids[1])
    assert pool.submit([{"a": 1.0, "b": 2}]).ids == first.ids[2:]
    assert pool.submit([{"a": 1, "b": 2}], version="abc").new == 1


def test_a_dry_run_counts_the_new_tasks_and_creates_nothing(ws, pool):
    assert pool.submit([1, 2, 2], dry_run=True).new == 2
    assert ws.runs() == []
    (one,) = pool.submit([1]).ids
    receipt = pool.submit([1, 2], dry_run=True)
    assert (receipt.ids, receipt.new, pool.stats()) == ([one, None], 1, counts(waiting=1))


def test_one_bad_definition_adds_no_task(ws, pool):
    with pytest.raises(covey.Invalid, match=r'definition\["model"\]\["callback"\]'):
        pool.submit([*range(20_000), {"model": {"callback": print}}])
    assert ws.runs() == []


@pytest.mark.parametrize(
    ("options", "named"),
    [({"retries": -1}, "retries"), ({"time_limit": 0}, "time_limit"), ({"priority": "high"}, "priority")],
)
def test_a_bad_argument_is_named(pool, options, named):
    with pytest.raises(covey.Invalid, match=named):
        pool.submit([1], **options)


def test_a_lone_mapping_is_not_taken_for_a_list_of_its_keys(pool):
    with pytest.raises(covey.Invalid, match="list of definitions"):
        pool.submit({"a": 1})


def test_values_keep_their_types_whatever_their_size(pool):
    large = np.arange(300_000, dtype="float32")
    (task,) = pool.submit([{"when": datetime.date(2020, 1, 2), "pair": (1, math.inf), "data": large}]).ids
    pool.work(lambda definition: {**definition, "data": definition["data"] * 2})
    (result,) = pool.results([task])
    assert (result["when"], result["pair"]) == (datetime.date(2020, 1, 2), (1, math.inf))
    np.testing.assert_array_equal(result["data"], large * 2)


def test_higher_priority_goes_first_and_then_the_oldest(pool):
    pool.submit(["a", "b", "c"])
    pool.submit(["urgent"], priority=5)
    last = pool.submit(["late"], priority=-1).ids
    assert pool.prioritize(9, ids=last) == 1
    order = []
    pool.work(order.append)
    assert order == ["late", "urgent", "a", "b", "c"]


def test_a_filter_narrows_work_listing_counting_and_waiting(pool):
    pool.submit({"model": {"name": name}, "year": year} for name in ("lgb", "mlp") for year in (2018, 2019))
    where = {"model.name": "lgb", "year": {"$gte": 2019}}
    assert pool.work(lambda definition: 1, where=where) == 1
    assert [task.definition["year"] for task in pool.tasks(status="done")] == [2019]
    assert pool.stats({"model.name": "lgb"}) == counts(done=1, waiting=1)
    assert pool.wait(timeout=0, where=where).state == "running"


def test_empty_ids_select_nothing(pool):
    pool.submit([1, 2])
    assert (list(pool.tasks(ids=[])), pool.cancel(ids=[]), pool.remove(ids=[]), pool.results([])) == ([], 0, 0, [])


def test_an_exception_uses_one_retry_and_keeps_its_traceback(pool):
    (task,) = pool.submit([1], retries=2).ids
    assert pool.work(fail) == 0
    record = pool.get(task)
    assert (record.status, record.attempts) == ("failed", 3)
    assert 'raise ValueError("no good")' in record.error
    assert "function_worker" not in record.error
    assert pool.status().state == "failed"
    with pytest.raises(covey.RemoteError, match=f"task {task} failed: ValueError: no good"):
        pool.results([task])


def test_a_result_that_cannot_be_stored_fails_its_task_only(pool):
    bad, good = pool.submit(["bad", "good"], retries=0).ids
    assert pool.work(lambda definition: {"f": print} if definition == "bad" else 1) == 1
    assert 'result["f"]' in pool.get(bad).error
    assert pool.results([good]) == [1]


def test_an_unfinished_or_unknown_task_has_no_result(pool):
    (task,) = pool.submit([1]).ids
    with pytest.raises(covey.Conflict, match=f"task {task} has no result: it is waiting"):
        pool.results([task])
    with pytest.raises(covey.NotFound, match="no task 999"):
        pool.results([999])


def test_a_later_attempt_restores_the_checkpoint(pool):
    def work(definition):
        task = covey.current_task()
        done = task.restore() or 0
        task.save(done + 1)
        if task.attempt < 3:
            raise RuntimeError
        return done

    ids = pool.submit([1]).ids
    pool.work(work)
    assert pool.results(ids) == [2]
    assert covey.current_task() is None


def test_retry_takes_the_failed_by_default_and_starts_a_done_task_afresh(pool):
    failed, done = pool.submit(["failed", "done"], retries=0).ids
    with pool.claim() as task:
        task.fail("why")
    with pool.claim() as task:
        task.save("state")
        task.report(loss=1)
        task.complete(5)
    assert pool.retry() == 1
    assert (pool.get(failed).status, pool.get(done).result) == ("waiting", 5)
    assert pool.retry(status="done") == 1
    assert (pool.get(done).result, pool.metrics(done)) == (None, {})
    pool.work(lambda definition: covey.current_task().restore())
    assert pool.results([failed, done]) == [None, None]


def test_a_claim_block_releases_with_no_verdict_and_fails_on_an_exception(pool):
    (task_id,) = pool.submit([1], retries=0).ids
    with pool.claim() as task, pool.claim() as nothing:
        assert (task.id, task.definition, task.attempt, nothing) == (task_id, 1, 1, None)
    assert pool.stats() == counts(waiting=1)
    with pytest.raises(KeyError), pool.claim():
        raise KeyError("oops")
    assert "KeyError: 'oops'" in pool.get(task_id).error
    assert pool.stats() == counts(failed=1)


def test_a_waiting_claim_gets_a_task_from_a_pool_that_does_not_exist_yet(ws, pool, caplog):
    got = []

    def claim():
        with pool.claim(wait=60) as task:
            got.append(task.definition)

    waiter = threading.Thread(target=claim)
    waiter.start()
    eventually(lambda: "no pool named 'tasks'" in caplog.text)
    assert ws.runs() == []
    pool.submit(["hello"])
    waiter.join()
    assert got == ["hello"]


def test_a_stage_gets_the_result_of_the_one_before(pool):
    ids = pool.submit([1, 2]).ids
    assert pool.work(lambda x: x * 10, next_stage="test") == 2
    assert [(task.status, task.stage) for task in pool.tasks()] == [("waiting", "test")] * 2
    assert pool.work(fail) == 0
    assert pool.work(lambda x: covey.current_task().result + x, stage="test") == 2
    assert pool.results(ids) == [11, 22]


def test_reported_metrics_are_kept_by_step(pool):
    pool.submit([1])
    with pool.claim() as task:
        task.report(step=3, loss=0.5, accuracy=np.float32(0.25))
        task.report(step=3, loss=0.4)
        task.report(loss=math.nan)
        with pytest.raises(covey.Invalid, match="'loss' must be one number"):
            task.report(loss="low")
    curves = pool.metrics(task.id)
    assert (curves["accuracy"], curves["loss"][0], curves["loss"][1][0]) == ([(3, 0.25)], (3, 0.4), 4)
    assert math.isnan(curves["loss"][1][1])


def test_a_cancelled_tasks_holder_is_refused(pool):
    pool.submit([1, 2])
    with pool.claim() as task:
        assert pool.cancel(ids=[task.id]) == 1
        for write in (lambda: task.report(loss=1), lambda: task.save(1), lambda: task.complete(1)):
            with pytest.raises(covey.LeaseLost):
                write()
    assert pool.stats() == counts(cancelled=1, waiting=1)


def test_an_attempt_past_its_time_limit_fails(pool):
    pool.submit([1], time_limit=0.2, retries=0)
    with pool.claim() as task:
        assert pool.wait(timeout=60).state == "failed"
        with pytest.raises(covey.LeaseLost):
            task.complete(1)
    assert pool.get(task.id).error == "it ran past its time limit of 0.2 s"


def test_a_replaced_definition_keeps_its_id_and_runs_again(pool):
    one, two = pool.submit([{"x": 1}, {"x": 2}]).ids
    pool.work(lambda definition: definition["x"])
    pool.replace(one, {"x": 3})
    with pytest.raises(covey.Conflict, match=f"task {two}"):
        pool.replace(one, {"x": 2})
    assert pool.work(lambda definition: definition["x"], where={"x": 3}) == 1
    assert pool.results([one, two]) == [3, 2]


def test_ids_are_never_used_again(pool):
    (first,) = pool.submit([1]).ids
    assert pool.remove() == 1
    (second,) = pool.submit([1]).ids
    pool.delete()
    with pytest.raises(covey.NotFound):
        pool.status()
    assert first < second < pool.submit([1]).ids[0]


def test_a_stopped_pool_hands_out_nothing_but_keeps_a_result_in_flight(pool):
    pool.submit([1, 2])
    with pool.claim() as task:
        pool.stop()
        assert (pool.wait().state, pool.stats()) == ("stopped", counts(waiting=2))
        task.complete("kept")
    assert pool.work(fail, until="stopped") == 0
    pool.resume()
    assert pool.work(lambda definition: "later") == 1
    assert [task.result for task in pool.tasks()] == ["kept", "later"]


def test_until_empty_does_not_wait_for_other_workers(pool):
    pool.submit([1, 2])
    with pool.claim():
        assert pool.work(lambda definition: 0, until="empty") == 1


def test_a_timeout_says_what_it_waited_for(ws, pool):
    with pytest.raises(covey.Timeout, match="no pool named 'tasks'"):
        pool.wait(timeout=0.05)
    pool.submit([1, 2])
    with pytest.raises(covey.Timeout, match="2 tasks waiting for a worker"):
        pool.wait(timeout=0.05)


def test_an_interrupt_keeps_what_was_finished_and_costs_nothing(pool):
    def work(definition):
        if definition == 150:
            raise KeyboardInterrupt

    pool.submit(range(200), retries=0)
    with pytest.raises(KeyboardInterrupt):
        pool.work(work)
    assert pool.stats() == counts(done=150, waiting=50)
    assert {task.error for task in pool.tasks()} == {None}


def test_a_tasks_own_code_reaches_its_workers_workspace(ws, pool):
    pool.submit([1])
    pool.work(lambda definition: covey.connect().pool("inner").submit([definition]).new)
    assert [run.name for run in ws.runs()] == ["tasks", "inner"]


def test_threads_share_a_workspace(pool):
    pool.submit(range(500))
    completed = []
    threads = [threading.Thread(target=lambda: completed.append(pool.work(lambda x: x))) for _ in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert (sum(completed), pool.stats()) == (500, counts(done=500))


def test_pickle_needs_both_writer_and_reader(connect):
    (task,) = connect(allow_pickle=True).pool("p").submit([range(3), threading.Event]).ids[1:]
    assert connect(allow_pickle=True).pool("p").get(task).definition is threading.Event
    with pytest.raises(covey.Invalid, match="allow_pickle"):
        connect().pool("p").get(task)
