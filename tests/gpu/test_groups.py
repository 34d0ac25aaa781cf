"""Groups whose members share one GPU."""

import pytest

from tests.clusters.conftest import IMPORTABLE
from tests.gpu.cuda import small_model, torch
from tests.support.waiting import eventually

pytestmark = [pytest.mark.slow, pytest.mark.backends("folder")]

ONE_GPU = IMPORTABLE | {"CUDA_VISIBLE_DEVICES": "0", "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

AVERAGING = """
    from tests.gpu.cuda import torch
    from tests.clusters.test_embedding import Model, assert_trained_alike, batches, ours, theirs

    backend, size, url = sys.argv[1:]
    for generation in range(2):
        with ws.group("g").join(size=int(size)) as member:
            member.init_torch(backend)
            embedding, other = ours(covey.connect(url).cluster("shared"), name=f"t{generation}"), theirs()
            for model, optimizer in [
                (Model(embedding).cuda(), covey.torch.Optimizer(embedding, average=True)),
                (Model(other).cuda(), torch.optim.SGD(other.parameters(), 0.1)),
            ]:
                parallel, scaler = torch.nn.parallel.DistributedDataParallel(model), torch.amp.GradScaler()
                for ids in batches(4, seed=member.rank):
                    model.zero_grad()
                    scaler.scale(parallel(ids.cuda())).backward()
                    scaler.step(optimizer)
                    scaler.update()
            assert_trained_alike(embedding, other.cpu())
            assert [each.item() for each in member.gather(torch.tensor(member.rank).cuda())] == [*range(member.size)]
"""


@pytest.mark.parametrize(("collectives", "size"), [("nccl", 1), ("cpu:gloo,cuda:nccl", 1), ("gloo", 2)])
def test_members_average_as_distributed_data_parallel_does(processes, cluster, shared_workspace, collectives, size):
    for each in [
        processes.python(AVERAGING, collectives, size, shared_workspace.url, env=ONE_GPU) for _ in range(size)
    ]:
        each.finish()


def test_nccl_is_refused_to_members_that_share_a_gpu(processes):
    script = """
        import torch
        with ws.group("g").join(size=2) as member:
            member.init_torch("nccl")
            torch.distributed.all_reduce(torch.ones(1, device="cuda"))
    """
    for each in [processes.python(script, env=ONE_GPU) for _ in range(2)]:
        assert "Invalid: NCCL needs a GPU for each member, and ranks 0 and 1" in each.finish(1).err


ELASTIC = """
    from tests.gpu.cuda import small_model, torch, train_step

    def train(member):
        model = small_model()
        optimizer, first = torch.optim.Adam(model.parameters()), 0
        torch.set_default_device(sys.argv[1])
        member.init_torch()
        if saved := member.restore():
            model.load_state_dict(saved["model"])
            optimizer.load_state_dict(saved["optimizer"])
            first = saved["step"] + 1
        parallel = torch.nn.parallel.DistributedDataParallel(model)
        for step in range(first, 10):
            if (step, member.rank) == (5, 2):
                os.kill(os.getpid(), 9)
            optimizer.zero_grad()
            parallel(torch.arange(8.0, device="cuda").view(2, 4) * step).square().mean().backward()
            optimizer.step()
            if member.rank == 0:
                member.save({"model": model.state_dict(), "optimizer": optimizer.state_dict(), "step": step})

    ws.group("started").join(size=3).barrier()
    for _ in range(3):
        try:
            with ws.group("g").join(size=(2, 3)) as member:
                train(member)
            break
        except covey.MemberLost as error:
            print("lost", error.rank)
"""


@pytest.mark.parametrize("default", ["cpu", "cuda"])
def test_an_elastic_group_goes_on_from_its_checkpoint_after_a_kill(ws, processes, default):
    members = [processes.python(ELASTIC, default, env=ONE_GPU) for _ in range(3)]
    eventually(lambda: None not in [each.poll() for each in members], 120)
    outcomes = sorted((each.returncode, each.out) for each in members)
    assert outcomes == [(-9, ""), (0, "lost 2\n"), (0, "lost 2\n")], [each.err for each in members]
    model = small_model()
    optimizer = torch.optim.Adam(model.parameters())
    for step in range(10):
        optimizer.zero_grad()
        model(torch.arange(8.0, device="cuda").view(2, 4) * step).square().mean().backward()
        optimizer.step()
    torch.testing.assert_close(ws.group("g").restore()["model"]["2.weight"].cuda(), model[2].weight)
