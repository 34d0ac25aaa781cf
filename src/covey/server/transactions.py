"""Runs transactions off the event loop. On SQLite, the writes that are queued together share one commit."""

import asyncio
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from covey.core.engine import SYSTEM, Engine
from covey.core.operations import Caller, Pending, Transaction
from covey.errors import Error
from covey.storage.sqlite import READERS

T = TypeVar("T")

THREADS = 8  # on PostgreSQL, for reads and for writes each
LARGEST_GROUP = 64
GATHERING_SECONDS = 0.0005


class _Job:
    __slots__ = ("caller", "error", "future", "result", "work")

    def __init__(self, work: Callable[[Transaction], Any], caller: Caller, future: asyncio.Future[Any]) -> None:
        self.work, self.caller, self.future = work, caller, future
        self.result: Any = None
        self.error: Exception | None = None


class Transactions:
    """Made on the event loop, and used from it."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._loop = asyncio.get_running_loop()
        self._reads: SimpleQueue[_Job | None] = SimpleQueue()
        self._writes: SimpleQueue[_Job | None] = SimpleQueue()
        # Reads have threads of their own, so that writes which wait for a lock cannot hold them up.
        if engine.transact(lambda tx: tx.dialect, writes=False) == "sqlite":
            self._crews = [(self._reads, 1)] * READERS + [(self._writes, LARGEST_GROUP)]
        else:
            self._crews = [(self._reads, 1), (self._writes, 1)] * THREADS
        for crew in self._crews:
            threading.Thread(target=self._serve, args=crew, name="covey-transactions", daemon=True).start()

    def run(self, work: Callable[[Transaction], T], *, writes: bool, caller: Caller = SYSTEM) -> asyncio.Future[T]:
        """The future is done only once the commit is durable. Cancelling it does not stop the work."""
        future: asyncio.Future[T] = self._loop.create_future()
        (self._writes if writes else self._reads).put(_Job(work, caller, future))
        return future

    def close(self) -> None:
        for queue, _ in self._crews:
            queue.put(None)

    def _serve(self, queue: SimpleQueue[_Job | None], largest_group: int) -> None:
        writers = 1
        while (first := queue.get()) is not None:
            jobs = _gather(queue, first, largest_group, expected=writers) if largest_group > 1 else [first]
            if len(jobs) == 1 or not self._run_together(jobs):
                for job in jobs:
                    self._run_alone(job, writes=queue is self._writes)
            writers = len(jobs) + queue.qsize()
            with suppress(RuntimeError):  # the loop has closed
                self._loop.call_soon_threadsafe(_deliver, jobs)

    def _run_alone(self, job: _Job, writes: bool) -> None:
        try:
            job.result, job.error = self._engine.transact(job.work, writes=writes, caller=job.caller), None
        except Exception as error:
            job.error = error

    def _run_together(self, jobs: list[_Job]) -> bool:
        """False if the group was rolled back as a whole, by a bug or a full disk: alone, each meets only its own."""

        def work(tx: Transaction) -> None:
            for job in jobs:
                _run_in_savepoint(tx, job)

        try:
            self._engine.transact(work)
        except Exception:
            return False
        return True


def _gather(queue: SimpleQueue[_Job | None], first: _Job, most: int, *, expected: int) -> list[_Job]:
    """The jobs that are queued, after a short wait for as many as were under way at the last commit.

    Callers that write in a loop then stay in step and share each commit. One that is alone never waits.
    """
    jobs, until = [first], time.monotonic() + GATHERING_SECONDS
    with suppress(Empty):
        while len(jobs) < most:
            if (job := queue.get(len(jobs) < expected, max(0, until - time.monotonic()))) is None:
                queue.put(None)
                break
            jobs.append(job)
    return jobs


def _run_in_savepoint(tx: Transaction, job: _Job) -> None:
    tx.caller, woken = job.caller, set(tx.woken)
    tx.execute("SAVEPOINT job")
    try:
        job.result, job.error = job.work(tx), None
    except (Error, Pending) as error:
        job.error, tx.woken = error, woken
        tx.execute("ROLLBACK TO job")
    tx.execute("RELEASE job")


def _deliver(jobs: list[_Job]) -> None:
    for job in jobs:
        if job.future.cancelled():
            continue
        if job.error is None:
            job.future.set_result(job.result)
        else:
            job.future.set_exception(job.error)
