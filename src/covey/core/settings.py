"""The one checker of what users pass and write, with messages that point at the mistake.

A kind declares each setting once, as a field of a struct with its constraints and its default. Once a run exists the
setting is fixed, unless its type is `Changeable[...]`. A setting that a caller leaves out keeps its stored value.
"""

import inspect
import operator
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cache, wraps
from pathlib import PurePath
from typing import Annotated, Any, TypeAlias, TypeVar, cast

import msgspec
from msgspec import NODEFAULT, UNSET, Meta, Struct, structs
from msgspec.inspect import type_info

from covey.errors import Conflict, Invalid
from covey.wording.words import closest, hint

T = TypeVar("T")
S = TypeVar("S", bound=Struct)
F = TypeVar("F", bound=Callable[..., Any])

_MAY_CHANGE = "may change"
Changeable: TypeAlias = Annotated[T, _MAY_CHANGE]

Name = Annotated[str, Meta(min_length=1, max_length=200)]
Count = Annotated[int, Meta(ge=0, lt=2**31)]
Positive = Annotated[int, Meta(ge=1, lt=2**31)]

MAX_VALUES = 200_000
MAX_DEPTH = 20

_UNKNOWN_WORD = re.compile(r"(?:Invalid enum value '|Object contains (unknown) field `)(.*).")


class Variant(Struct, frozen=True, forbid_unknown_fields=True, tag_field="name", tag=str.lower):
    """One of several methods, given by its name or as a mapping of `name` and settings."""


class UnknownKeyword(Invalid, TypeError):
    """Also a `TypeError`, which is what Python raises for it."""


@cache
def changeable(kind: type[Struct]) -> tuple[str, ...]:
    """The names of the settings that may change once the run exists."""
    return tuple(each.name for each in structs.fields(kind) if _MAY_CHANGE in getattr(each.type, "__metadata__", ()))


def defaults(kind: type[Struct]) -> dict[str, Any]:
    optional = [each for each in structs.fields(kind) if not each.required]
    return {each.name: each.default_factory() if each.default is NODEFAULT else each.default for each in optional}


def always_sent(default: T) -> T:
    """The default of a released field, which `omit_defaults` must not drop from a reply.

    Released clients refuse keys that they do not know, so a later field has a plain default and is sent only if set.
    """
    return msgspec.field(default_factory=lambda: default)


def refuse_changes(what: str, stored: S, wanted: S, *, allowed: Collection[str] = (), advice: str = "") -> None:
    """Raises `Conflict`, naming each difference in a setting that is neither changeable nor `allowed` just now."""
    old, new = (msgspec.json.decode(msgspec.json.encode(structs.asdict(each))) for each in (stored, wanted))
    fixed = [name for name in old if name not in changeable(type(stored)) and name not in allowed]
    if found := [f"{name} is {old[name]!r}, not {new[name]!r}" for name in fixed if old[name] != new[name]]:
        raise Conflict(f"{what} exists with other settings: {'; '.join(found)}{advice}")


def hinted(method: F) -> F:
    """Have a method answer a misspelt keyword with the likeliest meaning."""
    known = _parameters(method)

    @wraps(method)
    def call(*args: Any, **keywords: Any) -> Any:
        for name in keywords:
            if name not in known:
                raise UnknownKeyword(f"{method.__name__}() has no argument {name!r}; {hint(name, known)}")
        return method(*args, **keywords)

    return cast(F, call)


def omissible(kind: type[Struct]) -> Callable[[F], F]:
    """Have a method see `UNSET` for each setting of `kind` that its caller left out, not the signature's default."""

    def decorate(method: F) -> F:
        names = _parameters(method)

        @wraps(method)
        def call(self: object, *args: Any, **keywords: Any) -> Any:
            unset = {name: UNSET for name in names[len(args) :] if name in kind.__struct_fields__}
            return method(self, *args, **unset | keywords)

        return cast(F, call)

    return decorate


def _parameters(method: Callable[..., Any]) -> list[str]:
    return list(inspect.signature(method).parameters)[1:]  # without `self`


def checked(kind: type[S], /, **arguments: Any) -> S:
    """A call's arguments as a `kind`, under the constraints that a server would apply."""
    return typed(arguments, kind)


def typed(given: object, kind: type[S], where: str = "", *, strict: bool = True) -> S:
    """`given` as a `kind`. Raises `Invalid` naming the key that is unknown, missing or wrong, as a part of `where`.

    NumPy's numbers count as numbers. Unless it is `strict`, so does text that spells one.
    """
    if not isinstance(given, Mapping):
        raise Invalid(f"{where} must be a mapping, not {given!r:.80}")
    refuse_unknown(given, kind.__struct_fields__, where)
    fields = {key: value.item() if getattr(value, "shape", None) == () else value for key, value in given.items()}
    try:
        return msgspec.convert(fields, kind, strict=strict)
    except msgspec.ValidationError as error:
        raise Invalid(_complaint(error, given, kind, where)) from None


def refuse_unknown(keys: Iterable[object], known: Collection[str], where: str = "") -> None:
    for key in keys:
        if key not in known:
            problem = f"{where} has an unknown key" if where else "there is no setting"
            raise Invalid(f"{problem} {key!r:.80}; {hint(key, known)}")


