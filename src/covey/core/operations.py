"""An operation is one named, typed function that runs in one transaction. Features offer them to the core.

Transactions speak the SQL that SQLite and PostgreSQL have in common. Statements name their parameters (`:run_id`).
`column IN :values` takes a list. `FOR UPDATE` and its kin lock rows on PostgreSQL, and are dropped on SQLite, where a
writer has the whole database to itself. Flags are 0 or 1.
"""

import enum
import inspect
from abc import ABC, abstractmethod
from collections import defaultdict, namedtuple
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache, partial
from types import ModuleType
from typing import Annotated, Any, Generic, Literal, TypeAlias, TypeVar

from msgspec import Meta, Struct

from covey.errors import Invalid

T = TypeVar("T")
RequestT = TypeVar("RequestT", bound="Request")
ReplyT = TypeVar("ReplyT")
Dialect: TypeAlias = Literal["sqlite", "postgresql"]
Row: TypeAlias = Any  # a named tuple of the selected columns

NAME_LIMIT = 200
Name = Annotated[str, Meta(min_length=1, max_length=NAME_LIMIT, pattern=r"^[^\x00-\x1f\x7f]+$(?!\n)")]
Key = Annotated[str, Meta(pattern=r"^[0-9a-z-]{8,64}$(?!\n)")]  # an id that a client picks at random
Id = Annotated[int, Meta(ge=0, le=2**63 - 1)]


class Transaction(ABC):
    """What an operation works with: SQL, the time, and the means to tell others what it changed."""

    dialect: Dialect
    features: "Features"
    caller: "Caller"
    call: str  # the same in all the transactions of one call that writes
    memory: dict[str, Any]  # the engine's, for what saves work and can be found out again

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._now: float | None = None
        self.woken: set[str] = set()
        self.doomed: list[str] = []  # blobs whose bytes the call deletes once it has committed

    @property
    def now(self) -> float:
        """Seconds since the epoch by the database's clock. It stands still during the transaction."""
        if self._now is None:
            self._now = self._clock()
        return self._now

    @abstractmethod
    def cursor(self, sql: str, parameters: Mapping[str, Any]) -> Any:
        """Run one statement, and return its DB-API cursor."""

    @abstractmethod
    def interrupt(self) -> None:
        """From another thread: make the statement that is running fail."""

    @abstractmethod
    def execute_many(self, sql: str, rows: Iterable[Mapping[str, Any]]) -> None:
        """Run one statement once per mapping of parameters, none of which is a list."""

    @abstractmethod
    def insert_many(
        self, table: str, shared: Mapping[str, Any], columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
    ) -> None:
        """Insert rows in order, as fast as the database can. Each has `columns` of its own, and all of `shared`."""

    @abstractmethod
    def _update_several(
        self,
        table: str,
        columns: Mapping[str, str],
        values: Mapping[int, tuple[Any, ...]],
        changes: str,
        parameters: Mapping[str, Any],
    ) -> None:
        """`update_many`, for more than one row."""

    def update_many(
        self,
        table: str,
        columns: Mapping[str, str],
        values: Mapping[int, tuple[Any, ...]],
        changes: str,
        /,
        **parameters: Any,
    ) -> None:
        """Give each row, by its id, its own values, and make the same `changes` to all of them.

        `columns` gives the name of each value's column, with its type in PostgreSQL: "bytea" or "text".
        """
        if len(values) > 1:
            self._update_several(table, columns, values, changes, parameters)
            return
        own = ", ".join([f"{column} = :{column}" for column in columns])
        for row, its_values in values.items():
            parameters.update(zip(columns, its_values, strict=True), id=row)
            self.cursor(f"UPDATE {table} SET {own}, {changes} WHERE id = :id", parameters)

    def execute(self, sql: str, /, **parameters: Any) -> int:
        """Run one statement, and return how many rows it changed."""
        return int(self.cursor(sql, parameters).rowcount)

    def all(self, sql: str, /, **parameters: Any) -> list[Row]:
        cursor = self.cursor(sql, parameters)
        if (make := _row_makers.get((self.dialect, sql))) is None:  # reading the names costs as much as a short query
            if len(_row_makers) > 1024:
                _row_makers.clear()
            make = _row_makers[self.dialect, sql] = _row_maker(*[column[0] for column in cursor.description])
        return list(map(make, cursor.fetchall()))

    def tuples(self, sql: str, /, **parameters: Any) -> list[tuple[Any, ...]]:
        """The rows without names, for where they are many."""
        rows: list[tuple[Any, ...]] = self.cursor(sql, parameters).fetchall()
        return rows

    def structs(self, shape: Callable[..., T], sql: str, /, **parameters: Any) -> list[T]:
        """The rows as `shape`, whose fields are the selected columns, in order."""
        return [shape(*values) for values in self.cursor(sql, parameters).fetchall()]

    def one(self, sql: str, /, **parameters: Any) -> Row | None:
        rows = self.all(sql, **parameters)
        return rows[0] if rows else None

    def column(self, sql: str, /, **parameters: Any) -> list[Any]:
        return [values[0] for values in self.cursor(sql, parameters).fetchall()]

    def scalar(self, sql: str, /, **parameters: Any) -> Any:
        """The first column of the first row, or None."""
        values = self.column(sql, **parameters)
        return values[0] if values else None

    def wake(self, run: str) -> None:
        """After the commit, have the calls that wait on this run look again."""
        self.woken.add(run)

    def emit(self, event: object) -> None:
        """Let the features that listen for this event do their part, inside this transaction."""
        for listener in self.features.listeners(type(event)):
            listener(self, event)


