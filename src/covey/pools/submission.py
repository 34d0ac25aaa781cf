"""Sends definitions to a pool: all are encoded before any is sent, so that a bad one changes nothing."""

import logging
import secrets
import tempfile
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import accumulate
from typing import IO, Any

from covey import values
from covey.client.session import Session
from covey.client.value_store import ValueStore
from covey.core import blobs
from covey.errors import Invalid, NotFound, Unavailable
from covey.pools import selecting
from covey.pools.messages import After, NewTask, Receipt, Terms
from covey.pools.ops import edit as edit_ops
from covey.pools.ops import submit as submit_ops

SPOOL_BYTES = 32 << 20  # more than this waits on disk
# Proxies refuse bodies from 1 MB on. Smaller parts cost more, since each rewrites pages all over a large pool's index.
PART_BYTES = 750_000
OVERHEAD = 42  # of a task in a request
LARGEST_PROJECTION = 400_000

log = logging.getLogger("covey")


class _Spool:
    """Takes all the chunks, in bounded memory, before it gives out any."""

    def __init__(self, file: IO[bytes], chunks: Iterator[list[NewTask]]) -> None:
        self._file = file
        self._first = next(chunks)  # as a rule the only one, so it is not packed
        self._offsets = list(accumulate((file.write(blobs.pack(chunk)) for chunk in chunks), initial=0))

    def __len__(self) -> int:
        return len(self._offsets)

    def __getitem__(self, position: int) -> list[NewTask]:
        if position == 0:
            return self._first
        start = self._file.seek(self._offsets[position - 1])
        return submit_ops.unpack(self._file.read(self._offsets[position] - start))


def submit(session: Session, pool: str, definitions: Iterable[Any], terms: Terms, after: After) -> Receipt:
    with ValueStore(session, pool) as store, tempfile.SpooledTemporaryFile(SPOOL_BYTES) as file:
        parts = _Spool(file, _chunks(new_task(session, store, each, terms.version) for each in definitions))
        receipt = _send(session, pool, parts, terms, after)
        if store.has_uploads and receipt.new < len(receipt.ids):
            tasks = (task for position in range(len(parts)) for task in parts[position])
            if uploaded := {id: task for id, task in zip(receipt.ids, tasks, strict=True) if task.definition.blob}:
                _mend(session, store, pool, uploaded)
        return receipt


def _send(session: Session, pool: str, parts: _Spool, terms: Terms, after: After) -> Receipt:
    if len(parts) == 1:
        return session.call(submit_ops.submit, submit_ops.Submit(pool, parts[0], terms, after))
    # A lease of its own, so that the upkeep takes over after an exception as it does after a death.
    lease = session.heartbeat.new_lease().lease
    try:
        return _submit_in_parts(session, pool, parts, terms, after, lease)
    finally:
        session.heartbeat.close_lease(lease)


def _mend(session: Session, store: ValueStore, pool: str, uploaded: dict[int, NewTask]) -> None:
    """A task that the pool already had gets this upload of its definition, if its own blob is lost."""
    for task in selecting.with_ids(session, pool, uploaded):
        new = uploaded[task.id]
        with suppress(NotFound):  # it has just been removed or replaced
            if task.definition.blob not in (None, new.definition.blob) and store.is_lost(task.definition):
                session.call(edit_ops.mend, edit_ops.Replace(pool, task.id, new))
                log.warning("task %d of %r had lost its definition, and now has it again", task.id, pool)


def _submit_in_parts(session: Session, pool: str, parts: _Spool, terms: Terms, after: After, lease: str) -> Receipt:
    key, later = secrets.token_hex(16), range(1, len(parts))
    for position in later:
        session.call(submit_ops.stage, submit_ops.Stage(pool, key, position, lease, parts[position]))
    commit = submit_ops.Commit(pool, parts[0], terms, after, submission=key, lease=lease, staged=len(later))
    receipt = session.call(submit_ops.commit, commit)
    try:
        for position in later:
            part = session.call(submit_ops.add_part, submit_ops.Part(pool, key, position))
            if part is None:  # this process was taken for dead, and the upkeep added it; only the ids are missing
                part = session.call(submit_ops.submit, submit_ops.Submit(pool, parts[position], terms, after))
            receipt.ids += part.ids
            receipt.new += part.new
    except (KeyboardInterrupt, Unavailable):
        log.warning("the whole submission is stored; the server, or else any worker, adds the rest to %r", pool)
        raise
    return receipt


def rehearse(
    session: Session, pool: str, definitions: Iterable[Any], terms: Terms, after: After | None
) -> Receipt[Any]:
    """The receipt that `submit` would give, with None for the id of each new task. `after` is None if one is new."""
    ids: list[int | None] = []
    new: set[str] = set()
    for chunk in _chunks(new_task(session, None, each, terms.version) for each in definitions):
        request = submit_ops.Lookup(pool, [task.identity for task in chunk], after or [])
        all_new = after is None or session.backend.is_missing()
        found = [None] * len(chunk) if all_new else session.call(submit_ops.lookup, request)
        new.update(task.identity for task, known in zip(chunk, found, strict=True) if known is None)
        ids += found
    return Receipt(ids, len(new))


def new_task(session: Session, store: ValueStore | None, definition: Any, version: str | None) -> NewTask:
    """Without a store, a large definition is not uploaded."""
    data, identity, projection = values.describe(definition, version, allow_pickle=session.allow_pickle)
    if len(projection) > LARGEST_PROJECTION:
        raise Invalid(
            f"a definition's fields come to {len(projection):,} characters, and the limit is {LARGEST_PROJECTION:,}; "
            "put bulk data in an array or in bytes, which do not count"
        )
    is_inline = store is None or len(data) <= blobs.INLINE_LIMIT
    return NewTask(identity.hex(), blobs.Stored(data) if is_inline else store.put_parts([data]), projection)  # type: ignore[union-attr]


def _chunks(tasks: Iterable[NewTask]) -> Iterator[list[NewTask]]:
    """At least one, so that even an empty submission creates its pool."""
    chunk: list[NewTask] = []
    size = 0
    for task in tasks:
        weight = len(task.definition.data) + len(task.projection.encode()) + OVERHEAD
        if chunk and (size + weight > PART_BYTES or len(chunk) == submit_ops.LARGEST_SUBMISSION):
            yield chunk
            chunk, size = [], 0
        chunk.append(task)
        size += weight
    yield chunk
