"""Runs a study's trials as commands."""

import logging
import secrets
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from covey import values
from covey.core import restores, runs
from covey.core.blobs import Stored
from covey.core.metrics import Report
from covey.core.notices import Notice
from covey.errors import Invalid
from covey.launchers.registry import launcher_for
from covey.pools.messages import Claim, Outcome, Want
from covey.pools.ops import claim as claim_ops
from covey.pools.task import hand_back
from covey.pools.workers.code_watch import CodeWatch
from covey.pools.workers.command import CommandWorker
from covey.pools.workers.metric_lines import Lines
from covey.pools.workers.plan import Command, Over, Plan
from covey.studies.rules import Parallelism
from covey.studies.workers.announcing import announce
from covey.studies.workers.asker import Asker, Assigned
from covey.studies.workers.checkpoints import Pruner
from covey.studies.workers.collecting import Memory, Reader
from covey.studies.workers.metric_files import EventFiles, MetricFiles
from covey.studies.workers.monitor import Monitor
from covey.studies.workers.recipe import Folders, Recipe, fields_for
from covey.wording.failures import with_last_lines

SHARED_FOLDER = Notice(
    "Hydra's folder",
    "Hydra gives one output folder to all trials that start in the same second, so they may overwrite each other's "
    "files; add hydra.run.dir={checkpoint_dir} or {overrides} to the command",
)

log = logging.getLogger("covey")


@dataclass
class _Attempt:
    assigned: Assigned
    lease: str
    monitor: Monitor
    recipe: Recipe  # of the trial's own revision
    steps: dict[str, int]  # where each metric's count goes on from
    files: MetricFiles | EventFiles | None = None


