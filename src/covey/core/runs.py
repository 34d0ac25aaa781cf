"""What all kinds of run share: a unique name, settings, a status, and stop, resume and delete."""

import time
from collections.abc import Callable, Collection
from contextlib import suppress
from typing import Any, ClassVar, Literal, NamedTuple, Self, TypeAlias

import msgspec
from msgspec import Struct

from covey.core.loops import SHORT_WHILE
from covey.core.operations import (
    Deadline,
    Name,
    Pending,
    Request,
    Role,
    Row,
    RunRequest,
    Transaction,
    operation,
    storable,
)
from covey.core.settings import refuse_changes
from covey.errors import Conflict, NotFound, Stopped

State: TypeAlias = Literal["running", "done", "failed", "stopped"]

_COLUMNS = "id, name, kind, owner, settings, stopped, revision, created, lock_group"

# A large run's rows go a page at a time. Meanwhile it has a name that no request can give, and that sorts first.
NOT_DELETED = "name >= ' '"
_DELETED, _DELETED_PREFIX = "name < ' '", "\x01"
_DELETED_AT_ONCE = 250


class Run(Struct, frozen=True):
    """A row of `runs`."""

    id: int
    name: str
    kind: str
    owner: str
    settings: str  # JSON, in the shape that its kind defines
    stopped: int
    revision: int  # rises with every change, in commit order
    created: float
    lock_group: int | None = None  # shared by runs that change each other

    def refuse_if_stopped(self) -> None:
        if self.stopped:
            raise Stopped(f"{self.kind} {self.name!r} was stopped")


class Standing(NamedTuple):
    """What a feature's `rules.standing` decides: a run's state, and the reason for it in words."""

    state: State
    reason: str


class Progress(Struct, frozen=True, kw_only=True):
    """How a run stands, as its kind sees it."""

    state: State
    reason: str
    counts: dict[str, int]
    finished: int = 0  # units of work that have ended, out of `total`
    total: int | None = None
    details: dict[str, Any] = {}  # what is particular to the kind; strict JSON
    notices: list[str] = []  # from a kind: those that hold just now, and so are not stored


class Status(Progress, frozen=True, kw_only=True):
    """How a run stands. `reason` says in words why it is in that state, or what it is waiting for.

    `notices` says where Covey had to guess or a setting has no effect, each time with the remedy.
    """

    name: str
    kind: str
    owner: str
    created: float


class RunStopped(Struct):
    run: Run


class RunResumed(Struct):
    run: Run


class RunDeleting(Struct):
    """Emitted just before the run's rows go."""

    run: Run


class Missing(NotFound):
    """There is no such run, yet. A waiting call waits for it; any other reports it."""


def find(tx: Transaction, name: str, *kinds: str) -> Run:
    """The run of that name, which must be of one of `kinds` if any are given."""
    return _checked(tx.one(f"SELECT {_COLUMNS} FROM runs WHERE name = :name", name=name), name, kinds)


def kind_of(tx: Transaction, name: str) -> str | None:
    return tx.scalar("SELECT kind FROM runs WHERE name = :name", name=name)  # type: ignore[no-any-return]


def lock(tx: Transaction, name: str, *kinds: str, wakes: bool = True) -> Run:
    """Find a run in order to change it: lock its row, advance its revision and wake those who wait on it."""
    advance = "UPDATE runs SET revision = revision + 1 WHERE name = :name"
    if wakes:
        tx.wake(name)
    if tx.dialect == "sqlite":
        tx.execute(advance, name=name)  # for RETURNING it would build a temporary table
        return find(tx, name, *kinds)
    if (row := tx.one(f"{advance} AND lock_group IS NULL RETURNING {_COLUMNS}", name=name)) is None:
        _lock_with_groups(tx, "name = :name", name=name)
        row = tx.one(f"{advance} RETURNING {_COLUMNS}", name=name)
    return _checked(row, name, kinds)


def lock_all(tx: Transaction, ids: Collection[int]) -> list[Run]:
    """Lock several runs, always in the same order. As with `lock`, rows that refer to them may still be added."""
    if not ids:
        return []
    return [lock(tx, row.name) for row in _lock_with_groups(tx, "id IN :ids", ids=list(ids)) if row.id in ids]


