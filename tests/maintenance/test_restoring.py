"""A restored workspace, as its users meet it. `tests/model/test_restores.py` goes through every kind of hold."""

from contextlib import ExitStack

import numpy as np
import optuna
import pytest

import covey
from covey.compat import optuna as compat
from covey.maintenance.backup import back_up
from tests.studies.support import counting, spec_with


@pytest.mark.slow
def test_a_new_trial_does_not_resume_from_the_folder_of_a_forgotten_one(folder, ws, tmp_path):
    script = tmp_path / "train.sh"
    script.write_text('mkdir -p "$1"; echo loss=$(ls "$1" | wc -l); touch "$1/model"')
    launcher = {"name": "local", "workdir": str(tmp_path / "work")}
    spec = spec_with(command=f"sh {script} {{checkpoint_dir}} {{n}}", launcher=launcher, **counting(1))
    ws.study("s", spec)
    back_up(ws._session.backend, tmp_path / "copy")
    ws.agent(until="done")
    with covey.connect(tmp_path / "copy") as copy:
        copy.agent(until="done")
        assert copy.study("s").best().value == 0
    assert len(list((tmp_path / "work").rglob("model"))) == 2


def test_a_revised_study_goes_on_from_its_backup(folder, ws, tmp_path):
    ws.study("s", spec_with(**counting(2))).optimize(lambda trial: trial.params["n"])
    study = ws.study("s", spec_with(**counting(4)), revise=True)
    study.exclude([0], reason="a bug")
    back_up(ws._session.backend, tmp_path / "copy")
    with covey.connect(tmp_path / "copy") as copy:
        restored = copy.study("s", spec_with(**counting(2)))  # the earlier file still joins
        assert restored.revisions() == study.revisions()
        restored.optimize(lambda trial: trial.params["n"])
        assert [(each.params["n"], each.revision) for each in restored.trials()] == [(0, 1), (1, 1), (2, 2), (3, 2)]
        assert restored.best().number == 1


def test_an_optuna_program_goes_on_from_a_backup_made_during_a_trial(folder, ws, tmp_path):
    def objective(trial):
        x = trial.suggest_float("x", 0, 1)
        if trial.number == 1 and not (tmp_path / "copy").exists():
            back_up(ws._session.backend, tmp_path / "copy")
        return x

    study = compat.create_study(study_name="s", workspace=ws, sampler=optuna.samplers.RandomSampler())
    study.set_user_attr("data", "digits")
    study.optimize(objective, n_trials=2)
    with covey.connect(tmp_path / "copy") as copy:
        restored = compat.load_study(study_name="s", workspace=copy, sampler=optuna.samplers.RandomSampler())
        restored.optimize(objective, n_trials=2)
        assert [trial.value for trial in restored.trials[:2]] == [trial.value for trial in study.trials]
        assert [each.status for each in copy.study("s").trials()] == ["done"] * 3
        assert restored.user_attrs == {"data": "digits"}


def test_an_optuna_program_in_a_restore_forgets_what_the_backup_lacks(folder, ws, tmp_path, monkeypatch):
    study = compat.create_study(study_name="s", workspace=ws, sampler=optuna.samplers.RandomSampler())
    back_up(ws._session.backend, tmp_path / "copy")
    study.optimize(lambda trial: 0, n_trials=1)
    trial = study.ask()
    assert study.best_value == 0
    with covey.connect(tmp_path / "copy") as copy, monkeypatch.context() as patches:
        copy.pool("work begins").submit([1])
        patches.setattr(ws._session, "backend", copy._session.backend)
        with pytest.raises(covey.Conflict, match="restored from a backup"):
            trial.suggest_float("x", 0, 1)
        study.optimize(lambda trial: 5, n_trials=1)
        assert [each.value for each in study.trials] == [5]


def test_an_optuna_program_is_told_when_a_restore_takes_the_trial_that_it_has_just_ended(
    folder, ws, tmp_path, monkeypatch
):
    study = compat.create_study(study_name="s", workspace=ws, sampler=optuna.samplers.RandomSampler())
    back_up(ws._session.backend, tmp_path / "copy")
    study.tell(trial := study.ask(), 1)
    with covey.connect(tmp_path / "copy") as copy, monkeypatch.context() as patches:
        copy.pool("work begins").submit([1])
        patches.setattr(ws._session, "backend", copy._session.backend)
        assert study.trials == []
        with pytest.raises(covey.Conflict, match="restored from a backup"):
            study._storage.get_trial(trial._trial_id)  # as `optimize` does for its callbacks


def test_a_backup_that_two_workers_open_at_once_is_restored_once(folder, ws, tmp_path, monkeypatch):
    ws.pool("p").submit([1])
    back_up(ws._session.backend, tmp_path / "copy")
    with covey.connect(tmp_path / "copy") as slow, covey.connect(tmp_path / "copy") as quick, ExitStack() as holds:
        migrate, claimed = slow._session.backend._migrate, []

        def be_overtaken():
            claimed.append(holds.enter_context(quick.pool("p").claim()))
            migrate()

        monkeypatch.setattr(slow._session.backend, "_migrate", be_overtaken)
        slow.pool("p").submit([2])
        claimed[0].complete("kept")
        assert [task.result for task in slow.pool("p").tasks(status="done")] == ["kept"]


