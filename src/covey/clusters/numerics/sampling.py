"""Draws in-edges of many nodes at once.

Each random number is a hash of the seed, the hop, the node and a counter. So a sample is the same whichever shard, or
client, draws it, and whichever other nodes are asked for with it.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from covey.clusters.numerics.arrays import Array, Ids, counting, scrambled

LARGEST_FANOUT = 1 << 20
LARGEST_FLOYD = 48  # Floyd's method is quadratic in the fan-out; past this, sorting all of a node's edges is faster

_STRIDE = np.uint64(0x9E3779B97F4A7C15)


class Adjacency(NamedTuple):
    """The in-edges of a shard's nodes: those of the node at place `p` are `offsets[p]` up to `offsets[p + 1]`."""

    offsets: Array
    sources: Array
    weights: Array  # empty unless the graph is weighted
    out_degrees: Array
    edge_ids: Array | None


class Draw(NamedTuple):
    fanout: int  # -1 for all
    seed: int
    hop: int
    replace: bool
    weighted: bool
    with_ids: bool = False

    @property
    def reads_all_edges(self) -> bool:
        return self.weighted or self.fanout <= 0 or (self.fanout > LARGEST_FLOYD and not self.replace)


class Drawn(NamedTuple):
    """How many edges each node got, and those edges, node after node."""

    lengths: Ids
    sources: Ids
    edge_ids: Ids | None  # if they were asked for, and the graph has them


def degrees(graph: Adjacency, places: Ids, outgoing: bool) -> Ids:
    found: Ids = graph.out_degrees[places] if outgoing else graph.offsets[places + 1] - graph.offsets[places]
    return found


def sample(graph: Adjacency, places: Ids, nodes: Ids, draw: Draw, excluded: Ids | None = None) -> Drawn:
    """`excluded` is a row of sources above a row of positions in `nodes`. The draw is among the other edges."""
    starts = graph.offsets[places]
    lengths = graph.offsets[places + 1] - starts
    base = scrambled(scrambled(np.array([draw.seed], np.uint64)) + np.uint64(draw.hop + 1))
    streams = scrambled(nodes.view(np.uint64) * _STRIDE + base)
    if draw.reads_all_edges:
        counts, edges = _from_all_edges(graph, starts, lengths, streams, draw, excluded)
    else:
        counts, choices = (_with_repeats if draw.replace else _without_repeats)(lengths, streams, draw.fanout)
        edges = np.repeat(starts, counts) + choices
        if excluded is not None:
            # Only a node that drew an excluded edge draws again, from all of its edges. A hub seldom has to.
            owners = np.repeat(np.arange(len(nodes)), counts)
            is_redrawn = np.zeros(len(nodes), bool)
            is_redrawn[owners[_is_among(excluded, graph.sources.take(edges), owners, len(nodes))]] = True
            recounts, others = _from_all_edges(graph, starts, lengths * is_redrawn, scrambled(streams), draw, excluded)
            counts, stay = np.where(is_redrawn, recounts, counts), edges[~is_redrawn[owners]]
            edges, is_new = np.empty(counts.sum(), np.int64), np.repeat(is_redrawn, counts)
            edges[is_new], edges[~is_new] = others, stay
    ids = graph.edge_ids.take(edges).astype(np.int64) if draw.with_ids and graph.edge_ids is not None else None
    return Drawn(counts, graph.sources.take(edges).astype(np.int64, copy=False), ids)


def _is_among(pairs: Ids, sources: Array, owners: Ids, count: int) -> Array:
    bits = 63 - count.bit_length()  # with the owner in the high bits the keys nearly rise, which speeds the search
    known, keys = np.append(np.sort(pairs[1] << bits | pairs[0]), -1), owners << bits | sources
    is_among: Array = known[np.searchsorted(known[:-1], keys)] == keys
    return is_among


def _uniform(streams: NDArray[np.uint64], counters: Ids) -> Array:
    """In [0, 1)."""
    bits = scrambled(streams + (counters + 1).view(np.uint64) * _STRIDE) >> np.uint64(11)
    return bits.view(np.int64) * 2.0**-53


def _with_repeats(lengths: Ids, streams: NDArray[np.uint64], fanout: int) -> tuple[Ids, Ids]:
    some = lengths > 0
    choices = _uniform(streams[some, None], np.arange(fanout)) * lengths[some, None]
    return some * fanout, choices.astype(np.int64).reshape(-1)


def _without_repeats(lengths: Ids, streams: NDArray[np.uint64], fanout: int) -> tuple[Ids, Ids]:
    """Floyd's method: each turn picks among one more edge than the last, and takes that newest one on a clash."""
    counts, turns = np.minimum(lengths, fanout), np.arange(fanout)[:, None]
    newest = lengths - counts + turns
    choices = (_uniform(streams, turns) * (newest + 1)).astype(np.int64)
    for turn in range(1, fanout):
        np.copyto(choices[turn], newest[turn], where=(choices[:turn] == choices[turn]).any(axis=0))
    return counts, choices.T[(turns < counts).T]


def _from_all_edges(
    graph: Adjacency, starts: Ids, lengths: Ids, streams: NDArray[np.uint64], draw: Draw, excluded: Ids | None
) -> tuple[Ids, Ids]:
    nodes, within = np.repeat(np.arange(len(starts)), lengths), counting(lengths)
    edges = starts[nodes] + within
    weights = graph.weights.take(edges).astype(np.float64) if draw.weighted else np.ones(len(edges))
    if excluded is not None:
        weights[_is_among(excluded, graph.sources.take(edges), nodes, len(starts))] = 0
    if not weights.all():
        kept = np.flatnonzero(weights)
        nodes, within, edges, weights = nodes[kept], within[kept], edges[kept], weights[kept]
        lengths = np.bincount(nodes, minlength=len(starts))
    if draw.fanout < 0:
        return lengths, edges
    if draw.replace:
        counts, picks = _by_weight_with_repeats(nodes, weights, lengths, streams, draw.fanout)
        return counts, edges[picks]
    # Every edge runs a race whose pace is its weight, and the first to finish are taken.
    times = -np.log1p(-_uniform(streams[nodes], within)) / weights
    return np.minimum(lengths, draw.fanout), edges[np.lexsort((times, nodes))[counting(lengths) < draw.fanout]]


def _by_weight_with_repeats(
    nodes: Ids, weights: Array, lengths: Ids, streams: NDArray[np.uint64], fanout: int
) -> tuple[Ids, Ids]:
    # As whole numbers, a node's shares do not depend on the rounding of the sum before them.
    shares = np.ceil(weights / np.bincount(nodes, weights)[nodes] * 2**32).astype(np.int64)
    bounds = np.concatenate([[0], np.cumsum(shares)])
    ends = np.cumsum(lengths)
    low, high = bounds[ends - lengths], bounds[ends]
    counts, points = _with_repeats(high - low, streams, fanout)
    return counts, np.searchsorted(bounds, np.repeat(low, counts) + points, side="right") - 1
