"""The files of a folder's database: that they are still there, that they shrink, and who makes checkpoints."""

import errno
import os
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
from contextlib import closing

import psutil
import pytest

import covey
from covey.maintenance.backup import back_up
from covey.maintenance.doctor import diagnose
from covey.storage import sqlite, versions
from tests.support.waiting import eventually


@pytest.fixture
def local(folder):
    with covey.connect(folder) as workspace:
        yield workspace


@pytest.fixture
def served(server):
    with covey.connect(server.url, token=server.token) as workspace:
        yield workspace


def bulk():
    return (os.urandom(30_000) for _ in range(300))


def replace(folder):
    shutil.copytree(folder, folder.with_name("copy"), ignore=shutil.ignore_patterns("all.*", "upkeep"))
    folder.rename(folder.with_name("old"))
    folder.with_name("copy").rename(folder)


def overwrite(folder):
    sqlite.copy_database((folder / "covey.db").as_uri(), backup := folder.with_name("backup.db"))
    subprocess.run(["cp", backup, folder / "covey.db"], check=True)


DISPLACEMENTS = {
    "overwritten": overwrite,
    "deleted": shutil.rmtree,
    "moved": lambda folder: folder.rename(folder.with_name("elsewhere")),
    "replaced": replace,
    "database deleted": lambda folder: (folder / "covey.db").unlink(),
    "log deleted": lambda folder: (folder / "covey.db-wal").unlink(),
}


@pytest.mark.parametrize("how", DISPLACEMENTS)
def test_no_result_is_acknowledged_once_the_files_are_not_in_place(local, folder, how):
    pool = local.pool("tasks")
    pool.submit([1, 2])
    with pytest.raises(covey.Conflict, match=f"{how.split()[-1]}.* while it was in use"):
        pool.work(lambda _: DISPLACEMENTS[how](folder))
    with pytest.raises(covey.Conflict, match="while it was in use"):
        pool.submit([3])
    assert folder.exists() == (how not in ("deleted", "moved"))


@pytest.mark.filterwarnings("error::pytest.PytestUnhandledThreadExceptionWarning")
def test_an_error_in_handing_back_hides_no_ctrl_c(local, folder):
    def be_interrupted(number):
        if number == 20:  # by now it takes them in batches, which a timer hands back
            replace(folder)
            eventually(lambda: not any(isinstance(each, threading.Timer) for each in threading.enumerate()))
            raise KeyboardInterrupt

    pool = local.pool("tasks")
    pool.submit(range(40))
    with pytest.raises(KeyboardInterrupt):
        pool.work(be_interrupted)


def test_a_worker_whose_files_are_not_in_place_ends_all_of_its_processes(local, folder, tmp_path):
    def hang(place):
        (tmp_path / f"{os.getpid()}.pid").touch()
        if place == "last":
            eventually(lambda: len(list(tmp_path.glob("*.pid"))) == 2)
            replace(folder)
        signal.pause()

    pool = local.pool("tasks")
    pool.submit(["first", "last"])
    with pytest.raises(covey.Conflict, match="while it was in use"):
        pool.work(hang, processes=2)
    assert [psutil.pid_exists(int(file.stem)) for file in tmp_path.glob("*.pid")] == [False, False]


def test_looking_at_the_file_keeps_the_lock_that_protects_its_log(local, folder):
    local.pool("tasks").submit([1])
    (folder / "covey.db").touch()
    local.pool("tasks").submit([2])
    reader = "import sqlite3; c = sqlite3.connect('covey.db'); c.execute('SELECT 1 FROM runs').fetchall(); c.close()"
    subprocess.run([sys.executable, "-c", reader], cwd=folder, check=True)  # the last to close deletes the log
    assert (folder / "covey.db-wal").exists()


def test_a_server_whose_folder_was_moved_refuses_until_it_is_back(server, served):
    pool = served.pool("tasks")
    pool.submit([1])
    served._session.backend.persistence = 0
    away = server.workspace.rename(server.workspace.with_name("away"))
    with pytest.raises(covey.Unavailable, match="moved while it was in use"):
        pool.submit([2])
    assert any(each.level == "problem" and "moved" in each.text for each in diagnose(served._session.backend))
    away.rename(server.workspace)
    assert pool.submit([1, 2]).new == 1


