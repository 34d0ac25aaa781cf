"""The first release's client, from git, against today's server."""

import json
import sys

import pytest

from covey.catalog import FEATURES
from covey.values.weights import decode_weights
from tests.release import sample
from tests.release.source import ROOT, unpack_release
from tests.support.processes import Processes

pytestmark = [pytest.mark.slow, pytest.mark.backends("sqlite"), pytest.mark.xdist_group("released client")]


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The variables with which a process imports the release's `covey`."""
    folder = tmp_path_factory.mktemp("release")
    unpack_release(folder)
    environment = {"PYTHONPATH": f"{folder / 'src'}:{ROOT}", "PYTHONDONTWRITEBYTECODE": ""}
    with Processes(folder, environment) as processes:
        home = processes.start(sys.executable, "-c", "import covey; print(covey.__file__)").finish().out
    assert home.startswith(str(folder))
    return environment


@pytest.fixture
def released(release, location, tmp_path):
    """As `processes`, with the release's code."""
    (folder := tmp_path / "released").mkdir()
    with Processes(folder, location | release) as started:
        yield started


def start(released, program):
    return released.start(sys.executable, "-m", "tests.release.programs", program)


@pytest.mark.parametrize("kind", ["pool", "study", "federation", "exchange", "group"])
def test_its_programs_work(released, ws, kind):
    start(released, kind).finish()
    assert {run.kind for run in ws.runs()} == {kind}


@pytest.mark.parametrize("shard_of", ["released", "processes"], ids=["its own shard", "a new shard"])
def test_its_tables_and_graphs_work(released, shard_of, request):
    program = start(released, "cluster")
    shard = request.getfixturevalue(shard_of).covey("shard", "cluster", "--rank=0", "--shards=1")
    program.finish()
    shard.finish()


def test_its_command_line_works(released, ws):
    def covey(*arguments):
        return released.covey(*arguments).finish().out

    covey("tune", released.write("study.yaml", json.dumps(sample.COMMAND)))
    assert sorted(trial["value"] for trial in json.loads(covey("results", "study", "--format", "json"))) == [1, 2]
    covey("submit", "pool", released.write("tasks.csv", "n\n1\n2\n"))
    covey("cancel", "pool", "--where", '{"n": 1}')
    covey("work", "pool", "--", "echo", "square={n}")
    [done] = ws.pool("pool").tasks(status="done", result={"square": 2})
    assert covey("logs", "pool", done.id) == "square=2\n"
    covey("token", "create", "--role", "viewer", "--name", "guest")
    assert "guest" in covey("token", "list")
    covey("doctor")
    covey("delete", "study")
    assert [run.name for run in ws.runs()] == ["pool"]


def test_it_shares_runs_with_todays_client(released, ws):
    first = ws.pool("first").submit([1, 2], needs={"cpus": 1}).ids
    second = ws.pool("second").submit([3], after=first).ids
    ws.study("study", sample.SEARCH).ask().report(step=0.5, loss=1)
    ws.exchange("exchange", capacity=10).publish(sample.weights(0))
    ws.cluster("cluster").start(shards=1, on=None)
    (fed := ws.federation("federation")).start(sample.weights(0), 1, clients=["a"])
    released.write("site_code.py", "from tests.release import sample\ntrain = sample.trainer('a')")
    released.covey("join", "federation", "site_code", "--name", "a").finish()
    released.covey("export", "federation", "model.safetensors").finish()
    exported = decode_weights((released.folder / "model.safetensors").read_bytes())
    assert exported["bias"][0] == fed.weights()["bias"][0] == 1
    released.python("[ws.pool(name).work(lambda n: n * n) for name in ('first', 'second')]").finish()
    assert ws.pool("first").results(first) + ws.pool("second").results(second) == [1, 4, 9]
    with ws.group("group").join(size=1):
        assert {run["kind"] for run in json.loads(released.covey("status", "--json").finish().out)} == {*FEATURES.kinds}
    assert len(json.loads(released.covey("results", "study", "--format", "json").finish().out)) == 1
