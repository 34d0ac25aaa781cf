"""Servers that die, connections that are cut, workers that stall, and forks."""

import os
import signal
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import covey
from tests.support.proxies import CuttingProxy
from tests.support.server import Server
from tests.support.waiting import eventually

LEASE = 5
WORKER = """
    def run(n):
        with open("runs", "a") as runs:
            print(n, file=runs)
        time.sleep(0.03)
        return n * n
    ws.pool("p").work(run, until="stopped")
"""


def runs_in(folder):
    return sorted(map(int, (folder / "runs").read_text().split()))


@pytest.mark.slow
def test_a_drain_outlasts_a_server_that_is_dead_for_three_leases(server, clients):
    workers = [clients.python(WORKER, env={"COVEY_LEASE": str(LEASE)}) for _ in range(2)]
    acknowledged = []
    with server.connect() as ws, ThreadPoolExecutor() as threads:
        pool = ws.pool("p")
        pool.submit(range(60))

        def keep_submitting():
            for n in range(60, 5000):
                acknowledged.extend(pool.submit([n]).ids)
                time.sleep(0.05)

        submitting = threads.submit(keep_submitting)
        eventually(lambda: acknowledged and pool.stats()["running"] == 2)
        server.kill()
        time.sleep(3 * LEASE)
        with pytest.raises(covey.Unavailable):
            submitting.result(60)
        server.start()
        assert pool.wait(timeout=120).state == "done"
        tasks = list(pool.tasks())
    assert [worker.poll() for worker in workers] == [None, None]
    assert set(acknowledged) <= {task.id for task in tasks}
    assert runs_in(clients.folder) == [task.definition for task in tasks]
    assert all((task.result, task.attempts) == (task.definition**2, 1) for task in tasks)
    assert [worker.err.count("still trying") for worker in workers] == [1, 1]


@pytest.mark.slow
def test_a_client_fails_over_from_a_server_that_hangs_and_from_one_that_dies(server):
    with (
        Server(server.folder, token=server.token) as other,
        covey.connect(f"{server.url}, {other.url}", token=server.token) as ws,
    ):
        pool = ws.pool("p")
        pool.submit([1])
        server.process.send_signal(signal.SIGSTOP)
        assert len(ws.runs()) == 1
        server.process.send_signal(signal.SIGCONT)
        with ThreadPoolExecutor() as threads:
            waiting = threads.submit(ws.pool("later").wait, 60)
            eventually(lambda: other.metric("covey_waiting_calls"))
            other.kill()
            ws.pool("later").submit([1])
            ws.pool("later").cancel()
            assert waiting.result().state == "done"
        server.kill()
        with pytest.raises(covey.Unavailable) as raised:
            ws.runs()
        assert server.url in str(raised.value)
        assert other.url in str(raised.value)


@pytest.mark.slow
def test_a_one_shot_call_outlasts_a_server_that_it_knows_and_that_stalls(server, caplog):
    with server.connect() as ws, ThreadPoolExecutor() as threads:
        ws.pool("p").submit([1])
        server.process.send_signal(signal.SIGSTOP)
        submitting = threads.submit(ws.pool("p").submit, [2])
        eventually(lambda: submitting.done() or "no answer within 3 s (still trying)" in caplog.text)
        server.process.send_signal(signal.SIGCONT)
        assert submitting.result().new == 1


@pytest.mark.backends("sqlite", "postgres")
def test_lost_replies_double_nothing_and_strand_no_claim(shared_server, ws):
    large, ran = os.urandom(200_000), []
    with (
        CuttingProxy(shared_server.port) as proxy,
        covey.connect(proxy.url, token=shared_server.token, lease=600) as cut,
    ):
        pool = cut.pool("p")
        assert [pool.submit([n]).new for n in range(6)] == [1] * 6
        with pool.claim() as task:
            assert ws.pool("p").stats()["running"] == 1
            task.report(loss=0.5)
            task.complete(large)
        assert pool.work(ran.append, until="empty") == 5
        assert pool.results([1]) == [large]

        exchange = cut.exchange("e", capacity=100)
        assert [exchange.publish({"w": np.zeros(2)}) for _ in range(3)] == [1, 2, 3]
        for n in range(4):
            exchange.submit([n], version=3)
        with exchange.drain(timeout=30) as batch:
            assert batch.items == [0, 1, 2, 3]
            batch.commit({"w": np.ones(2)})
        assert exchange.latest().version == 4
    assert ran == [1, 2, 3, 4, 5]
    assert [(task.status, task.attempts) for task in ws.pool("p").tasks()] == [("done", 1)] * 6
    routes = [
        "pool.submit",
        "pool.claim",
        "task.finish",
        "blobs",
        "exchange.submit",
        "exchange.drain",
        "exchange.publish",
    ]
    assert all(proxy.cuts[f"/v1/{route}"] for route in routes), proxy.cuts


