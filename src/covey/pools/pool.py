"""The handle of a pool."""

import logging
import operator
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, get_args, overload

import msgspec

from covey.client.notebook import showing_progress
from covey.client.time_limit import TimeLimit
from covey.client.user_code import is_failure
from covey.client.value_store import Lost, ValueStore
from covey.core import metrics
from covey.core.operations import Operation
from covey.core.runs import Status
from covey.core.settings import checked, checked_choice, checked_count, hinted
from covey.errors import Conflict, Error, Invalid, LeaseLost, NotFound, RemoteError, Timeout
from covey.launchers.registry import launcher_for
from covey.pools import filters, inputs, rules, selecting, submission, tabular
from covey.pools.code import Code
from covey.pools.messages import KIND, Claim, Receipt, TaskStatus, Terms, Until, Want
from covey.pools.needs import Given, as_text, checked_amounts
from covey.pools.ops import claim as claim_ops
from covey.pools.ops import code as code_ops
from covey.pools.ops import edit as edit_ops
from covey.pools.ops import inputs as input_ops
from covey.pools.ops import read as read_ops
from covey.pools.selecting import Ids, Statuses, Where
from covey.pools.task import Task, checked_stage, hand_back
from covey.pools.task_run import TaskRun
from covey.pools.workers.code_watch import CodeWatch
from covey.pools.workers.function import FunctionRoutine, work_on_this_host
from covey.pools.workers.source import Source, program_stamp
from covey.wording.failures import gist

if TYPE_CHECKING:
    import pandas


log = logging.getLogger("covey")


class TaskRecord(msgspec.Struct, frozen=True):
    """A task as it stood when it was read."""

    id: int
    definition: Any
    status: TaskStatus
    result: Any
    error: str | None  # of the latest attempt that failed, until the task is done
    attempts: int
    priority: int
    stage: str | None
    version: str | None
    worker: str | None  # the host and process id of its latest holder
    seconds: float | None  # from the claim to the end of its latest attempt
    started: float | None = None  # when that attempt did, in seconds since 1970
    host: str | None = None  # of its worker
    code: Code | None = None  # what it ran


