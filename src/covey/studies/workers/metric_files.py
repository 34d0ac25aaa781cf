"""Follows the files that a trial's command writes its metrics to: text, tables, JSON and TensorBoard's event files."""

import csv
import glob
import logging
import time
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

from covey.core.metrics import Report
from covey.pools.workers import metric_lines
from covey.pools.workers.metric_lines import CHUNK, Lines, Turn
from covey.studies.workers import metric_documents
from covey.studies.workers.collecting import Memory, Reader

SEAM = 64  # how many of the bytes last read from a file are kept, to notice that it has been rewritten
SEARCH_INTERVAL = 0.5  # for files that match a pattern

log = logging.getLogger("covey")


class MetricFiles:
    """The file at a path, or the files that match it if it holds `*`."""

    def __init__(self, path: Path, *, set_aside: bool = False) -> None:
        self.is_behind = True
        self._path = path
        self._is_pattern = "*" in str(path)
        self._matches = [] if self._is_pattern else [path]
        self._search_at = 0.0
        if set_aside and not self._is_pattern and path.is_file():
            path.replace(f"{path}.old")

    def survey(self) -> Memory:
        """What a pattern matches before the job starts. Those may be other runs' files, so they are not set aside."""
        if not self._is_pattern:
            return {}
        places = {}
        for path in self._search():
            with suppress(OSError):
                places[str(path)] = {"old": _fingerprint(path)}
        return {"files": places}

    def read(self, reader: Reader, turn: Turn, *, final: bool) -> Iterator[Report]:
        """The reports in what the files have gained. `is_behind` then says whether some of it is still unread."""
        memory = reader.memory
        if self._is_pattern and (final or time.monotonic() >= self._search_at):
            self._matches, self._search_at = self._search(), time.monotonic() + SEARCH_INTERVAL
        self.is_behind = True
        for path in self._matches:
            place = memory.setdefault("files", {}).setdefault(str(path), {}) if self._is_pattern else memory
            with suppress(OSError):  # most likely not written yet; if it never is, the trial lacks its objective
                followed = _File(path, place, reader)
                for report in followed.read(turn, final=final):
                    if (first := memory.setdefault("first file", str(path))) != str(path):
                        reader.doubt(
                            "several files",
                            f"collect.file matches both {first} and {path}, so their curves are mixed; narrow it",
                        )
                    yield report
                if followed.is_behind:
                    return
        self.is_behind = False

    def _search(self) -> list[Path]:
        pattern = glob.escape(str(self._path)).replace("[*]", "*")
        paths = map(Path, glob.iglob(pattern, recursive=True))  # noqa: PTH207
        return sorted(path for path in paths if path.is_file())


