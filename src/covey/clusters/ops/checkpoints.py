"""A checkpoint is a copy of the list of datasets, each with its snapshot, and the user's own state."""

from typing import Annotated

from msgspec import Meta, Struct

from covey.clusters.ops import datasets, snapshots
from covey.clusters.ops.datasets import Dataset, Entry
from covey.clusters.specs import KIND
from covey.core import blobs, runs
from covey.core.blobs import Stored
from covey.core.operations import Id, Role, RunRequest, Transaction, operation
from covey.core.runs import Run
from covey.errors import Conflict, NotFound


class Rebase(RunRequest):
    drafts: list[tuple[Id, Id]]  # the id of each table that has changed, and of its new snapshot


class Commit(Rebase):
    state: Stored | None = None
    keep: Annotated[int, Meta(ge=1, le=2**31 - 1)] | None = None


class Select(RunRequest):
    checkpoint: Id


class Adopt(RunRequest):
    entries: list[Entry]


class Summary(Struct):
    id: int
    created: float


class Contents(Struct):
    datasets: list[Dataset]
    state: Stored | None


@operation("cluster.rebase", Role.WORKER)
def rebase(tx: Transaction, request: Rebase) -> None:
    """Make drafts the snapshots that shards without files build their tables from."""
    run = runs.lock(tx, request.run, KIND)
    for dataset, snapshot in request.drafts:
        snapshots.seal(tx, run, snapshot)
        if not tx.execute(
            """UPDATE cluster_datasets SET snapshot_id = :snapshot
               WHERE id = :id AND run_id = :run_id AND checkpoint_id IS NULL""",
            snapshot=snapshot,
            id=dataset,
            run_id=run.id,
        ):
            raise Conflict(f"a table of {run.name!r} was deleted or restored while it was being saved")
    snapshots.drop_unused(tx, run)


@operation("cluster.checkpoint", Role.WORKER)
def commit(tx: Transaction, request: Commit) -> int:
    """Rebase, and record every dataset as a checkpoint. With `keep`, only that many of the latest remain."""
    rebase.function(tx, request)
    run = runs.find(tx, request.run, KIND)
    state, blob = blobs.attach(tx, run.name, request.state)
    checkpoint: int = tx.scalar(
        """INSERT INTO cluster_checkpoints (run_id, created, state, state_blob)
           VALUES (:run_id, :now, :state, :blob) RETURNING id""",
        run_id=run.id,
        now=tx.now,
        state=state,
        blob=blob,
    )
    datasets.renew(tx, run, datasets.held(tx, run), checkpoint)
    if request.keep:
        _drop(tx, run, [old.id for old in summaries(tx, run)[: -request.keep]])
    return checkpoint


@operation("cluster.checkpoints", Role.VIEWER, writes=False)
def list_checkpoints(tx: Transaction, request: RunRequest) -> list[Summary]:
    """A cluster's checkpoints, oldest first."""
    return summaries(tx, runs.find(tx, request.run, KIND))


@operation("cluster.read_checkpoint", Role.VIEWER, writes=False)
def read(tx: Transaction, request: Select) -> Contents:
    """What a checkpoint holds."""
    run = runs.find(tx, request.run, KIND)
    sql = "SELECT state, state_blob FROM cluster_checkpoints WHERE id = :id AND run_id = :run_id"
    if (row := tx.one(sql, id=request.checkpoint, run_id=run.id)) is None:
        raise NotFound(f"cluster {run.name!r} has no checkpoint {request.checkpoint}")
    return Contents(datasets.held(tx, run, request.checkpoint), Stored.of(row.state, row.state_blob))


@operation("cluster.restore", Role.WORKER)
def restore(tx: Transaction, request: Select) -> None:
    """Put every dataset of a checkpoint back. Those created since stay as they are."""
    run = runs.lock(tx, request.run, KIND)
    intact = {each.snapshot for each in datasets.held(tx, run) if each.kind == "graph"}  # graphs never change
    saved = read.function(tx, request).datasets
    datasets.renew(tx, run, [each for each in saved if each.snapshot not in intact])
    snapshots.drop_unused(tx, run)


@operation("cluster.adopt", Role.WORKER)
def adopt(tx: Transaction, request: Adopt) -> None:
    """Restore datasets that were copied from another cluster's checkpoint."""
    run = runs.lock(tx, request.run, KIND)
    for entry in request.entries:
        datasets.accept(tx, run, entry)
    datasets.renew(tx, run, request.entries)
    snapshots.drop_unused(tx, run)


@operation("cluster.delete_checkpoint", Role.WORKER)
def delete(tx: Transaction, request: Select) -> None:
    """Delete a checkpoint, and the snapshots that only it needed."""
    run = runs.lock(tx, request.run, KIND)
    read.function(tx, request)
    _drop(tx, run, [request.checkpoint])


def summaries(tx: Transaction, run: Run) -> list[Summary]:
    sql = "SELECT id, created FROM cluster_checkpoints WHERE run_id = :run_id ORDER BY id"
    return tx.structs(Summary, sql, run_id=run.id)


def _drop(tx: Transaction, run: Run, ids: list[int]) -> None:
    tx.execute("DELETE FROM cluster_checkpoints WHERE id IN :ids", ids=ids)
    snapshots.drop_unused(tx, run)