def _lock_with_groups(tx: Transaction, condition: str, **parameters: object) -> list[Row]:
    """Lock some runs and all that share a lock group with one, by id. A group may have grown during a wait for it."""
    sql = f"""SELECT id, name, lock_group FROM runs
              WHERE {condition} OR lock_group IN (SELECT lock_group FROM runs WHERE {condition})
              ORDER BY id FOR NO KEY UPDATE"""
    rows = tx.all(sql, **parameters)
    return tx.all(sql, **parameters) if tx.dialect == "postgresql" and any(row.lock_group for row in rows) else rows


def join_lock_group(tx: Transaction, run: Run, others: Collection[int]) -> Run:
    """From now on, whoever locks one of these locked runs locks them all, and so may go on to change any of them."""
    members = _lock_with_groups(tx, "id IN :ids", ids=[run.id, *others])
    group = min(row.lock_group or row.id for row in members)
    if joining := [row.id for row in members if row.lock_group != group]:
        tx.execute("UPDATE runs SET lock_group = :lock_group WHERE id IN :ids", lock_group=group, ids=joining)
    return msgspec.structs.replace(run, lock_group=group)


def lock_held_under(tx: Transaction, lease: str, table: str) -> list[Run]:
    """Lock the runs that have a row of this table under a lease."""
    return lock_all(tx, tx.column(f"SELECT DISTINCT run_id FROM {table} WHERE lease_id = :lease", lease=lease))


def create(tx: Transaction, name: str, kind: str, settings: object = None, owner: str | None = None) -> Run:
    """Lock the run of that name, creating it if need be. A run that exists keeps its settings."""
    with suppress(Missing):
        return lock(tx, name, kind)
    tx.execute(
        """INSERT INTO runs (name, kind, owner, settings, stopped, revision, created)
           VALUES (:name, :kind, :owner, :settings, 0, 0, :now) ON CONFLICT (name) DO NOTHING""",
        name=name,
        kind=kind,
        owner=storable(owner or tx.caller.name),
        settings=msgspec.json.encode(settings).decode(),
        now=tx.now,
    )
    return lock(tx, name, kind)


def configure(tx: Transaction, run: Run, settings: Struct, *, allowed: Collection[str] = (), advice: str = "") -> Run:
    """Give a locked run new settings. Raises `Conflict` for a change to one that is not changeable, nor `allowed`."""
    stored = msgspec.json.decode(run.settings, type=type(settings))  # so a newer setting has its default
    refuse_changes(f"{run.kind} {run.name!r}", stored, settings, allowed=allowed, advice=advice)
    encoded = msgspec.json.encode(settings)
    tx.execute("UPDATE runs SET settings = :settings WHERE id = :id", settings=encoded.decode(), id=run.id)
    return msgspec.structs.replace(run, settings=encoded.decode())


def status_of(tx: Transaction, run: Run) -> Status:
    progress = msgspec.structs.asdict(tx.features.kinds[run.kind](tx, run))
    if run.stopped:
        progress.update(state="stopped", reason="it was stopped; resuming it carries on")
    notices = tx.column("SELECT text FROM notices WHERE run_id = :run_id ORDER BY created, key", run_id=run.id)
    progress["notices"] = notices + progress["notices"]
    return Status(name=run.name, kind=run.kind, owner=run.owner, created=run.created, **progress)


def _checked(row: Any, name: str, kinds: Collection[str]) -> Run:
    if row is None:
        raise Missing(f"there is no {next(iter(kinds), 'run')} named {name!r}")
    if kinds and row.kind not in kinds:
        raise Conflict(f"{name!r} is the name of a run of another kind: {row.kind}, not {' or '.join(kinds)}")
    return Run(*row)


class Named(RunRequest):
    kind: Name | None = None  # refuse a run of any other kind

    @property
    def kinds(self) -> list[str]:
        return [self.kind] if self.kind else []


@operation("run.list", Role.VIEWER, writes=False)
def list_runs(tx: Transaction, request: Request) -> list[Status]:
    """The status of every run that the caller may see, oldest first."""
    rows = tx.all(f"SELECT {_COLUMNS} FROM runs WHERE {NOT_DELETED} ORDER BY id")
    return [status_of(tx, Run(*row)) for row in rows if tx.caller.may_see(row.name, row.kind)]


@operation("run.status", Role.VIEWER, writes=False)
def status(tx: Transaction, request: Named) -> Status:
    """How a run stands."""
    return status_of(tx, find(tx, request.run, *request.kinds))


@operation("run.key", Role.VIEWER, writes=False)
def key(tx: Transaction, request: Named) -> str:
    """A name for the run's files that no other run has, in this workspace or another."""
    return key_of(tx, find(tx, request.run, *request.kinds))


