"""Jobs on Ray, through its Jobs API."""

import copy
import json
import logging
import os
import re
import secrets
import shlex
import sys
import time
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import cached_property, partial
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from covey.core.extras import require
from covey.errors import Unavailable
from covey.launchers.base import Job, JobState, Refused
from covey.launchers.engines import ray_variables
from covey.launchers.engines.base import REQUEST_TIMEOUT, EngineLauncher, piped, seconds_between
from covey.launchers.settings import Settings
from covey.storage import DATABASE, DEFAULT_FOLDER

_ENDED = ("SUCCEEDED", "FAILED", "STOPPED")
_LOG_BYTES_A_SECOND = 1 << 18  # Ray serves a log only whole, so a long one is read less often
# Ray's monitor takes a few seconds to notice that a job has ended, and brings back one that is deleted sooner.
_SETTLING = 3.0
_GHOST = "Entrypoint not found."
_BLAMELESS = re.compile("failed to start within|node has died|node was terminated|preempt")
_OWN_PYTHON = {"conda", "container", "image_uri", "pip", "py_executable", "uv"}
# Ray stops a job through its supervisor, which does not exist while the job waits for resources.
_WITHDRAW = """import ray, sys
from ray.dashboard.modules.job.common import JOB_ACTOR_NAME_TEMPLATE as NAME, SUPERVISOR_ACTOR_RAY_NAMESPACE as SPACE
ray.init(namespace=SPACE)
for job in {NAME.format(job_id=each) for each in sys.argv[1:]} & set(ray.util.list_named_actors()):
    ray.kill(ray.get_actor(job))
"""


class RaySettings(Settings, frozen=True, kw_only=True, omit_defaults=True):
    address: str | None = None
    runtime_env: dict[str, Any] = {}
    #: Custom resources that each job takes, such as {"accelerator_type:A100": 0.001}.
    resources: dict[str, float] = {}


@dataclass
class _Log:
    data: bytes = b""  # what the command printed, without Ray's own preamble
    began: float | None = None
    due: float = 0
    is_complete: bool = False


