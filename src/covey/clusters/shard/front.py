"""The shard's ASGI application."""

import asyncio
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Sequence
from functools import partial
from typing import Any

import numpy as np

from covey import values
from covey.client.session import LONGEST_WAIT
from covey.clusters import protocol
from covey.clusters.shard.gate import Gate
from covey.clusters.shard.holdings import Holdings
from covey.clusters.shard.journal import Ticket
from covey.clusters.shard.served import ServedGraph, ServedTable
from covey.clusters.shard.services import Services
from covey.clusters.shard.waiting import Budget, LongCalls, begin, outcome
from covey.core.blob_store import Buffer
from covey.errors import Invalid, NotFound, Unavailable
from covey.transport import wire
from covey.transport.asgi import Call, Message, Receive, Send

SMALL_BODY = 64 << 10
PIECE_BYTES = 1 << 20

_ROUTE = re.compile(r"([a-z]+)(?:/([0-9]{1,18}))?")
_TICKET = re.compile(rb"([0-9a-f]{8,32})-([1-9][0-9]{0,17})")


class Front:
    """Reads, writes and long calls queue apart, so that none can hold up another."""

    def __init__(
        self,
        prefix: str,
        name: str,
        gate: Gate,
        holdings: Holdings,
        services: Services,
        queue_bytes: int,
        before_writing: Callable[[], Awaitable[None]],
    ) -> None:
        self.requests: Counter[str] = Counter()
        self.long_calls = LongCalls(queue_bytes)
        self.setup = begin(services.set_up())
        self._prefix = prefix + "/"
        self._name = name
        self._gate = gate
        self._holdings = holdings
        self._services = services
        self._before_writing = before_writing
        self._reads, self._writes, self._calls = (
            Budget(queue_bytes, f"room in the queue of {name} for {what}") for what in ("reads", "writes", "calls")
        )

    @property
    def queued_bytes(self) -> int:
        return self._reads.used + self._writes.used + self._calls.used

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        call = Call(scope, receive, send)
        try:
            await self._route(call)
        except (Exception, asyncio.CancelledError) as error:
            await call.fail(error)

    async def _route(self, call: Call) -> None:
        call.check_version()
        if call.path in ("/healthz", f"{self._prefix}healthz"):
            await call.reply_healthy()
            return
        if not call.path.startswith(self._prefix):
            raise Unavailable("another shard now has that address")
        route = _ROUTE.fullmatch(call.path, len(self._prefix))
        if route is None or route[1] not in protocol.ROLES or call.method != "POST":
            raise NotFound(f"a shard has no {call.method} {call.path!r:.80}")
        verb, dataset, wait = route[1], int(route[2] or 0), call.wait(LONGEST_WAIT)
        await self._gate.check(call.bearer_token, verb)
        if b"content-length" not in call.headers:
            raise Invalid("a request to a shard needs a Content-Length")
        size = int(call.headers[b"content-length"])
        if verb in ("call", "save"):
            await _reply(call, await outcome(await self._long_call(call, dataset, size, wait), wait, self._busy(verb)))
        else:
            budget = self._writes if verb in protocol.WRITES else self._reads
            await budget.take(size, wait)
            try:
                await self._serve(call, verb, dataset, await _body(call, size), wait)
            finally:
                budget.give_back(size)
        self.requests[verb] += 1

    async def _serve(self, call: Call, verb: str, dataset: int, body: memoryview, wait: float) -> None:
        is_for_all = verb in ("ready", "sync") or (verb == "sample" and not dataset)
        served = None if is_for_all else await self._holdings.get(dataset, wait)
        if verb == "pull" and isinstance(served, ServedTable) and not len(body) % 8:
            await served.pull(call, np.frombuffer(body, np.int64))
            return
        result: Any = True
        match verb, served, values.decode(body):
            case "ready", _, _:
                await outcome(self.setup, wait, f"{self._name} to finish its setup")
            case "sync", _, dict(arguments) if type(build := arguments.get("build", False)) is bool:
                self._services.forget_datasets()
                syncing = begin(self._holdings.sync(build))
                await outcome(syncing, wait, f"{self._name} to build its files")
            case "open", ServedTable() | ServedGraph() as either, _:
                result = either.describe()
            case "degrees", ServedGraph() as graph, {"places": places, "outgoing": bool(outgoing)}:
                result = graph.degrees(places, outgoing)
            case "sample", None, {"draws": list(draws)}:
                result = [await self._sample(each, wait) for each in draws]
            case "sample", ServedGraph(), {"places": places, "draw": draw}:  # as release 0.1.0 asks
                result = (await self._sample((dataset, places, draw, None), wait))[:2]
            case "push" | "add" | "step", ServedTable() as table, {"places": places, "rows": rows, **rest}:
                await self._before_writing()
                await table.write(verb, _ticket_of(call), wait, places, rows, rest.get("lr"))
            case _:
                raise Invalid(f"these are not the arguments of {verb}")
        await _reply(call, values.encode_parts(result))

    async def _sample(self, arguments: object, wait: float) -> tuple[Any, ...]:
        match arguments:
            case int(dataset), places, draw, excluded:
                if isinstance(graph := await self._holdings.get(dataset, wait), ServedGraph):
                    return await graph.sample(places, draw, excluded)
        raise Invalid("these are not the arguments of sample")

    async def _long_call(self, call: Call, dataset: int, size: int, wait: float) -> asyncio.Task[list[Buffer]]:
        """The task of a service or a save, which goes on between the client's tries."""
        ticket = _ticket_of(call)
        if task := self.long_calls.find(ticket):
            async for _ in call.pieces():  # the client reads no reply before it has sent all
                pass
            return task
        budget = self._reads if dataset else self._calls
        await budget.take(size, wait)
        try:
            table = await self._holdings.get(dataset, wait) if dataset else None
            body = await _body(call, size)
            if task := self.long_calls.find(ticket):
                return task
            task = self.long_calls.start(ticket, self._save(table, body) if dataset else self._call(body))
            task.add_done_callback(partial(lambda taken, _: budget.give_back(taken), size))
            size = 0
            return task
        finally:
            budget.give_back(size)

    async def _call(self, body: memoryview) -> list[Buffer]:
        await asyncio.shield(self.setup)
        return await self._services.call(body)

    async def _save(self, table: object, body: memoryview) -> list[Buffer]:
        match table, values.decode(body):
            case ServedTable() as served, {"snapshot": int(snapshot)}:
                await served.save(snapshot, partial(self._holdings.add_part, snapshot))
                return [values.encode(True)]
        raise Invalid("these are not the arguments of save")

    def _busy(self, verb: str) -> str:
        if verb == "save":
            return f"{self._name} to save a table"
        return f"{self._name} to finish {'the service' if self.setup.done() else 'its setup'}"


def _ticket_of(call: Call) -> Ticket:
    if not (match := _TICKET.fullmatch(call.headers.get(protocol.TICKET, b""))):
        raise Invalid("this request needs a ticket, so that it is safe to repeat")
    return Ticket(match[1], int(match[2]))


async def _body(call: Call, size: int) -> memoryview:
    """A large one goes into one writable buffer, which the arrays in it then share."""
    if size <= SMALL_BODY:
        return memoryview(await call.body())
    try:
        body, position = np.empty(size, np.uint8).data, 0
    except (MemoryError, ValueError):
        raise wire.TooLarge(f"a request of {size:,} bytes does not fit into the shard's memory") from None
    async for piece in call.pieces():
        body[position : (position := position + len(piece))] = piece
    return body


async def _reply(call: Call, parts: Sequence[Buffer]) -> None:
    if (size := sum(map(len, parts))) <= SMALL_BODY:
        await call.reply(200, b"".join(parts), wire.BYTES)
        return
    await call.begin(200, size, wire.BYTES)
    for part in parts:
        for start in range(0, len(part), PIECE_BYTES):
            await call.write(memoryview(part)[start : start + PIECE_BYTES], more=True)
    await call.write(b"", more=False)
