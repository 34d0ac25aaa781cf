"""Reading metrics from what a command prints. Where a number is in doubt it is left out, never guessed."""

import json
import math
import re
import time
from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NamedTuple

from covey.core.operations import storable

#: Longer lines are skipped whole. A chunk that is given to `Lines` must be well over this size.
MAX_LINE = 256 * 1024
CHUNK = MAX_LINE * 3 // 2
_MAX_NAME = 256
_MAX_SHOWN = 500
_MAX_LEAD = 60

# Every repetition is possessive or bounded, and no match starts inside a name, so scanning takes linear time.
_ESCAPE = re.compile(r"\x1b(?:\[[0-?]*+[ -/]*+[@-~]|\][^\x07\x1b]*+(?:\x07|\x1b\\)|[()][0-~])")
_NUMBER = r"(?>[-+]?(?:(?:[0-9]++\.?[0-9]*+|\.[0-9]++)(?:[eE][-+]?[0-9]++)?|(?ai:nan|inf(?:inity)?)))"
_NUMERIC_TEXT = re.compile(rf" *+{_NUMBER} *+")
_START = r"(?<!\w) (?<!\w[./@-]) (?<!--)"  # not the tail of a name, nor an --option
_WORD = r"[^\W\d] \w*+ (?:[./@-]\w++)*+ (?:\(\w++\))?+"  # val/loss, ndcg@10, mAP50(B)
_VALUE = rf"""
    (?P<bare>{_NUMBER}) (?:(?<=[fn])\.0)?+                               # Lightning writes nan.0
    (?! \w | [.+/]\w | [,:-][0-9] | [ ]*+/[ ]*+[0-9] | %\| )             # 12ms, 1.2.3, 1,234, 12:30, 3/10, a bar's 45%|
  | (?P<call> (?:\w++\.)?+ (?i:tensor|array|decimal|longdouble|b?float[0-9]++|u?int[0-9]++) \( )?+
    (?P<open>\[*+) [ ]*+ (?P<inner_quote>['"]?+) (?P<wrapped>{_NUMBER}) (?P=inner_quote) [ ]*+ (?P<close>\]*+)
    (?(call) (?: \) | ,[ ]*+\w++= [^()]{{0,200}}+ ) )                    # tensor(0.3, device='cuda:0')
"""
_TOKEN = re.compile(
    rf"""
    (?: {_START} (?P<name>{_WORD}) | (?P<quote>['"]) (?P<key> [^'"]{{1,{_MAX_NAME}}}+ ) (?P=quote) )
    [ \t]*+ [=:] [ \t]*+
    (?: {_VALUE} | (?(key) (?: (?P<nested>\{{) | '[^']{{0,1000}}+' | "[^"]{{0,1000}}+" ) | (?!) ) )
    | (?P<brace>[{{}}])
    """,
    re.VERBOSE,
)
_ONE_WORD = re.compile(_WORD, re.VERBOSE)
_WORDS_BEFORE = re.compile(r"(?:(?<![^\s\[(,;|])[^\W\d][\w'/@-]*+ ){1,3}\Z")
_NOT_PROGRESS = re.compile(r"(?i)\b(?:per|max|total|next|every|best(?: .* (?:at|in|from))?) \Z")  # `best epoch: 3`
_LINE = re.compile(rb"([^\r\n]*+)(\r?\n|\r|\Z)")


class Printed(NamedTuple):
    """A number on a line, under its name."""

    name: str
    value: float
    lead: str = ""  # the text just before the name

    @property
    def full_name(self) -> str:
        """The name with the words that lead up to it, as in `val loss`."""
        words = self.lead.endswith(" ") and _WORDS_BEFORE.search(self.lead)
        return words[0] + self.name if words else self.name


class Turn:
    """The time that one job's output may take up before the worker attends to its other jobs."""

    def __init__(self, seconds: float = math.inf) -> None:
        self._deadline = time.monotonic() + seconds

    @property
    def is_over(self) -> bool:
        return time.monotonic() > self._deadline

    def end(self) -> None:
        self._deadline = -math.inf


class Lines:
    """The complete lines in a chunk of log, until the turn is over. They are the same wherever chunks were cut.

    A carriage return ends a line too, and stays on it as the sign that the line was drawn over. Empty lines are left
    out. `final` says that the chunk reaches the end of a finished log, whose last line needs no ending.
    """

    def __init__(self, data: bytes, turn: Turn, *, final: bool) -> None:
        self.used = 0  # the number of bytes to move on by
        self.is_exhausted = False
        self.turn = turn
        self._data = data
        self._final = final

    def __iter__(self) -> Iterator[str]:
        size = len(self._data)
        for line in _LINE.finditer(self._data, self.used):
            text, ending = line.groups()
            is_ended = ending.endswith(b"\n")
            if not (is_ended or self._final or line.end() < size):  # a last \r may be half of \r\n
                # Of an overlong line, leave just enough unread that the next chunk also finds it overlong.
                self.used = max(self.used, line.end(1) - MAX_LINE - 1)
                break
            self.used = line.end()
            if 0 < len(text) <= MAX_LINE:
                yield text.decode(errors="replace") + ("\r" if ending and not is_ended else "")
            if self.used < size and self.turn.is_over:
                return
        self.is_exhausted = True

    def skip(self) -> None:
        self.used, self.is_exhausted = len(self._data), True