@pytest.mark.backends("sqlite", "postgres")
def test_a_worker_that_was_paused_past_its_lease_is_refused_and_carries_on(ws, processes):
    pool = ws.pool("p")
    pool.submit(["first"])
    source = """
        def run(definition):
            Path("began").touch()
            while not Path("go").exists():
                time.sleep(0.02)
            return "paused worker"
        print(ws.pool("p").work(run, until="stopped"))
    """
    worker = processes.python(source, env={"COVEY_LEASE": "1"})
    eventually((processes.folder / "began").exists)
    worker.send_signal(signal.SIGSTOP)
    with pool.claim(wait=60) as task:
        task.complete("other worker")
    (processes.folder / "go").touch()
    worker.send_signal(signal.SIGCONT)
    pool.submit(["second"])
    pool.wait(timeout=60)
    pool.stop()
    assert pool.results([1, 2]) == ["other worker", "paused worker"]
    assert worker.finish().out == "1\n"


@pytest.mark.backends("sqlite")
def test_forked_children_use_the_workspace_while_their_parent_does(ws, processes):
    source = """
        import multiprocessing, threading
        pool = ws.pool("p")
        pool.submit(["held"])

        def use(who):
            for n in range(15):
                (task_id,) = ws.pool(who).submit([(who, n, bytes(n * 10_000))]).ids
                assert ws.pool(who).get(task_id).definition == (who, n, bytes(n * 10_000))
            return ws.pool(who).work(len)

        with pool.claim() as task:
            waiting = threading.Thread(target=pool.wait)  # so that a connection is in use at each fork
            waiting.start()
            with multiprocessing.get_context("fork").Pool(3) as children:
                theirs = children.map_async(use, ["a", "b", "c"])
                print(use("parent"), *theirs.get())
            task.complete("still mine")
        waiting.join()
    """
    assert processes.python(source).finish().out == "15 15 15 15\n"
    assert (ws.pool("p").get(1).result, ws.pool("p").get(1).attempts) == ("still mine", 1)


@pytest.mark.slow
@pytest.mark.backends("sqlite")
def test_dataloader_workers_read_the_workspace_while_their_parent_writes(processes):
    pytest.importorskip("torch")
    source = """
        from torch.utils.data import DataLoader, Dataset
        ids = ws.pool("p").submit(range(20)).ids

        class Definitions(Dataset):
            def __len__(self):
                return len(ids)
            def __getitem__(self, index):
                return ws.pool("p").get(ids[index]).definition

        for epoch in range(2):
            for batch in DataLoader(Definitions(), batch_size=4, num_workers=2, multiprocessing_context="fork"):
                ws.pool("seen").submit([(epoch, n) for n in batch.tolist()])
        print([task.definition for task in ws.pool("seen").tasks()])
    """
    assert processes.python(source).finish().out == f"{[(epoch, n) for epoch in range(2) for n in range(20)]}\n"


def test_a_server_that_is_told_to_stop_ends_its_waiting_calls_and_their_clients_carry_on(server):
    with server.connect() as ws, ThreadPoolExecutor() as threads:
        waiting = threads.submit(ws.pool("p").wait, 120)
        eventually(lambda: server.metric("covey_waiting_calls"))
        server.process.terminate()
        assert server.process.finish(130).err.endswith(f" at {server.url}\n")
        server.start()
        ws.pool("p").submit([1])
        ws.pool("p").stop()
        assert waiting.result().state == "stopped"


@pytest.mark.slow
def test_a_server_that_is_told_to_stop_tells_a_slow_caller_to_try_again(server):
    with socket.create_connection(("127.0.0.1", server.port)) as connection:
        head = f"POST /v1/pool.submit HTTP/1.1\r\nHost: localhost\r\nAuthorization: Bearer {server.token}\r\n"
        connection.sendall(f"{head}Expect: 100-continue\r\nContent-Length: 10\r\n\r\n".encode())
        assert connection.recv(100).startswith(b"HTTP/1.1 100")
        server.process.terminate()
        assert connection.recv(100).startswith(b"HTTP/1.1 503")
    assert "Traceback" not in server.process.finish(130).err
