"""Commands with `{placeholders}`. A value is only ever put inside its own argument, and no shell sees it."""

import logging
import re
import shlex
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cache
from typing import Any, NamedTuple

from covey.errors import Invalid
from covey.pools.workers import spreads
from covey.wording.words import closest

_PLACEHOLDER = re.compile(r"(?<!\$)\{([^\W\d]\w*(?:\.\w+)*)\}")
_ASSIGNMENT = re.compile(r"[A-Za-z_]\w*=")
_QUOTED = re.compile(r"""\\.|'[^']*'|"(?:\\.|[^"\\])*\"""", re.DOTALL)
_SHELL_OPERATORS = {"|", "||", "&", "&&", ";", "<", ">", ">>", "2>", "2>&1", "&>"}
_MISSING: Any = object()
_SPREADS = ("flags", "overrides")
_HYDRA_FOLDER = "hydra.run.dir"

log = logging.getLogger("covey")


class _Field(NamedTuple):
    name: str


_Argument = tuple[str | _Field, ...]
_Group = list["_Argument | _Group"]


class Template:
    """A command, given as a list or as a string that is split as a shell would split it.

    A nested list is left out when one of its placeholders has no value, or is None or False. As arguments of their
    own, `{flags}` and `{overrides}` spread out the values that have no placeholder, unless one has that very name.
    """

    def __init__(self, command: str | Sequence[Any], *, can_spread: bool = True) -> None:
        if not isinstance(command, str | list | tuple):
            raise Invalid(f"a command is a string or a list, not {command!r}")
        self._group = _parse_group(_split(command) if isinstance(command, str) else command)
        if not self._group or self._group[0] == ("",):
            raise Invalid("the command is empty")
        if isinstance(self._group[0], list):
            raise Invalid("a command starts with its program, not with a nested list")
        if isinstance(start := self._group[0][0], str) and _ASSIGNMENT.match(start):
            raise Invalid(f"a command runs without a shell, so to set a variable, write `env {start:.80} ...`")
        if isinstance(command, str):
            _warn_of_shell_syntax(command)
        self.fields = frozenset(piece.name for piece in _pieces(self._group) if isinstance(piece, _Field))
        unnested: _Group = [item for item in self._group if not isinstance(item, list)]
        self.required = frozenset(piece.name for piece in _pieces(unnested) if isinstance(piece, _Field))
        self._spreads = {name for name in _SPREADS if can_spread and _alone(name) in self._group[1:]}

    @property
    def literals(self) -> list[str]:
        """Its text between the placeholders."""
        return [piece for piece in _pieces(self._group) if isinstance(piece, str) and piece]

    def check(self, known: Collection[str]) -> None:
        """Raise `Invalid` unless each placeholder is a known name, or a dotted path into one."""
        for field in sorted(self.fields - self._spreads):
            if not any(_is_within(field, name) for name in known):
                raise Invalid(f"the command has an unknown placeholder {{{field}}}; {_hint(field, known)}")
        for braced in (f"{{{name}}}" for name in known):
            if not _PLACEHOLDER.fullmatch(braced) and any(braced in text for text in self.literals):
                raise Invalid(f"{braced} cannot be a placeholder; use only letters, digits, _ and dots in its name")

    def mentions(self, name: str) -> bool:
        """Whether a value of that name, or a part of it, has a placeholder of its own."""
        return any(_is_within(field, name) for field in self.fields)

    def spreads(self, known: Collection[str]) -> set[str]:
        """Which of `flags` and `overrides` stand for many values, when there are values with the `known` names."""
        return self._spreads.difference(known)

    def fill(self, values: Mapping[str, Any], to_spread: Mapping[str, Any] | None = None) -> list[str]:
        """Return the arguments. A dotted name is a key as it stands, or else a path through mappings and lists.

        `to_spread` are those of the values that `{flags}` and `{overrides}` may stand for.
        """
        spread = {}
        if to_spread is not None and (wanted := self.spreads(values)):
            rest = {name: value for name, value in to_spread.items() if not self.mentions(name)}
            if "flags" in wanted:
                spread[_alone("flags")] = list(spreads.flags(rest))
            if "overrides" in wanted:
                spread[_alone("overrides")] = list(spreads.overrides(rest | self._hydra_folder(values)))
        return list(_fill_group(self._group, values, spread))

    def _hydra_folder(self, values: Mapping[str, Any]) -> dict[str, Any]:
        """Hydra names its output folder by the second, so jobs that start together would share one."""
        texts = [*values, *self.literals]
        if "checkpoint_dir" not in values or any(str(text).lstrip("+").startswith(_HYDRA_FOLDER) for text in texts):
            return {}
        return {_HYDRA_FOLDER: values["checkpoint_dir"]}


