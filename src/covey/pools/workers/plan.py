"""What a command worker needs to know about its run: how tasks become commands, and their logs results."""

import itertools
import logging
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import structs

from covey.client.handle import run_folder
from covey.client.session import Session
from covey.client.value_store import ValueStore
from covey.core import runs
from covey.core.metrics import MOST_NAMES, Report
from covey.core.operations import NAME_LIMIT
from covey.errors import Invalid, LeaseLost
from covey.launchers import Job, Launcher
from covey.launchers.reservations import Reservation
from covey.pools import inputs, needs
from covey.pools.messages import Claim, Outcome
from covey.pools.ops import code as code_ops
from covey.pools.workers import metric_lines
from covey.pools.workers.allotter import Allotter, Intake
from covey.pools.workers.announcing import log_setback
from covey.pools.workers.code_watch import CodeWatch
from covey.pools.workers.metric_lines import Lines
from covey.pools.workers.redraws import Reading, Redraws
from covey.pools.workers.source import Source
from covey.pools.workers.templates import Template
from covey.pools.workers.workplace import Workplace

INPUTS_FILE = "covey-inputs.json"  # in the checkpoint folder, which every launcher lets the job see
_REDRAWS = ""  # in a pool's memory, the one key that is no metric's name

log = logging.getLogger("covey")


class Over(Exception):
    """Raised by a plan that will have no more tasks."""


@dataclass(frozen=True)
class Command:
    arguments: list[str]
    folder: Path
    checkpoint_dir: Path
    environment: dict[str, str] = field(default_factory=dict)


def checkpoints_folder(session: Session, run: str, launcher: Mapping[str, Any], *, patient: bool = False) -> Path:
    """Where a run's commands keep their checkpoints: under the launcher's `workdir`, or else on this machine."""
    key, workdir = session.call(runs.key, runs.Named(run), patient=patient), launcher.get("workdir")
    return run_folder(Path(workdir).expanduser().absolute() if workdir else session.backend.scratch, key)


class Plan(ABC):
    """What differs between a pool's commands and a study's."""

    parallel: int  # read anew before every claim

    @abstractmethod
    def claim(self, lease: str, timeout: float | None) -> Claim:
        """The next task, wanted for the launcher's `place`. Raises `Timeout` if there is none yet, or `Over`."""

    @abstractmethod
    def command(self, claim: Claim) -> Command:
        """Raises `Invalid` if this task cannot be made into one, which fails the task."""

    @abstractmethod
    def stamp(self, claim: Claim) -> str | None:
        """The code that the task's job is about to run."""

    def equip(self, claim: Claim, job: Job) -> Job:
        """The job, with whatever is set aside for its task."""
        return job

    def let_go(self, claim: Claim) -> None:  # noqa: B027
        """The worker no longer follows the task."""

    def prepare(self, claim: Claim) -> dict[str, Any]:
        """The memory with which a job starts. It is stored first, unless it is empty."""
        return {}

    @abstractmethod
    def read(self, claim: Claim, lines: Lines, memory: dict[str, Any], *, final: bool) -> Iterator[Report]:
        """The metrics in the next lines of the log. Called at every poll; `final` if they are an ended job's last."""

    def is_behind(self, claim: Claim) -> bool:
        """Whether the last `read` left something unread, apart from the log."""
        return False

    @abstractmethod
    def conclude(self, claim: Claim, memory: dict[str, Any], last_lines: str) -> Outcome:
        """The outcome of a job that exited with code 0."""

    def cut_short(self, claim: Claim, memory: dict[str, Any]) -> Outcome | None:
        """Asked after a running job's new metrics are stored. An outcome ends the job."""
        return None

    def label(self, claim: Claim) -> str:
        return f"task {claim.task}"

    def announce(self, claim: Claim, outcome: Outcome, *, refused: bool) -> None:
        """Log how an attempt ended."""
        if outcome.verdict == "done" and not refused:
            log.info("%s done", self.label(claim))
        log_setback(self.label(claim), outcome, refused=refused)


