"""One request and its reply, straight on ASGI: the little that hot routes need, at a fraction of a framework's cost."""

import asyncio
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, MutableMapping
from contextlib import suppress
from typing import Any, TypeAlias, TypeVar
from urllib.parse import parse_qsl

import msgspec

from covey._version import __version__
from covey.core.blob_store import Buffer
from covey.core.operations import Pending
from covey.errors import Conflict, Error, Invalid, Unavailable
from covey.transport import wire

T = TypeVar("T")
Message: TypeAlias = MutableMapping[str, Any]
Receive: TypeAlias = Callable[[], Awaitable[Message]]
Send: TypeAlias = Callable[[Message], Awaitable[None]]
Headers: TypeAlias = Iterable[tuple[bytes, bytes]]

STALL_SECONDS = 60.0  # a body that stops arriving for this long is given up

log = logging.getLogger("covey")


class Gone(Unavailable):
    """The client hung up, or stalled, in the middle of its request."""


class Call:
    """A request, and the means to answer it."""

    def __init__(self, scope: Message, receive: Receive, send: Send) -> None:
        self.scope = scope
        self.receive = receive
        self.method: str = scope["method"]
        self.path: str = scope["path"]
        self.headers: dict[bytes, bytes] = dict(scope["headers"])
        self.is_msgpack = self.headers.get(b"content-type") == wire.MSGPACK
        self.status: int | None = None  # once the reply has begun
        self._send = send

    @property
    def bearer_token(self) -> bytes | None:
        scheme, _, token = self.headers.get(b"authorization", b"").partition(b" ")
        return token.strip() or None if scheme.lower() == b"bearer" else None

    @property
    def request_id(self) -> str | None:
        text = self.headers.get(wire.REQUEST_ID)
        return None if text is None else text.decode("latin-1")

    def wait(self, longest: float) -> float:
        """How long the client will wait for an answer that is not ready."""
        with suppress(ValueError):
            if (seconds := float(self.headers.get(wire.WAIT, 0))) >= 0:
                return min(seconds, longest)
        raise Invalid("the header Covey-Wait must be a number of seconds, zero or more")

    def query(self, query_type: type[T]) -> T:
        try:
            fields = parse_qsl(self.scope["query_string"].decode(), errors="strict", max_num_fields=20)
            return msgspec.convert(dict(fields), query_type, strict=False)
        except (msgspec.DecodeError, ValueError) as error:
            raise Invalid(f"the query is malformed: {str(error)[:200]}") from None

    def check_version(self) -> None:
        theirs = self.headers.get(wire.VERSION, wire.OWN_VERSION)
        if wire.is_too_new(theirs):
            raise Conflict(
                f"this client has Covey {theirs[:20].decode(errors='replace')}, which is too new for the server's "
                f"{__version__}; upgrade the server"
            )

    async def body(self, limit: int = wire.LARGEST_BODY) -> bytes:
        return b"".join(await self.all_pieces(limit))

    async def all_pieces(self, limit: int = wire.LARGEST_BODY) -> list[bytes]:
        """Refused as soon as it is known to be past the limit."""
        size = int(self.headers.get(b"content-length", 0))
        pieces: list[bytes] = []
        received, more = 0, True
        while more and size <= limit and received <= limit:
            piece, more = await (self._next_piece_soon() if pieces else self._next_piece())
            pieces.append(piece)
            received += len(piece)
        if more or received > limit:
            raise wire.TooLarge(f"a request may take {limit:,} bytes; larger values travel as blobs")
        return pieces

    async def pieces(self) -> AsyncIterator[bytes]:
        """The body as it arrives."""
        more = True
        while more:
            piece, more = await self._next_piece_soon()
            yield piece

    async def hung_up(self) -> None:
        """Returns when the client has gone. For after the body was read."""
        while (await self.receive())["type"] != "http.disconnect":
            pass

    async def reply(self, status: int, body: Buffer, content_type: bytes, headers: Headers = ()) -> None:
        await self.begin(status, len(body), content_type, headers)
        await self._send({"type": "http.response.body", "body": body})

    async def reply_healthy(self) -> None:
        await self.reply(200, b'{"status":"ok"}\n', wire.JSON)

    async def begin(self, status: int, size: int, content_type: bytes, headers: Headers = ()) -> None:
        described = [(b"content-type", content_type), (b"content-length", b"%d" % size), *headers]
        await self.send({"type": "http.response.start", "status": status, "headers": described})

    async def write(self, piece: Buffer, *, more: bool) -> None:
        await self._send({"type": "http.response.body", "body": piece, "more_body": more})

    async def send(self, message: Message) -> None:
        """ASGI's `send`, which marks the reply as Covey's."""
        if message["type"] == "http.response.start":
            self.status = message["status"]
            marks = (wire.VERSION, wire.OWN_VERSION), (wire.TIME, b"%d" % time.time())
            message["headers"] = [*message["headers"], *marks]
        await self._send(message)

    async def fail(self, error: BaseException) -> None:
        """Answer with what an exception stands for. One that is not Covey's own is a bug, and is logged."""
        if isinstance(error, asyncio.CancelledError):
            error = Unavailable("the server stopped before it had finished this request")
        if not isinstance(error, Error | Pending):
            log.error("%s %.100r failed", self.method, self.path, exc_info=error)
            error = Error(f"the server met an unexpected {type(error).__name__}; its log has the details")
        if self.status is not None:
            return  # too late: the client sees the body cut short
        status, failure = wire.describe(error)
        headers = [(b"www-authenticate", b"Bearer")] if status == 401 else []
        if self.is_msgpack:
            await self.reply(status, wire.encode(failure), wire.MSGPACK, headers)
        else:
            await self.reply(status, msgspec.json.encode(failure) + b"\n", wire.JSON, headers)

    async def _next_piece(self) -> tuple[bytes, bool]:
        message = await self.receive()
        if message["type"] == "http.disconnect":
            raise Gone("the connection closed before the request was complete")
        return message["body"], message["more_body"]

    async def _next_piece_soon(self) -> tuple[bytes, bool]:
        try:
            async with asyncio.timeout(STALL_SECONDS):
                return await self._next_piece()
        except TimeoutError:
            raise Gone(f"the request stopped arriving for {STALL_SECONDS:g} s") from None
