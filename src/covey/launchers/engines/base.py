"""What the launchers of all engines share."""

import logging
import math
import time
from abc import abstractmethod
from collections.abc import Collection
from pathlib import Path
from typing import ClassVar
from urllib.parse import urlsplit

from covey.core.loops import back_off
from covey.errors import Invalid, Unavailable
from covey.launchers.base import Job, Launcher
from covey.launchers.settings import Settings

REQUEST_TIMEOUT = 60
STOP_GRACE = 3  # between SIGTERM and SIGKILL, where Covey has the say
_STOP_PATIENCE = 60.0

log = logging.getLogger("covey")


class EngineLauncher(Launcher):
    remote = True
    poll_interval = 1.0
    logs_per_poll: int | None = 20
    #: The shared settings that this engine has no use for.
    not_applied: ClassVar[tuple[str, ...]] = ()
    #: Whether a job can ask for a fraction of a GPU.
    shares_gpus = False
    #: The first and the longest pause between looks at jobs that are being stopped.
    stop_pauses = (0.1, 1.0)

    def __init__(self, name: str, settings: Settings, folder: Path) -> None:
        super().__init__(name, settings, folder)
        self._env = {"PYTHONUNBUFFERED": "1"} | {key: str(value) for key, value in settings.env.items()}
        self._ignored = ", ".join(key for key in self.not_applied if getattr(settings, key))
        self._has_rounded = False
        self._dismissed: set[str] = set()  # cancelled, and not yet seen to be gone
        self._pauses, self._look_at = back_off(*self.stop_pauses), 0.0

    def require_server(self, url: str, purpose: str) -> None:
        address = urlsplit(url)
        if address.scheme not in ("http", "https"):
            raise Invalid(
                f"{purpose} on {self.name} cannot open the folder workspace {url}; run `covey serve --host 0.0.0.0`, "
                "and give its address with --url or $COVEY_URL"
            )
        if address.hostname in ("localhost", "127.0.0.1", "::1"):
            log.warning("%s on %s can reach %s only if they share this host's network", purpose, self.name, url)

    def require_shared(self, path: Path, purpose: str) -> None:
        if not (self.workdir and self.workdir.is_dir() and path.is_relative_to(self.workdir)):
            raise Invalid(
                f"{purpose} on {self.name} needs a shared `workdir`: a folder that exists here and that jobs see at "
                "the same path. Set it in the launcher's settings, and put the file under {checkpoint_dir}"
            )

    def start(self, job: Job) -> None:
        if self._ignored:
            log.warning("the %s launcher does not apply: %s", self.name, self._ignored)
            self._ignored = ""
        is_fraction = 0 < job.needs.get("gpus", self.settings.get("gpus") or 0) < 1
        if is_fraction and not self.shares_gpus and not self._has_rounded:
            log.warning(
                "%s cannot share a GPU between jobs, so each gets a whole one; a worker on a node can", self.name
            )
            self._has_rounded = True
        self._submit(job, self._env | job.env)

    def stop(self, name: str) -> None:
        self._await_end(self._cancel([name]))

    def forget(self, name: str) -> None:
        self.forget_all([name])

    def forget_all(self, names: Collection[str]) -> None:
        self._await_end(self._cancel(names))
        for name in names:
            self._remove(name)
        self._dismissed.difference_update(names)

    def dismiss(self, names: Collection[str]) -> Collection[str]:
        old = self._dismissed.intersection(names)
        if new := [name for name in names if name not in old]:
            left = self._cancel(new)
            self._dismissed.update(left)
            if left:
                self._pauses = back_off(*self.stop_pauses)
                self._look_at = min(self._look_at if old else math.inf, time.monotonic() + next(self._pauses))
        if old and time.monotonic() >= self._look_at:
            self._look_at = time.monotonic() + next(self._pauses)
            self._dismissed = set(self._alive(self._dismissed))
        for name in set(names) - self._dismissed:
            self._remove(name)
        return self._dismissed.intersection(names)

    def _await_end(self, left: Collection[str]) -> None:
        deadline = time.monotonic() + _STOP_PATIENCE
        pauses = back_off(*self.stop_pauses)
        while left:
            if time.monotonic() > deadline:
                raise Unavailable(f"{self.name} has not yet ended the job {min(left)}")
            time.sleep(next(pauses))
            left = self._alive(left)

    @abstractmethod
    def _submit(self, job: Job, env: dict[str, str]) -> None:
        """`start`, with all the job's variables."""

    @abstractmethod
    def _cancel(self, names: Collection[str]) -> Collection[str]:
        """Tell the engine to end these jobs. Returns those that may not be gone yet."""

    def _alive(self, names: Collection[str]) -> Collection[str]:
        """Those of the cancelled jobs of which something may still run."""
        return [name for name, state in self.poll(names).items() if not state.has_ended]

    @abstractmethod
    def _remove(self, name: str) -> None:
        """Drop what remains of a job that has ended."""


def piped(lines: str) -> str:
    """Bash that runs the lines and sets `code`. They print to a pipe, since `> /dev/stderr` would truncate a file.

    What they leave behind may hold the pipe open, so the wait for its last bytes is bounded.
    """
    return f"""exec 3> >(trap '' TERM; exec cat)
copier=$!
(
{lines}
) >&3 2>&3 3>&-
code=$?
exec 3>&-
for _ in {{1..30}}; do sleep 0.1; kill -0 "$copier" 2>/dev/null || break; done"""


def seconds_between(began: float, ended: float | None = None) -> float:
    """From the engine's clock, so never below zero."""
    return max(0.0, (time.time() if ended is None else ended) - began)