class Database(ABC):
    """Runs transactions. Safe to share between threads."""

    @abstractmethod
    def transact(self, work: Callable[[Transaction], T], *, writes: bool) -> T:
        """Run `work` in one transaction, again if it deadlocks, and commit durably unless it raises.

        Raises `Unavailable` when the database is out of reach or out of space.
        """

    @abstractmethod
    def close(self) -> None:
        """Drop the connections. A later transaction opens new ones."""

    def shrink(self, *, at_once: bool) -> bool:
        """Give some unused space back, unless the database sees to that itself. Returns whether there may be more.

        Unless `at_once`, it leaves that to a later call while the unused space is still growing.
        """
        return False


def id_among(ids: Sequence[int]) -> tuple[str, dict[str, Any]]:
    """The condition `id IN :ids`, with its parameters. Consecutive ids, as in most batches, are read in one sweep."""
    if len(ids) == 1:
        return "id = :first_id", {"first_id": ids[0]}
    if ids and ids[-1] - ids[0] == len(ids) - 1 and ids == list(range(ids[0], ids[-1] + 1)):
        return "id BETWEEN :first_id AND :last_id", {"first_id": ids[0], "last_id": ids[-1]}
    return "id IN :ids", {"ids": ids}


def storable(text: str, limit: int = 20_000) -> str:
    """Free text as both databases accept it, with the middle cut out if it is very long."""
    if len(text) > limit:
        text = f"{text[: limit // 2]}\n[...]\n{text[-limit // 2 :]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


_row_makers: dict[tuple[Dialect, str], Callable[[Sequence[Any]], Row]] = {}  # by statement


@lru_cache(maxsize=1024)
def _row_maker(*names: str) -> Callable[[Sequence[Any]], Row]:
    return partial(tuple.__new__, namedtuple("Row", names, rename=True))


class Role(enum.IntEnum):
    """Each role may do all that the lower ones may."""

    VIEWER = 1
    WORKER = 2
    ADMIN = 3


class Caller(Struct, frozen=True):
    """Who is asking. Whoever can open a folder workspace is its admin."""

    name: str
    role: Role = Role.ADMIN
    only: str | None = None  # the run that the caller is confined to
    client: str | None = None  # the one federation client that the caller may speak for
    also: tuple[str, ...] = ()  # the runs that it may reach beside `only`

    @property
    def confinement(self) -> str:
        return ", ".join(map(repr, (self.only, *self.also)))

    def may_reach(self, run: str | None) -> bool:
        return self.only in (None, run) or run in self.also

    def may_see(self, run: str, kind: str) -> bool:
        return self.may_reach(run) and (self.client is None or kind == "federation")


class Request(Struct, forbid_unknown_fields=True, omit_defaults=True):
    """The argument of an operation."""


class RunRequest(Request):
    """A request about one run. The name decides which tokens may ask, and what wakes a waiting call."""

    run: Name


class Pending(Exception):
    """Raised by an operation that cannot answer yet. It is rolled back, and tried again when its run changes.

    `reason` completes "waiting for ...". A `surprising` wait is one that the user should hear of without asking. A wait
    is `alike` if the same request under any other lease and token would wait too, so that a server need only try one.
    """

    def __init__(self, reason: str, *, surprising: bool = False, alike: bool = False) -> None:
        super().__init__(reason)
        self.reason = reason
        self.surprising = surprising
        self.alike = alike


class Unfinished(Exception):
    """Raised by an operation that has more to do. What it did is committed, and it runs again after other writers."""