class PoolPlan(Plan):
    def __init__(
        self,
        session: Session,
        intake: Intake,
        template: Template,
        launcher: Launcher,
        *,
        parallel: int,
        next_stage: str | None,
    ) -> None:
        self.parallel = parallel
        self._session = session
        self._pool = pool = intake.pool
        self._template = template
        self._launcher = launcher
        self._next_stage = next_stage
        self._workplace = Workplace(session, lease="")
        self._allotter = Allotter(intake, self._workplace, for_jobs=True)
        self._reservations: dict[int, Reservation] = {}  # by task
        self._store = ValueStore(session, pool, patient=True)
        self._has_fitted = False
        self.source = Source.of_command(template.literals, Path.cwd())
        self.watch = CodeWatch(session, pool, code_ops.compare, intake.want)

    def claim(self, lease: str, timeout: float | None) -> Claim:
        self._workplace.lease = lease
        if not (claims := self._allotter.claim(timeout)):
            self._workplace.release()
            raise Over
        if reservation := self._workplace.pass_on_reservation():
            self.let_go(claims[0])
            self._reservations[claims[0].task] = reservation
        if not self._has_fitted:
            # If not even the first task fits, the command is at fault, and the pool must not be spent on it.
            try:
                command = self.command(claims[0])
            except Invalid as error:
                raise Invalid(f"the command does not fit task {claims[0].task}: {error}") from None
            except LeaseLost:  # an input has just changed, as the worker will find too
                return claims[0]
            self._launcher.check(command.arguments, str(command.folder))
            self._has_fitted = True
        return claims[0]

    def command(self, claim: Claim) -> Command:
        definition = self._store.get(claim.definition)
        fields = definition if isinstance(definition, Mapping) else None
        folder = self._checkpoint_dir(claim)
        built_in = {"task": claim.task, "definition": definition, "checkpoint_dir": folder}
        if "inputs" in self._template.fields and "inputs" not in (fields or {}):
            built_in["inputs"] = path = folder / INPUTS_FILE
            inputs.write_file(self._session, self._pool, claim, path)
        return Command(self._template.fill({**built_in, **(fields or {})}, fields), Path.cwd(), folder)

    def equip(self, claim: Claim, job: Job) -> Job:
        return structs.replace(job, needs=needs.from_text(claim.needs), reservation=self._reservations.get(claim.task))

    def let_go(self, claim: Claim) -> None:
        if reservation := self._reservations.pop(claim.task, None):
            reservation.close()  # a local job that is still there holds it on

    def close(self) -> None:
        self._workplace.release()
        while self._reservations:
            self._reservations.popitem()[1].close()

    def stamp(self, claim: Claim) -> str | None:
        return self.watch.see(self.source.stamp())

    def read(self, claim: Claim, lines: Lines, memory: dict[str, Any], *, final: bool) -> Iterator[Report]:
        redraws = Redraws(memory.setdefault(_REDRAWS, {}))
        for line in lines:
            if found := metric_lines.parse_line(line):
                new_names = (name for name in found if name not in memory and _is_a_name(name))
                memory.update(dict.fromkeys(list(itertools.islice(new_names, MOST_NAMES + 1 - len(memory)))))
                found = {name: value for name, value in found.items() if name and name in memory}
                memory.update(found)
            yield from _grouped(redraws.sift(line, found))
        if final and lines.is_exhausted:
            yield from _grouped(redraws.finish())

    def conclude(self, claim: Claim, memory: dict[str, Any], last_lines: str) -> Outcome:
        result = {name: value for name, value in memory.items() if name != _REDRAWS}
        return Outcome(claim.task, claim.fence, "done", self._store.put(result), self._next_stage)

    def _checkpoint_dir(self, claim: Claim) -> Path:
        """The same for every attempt, until the task starts afresh."""
        name = f"task-{claim.task}.{claim.generation}" if claim.generation else f"task-{claim.task}"
        return checkpoints_folder(self._session, self._pool, self._launcher.settings, patient=True) / name


def _grouped(readings: list[Reading]) -> Iterator[Report]:
    """One report for a line, and one before it if the line ended a bar's pass over the same names."""
    values: dict[str, float] = {}
    for name, value, _ in readings:
        if name in values:
            yield Report(values)
            values = {}
        values[name] = value
    if values:
        yield Report(values)


def _is_a_name(text: str) -> bool:
    return 0 < len(text) <= NAME_LIMIT and text.isprintable()
