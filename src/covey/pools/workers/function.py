"""The worker that calls a function on each task, in batches while the tasks are very short."""

import threading
import time
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any

import msgspec

from covey.client.cuda import CudaBroken, tidy_gpus
from covey.client.session import Session
from covey.client.user_code import describe_error, is_async, load_work, raise_if_interrupt
from covey.client.value_store import ValueStore
from covey.errors import Error, Invalid, LeaseLost
from covey.pools import rules
from covey.pools.messages import REQUEST_BYTES, Claim, Outcome, Until, Want
from covey.pools.ops import finish as finish_ops
from covey.pools.task import Task
from covey.pools.workers.announcing import announce
from covey.pools.workers.source import Source, program_stamp
from covey.pools.workers.workplace import Workplace, work_here
from covey.values.results import project_result

if TYPE_CHECKING:
    from covey.pools.workers.allotter import Intake

SLOW_BATCH = 3 * rules.BATCH_SECONDS


@dataclass(frozen=True)
class FunctionRoutine:
    """What to do, in a form that can be sent to a supervised process."""

    pool: str
    function: Callable[[Any], Any] | str
    want: Want
    next_stage: str | None
    until: Until
    source: Source | None = None  # of `function`, unless that is Covey's own
    offers: dict[str, float] = field(default_factory=dict)
    concurrency: int = 1

    @property
    def intake(self) -> "Intake":
        from covey.pools.workers.allotter import Intake, Offer

        return Intake(self.pool, self.want, self.until, Offer(self.offers))

    def __call__(self, workplace: Workplace) -> bool:
        function = load_work(self.function, "the definition", may_be_async=True)
        if is_async(function):
            from covey.pools.workers.concurrent import ConcurrentWorker

            return ConcurrentWorker(self, function, workplace).work()
        if self.concurrency > 1:
            raise Invalid(
                "`concurrency` is for an `async def` function; to run a plain one in parallel, use `processes`"
            )
        return PoolWorker(self, function, workplace).work()


def work_on_this_host(
    session: Session, routine: FunctionRoutine, processes: int | None, *, fresh: bool, echo: bool
) -> int:
    """Returns how many tasks were completed. Without `processes`, this process works for as long as it can."""
    intake = routine.intake
    intake.offer.checked()

    def supervised() -> int:
        from covey.pools.workers.supervisor import supervise

        return supervise(
            session,
            routine.pool,
            routine,
            processes or 1,
            fresh=fresh,
            echo=echo,
            admission=intake,
            admits=not processes,
        )

    completed = supervised() if processes else work_here(session, routine, supervised)
    intake.warn_of_leftovers(session)
    return completed


