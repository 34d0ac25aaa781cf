"""Filters and sort keys, which become SQL, and the dashboard's addresses that hold them."""

import json
import sqlite3
from functools import cache
from types import SimpleNamespace
from urllib.parse import parse_qsl

from covey.core.operations import Caller, Role
from covey.dashboard import filtering
from covey.dashboard.visit import Visit
from covey.errors import Invalid
from covey.pools import filters, sorting
from covey.values import describe

DEFINITIONS = [{}, 5, ["a", 1], {"a": 1, "b": "x"}, {"a": [1, {"b": None}], "a.b": 2.5}, {"a": {"b": [[1], "x"]}}]


def where(data):
    """A filter that is accepted is SQL that runs, and selects the same whether it came as JSON or from Python."""
    text = data.decode(errors="replace")
    try:
        selected = _select(text)
    except Invalid:
        return
    assert set(selected) <= {0, 1}
    assert _select(filters.prepare(json.loads(text)) or "{}") == selected


def sort_key(data):
    """A field that is accepted is SQL that runs, and loses no task."""

    def scalar(sql, **parameters):
        return _tasks().execute(sql, parameters).fetchone()

    tx, run = SimpleNamespace(dialect="sqlite", scalar=scalar), SimpleNamespace(id=1, name="pool")
    try:
        order, parameters = sorting.order_by(tx, run, [f"-definition.a{data.decode(errors='replace')}"])
    except Invalid:
        return
    assert len(_tasks().execute(f"SELECT id FROM tasks {order}", parameters).fetchall()) == len(DEFINITIONS)


def address(data):
    """A column's control turns the address of a table that can be shown into that of another."""
    query = data.decode(errors="replace")
    try:
        _show(query)
        answer = filtering.narrow(_visit(query))
    except Invalid:
        return
    _show(answer.body.decode().partition("?")[2])


def _show(query):
    shown = _visit(query).given(filtering.Shown)
    _select(filters.prepare(shown.parsed("where")) or "{}")
    _select(filters.prepare_result(shown.parsed("result")) or "{}")
    for condition in shown.conditions():
        assert condition.words


def _visit(query):
    return Visit(Caller("fuzzer", Role.ADMIN), {**dict(parse_qsl(query)), "run": "pool"}, None, None, None)


def _select(prepared):
    condition, parameters = filters.to_sql(prepared, "sqlite")
    return [matches for (matches,) in _tasks().execute(f"SELECT {condition} FROM tasks", parameters)]


@cache
def _tasks():
    database = sqlite3.connect(":memory:")
    database.execute("CREATE TABLE tasks (id INTEGER PRIMARY KEY, run_id DEFAULT 1, projection TEXT)")
    projections = [describe(each, None)[2:] for each in DEFINITIONS]
    database.executemany("INSERT INTO tasks (projection) VALUES (?)", projections)
    return database
