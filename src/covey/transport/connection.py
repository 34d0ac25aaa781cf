"""One kept-alive HTTP/1.1 connection.

It is written on the socket, with httptools as the parser, because `http.client` spends longer on a reply's headers
than a small operation takes, and can neither notice an early refusal of an upload nor go on after a timeout.
"""

import socket
import ssl
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import TypeAlias, TypeVar

import httptools

from covey.core.blob_store import Buffer

T = TypeVar("T")
# Flat buffers that are sent with their total length, or a function that starts a stream of unknown length.
Body: TypeAlias = Sequence[Buffer] | Callable[[], Iterable[Buffer]]

PACKET = 64 * 1024  # smaller pieces are joined before they are sent
LONGEST_STEP = 8.0


class Cut(Exception):
    """The connection failed, so whether the request arrived is unknown. The message completes "the server ..."."""


class Reply:
    """A status, headers by lower-case name, and the body. The `on_` methods are the parser's."""

    def __init__(self) -> None:
        self.status = 0
        self.headers: dict[bytes, bytes] = {}
        self.body: Buffer = b""
        self.pieces: list[bytes] = []
        self.has_head = self.is_complete = False

    def on_message_begin(self) -> None:
        if self.is_complete:
            raise ValueError("a second reply to one request")

    def on_header(self, name: bytes, value: bytes) -> None:
        self.headers[name.lower()] = value

    def on_headers_complete(self) -> None:
        self.has_head = True

    def on_body(self, piece: bytes) -> None:
        self.pieces.append(piece)

    def on_message_complete(self) -> None:
        self.is_complete = True


class Connection:
    """For one thread at a time. After any exception it must be closed."""

    def __init__(self, connected: socket.socket) -> None:
        self._socket = connected
        self._on_silence: Callable[[float], None] = lambda seconds: None
        self._patience = 0.0
        self.is_reusable = False

    def exchange(
        self, head: bytes, body: Body, into: memoryview | None, patience: float, on_silence: Callable[[float], None]
    ) -> Reply:
        """Send a request and read its reply, straight into `into` if it is a success of just that length.

        `head` is the request line and headers, without the body's length. Once nothing has moved for `patience`
        seconds, and then at growing intervals, `on_silence` is told for how long; it raises to give up.
        """
        self._on_silence, self.is_reusable = on_silence, False
        if patience != self._patience:
            self._patience = patience
            self._socket.settimeout(patience)
        try:
            early = self._send_request(head, body)
        except Cut:
            # A refusal may have come before the reset.
            if not (early := self._arrived()):
                raise
        reply = self._read_reply(early, into)
        self.is_reusable = self.is_reusable and not early
        return reply

    def close(self) -> None:
        """Sends nothing, so a forked child can call it without disturbing its parent."""
        self._socket.close()

    def _send_request(self, head: bytes, body: Body) -> bytes:
        """Returns the start of the reply, if that came before the request was through."""
        if callable(body):
            pieces = _chunked(head, body())
        else:
            size = sum(map(len, body))
            head += b"content-length: %d\r\n\r\n" % size
            if size <= PACKET:
                self._send(b"".join([head, *body]))
                return b""
            pieces = _joined([head, *body])
        for number, piece in enumerate(pieces):
            if number and (early := self._arrived()):
                return early
            self._send(piece)
        return b""

    def _send(self, data: Buffer) -> None:
        rest = memoryview(data)
        while rest:
            rest = rest[self._patiently(self._socket.send, rest) :]

    def _arrived(self) -> bytes:
        self._socket.settimeout(0)
        try:
            with suppress(OSError):
                return self._socket.recv(PACKET)
            return b""
        finally:
            self._socket.settimeout(self._patience)

    def _read_reply(self, data: bytes, into: memoryview | None) -> Reply:
        reply = Reply()
        parser = httptools.HttpResponseParser(reply)  # type: ignore[arg-type, unused-ignore]
        while not reply.is_complete and not (reply.has_head and b"content-length" in reply.headers):
            data = data or self._patiently(self._socket.recv, PACKET)
            if not data:
                if reply.has_head and b"transfer-encoding" not in reply.headers:
                    break  # the body ends with the connection
                raise Cut("closed the connection")
            try:
                parser.feed_data(data)
            except (httptools.HttpParserError, httptools.HttpParserUpgrade):
                raise Cut("does not answer in HTTP") from None
            data = b""
        reply.status = parser.get_status_code()
        self._read_body(reply, into if reply.status < 300 else None)
        self.is_reusable = parser.get_http_version() == "1.1" and reply.headers.get(b"connection") != b"close"
        return reply

    def _read_body(self, reply: Reply, into: memoryview | None) -> None:
        reply.body = start = b"".join(reply.pieces)
        size = int(reply.headers.get(b"content-length", len(start)))
        if into is None or len(into) != size:
            if size == len(start):
                return
            into = memoryview(bytearray(size))
        reply.body = into
        into[: len(start)] = start
        rest = into[len(start) :]
        while rest:
            if not (count := self._patiently(self._socket.recv_into, rest)):
                raise Cut("closed the connection")
            rest = rest[count:]

    def _patiently(self, move: Callable[..., T], argument: object) -> T:
        silence, step = 0.0, self._patience
        try:
            while True:
                try:
                    return move(argument)
                except TimeoutError as error:
                    if error.errno is not None:  # the kernel has given the connection up
                        raise
                silence += step
                self._on_silence(silence)
                step = min(silence, LONGEST_STEP)
                self._socket.settimeout(step)
        except OSError as error:
            raise Cut(f"broke the connection ({cause(error)})") from None
        finally:
            if silence:
                self._socket.settimeout(self._patience)


def cause(error: OSError) -> str:
    """In a few lower-case words."""
    words = error.reason.replace("_", " ") if isinstance(error, ssl.SSLError) and error.reason else error.strerror
    return (words or str(error)).lower()


def _chunked(head: bytes, parts: Iterable[Buffer]) -> Iterator[Buffer]:
    def framed() -> Iterator[Buffer]:
        yield head + b"transfer-encoding: chunked\r\n\r\n"
        for part in parts:
            if len(part):
                yield from (b"%x\r\n" % len(part), part, b"\r\n")
        yield b"0\r\n\r\n"

    return _joined(framed())


def _joined(pieces: Iterable[Buffer]) -> Iterator[Buffer]:
    """Small pieces are copied together. Large ones are not copied, but cut so that a refusal is noticed soon."""
    small = bytearray()
    for piece in pieces:
        if len(piece) < PACKET:
            small += piece
        if small and max(len(small), len(piece)) >= PACKET:
            yield small
            small = bytearray()
        if len(piece) >= PACKET:
            view, step = memoryview(piece), 64 * PACKET
            yield from (view[start : start + step] for start in range(0, len(view), step))
    if small:
        yield small
