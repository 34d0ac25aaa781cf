"""The handle that actors and learners hold."""

import os
import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from functools import partial
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex

from msgspec.structs import replace

from covey.client.session import Session, checked_timeout, log
from covey.client.time_limit import TimeLimit
from covey.client.value_store import ValueStore, export, naming_loss
from covey.core import metrics, restores, runs
from covey.core.blobs import Stored
from covey.core.loops import paged
from covey.core.operations import RunRequest, checked_name
from covey.core.runs import Missing
from covey.core.settings import checked, checked_count, checked_patterns
from covey.errors import Invalid, NotFound, Timeout, Unavailable
from covey.exchanges.batch import Batch, checked_items, pack
from covey.exchanges.ops import buffer as buffer_ops
from covey.exchanges.ops import members, state
from covey.exchanges.ops import versions as versions_ops
from covey.exchanges.ops.members import Part
from covey.exchanges.ops.state import KIND
from covey.exchanges.ops.versions import Version
from covey.exchanges.policy import Download, Downloader, VersionRecord
from covey.exchanges.policy import Policy as Policy
from covey.exchanges.publisher import Publisher
from covey.exchanges.replay import ReplayCalls
from covey.pools.messages import Outcome, Verdict

if TYPE_CHECKING:
    from covey.pools.task import Task

_VERDICTS: dict[buffer_ops.Fate | None, Verdict] = {"kept": "done", "stale": "released"}

# The batches whose blocks are running, by thread, workspace and run: every handle's `publish` is fenced with them.
_drained: dict[tuple[int, str, str], list[Batch]] = {}


def open_exchange(session: Session, name: str, **settings: object) -> "Exchange":
    exchange = Exchange(session, name)
    if given := {key: value for key, value in settings.items() if value is not None}:
        if "frozen" in given:
            given["frozen"] = checked_patterns("frozen", given["frozen"])
        session.call(state.declare, checked(state.Declare, run=name, lease=session.lease, **given), patient=True)
        exchange._part = "learner"
    return exchange


