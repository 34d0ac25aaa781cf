"""Replays the fuzzer's seeds, and the kinds of input with which it has found faults."""

import json

import numpy as np
import pandas as pd
import pytest

from covey.cli.taskfiles import TaskFile
from covey.core import yaml_text
from covey.errors import Invalid
from covey.pools import needs
from covey.studies.spec import parse_spec
from covey.values import decode, encode, plain
from covey.values.unprojecting import unproject
from covey.values.weights import decode_weights
from tests.fuzz.seeds import SEEDS
from tests.fuzz.targets import TARGETS
from tests.fuzz.targets.shard import ROUTES
from tests.fuzz.targets.stored import framed


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_holds_for_its_seeds_whole_and_cut_short(name):
    for seed in SEEDS[name]:
        TARGETS[name](seed)
        TARGETS[name](seed[:-1])


@pytest.mark.parametrize(
    "value",
    [np.array(["\U0010ffff"], order + "U1") for order in "<>"]
    + [np.array([(1, ["\U0010ffff"])], [("a", "u1"), ("b", "U1", (1,))])[part] for part in (slice(None), 0)],
    ids=["little-endian", "big-endian", "records", "one record"],
)
def test_text_in_an_array_must_lie_within_unicode(value):
    data = encode(value)
    assert decode(data).tobytes() == value.tobytes()
    with pytest.raises(Invalid, match="a character that Unicode lacks"):
        decode(data.replace(b"\xff\xff\x10", b"\xff\xff\x11").replace(b"\x10\xff\xff", b"\x11\xff\xff"))


@pytest.mark.parametrize("key", ["a\0", 2**63])
def test_weights_are_not_read_under_a_name_that_they_could_not_be_published_under(key):
    nesting = json.dumps(["branch", "", False, [["leaf", key, "w", "array"]]])
    header = {"__metadata__": {"covey.nesting": nesting}, "w": {"dtype": "U8", "shape": [1], "data_offsets": [0, 1]}}
    with pytest.raises(Invalid, match="neither valid text nor a 64-bit integer"):
        decode_weights(framed(b"", json.dumps(header).encode(), b"\0"))


@pytest.mark.parametrize("day", ["13437-01-01", "-13437-01-01"])
def test_times_that_pandas_holds_but_cannot_hand_out_do_not_keep_the_rest_from_being_shown(day):
    distant = pd.DatetimeIndex(np.array([day], "M8[s]"), tz="UTC").tz_convert("Europe/Berlin")
    for value in (distant, pd.Series(distant), pd.DataFrame({"a": [1]}, distant)):
        TARGETS["values"](encode(value))
        assert plain([value, 2])[1] == 2


def test_rows_that_cost_nothing_to_store_are_not_spelt_out():
    shown = plain(decode(encode(pd.DataFrame(index=range(1000)))))
    assert shown == {"columns": [], "index": {"start": 0, "stop": 1000, "step": 1}, "data": []}


def test_damage_is_reported_even_if_the_damaged_part_cannot_be_printed():
    # An index names the form of its values with a word. This one has there an integer too long for Python to print.
    unprintable, word = encode(10**5000), encode("string")[1:]
    index = encode(pd.Index(["a"], dtype="string"))
    assert word in index
    with pytest.raises(Invalid, match="damaged: KeyError"):
        decode(framed(index[:1], index[9:].replace(word, unprintable[9:])))


def spec_with(parameter=1, **fields):
    return {"objective": {"metric": "loss", "direction": "minimize"}, "parameters": {"x": parameter}, **fields}


