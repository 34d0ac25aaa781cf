"""The database of a folder workspace: SQLite in WAL mode, with synced commits and writers that take turns."""

import fcntl
import itertools
import os
import re
import shutil
import sqlite3
import threading
import time
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import closing, suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from covey.core.forks import ForkAware
from covey.core.operations import Database, Transaction, id_among
from covey.errors import Invalid, Unavailable
from covey.storage.disk import Displaced, HeldFile, disk_error, try_lock
from covey.storage.versions import brand_anew

T = TypeVar("T")

OLDEST = (3, 35)  # the first with RETURNING
READERS = 4
ROWS_PER_INSERT = 200
MOST_OWN_COLUMNS = 4
BUSY_SECONDS = 60.0  # a writer that is paused mid-transaction holds up the others; this long, and they say so
TURN_SECONDS = 2.0  # the turnstile only keeps things fair, so a process that is paused in it is passed by
WAL_BYTES = 4 << 20  # a longer log is due for a checkpoint, and is then cut back to this
SPARE_PAGES = 256  # so many free pages, or a twentieth of the file, are kept for the next writes
SHRINK_SECONDS = 0.05  # the longest that giving pages back holds up other writers

# The writer does its own waiting and checkpoints, has room for all the pages that a large submission touches, and does
# not write zeros over the pages that it frees.
_WRITER = f"""PRAGMA busy_timeout = 0; PRAGMA wal_autocheckpoint = 0; PRAGMA journal_size_limit = {WAL_BYTES};
              PRAGMA cache_size = -32000; PRAGMA secure_delete = FAST"""
_READER = "PRAGMA query_only = ON"
_LIST_PARAMETER = re.compile(r"\bIN :(\w+)")
_ROW_LOCK = re.compile(r"\s+FOR (NO KEY |KEY )?(UPDATE|SHARE)( OF \w+)?( SKIP LOCKED)?")
_DISK_FAULTS = (sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR, sqlite3.SQLITE_CANTOPEN, sqlite3.SQLITE_READONLY)


@lru_cache(maxsize=1024)
def _translate(sql: str, within: str = r"IN (SELECT value FROM json_each(:\1))") -> tuple[str, list[str]]:
    return _ROW_LOCK.sub("", _LIST_PARAMETER.sub(within, sql)), _LIST_PARAMETER.findall(sql)


def _is_one_id(items: object) -> bool:
    return type(items) is list and len(items) == 1 and type(items[0]) is int and 0 <= items[0] < 2**63


class _Connection(sqlite3.Connection):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        self.own_values: list[dict[int, Any]] = [{} for _ in range(MOST_OWN_COLUMNS)]  # during `update_many`
        for place, by_row in enumerate(self.own_values):
            self.create_function(f"own_value_{place}", 1, by_row.get)


class _Transaction(Transaction):
    dialect = "sqlite"

    def __init__(self, connection: _Connection, clock: Callable[[], float]) -> None:
        super().__init__(clock)
        self._connection = connection

    def cursor(self, sql: str, parameters: Mapping[str, Any]) -> sqlite3.Cursor:
        statement, lists = _translate(sql)
        if len(lists) == 1 and _is_one_id(ids := parameters[lists[0]]):  # which needs no temporary table
            statement, parameters = _translate(sql, r"IN (:\1)")[0], {**parameters, lists[0]: ids[0]}
        elif lists:
            parameters = {**parameters, **{name: msgspec.json.encode(parameters[name]).decode() for name in lists}}
        return self._connection.execute(statement, parameters)

    def interrupt(self) -> None:
        self._connection.interrupt()

    def execute_many(self, sql: str, rows: Iterable[Mapping[str, Any]]) -> None:
        self._connection.executemany(_translate(sql)[0], rows)

    def insert_many(
        self, table: str, shared: Mapping[str, Any], columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
    ) -> None:
        # Many rows to a statement, so that the shared values are bound, and the id counter written, once for all.
        head = f"INSERT INTO {table} ({', '.join([*shared, *columns])}) SELECT {'?, ' * len(shared)}* FROM"
        row = f"({', '.join('?' * len(columns))})"
        for start in range(0, len(rows), ROWS_PER_INSERT):
            some = rows[start : start + ROWS_PER_INSERT]
            values = [*shared.values(), *itertools.chain.from_iterable(some)]
            self._connection.execute(f"{head} (VALUES {', '.join([row] * len(some))})", values)

    def _update_several(
        self,
        table: str,
        columns: Mapping[str, str],
        values: Mapping[int, tuple[Any, ...]],
        changes: str,
        parameters: Mapping[str, Any],
    ) -> None:
        # One statement that asks for each row's values costs half as much as one for each row, or a join with them.
        own = ", ".join(f"{column} = own_value_{place}(id)" for place, column in enumerate(columns))
        among, ids = id_among(list(values))
        try:
            for by_row, column in zip(self._connection.own_values, zip(*values.values(), strict=True), strict=False):
                by_row.update(zip(values, column, strict=True))
            self.execute(f"UPDATE {table} SET {own}, {changes} WHERE {among}", **ids, **parameters)
        finally:
            for by_row in self._connection.own_values:
                by_row.clear()


