"""Every way to install Covey. It downloads gigabytes, so only `make test-installs` runs it.

The git URL installs what is committed. A Python other than this one comes from conda-forge, through micromamba.
"""

import json
import re
import shlex
import shutil
import subprocess
import sys

import pytest

from covey.catalog import FEATURES
from tests.compat.suggestion_server import SuggestionServer, suggestion
from tests.installs.environments import EXTRAS, ROOT, SPEC, Environment, build_wheel, try_as_a_new_user
from tests.launchers.engines.kubernetes import Kubernetes
from tests.launchers.engines.podman import Podman
from tests.launchers.engines.ray import Ray
from tests.support.services import require_service
from tests.support.waiting import eventually

pytestmark = pytest.mark.timeout(1800)

TESTED_TORCH = re.search(r"^torch==.*", (ROOT / "requirements/dev.txt").read_text(), re.MULTILINE)[0]

IMPORT_ALL = """
import importlib, pkgutil
for module in pkgutil.walk_packages(covey.__path__, "covey.", onerror=lambda name: None):
    if not module.name.endswith((".__main__", ".migrations.env")):
        try:
            importlib.import_module(module.name)
        except ModuleNotFoundError as error:  # an extra's library
            assert not error.name.startswith("covey"), error
        except covey.Invalid as error:
            assert "pip install" in str(error), error
"""

# Such annotations need quotes before Python 3.14.
LAZY_ANNOTATIONS = """
import dataclasses, multiprocessing, threading, typing
if typing.TYPE_CHECKING:
    from torch import Tensor

unsendable = threading.Lock()

@dataclasses.dataclass
class Square:
    side: int | Tensor

    def area(self) -> Tensor:
        return self.side**2

def area(square: Square) -> Tensor:
    return square.area()

def in_a_forkserver(side: Tensor) -> Tensor:
    with multiprocessing.Pool(1) as pool:
        return pool.apply(area, [Square(side)])

ws = covey.connect(allow_pickle=True)
assert ws.pool("here").map(area, [Square(2)]) == [4]
assert ws.pool("supervised").map(in_a_forkserver, [3], processes=1) == [9]
Tensor = int
assert area.__annotations__["return"] is int
"""


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_wheel(tmp_path_factory.mktemp("wheel"))


@pytest.fixture(scope="module", params=["3.11", "3.13", "3.14"])
def python(request, tmp_path_factory):
    if sys.version.startswith(f"{request.param}."):
        return sys.executable
    prefix = tmp_path_factory.mktemp("conda") / "python"
    options = ["--quiet", "--yes", "--prefix", prefix, "--override-channels", "--channel", "conda-forge"]
    subprocess.run([require_service("micromamba"), "create", *options, f"python={request.param}"], check=True)
    return prefix / "bin" / "python"


@pytest.fixture(scope="module")
def without_extras(wheel, tmp_path_factory):
    with Environment(tmp_path_factory.mktemp("bare")) as environment:
        environment.create().install(wheel).tune()  # which leaves the modules compiled for the copies
    return environment


