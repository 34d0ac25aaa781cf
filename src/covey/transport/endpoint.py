"""One server or shard, as a client sees it: its connections, whether it is there, and its errors as exceptions."""

import math
import os
import re
import socket
import ssl
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from typing import TYPE_CHECKING, NoReturn
from urllib.parse import quote, urlsplit

import msgspec

from covey.core.forks import ForkAware
from covey.errors import Denied, Invalid, Unavailable
from covey.transport import wire
from covey.transport.connection import Body, Connection, Cut, Reply, cause

if TYPE_CHECKING:
    from covey.transport.download import Download

PROBE_SECONDS = 3.0  # to connect, or to answer /healthz; it keeps one-shot commands under 5 s
QUIET_SECONDS = 1.0  # a reply is this late before the server is asked whether it lives
LAST_PROBE_SECONDS = 0.5  # to answer /healthz, however little time the caller has left
LONGEST_SILENCE = 300.0  # the server lives, but this connection may not
SHUNNED_SECONDS = 2.0  # after a time-out calls fail at once, so that closing down does not wait for each again
MOST_IDLE = 16
THROTTLED_SECONDS = (1.0, 60.0)  # the shortest and the longest pause after a proxy's 429

_TOKEN = re.compile(r"[!-~]{1,1000}")
_NAME_MISMATCHES = (62, 64)  # OpenSSL's X509_V_ERR_HOSTNAME_MISMATCH and X509_V_ERR_IP_ADDRESS_MISMATCH
_OUT_OF_DATE = (9, 10)  # X509_V_ERR_CERT_NOT_YET_VALID and X509_V_ERR_CERT_HAS_EXPIRED
_MALFORMED = range(78, 95)  # what X509_V_FLAG_X509_STRICT checks


class _Throttled(Unavailable):
    """A proxy has answered 429."""


