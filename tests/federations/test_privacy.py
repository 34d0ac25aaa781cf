"""The clip, the noise, the ledger and the secret draw."""

import math

import msgspec
import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import kstest, norm

import covey
from covey.client.handle import read_history
from covey.client.value_store import ValueStore
from covey.federations.numerics.privacy import epsilon_after
from covey.federations.ops import clients as clients_ops
from covey.federations.ops import steps as steps_ops
from covey.federations.settings import Privacy
from covey.maintenance.backup import back_up
from covey.values.weights import decode_weights, encode_weights
from tests.federations.support import ByHand, answering, joined, simulate, stepping, zeros
from tests.support.waiting import eventually

PRIVACY = {"clip": 1.0, "noise": 2.0, "delta": 1e-5}
QUIET = {**PRIVACY, "noise": 1e-7}
NAMES = list("abcdef")

in_a_folder = pytest.mark.backends("folder")


def closed_form(noise, rounds, delta=1e-5):
    """The Gaussian mechanism's exact ε (Balle and Wang 2018, theorem 8)."""
    mu = math.sqrt(rounds) / noise
    return brentq(lambda e: norm.cdf(mu / 2 - e / mu) - math.exp(e) * norm.cdf(-mu / 2 - e / mu) - delta, 0, 200)


def unchanged(index):
    return lambda weights, round: covey.Update(weights, 1)


@in_a_folder
def test_the_noise_is_gaussian_with_its_deviation_and_owes_nothing_to_the_seed(ws):
    privacy = {**PRIVACY, "clip": 3.0}
    first, second = (simulate(ws, zeros(100_000), unchanged, 4, name=name, privacy=privacy).weights() for name in "fg")
    assert first["w"].std() == pytest.approx(2 * 3 / 4, rel=0.02)
    assert kstest(first["w"] / 1.5, "norm").pvalue > 1e-9
    assert abs(np.corrcoef(first["w"], second["w"])[0, 1]) < 0.025


@in_a_folder
@pytest.mark.parametrize("compression", [None, "int8"])
def test_whole_changes_are_clipped_and_count_equally_over_a_fixed_divisor(ws, compression):
    def pair(u, v):
        return {"u": np.full(1, u, float), "v": np.full(1, v, float)}

    updates = answering((pair(30, 40), 10**9), (pair(0.5, 0), 1), (pair(math.nan, 0), 1))
    weights = simulate(ws, pair(0, 0), updates, 3, privacy=QUIET, compression=compression).weights()
    assert [*weights["u"], *weights["v"]] == pytest.approx([(0.6 + 0.5) / 3, 0.8 / 3], abs=1e-5)


@in_a_folder
def test_the_client_clips_and_the_aggregator_clips_again(ws):
    (fed := ws.federation("f")).start(zeros(), rounds=1, clients=["a", "b"], privacy=QUIET)
    by_hand = ByHand(fed, "b")
    with joined(fed, a=lambda weights, round: covey.Update({"w": weights["w"] + 100}, 1)):
        by_hand.answer(encode_weights({"w/0/values": np.full(4, 1000, np.float32)}))
        step = ws._session.wait(steps_ops.next_step, steps_ops.Drive("f"), 60)
        sent = decode_weights(ValueStore(ws._session, "f").fetch(step.uploads[0].stored))
        assert sent["w/0/values"] == pytest.approx([0.5] * 4)
        fed.wait()
    assert fed.weights()["w"] == pytest.approx([0.5] * 4, abs=1e-5)


@in_a_folder
def test_a_server_optimizer_acts_on_the_private_mean(ws):
    fed = simulate(ws, zeros(), stepping, 2, rounds=2, privacy=QUIET, strategy={"name": "fedavgm", "momentum": 0.5})
    assert fed.weights()["w"] == pytest.approx([0.5 + 0.75] * 4, abs=1e-5)


def test_epsilon_is_the_closed_form_and_the_run_ends_before_it_passes_the_limit(ws):
    limit = closed_form(2, 3) + 0.01
    fed = simulate(ws, zeros(), stepping, 2, rounds=9, privacy={**PRIVACY, "max_epsilon": limit})
    fed.start(rounds=20)
    assert [each.epsilon for each in fed.rounds()] == pytest.approx([closed_form(2, n) for n in (1, 2, 3)], rel=1e-6)
    status = fed.status()
    assert status.state == "done" and "max_epsilon" in status.reason and status.details["epsilon"] <= limit
    assert "accuracy" in fed.rounds()[-1].metrics


