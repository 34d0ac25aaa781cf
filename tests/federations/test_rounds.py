import threading

import numpy as np
import pytest

import covey
from covey.values.weights import encode_weights
from tests.federations.support import ByHand, joined, outcomes, simulate, stepping, zeros
from tests.support.waiting import eventually

on_a_folder = pytest.mark.backends("folder")


@pytest.mark.parametrize("size", [4, 40_000])
def test_a_simulation_averages_by_samples_and_keeps_its_history(ws, size):
    fed = ws.federation("f")
    fed.start(zeros(size), rounds=2, clients_per_round=3)
    status = fed.simulate(stepping, clients=3)

    assert (status.kind, status.state, status.counts["rounds"]) == ("federation", "done", 2)
    assert [fed.weights(number)["w"][0] for number in (0, 1, None)] == pytest.approx([0, 14 / 6, 28 / 6])
    first, second = fed.rounds()
    assert (first.number, first.clients, first.missing) == (1, ["client-0", "client-1", "client-2"], [])
    assert first.metrics == pytest.approx({"loss": 8 / 6, "accuracy": 8 / 6})
    assert first.seconds > 0 and first.samples == 60 and 3 * 4 * size < first.bytes < 3 * (4 * size + 500)
    assert second.bytes_down == pytest.approx(first.bytes_down / 2), "the model that was evaluated is trained on"
    train, evaluate = fed.history(client="client-1", round=2)
    assert (train.task, train.outcome, train.samples, train.metrics) == ("train", "counted", 20, {"loss": 1})
    assert (evaluate.task, evaluate.bytes) == ("evaluate", 0) and train.bytes == second.bytes / 3


def test_clients_may_join_before_the_federation_exists(ws):
    fed = ws.federation("f")
    with joined(fed, a=stepping(0), b=stepping(1)[0]):
        assert fed.run(zeros(), rounds=3, clients_per_round=2).state == "done"
    assert fed.weights()["w"][0] == pytest.approx(5)
    assert outcomes(fed, "evaluate") == {"a": "counted"}


@on_a_folder
def test_the_draw_follows_from_the_seed(ws):
    def draws(name, seed):
        fed = simulate(ws, zeros(), stepping, 8, rounds=4, name=name, clients_per_round=3, seed=seed)
        return [record.clients for record in fed.rounds()]

    first = draws("a", 1)
    assert first == draws("b", 1) != draws("c", 2)
    assert {len(each) for each in first} == {3} and len(set(map(tuple, first))) > 1


@on_a_folder
def test_a_wait_says_what_the_round_lacks(ws):
    fed = ws.federation("f")
    fed.start(zeros(), rounds=1, clients=["a", "b"])
    with joined(fed, a=stepping(0), stranger=stepping(5)):
        eventually(lambda: fed.status().counts["clients"] == 1)
        with pytest.raises(covey.Timeout, match="round 1 needs 2 clients, and has 1"):
            fed.wait(timeout=0.05)
        with joined(fed, b=stepping(1)):
            fed.wait()
    assert fed.rounds()[0].clients == ["a", "b"]


def test_with_spares_a_round_closes_on_the_first_updates(ws):
    fed = ws.federation("f")
    fed.start(zeros(), rounds=1, clients_per_round=2, spares=1)
    status = fed.simulate(lambda index: stepping(0 if index < 2 else 1000), clients=3)
    assert status.state == "done" and fed.weights()["w"][0] == 1
    assert fed.rounds()[0].causes == {"client-2": "was not needed"}


def test_stopping_interrupts_a_round_and_resuming_keeps_its_updates(ws):
    calls = []

    def make_client(index):
        def train(weights, round):
            calls.append(index)
            if calls == [0, 1]:
                fed.stop()
                assert round.should_stop()
                return covey.Update({"w": weights["w"] + 1000}, 1)
            return stepping(0)[0](weights, round)

        return train

    fed = ws.federation("f")
    fed.start(zeros(), rounds=1, clients_per_round=3)
    assert fed.simulate(make_client, clients=3).state == "stopped"
    assert fed.rounds() == [] and fed.status().counts["updates"] == 1
    fed.resume()
    assert fed.simulate(make_client, clients=3).state == "done"
    assert calls == [0, 1, 1, 2] and fed.weights()["w"][0] == 1