@dataclass(frozen=True)
class Scout(Generic[RequestT]):
    """A costly search, kept out of the write that needs it. `look` only reads, and narrows the request down."""

    is_needed: Callable[[RequestT], bool]
    look: Callable[[Transaction, RequestT], RequestT]


@dataclass(frozen=True, eq=False)
class Operation(Generic[RequestT, ReplyT]):
    name: str
    function: Callable[[Transaction, RequestT], ReplyT]
    request_type: type[RequestT]
    reply_type: Any
    role: Role
    writes: bool
    repeatable: bool  # running it twice is as good as once, so its reply need not be remembered
    scout: Scout[RequestT] | None = None


def operation(
    name: str, role: Role, *, writes: bool = True, repeatable: bool = False, scout: Scout[Any] | None = None
) -> Callable[[Callable[[Transaction, RequestT], ReplyT]], Operation[RequestT, ReplyT]]:
    """Declare `function(tx, request)` as an operation. Its annotations are the request and reply types."""

    def declare(function: Callable[[Transaction, RequestT], ReplyT]) -> Operation[RequestT, ReplyT]:
        types = inspect.get_annotations(function, eval_str=True)
        return Operation(
            name, function, types["request"], types["return"], role, writes, repeatable or not writes, scout
        )

    return declare


def checked_name(name: object, what: str = "a run's name") -> str:
    if not (isinstance(name, str) and 0 < len(name) <= NAME_LIMIT and name.isprintable()):
        raise Invalid(f"{what} must be 1 to {NAME_LIMIT} printable characters, not {name!r:.80}")
    return name


Listener = Callable[[Transaction, Any], None]


@dataclass(frozen=True)
class Deadline:
    """Something that happens when time passes. `is_due` only reads, so that an idle workspace is not written to."""

    is_due: Callable[[Transaction], bool]
    enforce: Callable[[Transaction], None]


@dataclass(frozen=True)
class Feature:
    # The module that declares its tables. Named, not imported: only migrations and backups need SQLAlchemy.
    tables: str
    # Modules whose operations it offers.
    operations: Sequence[ModuleType] = ()
    # The kinds of run that it adds, each with the function that gives such a run's `Progress`.
    kinds: Mapping[str, Callable[[Transaction, Any], Any]] = field(default_factory=dict)
    # For a kind of its own that is built on another, that other kind. Some of its operations then serve both.
    built_on: Mapping[str, str] = field(default_factory=dict)
    # What it does on an event, such as a lapsed lease, inside the transaction that emits it.
    listeners: Mapping[type, Listener] = field(default_factory=dict)
    deadlines: Sequence[Deadline] = ()
    # The tables in which a run may have too many rows to delete at once, each with an indexed column to page by.
    # All other rows go by cascade.
    large_tables: Mapping[str, str] = field(default_factory=dict)
    # Every "table.column" that holds blob keys. The collector spares what they refer to.
    blob_columns: Sequence[str] = ()
    # Each says whether a blob, given its key, is for the eyes of every federation client.
    blob_guards: Sequence[Callable[[Transaction, str], bool]] = ()
    # Given a run and a key, each names the other run that owns the blob, if it may be read through the first.
    blob_lenders: Sequence[Callable[[Transaction, str, str], str | None]] = ()


class Features:
    """The features of a workspace, taken together."""

    def __init__(self, *features: Feature) -> None:
        self.tables = [feature.tables for feature in features]
        self.operations: dict[str, Operation[Any, Any]] = {
            value.name: value
            for feature in features
            for module in feature.operations
            for value in vars(module).values()
            if isinstance(value, Operation)
        }
        self.kinds = {kind: progress for feature in features for kind, progress in feature.kinds.items()}
        self._built_on = {kind: base for feature in features for kind, base in feature.built_on.items()}
        self.deadlines = [deadline for feature in features for deadline in feature.deadlines]
        self.large_tables = {table: key for feature in features for table, key in feature.large_tables.items()}
        self.blob_columns = [column for feature in features for column in feature.blob_columns]
        self.blob_guards = [guard for feature in features for guard in feature.blob_guards]
        self.blob_lenders = [lender for feature in features for lender in feature.blob_lenders]
        self._listeners: dict[type, list[Listener]] = defaultdict(list)
        for feature in features:
            for event, listener in feature.listeners.items():
                self._listeners[event].append(listener)

    def family(self, kind: str) -> list[str]:
        """A kind of run, and then those that are built on it."""
        return [kind, *(other for other, base in self._built_on.items() if base == kind)]

    def listeners(self, event: type) -> Sequence[Listener]:
        return self._listeners.get(event, ())
