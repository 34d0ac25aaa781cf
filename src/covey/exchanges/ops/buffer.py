"""The buffer of items: actors add to it, and a learner holds a batch of them until it is consumed or returned."""

from itertools import groupby
from typing import Annotated, Literal

from msgspec import Meta, Struct

from covey.core import blobs, leases, restores, runs
from covey.core.blobs import Stored
from covey.core.operations import Id, Key, Name, Pending, Role, Row, RunRequest, Transaction, operation
from covey.core.runs import Run
from covey.errors import Denied, Invalid, LeaseLost
from covey.exchanges import rules
from covey.exchanges.ops.state import KIND, Seen, State
from covey.exchanges.rules import Count
from covey.pools.messages import KIND as POOL
from covey.pools.messages import Outcome, Verdict
from covey.pools.ops import finish as finish_ops

MOST_PARCELS = 5000
MOST_ITEMS = 10_000_000
PAGE = 64  # parcels, each of 64 KiB at most


class Parcel(Struct, forbid_unknown_fields=True):
    size: Annotated[int, Meta(ge=1, le=MOST_ITEMS)]
    items: Stored  # a list of that many values


class Completion(Struct, forbid_unknown_fields=True):
    pool: Name
    outcome: Outcome


class Submit(RunRequest):
    version: Id
    parcels: Annotated[list[Parcel], Meta(max_length=MOST_PARCELS)]
    completes: Completion | None = None
    tell: bool = False  # answer with what became of the items
    seen: Seen | None = None


Fate = Literal["kept", "stale", "refused"]  # refused: the task is no longer the caller's


@operation("exchange.submit", Role.WORKER)
def submit(tx: Transaction, request: Submit) -> Fate | None:
    """Add items that were played with one version, all or none, waiting while the buffer is full.

    With `completes`, that task ends in the same transaction. If the items are stale, it goes back to its pool instead.
    """
    fate = _submit_for_task(tx, request, request.completes) if request.completes else _submit(tx, request)
    return fate if request.tell else None


def _submit(tx: Transaction, request: Submit) -> Fate:
    with State.changing(tx, request.run) as exchange:
        basis, size = _admit(tx, exchange, request)
        if basis is not None:
            _store(tx, exchange, request, basis, "fresh")
            return "kept"
        exchange.ledger.dropped += size
        rules.count_submission(exchange.ledger, size, tx.now)
        return "stale"


def _submit_for_task(tx: Transaction, request: Submit, task: Completion) -> Fate:
    if not tx.caller.may_reach(task.pool):
        raise Denied(f"this token is confined to {tx.caller.confinement}, and the task belongs to {task.pool!r}")
    try:
        pool = runs.lock(tx, task.pool, POOL)  # before the exchange, as in a lapse
    except runs.Missing:
        return "refused"
    with State.changing(tx, request.run) as exchange:
        if finish_ops.fences(tx, pool, [task.outcome.task]) != {task.outcome.task: task.outcome.fence}:
            return "refused"
        basis, _ = _admit(tx, exchange, request)
        verdict: Verdict = "released" if basis is None else "done"
        finish_ops.settle(tx, pool, [Outcome(task.outcome.task, task.outcome.fence, verdict, log=task.outcome.log)])
        if basis is None:
            return "stale"
        _store(tx, exchange, request, basis, "owed")
        return "kept"


def _admit(tx: Transaction, exchange: State, request: Submit) -> tuple[int | None, int]:
    """The items' basis, or None if they are stale, and their number. Fresh ones wait for room."""
    exchange.require_queue()
    exchange.run.refuse_if_stopped()
    size = sum(parcel.size for parcel in request.parcels)
    if exchange.has_undone(request.version, request.seen):
        return None, size
    basis = _basis(tx, exchange, request.version)
    if size and basis < rules.oldest_fresh_basis(exchange.settings, exchange.ledger):
        return None, size
    if size and (reason := rules.submission_waits_for(exchange.settings, exchange.ledger)):
        raise Pending(f"{reason} of {request.run!r}")
    return basis, size