@pytest.fixture
def environment(tmp_path):
    with Environment(tmp_path) as empty:
        yield empty
    shutil.rmtree(empty.prefix, ignore_errors=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_every_kind_of_run_and_the_dashboard_work_without_extras(environment, python, source, wheel):
    try_as_a_new_user(environment.create(python).install(wheel if source == "wheel" else f"git+{ROOT.as_uri()}"))
    environment.python(IMPORT_ALL).finish()
    shard = environment.covey("shard", "cluster", "--rank=0", "--shards=1")
    for kind in FEATURES.kinds:
        environment.start(
            environment.interpreter, "-m", "tests.release.programs", kind, env={"PYTHONPATH": ROOT}
        ).finish()
    shard.finish()
    if environment.python("import sys; print(sys.version_info >= (3, 14))").finish().out == "True\n":
        environment.python(LAZY_ANNOTATIONS).finish()


def test_the_command_that_a_missing_extra_asks_for_is_enough(environment, without_extras):
    environment.copy_from(without_extras).tune()
    export = ["results", "first", "--output", "trials.parquet"]
    message = environment.covey(*export).finish(2).err
    environment.install(*shlex.split(message.partition("Run: pip install")[2])).covey(*export).finish()


@pytest.mark.parametrize("extra", EXTRAS)
def test_an_extra_works_alone(environment, without_extras, wheel, extra, request):
    environment.copy_from(without_extras).install(f"{wheel}[{extra}]", *[TESTED_TORCH] * (extra == "torch"))
    USES[extra](environment, request)


def on_engine(engine_type):
    def use(environment, request):
        with engine_type.running() as engine, engine.box.network():
            environment.environment |= engine.environment
            environment.tune(launcher=engine.settings(environment.folder), max_trials=1)

    return use


def use_grpc(environment, request):
    with SuggestionServer(lambda *_: suggestion(x="0.25")) as server:
        [trial] = environment.tune(algorithm={"name": "katib", "address": server.address}, max_trials=1)
    assert trial["value"] == 0.25


def use_pandas(environment, request):
    source = """
import pandas
pool, frame = ws.pool("p"), pandas.DataFrame({"name": ["a", None]}, pandas.date_range("2020", periods=2, tz="CET"))
ids = pool.submit([{"year": 2020}]).ids
pool.work(lambda definition: frame)
assert pool.results(ids)[0].equals(frame) and list(pool.dataframe()["year"]) == [2020]
"""
    environment.python(source).finish()


def use_parquet(environment, request):
    environment.tune()
    environment.covey("results", "first", "--output", "trials.parquet").finish()
    source = "import pyarrow.parquet; print(pyarrow.parquet.read_table('trials.parquet').num_rows)"
    assert environment.python(source).finish().out == "3\n"


def store_through_a_server(environment, *options):
    environment.environment["COVEY_TOKEN"] = "t" * 32
    server = environment.covey("serve", "--port", 0, *options)
    found = eventually(lambda: re.search(r" at (http://\S+)\n", server.err) or (server.poll() and server.finish()))
    environment.environment["COVEY_URL"] = found[1]
    source = "pool = ws.pool('p'); [id] = pool.submit([bytes(10**6)]).ids; print(len(pool.get(id).definition))"
    assert environment.python(source).finish().out == "1000000\n"
    server.kill_now()


def use_postgres(environment, request):
    store_through_a_server(environment, "--database", request.getfixturevalue("blank_postgres_url"))


def use_privacy(environment, request):
    source = """
import numpy as np
fed, privacy = ws.federation("f"), {"clip": 1, "noise": 1, "delta": 1e-5, "rate": 0.5}
fed.run({"w": np.zeros(1)}, 1, clients=["a"], privacy=privacy, simulate=lambda _: lambda w, _: covey.Update(w, 1))
assert fed.rounds()[0].epsilon > 0
"""
    environment.python(source).finish()


def use_s3(environment, request):
    store_through_a_server(environment, "--blobs", request.getfixturevalue("s3").url)
    assert "<Key>" in request.getfixturevalue("minio").request("GET", "test")


def use_tensorboard(environment, request):
    environment.tune()
    board = environment.covey("tensorboard", "first", "--port", 0)
    url = eventually(lambda: board.out.strip() or (board.poll() and board.finish()), timeout=120)
    curl = [require_service("curl"), "--silent", "--noproxy", "*", f"{url}data/runs"]
    eventually(lambda: len(json.loads(subprocess.check_output(curl))) == SPEC["max_trials"], pause=0.5)


def use_torch(environment, request):
    source = """
import torch
cluster = ws.cluster("c")
cluster.start(shards=1)
table = cluster.table("emb", shape=(4, 2), optimizer={"name": "sgd", "lr": 1})
covey.torch.Embedding(table)(torch.tensor([1])).sum().backward()
assert table.pull(torch.tensor([1])).tolist() == [[-1, -1]]
cluster.stop()
"""
    environment.python(source).finish()
    environment.tune(algorithm={"name": "gp", "startup_trials": 2})


USES = {
    "docker": on_engine(Podman),
    "grpc": use_grpc,
    "kubernetes": on_engine(Kubernetes),
    "pandas": use_pandas,
    "parquet": use_parquet,
    "postgres": use_postgres,
    "privacy": use_privacy,
    "ray": on_engine(Ray),
    "s3": use_s3,
    "tensorboard": use_tensorboard,
    "torch": use_torch,
}