def drawings(line: str) -> list[str]:
    """What a terminal would have shown of a line, one text after the other, without colours."""
    return re.split(r"[\r\x08]+", _ESCAPE.sub("", line.rstrip("\r")))


def parse_line(line: str) -> dict[str, float]:
    """Return the metrics on a line, by name. Of two values under one name, the later counts."""
    if ":" not in line and "=" not in line:
        return {}
    return {each.name: each.value for text in drawings(line) for each in pairs(text)}


def pairs(text: str) -> list[Printed]:
    """The `name=value` and `name: value` pairs, or a JSON object's or Python dictionary's, with nested keys dotted."""
    if ":" not in text and "=" not in text:
        return []
    document = _json_object(text)
    return list(_scan(text) if document is None else _flatten(document, ""))


def is_one_word(name: str) -> bool:
    """Whether `pairs` can find this name outside quotes."""
    return bool(_ONE_WORD.fullmatch(name))


def values_after(name: str, text: str) -> list[Printed]:
    """The numbers that follow a name of any form, with or without a `=` or `:` between them."""
    if (name.split() or [name])[0] not in text:
        return []
    found = ((match, match["bare"] or _unwrap(match)) for match in _after(name).finditer(text))
    return [Printed(name, float(number), _lead(match)) for match, number in found if number]


def step_in(text: str, name: str, printed: list[Printed]) -> float | None:
    """How far a line says that the job has come, as in `Epoch 3/10`. `printed` is the line's pairs."""
    steps = [each for each in printed if each.name == name][::-1]
    if name.lower() in text.lower():
        steps += [Printed(name, float(match[1]), _lead(match)) for match in _counter(name).finditer(text)]
        steps += [each for each in printed if each.name.lower() == name.lower()]
    return next((each.value for each in steps if not _NOT_PROGRESS.search(each.lead)), None)


def last_lines(data: bytes, count: int = 10) -> str:
    """Return the last lines that are not blank, as a terminal would have left them and safe to print on one."""
    shown: list[str] = []
    for line in reversed(data.split(b"\n")):
        if len(shown) >= count:
            break
        last = next((drawn for drawn in reversed(drawings(line.decode(errors="replace"))) if drawn.strip()), "")
        if text := re.sub(r"[\x00-\x08\x0a-\x1f\x7f-\x9f]", "", last).rstrip():
            shown.append(text if len(text) <= _MAX_SHOWN else f"{text[:_MAX_SHOWN]}...")
    return "\n".join(reversed(shown))


def _spelt(name: str) -> str:
    """An expression for the name, however wide its spaces are printed."""
    return r"[ \t]++".join(map(re.escape, name.split()))


@lru_cache(maxsize=1024)
def _after(name: str) -> re.Pattern[str]:
    between = r"[ \t]*+ [=:│] [ \t]*+ | [ \t]++" + ("" if name[-1].isalnum() or name[-1] == "_" else "|")
    return re.compile(rf"{_START} {_spelt(name)} (?:{between}) (?:{_VALUE})", re.VERBOSE)


@lru_cache(maxsize=64)
def _counter(name: str) -> re.Pattern[str]:
    return re.compile(
        rf"""{_START} {_spelt(name)} (?![0-9]) [ \t]*+ [=:]?+ [ \t]*+ [\[(\#]?+ [ ]*+
             ([0-9]++ (?:\.[0-9]++)?+) (?! [\w%] | [.:-][0-9] | ,[0-9]{{3}} )""",
        re.VERBOSE | re.IGNORECASE,
    )


def _lead(match: re.Match[str]) -> str:
    return match.string[max(0, match.start() - _MAX_LEAD) : match.start()]


def _json_object(text: str) -> dict[str, Any] | None:
    if not text.lstrip().startswith("{"):
        return None
    try:
        document: dict[str, Any] = json.loads(text, parse_int=float)
    except (ValueError, RecursionError):
        return None
    return document


def _flatten(document: dict[str, Any], prefix: str) -> Iterator[Printed]:
    for key, value in document.items():
        if len(prefix) + len(key) > _MAX_NAME:
            continue
        if isinstance(value, dict):
            yield from _flatten(value, f"{prefix}{key}.")
        elif isinstance(value, float) or (isinstance(value, str) and _NUMERIC_TEXT.fullmatch(value)):
            yield Printed(storable(prefix + key), float(value))  # JSON can spell a lone surrogate


def _scan(text: str) -> Iterator[Printed]:
    prefixes = [""]
    for token in _TOKEN.finditer(text):
        name = prefixes[-1] + (token["name"] or token["key"] or "")
        if token["nested"]:
            prefixes.append(f"{name[:_MAX_NAME]}.")
        elif token["brace"] == "{":
            prefixes.append(prefixes[-1])
        elif token["brace"] == "}" and len(prefixes) > 1:
            prefixes.pop()
        elif (number := token["bare"] or _unwrap(token)) and len(name) <= _MAX_NAME:
            yield Printed(name, float(number), _lead(token) if token["name"] else "")


def _unwrap(token: re.Match[str]) -> str | None:
    """The number, if it is alone in a call, in brackets, or in the quotes of a dictionary's value."""
    enclosed = token["call"] or token["open"] or (token["inner_quote"] and token.groupdict().get("key"))
    return token["wrapped"] if enclosed and len(token["open"] or "") == len(token["close"] or "") else None
