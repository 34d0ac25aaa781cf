"""The worker that awaits an `async def` function on many tasks at once.

The coroutines run on an event loop in a thread of its own. So the calling thread can wait for the workspace without
holding them up, hears Ctrl-C, and may itself be inside an event loop, as a notebook's is.
"""

import asyncio
import logging
import queue
import threading
import time
from collections.abc import Awaitable, Callable
from contextlib import nullcontext, suppress
from dataclasses import dataclass, field
from typing import Any

from covey.client.cuda import tidy_gpus
from covey.errors import LeaseLost, Timeout, Unavailable
from covey.launchers.reservations import Reservation
from covey.pools.messages import LARGEST_BATCH, REQUEST_BYTES, Claim, Outcome
from covey.pools.ops import claim as claim_ops
from covey.pools.ops import finish as finish_ops
from covey.pools.task import Task, awaited_task
from covey.pools.workers import prints
from covey.pools.workers.function import PoolWorker, note_failure
from covey.pools.workers.workplace import Misplaced

CHECK_INTERVAL = 0.25  # for cancellations and new tasks, while coroutines are running
GRACE = 5.0  # for a coroutine to end once it is cancelled

log = logging.getLogger("covey")


@dataclass(eq=False)
class _Attempt:
    task: Task
    reservation: Reservation | None
    deadline: float
    future: "asyncio.Task[None] | None" = None
    cancelled_at: float | None = None
    printed: bytearray = field(default_factory=bytearray)
    result: Any = None
    error: BaseException | None = None


class ConcurrentWorker(PoolWorker):
    def work(self) -> bool:
        self._attempts: list[_Attempt] = []
        self._ended: queue.SimpleQueue[_Attempt] = queue.SimpleQueue()
        self._check_at = 0.0
        self._is_leaving = False  # it takes no more tasks, and then makes way for a new process
        self._loop = asyncio.new_event_loop()
        closing = asyncio.Event()
        thread = threading.Thread(target=_run_loop, args=[self._loop, closing], name="covey-async", daemon=True)
        thread.start()
        try:
            with prints.copied() if self._workplace.is_supervised and self._routine.concurrency > 1 else nullcontext():
                return self._keep_busy()
        finally:
            self._loop.call_soon_threadsafe(closing.set)
            thread.join(GRACE)
            for attempt in self._attempts:
                _release(attempt)
            with suppress(LeaseLost):  # closing the lease hands back the rest
                self.send(patient=False)

    def _keep_busy(self) -> bool:
        while True:
            if self._fill() and not self._attempts:
                return True
            if self._is_leaving and not self._attempts:
                return False
            self._collect()
            self.send()
            tidy_gpus()
            if not self._watch():
                return False

    def _fill(self) -> bool:
        """Start tasks in the free places. Returns whether the work is over."""
        while (room := self._room()) > 0:
            try:
                claims = self._allotter.claim(0 if self._attempts else None, room, side_by_side=True)
            except Timeout:
                break
            except Misplaced:
                if not self._attempts:
                    raise
                break
            if not claims:
                return True
            self._is_leaving = self._workplace.is_spent
            for claim in claims:
                self._start(claim)
        return False

    def _room(self) -> int:
        """None beside a task whose workers keep dying, so that it takes no other down with it until they give up."""
        if self._is_leaving or any(attempt.task._claim.is_suspect for attempt in self._attempts):
            return 0
        return min(self._routine.concurrency - len(self._attempts), LARGEST_BATCH)

    def _start(self, claim: Claim) -> None:
        deadline = time.monotonic() + (claim.time_limit or float("inf"))
        attempt = _Attempt(self.task_for(claim), self._workplace.pass_on_reservation(), deadline)
        self._attempts.append(attempt)
        if self._routine.concurrency == 1:
            self._workplace.begin(attempt.task)
        else:
            self._workplace.begin_among_others()
        self._loop.call_soon_threadsafe(self._launch, attempt)

    def _launch(self, attempt: _Attempt) -> None:
        attempt.future = self._loop.create_task(_await(self._function, attempt))
        attempt.future.add_done_callback(lambda _: self._ended.put(attempt))

    def _collect(self) -> None:
        """Wait until an attempt ends or something is due, and take all that have ended."""
        due = min([self._check_at, *(each.deadline for each in self._attempts if each.cancelled_at is None)])
        with suppress(queue.Empty):
            self._conclude(self._ended.get(timeout=max(0.0, due - time.monotonic())))
            while True:
                self._conclude(self._ended.get_nowait())

    def _conclude(self, attempt: _Attempt) -> None:
        if attempt not in self._attempts:  # it was given up
            return
        self._attempts.remove(attempt)
        _release(attempt)
        task, outcome = attempt.task, self.outcome_for(attempt.task)
        outcome.log = self._workplace.end(task) if self._routine.concurrency == 1 else bytes(attempt.printed)
        if attempt.cancelled_at is not None:
            return
        if attempt.error is not None:
            note_failure(outcome, task, attempt.error)
        self.keep(task, outcome, attempt.result)
        attempt.result = attempt.error = None  # which may hold tensors on a GPU
        if self._unsent_bytes > REQUEST_BYTES or len(self._unsent) == LARGEST_BATCH:
            self.send()

    def _watch(self) -> bool:
        """Cancel the coroutines that must stop. Returns False if only the end of this process can stop one."""
        now = time.monotonic()
        for attempt in list(self._attempts):
            claim = attempt.task._claim
            if attempt.cancelled_at is None and now >= attempt.deadline and attempt.task._verdict is None:
                self._cancel(attempt)
                error = finish_ops.overrun(claim.time_limit or 0)
                self._unsent.append(Outcome(claim.task, claim.fence, "failed", error=error, log=bytes(attempt.printed)))
                self.send()
            elif attempt.cancelled_at is not None and now > attempt.cancelled_at + GRACE:
                log.warning("task %d does not end when cancelled: it blocks, or ignores CancelledError", claim.task)
                if self._workplace.is_supervised:
                    return False
                self._conclude(attempt)
        if now >= self._check_at:
            self._check_at = now + CHECK_INTERVAL
            with suppress(Unavailable):
                self._cancel_revoked()
        return True

    def _cancel_revoked(self) -> None:
        live = {(each.task.id, each.task._claim.fence): each for each in self._attempts if each.cancelled_at is None}
        request = claim_ops.Check(self._run_name, list(live))
        for revoked in self._workplace.session.call(claim_ops.check, request) if live else []:
            attempt = live[revoked.task, revoked.fence]
            if attempt.task._verdict is None:
                log.warning("task %d was cancelled, stopped, timed out or taken over", revoked.task)
                self._cancel(attempt)

    def _cancel(self, attempt: _Attempt) -> None:
        attempt.cancelled_at = time.monotonic()
        self._loop.call_soon_threadsafe(lambda: attempt.future and attempt.future.cancel())


async def _await(function: Callable[[Any], Awaitable[Any]], attempt: _Attempt) -> None:
    awaited_task.set(attempt.task)
    prints.printed.set(attempt.printed)
    try:
        attempt.result = await function(attempt.task.definition)
    except BaseException as error:  # or else SystemExit would end the loop, and every other task
        attempt.error = error


def _run_loop(loop: asyncio.AbstractEventLoop, closing: asyncio.Event) -> None:
    with asyncio.Runner(loop_factory=lambda: loop) as runner:  # which cancels whatever is left
        runner.run(closing.wait())


def _release(attempt: _Attempt) -> None:
    if attempt.reservation is not None:
        attempt.reservation.release()
