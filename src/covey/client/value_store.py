"""Turns a run's values into `Stored` and back, by way of blobs when they are large."""

import os
import secrets
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, Self

from blake3 import blake3

from covey import values
from covey.client.session import Session
from covey.core import blobs
from covey.core.blob_store import Buffer
from covey.core.blobs import INLINE_LIMIT, Stored
from covey.errors import Error, Invalid, NotFound
from covey.storage.disk import write_whole

BYTES_PER_THREAD, MOST_THREADS = 8 << 20, 4
COPY_BYTES = 1 << 20
PART_BYTES = 16 << 20
WHOLE_BYTES = 2 << 20  # a blob up to this size is copied whole, and announced and sent in one request


class Lost(Error):
    """A blob's bytes are not what was stored, though a record still refers to them."""


class _Missing(Lost, NotFound):
    pass


class _Damaged(Lost, Invalid):
    pass


@contextmanager
def naming_loss(record: str) -> Iterator[None]:
    """A blob's key means nothing to a user, so say which `record` it belongs to."""
    try:
        yield
    except Lost as lost:
        raise type(lost)(f"{record} is lost: {lost}") from None


def digest_of(data: memoryview) -> bytes:
    # With a number, the threads are this call's own. `AUTO` would share a pool, which does not survive a fork.
    threads = min(1 + len(data) // BYTES_PER_THREAD, os.cpu_count() or 1, MOST_THREADS)
    return blake3(data, max_threads=threads).digest()


def _copied(parts: Iterable[Buffer]) -> Iterator[Buffer]:
    """Were another thread to change an array between hashing and writing, its blob could never be read."""
    for part in parts:
        if type(part) is bytes:
            yield part
        else:
            view = memoryview(part)
            yield from (bytes(view[start : start + COPY_BYTES]) for start in range(0, len(view), COPY_BYTES))


class ValueStore:
    """Uploads stay pinned until the `with` block ends, so send the request that refers to them inside it."""

    def __init__(self, session: Session, run: str, *, patient: bool = False) -> None:
        self._session = session
        self._run = run
        self._patient = patient
        self._pins: list[str] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    @property
    def has_uploads(self) -> bool:
        return bool(self._pins)

    def release(self) -> None:
        while self._pins:
            self.unpin(self._pins.pop())

    def were_adopted(self) -> None:
        """An operation has ended the pins of all the uploads, with `blobs.adopt`."""
        self._pins.clear()

    def put(self, value: Any, label: str = "value") -> Stored:
        return self.put_parts(values.encode_parts(value, label=label, allow_pickle=self._session.allow_pickle))

    def put_parts(self, parts: Sequence[Buffer]) -> Stored:
        if (size := sum(map(len, parts))) > WHOLE_BYTES:
            return self.put_stream(lambda: parts)
        data = b"".join(parts)
        if size <= INLINE_LIMIT:
            return Stored(data)
        upload = self._new_upload()
        self._pins.append(upload.pin)
        self._session.put_blob(upload, data, patient=self._patient)
        return Stored.in_blob(upload.key, size, blake3(data).digest())

    def put_stream(self, parts: Callable[[], Iterable[Buffer]]) -> Stored:
        """Store a blob of any size in bounded memory. `parts` is called anew if the upload has to start over."""
        upload = self._new_upload()
        self._session.call(blobs.create, upload, patient=self._patient)
        self._pins.append(key := upload.key)
        size, digest = 0, b""

        def measured() -> Iterator[Buffer]:
            nonlocal size, digest
            size, hasher = 0, blake3()
            for part in _copied(parts()):
                size += len(part)
                hasher.update(part)
                yield part
            digest = hasher.digest()

        self._session.persist(lambda: self._session.backend.write_blob(self._run, key, measured), patient=self._patient)
        return Stored.in_blob(key, size, digest)

    def _new_upload(self) -> blobs.Pin:
        key = secrets.token_hex(16)
        return blobs.Pin(self._run, self._session.lease, key, pin=key)  # so that `blobs.adopt` knows the pin

    def get(self, stored: Stored | None) -> Any:
        if stored is None:
            return None
        if stored.blob is None:
            return values.decode(stored.data, allow_pickle=self._session.allow_pickle)
        return values.decode(self.fetch(stored), allow_pickle=self._session.allow_pickle)

    def is_lost(self, stored: Stored) -> bool:
        """It reads all the bytes."""
        try:
            for _ in checked_parts(self, stored):
                pass
        except Lost:
            return True
        return False

    def fetch(self, stored: Stored) -> memoryview:
        """`read`, under a pin of its own."""
        with self.pinned(stored):
            return self.read(stored)

    def read(self, stored: Stored) -> memoryview:
        """All the bytes of a value that is pinned, writable and checked against their digest."""
        if stored.blob is None:
            return memoryview(bytearray(stored.data))
        import numpy

        buffer = numpy.empty(stored.size, numpy.uint8).data  # unlike a bytearray, not zeroed first
        self.read_into(stored, buffer)
        if digest_of(buffer) != stored.digest:
            raise _Damaged(f"blob {stored.blob} of {self._run!r} is damaged: its bytes do not match their digest")
        return buffer

    def read_into(self, stored: Stored, buffer: memoryview, start: int = 0) -> None:
        """Part of a value that is pinned. Only the whole can be checked against the digest."""
        if (key := stored.blob) is None:
            buffer[:] = stored.data[start : start + len(buffer)]
            return
        backend = self._session.backend
        try:
            self._session.persist(lambda: backend.read_blob(self._run, key, buffer, start), patient=self._patient)
        except (NotFound, Invalid) as error:
            raise (_Missing if isinstance(error, NotFound) else _Damaged)(str(error)) from None

    @contextmanager
    def pinned(self, stored: Stored) -> Iterator[None]:
        if stored.blob is None:
            yield
            return
        request = blobs.Pin(self._run, self._session.lease, stored.blob, secrets.token_hex(16))
        self._session.call(blobs.pin, request, patient=self._patient)
        try:
            yield
        finally:
            self.unpin(request.pin)

    def unpin(self, pin: str) -> None:
        self._session.give_up(blobs.unpin, blobs.Unpin(self._run, pin))


def export(store: ValueStore, stored: Stored, path: str | os.PathLike[str]) -> None:
    """Write a value's bytes in bounded memory. The file appears whole and checked, or not at all."""
    target = Path(path)
    try:
        write_whole(target, checked_parts(store, stored))
    except OSError as error:
        raise Invalid(f"cannot write {target}: {error.strerror}") from None


def checked_parts(store: ValueStore, stored: Stored) -> Iterator[memoryview]:
    """Each part overwrites the one before. Of a damaged blob the last is withheld, so no copy of it looks whole."""
    part, hasher = memoryview(bytearray(min(PART_BYTES, stored.size))), blake3()
    with store.pinned(stored):
        for start in range(0, stored.size, PART_BYTES):
            filled = part[: stored.size - start]
            store.read_into(stored, filled, start)
            hasher.update(filled)
            if stored.blob is not None and start + len(filled) == stored.size and hasher.digest() != stored.digest:
                raise _Damaged(f"blob {stored.blob} is damaged: its bytes do not match their digest")
            yield filled
