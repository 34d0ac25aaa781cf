"""Jobs as processes on this host. Each has a folder and a shepherd, which `shepherd.py` describes."""

from __future__ import annotations

import fcntl
import itertools
import logging
import marshal
import os
import secrets
import shutil
import socket
import subprocess
import sys
import time
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from covey.errors import Invalid, Unavailable
from covey.launchers import capacity, shepherd
from covey.launchers.base import (
    Job,
    JobState,
    Launcher,
    Refused,
    check_folder,
    check_job_name,
    read_log_file,
    with_own_python,
)
from covey.launchers.processes import end_processes
from covey.launchers.reservations import Reservation, reserve
from covey.launchers.settings import Settings
from covey.storage.disk import is_locked

if TYPE_CHECKING:
    from psutil import Process

log = logging.getLogger("covey")

# A job's processes are found by these variables, which hold its folder, and never by a stored pid.
_JOB_MARK = "COVEY_LOCAL_JOB"
_SHEPHERD_MARK = "COVEY_LOCAL_SHEPHERD"
_NOT_APPLIED = ("image", "cpus", "memory", "mounts")
_SHEPHERD_PATIENCE = 10.0


class LocalLauncher(Launcher):
    remote = False
    poll_interval = 0.05
    retry_interval = 1.0

    def __init__(self, name: str, settings: Settings, folder: Path) -> None:
        super().__init__(name, settings, folder)
        self.place = f"{socket.gethostname()}:{self.folder}"
        self._env = {key: str(value) for key, value in settings.env.items()}
        self._gpu_count = settings.gpus
        self._owner = secrets.token_hex(8)
        self._ignored = [key for key in _NOT_APPLIED if getattr(settings, key)]

    @cached_property
    def _gpus(self) -> list[str]:
        devices = capacity.gpus(self._environment({})) if self._gpu_count else []
        if self._gpu_count and not devices:
            self._ignored.append("gpus (this machine has none)")
        return devices

    def check(self, command: Sequence[str], cwd: str | Path) -> None:
        super().check(command, cwd)
        check_folder(cwd)
        if 0 < len(self._gpus) < (self._gpu_count or 0):
            raise Invalid(f"each job asks for {self._gpu_count} GPUs, and this machine has {len(self._gpus)}")
        program = command[0]
        folders = [""] if os.sep in program else os.get_exec_path(self._environment({}))
        candidates = [str(Path(cwd, folder, program).absolute()) for folder in folders]
        if any(map(shutil.which, candidates)):
            return
        if any(shutil.which(candidate, os.F_OK) for candidate in candidates):
            raise Invalid(f"the program {program!r} is not executable; use chmod +x, or name its interpreter first")
        if os.sep in program:
            raise Invalid(f"the program {program!r} was not found from {cwd}")
        raise Invalid(f"the program {program!r} was not found on the PATH")

    def start(self, job: Job) -> None:
        folder = self._job_folder(job.name)
        devices = self._gpus  # first, since finding none adds to what is ignored
        if self._ignored:
            log.warning("the local launcher runs commands directly, and does not apply: %s", ", ".join(self._ignored))
            self._ignored = []
        try:
            for each in filter(None, (str(folder), job.checkpoint_dir)):
                Path(each).mkdir(parents=True, exist_ok=True)
            with _gate(folder) as gate:
                if not (folder / shepherd.RECORD).exists():
                    with closing(self._reserve_gpus(job, devices)) as reservation:
                        self._spawn_shepherd(job, folder, gate, reservation)
        except OSError as error:
            raise Unavailable(f"cannot start the job {job.name} in {self.folder}: {error}") from error

    def poll(self, names: Iterable[str]) -> dict[str, JobState]:
        return {name: _state(self._job_folder(name)) for name in names}

    def read_log(self, name: str, position: int, limit: int = 1 << 20) -> bytes:
        data = b""
        for start, path in _log_parts(self._job_folder(name)):
            if start <= (reached := position + len(data)) and len(data) < limit:
                data += read_log_file(path, reached - start, limit - len(data))
        return data

    def trim_log(self, name: str, position: int) -> None:
        for (_, path), (end, _) in itertools.pairwise(_log_parts(self._job_folder(name))):
            if end <= position:
                path.unlink(missing_ok=True)

    def stop(self, name: str) -> None:
        folder = self._job_folder(name)
        with suppress(FileNotFoundError), _gate(folder):
            if _state(folder).phase != "running":
                return
            # The shepherd is spared, to finish the log and record the exit code.
            _end_job(folder, spare_shepherd=True)
            deadline = time.monotonic() + _SHEPHERD_PATIENCE
            while _state(folder).phase == "running":
                if time.monotonic() > deadline:
                    _end_job(folder)
                    return
                time.sleep(0.005)

    def forget(self, name: str) -> None:
        self.stop(name)
        shutil.rmtree(self._job_folder(name), ignore_errors=True)

    def _job_folder(self, name: str) -> Path:
        check_job_name(name)
        return self.folder / name

    def _environment(self, added: dict[str, str]) -> dict[str, str]:
        return with_own_python({**os.environ, "PYTHONUNBUFFERED": "1", **self._env, **added})

    def _reserve_gpus(self, job: Job, devices: list[str]) -> Reservation:
        """Those that the job does not bring along."""
        count = job.needs.get("gpus", self._gpu_count)
        if not count or (job.reservation and job.reservation.devices):
            return Reservation(self._owner)
        if "gpus" in job.needs:
            devices = capacity.gpus(self._environment({}))
        reservation = reserve(self._owner, gpus=count, devices=devices) if devices else Reservation(self._owner)
        if reservation is None:
            raise Refused(f"waits for {count} of this machine's {len(devices)} GPUs to be free")
        return reservation

    def _spawn_shepherd(self, job: Job, folder: Path, gate: int, own: Reservation) -> None:
        cwd = str(Path(job.cwd).absolute())
        env = self._environment({**job.env, "PWD": cwd, _JOB_MARK: str(folder)})
        brought = job.reservation or Reservation(self._owner)
        if (devices := own.devices + brought.devices) or job.needs or self._gpu_count == 0:
            env[capacity.GPU_VARIABLE] = ",".join(devices)
        locks = [gate, *own.descriptors, *brought.descriptors]
        # The shepherd inherits the locked gate, so it stays shut if this process dies before the record exists.
        spawned = subprocess.run(
            [sys.executable, "-I", "-S", shepherd.__file__],
            input=marshal.dumps((locks, [str(argument) for argument in job.command], cwd, env, job.bounded_log)),
            stdout=subprocess.DEVNULL,
            stderr=subprocess.PIPE,
            cwd=folder,
            env={**os.environ, _SHEPHERD_MARK: str(folder)},
            pass_fds=locks,
            start_new_session=True,
        )
        if not (folder / shepherd.RECORD).exists():
            complaint = spawned.stderr.decode(errors="replace").strip().rpartition("\n")[2]
            raise OSError(complaint or "its shepherd was killed")


