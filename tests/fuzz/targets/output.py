"""What a user's script prints, and the files that it writes its metrics to."""

import re

import msgspec

from covey.core.metrics import Report
from covey.pools.workers import metric_lines as printed
from covey.studies.workers.collecting import Reader
from covey.studies.workers.metric_files import MetricFiles
from tests.fuzz.targets.parts import OneOf, scratch_file
from tests.studies.workers.reading import handed_over, read_log, spec_for

READER_SPEC = spec_for("loss", "val loss", "val_loss", step="epoch")
PATTERN_SPEC = spec_for("loss", step="epoch", patterns=[r"(\w+) is (\S+)", r"\[(?P<epoch>.*?)\]"])


def metric_lines(data):
    """A log gives the same reports wherever it was cut and handed over, and its tail is safe on a terminal."""
    whole = read_log(READER_SPEC, data)
    assert repr(read_log(READER_SPEC, data, cuts=[len(data) // 3, len(data) // 2])) == repr(whole)
    for report in whole[0]:
        msgspec.msgpack.decode(msgspec.msgpack.encode(report), type=Report)
    for line in printed.Lines(data, printed.Turn(), final=True):
        for name, number in printed.parse_line(line).items():
            assert type(number) is float and len(name) <= 256
    assert not re.search(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", printed.last_lines(data))


def table_of_metrics(data):
    _check_followed(READER_SPEC, "metrics.csv", data)


def lines_of_metrics(data):
    _check_followed(READER_SPEC, "metrics.log", data)


def document_of_metrics(data):
    _check_followed(READER_SPEC, "metrics.json", data)


def metrics_by_pattern(data):
    _check_followed(PATTERN_SPEC, "metrics.log", data)


def _check_followed(spec, name, data):
    """A file gives the same reports however it grew and was handed over, and with Windows' line ends or a BOM."""
    whole = _follow(spec, name, [data])
    assert _follow(spec, name, [data[: len(data) // 3], data[: len(data) // 2], data]) == whole
    if b"\r" not in data and not data.startswith((b"\n", b"\xef")):
        assert _follow(spec, name, [b"\xef\xbb\xbf" + data.replace(b"\n", b"\r\n")]) == whole


def _follow(spec, name, stages):
    reader, reports = Reader(spec, {}), []
    for left, content in zip(reversed(range(len(stages))), stages, strict=True):
        reader = handed_over(reader)
        reports += MetricFiles(scratch_file(name, content)).read(reader, printed.Turn(), final=not left)
    reports += reader.finish()
    return repr(msgspec.msgpack.decode(msgspec.msgpack.encode(reports), type=list[Report])), reader.notices


metric_files = OneOf(table_of_metrics, lines_of_metrics, document_of_metrics, metrics_by_pattern)