class Endpoint(ForkAware):
    """Safe across threads and forks. The token is sent only once the address has answered as Covey does."""

    def __init__(
        self, url: str, token: str | None, probe_seconds: float = PROBE_SECONDS, certificate: str | None = None
    ) -> None:
        self.url = url.rstrip("/")
        self._address, self._is_secure, host, self._prefix = _parsed(self.url)
        self._probe_seconds = probe_seconds
        self._certificate = certificate
        self._anonymous = b" HTTP/1.1\r\nhost: %s\r\n%s: %s\r\n" % (host, wire.VERSION, wire.OWN_VERSION)
        self._anonymous += b"user-agent: covey/%s\r\n" % wire.OWN_VERSION
        self._signed = self._anonymous + (b"authorization: Bearer %s\r\n" % checked_token(token) if token else b"")
        self._is_known = self._has_answered = False
        self._shunned_until = self._throttled_until = -math.inf
        self._open: set[Connection] = set()
        self._idle: list[Connection] = []
        self.watch_forks()

    @property
    def is_stalled(self) -> bool:
        """Whether it is there but needs time: a proxy says so, or it has answered before and now let a probe lapse."""
        now = time.monotonic()
        return now < self._throttled_until + SHUNNED_SECONDS or (self._has_answered and now < self._shunned_until)

    @property
    def pause(self) -> float:
        """The seconds for which a proxy wants no more requests. Until then, calls fail without being sent."""
        return max(0.0, self._throttled_until - time.monotonic())

    def request(
        self,
        method: bytes,
        path: bytes,
        headers: bytes = b"",
        body: Body = (),
        *,
        wait: float = 0.0,
        into: memoryview | None = None,
        deadline: float = math.inf,
    ) -> Reply:
        """One try at a request that is safe to repeat. Returns a success, and raises what any other reply stands for.

        `headers` are whole lines. `wait` is how long the server may rightly take. However much longer it takes, the
        call goes on while the server answers probes, and raises `Unavailable` within seconds once it does not.
        The caller's `deadline`, on the monotonic clock, shortens the probes.
        """
        if not self._is_known:
            self.probe(deadline)
        head = b"%s %s%s%s%s" % (method, self._prefix, path, self._signed, headers)
        # Whole seconds, so that the socket's timeout seldom needs setting.
        patience = int(wait + 0.5) + QUIET_SECONDS
        reply = self._exchange(head, body, into, patience, partial(self._check_on_server, deadline))
        if reply.status >= 300 or wire.VERSION not in reply.headers:
            raise self._refusal(reply)
        return reply

    def probe(self, deadline: float = math.inf) -> Reply:
        """Ask /healthz. Raises `Unavailable` unless Covey answers there, and soon."""
        if time.monotonic() < self._shunned_until:
            raise self._silent()
        head = b"GET %s/healthz%s" % (self._prefix, self._anonymous)
        patience = min(self._probe_seconds, max(LAST_PROBE_SECONDS, deadline - time.monotonic()))
        reply = self._exchange(head, (), None, patience, self._give_up)
        if reply.status == 401 and wire.VERSION in reply.headers and self._prefix:  # /healthz itself takes no token
            prefix, above = self._prefix.decode(), self.url.rpartition("/")[0]
            raise Invalid(
                f"there is a Covey server, but not at {prefix}; try {above}, or if a proxy is in front, "
                f"have it take {prefix} off the path"
            )
        if reply.status != 200 or wire.VERSION not in reply.headers:
            raise self._refusal(reply)
        self._is_known = self._has_answered = True
        return reply

    def download(self, path: bytes) -> "Download":
        """GET something long, on a connection of its own, to be read as it comes."""
        from covey.transport.download import Download

        if not self._is_known:
            self.probe()
        head = b"GET %s%s%sconnection: close\r\n\r\n" % (self._prefix, path, self._signed)
        download = Download(self.url, self._dial(), head, LONGEST_SILENCE)
        if download.reply.status != 200:
            with download:
                download.reply.body = download.read()
            raise self._refusal(download.reply)
        return download

    def close(self) -> None:
        """Drop the connections that no call is using."""
        while (connection := self._take_idle()) is not None:
            self._drop(connection)

    def after_fork_in_child(self) -> None:
        # Those in use go too: a copy would hide from the server that the parent has hung up.
        self._idle = []
        while self._open:
            self._open.pop().close()

    def _exchange(
        self, head: bytes, body: Body, into: memoryview | None, patience: float, on_silence: Callable[[float], None]
    ) -> Reply:
        if self.pause:
            raise self._throttled()
        kept = self._take_idle()
        while True:
            connection = kept or Connection(self._dial())
            self._open.add(connection)
            try:
                reply = connection.exchange(head, body, into, patience, on_silence)
            except BaseException as error:
                self._drop(connection)
                if not isinstance(error, Cut):
                    raise
                if kept is None:
                    raise self._unavailable(f"{self.url} {error}{self._advice()}") from None
                kept = None  # the other end may have closed it while it lay idle
            else:
                if connection.is_reusable and len(self._idle) < MOST_IDLE:
                    self._idle.append(connection)
                else:
                    self._drop(connection)
                return reply

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _drop(self, connection: Connection) -> None:
        self._open.discard(connection)
        connection.close()

    def _dial(self) -> socket.socket:
        context = self._tls_context() if self._is_secure else None
        try:
            connected = socket.create_connection(self._address, self._probe_seconds)
            connected.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            if context is not None:
                connected = context.wrap_socket(connected, server_hostname=self._address[0])
        except TimeoutError:
            self._give_up(self._probe_seconds)
        except ssl.SSLCertVerificationError as error:
            if self._certificate:  # another of its addresses may be the right one, or it has moved
                raise self._unavailable(f"{self.url} is not the expected server: {error.verify_message}") from None
            raise _untrusted(self.url, error) from None
        except ssl.SSLError as error:
            raise self._unavailable(f"TLS with {self.url} failed ({cause(error)}); should it be http://?") from None
        except OSError as error:
            raise self._unavailable(f"cannot reach {self.url}: {cause(error)}") from None
        return connected

    def _tls_context(self) -> ssl.SSLContext:
        return _pinned_to(self._certificate) if self._certificate else _tls_context(os.environ.get("COVEY_CA"))

    def _check_on_server(self, deadline: float, silence: float) -> None:
        if silence > LONGEST_SILENCE:
            raise self._unavailable(f"{self.url} has left a request unanswered for {silence:.0f} s")
        with suppress(_Throttled):  # which says nothing of the request that got through
            self.probe(deadline)

    def _throttled(self) -> Unavailable:
        return _Throttled(f"the proxy at {self.url} limits the rate of requests (HTTP 429)")

    def _give_up(self, silence: float) -> NoReturn:
        if silence < self._probe_seconds:  # one caller's haste must not fail the others' calls
            raise self._unavailable(f"cannot reach {self.url}: no answer in time")
        self._shunned_until = time.monotonic() + SHUNNED_SECONDS
        raise self._silent()

    def _silent(self) -> Unavailable:
        return self._unavailable(f"cannot reach {self.url}: no answer within {self._probe_seconds:g} s")

    def _unavailable(self, message: str) -> Unavailable:
        self._is_known = False
        return Unavailable(message)

    def _advice(self) -> str:
        return "" if self._has_answered or self._is_secure else "; if it is a Covey server with TLS, use https://"

    def _refusal(self, reply: Reply) -> Exception:
        if wire.VERSION in reply.headers:
            decode = msgspec.json.decode if reply.headers.get(b"content-type") == wire.JSON else msgspec.msgpack.decode
            return wire.revive(decode(reply.body, type=wire.Failure))
        if reply.status == 413:
            return wire.TooLarge(f"a proxy in front of {self.url} refuses a request of this size (HTTP 413)")
        if reply.status == 429:
            seconds, (shortest, longest) = reply.headers.get(b"retry-after", b""), THROTTLED_SECONDS
            pause = float(seconds) if seconds.isdigit() else shortest
            self._throttled_until = time.monotonic() + min(max(shortest, pause), longest)
            return self._throttled()
        if reply.status in (301, 302, 303, 307, 308) and b"location" in reply.headers:
            target = _redirected(self.url, reply.headers[b"location"])
            advice = "if that is the server, use that address"  # following it would hand the token to whatever is there
            return self._unavailable(f"{self.url} redirects to {target} (HTTP {reply.status}); {advice}")
        if reply.status in (502, 503, 504):
            return self._unavailable(f"the proxy at {self.url} cannot reach its server (HTTP {reply.status})")
        return self._unavailable(f"{self.url} is not a Covey server: it answers with HTTP {reply.status}")