def _complaint(error: msgspec.ValidationError, given: Mapping[str, Any], kind: type[Struct], where: str) -> str:
    """One of msgspec's complaints, in the style of Covey's own."""
    problem, _, path = str(error).partition(" - at `$")
    key = path.strip(".`")
    place = f"{where}{path.rstrip('`')}".lstrip(".")
    if unknown := _UNKNOWN_WORD.fullmatch(problem):
        known = _words_at(type_info(kind), re.findall(r"(?:^|\.)(\w+)", key))
        verdict, word = "has an unknown key" if unknown[1] else "cannot be", unknown[2][:80]
        return f"{place} {verdict} {word!r}; {hint(word, known)}"
    problem = re.sub(r"^Object missing required field `(.*)`", r"the key '\1' is missing", problem)
    problem = (problem[0].lower() + problem[1:]).replace(" | ", " or ")
    if problem.startswith(("expected", "invalid")):
        problem = problem.replace("`", "")
    found = f", and it is {given[key]!r:.80}" if key in given else ""
    return f"{place}: {problem}{found}" if place else problem


def _words_at(info: Any, path: list[str]) -> list[str]:
    """The keys or the choices that a type allows at the end of a path of keys."""
    if inner := getattr(info, "item_type", None) or getattr(info, "value_type", None):
        return _words_at(inner, path)
    if members := getattr(info, "types", None):
        return [word for member in members for word in _words_at(member, path)]
    fields = {each.name: each.type for each in getattr(info, "fields", ())}
    if path:
        return _words_at(fields.get(path[0]), path[1:])
    return [*fields, *map(str, getattr(info, "values", ()))]


def checked_choice(name: str, value: object, choices: Sequence[T]) -> T:
    for choice in choices:
        if choice == value:
            return choice
    words = list(map(str, choices))
    raise Invalid(f"{name} must be one of {', '.join(words)}, not {value!r:.80}{_guess(value, words)}")


def checked_choices(name: str, given: str | Iterable[str], choices: Sequence[T]) -> list[T]:
    """From one of them, or several."""
    return [checked_choice(name, each, choices) for each in ([given] if isinstance(given, str) else given)]


def checked_variant(what: str, given: object, variants: Iterable[Any]) -> Any:
    """The one of these subclasses of `Variant` that is given."""
    by_name = {variant.__struct_config__.tag: variant for variant in variants}
    settings = dict(given) if isinstance(given, Mapping) else {"name": given}
    name = checked_choice(what, settings.pop("name", None), list(by_name))
    known = by_name[name].__struct_fields__
    for key in settings:
        if key not in known:
            listed = ", ".join(known) or "none"
            raise Invalid(f"{what} {name} has no setting {key!r:.80}; it has {listed}{_guess(key, known)}")
    try:
        return checked(by_name[name], **settings)
    except Invalid as error:
        raise Invalid(f"{what} {name}: {error}") from None


def _guess(word: object, known: Iterable[str]) -> str:
    """The end of a message that has listed the possibilities already."""
    return f"; did you mean {close!r}?" if (close := closest(str(word)[:80], known)) else ""


def checked_count(name: str, value: Any, least: int = 1) -> int:
    if (count := as_whole(value)) is None or count < least:
        raise Invalid(f"{name} must be a whole number, {least} or more, not {value!r:.80}")
    return count


def checked_names(what: str, given: object) -> list[str]:
    """In order, and each once."""
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [None]
    if not all(isinstance(name, str) for name in names):
        raise Invalid(f"{what} must be a list of names, not {given!r:.80}")
    return sorted(set(map(str, names)))


def checked_patterns(what: str, given: object) -> list[str]:
    """From one of them, or several."""
    return checked_names(what, [given] if isinstance(given, str) else given)


def as_whole(value: Any) -> int | None:
    """One of Python's, NumPy's or PyTorch's integers as an int, and None for anything else."""
    try:
        return None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        return None


def plain(value: object, where: str) -> Any:
    """A copy of `value` made of JSON's types alone, so that it reads the same after it has been stored."""
    left = MAX_VALUES  # YAML's aliases let a small file stand for a vast or endless value.

    def copy(item: Any, at: str, depth: int) -> Any:
        nonlocal left
        left -= 1
        if left < 0 or depth > MAX_DEPTH:
            raise Invalid(f"{where} holds more than {MAX_VALUES:,} values, or nests more than {MAX_DEPTH} deep")
        if hasattr(item, "tolist"):  # NumPy's arrays and scalars
            item = item.tolist()
        if item is None or type(item) in (bool, float, str):
            return item
        if type(item) is int and -(2**63) <= item < 2**63:
            return item
        if isinstance(item, PurePath):
            return str(item)
        if isinstance(item, list | tuple | range):
            return [copy(each, f"{at}[{index}]", depth + 1) for index, each in enumerate(item)]
        if isinstance(item, Mapping) and all(isinstance(key, str) for key in item):
            return {key: copy(each, f"{at}.{key}", depth + 1) for key, each in item.items()}
        raise Invalid(
            f"{at} is {item!r}; use text, 64-bit numbers, booleans, None, and lists or text-keyed mappings of them"
        )

    return copy(value, where, 0)
