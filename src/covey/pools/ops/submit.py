"""The operations that add tasks to a pool.

A submission that is too large for one transaction is still taken whole or not at all. Its later parts are staged out
of sight, under a lease. One commit adds the first part and binds the rest to the pool, and the submitter then adds them
one by one. If the lease ends first, the upkeep adds what was bound and drops what was not.
"""

from collections.abc import Sequence
from typing import Annotated

import msgspec
from msgspec import Meta

from covey.core import blobs, leases, runs
from covey.core.operations import Deadline, Key, Role, Row, RunRequest, Transaction, operation
from covey.core.runs import Run
from covey.errors import LeaseLost
from covey.pools.messages import KIND, After, Identity, NewTask, Receipt, Terms
from covey.pools.ops import inputs as input_ops
from covey.pools.ops import needs as needs_ops
from covey.pools.ops import sweeps, transitions

LARGEST_SUBMISSION = 10_000

NewTasks = Annotated[list[NewTask], Meta(max_length=LARGEST_SUBMISSION)]
Position = Annotated[int, Meta(ge=1, lt=2**31)]  # part 0 comes with the commit

_decode = blobs.unpacker(list[tuple[str, blobs.Stored, str]]).decode

# For a pool that it takes to be small, PostgreSQL would compare every task with every identity. Only the unique
# index can answer this. An empty pool is not searched at all.
_SEEK_EACH = """
    SELECT identity, id FROM unnest(string_to_array(:identities, ',')) AS wanted, LATERAL (
        SELECT run_id, identity, id FROM tasks WHERE (run_id, identity) >= (:run_id, wanted)
        ORDER BY run_id, identity LIMIT 1
    ) AS nearest
    WHERE run_id = :run_id AND identity = wanted
        AND :run_id = (SELECT run_id FROM tasks WHERE run_id >= :run_id ORDER BY run_id LIMIT 1)"""


class Submit(RunRequest):
    tasks: NewTasks
    terms: Terms = msgspec.field(default_factory=Terms)
    after: After = []


class Lookup(RunRequest):
    identities: Annotated[list[Identity], Meta(max_length=LARGEST_SUBMISSION)]
    after: After = []


@operation("pool.submit", Role.ADMIN)
def submit(tx: Transaction, request: Submit) -> Receipt:
    """Add the tasks that the pool does not have yet. The first submission creates the pool."""
    run, inputs = input_ops.lock_with_inputs(tx, request.run, request.after)
    sweeps.wait_for_turn(tx, run)
    return add_tasks(tx, run, request.tasks, request.terms, inputs)


@operation("pool.lookup", Role.VIEWER, writes=False)
def lookup(tx: Transaction, request: Lookup) -> list[int | None]:
    """The id of the task with each identity, or null."""
    digest = input_ops.checked_digest(tx, request.after)
    identities = [input_ops.identity(own, digest) for own in request.identities]
    try:
        known = _ids_of(tx, runs.find(tx, request.run, KIND), identities)
    except runs.Missing:
        known = {}
    return [known.get(identity) for identity in identities]


def add_tasks(
    tx: Transaction, run: Run, tasks: Sequence[NewTask], terms: Terms, inputs: input_ops.InputSet | None = None
) -> Receipt:
    """Add tasks to a locked run, oldest first in the order given."""
    columns = {}
    if inputs is not None:
        tasks = [
            NewTask(input_ops.identity(each.identity, inputs.digest), each.definition, each.projection)
            for each in tasks
        ]
        columns = {"input_set": inputs.id, "blocked": inputs.state}
    ids = _ids_of(tx, run, [task.identity for task in tasks])
    fresh = {task.identity: task for task in tasks if task.identity not in ids}
    needs_ops.change(tx, run, list(ids.values()), terms.needs)
    for task in fresh.values():
        if task.definition.blob is not None:
            blobs.attach(tx, run.name, task.definition)
    ids.update(zip(fresh, transitions.create(tx, run, list(fresh.values()), terms, **columns), strict=True))
    return Receipt([ids[task.identity] for task in tasks], len(fresh))


def _ids_of(tx: Transaction, run: Run, identities: list[str]) -> dict[str, int]:
    if tx.dialect == "postgresql":
        return dict(tx.all(_SEEK_EACH, run_id=run.id, identities=",".join(identities)))
    sql = "SELECT identity, id FROM tasks WHERE run_id = :run_id AND identity IN :identities"
    return dict(tx.all(sql, run_id=run.id, identities=identities))


class Part(RunRequest):
    submission: Key
    position: Position


class Stage(Part):
    lease: Key
    tasks: NewTasks


class Commit(Submit, kw_only=True):
    submission: Key
    lease: Key
    staged: Position  # how many parts


def unpack(data: bytes) -> list[NewTask]:
    """Tasks that were checked before they were packed."""
    return [NewTask(*task) for task in _decode(data)]


