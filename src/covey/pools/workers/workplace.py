"""Where a routine runs: a lease, perhaps some GPUs, and a line to whoever supervises it."""

import logging
import os
import secrets
from collections.abc import Callable
from typing import TYPE_CHECKING

from covey.client.cuda import CudaBroken
from covey.client.session import Session
from covey.pools.task import Task

if TYPE_CHECKING:
    from covey.launchers.reservations import Reservation

log = logging.getLogger("covey")


class Misplaced(Exception):
    """The work must go on in a new process: CUDA cannot change its devices, and frees their memory only at exit."""


class Workplace:
    is_supervised = False

    def __init__(self, session: Session, lease: str, *, fresh: bool = False, worker: str | None = None) -> None:
        self.session = session
        self.lease = lease
        self.fresh = fresh  # the process is to run one task only
        self.worker = worker or secrets.token_hex(8)  # the same for all the processes that share one offer
        self.completed = 0
        self.devices: tuple[str, ...] | None = None  # the only ones that it sees, if it is confined
        self.reservation: Reservation | None = None
        self.reserved = ""  # the needs for which it has that
        self.all_devices: list[str] | None = None  # the worker's GPUs, from before it was confined

    @property
    def is_surplus(self) -> bool:
        """Fewer processes are wanted now, so the routine should end before its next task."""
        return False

    @property
    def is_spent(self) -> bool:
        """Having run a task, this process should make way for another."""
        return self.fresh or (self.reservation is not None and self.reservation.is_awaited)

    def confine(self, devices: tuple[str, ...], among: list[str]) -> None:
        """Hide all other GPUs. It must come before any of the user's code."""
        self.devices, self.all_devices = devices, among
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices)

    def release(self) -> None:
        if reservation := self.pass_on_reservation():
            reservation.release()

    def pass_on_reservation(self) -> "Reservation | None":
        """From now on it is the caller's to end."""
        reservation, self.reservation, self.reserved = self.reservation, None, ""
        return reservation

    def begin(self, task: Task) -> None:
        """The user's code is about to work on this task. It may be killed if the task is taken away."""
        task._make_current()

    def begin_among_others(self) -> None:
        """The user's code is about to work on one of several tasks, which the routine itself watches over."""

    def end(self, task: Task) -> bytes:
        """The user's code has returned. Gives what it printed that is not stored yet."""
        task._cease_being_current()
        return b""

    def count(self, completed: int) -> None:
        self.completed += completed


# Works through tasks. Returns True when the work is over, and False when the workplace is spent.
Routine = Callable[[Workplace], bool]

# Runs in a new process before the user's modules are imported. It waits for resources, reserves them and confines the
# workplace to its GPUs. Returns False if the work ends first.
Admission = Callable[[Workplace], bool]


def work_here(session: Session, routine: Routine, elsewhere: Callable[[], int]) -> int:
    """Run a routine in this process while it can, and then `elsewhere`. Returns how many tasks it completed."""
    # A lease of its own, so that closing it hands back exactly what the routine holds, however it ends.
    workplace = Workplace(session, session.heartbeat.new_lease().lease)
    try:
        routine(workplace)
        return workplace.completed
    except Misplaced:
        pass
    except CudaBroken as error:
        log.warning("%s; starting one", error)
    finally:
        workplace.release()
        session.heartbeat.close_lease(workplace.lease)
    return workplace.completed + elsewhere()
