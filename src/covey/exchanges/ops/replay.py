"""A replay: the log of rows that actors extend and learners follow, and the priorities that a learner publishes."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta, Struct

from covey.core import blobs, leases, notices, restores
from covey.core.blobs import Stored
from covey.core.operations import Id, Key, Pending, Role, RunRequest, Transaction, operation
from covey.core.rows import insert_row
from covey.core.runs import Missing
from covey.errors import Conflict, Invalid, LeaseLost, NotFound
from covey.exchanges import rules
from covey.exchanges.columns import MOST_COLUMNS, PRIORITY_BYTES, SPAN, Column, refuse_others, row_bytes
from covey.exchanges.ops import learners
from covey.exchanges.ops.state import Seen, State
from covey.exchanges.rules import Count

MOST_CHUNKS = 20_000
CHUNKS_IN_WINDOW = 8  # at least, since a chunk stays until its last row has left
SMALL_CHUNK = 16 << 10  # later rows are added to such a chunk, which would waste much of a database page
PAGE = 64  # chunks, each of 64 KiB at most unless it is a blob

UNDONE = notices.Notice(
    "undone version",
    "some rows were played with a version that a restore has undone, and count as the last one before it; "
    "have the actors load `policy()` again",
)

_decode_columns = msgspec.json.Decoder(list[Column]).decode


class Log(Struct):
    """A replay's row in `exchange_replays`, which its first rows create."""

    columns: str
    epoch: int
    sampled: int


def find_log(tx: Transaction, run_id: int) -> Log | None:
    sql = "SELECT columns, epoch, sampled FROM exchange_replays WHERE run_id = :run_id"
    return next(iter(tx.structs(Log, sql, run_id=run_id)), None)


@operation("replay.window", Role.VIEWER, writes=False)
def window(tx: Transaction, request: RunRequest) -> int:
    """How many rows the exchange keeps."""
    return State.find(tx, request.run).require_replay()


class Part(Struct, forbid_unknown_fields=True):
    size: Count
    rows: Stored  # that many rows, and then their priorities if the call has any


class Extend(RunRequest):
    version: Id
    columns: Annotated[list[Column], Meta(min_length=1, max_length=MOST_COLUMNS)]
    parts: Annotated[list[Part], Meta(max_length=MOST_CHUNKS)]
    has_priorities: bool = False
    skipped: Annotated[int, Meta(ge=0, le=rules.LARGEST_COUNT)] = 0  # earlier rows, which `parts` push out at once
    seen: Seen | None = None


class Extended(Struct):
    run_id: int
    end: int  # the id after the last row's