@operation("pool.stage", Role.ADMIN)
def stage(tx: Transaction, request: Stage) -> None:
    """Store a later part of a large submission out of sight. It is dropped if the lease ends before `pool.commit`."""
    leases.require(tx, request.lease)
    tx.execute(
        "INSERT INTO submissions (id, run, lease_id) VALUES (:id, :run, :lease) ON CONFLICT (id) DO NOTHING",
        id=request.submission,
        run=request.run,
        lease=request.lease,
    )
    _require_open(tx, request)
    tx.execute(
        """INSERT INTO submission_parts (submission_id, position, size, tasks) VALUES (:id, :position, :size, :tasks)
           ON CONFLICT DO NOTHING""",
        id=request.submission,
        position=request.position,
        size=len(request.tasks),
        tasks=blobs.pack(request.tasks),
    )
    for task in request.tasks:
        if task.definition.blob is not None:
            _, key = blobs.attach(tx, request.run, task.definition)
            sql = "INSERT INTO submission_blobs (submission_id, blob_key) VALUES (:id, :key) ON CONFLICT DO NOTHING"
            tx.execute(sql, id=request.submission, key=key)


@operation("pool.commit", Role.ADMIN)
def commit(tx: Transaction, request: Commit) -> Receipt:
    """Add the first part of a large submission. From then on its staged parts are sure to be added too."""
    leases.require(tx, request.lease)
    run, inputs = input_ops.lock_with_inputs(tx, request.run, request.after)
    sweeps.wait_for_turn(tx, run)
    _require_open(tx, request)
    sql = "SELECT count(*) FROM submission_parts WHERE submission_id = :id"
    if tx.scalar(sql, id=request.submission) != request.staged:
        raise _lost(request)
    sql = "UPDATE submissions SET run_id = :run_id, terms = :terms, input_set = :input_set WHERE id = :id"
    terms = msgspec.json.encode(request.terms).decode()
    tx.execute(sql, id=request.submission, run_id=run.id, terms=terms, input_set=inputs and inputs.id)
    return add_tasks(tx, run, request.tasks, request.terms, inputs)


@operation("pool.add_part", Role.ADMIN)
def add_part(tx: Transaction, request: Part) -> Receipt | None:
    """Add a staged part of a committed submission. Null means that it is no longer staged."""
    run = runs.lock(tx, request.run, KIND)
    sql = "SELECT id, terms, input_set FROM submissions WHERE id = :id AND run_id = :run_id"
    submission = tx.one(sql, id=request.submission, run_id=run.id)
    return submission and _settle(tx, run, submission, request.position)


def incoming(tx: Transaction, run: Run) -> int:
    """How many submitted tasks have yet to be added, duplicates included."""
    sql = "SELECT sum(size) FROM submissions JOIN submission_parts ON submission_id = id WHERE run_id = :run_id"
    return int(tx.scalar(sql, run_id=run.id) or 0)


def _require_open(tx: Transaction, request: Stage | Commit) -> None:
    sql = "SELECT 1 FROM submissions WHERE id = :id AND run = :run AND lease_id = :lease AND terms IS NULL FOR UPDATE"
    if not tx.scalar(sql, id=request.submission, run=request.run, lease=request.lease):
        raise _lost(request)


def _lost(request: RunRequest) -> LeaseLost:
    return LeaseLost(f"no task was added to {request.run!r}: the lease lapsed while they were being sent; submit again")


def _settle(tx: Transaction, run: Run | None, submission: Row, position: int | None) -> Receipt | None:
    """Move a part into its locked run, or without one drop it. The submission goes with its last part."""
    sql = "DELETE FROM submission_parts WHERE submission_id = :id AND position = :position RETURNING tasks"
    data, receipt = tx.scalar(sql, id=submission.id, position=position), None
    if data is not None and run is not None:
        terms = msgspec.json.decode(submission.terms, type=Terms)
        receipt = add_tasks(tx, run, unpack(data), terms, input_ops.find(tx, submission.input_set))
    if not tx.scalar("SELECT 1 FROM submission_parts WHERE submission_id = :id LIMIT 1", id=submission.id):
        tx.execute("DELETE FROM submissions WHERE id = :id", id=submission.id)
    return receipt


def _abandoned(tx: Transaction) -> Row | None:
    """Those that a pool waits for come first."""
    return tx.one(
        """SELECT id, run_id, terms, input_set FROM submissions
           WHERE lease_id IS NULL ORDER BY run_id IS NULL, id LIMIT 1"""
    )


def _take_over(tx: Transaction) -> None:
    """One part at a time, so that other writers hardly wait."""
    if submission := _abandoned(tx):
        locked = runs.lock_all(tx, [] if submission.run_id is None else [submission.run_id])
        position = tx.scalar("SELECT min(position) FROM submission_parts WHERE submission_id = :id", id=submission.id)
        _settle(tx, next(iter(locked), None), submission, position)


ABANDONED = Deadline(lambda tx: _abandoned(tx) is not None, _take_over)
