"""Puts a stored model together with the entries that are kept apart from it."""

from typing import Any

from covey.client.value_store import ValueStore
from covey.core.blobs import Stored
from covey.federations.ops.read import Whole
from covey.federations.workers.local_state import Kept
from covey.values.frozen import Base, whole_file
from covey.values.weights import nest, read_header


def weights_of(store: ValueStore, whole: Whole, kept: Kept | None = None) -> dict[Any, Any]:
    """With `kept`, those of that client."""
    kept, file = kept or Kept(), store.fetch(whole.model)
    header = read_header(file)
    weights = nest(header, {**{name: entry.array(file) for name, entry in header.entries.items()}, **kept.local})
    return weights if whole.base is None else Base.from_value(store.get(whole.base)).complete(weights, kept.others)


def file_of(store: ValueStore, whole: Whole) -> Stored:
    """A safetensors file. One with a base is made in memory."""
    if whole.base is None:
        return whole.model
    return Stored(whole_file(weights_of(store, whole)))
