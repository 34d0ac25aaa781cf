"""Qlib's `run_task`."""

import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from covey.compat.qlib import connection, documents, fetching
from covey.compat.qlib.queries import DONE, PART_DONE, RUNNING, WAITING, Query
from covey.core.settings import checked_choice
from covey.pools.messages import Until
from covey.pools.task import current_task
from covey.pools.workers.function import FunctionRoutine, work_on_this_host


def run_task(
    task_func: Callable[..., Any],
    task_pool: str,
    query: Mapping[str, Any] | None = None,
    force_release: bool = False,
    before_status: str = WAITING,
    after_status: str = DONE,
    **kwargs: Any,
) -> bool:
    """Store `task_func(argument, **kwargs)` as the result of task after task, and return whether any was completed.

    An exception uses one of the task's retries, and the work goes on. It returns once the other workers' tasks have
    ended too, since a dead worker's come back.

    Args:
        task_func: Takes a waiting task's `def`, or a part-done one's `res`.
        task_pool: The pool's name.
        query: Selects the tasks, as in `TaskManager`.
        force_release: Whether each task gets a new process.
        before_status: The status of the tasks to take: "waiting" or "part_done".
        after_status: The status to give them: "part_done" or "done".
        **kwargs: Passed on to `task_func`.

    Raises:
        Invalid: A status is not one of those, or the query is not supported.
    """
    pool = connection.workspace().pool(task_pool)
    parsed = Query.parse({**(query or {}), "status": {"$in": [WAITING, PART_DONE, RUNNING]}})
    wants = parsed.wants(before_status)
    next_stage = None if checked_choice("after_status", after_status, (PART_DONE, DONE)) == DONE else PART_DONE
    if not documents.count(pool, parsed):  # as in Qlib, a worker does not wait for a pool to be created
        return False

    call = _Call(task_func, kwargs, before_status == PART_DONE, _qlib_config())
    # A task that this process holds cannot end while it waits here.
    until: Until = "empty" if fetching.held(pool) else "done"
    completed = 0
    for want in wants:
        routine = FunctionRoutine(pool.name, call, want, next_stage, until)
        processes = 1 if force_release else None
        completed += work_on_this_host(pool._session, routine, processes, fresh=force_release, echo=True)
    return completed > 0


@dataclass(frozen=True)
class _Call:
    function: Callable[..., Any]
    kwargs: dict[str, Any]
    takes_result: bool
    qlib_config: object | None  # what `qlib.init` set up, for a process that has not called it

    def __call__(self, definition: Any) -> Any:
        if self.qlib_config is not None:
            import_module("qlib.config").C.register_from_C(self.qlib_config)
        task = current_task()
        assert task is not None
        return self.function(task.result if self.takes_result else definition, **self.kwargs)


def _qlib_config() -> object | None:
    module = sys.modules.get("qlib.config")
    return module.C if module and module.C.registered else None
