"""The handle of a sharded graph."""

import secrets
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, SupportsIndex, overload

import numpy as np

from covey.client.time_limit import TimeLimit
from covey.clusters.numerics.arrays import GivenIds, Ids, TensorLike, checked_ids, distinct, like
from covey.clusters.numerics.partitions import Share
from covey.clusters.numerics.sampling import LARGEST_FANOUT, Draw
from covey.clusters.sharded import Layout, Sharded
from covey.clusters.specs import GraphSpec
from covey.clusters.workers.hops import Expansion, expand
from covey.core.settings import checked_count
from covey.errors import Invalid

if TYPE_CHECKING:
    from torch import Tensor


class Graph(Sharded[GraphSpec]):
    """Directed edges that never change. A node's in-edges lie on the shard that owns it.

    An edge's id is its position among the edges as they were loaded.
    """

    def __repr__(self) -> str:
        return f"<Graph {self.name!r}: {self.nodes:,} nodes, {self.edges:,} edges>"

    @property
    def nodes(self) -> int:
        """How many nodes it has."""
        return self._spec.nodes

    @property
    def edges(self) -> int:
        """How many edges it has."""
        return self._spec.edges

    @overload
    def in_degrees(self, ids: TensorLike, timeout: float | None = None) -> "Tensor": ...  # type: ignore[overload-overlap]
    @overload
    def in_degrees(self, ids: GivenIds | None = None, timeout: float | None = None) -> Ids: ...
    def in_degrees(self, ids: GivenIds | None = None, timeout: float | None = None) -> Any:
        """How many edges lead to each node: a tensor if `ids` is one, else an array.

        Args:
            ids: The nodes, by default all.
            timeout: The seconds to wait for shards that are away. None waits for ever.

        Raises:
            Invalid: An id is out of range.
            Stopped: The cluster was stopped.
            Timeout: A shard did not answer in time.
        """
        return self._degrees(ids, False, TimeLimit(timeout))

    @overload
    def out_degrees(self, ids: TensorLike, timeout: float | None = None) -> "Tensor": ...  # type: ignore[overload-overlap]
    @overload
    def out_degrees(self, ids: GivenIds | None = None, timeout: float | None = None) -> Ids: ...
    def out_degrees(self, ids: GivenIds | None = None, timeout: float | None = None) -> Any:
        """How many edges leave each node. `ids`, `timeout` and the errors are as in `in_degrees`."""
        return self._degrees(ids, True, TimeLimit(timeout))

    @overload
    def sample(  # type: ignore[overload-overlap]
        self,
        seeds: TensorLike,
        fanouts: Iterable[SupportsIndex],
        seed: SupportsIndex | None = None,
        *,
        replace: bool = False,
        weighted: bool | None = None,
        timeout: float | None = None,
    ) -> "list[tuple[Tensor, Tensor]]": ...
    @overload
    def sample(
        self,
        seeds: GivenIds,
        fanouts: Iterable[SupportsIndex],
        seed: SupportsIndex | None = None,
        *,
        replace: bool = False,
        weighted: bool | None = None,
        timeout: float | None = None,
    ) -> list[tuple[Ids, Ids]]: ...
    def sample(
        self,
        seeds: GivenIds,
        fanouts: Iterable[SupportsIndex],
        seed: SupportsIndex | None = None,
        *,
        replace: bool = False,
        weighted: bool | None = None,
        timeout: float | None = None,
    ) -> list[tuple[Any, Any]]:
        """Draw in-edges, as a `(src, dst)` pair of global ids per hop, sorted by `dst`; tensors if `seeds` is one.

        Args:
            seeds: The nodes that the first hop expands. Each later hop expands every node so far.
            fanouts: For each hop, how many neighbours to draw for a node. -1 takes all.
            seed: The same one gives the same sample, on any number of shards.
            replace: Whether an edge may be drawn more than once.
            weighted: Whether to draw by the edges' weights. By default it does, if the graph has any.
            timeout: The seconds to wait for shards that are away. None waits for ever.

        Raises:
            Invalid: One of the seeds is out of range, or `weighted` is true and the graph has no weights.
            Stopped: The cluster was stopped.
            Timeout: A shard did not answer in time.
        """
        nodes, time_limit = distinct(checked_ids(seeds, self.nodes, "seeds")), TimeLimit(timeout)
        hops: list[tuple[Ids, Ids]] = []
        for draw in self._draws(fanouts, seed, replace, weighted):
            if hops:
                nodes = distinct(np.concatenate([nodes, hops[-1][0]]))
            (drawn,) = expand([Expansion(self, nodes, draw)], time_limit)
            hops.append((drawn.sources, np.repeat(nodes, drawn.lengths)))
        return [(like(seeds, sources), like(seeds, targets)) for sources, targets in hops]

    def _draws(
        self, fanouts: Iterable[SupportsIndex], seed: SupportsIndex | None, replace: bool, weighted: bool | None
    ) -> list[Draw]:
        if not hasattr(fanouts, "__iter__"):
            raise Invalid(f"fanouts must be a list with a number for each hop, not {fanouts!r:.80}")
        counts = [checked_count("a fan-out", fanout, -1) for fanout in fanouts]
        if max(counts, default=0) > LARGEST_FANOUT:
            raise Invalid(f"a fan-out may be up to {LARGEST_FANOUT:,}; -1 takes all neighbours")
        if weighted and not self._spec.weighted:
            raise Invalid(f"graph {self.name!r} has no weights")
        seed = secrets.randbits(64) if seed is None else checked_count("seed", seed, 0) % 2**64
        weighted = self._spec.weighted if weighted is None else bool(weighted)
        return [Draw(fanout, seed, hop, bool(replace), weighted) for hop, fanout in enumerate(counts)]

    def _has_edge_ids(self, time_limit: TimeLimit) -> bool:
        def ask(layout: Layout) -> bool:
            ranks = range(layout.dataset.shards)
            return all(self._links.each(lambda rank: layout.open(rank, time_limit).get("has_edge_ids"), ranks))

        return self._with_layout(ask, time_limit)

    def _degrees(self, ids: Any, outgoing: bool, time_limit: TimeLimit) -> Any:
        checked = np.arange(self.nodes) if ids is None else checked_ids(ids, self.nodes)
        found = np.empty(checked.size, np.int64)

        def count(layout: Layout) -> None:
            def ask(share: Share) -> None:
                path = layout.path(b"degrees")
                found[share.picks] = self._links.ask(
                    share.rank, path, time_limit, places=share.places, outgoing=outgoing
                )

            self._links.each(ask, layout.partition.split(checked.ravel()))

        self._with_layout(count, time_limit)
        return like(ids, found.reshape(checked.shape))
