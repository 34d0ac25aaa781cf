"""What a loader is made of: the order of its inputs, and the dataset that turns some of them into a batch."""

import math
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import numpy as np
import torch

from covey.client.session import checked_timeout
from covey.client.time_limit import TimeLimit
from covey.clusters.numerics.arrays import Ids, checked_ids, distinct
from covey.clusters.numerics.negatives import Negatives
from covey.clusters.table import Table
from covey.clusters.workers.neighbourhoods import Neighbourhood, Sampler
from covey.clusters.workers.relations import PLAIN, NoEdgeIds, Relation, Relations
from covey.errors import Invalid, Timeout
from covey.torch.subgraphs import OF_THE_INPUT, Subgraph, TypedSubgraph

Attributes: TypeAlias = dict[Any, dict[str, Any]]  # of a batch, by node type or relation

WORKER_GRACE_SECONDS = 30  # past the timeout, before a worker that says nothing at all is given up

_ALWAYS_SET = ("n_id", "edge_index", "batch_size", "num_nodes", "num_sampled_nodes", "num_sampled_edges")


class Batches(torch.utils.data.Sampler[tuple[Ids, int]]):
    """Each batch's inputs, and the seed of its sample. Both are drawn here, so `num_workers` changes nothing."""

    def __init__(
        self, ids: Ids, size: int, shuffle: bool, drop_last: bool, seed: int | None, source: torch.Generator | None
    ) -> None:
        self._ids = ids
        self._size = size
        self._shuffle = shuffle
        self._count = len(ids) // size if drop_last else -(-len(ids) // size)
        if seed is None:
            seed = int(torch.randint(2**62, (), generator=source, device=source.device if source else "cpu"))
        self._generator = np.random.default_rng(seed)

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[tuple[Ids, int]]:
        ids = self._generator.permutation(self._ids) if self._shuffle else self._ids
        for number, seed in enumerate(self._generator.integers(2**63, size=self._count).tolist()):
            yield ids[number * self._size : (number + 1) * self._size], seed


class _LoaderTimeout(Timeout, RuntimeError):
    """A `RuntimeError` too, since that is what a `DataLoader` raises when its time is up."""


class _Sampled(torch.utils.data.Dataset[Subgraph]):
    """Makes a batch, in a worker if there are any, from what `Batches` gives."""

    reserved: tuple[str, ...] = _ALWAYS_SET

    def __init__(self, sampler: Sampler, timeout: float | None) -> None:
        self._sampler = sampler
        self._relations = relations = sampler.relations
        self._timeout = timeout if 0 < checked_timeout(timeout) < math.inf else None
        names = {name for tables in relations.tables.values() for name in tables}
        edge_names = {name for tables in relations.edge_tables.values() for name in tables}
        if clashes := (names | edge_names) & set(self.reserved) or edge_names & {*names, "e_id"}:
            raise Invalid(f"a batch has {min(clashes)!r} already, so that table needs another name")
        relations.require_edge_ids(TimeLimit(self._timeout))

    def with_backstop(self, options: dict[str, Any]) -> dict[str, Any]:
        """`DataLoader`'s own timeout needs workers, and is left for one that hangs elsewhere than on a shard."""
        if options.get("num_workers") and self._timeout is not None:
            return {**options, "timeout": self._timeout + WORKER_GRACE_SECONDS}
        return options

    def _subgraph(self, seeds: dict[str, Ids], seed: int, excluded: dict[Relation, Ids], more: Attributes) -> Subgraph:
        time_limit = TimeLimit(self._timeout)
        try:
            attributes = self._attributes(self._sampler.sample(seeds, seed, excluded, time_limit), time_limit)
        except Timeout as error:
            raise _LoaderTimeout(*error.args) from None
        for key, values in more.items():
            attributes[key] |= values
        graphs = self._relations.graphs
        lacking = [graph.name for relation, graph in graphs.items() if "e_id" not in attributes[relation]]
        merged: dict[str, Any] = {"_graph_without_ids": lacking[0]} if lacking else {}
        if not self._relations.is_typed:
            return Subgraph(**merged, **attributes[PLAIN] | attributes[""])
        for key, values in attributes.items():
            for name, value in values.items():
                if name != "e_id" or not lacking:
                    merged.setdefault(f"{name}_dict", {})[key] = value
        return TypedSubgraph(**merged)

    def _attributes(self, neighbourhood: Neighbourhood, time_limit: TimeLimit) -> Attributes:
        relations, found = self._relations, dict[Any, dict[str, Any]]()

        def rows(tables: Mapping[str, Table], ids: torch.Tensor) -> dict[str, torch.Tensor]:
            return {name: table.pull(ids, time_limit.left) for name, table in tables.items()}

        for name, nodes in neighbourhood.nodes.items():
            what = f"going by its tables or nodes, the ids of type {name!r} in the graph's edges"
            n_id = torch.from_numpy(checked_ids(nodes.ids, relations.bound(name), what))
            found[name] = {"n_id": n_id, "num_nodes": len(n_id), "num_sampled_nodes": nodes.layers}
            found[name] |= rows(relations.tables[name], n_id)
        for relation, edges in neighbourhood.edges.items():
            found[relation] = {"edge_index": torch.from_numpy(edges.index()), "num_sampled_edges": edges.hops}
            if (ids := edges.ids()) is not None:
                e_id = torch.from_numpy(ids)
                found[relation] |= {"e_id": e_id, **rows(relations.edge_tables[relation], e_id)}
            elif relations.edge_tables[relation]:
                raise NoEdgeIds.of(relations.graphs[relation].name)
        return found