class StudyPlan(Plan):
    """`settings` are the launcher's, and the commands run in `folder`."""

    def __init__(
        self,
        asker: Asker,
        settings: dict[str, Any],
        parallelism: Parallelism,
        folder: Path,
        watch: CodeWatch | None = None,
    ) -> None:
        self._session = asker.session
        self._asker = asker
        self._settings = settings
        self._launcher = launcher_for(asker.session, settings)
        self._parallelism = parallelism
        self._folder = folder
        self._watch = watch
        self._folders = Folders(asker.session, asker.name, settings, patient=True)
        self._pruner = Pruner(asker, self._folders.of_trial)
        self._attempts: dict[int, _Attempt] = {}  # by task
        self._has_looked_for_hydra = False

    def work(self) -> None:
        CommandWorker(self._session, self._asker.name, self, self._launcher).work()
        # Afresh, since a job that was being ended may have written into a folder that was removed.
        if self._asker.spec.keep_checkpoints is not None and self._asker.refresh():
            Pruner(self._asker, self._folders.of_trial).prune()

    @property
    def parallel(self) -> int:  # type: ignore[override]
        self._asker.refresh()
        return self._parallelism.now(self._asker.spec)

    def claim(self, lease: str, timeout: float | None) -> Claim:
        try:
            found = self._asker.ask(lease, Want(place=self._launcher.place), timeout, linger=True)
        except runs.Missing:
            raise Over from None
        self._pruner.prune()
        if not found:
            raise Over
        assigned = found[0]
        spec = self._asker.replica.spec_of(assigned.record)
        if spec.command is None:  # since a revision
            hand_back(self._session, self._asker.name, [assigned.claim])
            raise Over
        monitor, recipe = Monitor(self._asker, assigned), Recipe(spec, self._settings)
        monitor.unseeded = recipe.unseeded
        if self._parallelism.now(self._asker.spec) > 1 and not self._has_looked_for_hydra:
            self._has_looked_for_hydra = True
            if recipe.shares_hydras_folder(self._folder):
                self._asker.notify(SHARED_FOLDER)
        self._attempts[assigned.claim.task] = _Attempt(assigned, lease, monitor, recipe, {})
        return assigned.claim

    def command(self, claim: Claim) -> Command:
        attempt = self._attempts[claim.task]
        trial = attempt.assigned.record
        fields = self._fields(attempt.assigned)
        checkpoints = fields["checkpoint_dir"]
        if claim.adoption:
            attempt.monitor.recall()
        else:
            self._record_folder(attempt, checkpoints)
            if claim.attempt > 1 and checkpoints.is_dir() and any(checkpoints.iterdir()):
                attempt.steps = attempt.monitor.recall()
        try:
            if claim.attempt == 1 and not claim.adoption and claim.task > restores.SHORTEST_LEAP:
                _set_aside(checkpoints)
            if trial.parent is not None and not checkpoints.exists():
                self._inherit(trial.parent, checkpoints)
            self._watch_files(attempt, attempt.recipe.metrics_path(fields, self._folder))
        except OSError as error:
            raise Invalid(f"the trial's files cannot be prepared: {error}") from None
        return Command(attempt.recipe.arguments(fields), self._folder, checkpoints, attempt.recipe.environment(fields))

    def stamp(self, claim: Claim) -> str | None:
        stamp = self._attempts[claim.task].recipe.source(self._folder).stamp()
        return self._watch.see(stamp) if self._watch else stamp

    def prepare(self, claim: Claim) -> Memory:
        files = self._attempts[claim.task].files
        return files.survey() if isinstance(files, MetricFiles) else {}

    def read(self, claim: Claim, lines: Lines, memory: Memory, *, final: bool) -> Iterator[Report]:
        attempt = self._attempts[claim.task]
        if final:
            self._asker.refresh()  # for a metric that was added a moment ago
        memory.setdefault("counts", attempt.steps)
        reader, reports = Reader(self._asker.replica.spec_of(attempt.assigned.record), memory), []
        if attempt.files:
            lines.skip()
            source = attempt.files.read(reader, lines.turn, final=final)
        else:
            source = (report for line in lines for report in reader.read_line(line))
        for report in source:
            reports.append(report)
            yield report
        if final and lines.is_exhausted and not self.is_behind(claim):
            reports += (last := reader.finish())
            yield from last
        attempt.monitor.add(reports)
        self._asker.notify(*reader.notices)

    def is_behind(self, claim: Claim) -> bool:
        files = self._attempts[claim.task].files
        return bool(files and files.is_behind)

    def cut_short(self, claim: Claim, memory: Memory) -> Outcome | None:
        return self.conclude(claim, memory, "") if self._attempts[claim.task].monitor.should_stop() else None

    def conclude(self, claim: Claim, memory: Memory, last_lines: str) -> Outcome:
        attempt = self._attempts[claim.task]
        spec, monitor = self._asker.replica.spec_of(attempt.assigned.record), attempt.monitor
        reader = Reader(spec, memory)
        reader.check_step()
        self._asker.notify(*reader.notices)
        try:
            result = monitor.result({name: reader.last[name] for name in spec.recorded if name in reader.last})
        except Invalid:
            name = next(each.metric for each in spec.objective if each.metric not in monitor.last)
            error = with_last_lines(reader.explain_missing(name), last_lines)
            return Outcome(claim.task, claim.fence, "failed", error=error)
        return Outcome(claim.task, claim.fence, "done", Stored(values.encode(result)))

    def label(self, claim: Claim) -> str:
        return self._attempts[claim.task].assigned.label

    def announce(self, claim: Claim, outcome: Outcome, *, refused: bool) -> None:
        announce(self._asker.spec, self._attempts.pop(claim.task).assigned, outcome, refused=refused)

    def _fields(self, assigned: Assigned) -> dict[str, Any]:
        trial, folder = assigned.record, self._folders.of_trial(assigned.record.number)
        if assigned.repeats is not None:  # by its task, since one that is done afresh keeps its number
            folder = self._folders.repeats / f"{trial.number}-{assigned.claim.task}"
        return fields_for(trial.number, trial.params, folder, trial.seed)

    def _record_folder(self, attempt: _Attempt, checkpoints: Path) -> None:
        """A folder under a `workdir` is saved as the trial's checkpoint, since only this driver may know that workdir.

        One in the workspace is not, so that it is still found after the workspace has been moved.
        """
        claim = attempt.assigned.claim
        path = None if checkpoints.is_relative_to(self._session.backend.scratch) else checkpoints
        held = (self._asker.name, attempt.lease, claim.task, claim.fence)
        self._session.call(claim_ops.save, claim_ops.Save(*held, Stored(values.encode(path))), patient=True)

    def _inherit(self, parent: int, checkpoints: Path) -> None:
        """Copy the parent's folder whole or not at all, since a folder that exists is taken to be the trial's own."""
        source = self._folders.of_trial(parent)
        if not source.is_dir():
            log.warning(
                "%s is not on this machine, so its child starts afresh; give the launcher a shared workdir", source
            )
            return
        draft = checkpoints.with_name(f".{checkpoints.name}.{secrets.token_hex(4)}")
        try:
            shutil.copytree(source, draft, symlinks=True).rename(checkpoints)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _watch_files(self, attempt: _Attempt, path: Path | None) -> None:
        """What is there before the job starts was written by another trial or attempt, and must not count."""
        is_new_job = attempt.assigned.claim.adoption is None
        if path and attempt.recipe.collect.tensorboard:
            attempt.files = EventFiles(path, skip_existing=is_new_job)
        elif path:
            attempt.files = MetricFiles(path, set_aside=is_new_job)


def _set_aside(checkpoints: Path) -> None:
    """A restored study uses numbers again, so a new trial's folder may hold the checkpoints of a forgotten one."""
    if checkpoints.is_dir() and any(checkpoints.iterdir()):
        aside = checkpoints.rename(checkpoints.with_name(f"{checkpoints.name}-before-restore-{secrets.token_hex(4)}"))
        log.warning(
            "%s belonged to a trial that the restored workspace does not have; it is now %s", checkpoints, aside
        )