def test_an_actor_does_not_take_forgotten_weights_for_a_new_version_of_their_number(folder, ws, tmp_path, monkeypatch):
    actor = ws.exchange("rl", capacity=1)
    actor.publish({"w": np.zeros(1)})
    back_up(ws._session.backend, tmp_path / "copy")
    actor.publish({"w": np.ones(1)})
    assert actor.policy().version == 2
    with covey.connect(tmp_path / "copy") as copy, monkeypatch.context() as patches:
        assert copy.exchange("rl").publish({"w": np.full(1, 5.0)}) == 2
        patches.setattr(ws._session, "backend", copy._session.backend)
        assert actor.latest().weights["w"] == [5]


@pytest.mark.parametrize("republished", [0, 2])
def test_an_actor_hears_that_a_restore_has_undone_its_version(folder, ws, tmp_path, monkeypatch, caplog, republished):
    learner, actor, idle = ws.exchange("rl", capacity=9), ws.exchange("rl"), ws.exchange("rl")
    learner.publish({"w": np.zeros(1)})
    idle.policy()
    back_up(ws._session.backend, tmp_path / "copy")
    assert [learner.publish({"w": np.ones(1)}) for _ in range(2)] == [2, 3]
    actor.policy()
    with covey.connect(tmp_path / "copy") as copy, monkeypatch.context() as patches:
        for _ in range(republished):
            copy.exchange("rl").publish({"w": np.full(1, 5.0)})
        patches.setattr(ws._session, "backend", copy._session.backend)
        assert [actor.submit(["game"], version) for version in (1, 2, 3)] == [True, False, False]
        with pytest.raises(covey.Timeout):
            idle.latest(newer_than=1 + republished, timeout=0)
        assert idle.latest().version == 1 + republished
        assert "restored" not in caplog.text  # its version is in the backup

        policy = actor.latest(newer_than=3, timeout=0)
        assert (policy.version, policy.weights["w"][0]) == (1 + republished, 5 if republished else 0)
        assert actor.submit(["game"], actor.policy().version)
        assert caplog.text.count("restored from a backup that lacks version 3") == 1


def test_a_learner_does_not_take_anothers_version_for_its_own_forgotten_one(folder, ws, tmp_path, monkeypatch):
    learner = ws.exchange("rl", capacity=1)
    back_up(ws._session.backend, tmp_path / "copy")
    assert learner.publish({"w": np.ones(1)}) == 1
    with covey.connect(tmp_path / "copy") as copy, monkeypatch.context() as patches:
        assert copy.exchange("rl").publish({"w": np.full(1, 5.0)}) == 1
        patches.setattr(ws._session, "backend", copy._session.backend)
        with pytest.raises(covey.LeaseLost, match="another learner has published a version 1 of its own"):
            learner.publish({"w": np.ones(1)})
        assert learner.publish(learner.latest().weights) == 2


@pytest.mark.parametrize("is_replaced", [False, True])
def test_a_learner_that_the_backup_never_knew_goes_on_unless_it_was_replaced(
    folder, ws, tmp_path, monkeypatch, is_replaced
):
    ws.exchange("rl", capacity=1).publish({"w": np.zeros(1)})
    back_up(ws._session.backend, tmp_path / "copy")
    with covey.connect(folder) as later, covey.connect(tmp_path / "copy") as copy, monkeypatch.context() as patches:
        learner = later.exchange("rl", capacity=1)
        assert [learner.publish({"w": np.ones(1)}) for _ in range(3)] == [2, 3, 4]
        patches.setattr(later._session, "backend", copy._session.backend)
        if is_replaced:
            assert copy.exchange("rl").publish({"w": np.full(1, 5.0)}) == 2
            with pytest.raises(covey.LeaseLost, match="another has published version 2"):
                learner.publish({"w": np.ones(1)})
            learner.latest()
        assert learner.publish({"w": np.ones(1)}) == 2 + is_replaced


@pytest.mark.parametrize("republished", [0, 2])
def test_a_replay_counts_the_rows_of_an_undone_version_under_the_last_that_it_has(
    folder, ws, tmp_path, monkeypatch, republished
):
    learner, actor = ws.exchange("dqn", replay=9), ws.exchange("dqn")
    learner.publish({"w": np.zeros(1)})
    back_up(ws._session.backend, tmp_path / "copy")
    assert [learner.publish({"w": np.ones(1)}) for _ in range(2)] == [2, 3]
    actor.policy()
    with covey.connect(tmp_path / "copy") as copy, monkeypatch.context() as patches:
        for _ in range(republished):
            copy.exchange("dqn").publish({"w": np.full(1, 5.0)})
        patches.setattr(ws._session, "backend", copy._session.backend)
        for version in (0, 1, 2, 3):
            actor.extend({"given": np.array([version])}, version)
        actor.extend({"given": np.array([-1])}, actor.policy().version)

        sample = copy.exchange("dqn").sample(200, seed=0)
        stored = dict(zip(sample.columns["given"].tolist(), sample.versions.tolist(), strict=True))
        assert stored == {0: 0, 1: 1, 2: 1, 3: 1, -1: 1 + republished}
        (notice,) = copy.exchange("dqn").status().notices
        assert "a version that a restore has undone" in notice