def test_sampling_earns_the_credit_that_another_accountant_gives():
    import dp_accounting as dp

    event = dp.PoissonSampledDpEvent(0.1, dp.GaussianDpEvent(1.5))
    looser = dp.rdp.RdpAccountant(range(2, 40)).compose(event, 50).get_epsilon(1e-5)
    assert 0.8 * looser < epsilon_after(Privacy(1, 1.5, 1e-5, rate=0.1), 50) < looser < closed_form(1.5, 50)


@in_a_folder
@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"spares": 1}, "spares"),
        ({"strategy": "fedbuff"}, "fedbuff"),
        ({"strategy": "median"}, "median"),
        ({"strategy": covey.Strategy()}, "Strategy"),
        ({"compression": "topk"}, "topk"),
        ({"averaged": ["w"]}, "cannot cover 'w'"),
        ({"max_samples": 5}, "max_samples"),
        ({"weights": {**zeros(), "n": np.zeros(1, int), "running_var": np.ones(1)}}, "'n'.*'running_var'"),
        ({"privacy": {**PRIVACY, "rate": 0.5}}, "needs `clients`"),
        ({"privacy": {**PRIVACY, "rate": 0.5}, "clients": NAMES, "clients_per_round": 2}, "no clients_per_round"),
        ({"privacy": {**PRIVACY, "max_epsilon": 0.1}}, "allows no round"),
        ({"privacy": {**PRIVACY, "noise": 0}}, "noise"),
    ],
)
def test_what_would_break_the_bound_is_refused_at_the_start(ws, options, complaint):
    with pytest.raises(covey.Invalid, match=complaint):
        ws.federation("f").run(**{"weights": zeros(), "privacy": PRIVACY, **options})
    assert ws.runs() == []


@in_a_folder
@pytest.mark.parametrize("privacy", [None, {**PRIVACY, "noise": 1}, {**PRIVACY, "max_epsilon": 99}])
def test_privacy_cannot_be_revised(ws, privacy):
    (fed := ws.federation("f")).start(zeros(), privacy=PRIVACY)
    with pytest.raises(covey.Conflict, match="privacy"):
        fed.start(privacy=privacy, revise=True)


@in_a_folder
def test_an_empty_draw_is_a_round_and_no_draw_is_made_again(ws):
    options = {"clients": NAMES, "rounds": 3, "simulate": lambda index: lambda weights, round: 1 / 0}
    for name, rate in (("nobody", 1e-12), ("failing", 1)):
        status = (fed := ws.federation(name)).run(zeros(20_000), privacy={**PRIVACY, "rate": rate}, **options)
        assert [(each.clients, each.draws) for each in fed.rounds()] == [([], 1)] * 3
        assert fed.weights(1)["w"].std() == pytest.approx(2 / (6 * rate), rel=0.05)
    assert "spent its privacy without" in status.notices[0]


@pytest.mark.backends("sqlite", "postgres")
def test_a_site_learns_nothing_of_a_secret_draw(ws, connect, shared_server):
    def make_client(index):
        def train(weights, round):
            seen.add((round.number, repr(site.status())))
            return covey.Update(weights, 5, {"loss": 1}, sums={"count": 1})

        return train, stepping(index)[1]

    token, seen = shared_server.new_token("worker", client="c"), set()
    site, fed = connect(token=token).federation("f"), ws.federation("f")
    fed.run(zeros(), rounds=8, clients=NAMES, privacy={**PRIVACY, "rate": 0.5}, simulate=make_client)
    assert len({tuple(each.clients) for each in fed.rounds()}) > 1 and len(seen) == len(dict(seen))
    for theirs, ours in zip(site.rounds(), fed.rounds(), strict=True):
        shown = {name for name, value in msgspec.structs.asdict(theirs).items() if value}
        assert shown == {"number", "draws", "epsilon", "eligible", "clients_per_round", "min_updates"}
        assert theirs.epsilon == ours.epsilon
    assert site.status().counts == {"rounds": 8}
    assert len({(each.id - NAMES.index(each.client)) % 6 for each in fed.history()}) == 1  # no gap tells of others
    with pytest.raises(covey.Denied, match="secret"):
        list(read_history(site._session, "f", "train"))
    assert connect(token=shared_server.new_token("worker")).federation("f").history() == []


@pytest.mark.backends("sqlite")
def test_ids_of_assignments_tell_a_site_nothing(ws, connect, shared_server):
    site, fed = connect(token=shared_server.new_token("worker", client="a")), ws.federation("f")
    fed.run(zeros(), rounds=24, clients=["a", "b"], privacy={**PRIVACY, "rate": 0.5}, simulate=stepping)
    trainings = [each for each in fed.history() if each.task == "train"]
    assert len({each.id - 4 * each.round - "ab".index(each.client) for each in trainings}) == 1  # also past empty draws
    seated, theirs = ByHand(site.federation("f"), "a").seated, next(each for each in trainings if each.client == "b")
    for guess in (theirs.id, 10**6):
        assert site._session.call(clients_ops.wanted, clients_ops.AboutAssignment(*seated, guess)) is False
        with pytest.raises(covey.LeaseLost):
            site._session.call(clients_ops.answer, clients_ops.Answer(*seated, guess, "failed"))


