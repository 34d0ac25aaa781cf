"""The worker that runs each task as a job, and follows its log."""

import logging
import socket
import time
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import msgspec

from covey.client.session import Session
from covey.core import run_folders
from covey.core.metrics import Report
from covey.core.operations import storable
from covey.errors import Invalid, LeaseLost, NotFound, Timeout, Unavailable
from covey.launchers import Job, JobState, Launcher
from covey.launchers.dispatcher import Dispatcher
from covey.pools.messages import Claim, Outcome
from covey.pools.ops import claim as claim_ops
from covey.pools.ops import finish as finish_ops
from covey.pools.ops import jobs
from covey.pools.task import hand_back
from covey.pools.workers import metric_lines, origins
from covey.pools.workers.metric_lines import CHUNK, Lines, Turn
from covey.pools.workers.orphans import Sweeper
from covey.pools.workers.plan import Over, Plan
from covey.wording.failures import with_last_lines

CHECK_INTERVAL = 0.25  # for new tasks and for cancellations, while jobs are running
TURN = 0.1  # for parsing one job's output; the jobs of one poll together get CHECK_INTERVAL
SKIMMING = 0.5  # for getting to the end of the output of a job that is past its time limit
MOST_VALUES = 500  # that are stored in one turn, give or take a line
TAIL_BYTES = 4096
LOG_PATIENCE = 60.0  # for the log of a job that has exited, whose node may be gone

log = logging.getLogger("covey")


class Bookmark(msgspec.Struct):
    """Stored with each piece of log, so that a worker that adopts the job reads on from there."""

    position: int = 0
    tail: bytes = b""
    memory: dict[str, Any] = {}  # the plan's own; plain data
    mark: str = ""  # the launcher's own


@dataclass
class _Followed:
    claim: Claim
    name: str
    bookmark: Bookmark
    checkpoint_dir: Path
    saved_at: float  # when that folder had last changed, before this job
    note: str | None = None
    unreadable_since: float | None = None
    state: JobState | None = None  # as last polled, for as long as that poll's output is not all read
    read_at: float = 0