def key_of(tx: Transaction, run: Run) -> str:
    return f"{workspace_id(tx)}-{run.id}"


def workspace_id(tx: Transaction) -> str:
    return str(tx.scalar("SELECT id FROM upkeep"))[:8]


@operation("run.wait", Role.VIEWER, writes=False)
def wait(tx: Transaction, request: Named) -> Status:
    """Waits until a run is done, failed or stopped."""
    current = status.function(tx, request)
    if current.state == "running":
        raise Pending(f"{current.kind} {current.name!r} to end: {current.reason}")
    return current


@operation("run.stop", Role.ADMIN)
def stop(tx: Transaction, request: Named) -> None:
    """Stop a run. What is in progress is handed back, and nothing stored is lost."""
    tx.emit(RunStopped(_set_stopped(tx, request, 1)))


@operation("run.resume", Role.ADMIN)
def resume(tx: Transaction, request: Named) -> None:
    """Let a stopped run carry on."""
    tx.emit(RunResumed(_set_stopped(tx, request, 0)))


def _set_stopped(tx: Transaction, request: Named, stopped: int) -> Run:
    run = lock(tx, request.run, *request.kinds)
    tx.execute("UPDATE runs SET stopped = :stopped WHERE id = :id", stopped=stopped, id=run.id)
    return msgspec.structs.replace(run, stopped=stopped)


@operation("run.delete", Role.ADMIN)
def delete(tx: Transaction, request: Named) -> str:
    """Delete a run and all that it stored. Answers with the key that it had."""
    run = lock(tx, request.run, *request.kinds)
    tx.emit(RunDeleting(run))
    if not _clear_away(tx, run.id):
        sql = "UPDATE runs SET name = :name, stopped = 1 WHERE id = :id"
        tx.execute(sql, name=f"{_DELETED_PREFIX}{run.id}", id=run.id)
    return key_of(tx, run)


@operation("run.purge", Role.ADMIN, repeatable=True)
def purge(tx: Transaction, request: RunRequest) -> bool:
    """Free some of the space that deleted runs still take, as the upkeep does. Answers whether they take more."""
    _purge(tx)
    return _any_deleted(tx)


def _any_deleted(tx: Transaction) -> bool:
    return bool(tx.scalar(f"SELECT 1 FROM runs WHERE {_DELETED} LIMIT 1"))


def _purge(tx: Transaction) -> None:
    if run_id := tx.scalar(f"SELECT id FROM runs WHERE {_DELETED} ORDER BY name LIMIT 1 FOR UPDATE"):
        _clear_away(tx, run_id)


def _clear_away(tx: Transaction, run_id: int) -> bool:
    """Delete a locked run's rows for a short while. Returns whether that was enough, and the run is gone."""
    until = time.monotonic() + SHORT_WHILE
    for table, key in tx.features.large_tables.items():
        its_rows = f"FROM {table} WHERE run_id = :run_id"
        page_end = f"SELECT {key} {its_rows} ORDER BY {key} LIMIT 1 OFFSET {_DELETED_AT_ONCE}"
        while (end := tx.scalar(page_end, run_id=run_id)) is not None:
            tx.execute(f"DELETE {its_rows} AND {key} <= :end", run_id=run_id, end=end)
            if time.monotonic() >= until:
                return False
        tx.execute(f"DELETE {its_rows}", run_id=run_id)
    tx.execute("DELETE FROM runs WHERE id = :id", id=run_id)
    return True


PURGING = Deadline(_any_deleted, _purge)


class RunState:
    """A run and what its kind keeps about it, as read in one transaction."""

    kind: ClassVar[str]

    def __init__(self, tx: Transaction, run: Run) -> None:
        self.tx = tx
        self.run = run

    @classmethod
    def find(cls, tx: Transaction, name: str) -> Self:
        return cls(tx, find(tx, name, cls.kind))

    @classmethod
    def lock(cls, tx: Transaction, name: str) -> Self:
        return cls(tx, lock(tx, name, cls.kind))

    @classmethod
    def still(cls, tx: Transaction, name: str, run_id: int, get: Callable[[Transaction, str], Run]) -> Self:
        """For a caller that has met the run, and so must not wait for it to be created again. `get` finds or locks."""
        with suppress(Missing):
            if (run := get(tx, name)).id == run_id and run.kind == cls.kind:
                return cls(tx, run)
        raise NotFound(f"{cls.kind} {name!r} was deleted")
