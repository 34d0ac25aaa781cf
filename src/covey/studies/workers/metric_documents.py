"""Reads metrics from JSON whose records do not each take one line, as `json.dump` writes a result or a history.

Read line by line, a value would get the step that stands above it, which may be that of the record before.
"""

import json
import re
import zlib
from collections import Counter
from collections.abc import Collection, Iterator
from contextlib import suppress
from typing import Any

from covey.core.metrics import Report
from covey.core.operations import storable
from covey.pools.workers.metric_lines import Lines, Turn
from covey.studies.workers.collecting import Memory, Reader

LARGEST = 4 << 20  # bytes, since it is read whole after each change
#: A list of records, an object that goes on in the next line, or one whose first key holds a list.
OPENING = re.compile(rb'(?:\xef\xbb\xbf)?\s*(?:\[\s*\{|\{[ \r]*\n|\{"[^"\r\n]*": *\[)')

_BETWEEN = re.compile(r"[\s,\[\]]*")  # so the records of a list count before it is closed
_decode = json.JSONDecoder(parse_int=float).raw_decode


class Document:
    """`place` is plain data that says which values have been reported."""

    def __init__(self, place: Memory, reader: Reader) -> None:
        self._place = place
        self._reader = reader
        self._known: dict[str, Any] = place.setdefault("known", {})  # by key, its first entry and how many it has had
        self._counts: Counter[str] = Counter()

    def read(self, content: bytes, *, final: bool) -> Iterator[Report]:
        """The reports that are new in the file's whole content."""
        if (version := [zlib.crc32(content), final]) == self._place.get("version"):
            return
        self._place["version"] = version
        text, position = content.decode("utf-8-sig", "replace"), 0
        with suppress(ValueError, RecursionError):  # at the end, or at what is only half written
            while True:
                record, end = _decode(text, _BETWEEN.match(text, position).end())  # type: ignore[union-attr]
                if not isinstance(record, dict):
                    break
                yield from self._read_record(record, "", self._reader.spec.recorded, {})
                position = end
        if final:
            for line in Lines(text[position:].encode(), Turn(), final=True):
                yield from self._reader.read_line(line)

    def _read_record(
        self, record: dict[str, Any], prefix: str, wanted: Collection[str], step: dict[str, str]
    ) -> Iterator[Report]:
        """A name fits the end of a dotted key, unless an object around it has that name itself. Its own come last."""
        step_name = self._reader.spec.step_name or ""
        for key, value in record.items():
            if step_name and _fits(step_name.lower(), (prefix + key).lower()):
                step = {step_name: storable(str(value))}
        own = {}
        for key, value in record.items():
            inner = [each for each in value if isinstance(each, dict)] if isinstance(value, list) else []
            if isinstance(value, dict):
                rest = [name for name in wanted if name == key or name not in record]
                yield from self._read_record(value, f"{prefix}{key}.", rest, step)
            elif not inner:
                own[storable(prefix + key)] = storable(value) if isinstance(value, str) else value
            for each in inner:
                yield from self._read_record(each, f"{prefix}{key}.", wanted, step)
        for key, value in own.items():
            names = [name for name in wanted if _fits(name, key)]
            if names and self._is_new(key, [str(value), *step.values()]):
                for name in names:
                    if name != key:
                        self._note_inner(name, key)
                yield from self._reader.read_row(step | dict.fromkeys(names, str(value)))
            elif not names and isinstance(value, float) and key not in self._reader.last:
                self._reader.read_row({key: str(value)})  # to say which names there are

    def _is_new(self, key: str, entry: list[str]) -> bool:
        """A history is written again as it grows. One with another first entry is another history."""
        self._counts[key] += 1
        known = self._known
        if self._counts[key] == 1 and entry != known.get(key, {}).get("first"):
            known[key] = {"first": entry, "count": 0}
        if is_new := bool(self._counts[key] > known[key]["count"]):
            known[key]["count"] = self._counts[key]
        return is_new

    def _note_inner(self, name: str, key: str) -> None:
        if self._known.get(name, {}).get("count") == 1 and not self._counts[name]:
            self._known[name]["count"] = 0  # a result beside its history has the last word, even if it is unchanged
        if (other := self._place.setdefault("keys", {}).setdefault(name, key)) != key:
            self._reader.doubt(
                f"ambiguous {name}",
                f"{name!r} fits both {other!r:.100} and {key!r:.100}, so its curve mixes them, and the later counts; "
                "declare the metric by its full name",
            )


def _fits(name: str, key: str) -> bool:
    return key == name or key.endswith(f".{name}")
