"""A study's spec, in Covey's form or Katib's. It is given as JSON; `task_files` tries the syntax of YAML."""

import json
from contextlib import suppress

from covey.compat import katib
from covey.compat.optuna import encoding
from covey.core.settings import typed
from covey.errors import Conflict, Invalid
from covey.launchers.engines.slurm_commands import SlurmSettings
from covey.launchers.settings import choose
from covey.studies import revising
from covey.studies.parameters import Choice
from covey.studies.spec import parse_spec
from tests.studies.workers.reading import spec_for

EARLIER = spec_for("loss")


def specs(data):
    """A spec that is accepted reads back the same, has only points that it accepts, and is no revision of itself."""
    try:
        document = json.loads(data)
        json.dumps(document, ensure_ascii=False).encode()  # the reader of YAML lets no lone surrogate through
    except (ValueError, RecursionError):
        return
    try:
        document = katib.to_spec([document]) or document
        spec = parse_spec(document if isinstance(document, dict) else {})
    except Invalid:
        return
    stored = json.dumps(spec.to_mapping())
    again = parse_spec(json.loads(stored))
    assert json.dumps(again.to_mapping()) == stored
    assert not revising.changes(spec, again)
    with suppress(Conflict):
        revising.redeclared("study", EARLIER, spec, revise=True)
    assert all(violation == violation for violation in spec.violations(dict.fromkeys(spec.recorded, 1.0)))
    _check_points(spec.space)
    _check_launcher(spec.launcher)


def _check_points(space):
    assert space.size is None or space.size > 0
    for unit in (0.0, 0.3, 1.0):
        point = space.build(lambda _, parameter, unit=unit: parameter.from_unit(unit))
        assert space.accept(point).keys() == point.keys()
        assert all(0 <= space[name].to_unit(value) <= 1 for name, value in point.items())
    for parameter in space.values():
        if isinstance(parameter, Choice):
            stored = json.dumps([{"repr": each} if isinstance(each, str) else None for each in parameter.choices])
            assert len(encoding.load(stored).choices) == parameter.size


def _check_launcher(launcher):
    try:
        given = choose(launcher, "slurm")
        settings = typed({key: given[key] for key in given.keys() - {"name"}}, SlurmSettings, strict=False)
    except Invalid:
        return
    assert settings.memory is None or settings.memory_bytes > 0