@on_a_folder
def test_a_client_that_joins_forever_outlasts_a_stop_and_the_end(ws):
    def train(weights, round):
        if round.number == 3:
            raise KeyboardInterrupt
        return stepping(0)[0](weights, round)

    def join():
        with pytest.raises(KeyboardInterrupt):
            fed.join(train, name="a", until="forever")

    fed = ws.federation("f")
    fed.start(zeros(), rounds=1, clients_per_round=1)
    fed.stop()
    (client := threading.Thread(target=join, daemon=True)).start()
    eventually(lambda: fed.status().counts["clients"])
    fed.resume()
    assert fed.wait().state == "done"
    assert fed.run(zeros(), rounds=2, clients_per_round=1).finished == 2
    fed.start(zeros(), rounds=3, clients_per_round=1)
    client.join(60)
    assert fed.status().counts["clients"] == 0


def test_starting_again_adds_rounds_and_keeps_the_stored_weights(ws, caplog):
    simulate(ws, zeros(), stepping, 1, rounds=2)
    assert "other initial weights" not in caplog.text
    fed = simulate(ws, {"w": np.full(4, 100, np.float32)}, stepping, 1, rounds=3)
    assert fed.weights()["w"][0] == 3 and "other initial weights" in caplog.text
    with pytest.raises(covey.Conflict, match="seed is 0, not 1"):
        fed.start(zeros(), rounds=3, clients_per_round=1, seed=1)


@on_a_folder
@pytest.mark.parametrize(
    ("options", "evaluators", "accuracy"),
    [({"evaluate_on": "all"}, 3, 8 / 6), ({"evaluate_on": "all", "evaluate_by": "equal"}, 3, 1), ({}, 1, None)],
)
def test_evaluation_is_by_the_rounds_clients_or_all_and_weighted_or_plain(ws, options, evaluators, accuracy):
    fed = simulate(ws, zeros(), stepping, 3, rounds=2, clients_per_round=1, evaluate_every=2, **options)
    first, second = fed.rounds()
    assert "accuracy" not in first.metrics and len(outcomes(fed, "evaluate")) == evaluators
    assert second.metrics["accuracy"] == pytest.approx(accuracy or int(second.clients[0][-1]))


def test_central_evaluation_sees_each_new_model_and_its_error_fails_the_run_until_it_is_run_again(ws):
    def evaluate(weights, round):
        return {"first": weights["w"][0] / (round.config["fatal"] - round.number)}

    def broken(weights, round):
        return evaluate(weights, round) if round.number == 1 else 1 / 0

    options = {"rounds": 2, "config": {"fatal": 3}}
    with pytest.raises(ZeroDivisionError):
        simulate(ws, zeros(), stepping, 1, evaluate=broken, **options)
    assert "round 2 could not be aggregated: ZeroDivisionError" in ws.federation("f").wait().reason
    fed = simulate(ws, zeros(), stepping, 1, evaluate=evaluate, **options)
    assert [record.metrics["first"] for record in fed.rounds()] == [0.5, 2]
    assert len(fed.history(round=2)) == 2, "it was trained once and evaluated once"


def test_only_the_first_and_the_latest_models_are_kept_if_asked(ws, tmp_path):
    from safetensors.numpy import load_file

    fed = simulate(ws, zeros(40_000), stepping, 1, rounds=4, keep=2)
    assert [fed.weights(number)["w"][0] for number in (0, 3, 4)] == [0, 3, 4]
    for number, message in ((2, "no longer kept"), (5, "has no round 5 yet")):
        with pytest.raises(covey.NotFound, match=message):
            fed.weights(number)
    assert fed.export(tmp_path / "model.safetensors") == 4
    assert load_file(tmp_path / "model.safetensors")["w"][0] == 4


@on_a_folder
def test_a_second_process_under_the_same_name_takes_over(ws):
    fed = ws.federation("f")
    fed.start(zeros(), rounds=1, clients_per_round=1)

    def replaced(weights, round):
        with joined(fed, a=stepping(0)):
            fed.wait()
        fed.start(zeros(), rounds=2, clients_per_round=1)
        return covey.Update({"w": weights["w"] + 1000}, 1)

    with pytest.raises(covey.LeaseLost, match="another process has joined"):
        fed.join(replaced, name="a")
    assert fed.weights()["w"][0] == 1


