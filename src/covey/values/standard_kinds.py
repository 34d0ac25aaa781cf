"""The kinds for Python's own types."""

import pickle
import reprlib
from collections import OrderedDict
from collections.abc import Mapping
from datetime import date, datetime, time, timedelta, timezone, tzinfo
from decimal import Decimal
from itertools import chain, islice
from pathlib import PosixPath, PurePosixPath, PureWindowsPath
from typing import Any
from zoneinfo import ZoneInfo

from covey.values.kinds import Kind, Unsupported, expect
from covey.values.state_dicts import encode_metadata, restore_metadata


def subscript(key: Any) -> str:
    """How an error message shows a step into a container: `["model"]` or `[3]`."""
    if type(key) is str and key.isprintable() and '"' not in key and len(key) <= 80:
        return f'["{key}"]'
    return f"[{reprlib.repr(key)}]"


def split_zone(zone: tzinfo | None) -> str | list[Any] | None:
    """A time zone as its IANA name, or else as a fixed offset in microseconds and an optional label."""
    if zone is None:
        return None
    # pytz, which pandas 2 uses, calls the name `zone`.
    name = zone.key if isinstance(zone, ZoneInfo) else getattr(zone, "zone", None)
    if isinstance(name, str):
        return name
    offset = zone.utcoffset(None)
    if offset is None:
        raise Unsupported("has a time zone with neither a name nor a fixed offset; use zoneinfo.ZoneInfo")
    label = zone.tzname(None)
    return [offset // timedelta(microseconds=1), None if label == timezone(offset).tzname(None) else label]


def join_zone(stored: Any) -> tzinfo | None:
    if stored is None:
        return None
    if type(stored) is str:
        return ZoneInfo(stored)
    microseconds, label = expect(stored, list)
    offset = timedelta(microseconds=expect(microseconds, int))
    return timezone(offset) if label is None else timezone(offset, label)


def _split_time(value: time | datetime) -> list[Any]:
    return [value.hour, value.minute, value.second, value.microsecond, value.fold, split_zone(value.tzinfo)]


def _join_time(hour: int, minute: int, second: int, microsecond: int, fold: int, zone: Any) -> time:
    return time(hour, minute, second, microsecond, join_zone(zone), fold=fold)


def _split_datetime(value: datetime) -> list[Any]:
    if type(value.tzinfo) not in (type(None), timezone, ZoneInfo):
        # Other libraries tell a repeated hour apart in their own ways; converting keeps the instant.
        value = value.astimezone(join_zone(split_zone(value.tzinfo)))
    return [value.year, value.month, value.day, *_split_time(value)]


def _join_datetime(year: int, month: int, day: int, *clock: Any) -> datetime:
    return datetime.combine(date(year, month, day), _join_time(*clock))


def _canonical_datetime(value: datetime) -> list[Any]:
    earlier = value.replace(fold=0)
    return _split_datetime(earlier if earlier.utcoffset() == value.utcoffset() else value)


def _canonical_decimal(value: Decimal) -> list[Any]:
    # Not `normalize`, which rounds to the context's precision.
    if not value.is_finite():
        return ["NaN" if value.is_nan() else str(value)]
    sign, digits, _ = value.as_tuple()
    return [sign, "".join(map(str, digits)).rstrip("0"), value.adjusted()] if value else []


def _split_mapping(value: Mapping[Any, Any]) -> list[Any]:
    return list(chain.from_iterable(value.items()))


def _join_mapping(*fields: Any) -> dict[Any, Any]:
    return dict(zip(fields[::2], fields[1::2], strict=True))


def _split_ordered(value: OrderedDict[Any, Any]) -> list[Any]:
    """A state_dict's metadata goes first, under the first key. To a reader that knows none, the real item wins."""
    fields = _split_mapping(value)
    metadata = _stored_metadata(value)
    return fields if metadata is None else [fields[0], metadata, *fields]


def _stored_metadata(value: OrderedDict[Any, Any]) -> bytes | None:
    return encode_metadata(value) if type(next(iter(value), None)) is str else None


def _join_ordered(*fields: Any) -> OrderedDict[Any, Any]:
    mapping = OrderedDict(_join_mapping(*fields))
    if len(fields) > 2 and type(fields[0]) is type(fields[2]) is str and fields[0] == fields[2]:
        restore_metadata(mapping, expect(fields[1], bytes))
    return mapping


def _locate_in_ordered(value: OrderedDict[Any, Any], field: int, inner: str) -> str:
    return _locate_in_mapping(value, field if _stored_metadata(value) is None else max(field - 2, 0), inner)


def _locate_in_mapping(value: Mapping[Any, Any], field: int, inner: str) -> str:
    position, is_value = divmod(field, 2)
    return subscript(next(islice(value, position, None))) + inner if is_value else f".keys()[{position}]{inner}"


def _pickle_by_value(value: Any) -> list[Any]:
    from covey.values import by_value

    try:
        return [memoryview(by_value.dumps(value))]
    except Exception as error:
        raise Unsupported(f"cannot be pickled: {error}") from error


def _pickle_by_name(value: Any) -> list[Any]:
    # cloudpickle gives a script's own classes a random id in each process, which would make every rerun a new task.
    try:
        return [memoryview(pickle.dumps(value, protocol=5))]
    except Exception:
        return _pickle_by_value(value)


def _path_kind(name: str, cls: type) -> Kind:
    return Kind(name, (cls,), lambda path: [str(path)], cls)


PICKLE = Kind("pickle", (), _pickle_by_value, pickle.loads, canonical=_pickle_by_name, payload=True)

KINDS = [
    PICKLE,
    # MessagePack has these four types too. The kinds hold what it cannot: integers past 64 bits, lone surrogates,
    # bytes that are too large to copy, and keys other than text.
    Kind(
        "int",
        (int,),
        lambda number: [memoryview(number.to_bytes(number.bit_length() // 8 + 1, "little", signed=True))],
        lambda view: int.from_bytes(view, "little", signed=True),
        payload=True,
    ),
    Kind(
        "str",
        (str,),
        lambda text: [memoryview(text.encode("utf-8", "surrogatepass"))],
        lambda view: str(view, "utf-8", "surrogatepass"),
        payload=True,
    ),
    Kind("bytes", (bytes,), lambda data: [memoryview(data)], lambda view: bytes(view), payload=True),
    Kind("dict", (dict,), _split_mapping, _join_mapping, unordered=2, locate=_locate_in_mapping),
    Kind("ordereddict", (OrderedDict,), _split_ordered, _join_ordered, _split_mapping, locate=_locate_in_ordered),
    Kind("tuple", (tuple,), tuple, lambda *items: items, locate=lambda _, field, inner: f"[{field}]{inner}"),
    Kind("set", (set,), list, lambda *items: set(items), unordered=1, locate=lambda *_: "{...}"),
    Kind("frozenset", (frozenset,), list, lambda *items: frozenset(items), unordered=1, locate=lambda *_: "{...}"),
    Kind(
        "slice",
        (slice,),
        lambda span: [span.start, span.stop, span.step],
        slice,
        locate=lambda _, field, inner: (".start", ".stop", ".step")[field] + inner,
    ),
    Kind("date", (date,), lambda day: [day.year, day.month, day.day], date),
    Kind("time", (time,), _split_time, _join_time),
    Kind("datetime", (datetime,), _split_datetime, _join_datetime, canonical=_canonical_datetime),
    Kind("timedelta", (timedelta,), lambda span: [span.days, span.seconds, span.microseconds], timedelta),
    Kind(
        "decimal",
        (Decimal,),
        lambda number: [str(number)],
        lambda text: Decimal(expect(text, str)),
        canonical=_canonical_decimal,
    ),
    _path_kind("path", PosixPath),
    _path_kind("posixpath", PurePosixPath),
    _path_kind("windowspath", PureWindowsPath),
]
