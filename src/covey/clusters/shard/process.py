"""A shard from its start to its end."""

import asyncio
import logging
import os
import shutil
import signal
import socket
import sys
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from urllib.parse import urlsplit

import uvloop
from msgspec import structs

from covey.client.handle import run_folder
from covey.client.session import Session
from covey.clusters.cluster import Cluster
from covey.clusters.membership import Traffic
from covey.clusters.numerics import files
from covey.clusters.ops import datasets, membership
from covey.clusters.ops.membership import Attendee, Origin, Seated
from covey.clusters.shard.front import Front
from covey.clusters.shard.gate import Gate
from covey.clusters.shard.holdings import Holdings
from covey.clusters.shard.services import Services, Shard
from covey.clusters.shard.store import Store
from covey.clusters.shard.supervisor import Ward
from covey.clusters.shard.waiting import begin, in_thread
from covey.clusters.workers.launch import pid_namespace
from covey.core.operations import RunRequest
from covey.core.settings import checked
from covey.errors import Denied, Invalid, LeaseLost, NotFound, Unavailable
from covey.transport import hosting
from covey.transport.connection import cause
from covey.transport.following import or_its_server
from covey.transport.hosts import is_loopback

REPORT_SECONDS = 2.0
SWITCH_SECONDS = 0.0005  # how long a service that computes in Python may keep a request waiting, each time

log = logging.getLogger("covey")


@dataclass(frozen=True)
class Settings:
    name: str
    rank: int
    shards: int
    services: str | None
    data: Path | None
    host: str | None  # None: the address that faces the workspace
    port: int
    advertise: str | None
    tls: hosting.Tls | None
    queue_bytes: int
    launch: int
    origin: Origin
    ward: Ward | None  # None without a supervisor


def serve(session: Session, settings: Settings) -> bool:
    """Returns whether a signal ended it, rather than the cluster's being stopped or deleted."""
    declaration = checked(membership.Declare, run=settings.name, shards=settings.shards)
    if not 0 <= settings.rank < settings.shards:
        raise Invalid(f"the rank must be 0 to {settings.shards - 1}, not {settings.rank}")
    shard = Shard(Cluster(session, settings.name), settings.rank, settings.shards)
    services = Services(settings.services, shard, session.allow_pickle)
    host = settings.host or _facing(or_its_server(session.backend).url)
    with hosting.listen(host, settings.port) as listener:
        # Only a person may bring back a cluster that has been stopped meanwhile.
        if not settings.launch and not (settings.ward and settings.ward.is_replacement):
            _warn_of_resharding(session, settings)
            with suppress(Denied):  # a worker's token may serve a cluster, but not create or resume one
                session.wait(membership.declare, declaration, None)
        roster = session.wait(membership.roster, membership.Watch(settings.name), None)
        if settings.tls is None and not is_loopback(host):
            log.warning("warning: without --tls-cert, tokens and data cross the network unencrypted")
        root = (
            settings.data.absolute() / roster.key if settings.data else run_folder(session.backend.scratch, roster.key)
        )
        store = Store(root / f"shard-{settings.rank}")
        url = hosting.url_of(listener, settings.advertise or host, settings.tls)
        sys.setswitchinterval(SWITCH_SECONDS)
        return uvloop.run(_Process(session, settings, roster.key, store, url).run(listener, services))


