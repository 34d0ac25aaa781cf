"""What a workspace holds, whatever features it has: its tables and its blobs."""

from collections import Counter
from collections.abc import Iterator
from importlib import import_module
from typing import Any, NamedTuple

import sqlalchemy as sa

from covey.core.blobs import Stored
from covey.core.operations import Features, Transaction
from covey.core.schema import metadata
from covey.wording.words import listing

PAGE = 200


def tables_of(features: Features) -> list[sa.Table]:
    """Each table comes after those that it refers to."""
    for module in features.tables:
        import_module(module)
    return metadata.sorted_tables


def pages(tx: Transaction, query: str) -> Iterator[list[Any]]:
    """The rows of a query, in bounded memory."""
    if tx.dialect == "sqlite":
        cursor = tx.cursor(query, {})
        while rows := cursor.fetchmany(PAGE):
            yield rows
    else:
        name = f"pages_{abs(hash(query))}"  # psycopg remembers what each statement's columns are
        tx.execute(f"DECLARE {name} CURSOR FOR {query}")
        while rows := tx.cursor(f"FETCH {PAGE} FROM {name}", {}).fetchall():
            yield rows
        tx.execute(f"CLOSE {name}")


def take_your_time(tx: Transaction) -> None:
    """Let a transaction stay open while blobs are read or written."""
    if tx.dialect == "postgresql":
        tx.execute("SET LOCAL idle_in_transaction_session_timeout = 0")


def blobs_in_use(tx: Transaction) -> dict[str, Stored | None]:
    """The keys that rows refer to, each with its size and digest where the row has them."""
    found: dict[str, Stored | None] = {}
    for table, column in _blob_columns(tx):
        value = column.removesuffix("_blob")
        value = f'"{value}"' if value != column and value in table.columns else "NULL"
        for rows in pages(tx, f'SELECT "{column}", {value} FROM {table.name} WHERE "{column}" IS NOT NULL'):
            found.update((key, Stored.of(data, key) or found.get(key)) for key, data in rows)
    return found


class Owner(NamedTuple):
    run: str
    record: str  # in words, such as "the result of task 3"


def owners_of(tx: Transaction, keys: list[str]) -> dict[str, Owner]:
    """What each blob belongs to."""
    records = {}
    for table, column in _blob_columns(tx):
        names = [each.name for each in table.primary_key if each.name not in ("run_id", column)]
        selected = ", ".join(f'"{name}"' for name in (column, *names))
        for key, *row in tx.cursor(f'SELECT {selected} FROM {table.name} WHERE "{column}" IN :keys', {"keys": keys}):
            record = " ".join([table.name.removesuffix("s").replace("_", " "), *map(str, row)])
            records[key] = f"the {column.removesuffix('_blob').replace('_', ' ')} of {record}"
    runs = tx.all("SELECT key, run FROM blobs WHERE key IN :keys", keys=keys)
    return {key: Owner(run, records.get(key, "a value")) for key, run in runs}


def describe_loss(lost: dict[str, Owner]) -> str:
    """Blobs, their runs and their records, in a few words."""
    runs = [
        f"{count:,} of {run!r} ({listing(sorted(each.record for each in lost.values() if each.run == run), 5)})"
        for run, count in Counter(owner.run for owner in lost.values()).most_common()
    ]
    return f"{listing(runs, 5)}; the first is {min(lost)}"


def _blob_columns(tx: Transaction) -> list[tuple[sa.Table, str]]:
    """Those of stored values, and so without that of pins."""
    tables = {table.name: table for table in tables_of(tx.features)}
    names = (name.partition(".") for name in tx.features.blob_columns)
    return [(tables[table], column) for table, _, column in names if table != "pins"]
