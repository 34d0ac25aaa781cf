"""The handle of a sharded table."""

from typing import TYPE_CHECKING, Any, SupportsFloat, overload

import numpy as np
from numpy.typing import ArrayLike

from covey.client.time_limit import TimeLimit
from covey.clusters.numerics import optimizers
from covey.clusters.numerics.arrays import Array, GivenIds, Ids, TensorLike, checked_ids, checked_rows, like
from covey.clusters.numerics.partitions import Partition, Share
from covey.clusters.sharded import Layout, Sharded
from covey.clusters.specs import TableSpec
from covey.clusters.workers.direct import Nearby
from covey.errors import Invalid
from covey.values.numpy_kinds import raw_bytes

if TYPE_CHECKING:
    from torch import Tensor


class Table(Sharded[TableSpec]):
    """Rows by id. `ids` may have any shape, and repeats; rows have that shape followed by a row's.

    A write is checked whole before any of it is sent. Each shard then applies its share atomically, and exactly once.
    After a `Timeout`, some shards may have applied theirs.
    """

    def __repr__(self) -> str:
        return f"<Table {self.name!r} {self.shape} {self.dtype}>"

    @property
    def shape(self) -> tuple[int, ...]:
        """The number of rows, followed by a row's shape."""
        return self._spec.shape

    @property
    def dtype(self) -> np.dtype[Any]:
        """The type of its values."""
        return np.dtype(self._spec.dtype)

    @overload
    def pull(self, ids: TensorLike, timeout: float | None = None) -> "Tensor": ...  # type: ignore[overload-overlap]
    @overload
    def pull(self, ids: GivenIds, timeout: float | None = None) -> Array: ...
    def pull(self, ids: GivenIds, timeout: float | None = None) -> Any:
        """The rows, in the order of `ids`: a tensor on the same device if `ids` is a tensor, else an array.

        Args:
            ids: Whole numbers below `len(table)`, in any shape.
            timeout: The seconds to wait for shards that are away. None waits for ever.

        Raises:
            Invalid: An id is out of range.
            Stopped: The cluster was stopped.
            Timeout: A shard did not answer in time.
        """
        checked, time_limit = checked_ids(ids, self._spec.shape[0]), TimeLimit(timeout)
        rows = self._with_layout(lambda layout: self._gather(layout, checked.ravel(), time_limit), time_limit)
        return like(ids, rows if checked.ndim == 1 else rows.reshape(checked.shape + self.shape[1:]))

    def push(self, ids: GivenIds, rows: ArrayLike, timeout: float | None = None) -> None:
        """Replace rows. Of a repeated id, the last counts.

        Args:
            ids, timeout: As in `pull`.
            rows: A row for each id.

        Raises:
            Invalid: An id is out of range, or the rows do not fit the table's shape or dtype. Nothing was written.
            Stopped, Timeout: As in `pull`.
        """
        self._write(b"push", ids, rows, "rows", timeout)

    def add(self, ids: GivenIds, rows: ArrayLike, timeout: float | None = None) -> None:
        """Add to rows. A repeated id gets the sum.

        Args:
            ids, rows, timeout: As in `push`.

        Raises:
            Invalid: As in `push`, or the table holds bools.
            Stopped, Timeout: As in `pull`.
        """
        if self.dtype == bool:
            raise Invalid(f"table {self.name!r} holds bools, which cannot be added to")
        self._write(b"add", ids, rows, "rows", timeout)

    def step(
        self, ids: GivenIds, gradients: ArrayLike, lr: SupportsFloat | None = None, timeout: float | None = None
    ) -> None:
        """Take one step of the table's optimizer, on the shards.

        Args:
            ids, timeout: As in `pull`.
            gradients: A row for each id. A repeated id gets the sum.
            lr: Replaces the optimizer's learning rate for this step.

        Raises:
            Invalid: As in `push`, or a gradient is not finite, or the table has no optimizer.
            Stopped, Timeout: As in `pull`.
        """
        if (optimizer := self._spec.optimizer) is None:
            raise Invalid(f"table {self.name!r} has no optimizer; create it with optimizer={{'name': 'sgd', ...}}")
        everyone = optimizers.counts_steps(optimizer)
        self._write(b"step", ids, gradients, "gradients", timeout, everyone, lr=optimizers.checked_rate(lr))

    def _write(
        self, verb: bytes, ids: Any, rows: Any, what: str, timeout: float | None, everyone: bool = False, **more: Any
    ) -> None:
        checked, time_limit = checked_ids(ids, len(self)), TimeLimit(timeout)
        dtype = self.dtype if verb == b"push" else optimizers.working_dtype(self.dtype)
        flat = checked_rows(rows, checked.shape + self.shape[1:], dtype, what).reshape(-1, *self.shape[1:])
        if verb == b"step" and not np.isfinite(flat).all():
            raise Invalid(f"the gradient for table {self.name!r} is not finite, so no step was made")

        def write(layout: Layout) -> None:
            def send(share: Share) -> None:
                own = _picked(flat, share)
                self._links.ask(
                    share.rank, layout.path(verb), time_limit, ticket, places=share.places, rows=own, **more
                )

            self._links.each(send, layout.partition.split(checked.ravel(), everyone=everyone))

        with self._links.ticket() as ticket:
            self._with_layout(write, time_limit)

    def _gather(self, layout: Layout, ids: Ids, time_limit: TimeLimit) -> Array:
        nearby = layout.nearby(time_limit)
        if nearby.is_complete and (rows := _read_all(nearby, layout.partition, ids)) is not None:
            return rows

        def fetch(share: Share) -> Array:
            head = nearby.heads.get(share.rank)
            if head and (taken := nearby.take(share.places + nearby.starts[share.rank], [head])) is not None:
                return taken
            taken = np.empty((len(share.places), *self.shape[1:]), self.dtype)
            into = raw_bytes(taken)
            if (
                self._links.send(share.rank, layout.path(b"pull"), [raw_bytes(share.places)], time_limit, into=into)
                is not into
            ):
                raise Invalid(f"shard {share.rank} answered a pull from {self.name!r} with rows of another size")
            return taken

        shares = layout.partition.split(ids)
        if len(shares) == 1:
            return fetch(shares[0])
        gathered = np.empty((len(ids), *self.shape[1:]), self.dtype)
        self._links.each(lambda share: gathered.__setitem__(share.picks, fetch(share)), shares)
        return gathered


def _read_all(nearby: Nearby, partition: Partition, ids: Ids) -> Array | None:
    if partition.shards > 1:
        owners, places = partition.locate(ids)
        ids = nearby.starts.take(owners) + places
    return nearby.take(ids, nearby.heads.values())


def _picked(rows: Array, share: Share) -> Array:
    return rows[share.picks] if isinstance(share.picks, slice) else rows.take(share.picks, axis=0)
