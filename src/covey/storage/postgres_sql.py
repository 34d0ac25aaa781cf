"""Runs the portable SQL of `covey.core.operations` on PostgreSQL, with values that go in and out as on SQLite."""

import re
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache
from itertools import accumulate
from typing import Any, TypeAlias

import psycopg
from psycopg.abc import Buffer
from psycopg.adapt import AdaptersMap, Dumper, Loader
from psycopg.pq import Format
from psycopg.types.numeric import Int8BinaryDumper, NumericBinaryLoader
from psycopg.types.string import StrBinaryDumper

from covey.core.operations import Transaction, id_among

Connection: TypeAlias = psycopg.Connection[Any]

_LITERAL_OR_PARAMETER = re.compile(r"'[^']*'|(?P<test>\b(?:NOT )?IN )?(?<!:):(?P<name>[A-Za-z_]\w*)")
_LIST_TESTS = {"IN ": "= ANY({})", "NOT IN ": "<> ALL({})"}


class PostgresTransaction(Transaction):
    dialect = "postgresql"

    def __init__(self, connection: Connection, clock: Callable[[], float]) -> None:
        super().__init__(clock)
        self._connection = connection

    def cursor(self, sql: str, parameters: Mapping[str, Any]) -> psycopg.Cursor[Any]:
        sql, names, lists = _translate(sql, tuple(name for name, value in parameters.items() if value is None))
        values = [_Array(parameters[name]) if name in lists else parameters[name] for name in names]
        return self._connection.execute(sql, values, binary=True)

    def interrupt(self) -> None:
        with suppress(psycopg.Error):
            self._connection.cancel_safe()

    def execute_many(self, sql: str, rows: Iterable[Mapping[str, Any]]) -> None:
        sql, names, _ = _translate(sql, ())
        values = [[row[name] for name in names] for row in rows]
        if len(values) == 1:
            self._connection.execute(sql, values[0])
        elif values:
            self._connection.cursor().executemany(sql, values)

    def insert_many(
        self, table: str, shared: Mapping[str, Any], columns: Sequence[str], rows: Sequence[tuple[Any, ...]]
    ) -> None:
        names, same = ", ".join([*shared, *columns]), tuple(shared.values())
        if len(rows) == 1:  # COPY takes two round trips, and is never prepared
            values = {f"value{position}": value for position, value in enumerate(same + rows[0])}
            self.cursor(f"INSERT INTO {table} ({names}) VALUES (:{', :'.join(values)})", values)
            return
        same = tuple(str(each) if type(each) in (int, float) else each for each in same)  # once, and not for each row
        with self._connection.cursor().copy(f"COPY {table} ({names}) FROM STDIN") as copy:
            for row in rows:
                copy.write_row(same + row)

    def _update_several(
        self,
        table: str,
        columns: Mapping[str, str],
        values: Mapping[int, tuple[Any, ...]],
        changes: str,
        parameters: Mapping[str, Any],
    ) -> None:
        ids = sorted(values)
        among, own = id_among(ids)
        # width_bucket finds a row's place in the sorted ids. For a join, the planner might read the whole table.
        place = "width_bucket(id, CAST(:ids AS bigint[]))" if "ids" in own else "id - :first_id + 1"
        assignments = []
        for index, (column, kind) in enumerate(columns.items()):
            value, packed = _packed(column, kind, [values[row][index] for row in ids], place)
            assignments.append(f"{column} = {value}")
            own |= packed
        self.execute(f"UPDATE {table} SET {', '.join(assignments)}, {changes} WHERE {among}", **own, **parameters)


def _packed(name: str, kind: str, values: list[Any], place: str) -> tuple[str, dict[str, Any]]:
    """The expression for the value at a place, and its parameters.

    The values go end to end. An array of them is slow to build, and is searched from its start for every row.
    """
    parts = [(value.encode() if kind == "text" else value) if value else b"" for value in values]
    starts = _Array(accumulate(map(len, parts), initial=1))
    sizes = _Array(-1 if value is None else len(part) for value, part in zip(values, parts, strict=True))
    start, size = (f"(CAST(:{name}_{each} AS integer[]))[{place}]" for each in ("starts", "sizes"))
    value = f"substr(:{name}, {start}, nullif({size}, -1))"
    parameters = {name: b"".join(parts), f"{name}_starts": starts, f"{name}_sizes": sizes}
    return f"convert_from({value}, 'UTF8')" if kind == "text" else value, parameters


@lru_cache(maxsize=1024)
def _translate(sql: str, nulls: tuple[str, ...]) -> tuple[str, list[str], set[str]]:
    """The statement with numbered parameters, their names in order, and which of them are lists.

    A null is written into the statement: as a parameter it has no type, so that `:x IS NULL` would be refused.
    """
    numbers: dict[str, int] = {}
    lists = set()

    def replace(match: re.Match[str]) -> str:
        name, test = match["name"], match["test"]
        if name is None:
            return match[0]
        placeholder = "NULL" if name in nulls else f"${numbers.setdefault(name, len(numbers) + 1)}"
        if test is None:
            return placeholder
        lists.add(name)
        return _LIST_TESTS[test].format(placeholder)

    return _LITERAL_OR_PARAMETER.sub(replace, sql), list(numbers), lists


class _Array(list[int | str]):
    """A list that takes its type from the column that it is compared with."""


class _ArrayDumper(Dumper):
    def dump(self, obj: _Array) -> bytes:
        items = [str(item) if isinstance(item, int) else _quoted(item) for item in obj]
        return f"{{{','.join(items)}}}".encode()


def _quoted(text: str) -> str:
    return '"{}"'.format(text.replace("\\", "\\\\").replace('"', '\\"'))


class _FlagDumper(Dumper):
    oid = Int8BinaryDumper.oid

    def dump(self, obj: bool) -> bytes:
        return b"1" if obj else b"0"


class _FlagLoader(Loader):
    format = Format.BINARY

    def load(self, data: Buffer) -> int:
        return data[0]


class _NumberLoader(NumericBinaryLoader):
    """A sum or mean of whole numbers, which would otherwise be a Decimal."""

    def load(self, data: Buffer) -> Any:
        number = super().load(data)
        return int(number) if number.as_tuple().exponent == 0 else float(number)


ADAPTERS = AdaptersMap(psycopg.adapters)
# One type for each of Python's, whatever the value, so that a statement is prepared once and sums do not overflow.
ADAPTERS.register_dumper(int, Int8BinaryDumper)
ADAPTERS.register_dumper(str, StrBinaryDumper)
ADAPTERS.register_dumper(bool, _FlagDumper)
ADAPTERS.register_dumper(_Array, _ArrayDumper)
ADAPTERS.register_loader("bool", _FlagLoader)
ADAPTERS.register_loader("numeric", _NumberLoader)
