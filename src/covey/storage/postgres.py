"""The database of servers that share a workspace: PostgreSQL, through a small pool of connections."""

import random
import threading
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any, TypeVar

import psycopg
from psycopg import errors, sql
from psycopg.conninfo import conninfo_to_dict
from psycopg.pq import TransactionStatus

from covey.core.loops import back_off
from covey.core.operations import Database, Transaction
from covey.errors import Invalid, Unavailable
from covey.storage import versions
from covey.storage.postgres_sql import ADAPTERS, Connection, PostgresTransaction

T = TypeVar("T")

WRITERS, READERS = 8, 4  # connections; apart, so that writes which wait for a lock cannot hold up reads
OLDEST = 13
TRIES = 8
CHANNEL = "covey"
MIGRATION_LOCK = int.from_bytes(b"covey")

# The URL may override these. They make a network that has gone silent an error within about 15 s.
_CONNECTION_DEFAULTS = {
    "application_name": "covey",
    "connect_timeout": 3,
    "keepalives_idle": 5,
    "keepalives_interval": 3,
    "keepalives_count": 3,
    "tcp_user_timeout": 15_000,
    "target_session_attrs": "read-write",
}

_SESSION_SETTINGS = """
    -- The planner overrates a filter's cost, and would spend seconds compiling it.
    SET jit = off;
    -- A pool grows from nothing to a million rows before its statistics say so, and a plan made for the empty table
    -- would be kept. Every statement is written for an index: where one gives its order, for that one.
    SET enable_sort = off;
    SET enable_incremental_sort = off;
    SET enable_seqscan = off;
    SET enable_bitmapscan = off;
    -- A server that is paused or cut off in the middle of a transaction must not keep its locks.
    SET idle_in_transaction_session_timeout = '20s';
    SET lock_timeout = '60s';
    SET statement_timeout = 0;
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') = 'off';
    -- Large replies and parts of submissions are compressed under a run's lock, and the default method is slow.
    SELECT set_config(name, 'lz4', false) FROM pg_settings
    WHERE name = 'default_toast_compression' AND 'lz4' = ANY(enumvals);
    -- Only a superuser may have deadlocks found sooner than the usual second.
    SELECT set_config('deadlock_timeout', '100ms', false) WHERE current_setting('is_superuser') = 'on'
"""

_CLOCK = "SELECT date_part('epoch', clock_timestamp())"
_BEGIN_WRITING = f"BEGIN ISOLATION LEVEL READ COMMITTED; {_CLOCK}"
_BEGIN_READING = f"BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; {_CLOCK}"

# A broken constraint counts, because operations look before they write: what they saw has just been changed.
_LOST_A_RACE = (
    errors.DeadlockDetected,
    errors.SerializationFailure,
    errors.UniqueViolation,
    errors.ForeignKeyViolation,
)