class RayLauncher(EngineLauncher):
    settings_type = RaySettings
    not_applied = ("image", "mounts")
    python = "python"
    shares_gpus = True

    def __init__(self, name: str, settings: RaySettings, folder: Path) -> None:
        super().__init__(name, settings, folder)
        if not find_spec("ray"):
            require("ray", "ray", "the ray launcher")
        self._settings = settings
        # In Ray's own order.
        given = os.environ.get("RAY_API_SERVER_ADDRESS") or os.environ.get("RAY_ADDRESS") or settings.address
        self._address = given or "http://127.0.0.1:8265"
        self.place = f"ray:{self._address}"
        self._jobs: dict[str, dict[str, Any]] = {}
        self._ended_at: dict[str, float] = {}  # when each job was first seen to have ended
        self._logs: dict[str, _Log] = {}

    @cached_property
    def _client(self) -> Any:
        client = require("ray.job_submission", "ray", "the ray launcher").JobSubmissionClient(self._address)
        client._do_request = partial(client._do_request, timeout=REQUEST_TIMEOUT)  # it has none of its own
        for name in ("ray.dashboard", "ray.dashboard.modules.dashboard_sdk"):  # the second sets a level of its own
            logging.getLogger(name).setLevel(logging.WARNING)
        return client

    def keeps(self, path: Path, cwd: Path) -> bool:
        return path.is_absolute() or "working_dir" not in self._settings.runtime_env

    def poll(self, names: Iterable[str]) -> dict[str, JobState]:
        self._jobs = {job["submission_id"]: job for job in self._request("GET", "/api/jobs/").json()}
        now = time.monotonic()
        self._ended_at = {
            name: self._ended_at.get(name, now) for name, job in self._jobs.items() if job["status"] in _ENDED
        }
        for name in [name for name in self._ended_at if str(name).startswith("covey-")]:
            if self._jobs[name]["entrypoint"] == _GHOST:
                self._remove(name)
        return {name: self._state(name) for name in names}

    def _state(self, name: str) -> JobState:
        if (job := self._jobs.get(name)) is None:
            return JobState.taken_away("is no longer known to Ray")
        # Ray's own start time is that of the submission.
        began = self._logs.get(name, _Log()).began
        seconds = seconds_between(began, job["end_time"] and job["end_time"] / 1000) if began else 0
        message = (job["message"] or "").strip()
        if job["status"] == "PENDING":
            return JobState("queued", reason=f"is pending in Ray, asking for {self._needs(job)}: {message}")
        if job["status"] == "RUNNING":
            return JobState("running", seconds=seconds)
        if job["status"] == "STOPPED":
            return JobState.taken_away("was stopped in Ray", seconds)
        if job["status"] == "SUCCEEDED" or job["driver_exit_code"] is not None:
            return JobState.reported(job["driver_exit_code"] or 0, seconds)
        reason = f"was given up by Ray: {' '.join(message.split()):.1000}"
        return JobState("lost", reason=reason, blameless=bool(_BLAMELESS.search(message)))

    def _needs(self, job: dict[str, Any]) -> str:
        settings = self._settings.asking_for(json.loads((job["metadata"] or {}).get("covey-needs", "{}")))
        amounts = {"CPU": settings.cpus or 1, "GPU": settings.gpus, **settings.resources}
        return ", ".join(f"{amount:g} {name}" for name, amount in amounts.items() if amount)

    def read_log(self, name: str, position: int, limit: int = 1 << 20) -> bytes:
        if name not in self._jobs:
            self.poll([])
        job = self._jobs.get(name)
        if job is None or not job["driver_node_id"]:
            return b""
        log, has_ended = self._logs.setdefault(name, _Log()), job["status"] in _ENDED
        if not log.is_complete and (has_ended or time.monotonic() >= log.due):
            # The Jobs API's own route fails on bytes that are not UTF-8.
            path = f"/api/v0/logs/file?node_id={job['driver_node_id']}&filename=job-driver-{name}.log&lines=-1"
            try:
                whole = self._request("GET", path).content
            except Unavailable:
                if has_ended or log.began:
                    raise
                return b""  # a job counts as running just before its log exists
            # Ray buffers this line, so it can land anywhere in the command's output.
            whole = whole.replace(f"Running entrypoint for job {name}: {job['entrypoint']}\n".encode(), b"")
            if start := re.search(rb"^%s (\d+)\n" % job["metadata"]["covey"].encode(), whole, re.MULTILINE):
                log.data, log.began = whole[start.end() :], int(start[1]) + 1
            log.due, log.is_complete = time.monotonic() + len(whole) / _LOG_BYTES_A_SECOND, has_ended
        return log.data[position : position + limit]

    def _submit(self, job: Job, env: dict[str, str]) -> None:
        settings = self._settings.asking_for(job.needs)
        runtime_env = copy.deepcopy(settings.runtime_env)
        if "working_dir" in runtime_env:
            workspaces = _workspace_patterns(self.folder.parent, Path(runtime_env["working_dir"]).resolve())
            runtime_env["excludes"] = [*(runtime_env.get("excludes") or ()), *workspaces]
        variables, metadata = ray_variables.pack(env)
        runtime_env["env_vars"] = runtime_env.get("env_vars", {}) | variables
        marker = f"covey-{secrets.token_hex(8)}"  # a name that is used again continues the same log file
        self._jobs.pop(job.name, None)
        self._submit_once(
            submission_id=job.name,
            entrypoint=self._entrypoint(job, marker),
            runtime_env=runtime_env,
            metadata={"covey": marker, "covey-needs": json.dumps(job.needs), **metadata},
            entrypoint_num_cpus=settings.cpus or 1,  # a job that asks for nothing runs on the head node
            entrypoint_num_gpus=settings.gpus,
            entrypoint_memory=settings.memory_bytes,
            entrypoint_resources=settings.resources or None,
        )

    def _submit_once(self, **submission: Any) -> None:
        with self._reaching():
            client = self._client
            try:
                client.submit_job(**submission)
            except (RuntimeError, TypeError, ValueError) as error:
                if "already exists" not in str(error):
                    raise Refused(f"was refused by Ray: {_last_line(str(error))}") from None

    def _entrypoint(self, job: Job, marker: str) -> str:
        runtime_env = self._settings.runtime_env
        lines = [f'echo; echo "{marker} $(date +%s)"', ray_variables.UNPACK]
        if "working_dir" not in runtime_env:
            hint = "this node lacks the command's folder; share it, or set runtime_env.working_dir"
            lines.append(f"cd {shlex.quote(job.cwd)} || {{ echo {shlex.quote(hint)}; exit 127; }}")
        if not runtime_env.keys() & _OWN_PYTHON:
            lines.append(_same_python())
        if job.checkpoint_dir:
            lines.append(f"mkdir -p {shlex.quote(job.checkpoint_dir)}")
        lines += [piped(f"exec {shlex.join(job.command)}"), 'exit "$code"']
        return shlex.join(["exec", "bash", "-c", "\n".join(lines)])

    def _cancel(self, names: Collection[str]) -> Collection[str]:
        if not all(self._jobs.get(name, {}).get("status") in _ENDED for name in names):
            self.poll([])
        live = [name for name in names if name in self._jobs and self._jobs[name]["status"] not in _ENDED]
        for name in live:
            self._request("POST", f"/api/jobs/{name}/stop")
        if pending := [name for name in live if self._jobs[name]["status"] == "PENDING"]:
            errand = f"covey-withdraw-{secrets.token_hex(8)}"
            command = shlex.join(["python", "-c", _WITHDRAW, *pending])
            self._submit_once(submission_id=errand, entrypoint=f"{_same_python()}\n{command}")
            with suppress(Unavailable):
                self._await_end([errand])
                self._remove(errand)
        return live

    def _remove(self, name: str) -> None:
        if name in self._ended_at and self._jobs.get(name, {}).get("entrypoint") != _GHOST:
            time.sleep(max(0.0, self._ended_at.pop(name) + _SETTLING - time.monotonic()))
        self._request("DELETE", f"/api/jobs/{name}")
        self._jobs.pop(name, None)
        self._logs.pop(name, None)

    def _request(self, method: str, path: str) -> Any:
        with self._reaching():
            response = self._client._do_request(method, path)
        if not response.ok and (response.status_code != 404 or method == "GET"):
            raise Unavailable(f"Ray at {self._address} answered {response.status_code}: {_last_line(response.text)}")
        return response

    @contextmanager
    def _reaching(self) -> Iterator[None]:
        errors = require("ray.exceptions", "ray", "the ray launcher")
        try:
            yield
        except (OSError, RuntimeError, ValueError, errors.RayError) as error:
            raise Unavailable(f"cannot use Ray at {self._address}: {error}") from None


def _workspace_patterns(workspace: Path, working_dir: Path) -> list[str]:
    """What Ray must not read: it would upload the admin's token, and closing a file drops our locks on it."""
    patterns = [DEFAULT_FOLDER, f"{DATABASE}*"]
    if working_dir in workspace.parents and (workspace / DATABASE).exists():
        patterns.append(re.sub(r"[][*?\\ ]", r"\\\g<0>", f"/{workspace.relative_to(working_dir)}"))
    return patterns


def _same_python() -> str:
    """On nodes that share this virtual environment, a bare `python` is the one that runs Covey."""
    return ":" if sys.prefix == sys.base_prefix else f'PATH={shlex.quote(str(Path(sys.executable).parent))}:"$PATH"'


def _last_line(text: str) -> str:
    return text.strip(" .\n").rpartition("\n")[2]
