"""A workspace in a folder, shared by the processes of one host with no server between them."""

import getpass
import logging
import os
import secrets
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path

from covey.core import leases, restores
from covey.core.backend import Backend
from covey.core.blob_store import Buffer
from covey.core.engine import UPKEEP_INTERVAL, Engine
from covey.core.forks import ForkAware
from covey.core.operations import Caller, Features, Operation, Pending, ReplyT, RequestT, RunRequest, Transaction
from covey.core.runs import Missing
from covey.errors import Conflict, Invalid, NotFound, Unavailable
from covey.storage import DATABASE, blob_home, versions, wakeups
from covey.storage.blob_folder import FolderBlobStore
from covey.storage.disk import Displaced, explaining_disk_errors, needing, sync_folder, write_durably
from covey.storage.presence import Presence
from covey.storage.sqlite import SQLiteDatabase, explain, require_sqlite

RECHECK_INTERVAL = 1.0  # in case a writer died between its commit and its wake-up
RESERVE_BYTES = 1 << 20
MOVED = "moved"
SERVED = "served-database"  # in the folder of a server whose workspace is in PostgreSQL

log = logging.getLogger("covey")


class Folder(Backend, ForkAware):
    def __init__(self, path: Path, features: Features, blobs: str | None = None) -> None:
        """`blobs` names another place for the blobs. It is recorded, and other processes follow it."""
        self.path = self.scratch = path.expanduser().resolve()
        self.url = str(self.path)
        self.database = SQLiteDatabase(self.path / DATABASE, partial(wakeups.wake, self.path / "listeners"))
        self.engine = Engine(self.database, FolderBlobStore(self.path / "blobs"), features, self.path)
        self._blobs = blobs
        self._is_moving = False
        self._caller = Caller(_user_name())
        self._presence = Presence(self.path / "processes")
        self._mark: str | None = None  # set while the workspace is open
        self._opening = threading.Lock()
        self.watch_forks()

    def open(self) -> None:
        """Create or migrate the workspace if need be. Every other method calls this."""
        if self._mark is not None:
            return
        with self._opening, explaining_disk_errors(self.path):
            if self._mark is not None:
                return
            require_sqlite()
            self.database.require_in_place()  # the child of a fork must not create it anew
            if self.path.exists() and not self.path.is_dir():
                raise Invalid(f"{self.path} is a file, and a workspace is a folder")
            (self.path / "processes").mkdir(parents=True, exist_ok=True)
            mark = secrets.token_hex(16)
            self._presence.add(mark)
            try:
                self._presence.refuse_other_hosts()
                self._refuse_if_moved()
                self._warn_if_a_servers()
                self._open_database()
                self.engine.blob_store = blob_home.store_of_folder(self.engine, self._blobs)
            except BaseException:
                self.database.close()
                self._presence.remove(mark)
                raise
            with suppress(Unavailable):  # a full disk must not keep readers out
                self._release_the_dead()
            self._mark = mark

    def is_missing(self) -> bool:
        with explaining_disk_errors(self.path):
            try:
                (self.path / DATABASE).stat()  # from Python 3.14 on, `exists` takes an unreadable file for none
            except (FileNotFoundError, NotADirectoryError):
                return not self.path.is_file()  # opening explains a file
            return False

    def open_existing(self) -> None:
        if self.is_missing():
            self._warn_if_a_servers()
            raise NotFound(f"there is no workspace in {self.path}")
        self.open()

    @contextmanager
    def moving(self, destination: str) -> Iterator[None]:
        """Open the workspace for this process alone. Unless the block fails, it stays closed to all afterwards."""
        self._is_moving = True
        self.open_existing()
        notice = self.path / MOVED
        with explaining_disk_errors(self.path), ExitStack() as undo:
            if not notice.exists():
                undo.callback(notice.unlink, missing_ok=True)
                write_durably(notice, [destination.encode()])
            # Others leave their mark before they look for the notice, so one of the two is seen.
            if self._presence.has_company():
                raise Conflict(f"{self.path} is in use; stop its server and its workers, and then move it")
            yield
            undo.pop_all()
            write_durably(notice, [destination.encode()])

    def execute(
        self, operation: Operation[RequestT, ReplyT], request: RequestT, request_id: str | None, wait: float
    ) -> ReplyT:
        try:
            self.open()
            return self._execute(operation, request, request_id, wait)
        except Displaced as error:  # a server's clients can wait for its restart, but here waiting is no use
            raise Conflict(str(error)) from None

    def _execute(
        self, operation: Operation[RequestT, ReplyT], request: RequestT, request_id: str | None, wait: float
    ) -> ReplyT:
        try:
            return self.engine.execute(operation, request, self._caller, request_id)
        except (Pending, Missing):
            if wait <= 0:
                raise
        deadline = time.monotonic() + wait
        with self.listen(request.run if isinstance(request, RunRequest) else None) as listener:
            while True:
                started = time.thread_time()
                try:
                    return self.engine.execute(operation, request, self._caller, request_id)
                except (Pending, Missing):
                    if (left := deadline - time.monotonic()) <= 0:
                        raise
                    left = min(left, RECHECK_INTERVAL)
                # A costly question about a busy run must not take more than a small share of a core.
                rest = min(left, 10 * max(0.0, time.thread_time() - started - 0.001))
                time.sleep(rest)
                listener.wait(left - rest)

    def listen(self, run: str | None) -> wakeups.Listener:
        self.database.require_in_place()
        with explaining_disk_errors(self.path):
            return wakeups.Listener(self.path / "listeners", run)

    def write_blob(self, run: str, key: str, parts: Callable[[], Iterable[Buffer]]) -> None:
        self.engine.write_blob(key, parts())

    def read_blob(self, run: str, key: str, buffer: memoryview, start: int) -> None:
        self.engine.blob_store.read_into(key, buffer, start)

    def guard_lease(self, lease: str) -> None:
        with suppress(Displaced), explaining_disk_errors(self.path):  # the call that uses the lease says why
            self.open()
            self.database.require_in_place()
            self._presence.add(lease)

    def unguard_lease(self, lease: str) -> None:
        self._presence.remove(lease)

    def upkeep(self, *, collect: bool = True) -> None:
        if self._mark is None:
            return
        self.database.require_in_place()
        with explaining_disk_errors(self.path):
            self._presence.refresh()
            stamp = self.path / "upkeep"
            # Every process offers to do it, and one is enough.
            if not stamp.exists() or abs(time.time() - stamp.stat().st_mtime) > UPKEEP_INTERVAL / 2:
                stamp.touch()
                self._release_the_dead()
                self.engine.enforce_deadlines()
                if collect:
                    self.engine.collect_when_due()

    def collect_blobs(self) -> None:
        while self.engine.collect():
            pass

    def close(self) -> None:
        with self._opening:
            self.engine.close()
            if self._mark is not None:
                self._presence.remove(self._mark)
                self._mark = None

    def after_fork_in_child(self) -> None:
        self._mark = None
        self._opening = threading.Lock()

    def _was_never_opened(self) -> bool:
        """So its database was copied here, as by the first release's `covey backup`, which left no mark."""
        return not any((self.path / name).exists() for name in ("listeners", "reserve", "upkeep"))

    def _mark_if_copied(self, tx: Transaction) -> None:
        """Asks again under the write lock, since another process may have opened the copy and begun work in it."""
        if self._was_never_opened():
            restores.mark_as_found_backup(tx)

    def _refuse_if_moved(self) -> None:
        notice = self.path / MOVED
        if notice.exists() and not self._is_moving:
            raise Conflict(
                f"the workspace in {self.path} was moved to {notice.read_text(errors='replace'):.200}, so connect to "
                f"its server. If the move was interrupted, run it again. To use this old copy, delete {notice}"
            )

    def _warn_if_a_servers(self) -> None:
        notice = self.path / SERVED
        with suppress(OSError):
            log.warning(
                "this folder does not hold the workspace %.200s, which was served from it. To reach that, set "
                "$COVEY_URL and $COVEY_TOKEN, or give the server --database. If you mean the folder, delete %s",
                notice.read_text(errors="replace"),
                notice,
            )

    def _release_the_dead(self) -> None:
        for path, lease in self._presence.dead():
            self.engine.transact(partial(leases.end, lease=lease, death="died"))
            path.unlink(missing_ok=True)

    def _open_database(self) -> None:
        # SQLite needs a little space even to read. The reserve lets a user on a full disk in, to delete something.
        reserve = self.path / "reserve"
        try:
            self._migrate()
        except Unavailable:
            reserve.unlink(missing_ok=True)
            self._migrate()
        if self._was_never_opened():
            self.engine.transact(self._mark_if_copied)
        (self.path / "listeners").mkdir(exist_ok=True)
        if not reserve.exists() and shutil.disk_usage(self.path).free > 3 * RESERVE_BYTES:
            reserve.write_bytes(os.urandom(RESERVE_BYTES))

    def _migrate(self) -> None:
        path = self.database.path
        try:
            if not path.exists():
                self._create()
            if versions.needs_upgrade(self.database.transact(versions.stored_version, writes=False), self.path):
                versions.upgrade_sqlite(path)
        except sqlite3.DatabaseError as error:
            raise explain(error, path) from None

    def _create(self) -> None:
        """Build the database aside, so that it appears whole. Of several processes, the first to finish wins."""
        (self.path / "listeners").mkdir(exist_ok=True)
        self.listen(None).close()  # a file system without pipes is refused now, and not when a worker first waits
        draft = self.path / f"{DATABASE}.{secrets.token_hex(4)}"
        try:
            versions.create_sqlite(draft)
            with needing("hard links", self.path), suppress(FileExistsError):
                self.database.path.hardlink_to(draft)
            sync_folder(self.path)
            sync_folder(self.path.parent)
        finally:
            draft.unlink(missing_ok=True)


def _user_name() -> str:
    try:
        return getpass.getuser()
    except (KeyError, OSError):  # a container's user often has no name
        return str(os.getuid())