def _basis(tx: Transaction, exchange: State, version: int) -> int:
    ledger = exchange.ledger
    if version > ledger.version:
        raise Invalid(f"{exchange.run.name!r} has no version {version}: the newest is {ledger.version}")
    if version == ledger.version:
        return ledger.basis
    sql = "SELECT basis FROM exchange_versions WHERE run_id = :run_id AND version = :version"
    return tx.scalar(sql, run_id=exchange.run.id, version=version) or 0  # version 0 has no row


def _store(tx: Transaction, exchange: State, request: Submit, basis: int, state: str) -> None:
    place = exchange.ledger.submitted
    for parcel in request.parcels:
        data, blob = blobs.adopt(tx, request.run, parcel.items)
        tx.execute(
            """INSERT INTO exchange_parcels (run_id, place, size, skipped, version, basis, state, items, items_blob)
               VALUES (:run_id, :place, :size, 0, :version, :basis, :state, :data, :blob)""",
            run_id=exchange.run.id,
            place=place,
            size=parcel.size,
            version=request.version,
            basis=basis,
            state=state,
            data=data,
            blob=blob,
        )
        place += parcel.size
    if size := place - exchange.ledger.submitted:
        exchange.ledger.buffered += size
        rules.count_submission(exchange.ledger, size, tx.now)


class Drain(RunRequest):
    lease: Key
    min_items: Count = 1
    max_items: Count | None = None
    tail: bool = False  # once the exchange is stopped, take what is left
    fewer: bool = False  # take any items that there are


class Drained(Struct):
    batch: int
    versions: list[tuple[int, int]]  # a version, and how many consecutive items have it
    nbytes: int  # of the parcels that hold them


class Read(RunRequest):
    batch: Id
    start: Id = 0  # the `place + size` of the last piece already read


class Piece(Struct):
    """The items from index `skipped` up to `skipped + size` of a stored list."""

    place: int
    size: int
    skipped: int
    items: Stored


@operation("exchange.drain", Role.ADMIN)
def drain(tx: Transaction, request: Drain) -> Drained:
    """Take the oldest buffered items as a batch, waiting until there are enough."""
    leases.require(tx, request.lease)
    with State.changing(tx, request.run) as exchange:
        exchange.require_queue()
        _require_enough(tx, exchange, request)
        parcels = _choose(tx, exchange, request.max_items)
        size = sum(parcel.size for parcel in parcels)
        batch = tx.scalar(
            "INSERT INTO exchange_batches (run_id, size, lease_id) VALUES (:run_id, :size, :lease) RETURNING id",
            run_id=exchange.run.id,
            size=size,
            lease=request.lease,
        )
        # From here on, a learner that lapsed while it held any of these is refused.
        earlier = {parcel.batch for parcel in parcels} - {None}
        tx.execute("DELETE FROM exchange_batches WHERE id IN :ids", ids=list(earlier))
        tx.execute(
            """UPDATE exchange_parcels SET state = 'held', batch = :batch
               WHERE run_id = :run_id AND place <= :last AND state != 'held'""",
            batch=batch,
            run_id=exchange.run.id,
            last=parcels[-1].place,
        )
        exchange.ledger.buffered -= size
        exchange.ledger.held += size
    alike = groupby(parcels, lambda parcel: parcel.version)
    versions = [(version, sum(parcel.size for parcel in group)) for version, group in alike]
    return Drained(batch, versions, sum(map(_nbytes, parcels)))


def _nbytes(parcel: Row) -> int:
    return int(parcel.length if parcel.items_blob is None else Stored(parcel.reference, parcel.items_blob).size)


