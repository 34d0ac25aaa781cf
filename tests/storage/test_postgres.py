"""The database itself: its schema, its locks, its notices and its errors."""

import subprocess
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager, suppress
from functools import partial

import psycopg
import pytest
import sqlalchemy as sa

import covey
from covey.catalog import FEATURES
from covey.core import leases, metrics, runs
from covey.core.blobs import Stored
from covey.core.engine import SYSTEM, Engine
from covey.core.schema import metadata
from covey.maintenance.inventory import tables_of
from covey.pools.messages import NewTask
from covey.pools.ops import submit as submit_ops
from covey.storage import versions
from covey.storage.postgres import PostgresDatabase
from tests.support.services import free_port, require_service
from tests.support.waiting import eventually

SCHEMA = """
    SELECT concat_ws(' ', table_name, column_name, data_type, is_nullable, column_default)
    FROM information_schema.columns WHERE table_schema = 'public'
    UNION SELECT concat_ws(' ', conname, pg_get_constraintdef(oid))
    FROM pg_constraint WHERE connamespace = 'public'::regnamespace
    UNION SELECT indexdef FROM pg_indexes WHERE schemaname = 'public'
"""
HOLDER = leases.Holder("some-lease")


@pytest.fixture
def engine(postgres_url):
    with closing(PostgresDatabase(postgres_url)) as database:
        yield Engine(database, None, FEATURES)


@pytest.fixture
def threads():
    with ThreadPoolExecutor(16) as executor:
        yield executor


@contextmanager
def left_open(engine, threads, work):
    """A transaction that has done `work`, and keeps its locks until the block ends."""
    done, finished = threading.Event(), threading.Event()
    future = threads.submit(engine.transact, lambda tx: (work(tx), done.set(), finished.wait()))
    try:
        eventually(lambda: done.is_set() or (future.done() and future.result()))
        yield
    finally:
        finished.set()
        future.result()


def without_waiting(work):
    """Raises `Unavailable` if the work needs a lock that somebody has."""
    return lambda tx: (tx.execute("SET LOCAL lock_timeout = 1"), work(tx))[1]


def name_of(url):
    return url.rpartition("/")[2]


@pytest.mark.backends("folder")
def test_migrations_run_by_two_servers_at_once_give_the_declared_tables(postgres, blank_postgres_url, processes):
    source = "from covey.storage.postgres import PostgresDatabase; PostgresDatabase(sys.argv[1]).migrate()"
    servers = [processes.python(source, blank_postgres_url) for _ in range(2)]
    declared = postgres.create_database()
    tables_of(FEATURES)
    metadata.create_all(sa.create_engine(postgres.url(declared).replace(":", "+psycopg:", 1), poolclass=sa.NullPool))
    for server in servers:
        server.finish()
    migrated = {row for row in postgres.execute(SCHEMA, name_of(blank_postgres_url)) if "alembic" not in row[0]}
    assert migrated == set(postgres.execute(SCHEMA, declared))


def test_a_newer_format_and_another_programs_tables_are_refused(postgres, postgres_url, blank_postgres_url):
    postgres.execute("UPDATE alembic_version SET version_num = '9999'", name_of(postgres_url))
    with closing(PostgresDatabase(postgres_url)) as newer, pytest.raises(covey.Conflict, match="newer Covey"):
        newer.migrate()
    postgres.execute("CREATE TABLE tasks (chore text)", name_of(blank_postgres_url))
    with closing(PostgresDatabase(blank_postgres_url)) as foreign:
        with pytest.raises(covey.Invalid, match='in use for something else: relation "tasks" already exists'):
            foreign.migrate()
        assert foreign.transact(versions.stored_version, writes=False) is None


