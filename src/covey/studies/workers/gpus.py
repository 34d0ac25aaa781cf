"""Runs a study's function in processes that each have the GPUs that its launcher asks for."""

import logging
import os
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import msgspec

from covey.client.session import Session
from covey.errors import Invalid
from covey.launchers import capacity
from covey.launchers.reservations import reserve
from covey.launchers.settings import Settings, choose
from covey.pools.workers.workplace import Workplace, work_here
from covey.studies.workers.function import TrialRoutine

TRY_INTERVAL = 0.05

log = logging.getLogger("covey")


@dataclass(frozen=True)
class GpuAdmission:
    count: float
    devices: list[str]

    def __call__(self, workplace: Workplace) -> bool:
        while not workplace.is_surplus:
            if reservation := reserve(workplace.worker, gpus=self.count, devices=self.devices):
                workplace.reservation = reservation
                workplace.confine(reservation.devices, self.devices)
                return True
            time.sleep(TRY_INTERVAL)
        return False


def run_trials(
    session: Session,
    routine: TrialRoutine,
    launcher: Mapping[str, Any],
    processes: int | Callable[[], int] | None,
    *,
    echo: bool = True,
) -> None:
    """Without `processes` they run in this one, unless they are to see only some of its GPUs."""
    admission = _admission(choose(launcher))
    if processes is None and admission is None:
        work_here(session, routine)
    else:
        from covey.pools.workers.supervisor import supervise

        supervise(session, routine.study, routine, processes or 1, echo=echo, admission=admission)


def _admission(launcher: Mapping[str, Any]) -> GpuAdmission | None:
    """None if the trials may see whatever their driver does."""
    if launcher.get("gpus") is None or launcher.get("name", "local") != "local":
        return None
    settings = msgspec.convert(launcher, Settings)
    devices = capacity.gpus(os.environ | {key: str(value) for key, value in settings.env.items()})
    if not devices:
        if settings.gpus:
            log.warning("the local launcher does not apply: gpus (this machine has none)")
        return None
    if settings.whole_gpus > len(devices):
        raise Invalid(f"each trial asks for {settings.gpus} GPUs, and this machine has {len(devices)}")
    return GpuAdmission(settings.gpus or 0, devices)
