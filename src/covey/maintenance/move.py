"""Moves a folder workspace into PostgreSQL and another blob store."""

from contextlib import closing, suppress
from functools import partial
from pathlib import Path

from blake3 import blake3

from covey.core.blob_store import BlobStore
from covey.core.blobs import Stored
from covey.core.engine import Engine
from covey.core.extras import require
from covey.core.operations import Transaction
from covey.errors import Conflict, NotFound
from covey.maintenance import checkpoints
from covey.maintenance.archive import spool_in
from covey.maintenance.copying import Copied, copy_rows, hashed, lost_among
from covey.maintenance.inventory import owners_of
from covey.maintenance.snapshot import engine_in, snapshot_of
from covey.storage import blob_home
from covey.storage.blob_home import open_blob_store
from covey.storage.disk import explaining_disk_errors
from covey.storage.folder import Folder
from covey.storage.read_only import ReadOnlyFolder


def move(folder: Folder, url: str, blobs: str, scratch: Path) -> Copied:
    """The rows arrive in one transaction, after the blobs. So a move that was killed can be run again.

    Checkpoint folders go to `scratch`, the folder of the server to come. A read-only folder is a backup, or its owner
    may go on with it, so moving one is a restore.
    """
    require("psycopg", "postgres", "storing a workspace in PostgreSQL")
    from covey.storage.postgres import PostgresDatabase

    source, store = folder.engine, open_blob_store(blobs)
    with closing(PostgresDatabase(url)) as database, folder.moving(str(database)):
        if store.location == source.blob_store.location:
            raise Conflict(f"the folder keeps {store.location} as its own, so the moved blobs need another place")
        database.migrate()
        target = Engine(database, store, source.features)
        workspace = source.transact(lambda tx: tx.scalar("SELECT id FROM upkeep"), writes=False)
        label = target.transact(partial(_require_new, workspace=workspace, name=str(database)))
        blob_home.put_label(store, workspace, label)
        with (
            spool_in(folder.database.path.parent) as spool,
            snapshot_of(source, spool, original_goes_on=isinstance(folder, ReadOnlyFolder)) as snapshot,
            engine_in(spool, source.features) as copy,
        ):
            arrived = {key: _copy_blob(key, source.blob_store, store) for key in snapshot.blobs}
            lost = lost_among(snapshot.blobs, arrived)
            unpacker = _copy_checkpoints(folder, spool, scratch.expanduser().resolve())
            sizes = [value.size for value in arrived.values() if value]

            def fill(tx: Transaction) -> Copied:
                _require_new(tx, workspace, str(database))
                copy.transact(partial(copy_rows, target=tx), writes=False)
                blob_home.claim(tx, store, workspace, label)
                size = snapshot.database.stat().st_size + sum(sizes) + unpacker.size
                return Copied(
                    tx.scalar("SELECT count(*) FROM runs"),
                    len(sizes),
                    size,
                    owners_of(tx, lost),
                    unpacker.folders,
                    checkpoints.elsewhere(tx) + unpacker.leading_out,
                )

            return target.transact(fill)


def _require_new(tx: Transaction, workspace: str, name: str) -> str:
    """Keeps servers from starting on the database during the transaction. Returns the id that it began with."""
    own, location = tx.all("SELECT id, blob_location FROM upkeep FOR UPDATE")[0]
    if own == workspace:
        raise Conflict(
            f"{name} already holds this workspace; serve it with `covey serve --database`, "
            "or to restore a backup, move that into a new database"
        )
    if location is not None:
        raise Conflict(f"{name} holds another workspace; a move needs a database that no server has used")
    return str(own)


def _copy_checkpoints(folder: Folder, spool: Path, scratch: Path) -> checkpoints.Unpacker:
    unpacker = checkpoints.Unpacker(scratch)
    if scratch != folder.scratch:
        with explaining_disk_errors(scratch):
            for file in checkpoints.files_of(folder.engine.features, folder.scratch, spool):
                unpacker.add(file)
            unpacker.finish()
    return unpacker


def _copy_blob(key: str, source: BlobStore, target: BlobStore) -> Stored | None:
    """The size and digest of what was copied, or None if the blob is missing."""
    with suppress(NotFound):
        size, hasher = source.size(key), blake3()
        target.write(key, hashed(source.parts(key, size), hasher))
        return Stored.in_blob(key, size, hasher.digest())
    return None