def _alone(name: str) -> _Argument:
    return ("", _Field(name), "")


def _is_within(field: str, name: str) -> bool:
    return field == name or field.startswith(f"{name}.")


def _split(command: str) -> list[str]:
    try:
        return shlex.split(command.replace("\\\n", ""))  # shlex does not know a shell's line continuation.
    except ValueError as error:
        raise Invalid(f"cannot split the command {command!r}: {str(error).lower()}") from None


@cache  # so that it is said once
def _warn_of_shell_syntax(command: str) -> None:
    if found := [word for word in _QUOTED.sub("_", command).split() if word in _SHELL_OPERATORS]:
        log.warning("the command runs without a shell, so %s is an ordinary argument; for one, use sh -c", found[0])


def _parse_group(items: Sequence[Any]) -> _Group:
    group: _Group = []
    for item in items:
        if isinstance(item, list | tuple):
            group.append(_parse_group(item))
        elif item is None or isinstance(item, Mapping):
            raise Invalid(f'the command has {item!r} for an argument; in YAML, put quotes around it: "{{name}}"')
        else:
            # Unquoted in YAML, `true` was meant as that word.
            group.append(_parse_argument(str(item).lower() if isinstance(item, bool) else str(item)))
    return group


def _parse_argument(text: str) -> _Argument:
    pieces: list[str | _Field] = []
    literal = ""
    # `}}` is one brace, unless the first closes a single `{`, as at the end of nested JSON or of `${a:${b}}`.
    opened: list[str] = []
    position = 0
    while position < len(text):
        if placeholder := _PLACEHOLDER.match(text, position):
            pieces += [literal, _Field(placeholder[1])]
            literal, position = "", placeholder.end()
            continue
        character = text[position]
        doubled = character in "{}" and text.startswith(character * 2, position)
        if character == "{":
            opened.append("{{" if doubled else "{")
        elif character == "}" and opened and opened.pop() == "{":
            doubled = False
        literal += character
        position += 2 if doubled else 1
    return (*pieces, literal)


def _pieces(group: _Group) -> Iterator[str | _Field]:
    for item in group:
        yield from _pieces(item) if isinstance(item, list) else item


def _fill_group(group: _Group, values: Mapping[str, Any], spread: Mapping[_Argument, list[str]]) -> Iterator[str]:
    for item in group:
        if isinstance(item, list):
            if _is_active(item, values):
                yield from _fill_group(item, values, {})
        elif item in spread:
            yield from spread[item]
        else:
            yield "".join(piece if isinstance(piece, str) else _text(piece.name, values) for piece in item)


def _is_active(group: _Group, values: Mapping[str, Any]) -> bool:
    own = [piece for item in group if isinstance(item, tuple) for piece in item if isinstance(piece, _Field)]
    found = [spreads.as_python(_look_up(field.name, values)) for field in own]
    return not any(value is _MISSING or value is None or value is False for value in found)


def _look_up(name: str, within: Any) -> Any:
    if isinstance(within, list | tuple):
        within = {str(index): item for index, item in enumerate(within)}
    if not isinstance(within, Mapping):
        return _MISSING
    if name in within:
        return within[name]
    for key, inner in within.items():
        if name.startswith(f"{key}.") and (value := _look_up(name.removeprefix(f"{key}."), inner)) is not _MISSING:
            return value
    return _MISSING


def _text(name: str, values: Mapping[str, Any]) -> str:
    value = _look_up(name, values)
    if value is _MISSING:
        raise Invalid(f"there is no value for the command's {{{name}}}; {_hint(name, [str(key) for key in values])}")
    return spreads.as_text(name, value)


def _hint(name: str, known: Collection[str]) -> str:
    if name in _SPREADS:
        return "it spreads parameters, or a mapping's fields, only as a whole argument outside any nested list"
    if close := closest(name, known):
        return f"did you mean {{{close}}}?"
    return f"known names: {', '.join(sorted(known)) or 'none'}; for literal braces, write {{{{{name}}}}}"
