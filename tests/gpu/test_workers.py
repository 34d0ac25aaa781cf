"""Tasks and trials that run on the GPU."""

import json
import os
import sys

import pytest

from tests.clusters.conftest import IMPORTABLE
from tests.gpu.cuda import torch
from tests.support.waiting import eventually, is_alive

pytestmark = [pytest.mark.slow, pytest.mark.backends("folder")]

LOOK = """
    import json, os, time

    def look(_=None):
        import torch
        started = time.time()
        if count := torch.cuda.device_count():
            torch.ones(1, device="cuda").item()
        time.sleep(3)
        return {"count": count, "started": started, "ended": time.time()}

    if __name__ == "__main__":
        print(*(f"{name}={value}" for name, value in look().items()))
"""


@pytest.mark.parametrize("how", [["look:look"], ["--", sys.executable, "look.py"]], ids=["function", "command"])
def test_tasks_see_the_gpus_that_they_need_and_share_only_fractions(ws, processes, how):
    pool, needs = ws.pool("p"), [{"gpus": 0.5}, {"gpus": 0.5}, {"gpus": 1}, {"cpus": 1}]
    ids = [pool.submit([number], needs=each).ids[0] for number, each in enumerate(needs)]
    processes.write("look.py", LOOK)
    processes.covey("work", "p", "--processes", 3, "--offers", "gpus=1", *how).finish()
    half, other_half, whole, _ = seen = pool.results(ids)
    assert [each["count"] for each in seen] == [1, 1, 1, 0]
    assert half["started"] < other_half["ended"] and other_half["started"] < half["ended"]
    assert whole["started"] > max(half["ended"], other_half["ended"])


def test_a_script_that_has_started_cuda_passes_on_its_model_and_its_settings(processes):
    script = """
        import torch
        torch.backends.cuda.matmul.{setting}
        model, pool = torch.nn.Linear(2, 1).cuda(), ws.pool({setting!r}[:4])

        def look(_):
            matrix = torch.full((256, 256), 1 + 2**-12, device="cuda")  # which TensorFloat-32 rounds to 1
            return model(torch.ones(2, device="cuda")).item(), (matrix @ matrix)[0, 0].item()

        ids = pool.submit([0], needs={{"gpus": 0.5}}).ids
        pool.work(look)
        assert pool.results(ids) == [look(0)] and look(0)[1] == 256, (pool.results(ids), look(0))
    """
    settings = ["allow_tf32 = True", "fp32_precision = 'tf32'"][: 2 if torch.__version__ >= "2.9" else 1]
    for each in [processes.python(script.format(setting=setting)) for setting in settings]:
        each.finish()


FAULTY = """
    import torch

    def train(fault):
        torch.cuda.set_per_process_memory_fraction(2**30 / torch.cuda.get_device_properties(0).total_memory)
        model = torch.nn.Linear(1, 1)
        model.rows, model.trainer = torch.ones(600 << 20, dtype=torch.int8, device="cuda"), [model]  # a cycle
        if fault == "memory":
            model.rows.clone()
        if fault == "index":
            model.rows[torch.tensor([2**40], device="cuda")].item()
        return model.rows[0].item()
"""
ERRORS = {"memory": "CUDA out of memory", "index": "device-side assert"}


@pytest.mark.parametrize("fault", ERRORS)
@pytest.mark.parametrize("count", [None, 1])
@pytest.mark.parametrize("kind", ["def", "async def"])
def test_a_task_that_fails_on_the_gpu_takes_no_other_with_it(ws, processes, fault, count, kind):
    pool = ws.pool("p")
    bad, good = pool.submit([fault, "none"], retries=0).ids
    processes.python(f"{FAULTY.replace('def', kind)}\n    ws.pool('p').work(train, processes={count})").finish()
    assert [task.id for task in pool.tasks(error=ERRORS[fault])] == [bad] and pool.results([good]) == [1]


@pytest.mark.parametrize("fault", ERRORS)
@pytest.mark.parametrize("launcher", [{}, {"gpus": 0.5}], ids=str)
def test_a_trial_that_fails_on_the_gpu_takes_no_other_with_it(ws, processes, fault, launcher):
    parameters = {"fault": {"choices": [fault, "none"]}}
    study = ws.study(
        "s", {"objective": {"metric": "loss", "direction": "minimize"}, "parameters": parameters, "launcher": launcher}
    )
    for each in (fault, "none"):
        study.enqueue({"fault": each})
    processes.python(f"{FAULTY}\n    ws.study('s').optimize(lambda trial: train(trial.params['fault']))").finish()
    bad, good = study.trials()
    assert ERRORS[fault] in bad.error and good.status == "done", good.error