@in_a_folder
def test_a_central_evaluate_sees_only_stored_models_even_when_it_fails(ws):
    def evaluate(weights, round):
        seen.append(weights["w"].tolist())
        assert fed.weights(round.number)["w"].tolist() == seen[-1]
        assert len(seen) > 1, "the first call fails"
        fed.stop()
        return {"score": 1}

    fed, seen = ws.federation("f"), []
    options = {"clients": ["a"], "privacy": PRIVACY, "evaluate": evaluate, "simulate": stepping}
    with pytest.raises(AssertionError, match="the first call"):
        fed.run(zeros(), **options)
    assert fed.run(**options).state == "stopped"
    assert seen == [fed.weights()["w"].tolist()] * 2 and fed.rounds()[0].central_metrics == {"score": 1}


@in_a_folder
def test_a_backup_made_during_an_evaluation_has_that_model_and_what_it_cost(ws, tmp_path):
    def evaluate(weights, round):
        if round.number == 2:
            back_up(ws._session.backend, tmp_path / "copy")
        return {"score": 1}

    fed = ws.federation("f")
    fed.run(zeros(), rounds=2, clients=["a"], privacy=PRIVACY, evaluate=evaluate, simulate=stepping)
    with covey.connect(tmp_path / "copy") as copy:
        copy.pool("work begins").submit([1])
        restored = copy.federation("f")
        assert (restored.status().state, len(restored.rounds())) == ("failed", 1)
        assert (restored.weights(2)["w"] == fed.weights()["w"]).all()
        assert restored.status().details["epsilon"] == pytest.approx(closed_form(2.0, 2))


@in_a_folder
def test_a_restored_private_federation_refuses_to_train_on(ws, tmp_path):
    fed = simulate(ws, zeros(), stepping, 2, privacy=PRIVACY)
    fed.start(rounds=3)
    back_up(ws._session.backend, tmp_path / "copy")
    with covey.connect(tmp_path / "copy") as copy:
        restored = copy.federation("f")
        for attempt in (restored.resume, lambda: restored.start(rounds=5)):
            assert "backup" in restored.status().reason
            with pytest.raises(covey.Conflict, match="backup"):
                attempt()
            assert restored.simulate(stepping, 2).state == "failed"
        assert restored.rounds() == fed.rounds() and (restored.weights()["w"] == fed.weights()["w"]).all()


@in_a_folder
def test_a_released_client_is_told_to_upgrade(ws):
    ws.federation("f").start(zeros(), privacy=PRIVACY)
    with pytest.raises(covey.Invalid, match="upgrade"):
        ws._session.call(clients_ops.join, clients_ops.Join("f", ws._session.lease, ["seat-0001"], "a"))


DRIVER = """
    import os, signal, sys
    import numpy as np
    import covey

    def evaluate(weights, round):
        with open("seen", "a") as seen:
            print(round.number, weights["w"][0].hex(), file=seen)
        if round.number >= int(sys.argv[1]):
            os.kill(os.getpid(), signal.SIGKILL)

    privacy = {"clip": 1.0, "noise": 2.0, "delta": 1e-5, "max_epsilon": float(sys.argv[2])}
    covey.connect().federation("f").run({"w": np.zeros(20_000)}, clients=["a"], privacy=privacy, evaluate=evaluate)
"""


@pytest.mark.slow
@pytest.mark.backends("folder", "postgres")
def test_the_ledger_holds_with_two_drivers_that_are_killed(ws, processes, tmp_path):
    fed, limit = ws.federation("f"), closed_form(2, 12) + 0.01
    with joined(fed, a=unchanged(0)):
        for fatal in (4, 8):
            drivers = [processes.python(DRIVER, fatal, limit) for _ in range(2)]
            eventually(lambda drivers=drivers: all(each.poll() == -9 for each in drivers), timeout=120)
        for driver in [processes.python(DRIVER, 99, limit) for _ in range(2)]:
            driver.finish()
    assert [each.epsilon for each in fed.rounds()] == pytest.approx([closed_form(2, n) for n in range(1, 13)])
    stored = {f"{number} {fed.weights(number)['w'][0].hex()}" for number in range(1, 13)}
    assert set((tmp_path / "seen").read_text().splitlines()) == stored