@pytest.mark.parametrize(
    ("url", "cause"),
    [
        ("postgresql://covey:hunter2@127.0.0.1:{port}/postgres", "password authentication failed"),
        ("postgresql://covey:{password}@127.0.0.1:{port}/absent", '"absent" does not exist'),
        ("postgresql://covey:hunter2@127.0.0.1:{free}/postgres", "Connection refused"),
        ("postgresql://covey:x@hunter2@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("postgresql://covey:hunter2%@127.0.0.1:{port}/postgres", "percent-encoded"),
        ("mysql://covey:hunter2@127.0.0.1:{port}/postgres", "looks like postgresql://"),
    ],
)
def test_a_wrong_url_gives_one_line_with_the_cause_and_without_the_password(postgres, url, cause):
    with pytest.raises(covey.Error, match=cause) as raised:
        PostgresDatabase(url.format(port=postgres.port, password=postgres.password, free=free_port())).migrate()
    assert not any(secret in str(raised.value) for secret in ("hunter2", postgres.password, "\n"))


def test_commits_are_synchronous_and_jit_is_off_whatever_the_database_prefers(postgres, postgres_url, engine):
    for setting in ("synchronous_commit = off", "jit = on"):
        postgres.execute(f"ALTER DATABASE {name_of(postgres_url)} SET {setting}")
    settings = engine.transact(
        lambda tx: tx.one("SELECT current_setting('synchronous_commit'), current_setting('jit')")
    )
    assert settings == ("on", "off")


def test_a_commit_is_heard_on_other_connections_and_a_rollback_is_not(engine):
    with closing(engine.database.changes(interval=30)) as changes:
        assert next(changes) is None
        with pytest.raises(ZeroDivisionError):
            engine.transact(lambda tx: (tx.wake("undone"), 1 / 0))
        engine.transact(lambda tx: tx.wake("it's %s \\ é"))
        assert next(changes) == {"it's %s \\ é"}


def test_both_sides_of_a_deadlock_take_effect_once(engine, threads):
    engine.transact(lambda tx: [runs.create(tx, name, "pool") for name in "ab"])
    meeting, tries = threading.Barrier(2), []

    def lock_in_order(names, tx):
        tries.append(names)
        runs.lock(tx, names[0])
        if tries.count(names) == 1:
            meeting.wait(60)
        runs.lock(tx, names[1])

    list(threads.map(lambda names: engine.transact(partial(lock_in_order, names)), ["ab", "ba"]))
    assert len(tries) > 2
    assert engine.transact(lambda tx: tx.column("SELECT revision FROM runs")) == [3, 3]


def test_a_long_operation_keeps_its_lease_from_ending_but_not_from_being_renewed(engine, threads):
    engine.execute(leases.renew, HOLDER, SYSTEM)
    with left_open(engine, threads, lambda tx: leases.require(tx, HOLDER.lease)):
        engine.transact(without_waiting(lambda tx: leases.renew.function(tx, HOLDER)))
        with pytest.raises(covey.Unavailable, match="lock timeout"):
            engine.transact(without_waiting(lambda tx: leases.end(tx, HOLDER.lease, None)))


@pytest.mark.parametrize("lock", [lambda tx: runs.create(tx, "a", "pool"), lambda tx: runs.lock_all(tx, [1])])
def test_a_report_does_not_wait_for_its_run_since_its_task_is_locked_already(engine, threads, lock):
    run = engine.transact(lambda tx: runs.create(tx, "a", "pool"))
    with left_open(engine, threads, lock):
        engine.transact(without_waiting(lambda tx: metrics.record(tx, run.id, "1", [metrics.Report({"loss": 1})])))


def test_a_pool_that_is_deleted_during_a_submission_leaves_no_task(engine, threads, postgres):
    request = submit_ops.Submit("a", [NewTask("0" * 32, Stored(b""), "{}")])
    engine.transact(lambda tx: runs.create(tx, "a", "pool"))
    with left_open(engine, threads, lambda tx: submit_ops.submit.function(tx, request)):
        deleting = threads.submit(engine.execute, runs.delete, runs.Named("a"), SYSTEM)
        eventually(lambda: postgres.execute("SELECT 1 FROM pg_stat_activity WHERE wait_event_type = 'Lock'"))
    deleting.result(timeout=60)
    assert engine.transact(lambda tx: tx.scalar("SELECT count(*) FROM tasks")) == 0


def test_writes_that_wait_for_a_lock_do_not_hold_up_reads(engine, threads, postgres):
    waiting = "SELECT count(*) FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
    engine.transact(lambda tx: runs.create(tx, "a", "pool"))
    with left_open(engine, threads, lambda tx: runs.lock(tx, "a")):
        for _ in range(12):
            threads.submit(engine.transact, lambda tx: runs.lock(tx, "a"))
        eventually(lambda: postgres.execute(waiting) == [(7,)])
        assert threads.submit(engine.execute, runs.status, runs.Named("a"), SYSTEM).result(timeout=60).name == "a"
    threads.shutdown()


def test_an_old_postgresql_is_named_before_anything_is_created(blank_postgres_url, monkeypatch):
    monkeypatch.setattr(psycopg.ConnectionInfo, "server_version", 120_022)
    with pytest.raises(covey.Invalid, match="is PostgreSQL 12, and Covey needs 13"):
        PostgresDatabase(blank_postgres_url).migrate()


@pytest.mark.slow
@pytest.mark.parametrize("round_robin", [0, 1])
def test_a_pooler_is_accepted_only_in_session_mode(postgres, postgres_url, round_robin):
    port, target = free_port(), f"host=127.0.0.1 port={postgres.port} dbname={postgres_url.rpartition('/')[2]}"
    (settings := postgres.folder / "pgbouncer.ini").write_text(
        "[databases]\n"
        + "".join(
            f"{mode} = {target} user=covey password={postgres.password} pool_mode={mode}\n"
            for mode in ("session", "transaction")
        )
        + f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {port}\nunix_socket_dir =\nauth_type = any\n"
        + f"server_round_robin = {round_robin}\n"
    )

    def start(mode):
        database = PostgresDatabase(f"postgresql://covey@127.0.0.1:{port}/{mode}")
        with closing(database), suppress(covey.Unavailable):
            database.migrate()
            return True

    with subprocess.Popen([require_service("pgbouncer"), "-q", settings], **postgres._as_owner) as pooler:
        try:
            eventually(lambda: start("session"))
            for _ in range(3):
                with pytest.raises(covey.Invalid, match=r"transaction mode.*pool_mode = session"):
                    start("transaction")
        finally:
            pooler.kill()
