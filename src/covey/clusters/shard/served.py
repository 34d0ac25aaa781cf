"""A dataset as the shard's event loop serves it."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from pathlib import Path
from typing import Any

from covey.clusters.numerics import files, optimizers, sampling
from covey.clusters.numerics.arrays import Array, Ids, checked_ids, checked_rows
from covey.clusters.numerics.partitions import Partition
from covey.clusters.ops.datasets import Dataset
from covey.clusters.shard.journal import Ticket
from covey.clusters.shard.rows import Rows
from covey.clusters.shard.waiting import in_thread
from covey.clusters.specs import MOST_ROWS, GraphSpec, TableSpec
from covey.core.operations import Pending
from covey.errors import Invalid, Unavailable
from covey.storage.disk import explaining_disk_errors
from covey.transport import wire
from covey.transport.asgi import Call
from covey.values.numpy_kinds import raw_bytes

PIECE_BYTES = 512 << 10  # of a pull's reply; it stays in the processor's cache between gathering and sending
SMALL_WRITE = 2 << 20  # a larger one goes to a thread, so that other tables are served meanwhile
SMALL_DRAW = 100_000  # likewise, in edges


class Served:
    def __init__(self, folder: Path, dataset: Dataset, partition: Partition, rank: int) -> None:
        self.folder = folder
        self.dataset = dataset
        self.head = files.head_of(folder, writable=True)
        self._partition = partition
        self._rank = rank
        self._size = partition.size(rank)
        self.head[files.SEQUENCE] |= 1
        self._open()
        self.head[files.SEQUENCE] += 1

    def describe(self) -> dict[str, Any]:
        return {"folder": str(self.folder), "build": self.head[files.BUILD], "basis": self.head[files.BASIS]}

    async def retire(self) -> None:
        """Clients that read the files see this, and ask the shard."""
        self.head[files.SEQUENCE] |= 1

    def _open(self) -> None:
        raise NotImplementedError

    def _checked(self, places: Any) -> Ids:
        return checked_ids(places, self._size, "places").ravel()


class ServedGraph(Served):
    def _open(self) -> None:
        assert isinstance(self.dataset.spec, GraphSpec)
        self._graph = files.adjacency_in(self.folder, self.dataset.spec)

    def describe(self) -> dict[str, Any]:
        return {**super().describe(), "has_edge_ids": self._graph.edge_ids is not None}

    def degrees(self, places: Any, outgoing: bool) -> Ids:
        return sampling.degrees(self._graph, self._checked(places), outgoing)

    async def sample(self, places: Any, draw: Any, excluded: Any = None) -> tuple[Any, ...]:
        places, draw = self._checked(places), self._checked_draw(draw)
        if excluded is not None:
            excluded = checked_ids(excluded, MOST_ROWS, "excluded")  # a type may have more nodes than this relation
            if excluded.ndim != 2 or len(excluded) != 2:
                raise Invalid(f"excluded must have two rows, not the shape {excluded.shape}")
        nodes = self._partition.ids_at(self._rank, places)
        work = partial(sampling.sample, self._graph, places, nodes, draw, excluded)
        is_small = not draw.reads_all_edges and draw.fanout <= SMALL_DRAW // (len(places) + 1)
        return tuple(work() if is_small else await in_thread(work))

    def _checked_draw(self, given: object) -> sampling.Draw:
        match given:
            case int(fanout), int(seed), int(hop), bool(replace), bool(weighted), *rest:
                is_within = -1 <= fanout <= sampling.LARGEST_FANOUT and 0 <= seed < 2**64 and 0 <= hop < 2**32
                if is_within and (not weighted or len(self._graph.weights) == len(self._graph.sources)):
                    return sampling.Draw(fanout, seed, hop, replace, weighted, any(each is True for each in rest))
        raise Invalid(f"{given!r:.80} is not a way to draw from {self.dataset}")


class _Pull:
    """A reply that is being sent. A write first has it copy what is left, so that it sees none of that write."""

    def __init__(self, values: Array, places: Ids) -> None:
        self._values = values
        self._places = places
        self._copied: Array | None = None

    def piece(self, start: int, stop: int) -> Array:
        if self._copied is None:
            return self._values.take(self._places[start:stop], axis=0)
        return self._copied[start:stop]

    def detach(self) -> None:
        self._copied = self.piece(0, len(self._places))


class ServedTable(Served):
    def _open(self) -> None:
        assert isinstance(self.dataset.spec, TableSpec)
        self._rows = Rows(self.folder, self.dataset.spec, self.head)
        self._values = self._rows.columns[0]
        self._row_bytes = max(1, self._values[:1].nbytes)
        self._pulls: set[_Pull] = set()
        self._writer = asyncio.Lock()  # also held while a checkpoint is saved
        self._large_write: asyncio.Future[None] | None = None
        self._is_retired = False

    async def pull(self, call: Call, places: Ids) -> None:
        pull, step = _Pull(self._values, self._checked(places)), max(1, PIECE_BYTES // self._row_bytes)
        while self._large_write and not self._large_write.done():
            await asyncio.wait([self._large_write])
        self._pulls.add(pull)
        try:
            await call.begin(200, len(places) * self._row_bytes, wire.BYTES)
            for start in range(0, len(places), step):
                await call.write(raw_bytes(pull.piece(start, start + step)), more=start + step < len(places))
                if start + step < len(places):
                    await asyncio.sleep(0)
            if not len(places):
                await call.write(b"", more=False)
        finally:
            self._pulls.discard(pull)

    async def write(self, verb: str, ticket: Ticket, wait: float, places: Any, rows: Any, lr: Any = None) -> None:
        places, dtype = self._checked(places), self._values.dtype
        shape = (len(places), *self._values.shape[1:])
        rows = checked_rows(rows, shape, dtype if verb == "push" else optimizers.working_dtype(dtype))
        work = partial(self._rows.write, verb, ticket, places, rows, optimizers.checked_rate(lr))
        async with self._writing(wait):
            while self._pulls:
                self._pulls.pop().detach()
            with explaining_disk_errors(self.folder):
                if rows.nbytes <= SMALL_WRITE:
                    work()
                else:
                    self._large_write = in_thread(work)
                    await self._large_write

    async def save(self, snapshot: int, add_part: Callable[[int, dict[str, Any]], None]) -> None:
        """Writes wait meanwhile, and pulls go on."""

        def upload() -> None:
            for number, part in enumerate(self._rows.parts(self._partition, self._rank)):
                add_part(number, part)

        async with self._writing(None):
            await in_thread(upload)
            self.head[files.BASIS] = snapshot

    async def retire(self) -> None:
        self._is_retired = True
        if self._large_write is not None:
            await asyncio.wait([self._large_write])
        await super().retire()
        self._rows.close()

    @asynccontextmanager
    async def _writing(self, wait: float | None) -> AsyncIterator[None]:
        try:
            async with asyncio.timeout(wait if self._writer.locked() else None):
                await self._writer.acquire()
        except TimeoutError:
            raise Pending(f"shard {self._rank} to finish saving or writing to {self.dataset}") from None
        try:
            if self._is_retired:
                raise Unavailable(f"shard {self._rank} has stopped serving {self.dataset}")
            yield
        finally:
            self._writer.release()