def test_every_checkpoint_is_made_while_nobody_can_write(local, folder, monkeypatch):
    connect, could_write = sqlite.SQLiteDatabase._connect, []

    def try_to_write(statement):
        if "wal_checkpoint" in statement:
            with closing(sqlite3.connect(folder / "covey.db", timeout=0)) as other:
                try:
                    could_write.append(bool(other.execute("BEGIN IMMEDIATE")))
                except sqlite3.OperationalError:
                    could_write.append(False)

    def connect_traced(database, writes):
        connection = connect(database, writes)
        connection.set_trace_callback(try_to_write)
        return connection

    monkeypatch.setattr(sqlite.SQLiteDatabase, "_connect", connect_traced)
    for definition in bulk():
        local.pool("tasks").submit([definition])
        assert (folder / "covey.db-wal").stat().st_size < 1.5 * sqlite.WAL_BYTES
    assert set(could_write) == {False}
    assert local._session.backend.engine.transact(lambda tx: tx.scalar("PRAGMA wal_autocheckpoint")) == 0


@pytest.mark.parametrize("created", ["now", "by an older Covey"])
def test_the_database_and_its_log_shrink_after_a_deletion(local, folder, created):
    if created != "now":
        folder.mkdir()
        versions.upgrade_sqlite(folder / "covey.db")
    for round in range(2):
        local.pool("deleted").submit(bulk())
        local.pool("kept").submit([round])
        local.pool("deleted").delete()
        assert (folder / "covey.db").stat().st_size < 2 << 20
        assert (folder / "covey.db-wal").stat().st_size <= sqlite.WAL_BYTES
    assert [task.definition for task in local.pool("kept").tasks()] == [0, 1]
    assert local._session.backend.engine.transact(lambda tx: tx.scalar("PRAGMA auto_vacuum")) == 2


def test_the_upkeep_shrinks_no_file_while_its_rows_are_still_going(tmp_path):
    with closing(sqlite3.connect(tmp_path / "queue.db")) as file:
        file.executescript("PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL; CREATE TABLE items (data)")
    with closing(sqlite.SQLiteDatabase(tmp_path / "queue.db", lambda runs: None)) as database:
        database.transact(lambda tx: tx.insert_many("items", {}, ["data"], [*zip(bulk())]), writes=True)
        assert not database.shrink(at_once=False)
        for last in (100, 200):
            database.transact(lambda tx, last=last: tx.execute(f"DELETE FROM items WHERE rowid <= {last}"), writes=True)
            assert not database.shrink(at_once=False)
        assert database.shrink(at_once=False)


@pytest.mark.slow
def test_a_server_shrinks_its_database(server, served):
    served.pool("tasks").submit(bulk())
    served.pool("tasks").remove()
    eventually(lambda: sum(path.stat().st_size for path in server.workspace.glob("covey.db*")) < 6 << 20)


def test_a_backup_has_no_free_pages(local, tmp_path, monkeypatch):
    monkeypatch.setattr(sqlite, "SPARE_PAGES", 10**9)
    local.pool("tasks").submit(bulk())
    local.pool("tasks").delete()
    assert back_up(local._session.backend, tmp_path / "copy").size < 1 << 20


def test_an_old_sqlite_is_named_before_anything_is_created(local, folder, monkeypatch):
    monkeypatch.setattr(sqlite3, "sqlite_version_info", (3, 34, 1))
    with pytest.raises(covey.Invalid, match=r"need 3\.35 or later.*conda"):
        local.pool("tasks").submit([1])
    assert not folder.exists()


@pytest.mark.parametrize(("call", "lack"), [("link", "hard links"), ("mkfifo", "named pipes")])
def test_a_file_system_that_lacks_something_is_named(local, monkeypatch, call, lack):
    def refuse(*arguments, **options):
        raise OSError(errno.EPERM, "Operation not permitted")  # as exFAT does

    monkeypatch.setattr(os, call, refuse)
    with pytest.raises(covey.Invalid, match=rf"the file system of .* \(.+\) has no {lack}.*local disk"):
        local.pool("tasks").submit([1])


@pytest.mark.parametrize("places", [[1], [0, 1, 2], [2, 1, 0], [0, 3, 2], [0, 2, 3]])
def test_each_row_of_an_update_gets_its_own_values_and_the_shared_ones(local, places):
    ids = local.pool("tasks").submit(range(4)).ids
    own = {ids[place]: (b"%d" % place if place else None, str(place)) for place in places}

    def update(tx):
        columns, changes = {"result": "bytea", "error": "text"}, "started = :now, stage = :stage, finished = :now"
        tx.update_many("tasks", columns, own, changes, stage="next", now=1.5, unused=0)
        sql = "SELECT id, result, error, started, stage, finished FROM tasks WHERE id IN :ids"
        return [tuple(row) for task in ids for row in tx.all(sql, ids=[task])]

    rows = [(task, *own[task], 1.5, "next", 1.5) if task in own else (task, None, None, None, "", None) for task in ids]
    assert local._session.backend.engine.transact(update) == rows
