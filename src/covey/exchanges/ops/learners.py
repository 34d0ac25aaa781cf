"""Keeps a learner that was replaced while it was silent from publishing its old model over the new one's work."""

from covey.core import leases
from covey.core.operations import Transaction
from covey.core.runs import Run
from covey.errors import LeaseLost

UNKNOWN = ""  # in place of a lease: the learners that began after a backup was taken, and so lapsed at its restore


def enrol(tx: Transaction, run_id: int, lease: str) -> None:
    """Have a lapse of this lease remembered. A lease that is renewed afterwards shows no trace of it."""
    sql = "INSERT INTO exchange_learners (lease_id, run_id) VALUES (:lease, :run_id) ON CONFLICT DO NOTHING"
    tx.execute(sql, lease=lease, run_id=run_id)


def note_lapse(tx: Transaction, event: leases.Lapsed) -> None:
    tx.execute(
        """UPDATE exchange_learners
           SET lapsed_at = (SELECT version FROM exchange_ledgers WHERE run_id = exchange_learners.run_id)
           WHERE lease_id = :lease AND lapsed_at IS NULL""",
        lease=event.lease,
    )


def note_restore(tx: Transaction) -> None:
    tx.execute(
        """INSERT INTO exchange_learners (lease_id, run_id, lapsed_at)
           SELECT :unknown, run_id, version FROM exchange_ledgers WHERE TRUE
           ON CONFLICT (lease_id, run_id) DO UPDATE SET lapsed_at = excluded.lapsed_at""",
        unknown=UNKNOWN,
    )


def require_authorship(tx: Transaction, run: Run, lease: str, version: int) -> None:
    """Raise `LeaseLost` if the number of a version that was published under this lease has gone to another's."""
    sql = "SELECT 1 FROM exchange_versions WHERE run_id = :run_id AND version = :version AND publisher != :lease"
    if tx.scalar(sql, run_id=run.id, version=version, lease=lease):
        raise LeaseLost(
            f"{run.name!r} was restored from a backup or made anew, and another learner has published a version "
            f"{version} of its own; to carry on, load `latest()` and `restore()` again"
        )


def require_standing(tx: Transaction, run: Run, lease: str, seen: int | None, newest: int) -> None:
    """Raise `LeaseLost` if the lease has lapsed since it last published, and another has published after `seen`."""
    key = {"lease": lease, "run_id": run.id}
    its_row = "lease_id = :lease AND run_id = :run_id"
    enrol(tx, run.id, lease)
    if seen is not None and seen > newest:  # a restore has undone it, and the numbers since are being given out again
        sql = "SELECT min(lapsed_at) FROM exchange_learners WHERE lease_id IN (:lease, :unknown) AND run_id = :run_id"
        since = tx.scalar(sql, **key, unknown=UNKNOWN)
    elif tx.scalar(f"SELECT lapsed_at FROM exchange_learners WHERE {its_row}", **key) is None:
        return
    else:
        since = seen
    sql = """SELECT max(version) FROM exchange_versions
             WHERE run_id = :run_id AND version > :since AND publisher != :lease"""
    if since is not None and (other := tx.scalar(sql, **key, since=since)):
        raise LeaseLost(
            f"this learner was silent past its lease, and another has published version {other} of {run.name!r} "
            f"since it saw version {seen}; to carry on, load `latest()` and `restore()` again"
        )
    tx.execute(f"UPDATE exchange_learners SET lapsed_at = NULL WHERE {its_row}", **key)
