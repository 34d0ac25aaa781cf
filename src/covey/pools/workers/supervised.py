"""A supervised process's side: it shows which attempt it is at, and ends each with the rest of its output."""

import gc
import os
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass

from covey.client.cuda import CudaBroken
from covey.client.session import Session
from covey.client.user_code import leave_ctrl_c_to_supervisor
from covey.core.leases import Holder
from covey.errors import Error
from covey.launchers.script import unpack
from covey.pools.messages import Outcome
from covey.pools.ops import logs
from covey.pools.task import Task
from covey.pools.workers.output import PIECE_BYTES, Outlet
from covey.pools.workers.slot import Slot
from covey.pools.workers.workplace import Admission, Misplaced, Workplace


@dataclass(frozen=True)
class Brief:
    """What all of a supervisor's processes are given."""

    session: Session
    routine: bytes
    fresh: bool
    admission: Admission | None
    worker: str

    def carry_out(self, holder: Holder, slot_file: int, outlet: Sequence[int], *, admits: bool) -> bool | None:
        """Gives what the routine does, or None if it is misplaced."""
        gc.freeze()  # searching the modules so far for garbage would take most of this process's time to exit
        leave_ctrl_c_to_supervisor()
        self.session.borrow_lease(holder)
        slot = Slot(slot_file)
        os.close(slot_file)
        # Before the routine is unpacked, since the user's modules may keep hold of the streams that they find.
        workplace = _SupervisedWorkplace(self, holder.lease, slot, Outlet(slot, outlet))
        if admits and self.admission and not self.admission(workplace):
            return True
        try:
            return bool(unpack(self.routine)(workplace))
        except CudaBroken:
            return False
        except Misplaced:
            if self.admission is None:
                raise
            return None


class _SupervisedWorkplace(Workplace):
    is_supervised = True

    def __init__(self, brief: Brief, lease: str, slot: Slot, outlet: Outlet) -> None:
        super().__init__(brief.session, lease, fresh=brief.fresh, worker=brief.worker)
        self._slot = slot
        self._outlet = outlet

    @property
    def is_surplus(self) -> bool:
        return self._slot.is_surplus

    def begin(self, task: Task) -> None:
        task._make_current()
        task._watcher = self
        self._slot.take(task.id, task._claim.fence, task.attempt)

    def begin_among_others(self) -> None:
        self._slot.begin()

    def end(self, task: Task) -> bytes:
        task._cease_being_current()
        return self._let_go(task, 0 if task._verdict else PIECE_BYTES)

    def count(self, completed: int) -> None:
        super().count(completed)
        self._slot.completed = self.completed

    def before_verdict(self, task: Task, outcome: Outcome) -> None:
        outcome.log = self._let_go(task, room=PIECE_BYTES)

    def without_verdict(self, task: Task, outcome: Outcome) -> None:
        if outcome.log:
            with suppress(Error):  # it would hide why there is no verdict
                self.session.call(logs.add, logs.Add(task._run, task.id, task.attempt, outcome.log))
        self._slot.take(task.id, task._claim.fence, task.attempt)

    def _let_go(self, task: Task, room: int) -> bytes:
        """Gives the end of the output, as much as the outcome has room for, and stores what comes before."""
        self._slot.let_go()
        rest = self._outlet.rest()
        while len(rest) > room:
            request = logs.Add(task._run, task.id, task.attempt, rest[:PIECE_BYTES])
            self.session.call(logs.add, request, patient=True)
            rest = rest[PIECE_BYTES:]
        return rest