class BatchWorker(ABC):
    """What pools and studies share: how batches are run, broken up and handed back."""

    def __init__(self, run: str, workplace: Workplace, next_stage: str | None = None) -> None:
        self._run_name = run
        self._next_stage = next_stage
        self._workplace = workplace
        self._store = ValueStore(workplace.session, run, patient=True)
        self._lock = threading.Lock()  # between the worker and its timer, over the next four
        self._unstarted: deque[Claim] = deque()
        self._running: Task | None = None
        self._unsent: list[Outcome] = []
        self._unsent_bytes = 0

    @abstractmethod
    def next_batch(self, size: int) -> list[Claim]:
        """`send` what has finished, and wait for up to that many more. None at all means that the work is over."""

    @abstractmethod
    def call(self, task: Task) -> object:
        """Run the user's code, and return the task's result."""

    @abstractmethod
    def announce(self, outcomes: Sequence[Outcome], refused: Collection[int]) -> None:
        """Log how attempts ended."""

    def projection_of(self, result: object) -> str | None:
        """What makes a result searchable, where results are searched."""
        return None

    def task_for(self, claim: Claim) -> Task:
        return Task(self._workplace.session, self._run_name, self._workplace.lease, claim)

    def work(self) -> bool:
        size = 1
        try:
            while claims := self.next_batch(size):
                size = self._run_batch(claims)
                if self._workplace.is_spent:
                    break
        except BaseException as reason:
            # An interrupt must not wait for a server, or be hidden by an error. Closing the lease frees the rest.
            with self._lock, suppress(Error):
                self._hand_back(patient=isinstance(reason, CudaBroken))
            raise
        with self._lock, suppress(LeaseLost):
            self._hand_back(patient=bool(claims))
        return not claims

    def _run_batch(self, claims: list[Claim]) -> int:
        """Returns how many tasks to ask for next."""
        self._unstarted.extend(claims)
        timer = threading.Timer(SLOW_BATCH, self._break_up_batch) if len(claims) > 1 else None
        started, count = time.perf_counter(), 0
        try:
            if timer:
                timer.daemon = True
                timer.start()
            while task := self._next_task():
                self._run(task)
                tidy_gpus()
                count += 1
        finally:
            if timer:
                timer.cancel()
        size = rules.next_batch_size(count, time.perf_counter() - started)
        if timer:
            timer.join()
        return size

    def _next_task(self) -> Task | None:
        with self._lock:
            if self._unsent_bytes > REQUEST_BYTES:
                self.send()
            self._running = None
            if self._unstarted:
                self._running = self.task_for(self._unstarted.popleft())
            return self._running

    def _run(self, task: Task) -> None:
        outcome, result = self.outcome_for(task), None
        self._workplace.begin(task)
        try:
            result = self.call(task)
        except BaseException as error:
            note_failure(outcome, task, error)
        finally:
            outcome.log = self._workplace.end(task)
        self.keep(task, outcome, result)

    def outcome_for(self, task: Task) -> Outcome:
        return Outcome(task.id, task._claim.fence, next_stage=self._next_stage)

    def keep(self, task: Task, outcome: Outcome, result: object) -> None:
        """Add the outcome of an attempt to those that are yet to be sent."""
        if task._verdict is not None:  # the function gave its own
            self._workplace.count(task._verdict == "done")
            return
        with self._lock:
            self._running = None
            size = len(outcome.error)
            if outcome.verdict == "done":
                try:
                    stored = outcome.result = self._store.put_parts(task._encode_result(result))
                    projection = outcome.projection = self.projection_of(result)
                    size = len(stored.data) + len(projection or "")
                except BaseException as error:
                    note_failure(outcome, task, error)
                    size = len(outcome.error)
            self._unsent.append(outcome)
            self._unsent_bytes += size + len(outcome.log)

    def _break_up_batch(self) -> None:
        """One task has turned out slow, so the finished must not wait for it, and other workers may have the rest."""
        with self._lock, suppress(Error):  # the worker's next call meets the same error
            self._hand_back(patient=True)
            if self._running is not None:
                self._running._send()

    def _hand_back(self, *, patient: bool) -> None:
        self._unsent += [Outcome(claim.task, claim.fence, "unstarted") for claim in self._unstarted]
        self._unstarted.clear()
        self.send(patient=patient)

    def send(self, want: Want | None = None, *, patient: bool = True) -> list[Claim]:
        """Store the outcomes so far, if there are any, and claim what is wanted in the same transaction."""
        if not (outcomes := self._unsent) and want is None:
            return []
        request = finish_ops.Finish(self._run_name, outcomes, self._workplace.lease if want else None, want)
        reply = self._workplace.session.call(finish_ops.finish, request, patient=patient)
        self._unsent, self._unsent_bytes = [], 0
        self._store.release()
        refused = set(reply.refused)
        self._workplace.count(len([each for each in outcomes if each.verdict == "done" and each.task not in refused]))
        self.announce(outcomes, refused)
        return reply.claims


def note_failure(outcome: Outcome, task: Task, error: BaseException) -> None:
    raise_if_interrupt(error)
    outcome.verdict, outcome.error, outcome.final = "failed", describe_error(error), error is task._unstorable


class PoolWorker(BatchWorker):
    def __init__(self, routine: FunctionRoutine, function: Callable[[Any], Any], workplace: Workplace) -> None:
        from covey.pools.workers.allotter import Allotter

        super().__init__(routine.pool, workplace, routine.next_stage)
        self._routine = routine
        stamp = routine.source.stamp() if routine.source else program_stamp()
        want = msgspec.structs.replace(routine.want, code=stamp)
        self._allotter = Allotter(replace(routine.intake, want=want), workplace)
        self._function = function

    def next_batch(self, size: int) -> list[Claim]:
        if self._unsent and (claims := self.send(self._allotter.want(size))) and not claims[0].is_preview:
            return claims
        return self._allotter.claim(None)

    def call(self, task: Task) -> object:
        return self._function(self._store.get(task._claim.definition))

    def announce(self, outcomes: Sequence[Outcome], refused: Collection[int]) -> None:
        announce(outcomes, refused)

    def projection_of(self, result: object) -> str:
        return project_result(result)