def _require_enough(tx: Transaction, exchange: State, request: Drain) -> None:
    settings, ledger = exchange.settings, exchange.ledger
    if exchange.run.stopped and not (request.tail and ledger.buffered):
        sql = "SELECT 1 FROM exchange_batches WHERE run_id = :run_id AND lease_id != :lease LIMIT 1"
        if request.tail and tx.scalar(sql, run_id=exchange.run.id, lease=request.lease):  # its holder may be dead
            raise Pending(f"another learner to consume or return its batch of {request.run!r}")
        exchange.run.refuse_if_stopped()
    if request.min_items > settings.capacity:
        raise Invalid(f"min_items is {request.min_items}, but the capacity of {request.run!r} is {settings.capacity}")
    if request.max_items is not None and request.max_items < request.min_items:
        raise Invalid(f"max_items is {request.max_items}, which is less than min_items, {request.min_items}")
    if ledger.buffered and (request.fewer or exchange.run.stopped):
        return
    if reason := rules.drain_waits_for(settings, ledger, request.min_items):
        if standstill := rules.standstill(settings, ledger):
            raise Pending(f"the actors of {request.run!r}, but {standstill}", surprising=True)
        raise Pending(f"{reason} to {request.run!r}")


def _choose(tx: Transaction, exchange: State, max_items: int | None) -> list[Row]:
    """The parcels of the next batch, in order. Returned ones are the oldest, so they come first."""
    buffered = tx.all(
        """SELECT place, size, version, state, batch, items_blob, length(items) AS length,
                  CASE WHEN items_blob IS NOT NULL THEN items END AS reference
           FROM exchange_parcels WHERE run_id = :run_id AND state != 'held' ORDER BY place LIMIT :limit""",
        run_id=exchange.run.id,
        limit=max_items or exchange.ledger.buffered,
    )
    returned = sum(parcel.size for parcel in buffered if parcel.state == "returned")
    room = rules.batch_size(exchange.settings, exchange.ledger, returned, max_items)
    chosen = []
    for parcel in buffered:
        if parcel.size > room:
            _split(tx, exchange.run.id, parcel.place, room)
        chosen.append(parcel._replace(size=min(parcel.size, room)))
        if (room := room - parcel.size) <= 0:
            break
    return chosen


def _split(tx: Transaction, run_id: int, place: int, size: int) -> None:
    """Leave a parcel its first `size` items, and give the rest a row of their own."""
    key = {"run_id": run_id, "place": place, "size": size}
    tx.execute(
        """INSERT INTO exchange_parcels (run_id, place, size, skipped, version, basis, state, batch, items, items_blob)
           SELECT run_id, place + :size, size - :size, skipped + :size, version, basis, state, batch, items, items_blob
           FROM exchange_parcels WHERE run_id = :run_id AND place = :place""",
        **key,
    )
    tx.execute("UPDATE exchange_parcels SET size = :size WHERE run_id = :run_id AND place = :place", **key)


@operation("exchange.read", Role.ADMIN, writes=False)
def read(tx: Transaction, request: Read) -> list[Piece]:
    """A page of a batch's items, oldest first."""
    run = runs.find(tx, request.run, KIND)
    rows = tx.all(
        f"""SELECT place, size, skipped, items, items_blob FROM exchange_parcels
            WHERE run_id = :run_id AND place >= :start AND batch = :batch ORDER BY place LIMIT {PAGE}""",
        run_id=run.id,
        start=request.start,
        batch=request.batch,
    )
    require(tx, run, request.batch)  # afterwards, so that it vouches for the rows just read
    return [Piece(row.place, row.size, row.skipped, Stored(row.items, row.items_blob)) for row in rows]


class Consume(RunRequest):
    lease: Key
    batch: Id


class Release(RunRequest):
    batch: Id


def require(tx: Transaction, run: Run, batch: int) -> Row:
    """The row of a batch that can still be committed."""
    row = _find(tx, run, batch)
    if row is None:
        raise LeaseLost(f"batch {batch} of {run.name!r} is no longer this learner's: another has taken its items")
    return row