class CommandWorker:
    def __init__(self, session: Session, run: str, plan: Plan, launcher: Launcher) -> None:
        self._session = session
        self._run = run
        self._noted: Path | None = None
        self._plan = plan
        self._launcher = launcher
        self._dispatcher = Dispatcher(launcher)
        self._sweeper = Sweeper(session, run, launcher)
        self._followed: dict[int, _Followed] = {}  # by task
        self._completed = 0
        self._check_at = 0.0

    def work(self) -> int:
        """Run jobs until the plan is over, and return how many tasks were completed."""
        self._lease = self._session.heartbeat.new_lease().lease
        try:
            while True:
                if time.monotonic() >= self._check_at:
                    self._check_at = time.monotonic() + max(CHECK_INTERVAL, self._launcher.poll_interval)
                    with self._dispatcher.outlasting():
                        # In this order, so that two attempts never share a checkpoint folder.
                        self._drop_revoked()
                        self._sweeper.sweep()
                        if not self._fill():
                            self._sweeper.finish()
                            return self._completed
                self._poll()
                if not any(job.state for job in self._followed.values()):
                    time.sleep(max(0.0, min(self._dispatcher.seconds_to_poll, self._check_at - time.monotonic())))
        finally:
            try:
                self._hand_back()
            finally:
                self._session.heartbeat.close_lease(self._lease)

    def _fill(self) -> bool:
        """Start jobs in the free places. Returns whether there is, or may be, more to do."""
        for name in self._dispatcher.postponed:
            if self._has_room() and not self._sweeper.predecessor(name):
                self._dispatcher.resume(name)
        while self._has_room():
            try:
                self._start(self._plan.claim(self._lease, 0 if self._followed or self._sweeper.lingering else None))
            except Over:
                return bool(self._followed)
            except Timeout:
                break
        return True

    def _has_room(self) -> bool:
        """A task that waits for its earlier job to go takes no place, since that may never happen."""
        return len(self._followed) - len(self._dispatcher.postponed) < self._plan.parallel

    def _note_folder(self, folder: Path) -> None:
        """So that a backup can say where the checkpoints lie that it lacks."""
        if folder != self._noted and folder.parent != Path(self._session.backend.url, run_folders.RUNS):
            place = run_folders.Place(self._run, socket.gethostname(), storable(str(folder)))
            with suppress(NotFound):  # a server of the first release
                self._session.call(run_folders.note, place, patient=True)
        self._noted = folder

    def _start(self, claim: Claim) -> None:
        try:
            command = self._plan.command(claim)
            self._launcher.check(command.arguments, str(command.folder))
            name = claim.adoption.job if claim.adoption else self._name_job(claim)
            saved = claim.adoption and claim.adoption.bookmark
            bookmark = msgspec.msgpack.decode(saved, type=Bookmark) if saved else Bookmark()
            folder = command.checkpoint_dir
            self._note_folder(folder.parent)
            saved_at = _last_change(folder) if self._launcher.remote and not claim.adoption else 0
            job = _Followed(claim, name, bookmark, folder, saved_at)
            if not saved and (memory := self._plan.prepare(claim)):
                bookmark.memory = memory
                self._store(job, [], b"")
            self._followed[claim.task] = job
            environment = {
                **command.environment,
                **self._session.environment(),
                **origins.environment(self._session, claim.task),
                "COVEY_CHECKPOINT_DIR": str(folder),
            }
            launch = Job(name, command.arguments, str(command.folder), environment, str(folder), bounded_log=True)
            launch = self._plan.equip(claim, launch)
            if bookmark.position:  # it has run, so if the engine has forgotten it, it is lost
                self._launcher.resume_log(name, bookmark.position, bookmark.mark)
            elif earlier := self._sweeper.predecessor(name):
                self._dispatcher.postpone(launch, f"waits for {earlier}, which {self._launcher.name} has yet to end")
            else:
                self._dispatcher.start(launch)
        except Invalid as error:
            self._finish(claim, Outcome(claim.task, claim.fence, "failed", error=str(error)))
        except LeaseLost:
            self._plan.let_go(claim)
        else:
            verb = "waits" if self._dispatcher.is_held(name) else "adopted" if claim.adoption else "started"
            log.info("%s %s", self._plan.label(claim), verb)

    def _name_job(self, claim: Claim) -> str:
        launcher = self._launcher
        held = (self._run, self._lease, claim.task, claim.fence)
        request = jobs.Launch(*held, launcher.settings, launcher.place, self._plan.stamp(claim))
        return self._session.call(jobs.launch, request, patient=True)

    def _poll(self) -> None:
        """Give the jobs their turns. No output keeps the worker from its time limits, or from starting other jobs."""
        states = self._dispatcher.poll([job.name for job in self._followed.values()])
        round_ = Turn(CHECK_INTERVAL)
        for job in sorted(self._followed.values(), key=lambda job: job.read_at):
            job.state = state = states.get(job.name, job.state)
            if state and (not round_.is_over or self._overrun_limit(job, state)):
                job.state, job.read_at = None, time.monotonic()
                with self._dispatcher.outlasting(), suppress(LeaseLost):  # the next check drops it
                    if outcome := self._follow(job, state):
                        self._finish(job.claim, outcome)

    def _follow(self, job: _Followed, state: JobState) -> Outcome | None:
        claim, memory = job.claim, job.bookmark.memory
        try:
            has_reported = self._read_log(job, state)
        except Unavailable as cause:
            if not state.has_ended:
                raise
            job.unreadable_since = job.unreadable_since or time.monotonic()
            if state.phase == "exited":
                if time.monotonic() < job.unreadable_since + LOG_PATIENCE:
                    raise
                state = JobState("lost", reason=f"{state.reason}, but its log cannot be read: {cause}")
        if limit := self._overrun_limit(job, state):
            return Outcome(claim.task, claim.fence, "failed", error=finish_ops.overrun(limit), log=self._unread(job))
        if not state.has_ended:
            return self._plan.cut_short(claim, memory) if has_reported else None
        if job.state:
            return None
        if self._is_free_of_charge(job, state):
            log.warning("%s %s, and will run again", self._plan.label(claim), state.reason)
            return Outcome(claim.task, claim.fence, "released", log=f"[the job {state.reason}]\n".encode())
        last_lines = metric_lines.last_lines(job.bookmark.tail)
        if state.exit_code == 0:
            return self._plan.conclude(claim, memory, last_lines)
        error = with_last_lines(f"the command {state.reason}", last_lines)
        return Outcome(claim.task, claim.fence, "died" if state.was_killed else "failed", error=error)

    def _unread(self, job: _Followed) -> bytes:
        """The end of the output that has not had its turn. It is not parsed, so that no other job has to wait."""
        position, end, turn = job.bookmark.position, b"", Turn(SKIMMING)
        with suppress(Unavailable):
            while data := self._launcher.read_log(job.name, position, CHUNK):
                position, end = position + len(data), (end + data)[-CHUNK:]
                if len(data) < CHUNK or turn.is_over:
                    break
        skipped = position - job.bookmark.position - len(end)
        return f"[{skipped:,} bytes were not read in time]\n".encode() + end if skipped else end

    def _overrun_limit(self, job: _Followed, state: JobState) -> float | None:
        limit = min(filter(None, (job.claim.time_limit, self._launcher.time_limit)), default=None)
        return limit if limit and state.seconds > limit else None

    def _is_free_of_charge(self, job: _Followed, state: JobState) -> bool:
        """A long job may need any number of turns on an engine, but one that saves nothing must not run for ever."""
        if state.phase != "lost" or not self._launcher.remote:
            return False
        return state.blameless or _last_change(job.checkpoint_dir) > job.saved_at

    def _read_log(self, job: _Followed, state: JobState) -> bool:
        """Store one turn's worth of the job's new lines and metrics. Returns whether there were any metrics."""
        claim, bookmark = job.claim, job.bookmark
        note = f"a job {state.reason}" if state.phase == "queued" else None
        data = b"" if note else self._launcher.read_log(job.name, bookmark.position, CHUNK)
        final = state.has_ended and len(data) < CHUNK
        lines, reports, values = Lines(data, Turn(TURN), final=final), [], 0
        for report in self._plan.read(claim, lines, bookmark.memory, final=final):
            reports.append(report)
            if (values := values + len(report.values)) >= MOST_VALUES:
                lines.turn.end()
        if lines.used or reports or note != job.note:
            bookmark.position += lines.used
            bookmark.tail = (bookmark.tail + data[: lines.used])[-TAIL_BYTES:]
            bookmark.mark = self._launcher.mark_log(job.name, bookmark.position)
            if note and note != job.note and job.note:
                log.info("%s %s", self._plan.label(claim), state.reason)
            job.note = note
            self._store(job, reports, data[: lines.used])
            self._launcher.trim_log(job.name, bookmark.position)
        if len(data) == CHUNK or not lines.is_exhausted or self._plan.is_behind(claim):
            job.state = state
        return bool(reports)

    def _store(self, job: _Followed, reports: list[Report], output: bytes) -> None:
        held = (self._run, self._lease, job.claim.task, job.claim.fence)
        request = claim_ops.Progress(*held, reports, output, msgspec.msgpack.encode(job.bookmark), job.note)
        self._session.call(claim_ops.report, request, patient=True)

    def _finish(self, claim: Claim, outcome: Outcome) -> None:
        refused = self._session.call(finish_ops.finish, finish_ops.Finish(self._run, [outcome]), patient=True).refused
        self._plan.announce(claim, outcome, refused=bool(refused))
        self._completed += outcome.verdict == "done" and not refused
        self._plan.let_go(claim)
        if job := self._followed.pop(claim.task, None):
            self._dispatcher.release(job.name)
        self._check_at = 0  # its job is an orphan now, and its place is free

    def _drop_revoked(self) -> None:
        holds = [(job.claim.task, job.claim.fence) for job in self._followed.values()]
        request = claim_ops.Check(self._run, holds)
        for revoked in self._session.call(claim_ops.check, request, patient=True) if holds else []:
            job = self._followed.pop(revoked.task)
            self._plan.let_go(job.claim)
            log.warning("%s was cancelled, stopped or taken over", self._plan.label(job.claim))
            self._dispatcher.release(job.name)
            if revoked.job != job.name:  # otherwise another worker has adopted it
                self._sweeper.lingering.add(job.name)

    def _hand_back(self) -> None:
        """Local jobs end with their worker. Those on an engine run on, to be adopted."""
        if self._launcher.remote:
            if self._followed:
                hint = f"the same command adopts them, and `covey stop {self._run}` ends them"
                log.warning("jobs left on %s: %d; %s", self._launcher.name, len(self._followed), hint)
            return
        try:
            # First, so that no worker can adopt a job that is being ended and take that for a failure.
            if claims := [job.claim for job in self._followed.values()]:
                hand_back(self._session, self._run, claims, "released")
            self._sweeper.sweep(patient=False)
        except Unavailable:
            self._launcher.forget_all([job.name for job in self._followed.values()])


def _last_change(folder: Path) -> float:
    try:
        return max((path.lstat().st_mtime for path in folder.rglob("*")), default=0)
    except OSError:
        return 0
