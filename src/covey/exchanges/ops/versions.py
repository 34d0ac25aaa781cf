"""Versions of the weights, their pins, and the learner's checkpoint: storing them and finding them."""

from collections import defaultdict

from msgspec import Struct

from covey.core import leases, runs
from covey.core.blobs import Stored
from covey.core.operations import Id, Key, Name, Pending, Role, Row, RunRequest, Transaction, operation
from covey.core.rows import insert_row, put_row
from covey.core.runs import Run
from covey.errors import Invalid, NotFound
from covey.exchanges import rules
from covey.exchanges.ops import buffer as buffer_ops
from covey.exchanges.ops import frozen as frozen_ops
from covey.exchanges.ops import learners, members
from covey.exchanges.ops import replay as replay_ops
from covey.exchanges.ops.frozen import Frozen
from covey.exchanges.ops.state import KIND, Seen, State
from covey.wording.words import closest

PAGE = 100  # versions, each with 64 KiB of meta at most


class Publish(RunRequest):
    lease: Key
    weights: Stored  # a safetensors file
    meta: Stored | None = None
    checkpoint: Stored | None = None  # None leaves the last one in place
    batch: Id | None = None  # refuse unless this batch still counts
    consume: bool = False  # and consume it first
    after: Id | None = None  # the version last published or read; after a lapse, refuse if another has published since
    frozen: Frozen | None = None  # what was left out of `weights`
    learned: replay_ops.Learned | None = None  # from a learner that samples
    is_own: bool = False  # `after` was published under this lease


class Latest(RunRequest):
    newer_than: Id = 0
    to_play: bool = False  # also wait until an actor may play
    known: tuple[Id, Id] | None = None  # the run's id and the version that the caller has already
    with_base: bool = False  # the caller adds the frozen entries to the weights
    seen: Seen | None = None  # if a restore has undone version `newer_than`, any version will do


class Get(RunRequest):
    version: Id | Name | None = None  # a number, a pin's name, or None for the newest
    with_base: bool = False


class Pin(RunRequest):
    name: Name
    version: Id | None = None  # None removes the pin


class Listing(RunRequest):
    after: Id = 0


class Listed(Struct):
    version: int
    published: float
    meta: Stored | None
    pins: list[str]


class Version(Struct):
    run_id: int
    version: int
    weights: Stored | None = None  # None if the caller has them already
    meta: Stored | None = None
    base: Stored | None = None  # the frozen entries
    revision: int = 0  # the run's
    published: float = 0.0  # with the weights


@operation("exchange.publish", Role.ADMIN)
def publish(tx: Transaction, request: Publish) -> int:
    """Store the next version, and answer with its number."""
    leases.require(tx, request.lease)
    with State.changing(tx, request.run) as exchange:
        if request.is_own:
            learners.require_authorship(tx, exchange.run, request.lease, request.after or 0)
        learners.require_standing(tx, exchange.run, request.lease, request.after, exchange.ledger.version)
        frozen_ops.accept(tx, exchange, request.frozen)
        if request.batch is not None:
            buffer_ops.hold(tx, exchange, request.batch, request.lease)
            if request.consume:
                buffer_ops.consume_held(tx, exchange, request.batch)
        elif request.consume:
            raise Invalid("there is no batch to consume: name one")
        members.count_in(tx, exchange.run.id, request.lease, members.LEARNER)
        exchange.ledger.version += 1
        exchange.ledger.basis = exchange.ledger.batches
        _store_version(tx, exchange, request)
        _forget_old_weights(tx, exchange)
        if request.learned is not None:
            replay_ops.store_learned(tx, exchange, request.learned)
    return exchange.ledger.version


def _store_version(tx: Transaction, exchange: State, request: Publish) -> None:
    run, version = exchange.run, exchange.ledger.version
    origin = {"basis": exchange.ledger.basis, "published": tx.now, "publisher": request.lease}
    insert_row(tx, run, "exchange_versions", version=version, weights=request.weights, meta=request.meta, **origin)
    if (checkpoint := request.checkpoint) is not None:
        put_row(tx, run, "exchange_checkpoints", "run_id", version=version, checkpoint=checkpoint)


def _forget_old_weights(tx: Transaction, exchange: State) -> None:
    tx.execute(
        """UPDATE exchange_versions SET weights = NULL, weights_blob = NULL, meta = NULL, meta_blob = NULL
           WHERE run_id = :run_id AND version <= :version AND weights IS NOT NULL
               AND version NOT IN (SELECT version FROM exchange_pins WHERE run_id = :run_id)""",
        run_id=exchange.run.id,
        version=exchange.ledger.version - exchange.settings.keep,
    )