def test_deleting_ends_the_clients_and_the_driver(ws):
    fed = ws.federation("f")
    with joined(fed, a=lambda weights, round: fed.delete()), pytest.raises(covey.NotFound, match=r"deleted|no fed"):
        fed.run(zeros(), rounds=1, clients_per_round=1, evaluate=lambda weights, round: {})


@on_a_folder
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"rounds": -1}, "rounds: expected int >= 0"),
        ({"clients_per_round": 0}, "clients_per_round must be a whole number"),
        ({"clients_per_round": 2, "min_updates": 3}, "min_updates is 3, which is more than"),
        ({"clients": 10}, "clients must be a list of names"),
        ({"clients": ["a"], "clients_per_round": 2}, "names only 1"),
        ({"deadline": 0}, "deadline: expected float > 0"),
        ({"strategy": "fedsgd"}, "strategy must be one of fedavg, equal, .*not 'fedsgd'"),
        ({"strategy": {"name": "fedadam", "eta": 1}}, "fedadam has no setting 'eta'; it has lr, beta1"),
        ({"strategy": {"name": "trimmed_mean", "trim": 0.5}}, "trim: expected float < 0.5"),
        ({"strategy": "fedbuff", "spares": 1}, "takes no spares"),
        ({"strategy": covey.Strategy()}, r"needs run\(\)"),
        ({"evaluate": print}, r"needs run\(\)"),
        ({"compression": "zip"}, "compression must be one of fp16, int8, topk"),
        ({"local": ["head.*"]}, "matches no entry"),
        ({"local": "*"}, "no entry to train that is not local"),
        ({"config": {"f": print}}, r"config\[.f.\]"),
        ({"round": 3}, "there is no setting 'round'"),
        ({"weights": [np.zeros(2)]}, "must be a mapping"),
        ({"weights": {"w": np.array([np.nan])}}, "NaN in 'w'"),
    ],
)
def test_bad_settings_are_refused_and_create_nothing(ws, options, message):
    with pytest.raises(covey.Invalid, match=message):
        ws.federation("f").start(**{"weights": zeros(), **options})
    assert ws.runs() == []


@on_a_folder
@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"simulated": 5}, "simulated and processes need simulate=make_client"),
        ({"simulate": stepping, "simulated": 0}, "simulated must be a whole number"),
        ({"simulate": stepping, "processes": 0}, "processes must be a whole number"),
    ],
)
def test_a_simulation_that_is_asked_for_wrongly_is_refused_and_creates_nothing(ws, options, message):
    with pytest.raises(covey.Invalid, match=message):
        ws.federation("f").run(zeros(), rounds=0, **options)
    assert ws.runs() == []


@on_a_folder
def test_settings_may_be_given_by_position(ws):
    settings = {"rounds": 1, "clients_per_round": 2, "clients": ["a", "b", "c"], "min_updates": 1, "deadline": 600}
    settings |= {"strategy": "equal", "spares": 0, "evaluate_every": 3, "compression": "fp16", "config": {"a": 1}}
    fed = ws.federation("f")
    fed.start(zeros(), *settings.values(), 7)
    fed.start(zeros(), **settings, seed=7)
    with pytest.raises(covey.Conflict, match="other settings: seed is 7, not 0"):
        fed.start(zeros(), **settings, seed=0)
    assert fed.run(zeros(), *settings.values(), 7, simulate=stepping).state == "done"


@on_a_folder
def test_starting_again_with_fewer_rounds_than_are_finished_keeps_them(ws):
    for rounds in (2, 1):
        status = simulate(ws, zeros(), stepping, 1, rounds=rounds).status()
    assert (status.state, status.finished, status.total, status.reason) == ("done", 2, 2, "it has finished 2 rounds")


@on_a_folder
def test_only_the_answer_that_closes_a_draw_wakes_those_who_wait(ws):
    fed = ws.federation("f")
    fed.start(zeros(), rounds=1, clients_per_round=2)
    first, last = ByHand(fed, "a"), ByHand(fed, "b")
    with ws._session.backend.listen("f") as listener:
        first.answer(encode_weights(zeros()))
        assert listener.wait(0) == set()
        last.answer(encode_weights(zeros()))
        assert listener.wait(0) == {"f"}