class AroundNodes(_Sampled):
    def __init__(self, sampler: Sampler, timeout: float | None, node_type: str) -> None:
        super().__init__(sampler, timeout)
        self._type = node_type

    def __getitem__(self, batch: tuple[Ids, int]) -> Subgraph:
        seeds, seed = batch
        return self._subgraph({self._type: seeds.copy()}, seed, {}, {self._type: {"batch_size": len(seeds)}})


class AroundPairs(_Sampled):
    """The pairs are kept out of the `forward` relations as they are, and out of the `backward` ones turned around."""

    reserved = (*_ALWAYS_SET, *OF_THE_INPUT)

    def __init__(
        self,
        sampler: Sampler,
        timeout: float | None,
        relation: Relation,
        pairs: Ids,
        negatives: int,
        forward: list[Relation],
        backward: list[Relation],
    ) -> None:
        super().__init__(sampler, timeout)
        self._relation, self._pairs, self._count = relation, pairs, negatives
        self._forward, self._backward = forward, backward
        self._negatives = self._unknown_pairs() if negatives else None

    def _unknown_pairs(self) -> Negatives:
        (source, _, target), pairs, time_limit = self._relation, self._pairs, TimeLimit(self._timeout)
        if source != target:
            sources = self._relations.sizes.get(source, int(pairs[0].max(initial=0)) + 1)
            return Negatives(pairs, sources, self._relations.counted(target, pairs[1], time_limit))
        known = [pairs, np.tile(distinct(pairs), (2, 1))]  # nor is a node paired with itself
        if self._relation in self._backward:
            known.append(pairs[::-1])
        count = self._relations.counted(target, pairs, time_limit)
        return Negatives(np.concatenate(known, axis=1), count, count)

    def __getitem__(self, batch: tuple[Ids, int]) -> Subgraph:
        picks, seed = batch
        pairs = positive = self._pairs[:, picks]
        if self._negatives is not None:
            drawn = self._negatives.draw(np.tile(positive[0], self._count), np.random.default_rng(seed))
            pairs = np.concatenate([positive, drawn], axis=1)
        source, _, target = self._relation
        seeds, positions = {}, np.empty_like(pairs, order="C")
        for name, rows in ({source: [0, 1]} if source == target else {source: [0], target: [1]}).items():
            seeds[name] = distinct(pairs[rows])
            positions[rows] = np.searchsorted(seeds[name], pairs[rows])
        excluded = dict.fromkeys(self._forward, positive)
        for relation in self._backward:
            excluded[relation] = np.concatenate([excluded.get(relation, positive[:, :0]), positive[::-1]], axis=1)
        labels = {
            "edge_label_index": torch.from_numpy(positions),
            "edge_label": torch.from_numpy(np.arange(pairs.shape[1]) < len(picks)).float(),
            "input_id": torch.from_numpy(picks.copy()),
        }
        return self._subgraph(seeds, seed, excluded, {self._relation: labels})


class ReleasedDataset(AroundNodes):
    """What a loader that release 0.1.0 pickled has as its dataset."""

    def __setstate__(self, state: dict[str, Any]) -> None:
        if "_graph" in state:
            relations = Relations(state["_graph"], state["_tables"], None, None)
            super().__init__(Sampler(relations, state["_fanouts"], *state["_how"]), None, "")
        else:
            vars(self).update(state)