@operation("replay.extend", Role.WORKER)
def extend(tx: Transaction, request: Extend) -> Extended:
    """Add rows, all or none, waiting while the actors are too far ahead of the learner."""
    with State.changing(tx, request.run) as exchange:
        run, ledger, window = exchange.run, exchange.ledger, exchange.require_replay()
        run.refuse_if_stopped()
        version = _known_version(tx, exchange, request)
        if log := find_log(tx, run.id):
            refuse_others(run.name, _decode_columns(log.columns), request.columns)
        if size := _checked_size(request, window):
            if reason := rules.extension_waits_for(exchange.settings, ledger.submitted, log.sampled if log else 0):
                raise Pending(f"{reason} in {run.name!r}")
            if log is None:
                columns = msgspec.json.encode(request.columns).decode()
                insert_row(tx, run, "exchange_replays", columns=columns, epoch=0, sampled=0)
            _append(tx, exchange, request, version, most_rows=window // CHUNKS_IN_WINDOW)
            rules.count_submission(ledger, size, tx.now)
            ledger.buffered = min(window, ledger.submitted)
            ledger.dropped = ledger.submitted - ledger.buffered
            if ledger.dropped:
                sql = "DELETE FROM exchange_chunks WHERE run_id = :run_id AND stop <= :start RETURNING data_blob"
                blobs.discard(tx, tx.column(sql, run_id=run.id, start=ledger.dropped))
    return Extended(run.id, ledger.submitted)


def _known_version(tx: Transaction, exchange: State, request: Extend) -> int:
    """Rows outlive the weights that played them, but must not pass for the work of others with the same number."""
    run, newest = exchange.run, exchange.ledger.version
    if request.seen and exchange.has_undone(request.version, request.seen):
        notices.add(tx, run.id, UNDONE)
        sql = "SELECT max(version) FROM exchange_versions WHERE run_id = :run_id AND published <= :seen"
        return tx.scalar(sql, run_id=run.id, seen=request.seen.published) or 0
    if request.version > newest:
        raise Invalid(f"{run.name!r} has no version {request.version}: the newest is {newest}")
    return request.version


def _checked_size(request: Extend, window: int) -> int:
    names, width = [column.name for column in request.columns], row_bytes(request.columns)
    size = sum(part.size for part in request.parts)
    if len(set(names)) < len(names) or not width:
        raise Invalid("the columns must have distinct names, and hold at least one number a row")
    if any(part.rows.size != part.size * (width + PRIORITY_BYTES * request.has_priorities) for part in request.parts):
        raise Invalid("a part does not have as many bytes as its rows take")
    if size > window or (request.skipped and size < window):
        raise Invalid(f"{request.run!r} keeps {window:,} rows: send at most so many, and skip only what precedes them")
    return request.skipped + size


def _append(tx: Transaction, exchange: State, request: Extend, version: int, most_rows: int) -> None:
    start = stop = exchange.ledger.submitted + request.skipped
    chunks: list[tuple[Any, ...]] = []
    for part in request.parts:
        stop += part.size
        span = SPAN.pack(part.size, version, request.has_priorities)
        chunks.append((stop, part.size, span, *blobs.adopt(tx, request.run, part.rows)))
    stop, size, span, data, blob = chunks[0]
    if blob is None and len(data) < SMALL_CHUNK:
        earlier = tx.one(
            f"""DELETE FROM exchange_chunks WHERE run_id = :run_id AND stop = :start AND size <= :room
                AND data_blob IS NULL AND length(data) < {SMALL_CHUNK} RETURNING size, spans, data""",
            run_id=exchange.run.id,
            start=start,
            room=most_rows - size,
        )
        if earlier:
            chunks[0] = (stop, earlier.size + size, earlier.spans + span, earlier.data + data, None)
    fields = ("stop", "size", "spans", "data", "data_blob")
    tx.insert_many("exchange_chunks", {"run_id": exchange.run.id}, fields, chunks)


class Origin(Struct, frozen=True, forbid_unknown_fields=True):
    """Whose rows a learner has copied. A deletion or a restore gives the same ids to other rows."""

    run_id: Id
    epoch: Id


class Moment(Struct, frozen=True, forbid_unknown_fields=True):
    """Where a learner stood when it published."""

    end: Id = 0  # its priorities are those of the rows before this one
    sampled: Id = 0
    highest: Annotated[float, Meta(ge=0, le=rules.HIGHEST_PRIORITY)] = 0.0


class Open(RunRequest):
    lease: Key


class Opened(Struct):
    origin: Origin
    window: int
    samples_per_insert: float | None
    slack: int
    columns: list[Column]
    version: int  # the newest
    base: int  # the version with which `moment` was published, or 0
    moment: Moment
    priorities: list[Stored]  # by slot, the whole; then each change since


@operation("replay.open", Role.ADMIN)
def open_log(tx: Transaction, request: Open) -> Opened:
    """What a learner starts from, once there are rows. The count of samples goes back to the one last published."""
    leases.require(tx, request.lease)
    exchange = State.lock(tx, request.run)
    run, settings, window = exchange.run, exchange.settings, exchange.require_replay()
    run.refuse_if_stopped()
    if (log := find_log(tx, run.id)) is None:
        raise Pending(f"the actors to add rows to {run.name!r}")
    learners.enrol(tx, run.id, request.lease)
    base, moment = last_moment(tx, run.id)
    _set_sampled(tx, run.id, moment.sampled)
    sql = "SELECT data, data_blob FROM exchange_priorities WHERE run_id = :run_id ORDER BY version"
    return Opened(
        Origin(run.id, log.epoch),
        window,
        settings.samples_per_insert,
        settings.slack,
        _decode_columns(log.columns),
        exchange.ledger.version,
        base,
        moment,
        tx.structs(Stored, sql, run_id=run.id),
    )


def last_moment(tx: Transaction, run_id: int) -> tuple[int, Moment]:
    """The last version that was published with priorities, and where its learner stood."""
    row = tx.one(
        """SELECT version, stop, sampled, highest FROM exchange_priorities
           WHERE run_id = :run_id ORDER BY version DESC LIMIT 1""",
        run_id=run_id,
    )
    return (row.version, Moment(*row[1:])) if row else (0, Moment())


class Follow(RunRequest):
    origin: Origin
    start: Id  # the first row that the learner lacks
    wait: bool = False  # until there is such a row, or the log has counted fewer samples than `sampled`
    sampled: Id = 0


class Chunk(Struct):
    stop: int  # the id after its last row's
    size: int
    spans: bytes  # a `SPAN` for each part in `data`
    data: Stored


class Page(Struct):
    end: int  # of the whole log
    sampled: int
    chunks: list[Chunk]


@operation("replay.follow", Role.ADMIN, writes=False)
def follow(tx: Transaction, request: Follow) -> Page:
    """The next chunks of the log, from the oldest that is left if the learner has fallen behind."""
    try:
        exchange = State.find(tx, request.run)
    except Missing:  # which a waiting call would wait out
        raise NotFound(f"{request.run!r} was deleted") from None
    log, end = _require_origin(tx, exchange, request.origin), exchange.ledger.submitted
    exchange.run.refuse_if_stopped()
    if request.wait and end <= request.start and log.sampled >= request.sampled:
        raise Pending(f"the actors to add rows to {request.run!r}")
    rows = tx.all(
        f"""SELECT stop, size, spans, data, data_blob FROM exchange_chunks
            WHERE run_id = :run_id AND stop > :start ORDER BY stop LIMIT {PAGE}""",
        run_id=exchange.run.id,
        start=request.start,
    )
    return Page(end, log.sampled, [Chunk(row.stop, row.size, row.spans, Stored(*row[3:])) for row in rows])


class Tally(RunRequest):
    origin: Origin
    sampled: Id


@operation("replay.tally", Role.ADMIN, repeatable=True)
def tally(tx: Transaction, request: Tally) -> None:
    """Say how many rows a learner has sampled, so that the actors may go on."""
    exchange = State.lock(tx, request.run)
    _set_sampled(tx, exchange.run.id, max(request.sampled, _require_origin(tx, exchange, request.origin).sampled))


class Learned(Struct, forbid_unknown_fields=True):
    """What a learner that samples adds to a publication."""

    origin: Origin
    moment: Moment
    priorities: Stored  # a float32 for each slot; or with `base`, uint32 slots and then a float32 for each
    base: Id | None = None  # the version whose priorities these change


def store_learned(tx: Transaction, exchange: State, learned: Learned) -> None:
    """Raises `Conflict` for a change to other priorities than the last published."""
    run, moment = exchange.run, learned.moment
    log, size = _require_origin(tx, exchange, learned.origin), learned.priorities.size
    if moment.end > exchange.ledger.submitted:
        raise Invalid(f"{run.name!r} has no row {moment.end - 1}")
    if learned.base is None:
        if size != PRIORITY_BYTES * min(moment.end, exchange.require_replay()):
            raise Invalid("there must be one priority for each row")
        sql = "DELETE FROM exchange_priorities WHERE run_id = :run_id RETURNING data_blob"
        blobs.discard(tx, tx.column(sql, run_id=run.id))
    elif size % (2 * PRIORITY_BYTES):
        raise Invalid("there must be one priority for each slot")
    elif not learned.base or learned.base != last_moment(tx, run.id)[0]:
        raise Conflict(f"the priorities of {run.name!r} are no longer those of version {learned.base}")
    reached = {"stop": moment.end, "sampled": moment.sampled, "highest": moment.highest}
    insert_row(tx, run, "exchange_priorities", version=exchange.ledger.version, data=learned.priorities, **reached)
    _set_sampled(tx, run.id, max(moment.sampled, log.sampled))


def end_copies(tx: Transaction, restored: restores.Restored) -> None:
    tx.execute("UPDATE exchange_replays SET epoch = epoch + :leap", leap=restored.leap)


def _require_origin(tx: Transaction, exchange: State, origin: Origin) -> Log:
    log = find_log(tx, exchange.run.id)
    if log is None or origin != Origin(exchange.run.id, log.epoch):
        raise LeaseLost(f"{exchange.run.name!r} was deleted or restored from a backup since this learner read its rows")
    return log


def _set_sampled(tx: Transaction, run_id: int, sampled: int) -> None:
    tx.execute("UPDATE exchange_replays SET sampled = :sampled WHERE run_id = :run_id", sampled=sampled, run_id=run_id)