@pytest.mark.parametrize(
    "bounds",
    [
        {"low": -1e308, "high": 1e308},
        {"low": -1e308, "high": 1e308, "distribution": "normal"},
        {"low": 0, "high": 2**63 - 1},
        {"low": 0, "high": 5e-324, "distribution": "normal"},
        {"low": 5e-324, "high": 1, "step": 0.1, "log": True},
    ],
)
def test_a_range_at_the_edge_of_what_floats_hold_still_gives_its_own_points(bounds):
    spec = spec_with({"type": "float", **bounds})
    parse_spec(spec)
    TARGETS["specs"](json.dumps(spec).encode())


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (spec_with({"type": "int", "low": 1, "high": 1e30}), "must fit into 64 bits"),
        (spec_with({"type": "float", "low": 0, "high": 1, "step": 5e-324}), "more steps than can be counted"),
        (spec_with(collect={"patterns": ["(a)(b){99999999999}"]}), "not a regular expression"),
    ],
)
def test_a_number_too_large_for_a_spec_is_named(spec, cause):
    with pytest.raises(Invalid, match=cause):
        parse_spec(spec)


def test_a_size_can_be_given_as_it_is_shown_but_must_be_finite():
    assert needs.checked_amounts({"memory": needs.in_words({"memory": 2e13})[7:]}, "needs") == {"memory": 2e13}
    with pytest.raises(Invalid, match="a size such as"):
        needs.checked_amounts({"memory": "1e999G"}, "needs")


def test_a_task_file_may_name_its_version_of_yaml(tmp_path):
    (path := tmp_path / "tasks.yaml").write_text("%YAML 1.2\n---\n- {country: no}\n")
    with TaskFile(str(path)) as tasks:
        assert list(tasks) == [{"country": "no"}]


@pytest.mark.parametrize("value", ['!!int ""', '!!float ""', '"\\Uffffffff"'])
def test_whatever_the_parser_of_yaml_raises_is_explained(value):
    with pytest.raises(Invalid, match="not valid YAML"):
        yaml_text.read_documents("study.yaml", f"a: {value}".encode())
    TARGETS["task_files"](*TARGETS["task_files"].inputs(yaml_tasks=[f"a: {value}"]))


def test_a_projection_that_holds_no_terms_is_shown_as_unknown():
    assert unproject('{"a": 0, "b": "sx"}', "?") == {"a": "?", "b": "x"}


def test_a_lone_surrogate_in_json_does_not_keep_the_reader_from_being_handed_over():
    line = json.dumps({"\udcff": 1, "a\udcff": {"loss": 2, "epoch": "\udcff", "val_loss": "\udcff"}}) + "\n"
    TARGETS["metric_lines"](line.encode() * 3)
    TARGETS["metric_files"](*TARGETS["metric_files"].inputs(document_of_metrics=[f"[{line * 3}"]))


def test_a_unit_of_time_must_have_a_length():
    with pytest.raises(Invalid, match="damaged"):
        decode(encode(np.datetime64(1, "2Y")).replace(b"[2Y]", b"[0Y]"))


def test_a_history_does_not_make_the_value_of_an_earlier_record_count_again():
    document = '[{"loss": 0.5},\n {"log": [{"loss": 1}]},' + " " * 100 + '{"other": 2}]'
    TARGETS["metric_files"](*TARGETS["metric_files"].inputs(document_of_metrics=[document]))


def sampling(draw=(2, 0, 0, False, False), excluded=None):
    return "sample", {"draws": [(2, np.arange(2), draw, excluded)]}


@pytest.mark.parametrize(
    ("route", "arguments"),
    [
        sampling((2, -1, 0, False, False)),
        sampling((2, 0, -2, False, False)),
        sampling((2**62, 0, 0, True, False)),
        sampling((2, 0, 0, np.ones(2), False)),
        sampling(excluded="none"),
        sampling(excluded=np.zeros((1, 2), int)),
        sampling(excluded=np.zeros((2, 1))),
        ("step/1", {"places": [0], "rows": np.ones((1, 2)), "lr": "high"}),
        ("step/1", {"places": [0], "rows": np.ones((1, 2)), "lr": 10**400}),
        ("sync", {"build": np.ones(2)}),
    ],
)
def test_a_shard_refuses_arguments_that_no_client_of_ours_would_send(route, arguments):
    assert TARGETS["shard"](bytes([ROUTES.index(route)]) + encode(arguments)) == 400
