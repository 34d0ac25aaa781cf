"""What comes from another process: replies, uploads, rows, a shard's journal, a backup, and an engine's output."""

import io
import re
import tarfile
from contextlib import closing, suppress
from datetime import UTC, datetime
from functools import cache
from pathlib import PurePath
from typing import get_args

import numpy as np

from covey.clusters.shard.journal import Journal, Ticket
from covey.core.blobs import Stored
from covey.errors import Invalid, Unavailable
from covey.exchanges.columns import Dtype, row_bytes
from covey.exchanges.numerics.rows import Rows, Unpacker
from covey.federations.codecs import codec_for
from covey.federations.numerics.model import Model
from covey.federations.numerics.uploads import Unsound, UploadReader
from covey.federations.ops.steps import Upload
from covey.federations.settings import Int8, Settings, TopK
from covey.launchers.engines.slurm_commands import Commands
from covey.launchers.engines.stamped_log import StampedLog, parse_time
from covey.maintenance.archive import from_tar
from covey.transport.connection import Connection, Cut
from tests.fuzz.targets.parts import OneOf, scratch_file

WEIGHTS = {"w": np.ones((2, 2), "f4"), "half": np.ones(2, "f2"), "count": np.array(3), "z": np.ones(1, "c8")}


class _Socket:
    """Gives its bytes so many at a time."""

    def __init__(self, data, size):
        self._file, self._size = io.BytesIO(data), size
        self.send, self.settimeout = len, id

    def recv(self, size):
        return self._file.read(min(size, self._size))

    def recv_into(self, buffer):
        return self._file.readinto(buffer[: self._size])


def reply(data):
    """A reply that is read is the same however it arrives."""

    def read(size):
        with suppress(Cut):
            found = Connection(_Socket(data, size)).exchange(b"", [], None, 1, print)
            return found.status, bytes(found.body)
        return None

    if not re.search(rb"(?i)content-length:\s*\d{7}", data):  # a body gets as much memory as the server asks for
        whole, in_pieces = read(len(data)), read(7)
        assert whole in (None, in_pieces)


def upload(data):
    """An update that is accepted fits the model and is finite, with any codec, and also once it is clipped."""
    for model, codec in federations():
        with suppress(Unsound), np.errstate(all="ignore"):
            reader = UploadReader(None, Upload(1, "client", 1, 0, {}, Stored(data)), model, codec, 64)
            model.fit(reader.arrays())
            reader.clip(1.0)
            model.fit(reader.arrays())


@cache
def federations():
    each = [
        Settings(rounds=1, clients_per_round=1, min_updates=1, compression=way) for way in (None, Int8(), TopK(0.5))
    ]
    return [(Model.of(WEIGHTS, settings), codec_for(settings, None)) for settings in each]


def rows(data):
    """A replay's rows come back bit for bit. Each line is a column: its dtype, its width, and its bytes."""
    columns = {}
    for number, line in enumerate(line for line in data.split(b"\n")[:5] if len(line) > 2):
        dtype, width = np.dtype(get_args(Dtype)[line[0] % len(get_args(Dtype))]), line[1] % 3
        columns[f"c{line[2]}{number}"] = np.frombuffer(line * 32, dtype, 4 * width).reshape(width, 4).T
    if columns:
        given = Rows(columns, None)
        packed = np.frombuffer(given.pack(1, 4)[0], np.uint8).reshape(3, row_bytes(given.columns))
        for name, column in Unpacker(given.columns)(packed).items():
            assert (column.dtype, column.tobytes()) == (columns[name].dtype, columns[name][1:].tobytes())


def journal(data):
    """Cut off anywhere, it holds just the changes that were written whole."""
    path, changes, ends = scratch_file("journal", b""), data.split(b"\n")[:5], []
    with closing(Journal(path)) as written:
        for number, change in enumerate(changes, 1):
            written.append(Ticket(b"caller", number), change)
            ends.append(path.stat().st_size)
    cut = sum(data) % (ends[-1] + 1)
    whole = sum(end <= cut for end in ends)
    with closing(Journal(scratch_file("journal", path.read_bytes()[:cut]))) as read:
        assert read.last == [None, *changes][whole]
        assert read.has(Ticket(b"caller", whole)) and not read.has(Ticket(b"caller", whole + 1))


def backup(data):
    """Whatever a file is named, it is refused or lies inside the workspace."""
    archive = tarfile.TarInfo(data.decode(errors="surrogateescape")).tobuf() + bytes(1024)
    with suppress(Invalid, Unavailable):
        for file in from_tar(io.BytesIO(archive)):
            assert not PurePath(file.header.name).is_absolute() and ".." not in PurePath(file.header.name).parts


def container_log(data):
    """It reads the same while it grows and is handed over. Each line's first byte is the fraction of its stamp."""
    lines, entries, read, mark = data.splitlines(keepends=True)[:30], [], b"", ""

    def fetch(since):
        return [entry for entry in entries if parse_time(entry.partition(b" ")[0]) >= (since or 0)]

    for number, line in enumerate(lines):
        second = datetime.fromtimestamp(10**9 + number // 3, UTC)
        entries.append(f"{second:%Y-%m-%dT%H:%M:%S}.{line[0] % 4}Z ".encode() + line)
        log = StampedLog(len(read), mark)
        read += log.read(len(read), line[-1] if number < len(lines) - 1 else len(data), fetch)
        mark = log.mark(len(read))
    assert read == b"".join(lines)


class _Slurm(Commands):
    def __init__(self, listing):
        self._run = lambda *arguments: listing


def squeue(data):
    """Whatever other jobs are listed, Covey's own is found."""
    slurm = _Slurm(data.decode(errors="replace") + "\n7|RUNNING|1-02:03:04|N/A|None|own-1\n")
    assert slurm.queue()[-1] == ("7", "own-1", "RUNNING", "None", 93_784, False)


messages = OneOf(reply, upload, rows, journal, backup, container_log, squeue)