@operation("exchange.latest", Role.VIEWER, writes=False)
def latest(tx: Transaction, request: Latest) -> Version:
    """The newest version, waiting for one if need be."""
    exchange = State.find(tx, request.run)
    run, ledger = exchange.run, exchange.ledger
    if request.to_play:
        exchange.run.refuse_if_stopped()
        if reason := rules.policy_waits_for(exchange.settings, ledger):
            raise Pending(f"{reason} in {run.name!r}")
    if ledger.version <= request.newer_than and not (
        ledger.version and exchange.has_undone(request.newer_than, request.seen)
    ):
        wanted = f"a version after {request.newer_than}" if request.newer_than else "the first weights"
        raise Pending(f"the learner to publish {wanted} in {run.name!r}")
    if request.known == (run.id, ledger.version):
        return Version(run.id, ledger.version, revision=run.revision)
    return _read(tx, exchange, ledger.version, with_base=request.with_base)


@operation("exchange.get", Role.VIEWER, writes=False)
def get(tx: Transaction, request: Get) -> Version:
    """One of the versions that are kept or pinned."""
    exchange, version = State.find(tx, request.run), request.version
    if isinstance(version, str):
        version = _pinned_as(tx, exchange.run, version)
    return _read(tx, exchange, exchange.ledger.version if version is None else version, with_base=request.with_base)


def _read(tx: Transaction, exchange: State, version: int, *, with_base: bool) -> Version:
    row = _kept(tx, exchange, version)
    weights, meta = Stored(row.weights, row.weights_blob), Stored.of(row.meta, row.meta_blob)
    base = frozen_ops.entries(tx, exchange, with_base=with_base)
    return Version(exchange.run.id, version, weights, meta, base, exchange.run.revision, row.published)


def _kept(tx: Transaction, exchange: State, version: int) -> Row:
    name, newest = exchange.run.name, exchange.ledger.version
    if not newest:
        raise NotFound(f"{name!r} has no weights yet")
    row = tx.one(
        """SELECT weights, weights_blob, meta, meta_blob, published FROM exchange_versions
            WHERE run_id = :run_id AND version = :version AND weights IS NOT NULL""",
        run_id=exchange.run.id,
        version=version,
    )
    if row is None:
        keep = exchange.settings.keep
        raise NotFound(f"{name!r} has no version {version}: the newest is {newest}, and it keeps the last {keep}")
    return row


@operation("exchange.pin", Role.ADMIN)
def pin(tx: Transaction, request: Pin) -> None:
    """Give a name to a version, which then outlasts `keep`, or take the name away. A name that is in use moves."""
    exchange = State.lock(tx, request.run)
    run, name = exchange.run, request.name
    if request.version is None:
        _pinned_as(tx, run, name)
        tx.execute("DELETE FROM exchange_pins WHERE run_id = :run_id AND name = :name", run_id=run.id, name=name)
    else:
        _kept(tx, exchange, request.version)
        put_row(tx, run, "exchange_pins", "run_id, name", name=name, version=request.version)
    _forget_old_weights(tx, exchange)


def pinned(tx: Transaction, run: Run) -> dict[str, int]:
    """The version of each pin, oldest first."""
    return dict(tx.all("SELECT name, version FROM exchange_pins WHERE run_id = :id ORDER BY version, name", id=run.id))


def _pinned_as(tx: Transaction, run: Run, name: str) -> int:
    if name not in (pins := pinned(tx, run)):
        advice = f"; did you mean {close!r}?" if (close := closest(name, pins)) else ""
        raise NotFound(f"{run.name!r} has no version pinned as {name!r}{advice}")
    return pins[name]


@operation("exchange.versions", Role.VIEWER, writes=False)
def versions(tx: Transaction, request: Listing) -> list[Listed]:
    """A page of the versions that are kept or pinned, oldest first. An empty page is the end."""
    run = runs.find(tx, request.run, KIND)
    rows = tx.all(
        f"""SELECT version, published, meta, meta_blob FROM exchange_versions
            WHERE run_id = :run_id AND version > :after AND weights IS NOT NULL ORDER BY version LIMIT {PAGE}""",
        run_id=run.id,
        after=request.after,
    )
    names = defaultdict(list)
    for name, version in pinned(tx, run).items():
        names[version].append(name)
    return [Listed(row.version, row.published, Stored.of(row.meta, row.meta_blob), names[row.version]) for row in rows]


@operation("exchange.restore", Role.VIEWER, writes=False)
def restore(tx: Transaction, request: RunRequest) -> Stored | None:
    """The learner's last checkpoint."""
    sql = "SELECT checkpoint, checkpoint_blob FROM exchange_checkpoints WHERE run_id = :run_id"
    row = tx.one(sql, run_id=runs.find(tx, request.run, KIND).id)
    return None if row is None else Stored(*row)