@contextmanager
def _gate(folder: Path) -> Iterator[int]:
    """Wait until nobody else is starting or stopping this job, and keep them out."""
    with (folder / shepherd.GATE).open("ab") as gate:
        fcntl.flock(gate, fcntl.LOCK_EX)
        yield gate.fileno()
        # Closing is not enough if another thread forked meanwhile. After an exception a shepherd may still need it.
        fcntl.flock(gate, fcntl.LOCK_UN)


def _log_parts(folder: Path) -> list[tuple[int, Path]]:
    """The files of a job's log, in order, each with the position of its first byte."""
    return sorted((int(path.suffix[1:] or 0), path) for path in folder.glob(f"{shepherd.LOG}*"))


def _state(folder: Path) -> JobState:
    """The job's state, having ended whatever its shepherd could not, so that a second launch is never a twin."""
    record = folder / shepherd.RECORD
    # Read in the order that a job passes through, so that one that moves on meanwhile is not taken for lost.
    starting = is_locked(folder / shepherd.GATE)
    if not record.exists():
        return JobState("queued", reason="is starting") if starting else JobState("lost", reason="is not known here")
    watched = is_locked(record)
    try:
        words = record.read_text().split()
    except FileNotFoundError:
        return JobState("lost", reason="is not known here")
    match words:
        case ["running", started] if watched:
            return JobState("running", seconds=time.monotonic() - float(started))
        case _ if watched:
            return _state_once_unlocked(folder)
        case ["exited", code, seconds]:
            if not shepherd.LINUX:  # Only on Linux does the shepherd inherit the processes that left its group.
                _end_job(folder)
            return JobState.exited(int(code), float(seconds))
        case ["lost", *cause]:
            reason = " ".join(cause)
        case _:
            reason = "vanished without an exit code: the machine restarted, or its shepherd process was killed"
    _end_job(folder)
    return JobState("lost", reason=reason)


def _state_once_unlocked(folder: Path) -> JobState:
    """The shepherd is writing its last words, which may have been read half-written, and exits straight after."""
    with suppress(FileNotFoundError), (folder / shepherd.RECORD).open("rb") as record:
        fcntl.flock(record, fcntl.LOCK_SH)
    return _state(folder)


def _end_job(folder: Path, *, spare_shepherd: bool = False) -> None:
    def is_marked(process: Process) -> bool:
        env = process.environ()
        return str(folder) in (env.get(_JOB_MARK), env.get(_SHEPHERD_MARK))

    def is_spared(process: Process) -> bool:
        return spare_shepherd and process.environ().get(_SHEPHERD_MARK) == str(folder)

    end_processes(is_marked, spare=is_spared)
