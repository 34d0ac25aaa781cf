"""The server's ASGI application: every request passes its checks here, and is sent on its way."""

import asyncio
import time

from covey._version import __version__
from covey.access import rules
from covey.core.blobs import is_blob_key
from covey.errors import Invalid, NotFound
from covey.server import decoding, json_values
from covey.server.dispatch import Bearer, Dispatcher
from covey.server.downloads import Downloads
from covey.server.monitoring import Monitor
from covey.server.pages import Pages
from covey.server.site import Site
from covey.server.storage import Storage
from covey.server.uploads import Uploads
from covey.transport import wire
from covey.transport.asgi import Call, Message, Receive, Send
from covey.transport.hosts import HostCheck

API, BLOBS, HEALTH = "/v1/", "/v1/blobs/", "/healthz"
LONGEST_WAIT = 300.0


class WrongMethod(Invalid):
    status = 405


class Front:
    def __init__(self, storage: Storage, dispatcher: Dispatcher, hosts: HostCheck, pages: Pages) -> None:
        self._pages = pages
        self._dispatcher = dispatcher
        self._hosts = hosts
        self._operations = {API + name: each for name, each in storage.engine.features.operations.items()}
        self._monitor = Monitor(lambda: len(dispatcher.waiting))
        self._uploads, self._downloads = Uploads(dispatcher), Downloads(dispatcher)
        self._site = Site(storage, dispatcher, self._monitor)

    async def __call__(self, scope: Message, receive: Receive, send: Send) -> None:
        call, started = Call(scope, receive, send), time.monotonic()
        try:
            await self._route(call)
        except (Exception, asyncio.CancelledError) as error:
            await call.fail(error)
        self._monitor.record(self._label(call.path), call.status or 0, time.monotonic() - started)

    def close(self) -> None:
        self._pages.close()
        self._uploads.close()
        self._downloads.close()

    async def _route(self, call: Call) -> None:
        self._hosts.check(call.headers)
        call.check_version()
        if call.path == HEALTH and call.method in ("GET", "HEAD"):
            await call.reply_healthy()
        elif call.path in self._operations:
            await self._operation(call, await self._identify(call, afresh=False))
        elif call.path.startswith(BLOBS):
            await self._blob(call, await self._identify(call, afresh=False))
        elif self._pages.has(call.path):
            await self._pages.serve(call)
        else:
            await self._other(call, await self._identify(call, afresh=True))

    async def _identify(self, call: Call, *, afresh: bool) -> Bearer:
        """Only the pages also take a cookie."""
        return await self._dispatcher.identify(call.bearer_token, afresh=afresh)

    async def _operation(self, call: Call, bearer: Bearer) -> None:
        operation = self._operations[call.path]
        if call.method != "POST":
            raise WrongMethod(f"{operation.name} takes POST")
        rules.check_role(bearer.caller, operation.role, operation.name)  # before its body is worth reading
        request = decoding.decode(operation.request_type, await call.body(), call.is_msgpack)
        reply = await self._dispatcher.call(
            bearer, operation, request, call.request_id, call.wait(LONGEST_WAIT), call.hung_up
        )
        if call.is_msgpack:
            await call.reply(200, wire.encode(reply), wire.MSGPACK)
        else:
            await call.reply(200, json_values.encode(reply) + b"\n", wire.JSON)

    async def _blob(self, call: Call, bearer: Bearer) -> None:
        if not is_blob_key(key := call.path.removeprefix(BLOBS)):
            raise Invalid(f"a blob's key is 32 hexadecimal digits, not {key!r:.80}")
        if call.method == "PUT":
            await self._uploads.put(call, bearer, key)
        elif call.method in ("GET", "HEAD"):
            await self._downloads.get(call, bearer, key)
        else:
            raise WrongMethod("a blob takes GET, HEAD or PUT")

    async def _other(self, call: Call, bearer: Bearer) -> None:
        if call.path.startswith(API) and call.path not in self._site.paths:
            raise NotFound(
                f"this server, with Covey {__version__}, has no operation {call.path.removeprefix(API)!r:.80}; "
                "if the client is newer, upgrade the server"
            )
        await self._site.serve(call, bearer)

    def _label(self, path: str) -> str:
        if path in self._operations or path in self._site.paths or path == HEALTH:
            return path
        return BLOBS if path.startswith(BLOBS) else "other"
