"""Who may call a cluster's shards: the holders of the workspace's tokens, and of a folder workspace's private keys."""

import hmac
import os
from contextlib import suppress
from pathlib import Path

from covey.access import tokens
from covey.access.tokens import Digest
from covey.clusters.specs import KIND
from covey.core import runs
from covey.core.operations import Caller, Role, RunRequest, Transaction, operation
from covey.storage.disk import explaining_disk_errors, write_secret_once


class Credential(RunRequest):
    digest: Digest


@operation("cluster.trust", Role.ADMIN, repeatable=True)
def trust(tx: Transaction, request: Credential) -> None:
    """Have the shards accept a private key, given by its digest."""
    tx.execute(
        "INSERT INTO cluster_keys (run_id, digest) VALUES (:run_id, :digest) ON CONFLICT DO NOTHING",
        run_id=runs.find(tx, request.run, KIND).id,
        digest=request.digest,
    )


@operation("cluster.identify", Role.WORKER, writes=False)
def identify(tx: Transaction, request: Credential) -> Caller | None:
    """For a shard: who a token, a pass or a key stands for, unless it is unknown or revoked."""
    run = runs.find(tx, request.run, KIND)
    sql = "SELECT 1 FROM cluster_keys WHERE run_id = :run_id AND digest = :digest"
    if tx.scalar(sql, run_id=run.id, digest=request.digest):
        return Caller("key", Role.WORKER)
    key = runs.key_of(tx, run)
    for digest in tx.column("SELECT digest FROM tokens WHERE revoked IS NULL AND client IS NULL"):
        if request.digest == tokens.digest_of(pass_for(digest, key).encode()):
            return tokens.find(tx, digest)
    return tokens.find(tx, request.digest)


def pass_for(digest: str, cluster_key: str) -> str:
    """What a client shows in place of its token. A worker may serve a shard, and must not learn an admin's token."""
    return hmac.new(digest.encode(), cluster_key.encode(), "sha256").hexdigest()


def private_key(folder: Path) -> str:
    """This user's key in a folder workspace, made on first use."""
    path = folder / f"shards-{os.getuid()}.key"
    with explaining_disk_errors(folder):
        while True:
            with suppress(FileNotFoundError):
                if key := path.read_text():
                    return key
                path.unlink()  # release 0.1.0 did not sync it, so a power cut could leave it empty
            write_secret_once(path, tokens.generate().encode())
