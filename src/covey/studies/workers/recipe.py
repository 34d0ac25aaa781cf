"""How a spec's command, environment and metric paths are filled in for one trial."""

import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from covey.client.session import Session
from covey.errors import Invalid
from covey.launchers.settings import choose
from covey.pools.workers.plan import checkpoints_folder
from covey.pools.workers.source import Source
from covey.pools.workers.templates import Template
from covey.studies.records import TrialRecord
from covey.studies.spec import BUILT_IN_PLACEHOLDERS, Collect, Spec
from covey.studies.workers.own_paths import OwnPaths

SEED = "$seed"  # among a trial's fields, where no parameter can have its name
OWN_PATHS = "$own paths"  # likewise, in a second run


class Recipe:
    """`launcher` is the spec's, or a driver's own."""

    def __init__(self, spec: Spec, launcher: Mapping[str, Any]) -> None:
        assert spec.command is not None
        self._spec = spec
        self._command = Template(spec.command)
        launcher = choose(launcher)
        self._is_local = launcher["name"] == "local"
        variables = launcher["env"] if isinstance(launcher.get("env"), dict) else {}  # the launcher refuses others
        self._environment = {key: _Text(str(text)) for key, text in variables.items()}
        self.collect = spec.collect or Collect()
        path = self.collect.file or self.collect.tensorboard
        self._metrics_path = _Text(path) if path else None

    def check(self, known: Collection[str], parallel: int) -> None:
        """Raises `Invalid` for a placeholder that is not in `known`, or that may have no value."""
        texts = [*self._environment.values(), *filter(None, [self._metrics_path])]
        for template in (self._command, *(text.template for text in texts)):
            template.check([*known, *BUILT_IN_PLACEHOLDERS, "seed"])
        for name in sorted(self._command.required.union(*(text.template.fields for text in texts))):
            if name in self._spec.space and self._spec.space[name].when:
                raise Invalid(
                    f"{{{name}}} has no value in some trials, because of its `when`; write the command as a list, "
                    f'and nest the part that needs it: [python, train.py, [--{name}, "{{{name}}}"]]'
                )
        if parallel > 1 and self._metrics_path and not self._metrics_path.template.fields & {*BUILT_IN_PLACEHOLDERS}:
            raise Invalid("parallel trials would share the path in `collect`; put {trial} or {checkpoint_dir} in it")

    def uses(self, name: str) -> bool:
        """Whether a parameter of that name, or a part of it, goes into the arguments or the environment."""
        return bool(self._command.spreads(self._spec.space)) or self._command.mentions(name) or self._exports(name)

    @property
    def takes_folder(self) -> bool:
        """Whether the arguments may name the checkpoint folder."""
        return self._command.mentions("checkpoint_dir") or "overrides" in self._command.spreads(self._spec.space)

    @property
    def takes_number(self) -> bool:
        """Whether the arguments may name a path after the trial."""
        return self._command.mentions("trial")

    def arguments(self, fields: Mapping[str, Any]) -> list[str]:
        own = (*BUILT_IN_PLACEHOLDERS, SEED, OWN_PATHS)
        params = {name: value for name, value in fields.items() if name not in own and not self._exports(name)}
        return [_settled(text, fields) for text in self._command.fill(self._seeded(fields), params)]

    @property
    def unseeded(self) -> str | None:
        """Why a trial's seed may not reach its script."""
        if "seed" in self._spec.space:
            return "the parameter `seed` fills {seed}, so the fresh seed is not passed on, except as $COVEY_SEED"
        if self._command.mentions("seed") or self._exports("seed"):
            return None
        return "the command has no {seed}, so the seed is not passed on, unless the script reads $COVEY_SEED"

    def source(self, folder: Path) -> Source:
        return Source.of_command(self._command.literals, folder)

    def arguments_suffice(self, trial: TrialRecord) -> bool:
        """Whether a shell that runs the arguments repeats the trial. Otherwise that takes `covey reproduce`."""
        return self._is_local and not self._environment and trial.parent is None and trial.status != "stopped"

    def for_second_run(self, trial: TrialRecord, checkpoints: Path, folder: Path) -> dict[str, Any]:
        """The fields with which a trial runs again in `folder`, and leaves what it wrote the first time alone."""
        fields = fields_for(trial.number, trial.params, checkpoints, trial.seed)
        paths = OwnPaths(trial, folder)
        marked = {**fields, "trial": paths.fresh_name}
        paths.choose([*self.arguments(marked), *self.environment(marked).values()])
        return {**marked, OWN_PATHS: paths}

    def shares_hydras_folder(self, folder: Path) -> bool:
        """Whether it runs a Hydra program, and leaves it to name its output folder by the second."""
        if "overrides" in self._command.spreads(self._spec.space) or "hydra.run.dir" in str(self._spec.command):
            return False
        with suppress(OSError):
            return any(b"@hydra.main" in file.read_bytes() for file in self.source(folder).files)
        return False

    def environment(self, fields: Mapping[str, Any]) -> dict[str, str]:
        own = {key: text.fill(self._seeded(fields)) for key, text in self._environment.items()}
        return {"COVEY_SEED": str(fields[SEED]), **own}

    def metrics_path(self, fields: Mapping[str, Any], folder: Path) -> Path | None:
        return folder / self._metrics_path.fill(self._seeded(fields)) if self._metrics_path else None

    def _seeded(self, fields: Mapping[str, Any]) -> Mapping[str, Any]:
        return fields if "seed" in self._spec.space else {"seed": fields[SEED], **fields}

    def _exports(self, name: str) -> bool:
        return any(text.template.mentions(name) for text in self._environment.values())


class _Text:
    """One string with placeholders."""

    def __init__(self, text: str) -> None:
        self.template = Template(["-", text], can_spread=False)

    def fill(self, fields: Mapping[str, Any]) -> str:
        return _settled(self.template.fill(fields)[1], fields)


def _settled(text: str, fields: Mapping[str, Any]) -> str:
    paths: OwnPaths | None = fields.get(OWN_PATHS)
    return paths.settle(text) if paths else text


def fields_for(number: int, params: Mapping[str, Any], checkpoints: Path, seed: int = 0) -> dict[str, Any]:
    return {**params, "trial": number, "checkpoint_dir": checkpoints, SEED: seed}


class Folders:
    """Where a study's commands keep their checkpoints, with a launcher's settings."""

    def __init__(self, session: Session, study: str, launcher: Mapping[str, Any], *, patient: bool = False) -> None:
        self._root = checkpoints_folder(session, study, choose(launcher), patient=patient)
        self.repeats = self._root / "repeats"

    def of_trial(self, number: int) -> Path:
        return self._root / f"trial-{number}"

    def fresh(self, number: int) -> Path:
        """An unused path for a trial's second run."""
        return self._root / "again" / f"{number}-{secrets.token_hex(4)}"
