"""Where a server keeps its workspace: in a folder, or in PostgreSQL and a blob store."""

import logging
import threading
import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import TypeAlias

from covey.core.engine import UPKEEP_INTERVAL, Engine
from covey.core.extras import require
from covey.core.operations import Features
from covey.errors import Error, Unavailable
from covey.storage import DATABASE, blob_home
from covey.storage.blob_home import open_blob_store
from covey.storage.disk import explaining_disk_errors
from covey.storage.folder import MOVED, SERVED, Folder
from covey.storage.read_only import ReadOnlyFolder, folder_at

Changes: TypeAlias = set[str] | None

LISTENING_INTERVAL = 0.5  # how soon a watcher notices that it is no longer wanted
RECONNECTION_PAUSE = 0.1
REMINDER_INTERVAL = 600.0

log = logging.getLogger("covey")


class Storage(ABC):
    engine: Engine
    scratch: Path  # a folder on this machine
    description: str  # fit to print

    def __init__(self) -> None:
        self._closed = threading.Event()
        # A thread of its own, since a slow store must not keep leases from lapsing.
        self._collector = threading.Thread(target=self._collect, name="covey-collector", daemon=True)

    def upkeep(self) -> None:
        """To be called every `UPKEEP_INTERVAL`."""
        if self._collector.ident is None:
            self._collector.start()
        self._enforce_deadlines()

    def watch(self, on_change: Callable[[Changes], None]) -> None:
        """Have a thread call `on_change` with the runs that any process changes, until this is closed.

        None means that anything may have changed, as after a reconnection. The first call is always that.
        """
        threading.Thread(target=self._watch, args=[on_change], name="covey-watch", daemon=True).start()

    def close(self) -> None:
        self._closed.set()
        self.engine.database.close()

    @abstractmethod
    def _enforce_deadlines(self) -> None: ...

    def _collect(self) -> None:
        trouble = None
        while not self._closed.wait(UPKEEP_INTERVAL):
            try:
                self.engine.collect_when_due()
            except Exception as error:
                # The words vary from one try to the next, so they are no guide to what is news.
                if trouble is None or time.monotonic() > trouble + REMINDER_INTERVAL:
                    log.warning("unused blobs stay for now: %s", error, exc_info=not isinstance(error, Error))
                    trouble = time.monotonic()

    @abstractmethod
    def _changes(self) -> Iterator[Changes]:
        """None once it listens, and then the runs that changed, at least every `LISTENING_INTERVAL`."""

    def _watch(self, on_change: Callable[[Changes], None]) -> None:
        while not self._closed.is_set():
            try:
                for changes in self._changes():
                    if self._closed.is_set():
                        return
                    if changes is None or changes:
                        on_change(changes)
            except Unavailable as error:  # requests meet the same error, and report it
                log.debug("cannot listen for changes: %s", error)
                time.sleep(RECONNECTION_PAUSE)


class FolderStorage(Storage):
    """Local processes may use the folder at the same time."""

    def __init__(self, folder: Folder, blobs: str | None) -> None:
        super().__init__()
        self._folder = folder
        folder.open()
        folder.listen(None).close()  # it must be able to, and the thread that does could tell nobody
        self.engine, self.scratch = folder.engine, folder.scratch
        self.description = folder.url + (f", with blobs in {self.engine.blob_store.location}" if blobs else "")

    def _enforce_deadlines(self) -> None:
        self._folder.upkeep(collect=False)

    def close(self) -> None:
        super().close()
        self._folder.close()

    def _changes(self) -> Iterator[Changes]:
        with self._folder.listen(None) as listener:
            yield None
            while True:
                yield listener.wait(LISTENING_INTERVAL)


class ReadOnlyStorage(Storage):
    """A private copy, to look at. It needs no upkeep, and must not collect the original's blobs."""

    def __init__(self, folder: ReadOnlyFolder) -> None:
        super().__init__()
        self._folder = folder
        folder.open()
        self.engine, self.scratch = folder.engine, folder.scratch
        self.description = f"{folder.url}, which is read-only, as it stands now"

    def upkeep(self) -> None:
        pass

    _enforce_deadlines = upkeep

    def close(self) -> None:
        super().close()
        self._folder.close()

    def _changes(self) -> Iterator[Changes]:
        yield None
        self._closed.wait()


class PostgresStorage(Storage):
    """Any number of servers may share the database."""

    def __init__(self, folder: Path, url: str, blobs: str | None, features: Features) -> None:
        super().__init__()
        require("psycopg", "postgres", "storing a workspace in PostgreSQL")
        from covey.storage.postgres import PostgresDatabase

        self.scratch = folder.expanduser().resolve()
        self._database = database = PostgresDatabase(url)
        try:
            database.migrate()
            with explaining_disk_errors(self.scratch):
                self.scratch.mkdir(parents=True, exist_ok=True)
            blobs = blobs or database.transact(blob_home.recorded_location, writes=False)
            store = open_blob_store(blobs or str(self.scratch / "blobs"))
            database.transact(lambda tx: blob_home.settle_in(tx, store), writes=True)
        except BaseException:
            database.close()
            raise
        self.engine = Engine(database, store, features, self.scratch)
        self.description = f"{database}, with blobs in {store.location}"
        self._mark_folder()

    def _mark_folder(self) -> None:
        """A command that is run here opens the folder, and would seem to reach the database."""
        notice = self.scratch / SERVED
        with suppress(OSError):
            if (self.scratch / DATABASE).exists() and not (notice.exists() or (self.scratch / MOVED).exists()):
                log.warning(
                    "the runs in %s are not served; `covey move` takes them to a database that no server has used",
                    self.scratch,
                )
            notice.write_text(str(self._database))

    def _enforce_deadlines(self) -> None:
        self.engine.enforce_deadlines()

    def _changes(self) -> Iterator[Changes]:
        return self._database.changes(LISTENING_INTERVAL)


def open_storage(folder: Path, database: str | None, blobs: str | None, features: Features) -> Storage:
    """Create or migrate a workspace. Without `blobs` they go where they went before, or else into the folder."""
    if database is None:
        found = folder_at(folder, features, blobs)
        return ReadOnlyStorage(found) if isinstance(found, ReadOnlyFolder) else FolderStorage(found, blobs)
    return PostgresStorage(folder, database, blobs, features)