class Pool(TaskRun):
    """Many tasks, claimed by workers, results kept.

    Where a method takes `where`, `status`, `ids`, `result` and `error`, it acts on the tasks that meet all of those
    that are given. `tasks` explains them. Reading or editing a pool that does not exist raises `NotFound`.
    """

    kind = KIND
    _has_ignored_needs = False
    _jobs_label: str | None = None  # set by an unattended job, whose successor adopts what `work` leaves on an engine

    @overload
    def submit(
        self,
        definitions: Iterable[Any],
        priority: SupportsIndex = 0,
        retries: SupportsIndex = 2,
        time_limit: float | None = None,
        version: str | None = None,
        dry_run: Literal[False] = False,
        *,
        after: Iterable[SupportsIndex] = (),
        needs: Given | None = None,
    ) -> Receipt: ...
    @overload
    def submit(
        self,
        definitions: Iterable[Any],
        priority: SupportsIndex = 0,
        retries: SupportsIndex = 2,
        time_limit: float | None = None,
        version: str | None = None,
        dry_run: bool = False,
        *,
        after: Iterable[SupportsIndex | None] = (),
        needs: Given | None = None,
    ) -> Receipt[int | None]: ...
    @hinted
    def submit(
        self,
        definitions: Iterable[Any],
        priority: SupportsIndex = 0,
        retries: SupportsIndex = 2,
        time_limit: float | None = None,
        version: str | None = None,
        dry_run: bool = False,
        *,
        after: Iterable[SupportsIndex | None] = (),
        needs: Given | None = None,
    ) -> Receipt[Any]:
        """Add a task for each definition that the pool does not have yet. The first call creates the pool.

        All are added or none, even if this process is killed.

        Args:
            definitions: Any values that Covey can store, usually mappings.
            priority: The highest goes first.
            retries: How often a task that failed is tried again.
            time_limit: The seconds that one attempt may take.
            version: The same definition with another version is another task.
            dry_run: Whether to store nothing. The receipt then has None for the id of each new task.
            after: The ids of tasks, in any pools. Each new task waits until those are done, finds their results in
                `current_task().inputs`, and runs again whenever one of them does. They are part of its identity.
            needs: What each takes of a worker: `cpus`, `memory` (such as "8G"), `gpus` (whole, or a fraction of one)
                or any count that workers offer. Tasks that the pool already has get these needs too.

        Raises:
            NotFound: One of `after` does not exist, or this token may not read it.
            Invalid: A definition cannot be stored, or a single one was given in place of a list.

        Example:
            >>> pool = covey.connect().pool("squares")
            >>> receipt = pool.submit({"n": n} for n in range(4))
            >>> pool.work(lambda definition: definition["n"] ** 2)
            4
            >>> pool.results(receipt.ids)
            [0, 1, 4, 9]
        """
        if isinstance(definitions, Mapping | str | bytes) or not isinstance(definitions, Iterable):
            raise Invalid(f"submit takes a list of definitions, not one {type(definitions).__name__}")
        terms = checked(Terms, priority=priority, retries=retries, time_limit=time_limit, version=version)
        terms.needs = None if needs is None else as_text(checked_amounts(needs, "needs"))
        if not dry_run:
            return submission.submit(self._session, self.name, definitions, terms, inputs.as_ranges(after))
        return submission.rehearse(self._session, self.name, definitions, terms, inputs.as_rehearsed(after))

    @hinted
    def map(
        self,
        fn: Callable[[Any], Any] | str,
        items: Iterable[Any],
        processes: SupportsIndex | None = None,
        *,
        version: str | None = None,
        after: Iterable[SupportsIndex] = (),
    ) -> list[Any]:
        """Submit `items`, work until the pool is done, and return their results in order. None is computed twice.

        Args:
            fn, processes: As in `work`. A pool is for one function, so `fn` also gets any other task that is waiting.
            items: The definitions.
            version, after: As in `submit`.

        Raises:
            RemoteError: One failed. The others are kept, and after `retry()` the same call runs only the failed ones.
            Conflict: One was cancelled or cannot get its inputs, or the pool was stopped.

        Example:
            >>> covey.connect().pool("cubes").map(lambda n: n**3, [3, 1, 2])
            [27, 1, 8]
        """
        ids = self.submit(items, version=version, after=after).ids
        self.work(fn, processes)
        return self.results(ids)

    def work(
        self,
        fn: Callable[[Any], Any] | str,
        processes: SupportsIndex | None = None,
        fresh: bool = False,
        where: Where = None,
        stage: str | None = None,
        next_stage: str | None = None,
        until: Until = "done",
        *,
        echo: bool = True,
        on: str | Mapping[str, Any] | None = None,
        offers: Given | None = None,
        concurrency: SupportsIndex = 1,
    ) -> int:
        """Store `fn(definition)` as the result of task after task, and return how many were completed.

        Args:
            fn: A function, or "module:function". An exception fails that attempt, and the work goes on.
            processes: How many supervised processes run it; by default this process does. Only supervised ones can be
                ended when a task is cancelled or overruns, and only their output is logged.
            fresh: Whether each task gets a new supervised process.
            where: Take only the tasks whose definitions match this filter.
            stage: Take the tasks that wait for this stage, and not the new ones.
            next_stage: The stage that a task waits for afterwards, in place of being done.
            until: It returns when nothing that it could take is waiting or running ("done"), when nothing is waiting
                ("empty"), or only when the pool is "stopped".
            echo: Whether the output of supervised processes is shown as well as logged.
            on: A launcher's name, or a mapping of `name` and settings. Each of the processes is then a job there, and
                a folder workspace is served to them until the call returns.
            offers: What its processes have between them for tasks' `needs`, or with `on`, what each job has. `cpus`,
                `memory` and `gpus` are by default those of the machine, cgroup or allocation. A task that is to see
                only some of the GPUs always runs in a supervised process.
            concurrency: How many tasks each process awaits at once, if `fn` is an `async def` function.

        Raises:
            Invalid: `fn` cannot be loaded, or cannot be sent to another process.
            RemoteError: Every job failed, such as for a module that it lacks.
        """
        until = checked_choice("until", until, get_args(Until))
        source, want = Source.of_function(fn), _want(where, stage)
        concurrency = checked_count("concurrency", concurrency)
        if fresh and concurrency > 1:
            raise Invalid("`fresh` gives each task a process of its own, so it cannot go with `concurrency`")
        routine = FunctionRoutine(
            self.name, fn, want, checked_stage(next_stage), until, source, _offers(offers), concurrency
        )
        count = checked_count("processes", 1 if processes is None else processes)
        with CodeWatch(self._session, self.name, code_ops.compare, want).over(source), showing_progress(self.status):
            if on not in (None, "local"):
                from covey.pools.workers.on_engine import work_on_engine

                return work_on_engine(
                    self._session,
                    routine,
                    launcher_for(self._session, on),
                    count,
                    fresh=fresh,
                    echo=echo,
                    label=self._jobs_label,
                )
            is_here = processes is None and not fresh and on is None
            return work_on_this_host(self._session, routine, None if is_here else count, fresh=fresh, echo=echo)

    def work_command(
        self,
        command: str | Sequence[Any],
        processes: SupportsIndex = 1,
        on: str | Mapping[str, Any] = "local",
        where: Where = None,
        stage: str | None = None,
        next_stage: str | None = None,
        until: Until = "done",
        *,
        offers: Given | None = None,
    ) -> int:
        """Like `work`, but runs a command for each task. Its result is the mapping of the metrics that it printed.

        Args:
            command: A line or a list of arguments, in which each definition's `{fields}` are filled in.
            processes: How many commands run at once.
            on: A launcher's name, or a mapping of `name` and settings.
            where, stage, next_stage, until: As in `work`.
            offers: What the commands have between them, as in `work`. On an engine, a task's `cpus`, `memory` and
                `gpus` are its job's request, and have no limit here unless they are given one.

        Raises:
            Invalid: The launcher is unknown, or the command plainly cannot start.
        """
        from covey.pools.workers import named_counts
        from covey.pools.workers.allotter import Intake, Offer
        from covey.pools.workers.command import CommandWorker
        from covey.pools.workers.plan import PoolPlan
        from covey.pools.workers.templates import Template

        launcher = launcher_for(self._session, on)
        intake = Intake(
            self.name,
            msgspec.structs.replace(_want(where, stage), place=launcher.place),
            checked_choice("until", until, get_args(Until)),
            Offer(_offers(offers), launcher.settings.get("env", {}), launcher.remote).checked(),
        )
        named_counts.point_out(self._session, self.name, launcher, intake.offer.given)
        plan = PoolPlan(
            self._session,
            intake,
            Template(command),
            launcher,
            parallel=checked_count("processes", processes),
            next_stage=checked_stage(next_stage),
        )
        with plan.watch.over(plan.source), showing_progress(self.status), closing(plan):
            completed = CommandWorker(self._session, self.name, plan, launcher).work()
        intake.warn_of_leftovers(self._session)
        return completed

    @contextmanager
    def claim(self, where: Where = None, stage: str | None = None, wait: float | None = 0) -> Iterator[Task | None]:
        """Hold the next task for the block, or None if there is none.

        An exception fails the attempt. Leaving with no verdict releases the task.

        Args:
            where, stage: As in `work`.
            wait: The seconds to wait for a task. None waits for ever.
        """
        want = msgspec.structs.replace(_want(where, stage), code=program_stamp())
        request = claim_ops.ClaimTasks(self.name, self._session.lease, want)
        give_back = partial(hand_back, self._session, self.name)
        claims: list[Claim] = []
        with suppress(Timeout):
            claims = self._session.wait(claim_ops.claim, request, wait, hand_back=give_back)
        if not claims:
            yield None
            return
        if claims[0].needs and not self._has_ignored_needs:
            self._has_ignored_needs = True
            log.warning("`claim` reserves nothing for a task's `needs`; `work` and `work_command` do")
        task = Task(self._session, self.name, request.lease, claims[0])
        task._make_current()
        try:
            yield task
        except BaseException as error:
            if task._verdict is None and is_failure(error):
                with suppress(LeaseLost):
                    task.fail(error)
            raise
        finally:
            task._cease_being_current()
            if task._verdict is None:
                self._session.heartbeat.see_to(lambda: give_back(claims, "released"))

    def tasks(
        self,
        where: Where = None,
        status: Statuses = None,
        ids: Ids = None,
        *,
        result: Where = None,
        error: str | None = None,
        sort: str | Sequence[str] | None = None,
        limit: SupportsIndex | None = None,
    ) -> Iterator[TaskRecord]:
        """Stream the tasks that meet all the given conditions, by id unless they are sorted.

        A value whose blob is lost is None. The record's `error` then says so, as does a warning.

        Args:
            where: A filter on the definitions, such as `{"year": {"$gte": 2020}}`.
            status: One status, or several.
            ids: The tasks' ids. Those that do not exist are left out.
            result: A filter on the results, such as `{"sharpe": {"$gt": 1}}`. A task with no result never matches.
            error: Text that the error must contain, such as "ConnectionError".
            sort: A field such as "seconds", "definition.year" or "result.sharpe", or a list of them. With a minus sign
                before it, the highest comes first. Tasks that lack it come last.
            limit: Only so many of the first.

        Raises:
            Invalid: A filter or a status is not one that Covey knows, or no task has a field to sort by.
        """
        selections = selecting.selections(where, status, ids, result, error)
        most = None if limit is None else checked_count("limit", limit, 0)
        found = selecting.listed(self._session, self.name, selections, selecting.checked_sort(sort), most)
        store = ValueStore(self._session, self.name)
        return (self._record(store, listed) for listed in found)

    def get(self, task_id: SupportsIndex) -> TaskRecord:
        """The task with the id `task_id`. Raises `NotFound` if there is none."""
        return self._record(ValueStore(self._session, self.name), self._find(task_id), strict=True)

    def results(self, ids: Iterable[SupportsIndex]) -> list[Any]:
        """The results of some tasks, all of which must be done.

        Args:
            ids: Such as a receipt's. The results are in the same order.

        Raises:
            RemoteError: One of them failed. The message has its traceback.
            Conflict: One is waiting, running or cancelled.
            NotFound: One does not exist.
        """
        ids = list(ids)
        found = selecting.with_ids(self._session, self.name, ids)
        records = {listed.id: listed for listed in found}
        wanted = list(map(operator.index, ids))
        for task_id in wanted:
            record = records[task_id] = records.get(task_id) or self._find(task_id)
            if record.status == "failed":
                raise RemoteError(f"task {task_id} failed: {gist(record.error)}\n\n{record.error}")
            if record.status != "done":
                obstacle = self._session.call(input_ops.waits_for, input_ops.Why(self.name, record.id))
                reason = f"{record.status} for {obstacle}" if obstacle else record.status
                raise Conflict(f"task {task_id} has no result: it is {reason}")
        store = ValueStore(self._session, self.name)
        return [selecting.value_of(store, self.name, records[task_id], "result") for task_id in wanted]

    def dataframe(self, where: Where = None, status: Statuses = None, ids: Ids = None) -> "pandas.DataFrame":
        """A row for each task, and a column for each field of the definitions and results.

        `where`, `status` and `ids` select as in `tasks`. Raises `Invalid` if pandas is not installed.
        """
        return tabular.to_dataframe(self.tasks(where, status, ids))

    def metrics(self, task_id: SupportsIndex) -> dict[str, list[tuple[float, float]]]:
        """What task `task_id` reported: for each name, its steps and values. Raises `NotFound` as `get` does."""
        return metrics.curves(self._history(str(self._find(task_id).id)))

    def logs(self, task_id: SupportsIndex, attempt: int | None = None, follow: bool = False) -> Iterator[bytes]:
        """Stream what a task printed.

        Args:
            task_id: Its id.
            attempt: Which attempt, from 1. By default it is the latest.
            follow: Whether to go on until the task has ended.

        Raises:
            NotFound: There is no such task or attempt.
        """
        return self._log(checked_count("task_id", task_id, 0), attempt, follow)

    def stats(self, where: Where = None, *, result: Where = None, error: str | None = None) -> dict[str, int]:
        """How many tasks have each status. `where`, `result` and `error` select as in `tasks`."""
        return self._session.call(read_ops.stats, self._select(where, None, None, result, error)[0])

    def wait(self, timeout: float | None = None, where: Where = None, ids: Ids = None) -> Status:
        """Block until none of those tasks is waiting or running, or the pool is stopped. Returns the pool's status.

        It does not wait for a task whose input has failed, or was cancelled or removed.

        Args:
            timeout: The seconds to wait. None waits for ever.
            where, ids: Select as in `tasks`.

        Raises:
            Timeout: Some were left when the time ran out.
        """
        limit = TimeLimit(timeout)
        requests = [edit_ops.Select(self.name, selection) for selection in selecting.selections(where, None, ids)]
        if len(requests) == 1:
            return self._wait_showing_progress(read_ops.wait, requests[0], timeout)

        def counting_all(reason: str) -> str:
            """The workspace's own reason counts only the ids of one request."""
            counts: Counter[str] = Counter()
            with suppress(Error):
                for request in requests:
                    counts.update(self._session.call(read_ops.stats, request))
                return f"pool {self.name!r}: {rules.standing(counts, 0, None).reason}"
            return reason

        try:
            for request in requests:
                status = self._wait_showing_progress(read_ops.wait, request, limit.left, counting_all)
        except Timeout:
            raise Timeout(f"waited {timeout:g} s for {counting_all(f'pool {self.name!r}')}") from None
        return status

    def retry(
        self,
        where: Where = None,
        status: Statuses = None,
        ids: Ids = None,
        *,
        result: Where = None,
        error: str | None = None,
    ) -> int:
        """Let tasks run again, and return how many. A done one loses its result, and so does all that comes after it.

        `where`, `status`, `ids`, `result` and `error` select as in `tasks`. The status is "failed" by default, and with
        `result` also "done".
        """
        if status is None and result is not None:
            status = ("done", "failed")
        return self._edit(edit_ops.retry, self._select(where, status, ids, result, error))

    def cancel(
        self,
        where: Where = None,
        status: Statuses = None,
        ids: Ids = None,
        *,
        result: Where = None,
        error: str | None = None,
    ) -> int:
        """Cancel waiting and running tasks, and return how many.

        `where`, `status`, `ids`, `result` and `error` select as in `tasks`.
        """
        return self._edit(edit_ops.cancel, self._select(where, status, ids, result, error))

    def remove(
        self,
        where: Where = None,
        status: Statuses = None,
        ids: Ids = None,
        *,
        result: Where = None,
        error: str | None = None,
    ) -> int:
        """Delete tasks, with their results, metrics and logs, and return how many.

        `where`, `status`, `ids`, `result` and `error` select as in `tasks`. With none of them, all are deleted.
        """
        count = self._edit(edit_ops.remove, self._select(where, status, ids, result, error))
        self._collect_folders()
        return count

    def prioritize(self, priority: SupportsIndex, where: Where = None, status: Statuses = None, ids: Ids = None) -> int:
        """Set the `priority` of tasks, and return how many. The highest goes first.

        `where`, `status` and `ids` select as in `tasks`.
        """
        priority = checked(Terms, priority=priority).priority
        return sum(
            self._session.call(edit_ops.prioritize, edit_ops.Prioritize(self.name, selection, priority=priority))
            for selection in selecting.selections(where, status, ids)
        )

    def replace(self, task_id: SupportsIndex, definition: Any) -> None:
        """Give task `task_id` another `definition`. It keeps its id, and starts afresh.

        Raises:
            NotFound: There is no such task.
            Conflict: Another task has that definition.
        """
        record = self._find(task_id)
        with ValueStore(self._session, self.name) as store:
            new = submission.new_task(self._session, store, definition, record.version)
            self._session.call(edit_ops.replace, edit_ops.Replace(self.name, record.id, new))
        self._end_orphans()

    def _find(self, task_id: SupportsIndex) -> read_ops.Listed:
        for listed in selecting.with_ids(self._session, self.name, [task_id]):
            return listed
        raise NotFound(f"pool {self.name!r} has no task {task_id}")

    def _record(self, store: ValueStore, listed: read_ops.Listed, *, strict: bool = False) -> TaskRecord:
        task, _, status, _, error, *rest = msgspec.structs.astuple(listed)
        values = dict.fromkeys(("definition", "result"))
        for field in values:
            try:
                values[field] = selecting.value_of(store, self.name, listed, field)
            except Lost as lost:
                if strict:
                    raise
                log.warning("%s", error := str(lost))
        return TaskRecord(task, values["definition"], status, values["result"], error, *rest)

    def _select(
        self, where: Where, status: Statuses, ids: Ids, result: Where, error: str | None
    ) -> list[edit_ops.Select]:
        selections = selecting.selections(where, status, ids, result, error)
        if result is not None:
            selecting.project_results(self._session, self.name)
        return [edit_ops.Select(self.name, selection) for selection in selections]

    def _edit(self, operation: Operation[edit_ops.Select, int], requests: list[edit_ops.Select]) -> int:
        count = sum(self._session.call(operation, request) for request in requests)
        self._end_orphans()
        return count


def _offers(given: Given | None) -> dict[str, float]:
    return {} if given is None else checked_amounts(given, "offers")


def _want(where: Where, stage: str | None) -> Want:
    return Want(filters.prepare(where), checked_stage(stage))
