"""Carries code from a script or notebook to a new interpreter, without running the script again.

cloudpickle copies the functions and classes. On top of that they get what they had at home: one namespace, which is
that of `__main__`, their names in it, so that plain `pickle` finds them, and their source.
"""

import dis
import functools
import io
import linecache
import marshal
import multiprocessing.spawn
import pickle
import pkgutil
import sys
from collections.abc import Callable, Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from types import CodeType, FunctionType, ModuleType
from typing import Any

from covey.client.user_code import describe_error
from covey.errors import Invalid
from covey.launchers.logging_setup import LoggerSetup, logger_setups
from covey.launchers.top_calls import calls_made_here, warn_of_seeds
from covey.launchers.torch_settings import apply_settings, changed_settings
from covey.values import by_value

_NAMESPACE = object()  # stands for the receiver's `vars(__main__)`
_LOOKUPS = frozenset({"globals", "eval", "exec"})  # these reach names that the code does not spell out

_unpacked: list[bytes] = []  # all that this process's `__main__` was made from


@dataclass
class _Surroundings:
    """What packed code needs around it."""

    names: dict[str, Any] = field(default_factory=dict)
    qualified_names: list[tuple[type, str]] = field(default_factory=list)  # cloudpickle drops those of classes
    sources: dict[str, Any] = field(default_factory=dict)  # linecache's entries for cells, which have no file
    others: list[str] = field(default_factory=list)  # the definitions to fetch at once, for `_LOOKUPS`


class _Pickler(by_value.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO) -> None:
        super().__init__(file)
        self.globals_ref[id(_namespace())] = _NAMESPACE
        self._met: dict[int, Any] = {}

    def reducer_override(self, obj: Any) -> Any:
        if obj is _NAMESPACE:
            return _namespace, ()
        if _is_definition(obj):
            self._met[id(obj)] = obj
        if type(obj) is CodeType:  # cloudpickle would drop the name of its file
            return marshal.loads, (marshal.dumps(obj),)
        if isinstance(obj, ModuleType) and type(obj) is not ModuleType and _is_found_by_name(obj):
            return pkgutil.resolve_name, (obj.__name__,)  # such as torch.backends.cudnn
        if isinstance(obj, functools._lru_cache_wrapper):  # cloudpickle would send it by name
            function: Any = obj.__wrapped__
            if function.__module__ == "__main__" or "<locals>" in getattr(function, "__qualname__", ""):
                return _cached, (function, obj.cache_parameters())
        return super().reducer_override(obj)

    def surroundings(self) -> _Surroundings:
        """Of what has been dumped."""
        namespace = _namespace().copy()
        found = _Surroundings({name: each for name, each in namespace.items() if id(each) in self._met})
        for each in self._met.values():
            if isinstance(each, type):
                found.qualified_names.append((each, each.__qualname__))
            elif isinstance(each, FunctionType):
                match linecache.cache.get(file := each.__code__.co_filename):
                    case (_, None, _, _) as entry:  # it has no time of modification
                        found.sources[file] = entry
                if _looks_names_up(each.__code__):
                    found.others = [name for name, other in namespace.items() if _is_definition(other)]
        return found


def pack(code: object) -> bytes:
    packed = io.BytesIO()
    try:
        pickler = _Pickler(packed)
        pickler.dump(code)
        pickler.dump(pickler.surroundings())  # one pickler, so both refer to the same objects
    except Exception as error:
        raise Invalid(f"the function cannot be sent to another process: {error}") from None
    return packed.getvalue()


def pack_global(name: str) -> bytes | str:
    """What one of the script's names stands for, or why that cannot be sent."""
    try:
        return pack(_namespace().get(name))
    except Invalid as error:
        return str(error)


def unpack(packed: bytes) -> Any:
    """Only for what this process's own parent packed."""
    unpickler = pickle.Unpickler(io.BytesIO(packed))
    try:
        code, surroundings = unpickler.load(), unpickler.load()
    except Exception as error:
        raise Invalid(f"the function cannot be loaded in a new process:\n{describe_error(error)}") from None
    if surroundings.names:
        _unpacked.append(packed)
    _namespace().update(surroundings.names)
    for cls, name in surroundings.qualified_names:
        cls.__qualname__ = name
    linecache.cache.update(surroundings.sources)
    for name in surroundings.others:
        getattr(sys.modules["__main__"], name, None)
    return code


