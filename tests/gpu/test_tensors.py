"""CUDA tensors as values, weights, rows and metrics."""

import numpy as np
import pytest

import covey
from tests.gpu.cuda import assert_copied_to_cpu, small_model, torch, train_step

pytestmark = pytest.mark.backends("folder", "sqlite")

PRIVATE = {"privacy": {"clip": 1, "noise": 1, "delta": 1e-5}, "local": ["1.*"]}


def test_definitions_results_and_metrics(ws):
    matrix = torch.randn(300, 200, device="cuda")
    value = {
        "views": [matrix, matrix.T, matrix[::2, 3], matrix[0, 0], matrix[:0], matrix[0].expand(3, -1)],
        "dtypes": [matrix.to(each) for each in (torch.bfloat16, torch.half, torch.bool, torch.int8)],
        "conjugate": torch.complex(matrix, matrix).conj(),
        "channels last": torch.randn(2, 3, 4, 5, device="cuda").to(memory_format=torch.channels_last),
        "pinned": matrix.cpu().pin_memory(),
        "loss": torch.nn.Parameter(torch.tensor(0.25, device="cuda")) * 2,
    }
    pool = ws.pool("p")
    assert pool.submit([matrix]).ids == pool.submit([matrix.cpu()]).ids

    def work(_):
        covey.current_task().report(step=torch.tensor(3, device="cuda"), loss=value["loss"].bfloat16())
        return value

    pool.work(work)
    (task,) = pool.tasks(result={"loss": {"$gt": 0.4}})
    assert_copied_to_cpu(task.result, value)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_checkpoint_continues_exactly(ws, dtype):
    def build():
        model = small_model(dtype)
        return model, torch.optim.AdamW(model.parameters(), fused=True)

    (model, optimizer), (later, its_optimizer) = build(), build()
    pool = ws.pool("p")
    pool.submit([0])
    with pool.claim() as task:
        train_step(model, optimizer)
        task.save([model.state_dict(), optimizer.state_dict(), torch.cuda.get_rng_state()])
    drawn = torch.rand(3, device="cuda")
    with pool.claim() as task:
        for load, state in zip(
            [later.load_state_dict, its_optimizer.load_state_dict, torch.cuda.set_rng_state],
            task.restore(),
            strict=True,
        ):
            load(state)
    train_step(model, optimizer, 1)
    train_step(later, its_optimizer, 1)
    torch.testing.assert_close(later.state_dict(), model.state_dict(), rtol=0, atol=0)
    assert torch.equal(torch.rand(3, device="cuda"), drawn)


@pytest.mark.parametrize(
    "settings",
    [{}, {"compression": "int8"}, {"frozen": ["0.*"], "local": ["1.*"]}, PRIVATE],
    ids=str,
)
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_federation_learns_what_it_does_from_copies_on_the_cpu(ws, settings, dtype):
    def federate(name, device):
        def make_client(index):
            model = small_model(dtype)
            model[0].requires_grad_("frozen" not in settings)

            def train(weights, round):
                model.load_state_dict(weights)
                loss = train_step(model, torch.optim.SGD(model.parameters(), 0.05), index).to(device)
                state = {name: each.to(device) for name, each in model.state_dict().items()}
                count, hits = torch.tensor(16, device=device), torch.ones(2, device=device)
                return covey.Update(state, count, {"loss": loss}, sums={"hits": hits, "listed": list(hits)})

            return train

        fed = ws.federation(name)
        initial = small_model(dtype).to(device).state_dict()
        status = fed.run(initial, 3, 2, simulate=make_client, **settings)
        assert status.state == "done", status.reason
        np.testing.assert_equal(fed.rounds()[-1].sums, {"hits": [2, 2], "listed": [2, 2]})
        return fed.weights()

    if "privacy" in settings:
        pytest.importorskip("dp_accounting")
        small_model(dtype).load_state_dict(federate("private", "cuda"))
    else:
        assert_copied_to_cpu(federate("cuda", "cuda"), federate("cpu", "cpu"))


def test_labels_are_partitioned():
    labels = torch.arange(40, device="cuda") % 4
    expected = covey.partition(labels.tolist(), 2, "dirichlet")
    for given in (labels, list(labels)):
        np.testing.assert_equal(covey.partition(given, 2, "dirichlet"), expected)


@pytest.mark.parametrize("frozen", [[], ["0.*"]])
def test_an_exchange_carries_weights_and_items(ws, frozen):
    model, exchange = small_model(torch.bfloat16), ws.exchange("x", frozen=frozen)
    model[0].requires_grad_(False)
    optimizer = torch.optim.Adam(model.parameters())
    exchange.publish(model.state_dict())
    items = [{"obs": torch.randn(5000, 4, device="cuda")}, torch.tensor(1, device="cuda")]
    exchange.submit(items, exchange.policy().version)
    with exchange.drain(2) as batch:
        assert_copied_to_cpu(list(batch.items), items)
        exchange.report(1, loss=train_step(model, optimizer))
        batch.commit(model.state_dict(), checkpoint=optimizer.state_dict())
    assert_copied_to_cpu(ws.exchange("x").policy().weights, model.state_dict())
    assert_copied_to_cpu(exchange.restore()["state"], optimizer.state_dict()["state"])


def test_a_replay_takes_rows_and_priorities(ws):
    exchange, observations = ws.exchange("x", replay=100), torch.randn(10, 4, device="cuda").bfloat16()
    exchange.publish(small_model().state_dict())
    numbers = torch.arange(10, device="cuda")
    exchange.extend({"obs": observations, "steps": list(numbers)}, 1, priorities=numbers + 1.0)
    sample = exchange.sample(64, alpha=1)
    steps = torch.as_tensor(sample.columns["steps"])
    assert_copied_to_cpu(sample.columns["obs"], observations[steps])
    errors = torch.nn.Parameter(torch.ones(64, device="cuda")) * (steps.cuda() == steps[0])
    exchange.prioritize(torch.as_tensor(sample.ids, device="cuda"), errors)
    assert set(exchange.sample(64, alpha=1).columns["steps"].tolist()) & set(steps.tolist()) == {steps[0].item()}
