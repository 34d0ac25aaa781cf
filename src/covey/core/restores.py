"""Makes sure that nothing from before a restore counts after it.

The original went on after its backup was taken, and handed out ids and fences of which the backup knows nothing. So
when work begins in a backup, every counter leaps further than the original can have come. The leap grows with the
backup's age, so a second restore of the same backup also passes whatever the first one handed out.
"""

import math

from msgspec import Struct

from covey.core.operations import Transaction

FASTEST_COUNTER = 200_000  # a second, kept up
CLOCK_ERROR = 50.0  # seconds
SHORTEST_LEAP = int(FASTEST_COUNTER * CLOCK_ERROR)  # so a lower id was not handed out after a restore


class Restored(Struct):
    """An event: work begins in a backup, so all that happened after `backed_up` is forgotten.

    Listeners end the holds that outlast a lease, and add `leap` to each counter by which a holder is known.
    """

    backed_up: float
    leap: int

    def skip_ids(self, tx: Transaction, table: str) -> None:
        """Leap over the next ids of a table."""
        sql = "INSERT INTO skipped_ids (table_name, after, leap) VALUES (:table, :after, :leap)"
        tx.execute(sql, table=table, after=(last := last_id(tx, table, "id")), leap=self.leap)
        set_last_id(tx, table, "id", last + self.leap)


def lies_between(earlier: int, later: int) -> bool:
    """Whether there may have been a restore between two readings of a run's revision, so that a copy is void."""
    return not 0 <= later - earlier < SHORTEST_LEAP


def last_id(tx: Transaction, table: str, column: str) -> int:
    """The highest id ever given to a row, even one that has since been deleted."""
    if tx.dialect == "sqlite":
        counted = tx.scalar("SELECT seq FROM sqlite_sequence WHERE name = :table", table=table)
    else:
        sql = "SELECT pg_sequence_last_value(CAST(pg_get_serial_sequence(:table, :column) AS regclass))"
        counted = tx.scalar(sql, table=table, column=column)
    return max(counted or 0, tx.scalar(f'SELECT max("{column}") FROM {table}') or 0)


def set_last_id(tx: Transaction, table: str, column: str, last: int) -> None:
    if tx.dialect == "sqlite":
        tx.execute("DELETE FROM sqlite_sequence WHERE name = :table", table=table)
        tx.execute("INSERT INTO sqlite_sequence (name, seq) VALUES (:table, :last)", table=table, last=last)
    else:
        # As one that was given out, since PostgreSQL reports no last value for a sequence that was only told its next.
        sql = "SELECT setval(pg_get_serial_sequence(:table, :column), greatest(:last, 1), :last > 0)"
        tx.execute(sql, table=table, column=column, last=last)


def deleted_among(tx: Transaction, table: str, ids: list[int]) -> set[int]:
    """The ids whose rows this database had, and has no more. Those that it lost to a restore were never deleted."""
    absent = set(ids) - set(tx.column(f"SELECT id FROM {table} WHERE id IN :ids", ids=ids) if ids else [])
    if not absent:
        return absent
    leaps = tx.all("SELECT after, leap FROM skipped_ids WHERE table_name = :table", table=table)
    last = last_id(tx, table, "id")
    return {each for each in absent if each <= last and not any(0 < each - after <= leap for after, leap in leaps)}


def mark_as_backup(tx: Transaction) -> None:
    """A copy of a backup keeps the earlier time."""
    tx.execute("UPDATE upkeep SET backed_up = coalesce(backed_up, :now)", now=tx.now)


def mark_as_found_backup(tx: Transaction) -> None:
    """For a copy that was taken at an unknown time, though not before its leases were last checked."""
    tx.execute("UPDATE upkeep SET backed_up = coalesce(backed_up, checked) WHERE checked > 0")
    tx.execute("UPDATE upkeep SET backed_up = coalesce(backed_up, (SELECT max(created) FROM runs))")


def is_backup(tx: Transaction) -> bool:
    return tx.scalar("SELECT backed_up FROM upkeep") is not None


def begin_work(tx: Transaction) -> None:
    """Turn a backup into a workspace in use."""
    if (backed_up := tx.scalar("SELECT backed_up FROM upkeep FOR UPDATE")) is not None:
        tx.execute("UPDATE upkeep SET backed_up = NULL")
        hundredths = math.ceil(100 * (abs(tx.now - backed_up) + CLOCK_ERROR))
        tx.emit(Restored(backed_up, hundredths * FASTEST_COUNTER // 100))


def advance_runs(tx: Transaction, restored: Restored) -> None:
    for name in tx.column("UPDATE runs SET revision = revision + :leap RETURNING name", leap=restored.leap):
        tx.wake(name)
    restored.skip_ids(tx, "runs")