@dataclass(frozen=True)
class Outline:
    """What a new interpreter knows of the script before any code arrives."""

    file: str | None
    names: Collection[str]
    start_method: str | None
    torch_settings: dict[str, Any]
    loggers: list[LoggerSetup]

    @classmethod
    def of_this_process(cls) -> "Outline":
        start_method = multiprocessing.get_start_method(allow_none=True)
        names = [name for name in _namespace().copy() if not name.startswith("__")]
        warn_of_seeds(calls := calls_made_here())
        return cls(_namespace().get("__file__"), names, start_method, changed_settings(calls), list(logger_setups()))

    def install(self, fetch: Callable[[str], bytes | str] | None = None) -> None:
        """Make `__main__` stand for the script.

        What no code mentions, such as the class in a file for `torch.load`, is fetched on first use: it may refer to
        data that is large, or cannot be sent.
        """
        main = sys.modules["__main__"] = sys.modules["__mp_main__"] = ModuleType("__main__")
        if self.file:
            main.__file__ = self.file
        if fetch:
            vars(main)["__getattr__"] = functools.partial(self._fetch, fetch, set(self.names))
        multiprocessing.set_start_method(self.start_method, force=True)
        apply_settings(self.torch_settings)
        for logger in self.loggers:
            logger.apply()
        self._hand_on_to_spawned()

    @staticmethod
    def _fetch(fetch: Callable[[str], bytes | str], unfetched: set[str], name: str) -> Any:
        if name not in unfetched:
            raise AttributeError(f"module '__main__' has no attribute {name!r}")
        if isinstance(packed := fetch(name), str):
            raise AttributeError(f"the script's {name} is missing here: {packed}")
        before = _namespace().copy()
        unfetched.discard(name)
        try:
            return _namespace().setdefault(name, unpack(packed))
        finally:
            _namespace().update(before)  # what has been in use here is newer than the script's

    def _hand_on_to_spawned(self) -> None:
        """multiprocessing's spawn and forkserver would run the script again, which may have no `__main__` guard."""
        prepare = multiprocessing.spawn.get_preparation_data

        def prepare_without_script(name: str) -> dict[str, Any]:
            data = prepare(name)
            data.pop("init_main_from_path", None)
            return data | {"script": _Heir(self, data["sys_path"])}

        multiprocessing.spawn.get_preparation_data = prepare_without_script


@dataclass(frozen=True)
class _Heir:
    """Unpickling it gives a spawned process this one's `__main__`."""

    outline: Outline
    path: list[str]

    def __reduce__(self) -> tuple[Any, ...]:
        return _reinstall, (self.path, self.outline, _unpacked)


def _reinstall(path: list[str], outline: Outline, packs: list[bytes]) -> None:
    sys.path[:] = path
    outline.install()
    for packed in reversed(packs):  # as in `_fetch`, what came first stays
        unpack(packed)
    _unpacked.reverse()


def _namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def _is_definition(obj: Any) -> bool:
    return issubclass(type(obj), type | FunctionType | functools._lru_cache_wrapper) and obj.__module__ == "__main__"


def _looks_names_up(code: CodeType) -> bool:
    if any(_looks_names_up(each) for each in code.co_consts if type(each) is CodeType):
        return True
    return not _LOOKUPS.isdisjoint(code.co_names) and any(
        each.opname == "LOAD_GLOBAL" and each.argval in _LOOKUPS  # not `model.eval`
        for each in dis.get_instructions(code)
    )


def _is_found_by_name(module: ModuleType) -> bool:
    with suppress(ImportError, AttributeError, ValueError):
        return pkgutil.resolve_name(module.__name__) is module
    return False


def _cached(function: Callable[..., Any], parameters: Mapping[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)
