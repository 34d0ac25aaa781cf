"""How a spec's parameters reach its command."""

import pytest

import covey
from covey.studies.workers.blueprint import Blueprint, _say_once
from tests.studies.support import LOSS, spec_with


def test_flags_pass_constants_and_budgets_but_not_what_is_inactive_or_in_the_environment():
    parameters = {"optimizer": "adam", "momentum": {"choices": [0.9], "when": {"gpu": 1}}, "gpu": {"choices": [0, 1]}}
    spec = spec_with(
        command="train {flags}",
        parameters=parameters,
        algorithm={"name": "hyperband", "max_budget": 1, "parameter": "epochs"},
        launcher={"name": "local", "env": {"GPU": "{gpu}"}},
    )
    blueprint = Blueprint.of("s", spec)
    assert blueprint.unused == []
    assert sorted(blueprint.first_commands(2)) == [
        ["train", "--optimizer=adam", "--epochs=1"],
        ["train", "--optimizer=adam", "--momentum=0.9", "--epochs=1"],
    ]


def test_flags_are_refused_in_the_environment():
    with pytest.raises(covey.Invalid, match="only as a whole argument"):
        Blueprint.of("s", spec_with(command="train", launcher={"name": "local", "env": {"ARGS": "{flags}"}}))


def test_a_bare_list_is_a_constant_and_says_so_once(caplog):
    for _ in range(2):
        blueprint = Blueprint.of("s", spec_with(command="train {flags}", parameters={"widths": [7, 9]}))
    assert blueprint.first_commands() == [["train", "--widths", "7", "9"]]
    assert caplog.text.count("to try each item write {choices: [7, 9]}") == 1


def test_a_steps_name_is_said_to_have_no_effect_on_event_files(caplog):
    _say_once.cache_clear()
    Blueprint.of("s", spec_with(command="train", objective={**LOSS, "step": "epoch"}, collect={"tensorboard": "logs"}))
    assert "objective.step has no effect" in caplog.text
