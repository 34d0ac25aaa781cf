"""YAML 1.2 as Covey reads it wherever people write it: in study files, task files and options."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.constructor import SafeConstructor
from ruamel.yaml.error import YAMLError
from ruamel.yaml.reader import ReaderError

from covey.errors import Invalid

LARGEST_FILE = 1 << 20  # bytes, of a file that is read whole

# What the parser raises, without a line, for such faults as a tag that does not fit its value.
MISFITS = (ValueError, TypeError, LookupError, OverflowError, AssertionError)

_LEADING_ZERO = re.compile(r"[-+]?0[0-9_]+")
# In text copied from a web page. YAML would take it for part of a word.
_NO_BREAK_SPACE = re.compile(r"[ -]*(?:[\w.]+:)? *\xa0")


class _AsWritten(SafeConstructor):
    """Leaves `007`, dates and the short hash `12e345` as text, as they are in the other formats."""

    def construct_whole_number(self, node: Any) -> Any:
        return node.value if _LEADING_ZERO.fullmatch(node.value) else self.construct_yaml_int(node)

    def construct_finite(self, node: Any) -> Any:
        number = self.construct_yaml_float(node)
        return node.value if abs(number) == float("inf") and "inf" not in node.value.lower() else number

    def construct_text(self, node: Any) -> Any:
        """JSON writes an emoji as two escapes, which YAML leaves apart."""
        text = self.construct_scalar(node)
        return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")


_AsWritten.add_constructor("tag:yaml.org,2002:int", _AsWritten.construct_whole_number)
_AsWritten.add_constructor("tag:yaml.org,2002:float", _AsWritten.construct_finite)
_AsWritten.add_constructor("tag:yaml.org,2002:str", _AsWritten.construct_text)
_AsWritten.add_constructor("tag:yaml.org,2002:timestamp", _AsWritten.construct_scalar)
_AsWritten.add_constructor("tag:yaml.org,2002:value", _AsWritten.construct_scalar)  # a lone `=`


def reader() -> YAML:
    yaml = YAML(typ="safe", pure=True)
    yaml.Constructor = _AsWritten
    return yaml


def read_file(path: Path) -> list[Any]:
    """The documents of a small file, without the empty ones."""
    try:
        with path.open("rb") as file:
            content = file.read(LARGEST_FILE + 1)
    except OSError as error:
        raise Invalid(f"cannot read {path}: {error.strerror}") from None
    if len(content) > LARGEST_FILE:
        raise Invalid(f"{path} is larger than the {LARGEST_FILE:,} bytes that it may have")
    return read_documents(str(path), content)


def read_documents(name: str, content: bytes) -> list[Any]:
    for number, line in enumerate(content.splitlines(), 1):
        check_spaces(name, number, line.decode("utf-8-sig", "replace"))
    with explaining_errors(name):
        return [each for each in reader().load_all(content) if each is not None]


def check_spaces(name: str, number: int, line: str) -> None:
    if "\xa0" in line and _NO_BREAK_SPACE.match(line):
        raise Invalid(f"{name}, line {number}: there is a no-break space where YAML needs an ordinary one")


@contextmanager
def explaining_errors(name: str) -> Iterator[None]:
    """Turns whatever the parser raises into one line."""
    try:
        yield
    except ReaderError as error:
        character = f"{error.character:#x}" if isinstance(error.character, int) else repr(error.character)
        raise Invalid(
            f"{name} is not plain text ({character} at position {error.position}); save it as UTF-8"
        ) from None
    except YAMLError as error:
        mark = getattr(error, "problem_mark", None)
        cause = getattr(error, "problem", None) or str(error).splitlines()[0]
        where = f"{name}, line {mark.line + 1}" if mark else name
        raise Invalid(f"{where}: not valid YAML: {cause:.200}{_advice(error, cause)}") from None
    except RecursionError:
        raise Invalid(f"{name}: a value is nested too deeply, or contains itself") from None
    except Invalid:
        raise
    except MISFITS as error:
        raise Invalid(f"{name}: not valid YAML: {error}") from None


def _advice(error: YAMLError, cause: str) -> str:
    if "'\\t'" in cause:
        return "; indent with spaces, not tabs"
    if "'`'" in cause:
        return "; leave out Markdown's fence"
    if "mapping values are not allowed" in cause:
        return "; check the indentation, and put quotes around text that holds a colon"
    start = getattr(error, "context_mark", None)
    return f" (in what starts on line {start.line + 1})" if start else ""