def hold(tx: Transaction, exchange: State, batch: int, lease: str) -> None:
    """Raise `LeaseLost` unless the batch still counts. One that lapsed and was not taken since is held again."""
    row = require(tx, exchange.run, batch)
    if row.lease_id is None:
        tx.execute("UPDATE exchange_batches SET lease_id = :lease WHERE id = :id", lease=lease, id=batch)
        _mark(tx, exchange, batch, "held")
        exchange.ledger.buffered -= row.size
        exchange.ledger.held += row.size


def consume_held(tx: Transaction, exchange: State, batch: int) -> None:
    """Delete the items of a held batch, and drop those that this makes stale."""
    ledger = exchange.ledger
    parcels = tx.all(
        "DELETE FROM exchange_parcels WHERE run_id = :run_id AND batch = :batch RETURNING size, version, basis",
        run_id=exchange.run.id,
        batch=batch,
    )
    tx.execute("DELETE FROM exchange_batches WHERE id = :id", id=batch)
    size = sum(parcel.size for parcel in parcels)
    ledger.staleness = sum(parcel.size * (ledger.batches - parcel.basis) for parcel in parcels) / size
    ledger.outdated = max(ledger.outdated, *(parcel.version for parcel in parcels))
    ledger.held -= size
    ledger.consumed += size
    ledger.batches += 1
    _drop_stale(tx, exchange)


@operation("exchange.consume", Role.ADMIN)
def consume(tx: Transaction, request: Consume) -> None:
    """Consume a batch without publishing."""
    leases.require(tx, request.lease)
    with State.changing(tx, request.run) as exchange:
        hold(tx, exchange, request.batch, request.lease)
        consume_held(tx, exchange, request.batch)


@operation("exchange.release", Role.ADMIN, repeatable=True)
def release(tx: Transaction, request: Release) -> None:
    """Give up a batch. Its items return to the front of the buffer."""
    with State.changing(tx, request.run) as exchange:
        row = _find(tx, exchange.run, request.batch)
        if row is not None:
            if row.lease_id is not None:
                _return_items(tx, exchange, row)
            tx.execute("DELETE FROM exchange_batches WHERE id = :id", id=row.id)


def release_lapsed(tx: Transaction, event: leases.Lapsed) -> None:
    for run in runs.lock_held_under(tx, event.lease, "exchange_batches"):
        with State.changing(tx, run.name) as exchange:
            for row in tx.all(
                """UPDATE exchange_batches SET lease_id = NULL WHERE run_id = :run_id AND lease_id = :lease
                   RETURNING id, size""",
                run_id=run.id,
                lease=event.lease,
            ):
                _return_items(tx, exchange, row)


def end_batches(tx: Transaction, restored: restores.Restored) -> None:
    """In a backup their items are back in the buffer already."""
    tx.execute("DELETE FROM exchange_batches")
    restored.skip_ids(tx, "exchange_batches")


def _find(tx: Transaction, run: Run, batch: int) -> Row | None:
    sql = "SELECT id, size, lease_id FROM exchange_batches WHERE id = :id AND run_id = :run_id"
    return tx.one(sql, id=batch, run_id=run.id)


def _return_items(tx: Transaction, exchange: State, batch: Row) -> None:
    _mark(tx, exchange, batch.id, "returned")
    exchange.ledger.held -= batch.size
    exchange.ledger.buffered += batch.size


def _mark(tx: Transaction, exchange: State, batch: int, state: str) -> None:
    sql = "UPDATE exchange_parcels SET state = :state WHERE run_id = :run_id AND batch = :batch"
    tx.execute(sql, state=state, run_id=exchange.run.id, batch=batch)


def _drop_stale(tx: Transaction, exchange: State) -> None:
    if (oldest := rules.oldest_fresh_basis(exchange.settings, exchange.ledger)) > 0:
        sizes = tx.column(
            "DELETE FROM exchange_parcels WHERE run_id = :run_id AND state = 'fresh' AND basis < :basis RETURNING size",
            run_id=exchange.run.id,
            basis=oldest,
        )
        exchange.ledger.buffered -= sum(sizes)
        exchange.ledger.dropped += sum(sizes)