@pytest.mark.parametrize("count", [1, 2])
def test_a_client_that_breaks_cuda_is_replaced_or_says_so(processes, count):
    script = f"""{FAULTY}
    def update(weights, round):
        is_first = not os.path.exists("failed")
        Path("failed").touch()
        return covey.Update(weights, train("index" if is_first else "none"))

    fed = ws.federation("f")
    print(fed.run({{"w": torch.ones(1)}}, 2, 2, simulate=lambda _: update, processes={count}).state)
    """
    if count == 1:
        assert "cannot use its GPU any more (CUDA error: device-side" in processes.python(script).finish(1).err
    else:
        assert processes.python(script).finish().out == "done\n"


@pytest.mark.parametrize("ending", ["cancel", "kill"])
@pytest.mark.parametrize("how", [["hog:hog"], ["--", sys.executable, "-c", "import hog; hog.hog(0)"]], ids=["f", "c"])
def test_a_task_that_is_ended_leaves_no_process_on_the_gpu(ws, processes, tmp_path, how, ending):
    """A forked child, such as a loader's worker, would keep all of its parent's memory there."""
    hog = """
        import os, pathlib, time, torch

        def hog(_):
            if not os.path.exists("pids"):
                rows = torch.ones(1 << 28, device="cuda")
                if child := os.fork():
                    pathlib.Path("pids").write_text(f"{os.getpid()} {child}")
                time.sleep(100)
    """
    processes.write("hog.py", hog)
    pool, pids = ws.pool("p"), tmp_path / "pids"
    pool.submit([0], needs={"gpus": 1})
    worker = processes.covey("work", "p", *how)
    holders = [*map(int, eventually(lambda: pids.exists() and pids.read_text().split()))]
    pool.cancel() if ending == "cancel" else os.kill(holders[0], 9)
    worker.wait(60)
    eventually(lambda: not any(map(is_alive, holders)), 10)


LIGHTNING = """
    import argparse, os, lightning, torch

    parser = argparse.ArgumentParser()
    parser.add_argument("--out")
    parser.add_argument("--lr", type=float)
    args, inputs = parser.parse_args(), torch.randn(64, 4, generator=torch.Generator().manual_seed(0))

    class Model(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.layer = torch.nn.Linear(4, 1)

        def training_step(self, batch):
            if self.current_epoch == 2 and not resumed:
                os.kill(os.getpid(), 9)
            assert batch.is_cuda and (self.current_epoch >= 2) == resumed
            return (self.layer(batch) - batch[:, :1]).square().mean()

        def validation_step(self, batch):
            print(f"epoch={self.current_epoch} loss={(self.layer(batch) - batch[:, :1]).square().mean()!r}", flush=True)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), args.lr)

    resumed = os.path.exists(last := f"{args.out}/last.ckpt")
    saving = lightning.pytorch.callbacks.ModelCheckpoint(args.out, save_last=True)
    trainer = lightning.Trainer(
        max_epochs=4, precision="bf16-mixed", callbacks=[saving], logger=False, num_sanity_val_steps=0
    )
    loaders = torch.utils.data.DataLoader(inputs, 8), torch.utils.data.DataLoader(inputs, 64)
    trainer.fit(Model(), *loaders, ckpt_path=last if resumed else None)
"""


def test_a_lightning_script_is_tuned_and_resumes_after_a_kill(ws, processes):
    pytest.importorskip("lightning")
    spec = {
        "command": f"{sys.executable} {processes.write('train.py', LIGHTNING)} --out {{checkpoint_dir}} {{flags}}",
        "objective": {"metric": "loss", "direction": "minimize", "step": "epoch"},
        "parameters": {"lr": {"choices": [1e-6, 0.1]}},
        "parallel": 2,
        "launcher": {"gpus": 0.5},
    }
    processes.covey("tune", processes.write("s.yaml", json.dumps(spec))).finish()
    study = ws.study("s")
    assert [trial.status for trial in study.trials()] == ["done", "done"] and study.best().params == {"lr": 0.1}
    assert [point[0] for point in study.metrics(0)["loss"]] == [0, 1, 2, 3]


def test_a_federation_is_simulated_in_processes_that_share_the_gpu(processes):
    script = """
        from tests.gpu.cuda import small_model, torch, train_step

        def make_client(index):
            def train(weights, round):
                (model := small_model()).load_state_dict(weights)
                train_step(model, torch.optim.SGD(model.parameters(), 0.05), index)
                return covey.Update(model.state_dict(), 16)
            return train

        for count in (1, 2):
            ws.federation(f"f{count}").run(small_model().state_dict(), 3, 4, simulate=make_client, processes=count)
        torch.testing.assert_close(ws.federation("f1").weights(), ws.federation("f2").weights(), rtol=0, atol=0)
    """
    processes.python(script, env=IMPORTABLE).finish()
