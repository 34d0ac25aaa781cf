"""The calls of an exchange that keeps a replay. NumPy is imported only when one is made."""

import math
import os
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any, SupportsFloat, SupportsIndex
from weakref import WeakValueDictionary

from covey.client.handle import RunHandle
from covey.client.notices import notify
from covey.client.time_limit import TimeLimit
from covey.client.value_store import ValueStore
from covey.core.blobs import INLINE_LIMIT
from covey.core.notices import Notice
from covey.core.operations import RunRequest
from covey.core.settings import checked, checked_count
from covey.errors import Invalid, LeaseLost, NotFound
from covey.exchanges.columns import PRIORITY_BYTES, row_bytes
from covey.exchanges.ops import replay as replay_ops
from covey.exchanges.ops.members import Part
from covey.exchanges.ops.replay import CHUNKS_IN_WINDOW, MOST_CHUNKS
from covey.exchanges.policy import Downloader

if TYPE_CHECKING:
    from covey.exchanges.numerics.rows import Rows
    from covey.exchanges.numerics.window import Sample
    from covey.exchanges.workers.follower import Follower

INLINE_CALL = 1 << 20  # rows of so many bytes travel in the request itself, and take one commit
BLOB_BYTES = 16 << 20
LARGEST_SAMPLE = 10**8
LARGEST_EXPONENT = 5.0  # a float32 to such a power is still within a float64

# By workspace and run, how many rows this process knows to be stored. Its own learners do not sample without them.
_acknowledged: dict[tuple[str, int], int] = {}
_adopting = threading.Lock()
# By workspace and name, the handle that last began to sample.
_samplers: "WeakValueDictionary[tuple[str, str], ReplayCalls]" = WeakValueDictionary()


