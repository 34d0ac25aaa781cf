"""All that is stored about a task's definition."""

from typing import Any

from covey.values.codec import encode
from covey.values.identity import identity
from covey.values.projection import project_document, project_numbers


def describe(definition: Any, version: str | None, *, allow_pickle: bool = False) -> tuple[bytes, bytes, str]:
    """The encoded definition, its 16-byte identity under `version`, and the JSON projection that filters query."""
    data = encode(definition, label="definition", allow_pickle=allow_pickle)
    return (
        data,
        identity(definition, version, label="definition", allow_pickle=allow_pickle, encoded=data),
        project_numbers(definition) or project_document(definition),
    )