class Exchange(ReplayCalls):
    """Versioned weights for the actors, and a bounded buffer of their experience for the learner."""

    kind = KIND

    def __init__(self, session: Session, name: str) -> None:
        super().__init__(session, name)
        self._part: Part = "actor"
        self._publisher = Publisher(session, name)
        self._downloader = Downloader()
        self._attended: dict[Part, tuple[members.Attend, float]] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_downloader": Downloader(), "_attended": {}, "_follower": None}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Exchange.__init__(self, state["_session"], state["name"])  # for what an earlier release did not pickle
        vars(self).update(state)

    def publish(self, weights: Mapping[Any, Any], meta: Any = None, checkpoint: Any = None) -> int:
        """Store the next version of the weights, and return its number, which counts from 1.

        A handle that has sampled stores its priorities and its count of samples in the same transaction.

        Args:
            weights: A mapping of arrays or tensors, which may be nested.
            meta: Any value for the actors, who find it in `policy.meta`.
            checkpoint: Any value for the learner, which `restore` returns. With None, the last one stays.

        Raises:
            NotFound: The exchange has not been created.
            Invalid: A value cannot be stored, or a frozen entry has changed.
            LeaseLost: This is inside a `drain` block, and another learner has taken the batch. Or this process was
                silent past its lease, and another learner has published since this handle last published or read.
        """
        self._part = "learner"
        held = [batch._id for batch in _drained.get(self._thread_key(), ()) if batch._is_open]
        try:
            if follower := self._own_follower():
                with self._following():
                    return follower.publish(self._publisher, weights, meta, checkpoint)
            self._warn_if_another_samples()
            return self._publisher.publish(weights, meta, checkpoint, batch=held[-1] if held else None)
        except Missing as missing:
            raise NotFound(f"{missing}; create it with ws.exchange({self.name!r}, capacity=...)") from None

    def restore(self) -> Any:
        """The last checkpoint that was published, or None."""
        status = self._session.call(runs.status, runs.Named(self.name, KIND), patient=True)
        self._publisher.note_read(status.counts["version"])
        find = partial(self._session.call, versions_ops.restore, RunRequest(self.name), patient=True)
        return TimeLimit(None).fetch(self._session, self.name, find, ValueStore.get)

    def latest(self, newer_than: SupportsIndex | None = None, timeout: float | None = None) -> Policy:
        """The newest version of the weights, once there is one.

        Args:
            newer_than: Wait for a version after this one, unless a restore from a backup has undone it.
            timeout: The seconds to wait. None waits for ever.

        Raises:
            Stopped: The exchange was stopped.
            Timeout: No such version came in time.
        """
        request = checked(versions_ops.Latest, run=self.name, newer_than=0 if newer_than is None else newer_than)
        request.seen = self._downloader.seen_from(request.newer_than) if request.newer_than else None
        return self._newest(request, TimeLimit(timeout))

    def policy(self, timeout: float | None = None) -> Policy:
        """The newest version, once an actor may play with it. `timeout` and the errors are as in `latest`."""
        time_limit = TimeLimit(timeout)
        self._attend("actor", time_limit)
        return self._newest(versions_ops.Latest(self.name, to_play=True), time_limit)

    def get(self, version: SupportsIndex | str) -> Policy:
        """An earlier `version`, such as a past opponent, by its number or the name of its pin.

        Raises `NotFound` unless it is pinned or among the last `keep`.
        """
        find = partial(self._find, version)
        policy = Policy(TimeLimit(None).fetch(self._session, self.name, find, self._downloader.fetch))
        seen, is_opponent = self._publisher.seen, isinstance(version, str)
        if seen is None or (policy.version >= seen and not is_opponent):
            self._publisher.note_read(policy.version)
        return policy

    def pin(self, version: SupportsIndex, name: str) -> None:
        """Keep a version past `keep`, under a name that `get` and `export` take.

        Args:
            version: One whose weights are still there.
            name: A version may have several. One that is in use moves to this version.

        Raises:
            NotFound: That version is not kept.

        Example:
            >>> import numpy as np
            >>> ex = covey.connect().exchange("league", keep=1)
            >>> ex.pin(ex.publish({"w": np.zeros(3)}, meta={"elo": 1200}), "champion")
            >>> ex.publish({"w": np.ones(3)})
            2
            >>> ex.get("champion").meta, [(each.version, each.pins) for each in ex.versions()]
            ({'elo': 1200}, [(1, ['champion']), (2, [])])
        """
        name, number = checked_name(name, "a pin's name"), checked_count("version", version)
        self._session.call(
            versions_ops.pin, checked(versions_ops.Pin, run=self.name, name=name, version=number), patient=True
        )

    def unpin(self, name: str) -> None:
        """Remove the pin of that `name`. Its version goes too, unless something else keeps it.

        Raises `NotFound` if there is no such pin.
        """
        request = versions_ops.Pin(self.name, checked_name(name, "a pin's name"))
        self._session.call(versions_ops.pin, request, patient=True)

    def versions(self) -> list[VersionRecord]:
        """The versions that are pinned or among the last `keep`, oldest first, each with its `meta`."""

        def find() -> list[versions_ops.Listed]:
            def page(after: int) -> list[versions_ops.Listed]:
                return self._session.call(versions_ops.versions, versions_ops.Listing(self.name, after))

            return list(paged(page, 0, lambda _, listed: listed[-1].version))

        def read(store: ValueStore, listed: list[versions_ops.Listed]) -> list[VersionRecord]:
            return [VersionRecord(each.version, store.get(each.meta), each.published, each.pins) for each in listed]

        return TimeLimit(None).fetch(self._session, self.name, find, read)

    def export(self, path: str | os.PathLike[str], version: SupportsIndex | str | None = None) -> int:
        """Write a `version`, by default the newest, to `path` as a safetensors file, and return its number.

        Raises `NotFound` if there are no weights yet, or that version is not kept.
        """
        found, store = self._find(version), ValueStore(self._session, self.name)
        assert found.weights is not None
        if found.base is not None:
            from covey.values.frozen import whole_file

            found.weights = Stored(whole_file(Policy(self._downloader.fetch(store, found)).weights))
        with naming_loss(f"version {found.version} of {self.name!r}"):
            export(store, found.weights, path)
        return found.version

    def submit(
        self,
        items: Iterable[Any],
        version: SupportsIndex,
        timeout: float | None = None,
        *,
        completes: "Task | None" = None,
    ) -> bool:
        """Add items to the buffer, all or none, and return whether they were kept: stale ones are not.

        Args:
            items: A list of any values that Covey can store.
            version: That of the weights which played them. 0 is for items from before there were any.
            timeout: The seconds to wait while the buffer is full. None waits for ever.
            completes: A pool's task, which is done if and only if the items are stored. They are then never dropped.
                If they are stale already, the task goes back to its pool, at no cost.

        Raises:
            Invalid: An item cannot be stored, or that version has not been published.
            LeaseLost: The task was cancelled, or another worker has taken it. Nothing was stored.
            Stopped: The exchange was stopped.
            Timeout: There was no room in time. The task is still the caller's.

        Example:
            >>> ws = covey.connect()
            >>> prompts, ex = ws.pool("prompts"), ws.exchange("rollouts", capacity=100)
            >>> _ = prompts.submit(["2 + 2 ="])
            >>> with prompts.claim() as task:
            ...     ex.submit([(task.definition, "4")], version=0, completes=task)
            True
        """
        time_limit, listed = TimeLimit(timeout), checked_items(items, allow_pickle=self._session.allow_pickle)
        request = checked(buffer_ops.Submit, run=self.name, version=version, parcels=[], tell=True)
        request.seen = self._downloader.seen_from(request.version)

        def upload(store: ValueStore) -> buffer_ops.Fate | None:
            request.parcels = pack(store, listed, allow_pickle=self._session.allow_pickle)
            if (fate := self._session.wait(buffer_ops.submit, request, time_limit.left)) == "kept":
                store.were_adopted()
            return fate

        def send() -> buffer_ops.Fate | None:
            self._attend("actor", time_limit)
            return time_limit.upload(self._session, self.name, upload)

        if completes is None:
            return send() == "kept"
        pool = self._pool_of(completes)

        def send_with(outcome: Outcome) -> Verdict | None:
            request.completes = buffer_ops.Completion(pool, outcome)
            return _VERDICTS.get(send())

        return completes._complete_by(send_with)

    @contextmanager
    def drain(
        self,
        min_items: SupportsIndex = 1,
        max_items: SupportsIndex | None = None,
        timeout: float | None = None,
        *,
        or_after: float | None = None,
    ) -> Iterator[Batch]:
        """Hold the oldest items for the block, once there are enough.

        Leaving the block normally consumes them. An exception or a death returns them to the buffer.

        Args:
            min_items: How many to wait for.
            max_items: The most to take, by default all that there are.
            timeout: The seconds to wait. None waits for ever.
            or_after: After so many seconds fewer items will do, though not none. So they do at once in a stopped
                exchange, whose tail can be drained only this way.

        Raises:
            LeaseLost: Another learner took the items before the block ended.
            Stopped: The exchange was stopped, and with `or_after`, it has no items left.
            Timeout: Too few came in time.

        Example:
            >>> import numpy as np
            >>> ex = covey.connect().exchange("selfplay", capacity=100)
            >>> ex.publish({"w": np.zeros(3)})
            1
            >>> _ = ex.submit(["a game"], version=ex.policy().version)  # an actor
            >>> with ex.drain() as batch:
            ...     batch.items, batch.commit({"w": np.ones(3)})
            (['a game'], 2)
        """
        time_limit, session = TimeLimit(timeout), self._session
        request = checked(
            buffer_ops.Drain, run=self.name, lease=session.lease, min_items=min_items, max_items=max_items
        )
        self._part = "learner"
        self._attend("learner", time_limit, request.min_items)
        batch, process = self._batch(self._take(request, time_limit, or_after)), os.getpid()
        held = _drained.setdefault(self._thread_key(), [])
        held.append(batch)
        try:
            yield batch
            if os.getpid() == process:
                batch._consume()
        finally:
            held.remove(batch)
            if os.getpid() == process:  # a forked child that exits through the block leaves the batch to its parent
                batch._release()

    def report(
        self, step: SupportsFloat | None = None, *, by: str | SupportsFloat | None = None, **values: SupportsFloat
    ) -> None:
        """Record metrics.

        Args:
            step: Any number, by default the one after this reporter's last. A repeated step overwrites.
            by: The reporter's name, which keeps one curve across restarts. By default it is "learner" for a handle
                that was given settings, or has published or drained, and else `host:pid`. A number is a metric.
            **values: One number for each metric.

        Raises:
            Invalid: A value or the step is not one number.
        """
        name = checked_name(by, "a reporter's name") if isinstance(by, str) else None
        report = metrics.make_report(step, values if name or by is None else {"by": by, **values})
        request = members.Tell(self.name, self._session.lease, report, self._part, name)
        self._session.wait(members.report, request, None)

    def metrics(self) -> dict[str, dict[str, list[tuple[float, float]]]]:
        """For each reporter and each of its metrics, the steps and values."""
        reporters = self._session.call(members.reporters, RunRequest(self.name))
        return {reporter: metrics.curves(self._history(reporter)) for reporter in reporters}

    def _find(self, version: SupportsIndex | str | None) -> Version:
        request = checked(versions_ops.Get, run=self.name, version=version, with_base=True)
        return self._session.call(versions_ops.get, request)

    def _pool_of(self, task: object) -> str:
        from covey.pools.task import Task

        if type(task) is not Task:
            raise Invalid(f"completes must be a pool's task, from `claim` or `covey.current_task()`, not {task!r:.80}")
        if task._session.backend.url != self._session.backend.url:
            raise Invalid(f"{task!r} is in {task._session.backend.url}, and {self!r} in {self._session.backend.url}")
        return task._run

    def _take(self, request: buffer_ops.Drain, time_limit: TimeLimit, or_after: float | None) -> buffer_ops.Drained:
        def wait(request: buffer_ops.Drain, timeout: float | None) -> buffer_ops.Drained:
            return self._session.wait(
                buffer_ops.drain, request, timeout, hand_back=lambda lost: self._batch(lost)._release()
            )

        if or_after is not None:
            request.tail = True
            if checked_timeout(or_after) <= checked_timeout(time_limit.left):
                with suppress(Timeout, Unavailable):
                    return wait(request, or_after)
                request = replace(request, fewer=True)
        return wait(request, time_limit.left)

    def _batch(self, drained: buffer_ops.Drained) -> Batch:
        return Batch(self._session, self.name, drained, self._publisher)

    def _thread_key(self) -> tuple[int, str, str]:
        return threading.get_ident(), self._session.backend.url, self.name

    def _attend(self, part: Part, time_limit: TimeLimit, min_items: int = 1) -> None:
        """Show up in the status. Once a lease period is enough, which keeps it off the path of every item."""
        request, now = members.Attend(self.name, self._session.lease, part, min_items), time.monotonic()
        last, due = self._attended.get(part, (None, now))
        if request != last or now >= due:
            self._session.wait(members.attend, request, time_limit.left)
            self._attended[part] = request, now + self._session.period

    def _newest(self, request: versions_ops.Latest, time_limit: TimeLimit) -> Policy:
        known, request.with_base = self._downloader.newest, True

        def find() -> Version:
            request.known = known.key if known else None
            found = self._session.wait(versions_ops.latest, request, time_limit.left)
            # After a restore, a version's number may stand for other weights.
            is_void = known and restores.lies_between(known.seen.revision, found.revision)
            if known and found.weights is None and (is_void or not known.reclaim()):
                request.known = None
                return self._session.wait(versions_ops.latest, request, time_limit.left)
            return found

        def download(store: ValueStore, version: Version) -> Download:
            return known if known and version.weights is None else self._downloader.fetch(store, version)

        self._downloader.newest = newest = time_limit.fetch(self._session, self.name, find, download)
        self._publisher.note_read(newest.key[1])
        if known and newest.undoes(known):
            log.warning(
                "%r was restored from a backup that lacks version %d; load the weights of this version %d, "
                "even if its number is not higher",
                *(self.name, known.key[1], newest.key[1]),
            )
        return Policy(newest)
