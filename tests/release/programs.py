"""Programs for the first release, which `test_client.py` runs with that release's code. Only ever add to them."""

import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import covey
from tests.release import sample


def raises(error, function, *arguments):
    try:
        function(*arguments)
    except error:
        return True
    return False


def pool(ws):
    pool = ws.pool("pool")
    large, plain, failing, urgent = ids = pool.submit(sample.DEFINITIONS, retries=0, version="v1").ids
    assert pool.submit(sample.DEFINITIONS, version="v1").ids == ids
    assert pool.prioritize(5, {"year": 2023}) == 1
    with pool.claim() as task:
        assert task.id == urgent
        task.save(sample.LARGE)
        task.report(step=1, loss=0.25)
    with pool.claim(where={"year": {"$gt": 2022}}) as task:
        assert (task.restore() == sample.LARGE).all()
        pool.cancel(ids=[urgent])
        assert raises(covey.LeaseLost, task.complete)
    assert pool.work(lambda each: {"gain": 2 / (each["year"] - 2022)}, processes=1) == 2
    assert pool.results([large, plain]) == [{"gain": -1}, {"gain": -2}]
    assert "ZeroDivisionError" in pool.get(failing).error
    assert (pool.status().state, pool.metrics(urgent)) == ("failed", {"loss": [(1, 0.25)]})
    pool.replace(failing, {"year": 2024})
    assert pool.retry(status="cancelled") == 1
    assert pool.work_command(["echo", "gain={year}"]) == 2
    assert pool.results([failing, urgent]) == [{"gain": 2024}, {"gain": 2023}]
    assert (b"".join(pool.logs(urgent)), pool.wait(60).state) == (b"gain=2023\n", "done")

    parts = ws.pool("parts")
    assert parts.submit({"i": i, "pad": "x" * 50_000} for i in range(25)).new == 25
    assert parts.remove({"i": {"$lt": 20}}) == 20
    parts.stop()
    parts.resume()
    assert [task.definition["i"] for task in parts.tasks()] == [20, 21, 22, 23, 24]
    parts.delete()
    assert raises(covey.NotFound, parts.stats)
    assert raises(covey.Conflict, ws.exchange("pool").status)


def study(ws):
    def objective(trial):
        sample.objective(trial)
        trial.should_stop()

    study = ws.study("study", sample.SEARCH)
    study.enqueue({"x": 0.5, "kind": None})
    trial = study.ask()
    trial.save({"epoch": 7})
    sample.objective(trial)
    trial.complete()
    study.configure(max_trials=6)
    assert study.optimize(objective).state == "done"
    trials = study.trials()
    assert (len(trials), trials[0].params, study.checkpoint(0)) == (6, {"x": 0.5, "kind": None}, {"epoch": 7})
    assert (study.metrics(0), study.spec()["max_trials"]) == ({"loss": [(1, 2), (2, 0.5)]}, 6)
    assert study.best().value == min(each.params["x"] for each in trials)
    assert [each.number for each in study.pareto()] == [study.best().number]


def federation(ws):
    def evaluate(weights, round):
        return covey.Evaluation(samples=1, metrics={"bias": float(weights["bias"][0])})

    fed = ws.federation("federation")
    fed.start(sample.weights(0), **sample.FEDERATION)
    with ThreadPoolExecutor() as threads:
        clients = threads.map(lambda name: fed.join(sample.trainer(name), evaluate, name=name), "ab")
        assert fed.wait(60).state == "done"  # in a folder, this is what drives it
        list(clients)
    assert [fed.weights(number)["bias"][0] for number in range(4)] == sample.SHIFTS
    assert [each.clients for each in fed.rounds()] == [["a", "b"]] * 3
    assert {each.outcome for each in fed.history("a")} == {"counted"}

    class Own(covey.Strategy):  # which this process has to drive
        pass

    own = ws.federation("own")
    own.run(sample.weights(0), 1, clients=["b"], strategy=Own(), simulate=lambda _: (sample.trainer("b"), None))
    assert own.weights()["bias"][0] == 3


def exchange(ws):
    learner, actor = ws.exchange("exchange", capacity=10), ws.exchange("exchange")
    first = learner.publish(sample.weights(0))
    actor.submit([sample.LARGE, ("game", 2)], actor.policy().version)
    with learner.drain(min_items=2, timeout=60) as batch:
        assert (batch.items[1], batch.versions) == (("game", 2), [first, first])
        assert (batch.items[0] == sample.LARGE).all()
        batch.commit(sample.weights(1), checkpoint={"step": 1}, meta={"note": "second"})
    learner.report(step=1, reward=3)
    latest = actor.latest(newer_than=first, timeout=60)
    assert (latest.meta, latest.weights["bias"][0], learner.restore()) == ({"note": "second"}, 1, {"step": 1})
    assert (actor.get(first).weights["bias"][0], actor.metrics()) == (0, {"learner": {"reward": [(1, 3)]}})
    assert raises(covey.Timeout, actor.latest, latest.version, 0)
    learner.stop()
    assert raises(covey.Stopped, actor.submit, ["late"], first)


def cluster(ws):
    cluster = ws.cluster("cluster", direct=False)
    cluster.start(shards=1, on=None)
    table = cluster.table("emb", init=np.zeros((4, 2), "f4"), optimizer={"name": "adagrad", "lr": 1})
    graph = cluster.graph("links", edges=tuple(map(np.array, sample.EDGES)), nodes=4)
    table.step([0], [[3, 3]])
    saved = cluster.checkpoint(state={"epoch": 1})
    table.push([1], [[8, 9]])
    assert ws.cluster("cluster").table("emb").pull([0, 1]).tolist() == [[-1, -1], [8, 9]]  # from the shard's files
    assert (cluster.checkpoints(), cluster.restore()) == ([saved], {"epoch": 1})
    assert table.pull([0, 1]).tolist() == [[-1, -1], [0, 0]]
    [(sources, _)] = graph.sample([0], fanouts=[-1])
    assert (sorted(sources), cluster.tables(), len(cluster.shards())) == ([1, 2], ["emb"], 1)
    cluster.stop()


def group(ws):
    def member(name):
        with ws.group("group").join(size=2, timeout=60) as joined:
            joined.barrier(timeout=60)
            return joined.rank, sorted(joined.gather(name, timeout=60))

    with ThreadPoolExecutor() as threads:
        assert sorted(threads.map(member, "ab")) == [(0, ["a", "b"]), (1, ["a", "b"])]
    assert ws.group("group").status().state == "done"


if __name__ == "__main__":
    with covey.connect() as ws:
        globals()[sys.argv[1]](ws)
