import json
from collections import OrderedDict
from datetime import date, datetime
from decimal import Decimal
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from covey.errors import Invalid
from covey.values import decode, describe, plain, terms
from covey.values.identity import identity as identity_of_tree
from covey.values.projection import project_document
from covey.values.results import project_result
from tests.values.samples import EVERYTHING, RECORD, type_name


def identity(value, version=None):
    return describe(value, version)[1]


def record_padded_with(byte):
    array = np.full(RECORD.itemsize, byte, "u1").view(RECORD)
    array["id"], array["point"], array["inner"]["name"] = 1, 2, "a"
    return array


@pytest.mark.parametrize(
    ("one", "other"),
    [
        ({"a": 1, "b": {"c": 2, "d": 3}}, {"b": {"d": 3, "c": 2}, "a": 1}),
        ({1: "a", (2,): "b", "c": None}, {"c": None, (2,): "b", 1: "a"}),
        ({0, 8, 16}, {16, 8, 0}),
        (0.0, -0.0),
        (float("nan"), -float("nan")),
        (Decimal("1.0"), Decimal("1.00")),
        (datetime(2020, 1, 1), datetime(2020, 1, 1, fold=1)),
        (np.array([0.0, np.nan]), np.array([-0.0, -np.nan])),
        (np.arange(6).reshape(2, 3), np.asfortranarray(np.arange(6).reshape(2, 3))),
        (record_padded_with(0), record_padded_with(255)),
        (torch.tensor([0.0], dtype=torch.bfloat16), torch.tensor([-0.0], dtype=torch.bfloat16)),
        (pd.date_range("2020", periods=3), pd.DatetimeIndex(list(pd.date_range("2020", periods=3)))),
    ],
    ids=type_name,
)
def test_equal_values_are_the_same_task(one, other):
    assert identity(one) == identity(other)


def test_values_types_and_versions_all_tell_tasks_apart():
    values = [1, 1.0, True, "1", b"1", Decimal(1), np.int64(1), np.array(1), np.array([1]), torch.tensor(1), Path("1")]
    values += [[1], (1,), {1}, frozenset({1}), {1: 2}, {2: 1}, {"1": 2}, OrderedDict(a=1, b=2), OrderedDict(b=2, a=1)]
    values += [date(2020, 1, 1), datetime(2020, 1, 1), pd.Timestamp("2020"), Decimal("1." + "0" * 40 + "1")]
    identities = {identity(value, version) for value in values for version in (None, "", "v2")}
    assert len(identities) == 3 * len(values)
    assert {len(each) for each in identities} == {16}


PLAIN = st.recursive(
    st.floats() | st.sampled_from([-0.0, -float("nan"), None, True]) | st.integers() | st.text() | st.binary(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(max_size=2), inner, max_size=3),
    max_leaves=5,
)


@settings(derandomize=True, database=None, deadline=None)
@given(PLAIN)
def test_a_plain_definition_has_the_identity_of_its_canonical_tree(value):
    assert identity(value) == identity_of_tree(value)


def test_a_version_must_be_text():
    with pytest.raises(Invalid, match="version must be text, not int"):
        describe({}, 2)


@pytest.mark.parametrize("value", EVERYTHING, ids=type_name)
def test_a_definition_read_back_describes_the_same_task_in_json_that_any_database_takes(value):
    data, *description = describe({"field": value}, None)
    assert list(describe(decode(data), None)[1:]) == description
    assert terms.is_safe(json.dumps(json.loads(description[1]), ensure_ascii=False))
    assert "\\u0000" not in description[1]


def test_large_things_are_summarised_in_the_projection():
    large = [np.zeros(10**5), bytes(10**6), "x" * 10**6, list(range(10**4)), [list(range(2000))] * 9]
    large += [dict.fromkeys(range(10**4)), {"k" * 10**6: 1}, np.empty((10**9, 0)), pd.Series(range(10**4))]
    assert max(len(describe({"field": value}, None)[2]) for value in large) < 400


@settings(derandomize=True, deadline=None)
@given(st.lists(st.integers() | st.floats(allow_nan=False), max_size=8))
def test_the_terms_of_numbers_sort_as_the_numbers_do(numbers):
    for a, b in combinations([*numbers, 0, 1, -1, -1.5, -1.55, 2**53 + 1, float(2**53)], 2):
        assert (terms.number(a) < terms.number(b), terms.number(a) == terms.number(b)) == (a < b, a == b)


@settings(derandomize=True, deadline=None)
@given(st.floats(1e-5, 10) | st.floats(-(2.0**53), 2.0**53))
def test_a_float_has_the_term_of_the_decimal_that_it_prints_as(number):
    assert terms.number(number) == terms.number(Decimal(repr(number)))


@settings(derandomize=True, deadline=None)
@given(st.lists(st.lists(st.sampled_from("\x00\x01\x02 0a\ud7ff\ud800\udfff\ue000")).map("".join), max_size=8))
def test_the_terms_of_text_sort_as_the_text_does(texts):
    for a, b in combinations(texts, 2):
        assert (terms.text(a).encode() < terms.text(b).encode(), terms.text(a) == terms.text(b)) == (a < b, a == b)


@pytest.mark.parametrize("value", [*EVERYTHING, len, np.zeros(1, np.clongdouble)], ids=type_name)
def test_the_plain_form_of_anything_is_strict_json(value):
    assert json.loads(json.dumps(plain(value), allow_nan=False, ensure_ascii=False).encode()) == plain(value)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ((1, 2.5, True, None, 2**70), [1, 2.5, True, None, 2**70]),
        ([float("nan"), -np.inf], ["NaN", "-Infinity"]),
        ({1: {10, 9}, (2, "a"): b"hi"}, {"1": [9, 10], '[2,"a"]': "aGk="}),
        ({1: "a", "1": "b"}, [[1, "a"], ["1", "b"]]),
        ([Decimal("1.10"), Path("a/b"), date(2020, 1, 2), pd.Timedelta("90s")], ["1.10", "a/b", "2020-01-02", 90.0]),
        (np.array(["2020-01-02", "NaT"], "M8[ns]"), ["2020-01-02T00:00:00.000000000", None]),
        ([np.empty((10**9, 0)), pd.RangeIndex(10**9)], [[], {"start": 0, "stop": 10**9, "step": 1}]),
        (torch.eye(2, dtype=torch.bfloat16), [[1.0, 0.0], [0.0, 1.0]]),
        (pd.DataFrame({"a": [1], "b": [pd.NA]}), {"columns": ["a", "b"], "index": [0], "data": [[1, None]]}),
    ],
    ids=type_name,
)
def test_the_plain_form_reads_naturally(value, expected):
    assert json.dumps(plain(value)) == json.dumps(expected)


@pytest.mark.parametrize(
    "keys", [(), ("loss",), ("z", "a", "é"), ("val/loss", "b"), ('"', "{0}"), (1, "1"), ("k" * 300,)]
)
def test_a_mapping_of_numbers_is_projected_as_any_other(keys):
    for number in (0, 3, -2.5, 1e-4, 0.00012, 1 / 7, 1e15 - 1, 2**64 - 1, 2**64, float("nan"), True, None):
        mapping = {key: number if place else 7 for place, key in enumerate(reversed(keys))}
        assert describe(mapping, None)[2] == project_result(mapping) == project_document(mapping)