class _Seat:
    """A connection that one thread uses at a time."""

    def __init__(self) -> None:
        self.lock = threading.Lock()
        self.connection: _Connection | None = None


class SQLiteDatabase(Database, ForkAware):
    def __init__(
        self, path: Path, wake: Callable[[Collection[str]], None], clock: Callable[[], float] = time.time
    ) -> None:
        self.path = path
        self._wake = wake
        self._clock = clock
        self._writer = _Seat()
        self._readers = [_Seat() for _ in range(READERS)]
        self._checkpointer = _Seat()  # used under the writer's lock
        self._seats = [self._writer, self._checkpointer, *self._readers]
        self._turnstile: int | None = None
        self._file, self._wal = HeldFile(path), HeldFile(path.with_name(f"{path.name}-wal"))
        self._brand: int | None = None
        self._verified: tuple[int, int] | None = None  # how the file stood when it last had that brand
        self._may_rebuild = True
        self._spare: int | None = None  # the free pages at the last look
        self.watch_forks()

    def transact(self, work: Callable[[Transaction], T], *, writes: bool) -> T:
        seat = self._writer if writes else self._free_reader()
        with seat.lock:
            try:
                self.require_in_place()
                self._refuse_if_overwritten()
                connection = seat.connection = seat.connection or self._connect(writes)
                tx = _Transaction(connection, self._clock)
                try:
                    if writes:
                        self._begin_writing(connection)
                    else:
                        connection.execute("BEGIN")
                    result = work(tx)
                    connection.commit()
                except BaseException:
                    connection.rollback()
                    raise
                self._wal.size()  # a commit to a log that has lost its name would be found by nobody
            except sqlite3.DatabaseError as error:
                raise explain(error, self.path) from None
        if tx.woken:
            self._wake(tx.woken)
        return result

    def _free_reader(self) -> _Seat:
        """Whichever is free first, since any one of them may be busy for long."""
        while (seat := next((each for each in self._readers if not each.lock.locked()), None)) is None:
            time.sleep(0.001)
        return seat

    def require_in_place(self) -> None:
        """SQLite would go on using a file that was deleted, moved or replaced."""
        self._file.size()

    def _refuse_if_overwritten(self) -> None:
        """`cp` keeps the file and changes its bytes, to which SQLite would go on adding the old file's log."""
        if (changed := self._file.changed) == self._verified or (brand := _brand_of(self.path)) is None:
            return
        if self._brand not in (None, brand):
            raise Displaced(
                f"{self.path} was overwritten while it was in use, so nothing more is stored. Stop all that had it "
                f"open, delete it with {self._wal.path.name} and {self.path.name}-shm, and copy it again"
            )
        self._brand, self._verified = brand, changed

    def shrink(self, *, at_once: bool) -> bool:
        spare, pages, page_size, is_incremental = self.transact(_measure, writes=False)
        # Shrinking moves the newest pages to the front, which is wasted on a queue that is being drained.
        is_due, self._spare = at_once or self._spare is None or spare <= self._spare, spare
        is_shrinking = is_due and bool(is_incremental) and spare > max(SPARE_PAGES, pages // 20)
        if is_shrinking:
            self.transact(_give_back_pages, writes=True)
        elif not is_incremental and spare > max(SPARE_PAGES, pages // 4):
            self._rebuild((pages - spare) * page_size)
        # The file is cut by a checkpoint, and the log by the commit after that, which an idle workspace would lack.
        if self._file.size() > self.transact(_measure, writes=False)[1] * page_size:
            self.transact(lambda tx: self._checkpoint(), writes=True)
        if HeldFile(self._wal.path).size() > WAL_BYTES:
            self.transact(_write_a_page, writes=True)
        return is_shrinking

    def close(self) -> None:
        self.before_fork()
        self._file.forget()
        self._brand = self._verified = None
        self.after_fork_in_parent()

    def before_fork(self) -> None:
        # SQLite tracks its file locks per process. A child that inherited a connection would believe it holds them,
        # even through a new connection, so none may be open during the fork.
        for seat in self._seats:
            seat.lock.acquire()
            if seat.connection is not None:
                seat.connection.close()
                seat.connection = None
        self._wal.forget()  # the last connection to close deletes it
        if self._turnstile is not None:
            os.close(self._turnstile)
            self._turnstile = None

    def after_fork_in_parent(self) -> None:
        for seat in self._seats:
            seat.lock.release()

    after_fork_in_child = after_fork_in_parent

    def _connect(self, writes: bool) -> _Connection:
        connection = sqlite3.connect(
            f"{self.path.as_uri()}?mode=rw",
            uri=True,
            timeout=BUSY_SECONDS,
            isolation_level=None,
            check_same_thread=False,
            cached_statements=256,
            factory=_Connection,
        )
        connection.executescript("PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA foreign_keys = ON")
        connection.executescript(_WRITER if writes else _READER)
        return connection

    def _begin_writing(self, connection: sqlite3.Connection) -> None:
        self._begin_in_turn(connection)
        if self._wal.size() > WAL_BYTES:
            self._checkpoint()
            connection.rollback()  # only a transaction that begins after the checkpoint starts the log afresh
            self._begin_in_turn(connection)

    def _checkpoint(self) -> None:
        """Copy the log into the database, on a second connection, while the first holds the write lock.

        Before 3.51.3, SQLite can lose a commit that starts the log afresh just as a checkpoint begins: the WAL-reset
        bug of sqlite.org/wal.html. Under the write lock there is no such commit. SQLite's automatic checkpoints take no
        write lock, and its other modes go on if they cannot get it, so neither is used. The checkpoint on closing is
        safe, since it takes place only if no other connection is open.
        """
        with suppress(sqlite3.OperationalError):  # on a full disk, a write that fits in the log must still go through
            self._checkpointer.connection = self._checkpointer.connection or self._connect(writes=False)
            self._checkpointer.connection.execute("PRAGMA wal_checkpoint(PASSIVE)").fetchall()

    def _rebuild(self, size: int) -> None:
        """Only a rebuilding, during which writers wait, lets a file from an older Covey shrink page by page."""
        with self._writer.lock, suppress(sqlite3.OperationalError):
            if self._may_rebuild and shutil.disk_usage(self.path.parent).free > 3 * size:
                self._may_rebuild = False  # if it fails, another process may have more luck
                with closing(self._connect(writes=True)) as connection:
                    connection.executescript("PRAGMA busy_timeout = 5000; PRAGMA auto_vacuum = INCREMENTAL; VACUUM")

    def _begin_in_turn(self, connection: sqlite3.Connection) -> None:
        """Take the write lock fairly.

        SQLite's own busy handler backs off further the longer it waits, so a busy writer can starve the others. Here
        the next writer stands in a turnstile, which the one that has just committed must pass to write again.
        """
        if self._turnstile is None:
            self._turnstile = os.open(self.path.parent, os.O_RDONLY)
        started = time.monotonic()
        try:
            while not try_lock(self._turnstile) and time.monotonic() < started + TURN_SECONDS:
                time.sleep(0.004)
            started = time.monotonic()
            while True:
                try:
                    connection.execute("BEGIN IMMEDIATE")
                    return
                except sqlite3.OperationalError as error:
                    waited = time.monotonic() - started
                    if error.sqlite_errorcode & 0xFF != sqlite3.SQLITE_BUSY or waited > BUSY_SECONDS:
                        raise
                    time.sleep(min(0.0001 + waited / 20, 0.01))
        finally:
            fcntl.flock(self._turnstile, fcntl.LOCK_UN)


def _brand_of(path: Path) -> int | None:
    """What the file itself says, without its log; None in the middle of a checkpoint.

    SQLite reads it, since closing a descriptor of our own would drop all of this process's locks on the file.
    """
    uri = f"{path.as_uri()}?mode=ro&immutable=1"
    with suppress(sqlite3.DatabaseError), closing(sqlite3.connect(uri, uri=True)) as file:
        return int(file.execute("PRAGMA application_id").fetchone()[0])
    return None


def _measure(tx: Transaction) -> list[int]:
    return [tx.scalar(f"PRAGMA {name}") for name in ("freelist_count", "page_count", "page_size", "auto_vacuum")]


def _give_back_pages(tx: Transaction) -> None:
    until = time.monotonic() + SHRINK_SECONDS
    for _ in range(tx.scalar("PRAGMA freelist_count")):
        tx.tuples("PRAGMA incremental_vacuum(1)")  # Python 3.11 would end it after one page, whatever the number
        if time.monotonic() > until:
            return


def _write_a_page(tx: Transaction) -> None:
    tx.execute(f"PRAGMA user_version = {tx.scalar('PRAGMA user_version')}")


def require_sqlite() -> None:
    if sqlite3.sqlite_version_info < OLDEST:
        raise Invalid(
            f"this Python has SQLite {sqlite3.sqlite_version}, and folders and backups need {OLDEST[0]}.{OLDEST[1]} or "
            "later. Use a Python from conda or uv, which bring their own, or connect to a `covey serve` elsewhere"
        )


def copy_database(source: str, target: Path) -> None:
    """Copy the database with that URI as it stands at one moment, without its free pages."""
    with closing(sqlite3.connect(source, uri=True, timeout=BUSY_SECONDS)) as original:
        original.execute("VACUUM INTO ?", [target.absolute().as_uri()])
    with closing(sqlite3.connect(target)) as copy:
        brand_anew(copy)
        copy.execute("PRAGMA journal_mode = WAL")


def explain(error: sqlite3.DatabaseError, path: Path) -> Exception:
    """The error to raise for one of SQLite's: Covey's own where the user can act on it."""
    code = getattr(error, "sqlite_errorcode", 0) & 0xFF
    if code in _DISK_FAULTS:
        return disk_error(path.parent, error)
    if code == sqlite3.SQLITE_BUSY:
        return Unavailable(f"another process has been writing to {path} for {BUSY_SECONDS:.0f} s; is it paused?")
    if code in (sqlite3.SQLITE_CORRUPT, sqlite3.SQLITE_NOTADB):
        return Invalid(f"{path} is damaged, or is not a Covey database: {error}")
    return error
