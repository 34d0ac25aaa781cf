"""What a backup and a move share: copying rows between databases of either kind, and checking copied blobs."""

import tarfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Self

from blake3 import blake3

from covey.core.blob_store import Buffer
from covey.core.blobs import Stored
from covey.core.operations import Transaction
from covey.core.restores import last_id, set_last_id
from covey.maintenance.inventory import Owner, pages, tables_of, take_your_time


@dataclass(frozen=True)
class File:
    header: tarfile.TarInfo  # with its name within a folder workspace
    parts: Iterable[Buffer] = ()  # to be read before the next file is asked for

    @classmethod
    def plain(cls, name: str, size: int, parts: Iterable[Buffer]) -> Self:
        header = tarfile.TarInfo(name)
        header.size, header.mtime = size, int(time.time())
        return cls(header, parts)


@dataclass(frozen=True)
class Copied:
    runs: int
    blobs: int
    size: int  # in bytes, with the database
    lost: dict[str, Owner]  # the blobs that were missing or damaged in the original
    checkpoints: int  # how many folders
    elsewhere: list[str]  # the checkpoints that are not part of it, in words


def copy_rows(source: Transaction, target: Transaction) -> None:
    """Replace all that the target holds. Both have the current format."""
    tables = tables_of(source.features)
    take_your_time(source)
    take_your_time(target)
    for table in reversed(tables):
        target.execute(f"DELETE FROM {table.name}")
    for table in tables:
        columns = [f'"{column.name}"' for column in table.columns]
        for rows in pages(source, f"SELECT {', '.join(columns)} FROM {table.name}"):
            target.insert_many(table.name, {}, columns, rows)
        if (counted := table.autoincrement_column) is not None:
            set_last_id(target, table.name, counted.name, last_id(source, table.name, counted.name))


def hashed(parts: Iterable[Buffer], hasher: blake3) -> Iterator[Buffer]:
    for part in parts:
        hasher.update(part)
        yield part


def lost_among(used: Mapping[str, Stored | None], copied: Mapping[str, Stored | None]) -> list[str]:
    """The blobs that did not arrive, or differ from the size and digest in their row."""
    return [key for key, value in used.items() if copied.get(key) is None or value not in (None, copied[key])]
