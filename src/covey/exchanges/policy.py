"""A version of the weights in an actor's memory."""

import threading
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

from msgspec import Struct

from covey.client.value_store import ValueStore, digest_of, naming_loss
from covey.core import restores
from covey.core.blobs import Stored
from covey.exchanges.ops.state import Seen
from covey.exchanges.ops.versions import Version

if TYPE_CHECKING:
    from covey.values.frozen import Base


class Downloader:
    """Fetches a handle's versions, and the frozen entries that they share only once."""

    def __init__(self) -> None:
        self.newest: Download | None = None
        self._base: tuple[Stored, Base] | None = None

    def seen_from(self, version: int) -> Seen | None:
        """The reading that a version's number goes back to, unless the caller has it from elsewhere."""
        newest = self.newest
        return newest.seen if newest and version <= newest.key[1] else None

    def fetch(self, store: ValueStore, version: Version) -> "Download":
        return Download.fetch(store, version, self._base_in(store, version.base) if version.base else None)

    def _base_in(self, store: ValueStore, stored: Stored) -> "Base":
        from covey.values.frozen import Base

        if self._base is None or self._base[0] != stored:
            with naming_loss("the frozen part of the weights"):
                self._base = stored, Base.from_value(store.get(stored))
        return self._base[1]


class Download:
    """The bytes of a version's weights, kept so that asking for the same version again fetches nothing."""

    def __init__(self, version: Version, stored: Stored, file: memoryview, meta: Any, base: "Base | None") -> None:
        self.key = (version.run_id, version.version)
        self.seen = Seen(version.run_id, version.revision, version.published)
        self.meta = meta
        self.base = base
        self._stored = stored
        self._file = file
        self._unclaimed = threading.Lock()  # never released: it settles who gets the file itself
        self._is_private = False

    @classmethod
    def fetch(cls, store: ValueStore, version: Version, base: "Base | None") -> Self:
        assert version.weights is not None
        with naming_loss(f"version {version.version}"):
            meta = store.get(version.meta)
            return cls(version, version.weights, store.fetch(version.weights), meta, base)

    def undoes(self, earlier: "Download") -> bool:
        """Whether it shows that a restore has undone a version that was read before."""
        is_restored = restores.lies_between(earlier.seen.revision, self.seen.revision)
        is_other = self.seen.published != earlier.seen.published
        return is_restored and is_other and self.key[0] == earlier.key[0] and self.key[1] <= earlier.key[1]

    def lend(self) -> memoryview:
        """The file, for one policy's arrays. The first takes it without a copy, unless it was `reclaim`ed before."""
        return self._file if self._take() else _copy(self._file)

    def reclaim(self) -> bool:
        """Keep an untouched file from now on. False if that is too late: its first borrower has changed it in place."""
        if not self._is_private and not self._take():
            file = _copy(self._file)
            is_inline = self._stored.blob is None
            if not (file == self._stored.data if is_inline else digest_of(file) == self._stored.digest):
                return False
            self._file = file
        self._is_private = True
        return True

    def _take(self) -> bool:
        return self._unclaimed.acquire(blocking=False)


def _copy(file: memoryview) -> memoryview:
    import numpy

    return numpy.array(file).data


class Policy:
    """One published version: its number, its weights and its meta."""

    def __init__(self, download: Download) -> None:
        self.version: int = download.key[1]
        self.meta: Any = download.meta
        self._download = download

    def __repr__(self) -> str:
        return f"<Policy version {self.version}>"

    def __reduce__(self) -> tuple[Any, ...]:
        return object.__new__, (Policy,), {"version": self.version, "meta": self.meta, "weights": self.weights}

    @cached_property
    def weights(self) -> dict[Any, Any]:
        """Writable, on the CPU, and nested and typed as they were published."""
        from covey.values.weights import decode_weights

        weights, base = decode_weights(self._download.lend()), self._download.base
        return base.complete(weights) if base else weights


class VersionRecord(Struct, frozen=True):
    """A version whose weights can be fetched: when it was `published`, in Unix time, and the names of its `pins`."""

    version: int
    meta: Any
    published: float
    pins: list[str]
