"""The learner's side of a version: it leaves out what is frozen, and says which version it builds on."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from blake3 import blake3

from covey import values
from covey.client.session import Session
from covey.client.value_store import ValueStore, naming_loss
from covey.core.operations import RunRequest
from covey.errors import Conflict, Invalid
from covey.exchanges.ops import frozen as frozen_ops
from covey.exchanges.ops import versions as versions_ops
from covey.exchanges.ops.frozen import Frozen

if TYPE_CHECKING:
    from covey.values.frozen import Path, Weights


class Publisher:
    """One for each handle."""

    def __init__(self, session: Session, run: str) -> None:
        self.seen: int | None = None  # the version that the handle last published or read
        self._own: tuple[str, int] | None = None  # the lease and that version, if it was published and not read
        self._session = session
        self._run = run
        self._frozen: Frozen | None = None
        self._digests: dict[Path, bytes] | None = None  # until the first version, None

    def publish(self, weights: Mapping[Any, Any], meta: Any, checkpoint: Any, **fields: Any) -> int:
        """`fields` are further ones of the request. One that needs an upload is a function of the store."""
        known = self._frozen or self._look_up()
        try:
            return self._publish(known, weights, meta, checkpoint, fields)
        except (Conflict, Invalid):
            # Another learner's first version came before this one's, or the exchange was made anew.
            if (current := self._look_up()) == known:
                raise
            return self._publish(current, weights, meta, checkpoint, fields)

    def note_read(self, version: int) -> None:
        self.seen, self._own = version, None

    def _look_up(self) -> Frozen:
        frozen = self._session.call(frozen_ops.frozen, RunRequest(self._run), patient=True)
        with naming_loss("the list of frozen entries"):
            listed = ValueStore(self._session, self._run, patient=True).get(frozen.digests)
        self._frozen, self._digests = frozen, None if listed is None else dict(listed)
        return frozen

    def _publish(self, frozen: Frozen, weights: "Weights", meta: Any, checkpoint: Any, fields: dict[str, Any]) -> int:
        from covey.values.frozen import Base
        from covey.values.weights import encode_weights

        is_first = self._digests is None
        base = (Base.of if is_first else Base.among)(weights, frozen.patterns)
        digests = {path: self._digest(path, value) for path, value in base.frozen_entries().items()} if base else {}
        self._refuse_changes(digests)
        file = encode_weights(base.split(weights)[0] if base else weights)
        with ValueStore(self._session, self._run, patient=True) as store:
            request = versions_ops.Publish(
                self._run,
                self._session.lease,
                meta=None if meta is None else store.put(meta, "meta"),
                checkpoint=None if checkpoint is None else store.put(checkpoint, "checkpoint"),
                weights=store.put_parts(file),
                after=self.seen,
                is_own=self._own == (self._session.lease, self.seen),
                **{name: field(store) if callable(field) else field for name, field in fields.items()},
            )
            if base and is_first:
                entries = store.put(base.as_value(), "weights")
                request.frozen = Frozen(frozen.run_id, frozen.patterns, store.put([*digests.items()]), entries)
            elif frozen.patterns:
                request.frozen = Frozen(frozen.run_id, frozen.patterns)
            self.seen = version = self._session.call(versions_ops.publish, request, patient=True)
            self._own = request.lease, version
        if base and is_first:
            self._frozen = None
        return version

    def _digest(self, path: "Path", value: Any) -> bytes:
        """That of an array covers its dtype, shape and numbers, and not whether it is a tensor or has gradients."""
        from covey.values.frozen import is_array, name_of
        from covey.values.weights import numbers_of

        hasher, label = blake3(), f"the frozen entry {name_of(path)!r}"
        if is_array(value):
            parts = numbers_of(value, label)
        else:
            parts = values.encode_parts(value, label=label, allow_pickle=self._session.allow_pickle)
        for part in parts:
            hasher.update(part)
        return hasher.digest()

    def _refuse_changes(self, digests: "dict[Path, bytes]") -> None:
        from covey.values.frozen import name_of

        for path, digest in digests.items():
            if self._digests is not None and self._digests.get(path) != digest:
                problem = "differs from that of" if path in self._digests else "is not in"
                raise Invalid(
                    f"the frozen entry {name_of(path)!r} {problem} the first version of {self._run!r}, so nothing was "
                    "published; keep training from changing it, or make an exchange in which it is not frozen"
                )