def checked_token(token: str) -> bytes:
    """Without the white space that copying adds. The message leaves the token out, as all messages do."""
    if not isinstance(token, str) or not _TOKEN.fullmatch(token.strip()):
        raise Invalid("a token is up to 1,000 ASCII letters, digits and punctuation marks, without spaces")
    return token.strip().encode()


def _redirected(url: str, location: bytes) -> str:
    """Without the route, or a query, which may hold a secret."""
    target = re.split(r"/healthz\b|/v1/|[?#]", quote(location, safe="/:?#[]%"), maxsplit=1)[0][:200]
    return target if "://" in target else "/".join([*url.split("/")[:3], target.lstrip("/")])


def _untrusted(url: str, error: ssl.SSLCertVerificationError) -> Denied:
    advice = "If a private authority signed it, set $COVEY_CA to that authority's certificate"
    if error.verify_code in _NAME_MISMATCHES:
        advice = "Reach the server by a name that its certificate lists"
    elif error.verify_code in _OUT_OF_DATE:
        advice = "Renew it or its authority's, or correct this machine's clock"
    elif error.verify_code in _MALFORMED:
        advice = (
            "Python 3.13 and later hold certificates strictly to RFC 5280, so issue it or its authority's again. An "
            "authority needs basicConstraints=critical,CA:TRUE and keyUsage=critical,keyCertSign, and both need key "
            "identifiers"
        )
    return Denied(f"the certificate of {url} is not trusted: {error.verify_message.rstrip('.')}. {advice}")


def _parsed(url: str) -> tuple[tuple[str, int], bool, bytes, bytes]:
    """The address, whether it has TLS, the Host header, and the path under which a proxy offers the server."""
    if "@" in url or "?" in url or "#" in url:
        raise Invalid("a server's URL takes no user, password or query; pass the token with --token or $COVEY_TOKEN")
    try:
        parts = urlsplit(url)
        is_secure = parts.scheme == "https"
        if parts.scheme in ("http", "https") and parts.hostname and url.isprintable() and " " not in url:
            address = (parts.hostname.encode("idna").decode(), parts.port or (443 if is_secure else 80))
            return address, is_secure, parts.netloc.encode("idna"), quote(parts.path, safe="/%").encode()
    except ValueError:
        pass
    raise Invalid(f"{url!r:.200} is neither a folder nor a server's URL, such as http://lab:7420")


@cache
def _pinned_to(certificate: str) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = False
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # it is trusted itself, whoever signed it
    context.load_verify_locations(cadata=certificate)
    return context


@cache
def _tls_context(authority: str | None) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=authority or None)
    except OSError as error:
        raise Invalid(
            f"$COVEY_CA must name a file of PEM certificates, and {authority} is not: {cause(error)}"
        ) from None