class _Process:
    def __init__(self, session: Session, settings: Settings, key: str, store: Store, url: str) -> None:
        self._session = session
        self._settings = settings
        self._key = key
        self._store = store
        self._name = f"shard {settings.rank} of {settings.name!r}"
        self._prefix = f"/{key}/{settings.rank}"
        process = socket.gethostname(), os.getpid(), files.boot_id()
        attendee = Attendee(url + self._prefix, *process, store.id, settings.services, settings.launch, pid_namespace())
        seat, supervisor = (settings.rank, settings.shards), settings.ward.supervisor if settings.ward else None
        request = membership.Attend(settings.name, session.lease, *seat, attendee, settings.origin, supervisor)
        attended = session.wait(membership.attend, request, None)
        self._seated = Seated(settings.name, settings.rank, attended.fence)
        self._has_latest = attended.has_latest
        self._is_deleted = False
        self._reported: Traffic | None = None
        self._reporting = asyncio.Lock()
        if not attended.has_latest:
            log.warning(
                "%s was last served from other files, so its tables go back to their last checkpoint", self._name
            )
            store.clear()
            time.sleep(files.TRUST_SECONDS)  # until nobody reads those any more
        log.info("%s is at %s, with its files in %s", self._name, url, store.folder)

    async def run(self, listener: socket.socket, services: Services) -> bool:
        session, settings = self._session, self._settings

        async def report_size() -> None:
            """Before new files are used, so that the status has their size however soon the shard dies."""
            await self._tell(structs.replace(self._reported or Traffic(), stored_bytes=holdings.stored_bytes()))

        holdings = Holdings(session, settings.name, settings.rank, settings.shards, self._store, report_size)
        gate = Gate(session, settings.name)
        front = Front(self._prefix, self._name, gate, holdings, services, settings.queue_bytes, self._supersede)
        host = hosting.Host(front, settings.tls)
        host.stop_on_signals()
        if ward := settings.ward:
            front.setup.add_done_callback(partial(_note_if_serving, ward))
            # An engine may signal the supervisor as well, and the signal that it passes on is not a second request.
            asyncio.get_running_loop().add_signal_handler(signal.SIGTERM, setattr, host, "should_exit", True)
        following = begin(self._follow(holdings, services))
        chores = [following, begin(self._report(front, holdings)), front.setup]

        def end_if_over(task: asyncio.Task[None]) -> None:
            if not task.cancelled() and (task is following or task.exception()):
                host.should_exit = True

        for task in chores:
            task.add_done_callback(end_if_over)
        await host.serve([listener])
        was_signalled = not following.done()
        await holdings.close()
        if self._is_deleted:
            shutil.rmtree(self._store.folder, ignore_errors=True)
        elif self._store.folder.exists():
            self._store.sync()
        for task in chores:
            if task.done():
                task.result()
        if ward and not was_signalled:
            ward.note_dismissal()
        return was_signalled

    async def _follow(self, holdings: Holdings, services: Services) -> None:
        """Keep the files in step with the workspace, until the cluster is stopped or deleted."""
        request = membership.Watch(self._settings.name, after=0)
        while True:
            try:
                roster = await in_thread(partial(self._session.wait, membership.roster, request, None))
                if roster.key != self._key:
                    raise NotFound(f"cluster {request.run!r} was deleted")
            except NotFound as error:
                log.info("%s", error)
                self._is_deleted = True
                return
            if roster.stopped:
                log.info("cluster %r was stopped", request.run)
                return
            if self._seated.fence not in (seat.fence for seat in roster.seats):
                raise LeaseLost(f"another process has taken over {self._name}")
            request.after = roster.revision
            services.forget_datasets()
            begin(holdings.sync(build=False))

    async def _report(self, front: Front, holdings: Holdings) -> None:
        counted, since = Counter[str](), time.monotonic()
        while True:
            await asyncio.sleep(REPORT_SECONDS)
            front.long_calls.expire()
            seconds, since = time.monotonic() - since, time.monotonic()
            rates = {verb: round(count / seconds, 1) for verb, count in (front.requests - counted).items()}
            counted = front.requests.copy()
            await self._tell(Traffic(dict(counted), rates, holdings.stored_bytes(), front.queued_bytes))

    async def _tell(self, traffic: Traffic) -> None:
        async with self._reporting:
            if traffic != self._reported:
                request = membership.Tell(self._seated.run, self._seated.rank, self._seated.fence, traffic)
                with suppress(Unavailable, NotFound):
                    await in_thread(partial(self._session.call, membership.report, request))
                    self._reported = traffic

    async def _supersede(self) -> None:
        if not self._has_latest:
            try:
                await in_thread(partial(self._session.call, membership.supersede, self._seated))
            except LeaseLost as error:
                raise Unavailable(str(error)) from None
            self._has_latest = True


def _note_if_serving(ward: Ward, setup: asyncio.Task[None]) -> None:
    if not setup.cancelled() and setup.exception() is None:
        ward.note_serving()


def _facing(workspace: str) -> str:
    """This machine's address on the way to the workspace, which those who reach that can most likely reach too."""
    if "://" not in workspace:
        return "127.0.0.1"
    server = urlsplit(workspace.partition(",")[0])
    try:
        family, kind, _, _, address = min(
            socket.getaddrinfo(server.hostname, server.port or 80, type=socket.SOCK_DGRAM)
        )
        with socket.socket(family, kind) as probe:
            probe.connect(address)  # for a datagram socket this only picks a route
            return str(probe.getsockname()[0])
    except OSError as error:
        raise Unavailable(f"cannot find a route to {server.hostname} ({cause(error)}); give --host") from None


def _warn_of_resharding(session: Session, settings: Settings) -> None:
    with suppress(NotFound):
        held = session.call(datasets.list_datasets, RunRequest(settings.name), patient=True)
        if any(each.kind == "table" and each.shards != settings.shards for each in held):
            log.warning("on another number of shards, the tables of %r start from their last checkpoint", settings.name)