class PostgresDatabase(Database):
    """Not for use across a fork. `clock` stands in for the database's own, in tests."""

    def __init__(self, url: str, clock: Callable[[], float] | None = None) -> None:
        self._parameters: dict[str, Any] = {**_CONNECTION_DEFAULTS, **_parse(url), "client_encoding": "UTF8"}
        self._clock = clock
        self._idle: list[Connection] = []
        self._writers, self._readers = threading.Semaphore(WRITERS), threading.Semaphore(READERS)

    def __str__(self) -> str:
        """Which database this is, without the password."""
        host, port, name = (self._parameters.get(key, "") for key in ("host", "port", "dbname"))
        return f"postgresql://{host}{port and ':'}{port}/{name}"

    def transact(self, work: Callable[[Transaction], T], *, writes: bool) -> T:
        with self._explaining_errors():
            for pause in islice(back_off(0.002, 1.0), TRIES - 1):
                try:
                    return self._try(work, writes)
                except _LOST_A_RACE:
                    time.sleep(random.uniform(0, pause))
            return self._try(work, writes)

    def migrate(self) -> None:
        """Create or upgrade the tables, wholly or not at all. Of several servers, the first does it."""
        with self._explaining_errors():
            self._require_fit()
        if versions.needs_upgrade(self.transact(versions.stored_version, writes=False), self):
            with self._explaining_errors():
                self._upgrade()

    def changes(self, interval: float) -> Iterator[set[str] | None]:
        """None once it listens, and from then on the runs that changed: at least every `interval`, so perhaps none."""
        with self._explaining_errors(), self._connect() as connection:
            connection.execute(f"LISTEN {CHANNEL}")
            yield None
            while True:
                yield {notice.payload for notice in connection.notifies(timeout=interval, stop_after=1)}

    def close(self) -> None:
        while connection := self._take_idle():
            connection.close()

    def _try(self, work: Callable[[Transaction], T], writes: bool) -> T:
        with self._writers if writes else self._readers:
            connection, clock = self._begin(_BEGIN_WRITING if writes else _BEGIN_READING)
            try:
                tx = PostgresTransaction(connection, self._clock or clock)
                result = work(tx)
                connection.execute(_commit_and_wake(tx.woken), prepare=False)
                return result
            except errors.ReadOnlySqlTransaction:
                connection.close()  # it has become a standby, and a new connection may find the primary
                raise
            finally:
                self._give_back(connection)

    def _begin(self, statement: str) -> tuple[Connection, Callable[[], float]]:
        """A connection with an open transaction, and the database's clock, which is read in the same round trip."""
        while True:
            pooled = self._take_idle()
            connection = pooled or self._open_session()
            try:
                cursor = connection.execute(statement, prepare=False)
            except psycopg.Error:
                connection.close()
                if pooled is None:  # a pooled one may merely date from before a restart
                    raise
            else:
                cursor.nextset()
                offset = cursor.fetchall()[0][0] - time.monotonic()
                return connection, lambda: offset + time.monotonic()  # noqa: B023

    def _take_idle(self) -> Connection | None:
        try:
            return self._idle.pop()
        except IndexError:
            return None

    def _give_back(self, connection: Connection) -> None:
        if connection.pgconn.transaction_status in (TransactionStatus.INTRANS, TransactionStatus.INERROR):
            # Every waiting call ends in a rollback, and psycopg's own would drop all prepared statements.
            connection.pgconn.exec_(b"ROLLBACK")
        if connection.pgconn.transaction_status == TransactionStatus.IDLE:
            self._idle.append(connection)
        else:
            connection.close()

    def _connect(self, **options: Any) -> Connection:
        return psycopg.connect(**{"autocommit": True, **options, **self._parameters})

    def _open_session(self) -> Connection:
        connection = self._connect(context=ADAPTERS, cursor_factory=psycopg.RawCursor, prepare_threshold=1)
        connection.prepared_max = 512
        if (encoding := connection.info.parameter_status("server_encoding")) not in ("UTF8", "SQL_ASCII"):
            connection.close()
            raise Invalid(f"{self} has the encoding {encoding}; create it with ENCODING 'UTF8'")
        connection.execute(_SESSION_SETTINGS, prepare=False)
        return connection

    def _require_fit(self) -> None:
        with self._connect(prepare_threshold=None) as connection:
            if (version := connection.info.server_version // 10_000) < OLDEST:
                raise Invalid(
                    f"{self} is PostgreSQL {version}, and Covey needs {OLDEST} or later. "
                    "Upgrade it, or leave out --database to serve a folder"
                )
            if _process_behind(connection) == connection.info.backend_pid:  # a pooler makes up an id of its own
                return
            with self._connect(prepare_threshold=None) as other:
                first, second = ({_process_behind(each) for _ in range(8)} for each in (connection, other))
        if first & second or len(first | second) > 2:
            raise Invalid(
                f"{self} is behind a pooler in transaction mode, where Covey's session settings and LISTEN do not "
                "work. Connect to PostgreSQL itself, or give this database `pool_mode = session` in PgBouncer"
            )

    def _upgrade(self) -> None:
        import sqlalchemy as sa
        from sqlalchemy.dialects.postgresql.base import PGTypeCompiler

        class Types(PGTypeCompiler):
            def visit_TEXT(self, type_: object, **options: Any) -> str:
                return 'TEXT COLLATE "C"'  # sorts as SQLite does, whatever the database's locale

        engine = sa.create_engine(
            "postgresql+psycopg://",
            creator=lambda: self._connect(autocommit=False),
            poolclass=sa.NullPool,
            isolation_level="READ COMMITTED",
        )
        engine.dialect.type_compiler_instance = Types(engine.dialect)
        try:
            with engine.begin() as connection:
                connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({MIGRATION_LOCK})")
                versions.upgrade(connection)
        except sa.exc.DBAPIError as error:
            if isinstance(error.orig, errors.DuplicateTable):
                raise Invalid(f"{self} is in use for something else: {_first_line(error.orig)}") from None
            if isinstance(error.orig, errors.InsufficientPrivilege):
                raise Unavailable(
                    f"cannot make Covey's tables in {self}: {_first_line(error.orig)}. The role must own them and "
                    "be allowed to create more, as after ALTER DATABASE name OWNER TO role"
                ) from None
            raise (error.orig or error) from None

    @contextmanager
    def _explaining_errors(self) -> Iterator[None]:
        try:
            yield
        except psycopg.Error as error:
            cause = _first_line(error)
            if isinstance(error, errors.DiskFull):
                raise Unavailable(f"the disk of {self} is full; nothing stored is lost, so free some space") from None
            if isinstance(error, psycopg.DataError) or (error.sqlstate or "").startswith("54"):  # past a limit
                raise Invalid(f"the database cannot take this request: {cause}") from None
            if isinstance(error, _OUT_OF_SERVICE):
                raise Unavailable(f"cannot use {self}: {cause}") from None
            raise


_OUT_OF_SERVICE = (
    psycopg.OperationalError,
    errors.IdleInTransactionSessionTimeout,
    errors.InsufficientPrivilege,
    errors.ReadOnlySqlTransaction,
)


def _parse(url: str) -> dict[str, Any]:
    try:
        parameters = conninfo_to_dict(url) if url.startswith(("postgresql://", "postgres://")) else None
    except (psycopg.Error, UnicodeError):  # its message would quote the URL
        parameters = None
    # An unescaped @ or / in a password makes its rest part of another field, which messages would then show.
    if parameters is None or any("@" in str(parameters.get(key)) for key in ("host", "port", "dbname")):
        raise Invalid(
            "a database's URL looks like postgresql://user:password@host:5432/name, "
            "with any @, /, ? or % in the password percent-encoded"
        )
    return parameters


def _process_behind(connection: Connection) -> int:
    return int(connection.execute("SELECT pg_backend_pid()").fetchall()[0][0])


def _commit_and_wake(runs: Collection[str]) -> sql.Composed:
    notices = [sql.SQL("NOTIFY {}, {}").format(sql.Identifier(CHANNEL), run) for run in runs]
    return sql.SQL("; ").join([*notices, sql.SQL("COMMIT")])


def _first_line(error: BaseException) -> str:
    return " ".join(str(error).partition("\n")[0].split())
