"""Tables, graphs and `covey.torch` under a model on the GPU."""

import pytest

import covey
from tests.gpu.cuda import torch

# isort: split
from tests.clusters.test_embedding import EVERY_ID, Model, assert_trained_alike, batches, is_untouched, ours, theirs


def test_tables_and_graphs_answer_on_the_device_of_the_ids(cluster):
    rows, ids = torch.randn(20, 4, device="cuda").bfloat16(), torch.tensor([19, 0], device="cuda")
    table = cluster.table("t", init=rows, partition=EVERY_ID.cuda() % 2)
    table.push(ids, rows[:2])
    table.add(list(ids), list(rows[:2]))
    torch.testing.assert_close(table.pull(ids), 2 * rows[:2])
    graph = cluster.graph("g", edges=(ids, ids.flip(0)), weights=torch.ones(2, device="cuda"))
    ((sources, _),) = graph.sample(ids[:1], [-1])
    torch.testing.assert_close((sources, graph.in_degrees(ids)), (ids[1:], torch.ones_like(ids)))


@pytest.mark.parametrize("default", ["cpu", "cuda"])
@pytest.mark.parametrize("options", [{}, {"num_workers": 2, "pin_memory": True}], ids=["here", "workers"])
@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
def test_loaders_feed_it(cluster, options, default):
    features, edges = torch.randn(20, 4, device="cuda"), torch.randint(20, (2, 60), device="cuda")
    graph, tables = cluster.graph("g", edges=edges, nodes=20), {"x": cluster.table("x", init=features)}
    torch.set_default_device(default)
    try:
        for loader in (
            covey.torch.NeighborLoader(graph, features[:, 0] > -9, [3], 8, tables, shuffle=True, **options),
            covey.torch.LinkLoader(graph, (edges[0], edges[1]), [3], 20, tables, **options),
        ):
            found = list(loader)
            assert len(found) == 3 and found[0].x.is_pinned() == bool(options)
            assert all(each.is_cpu for each in vars(found[0]).values() if torch.is_tensor(each))
            for batch in (each.to("cuda", non_blocking=True) for each in found):
                assert torch.equal(batch.x, features[batch.n_id]) and batch.edge_index.is_cuda
    finally:
        torch.set_default_device(None)


@pytest.mark.parametrize("variation", ["plain", "fused", "default device", "ids on the host"])
@pytest.mark.filterwarnings("error:the model's other gradients")
def test_autocast_a_scaler_and_clipping_do_as_for_pytorchs_embedding(cluster, variation):
    steps = [ids.cuda() for ids in batches(8)]

    def train(model, optimizers):
        scaler, norms = torch.amp.GradScaler(init_scale=256, growth_interval=2), []
        for step, ids in enumerate(steps):
            model.zero_grad()
            for part in ids.split(2):
                with torch.autocast("cuda"):
                    loss = model(part)
                scaler.scale(loss * (1e38 if step == 2 else 1)).backward()
            torch.cuda._sleep(10**8)  # as a large model leaves the GPU behind the host
            for optimizer in optimizers:
                scaler.unscale_(optimizer)
            norms.append(torch.nn.utils.clip_grad_norm_(model.parameters(), 0.05).item())
            for optimizer in optimizers:
                scaler.step(optimizer)
            scaler.update()
        return torch.tensor([*norms[:2], *norms[3:], scaler.get_scale()], device="cpu")

    other = Model(theirs()).cuda()
    reference = [torch.optim.SGD(other.embedding.parameters(), 0.1), torch.optim.SGD(other.head.parameters(), 0.1)]
    with torch.device("cuda" if variation == "default device" else "cpu"):
        model = Model(ours(cluster)).cuda()
        model.head.load_state_dict(other.head.state_dict())
        if variation == "ids on the host":
            model.embedding.register_forward_pre_hook(lambda _, given: given[0].cpu())
            model.embedding.register_forward_hook(lambda _, __, rows: rows.cuda())
        local = torch.optim.SGD(model.parameters(), 0.1, fused=variation == "fused")
        found = train(model, [covey.torch.Optimizer(model), local])
    torch.testing.assert_close(found, train(other, reference), rtol=1e-3, atol=0)
    torch.testing.assert_close(model.embedding.table.pull(EVERY_ID.cuda()), other.embedding.weight, rtol=0, atol=1e-5)


@pytest.mark.parametrize("told", [False, True])
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_pass_on_the_gpus_thread_makes_one_step_and_only_if_it_completes(cluster, reentrant, told):
    """PyTorch runs each device's part of a backward pass in a thread of its own."""
    from torch.utils.checkpoint import checkpoint

    def run(module, hook):
        (late := torch.ones((), requires_grad=True) * 1).register_hook(hook)
        ids = EVERY_ID.cuda()
        inner = checkpoint(lambda scale: module(ids).sum() * scale, late.cuda(), use_reentrant=reentrant)
        (inner + module(ids[:5].cpu() if module is embedding else ids[:5]).square().sum()).backward()

    embedding, other = ours(cluster, "adagrad"), theirs().cuda()
    step = covey.torch.Optimizer(embedding).step if told else lambda: None
    with pytest.raises(ZeroDivisionError):
        run(embedding, lambda _: 1 / 0)
    step()
    assert is_untouched(embedding)
    for module, step_it in [(embedding, step), (other, torch.optim.Adagrad(other.parameters(), 0.1).step)]:
        run(module, lambda _: None)
        step_it()
    assert_trained_alike(embedding, other.cpu())


def test_a_compiled_model_trains_it(cluster):
    model, other = Model(ours(cluster)).cuda(), Model(theirs()).cuda()
    for each, optimizer in [
        (torch.compile(model), covey.torch.Optimizer(model)),
        (other, torch.optim.SGD(other.embedding.parameters(), 0.1)),
    ]:
        each(EVERY_ID.cuda()).backward()
        optimizer.step()
    assert_trained_alike(model.embedding, other.embedding.cpu())
