"""`{flags}` and `{overrides}`: named values as the arguments from which argparse and Hydra read the same values."""

import json
import re
from collections.abc import Iterator, Mapping
from decimal import Decimal
from typing import Any

from covey.errors import Invalid

_NEGATIVE_NUMBER = re.compile(r"-\d+|-\d*\.\d+")  # all that argparse takes for a value though it starts with a dash
_HYDRA_WORD = re.compile(r"(?!(?:null|true|false|inf|nan)\Z)[a-z_/][\w./-]*", re.ASCII | re.IGNORECASE)


def as_python(value: Any) -> Any:
    """NumPy's and PyTorch's values as Python's, since their own text is rounded and abridged."""
    return value.tolist() if hasattr(value, "tolist") else value


def as_text(name: str, value: Any) -> str:
    """One value within one argument. Lists and mappings become JSON."""
    value = as_python(value)
    if not isinstance(value, dict | list | tuple):
        return str(value)
    try:
        return json.dumps(value, default=lambda item: item.tolist() if hasattr(item, "tolist") else str(item))
    except TypeError as error:
        raise Invalid(f"the value of {{{name}}} cannot be passed as JSON: {error}") from None


def flags(values: Mapping[str, Any]) -> Iterator[str]:
    for name, given in values.items():
        value = as_python(given)
        if value is True:
            yield f"--{name}"
        elif isinstance(value, list | tuple):
            yield f"--{name}"
            yield from (_list_item(name, as_python(item)) for item in value)
        elif value is not False and value is not None:
            yield f"--{name}={as_text(name, value)}"  # Apart from its flag, -1e-05 would be taken for another one.


def _list_item(name: str, item: Any) -> str:
    text = as_text(name, item)
    if isinstance(item, float) and text.startswith("-") and "e" in text:
        text = f"{Decimal(text):f}"
    if text.startswith("-") and text != "-" and not _NEGATIVE_NUMBER.fullmatch(text):
        raise Invalid(
            f"{{flags}} cannot spread the list {name!r}, since {text!r:.80} would be taken for an option; "
            f"pass the list as JSON, with --{name}={{{name}}}"
        )
    return text


def overrides(values: Mapping[str, Any]) -> Iterator[str]:
    return (f"{name}={_for_hydra(value)}" for name, value in values.items())


def _for_hydra(given: Any) -> str:
    value = as_python(given)
    if value is None or isinstance(value, bool):
        return json.dumps(value)
    if isinstance(value, int | float):
        return str(value)
    if isinstance(value, list | tuple):
        return "[" + ",".join(map(_for_hydra, value)) + "]"
    if isinstance(value, Mapping):
        return "{" + ",".join(f"{_hydra_key(key)}:{_for_hydra(item)}" for key, item in value.items()) + "}"
    return _hydra_text(str(value))


def _hydra_key(key: object) -> str:
    """Hydra's grammar has no quotes for keys."""
    return re.sub(r"[\\()\[\]{}:=, \t]", r"\\\g<0>", str(key))


def _hydra_text(text: str) -> str:
    """A backslash is itself, except before what it can escape: `${` for OmegaConf, and then a quote for Hydra."""
    if _HYDRA_WORD.fullmatch(text):
        return text
    text = re.sub(r"(\\*)\$\{", r"\1\1\\${", text)
    text = re.sub(r"(\\*)'", r"\1\1\\'", text)
    return "'" + re.sub(r"\\+\Z", r"\g<0>\g<0>", text) + "'"