class _File:
    """One file: lines of text, or a table from the line on that has a metric's name as a heading.

    `place` is plain data that says how far it has been read.
    """

    def __init__(self, path: Path, place: Memory, reader: Reader) -> None:
        self.is_behind = False
        self._path = path
        self._place = place
        self._spec = reader.spec
        self._reader = reader

    def read(self, turn: Turn, *, final: bool) -> Iterator[Report]:
        place = self._place
        with self._path.open("rb") as file:
            if not self._find_place(file):
                return
            if (content := self._document(file)) is not None:
                yield from metric_documents.Document(place, self._reader).read(content, final=final)
                return
            start, seam = place["position"], place["seam"]
            file.seek(start)
            data = file.read(CHUNK)
        lines = Lines(data, turn, final=final and len(data) < CHUNK)
        for line in lines:
            yield from self._read_line(line.removeprefix("\ufeff"), is_old=start + lines.used <= place.get("muted", 0))
        place.update(position=start + lines.used, seam=(seam + data[: lines.used])[-SEAM:])
        self.is_behind = len(data) == CHUNK or not lines.is_exhausted

    def _find_place(self, file: BinaryIO) -> bool:
        """Go back to the start of a file that was rewritten. Returns False while the job has not touched it."""
        place = self._place
        if old := place.get("old"):
            if (now := _fingerprint(self._path)) == old:
                return False
            size, _, seam = place.pop("old")
            place["muted"] = size if now[0] > size and _before(file, size) == seam else 0
        if _before(file, place.setdefault("position", 0)) != place.setdefault("seam", b""):
            known = max(place.get("rows", 0), place.get("known rows", 0))
            place.update({"position": 0, "seam": b"", "muted": 0, "header": None, "rows": 0, "known rows": known})
        return True

    def _document(self, file: BinaryIO) -> bytes | None:
        """All that it holds, if that is JSON which cannot be read line by line."""
        has_patterns = self._spec.collect and self._spec.collect.patterns
        file.seek(0)
        if self._path.suffix.lower() != ".json" or has_patterns or self._place.get("muted"):
            return None
        if not metric_documents.OPENING.match(opening := file.read(1000)):
            return None
        if self._path.stat().st_size <= metric_documents.LARGEST:
            return opening + file.read(metric_documents.LARGEST)
        self._reader.doubt(
            "large document",
            f"{self._path.name} has more than {metric_documents.LARGEST:,} bytes, so it is read line by line, and a "
            "value may get the wrong step; write one JSON object a line",
        )
        return None

    def _read_line(self, line: str, *, is_old: bool) -> list[Report]:
        place = self._place
        if self._take_header(line):
            return []
        header = place.get("header")
        cells = _cells(line, place["delimiter"]) if header else []
        if not header or not any(cells) or (len(cells) < 2 and metric_lines.pairs(line)):
            return [] if is_old else self._reader.read_line(line)
        if len(cells) < len(header) or any(cells[len(header) :]):
            self._reader.doubt(
                "ragged table",
                f"{self._path.name} has a row that does not have one cell for each of its {len(header)} headings, and "
                f"such rows are left out: {line!r:.100}",
            )
            return []
        row = dict(zip(header, cells, strict=False))
        return self._reader.read_row(row) if self._is_new(row) and not is_old else []

    def _take_header(self, line: str) -> bool:
        if self._spec.collect and self._spec.collect.patterns:
            return False
        is_table = self._path.suffix.lower() in (".csv", ".tsv") and not self._place.get("header")
        if not is_table and not any(name in line for name in self._spec.recorded):
            return False
        delimiter = max(",;\t", key=line.count)
        cells = _cells(line, delimiter)
        # A table without the metrics is still read, to say which names it has.
        is_table = is_table and len(cells) > 1 and not metric_lines.pairs(line)
        if is_header := is_table or not set(cells).isdisjoint(self._spec.recorded):
            self._place.update(header=cells, delimiter=delimiter)
        return is_header

    def _is_new(self, row: dict[str, str]) -> bool:
        """A logger that adds a column writes all its rows again. A table with another first row is another table."""
        place = self._place
        place["rows"] = place.get("rows", 0) + 1
        if place["rows"] == 1:
            first = {name: cell.removesuffix(".0") for name, cell in row.items() if cell}
            if first != place.get("first row"):
                place.update({"first row": first, "known rows": 0})
        return bool(place["rows"] > place["known rows"])


def _cells(line: str, delimiter: str) -> list[str]:
    try:
        return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))]
    except csv.Error:
        return []


def _before(file: BinaryIO, position: int) -> bytes:
    file.seek(max(0, position - SEAM))
    return file.read(min(position, SEAM))


def _fingerprint(path: Path) -> list[Any]:
    status = path.stat()
    with path.open("rb") as file:
        return [status.st_size, status.st_mtime_ns, _before(file, status.st_size)]


class EventFiles:
    """The scalars in the event files under a folder. `run/val` holds the tag `loss` also as `val/loss`."""

    def __init__(self, folder: Path, *, skip_existing: bool) -> None:
        self.is_behind = False
        self._folder = folder
        self._loaders: dict[Path, Any] = dict.fromkeys(self._paths()) if skip_existing else {}

    def read(self, reader: Reader, turn: Turn, *, final: bool) -> Iterator[Report]:
        from tensorboard.backend.event_processing.event_file_loader import EventFileLoader

        self.is_behind = True
        for path in self._paths():
            try:
                if path not in self._loaders:
                    self._loaders[path] = EventFileLoader(str(path))
                for event in self._loaders[path].Load() if self._loaders[path] else ():
                    yield from self._scalars(event, path.parent.relative_to(self._folder), reader.spec.recorded)
                    if turn.is_over:
                        return
            except Exception as error:
                log.warning("the event file %s cannot be read, and is left out: %s", path, error)
                self._loaders[path] = None
        self.is_behind = False

    def _paths(self) -> list[Path]:
        return sorted(path for path in self._folder.rglob("*tfevents*") if path.is_file())

    @staticmethod
    def _scalars(event: Any, subfolder: Path, recorded: Sequence[str]) -> Iterator[Report]:
        from tensorboard.util.tensor_util import make_ndarray

        for value in event.summary.value:
            names = {"/".join([*subfolder.parts[start:], value.tag]) for start in range(len(subfolder.parts) + 1)}
            for name in names.intersection(recorded):
                if (array := make_ndarray(value.tensor)).size == 1 and array.dtype.kind in "fiub":
                    yield Report({name: float(array.item())}, event.step)
