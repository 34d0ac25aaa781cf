"""Writes a row of one of a run's tables. A `Stored` among its values is attached, and fills its two columns."""

from covey.core import blobs
from covey.core.blobs import Stored
from covey.core.operations import Transaction
from covey.core.runs import Run


def insert_row(tx: Transaction, run: Run, table: str, /, **values: object) -> None:
    put_row(tx, run, table, "", **values)


def put_row(tx: Transaction, run: Run, table: str, key: str, /, **values: object) -> None:
    """In place of the row that has the same `key`, which lists columns as SQL does."""
    row = {"run_id": run.id, **values}
    for name, value in values.items():
        if isinstance(value, Stored):
            row[name], row[f"{name}_blob"] = blobs.attach(tx, run.name, value)
    sql = f"INSERT INTO {table} ({', '.join(row)}) VALUES ({', '.join(f':{name}' for name in row)})"
    if key:
        changes = (f"{name} = :{name}" for name in row if name not in key.split(", "))
        sql += f" ON CONFLICT ({key}) DO UPDATE SET {', '.join(changes)}"
    tx.execute(sql, **row)
