import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import psutil
import pytest

import covey
from covey.clusters.shard.supervisor import DEATHS_ALLOWED
from covey.transport.endpoint import PROBE_SECONDS, QUIET_SECONDS
from tests.clusters.conftest import kill
from tests.support.waiting import eventually, is_alive

FRAGILE = """
import os
from pathlib import Path

def setup(shard):
    if Path("broken").exists():
        raise OSError("the model's file is gone\\nsee the manual")
"""


def run_the_command_in(status, ws):
    command = status.reason.split("`")[-2]
    assert command == status.details["shards"][0]["command"]
    environment = os.environ | ws._session.environment() | {"PATH": f"{Path(sys.executable).parent}:/bin"}
    return subprocess.Popen(["sh", "-c", command], env=environment, cwd="/")


def status_once(cluster, state):
    eventually(lambda: cluster.shards()[0].state == state)
    return cluster.status()


@pytest.mark.backends("folder", "postgres")
@pytest.mark.slow
def test_shards_come_back_after_their_starter_has_gone_and_lose_no_write(own, processes):
    processes.python("ws.cluster('c').start(2, restart=True)").finish()
    cluster = own("c")
    table = cluster.table("t", (2, 3), "int64")
    for rank, number in [(0, signal.SIGKILL), (1, signal.SIGSEGV), (0, signal.SIGTERM)]:
        table.add([0, 1], np.ones((2, 3), int))
        os.kill(pid := cluster.shards()[rank].pid, number)
        table.add([0, 1], np.ones((2, 3), int), timeout=60)
        eventually(lambda: cluster.shards()[rank].pid != pid)  # noqa: B023
    assert np.unique(table.pull([0, 1])).tolist() == [6]
    status = cluster.status()
    assert (status.reason, [shard.restarts for shard in cluster.shards()]) == ("every shard is serving", [2, 1])
    assert status.notices[1] == "shard 1 was started again 1 time, last after it was killed by SIGSEGV"
    assert "Segmentation fault" in cluster.shards()[1].error

    psutil.Process(pid := cluster.shards()[0].pid).parent().kill()  # the whole job is lost
    eventually(lambda: not is_alive(pid))
    cluster.start(timeout=60)
    kill(cluster, 0)
    table.add([0], [[1, 1, 1]], timeout=60)  # so the new job has kept the setting
    pids = [pid for shard in cluster.shards() for pid in (shard.pid, psutil.Process(shard.pid).ppid())]
    cluster.stop()
    assert not any(map(is_alive, pids)) and {shard.state for shard in cluster.shards()} == {"waiting"}


@pytest.mark.slow
def test_a_shard_that_keeps_dying_is_given_up_with_its_last_error(ws, own, folder, processes, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "fragile.py").write_text(FRAGILE)
    cluster = own("c")
    (tmp_path / "broken").touch()
    with pytest.raises(covey.RemoteError, match="the model's file is gone"):
        cluster.start(services="fragile", restart=True, timeout=60)
    assert "given up after 0 restarts" in status_once(cluster, "given up").reason

    (tmp_path / "broken").unlink()
    cluster.resume(timeout=60)
    table = cluster.table("t", init=[1])
    table.add([0], [1])
    (tmp_path / "broken").touch()
    kill(cluster, 0)
    status = status_once(cluster, "given up")
    assert status.state == "failed" and status.details["last_error"].endswith("see the manual")
    assert f"OSError: the model's file is gone) and was given up after {DEATHS_ALLOWED - 1} restarts" in status.reason
    with pytest.raises(covey.Timeout, match=r"given up .* `covey resume c`"):
        table.add([0], [1], timeout=0.1)
    (tmp_path / "broken").unlink()
    assert run_the_command_in(status, ws).wait(60) == 0
    assert (table.pull(0), cluster.status().state) == (2, "running")


@pytest.mark.backends("sqlite")
@pytest.mark.slow
def test_without_restart_the_status_tells_of_a_death_and_of_the_files(ws, own, processes, tmp_path, caplog):
    cluster = own("-c d")
    cluster.start(data=tmp_path)
    cluster.start(data=tmp_path, restart=True)
    assert "restart=True has no effect on the shards that were already running (0)" in caplog.text
    table = cluster.table("t", init=np.ones(100_000))
    kill(cluster, 0)
    status = status_once(cluster, "dead")
    assert status.reason.startswith("shard 0 died (it was killed by SIGKILL); to bring it back")
    assert status.details["stored_bytes"] == cluster.shards()[0].traffic.stored_bytes > 800_000
    assert run_the_command_in(status, ws).wait(60) == 0
    assert table.pull(0, timeout=60) == 1


@pytest.mark.slow
def test_a_shard_started_by_hand_restarts_and_its_command_finds_the_same_files(ws, own, folder, processes, caplog):
    first = processes.covey("shard", "c", "--rank", 0, "--shards", 1, "--data", "my files", "--restart")
    cluster = own("c")
    table = cluster.table("t", init=[1], timeout=60)
    kill(cluster, 0)
    table.add([0], [1], timeout=60)
    pid = cluster.shards()[0].pid
    first.terminate()
    first.finish(130)
    (note,) = processes.folder.glob("my files/*/*/note")
    assert not is_alive(pid) and "synced" in note.read_text()

    status = status_once(cluster, "dead")
    assert status.reason.startswith("shard 0 died; to bring it back on ")
    cluster.resume()
    assert status.details["shards"][0]["command"] in caplog.text
    second = run_the_command_in(status, ws)
    assert status_once(cluster, "serving") and table.pull(0) == 2
    cluster.stop()
    assert second.wait(60) == 0


@pytest.mark.backends("folder")
@pytest.mark.slow
def test_a_shard_that_is_killed_while_it_waits_for_its_rank_is_started_again(ws, own, processes):
    command = ["shard", "c", "--rank", 0, "--shards", 1, "--data"]
    first, cluster = processes.covey(*command, "first"), own("c")
    status_once(cluster, "serving")
    supervisor = psutil.Process(processes.covey(*command, "second", "--restart").pid)
    eventually(supervisor.children)[0].kill()
    eventually(lambda: supervisor.status() == "zombie" or list(processes.folder.glob("second/*")))
    first.terminate()
    eventually(lambda: [cluster.shards()[0].pid] == [child.pid for child in supervisor.children()], timeout=20)


def test_restart_is_true_or_false_and_needs_a_launcher(ws, folder, caplog):
    with pytest.raises(covey.Invalid, match="restart is True or False, not 'always'"):
        ws.cluster("c").start(restart="always")
    ws.cluster("c").start(on=None, restart=True)
    assert "give `covey shard` --restart" in caplog.text
    assert ws.cluster("c").status().reason == "waiting for shard 0 to start"


@pytest.mark.backends("folder")
@pytest.mark.slow
def test_a_timeout_also_holds_for_a_frozen_shard(ws, own):
    own("c").start(shards=2)
    tables = [ws.cluster("c", direct=direct).table("t", shape=2) for direct in (True, False)]
    frozen = [psutil.Process(shard.pid) for shard in own("c").shards()]
    try:
        for process in frozen:
            process.suspend()
        for table in tables:
            began = time.monotonic()
            with pytest.raises(covey.Timeout, match="shard 0 of 'c'"):
                table.pull([0, 1], timeout=0.1)
            assert time.monotonic() - began < QUIET_SECONDS + PROBE_SECONDS  # which an unhurried probe would take
    finally:
        for process in frozen:
            process.resume()
    assert tables[1].pull([0, 1]).tolist() == [0, 0]
