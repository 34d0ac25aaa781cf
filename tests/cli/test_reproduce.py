"""`covey reproduce` and `covey checkpoint`."""

import json
import pickle
import shlex

import pytest

from tests.studies.support import counting, spec_with

pytestmark = pytest.mark.slow


def test_tune_offers_reproduce_for_an_environment_and_that_compares_the_value(shell, ws):
    shell.write("train.sh", 'echo "$BASE" > "$COVEY_CHECKPOINT_DIR/model"; echo "loss=$BASE$1"')
    path = shell.write("s.yaml", json.dumps(spec_with(command="sh train.sh {n}", **counting(2))))
    offered = shlex.split(shell.run("tune", path, "--on", "{name: local, env: {BASE: 7}}").out.splitlines()[-1])
    assert offered[:4] == ["covey", "reproduce", "s", "0"]
    assert shell.run(*offered[1:]).out.startswith("loss=70\ntrial 0 is reproduced\n")
    assert "trial 1 differs\n  loss: 1.0 now, 71.0 in the study" in shell.run("reproduce", "s", 1).out
    shell.write("train.sh", "echo broken; exit 3")
    assert "exited with code 3" in shell.run("reproduce", "s", code=1).err

    shell.run("checkpoint", "s", 1, "--output", "copy")
    assert (shell.folder / "copy/model").read_text() == "7\n"
    assert "exists already" in shell.refused("checkpoint", "s", "--output", "copy")


def test_a_functions_checkpoint_is_written_as_a_pickle(shell, ws):
    study = ws.study("s", spec_with(max_trials=2))
    assert "none is best" in shell.refused("checkpoint", "s")
    study.optimize(lambda trial: trial.number or trial.save({"epoch": 3}) or 0)
    shell.run("checkpoint", "s", "--output", "state.pkl")
    assert pickle.loads((shell.folder / "state.pkl").read_bytes()) == {"epoch": 3}
    assert "saved no checkpoint" in shell.refused("checkpoint", "s", 1)
    assert "has no command" in shell.refused("reproduce", "s")


@pytest.mark.backends("folder")
def test_a_commands_checkpoint_is_still_a_folder_after_a_revision_to_a_function(shell, ws):
    ws.study("s", spec_with(command=["sh", "-c", "echo 7 > {checkpoint_dir}/model; echo loss=1"], max_trials=1)).tune()
    ws.study("s", spec_with(function="train:run", max_trials=1), revise=True)
    shell.run("checkpoint", "s", "--output", "copy")
    assert (shell.folder / "copy/model").read_text() == "7\n"