class ReplayCalls(RunHandle):
    """The part of `Exchange` that is for off-policy learning."""

    _part: Part
    _downloader: Downloader
    _attend: Callable[[Part, TimeLimit], None]
    _window: int | None = None
    _follower: "Follower | None" = None

    def extend(
        self,
        columns: Mapping[str, Any],
        version: SupportsIndex = 0,
        priorities: Any = None,
        timeout: float | None = None,
    ) -> None:
        """Add rows to the replay, all or none. They are on disk when this returns.

        Args:
            columns: Arrays or tensors by name, whose first axis counts the rows. The first call fixes the names, the
                dtypes and the shapes of a row.
            version: That of the weights which played them. 0 is for rows from before there were any.
            priorities: One for each row, or one for all. By default they get the highest priority so far.
            timeout: The seconds to wait while `samples_per_insert` holds the actors back. None waits for ever.

        Raises:
            Invalid: A column or a priority is unfit, the version has not been published, or the exchange is a queue.
            Stopped: The exchange was stopped.
            Timeout: The learner did not catch up in time.

        Example:
            >>> import numpy as np
            >>> ex = covey.connect().exchange("dqn", replay=1000)
            >>> ex.extend({"obs": np.zeros((3, 4)), "reward": np.ones(3)})
            >>> sample = ex.sample(32, alpha=0.6, beta=0.4)
            >>> sample.columns["obs"].shape
            (32, 4)
            >>> ex.prioritize(sample.ids, sample.columns["reward"] + 1)
        """
        from covey.exchanges.numerics.rows import Rows

        time_limit, session, rows = TimeLimit(timeout), self._session, Rows(columns, priorities)
        request = checked(replay_ops.Extend, run=self.name, version=version, columns=rows.columns, parts=[])
        request.has_priorities = priorities is not None
        request.seen = self._downloader.seen_from(request.version)

        def send(store: ValueStore) -> replay_ops.Extended:
            window = self._window or session.wait(replay_ops.window, RunRequest(self.name), time_limit.left)
            self._window = None  # until the call has shown it to be right: the exchange may have been created anew
            request.skipped = max(0, rows.size - window)
            request.parts = _parts(store, rows, request.skipped, window)
            extended = session.wait(replay_ops.extend, request, time_limit.left)
            self._window = window
            store.were_adopted()
            return extended

        self._attend("actor", time_limit)
        if follower := self._own_follower():
            with self._following():
                follower.tell(time_limit)
        extended = time_limit.upload(session, self.name, send)
        _acknowledged[session.backend.url, extended.run_id] = extended.end

    def sample(
        self,
        size: SupportsIndex,
        alpha: SupportsFloat = 0.0,
        beta: SupportsFloat = 1.0,
        timeout: float | None = None,
        *,
        seed: Any = None,
    ) -> "Sample":
        """Draw rows independently, with replacement, once there are any. The first call copies the replay here.

        Args:
            size: How many.
            alpha: A row's chance is proportional to its priority to this power. 0 is uniform. A row whose priority is
                zero is never drawn.
            beta: How far the importance weights make up for those chances, from 0, not at all, to 1, in full.
            timeout: The seconds to wait for rows. None waits for ever.
            seed: A number or a NumPy generator for this draw.

        Raises:
            Invalid: An argument is out of range, or the exchange is a queue.
            LeaseLost: The workspace was restored from a backup. The next call starts from what that holds.
            Stopped: The exchange was stopped.
            Timeout: The actors did not add rows in time.
        """
        count, time_limit = checked_count("size", size), TimeLimit(timeout)
        if count > LARGEST_SAMPLE:
            raise Invalid(f"a sample may hold {LARGEST_SAMPLE:,} rows, not {count:,}")
        alpha, beta = _exponent("alpha", alpha), _exponent("beta", beta)
        with self._following():
            follower = self._own_follower() or self._follow(time_limit)
            return follower.sample(count, alpha, beta, seed, self._known(follower), time_limit)

    def prioritize(self, ids: Any, priorities: Any) -> None:
        """Give rows new priorities, all or none. They count at once, and the next `publish` stores them.

        Args:
            ids: From `sample.ids`. One whose row has left the replay is ignored. Of two for one row, the later counts.
            priorities: An array or a tensor with one for each id, or one number for all.

        Raises:
            Invalid: A priority is negative or not finite, no row has had such an id, or the exchange is a queue.
        """
        with self._following():
            if not (follower := self._own_follower()):
                if not (details := self.status()).counts["submitted"] and details.details["replay"]:
                    raise Invalid(f"{self.name!r} has no rows yet")
                follower = self._follow(TimeLimit(None))
            follower.prioritize(ids, priorities, self._known(follower))

    def stop(self) -> None:
        """Hand back the work in progress and start no more. Nothing stored is lost.

        Raises `NotFound` if there is no such run.
        """
        super().stop()
        self._pause()

    def __del__(self) -> None:
        self._pause()

    def _pause(self) -> None:
        if follower := self._own_follower():
            follower.pause()

    def _own_follower(self) -> "Follower | None":
        """A forked child makes a copy of its own."""
        return self._follower if self._follower and self._follower.process == os.getpid() else None

    def _follow(self, time_limit: TimeLimit) -> "Follower":
        from covey.exchanges.workers.follower import Follower

        self._part = "learner"
        self._attend("learner", time_limit)
        opened = Follower.open(self._session, self.name, time_limit)
        with _adopting:  # another thread may have been quicker
            self._follower = follower = self._own_follower() or opened
        if follower is not opened:
            opened.pause()
        _samplers[self._session.backend.url, self.name] = self
        return follower

    def _warn_if_another_samples(self) -> None:
        if (other := _samplers.pop((self._session.backend.url, self.name), None)) and other._own_follower():
            text = "a version was published without the learner's priorities; publish with the handle that samples"
            notify(self._session, self.name, Notice("priorities", text))

    def _known(self, follower: "Follower") -> int:
        return _acknowledged.get((self._session.backend.url, follower.run_id), 0)

    @contextmanager
    def _following(self) -> Iterator[None]:
        """A copy that no longer counts is dropped, so that the next call starts from what was last published."""
        try:
            yield
        except (LeaseLost, NotFound):
            if follower := self._follower:
                _acknowledged.pop((self._session.backend.url, follower.run_id), None)
            self._pause()
            self._follower = None
            raise


def _exponent(name: str, given: Any) -> float:
    value = float(given) if hasattr(given, "__float__") and math.prod(getattr(given, "shape", ())) == 1 else math.nan
    if not 0 <= value <= LARGEST_EXPONENT:
        raise Invalid(f"{name} must be a number from 0 to {LARGEST_EXPONENT:g}, not {given!r:.80}")
    return value


def _parts(store: ValueStore, rows: "Rows", start: int, window: int) -> list[replay_ops.Part]:
    count, width = rows.size - start, row_bytes(rows.columns) + PRIORITY_BYTES * (rows.priorities is not None)
    most_bytes = INLINE_LIMIT if count * width <= INLINE_CALL else BLOB_BYTES
    step = max(1, min(most_bytes // max(1, width), window // CHUNKS_IN_WINDOW), math.ceil(count / MOST_CHUNKS))
    spans = ((first, min(first + step, rows.size)) for first in range(start, rows.size, step))
    return [replay_ops.Part(stop - first, store.put_parts(rows.pack(first, stop))) for first, stop in spans]
