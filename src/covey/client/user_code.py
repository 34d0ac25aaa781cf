"""Finds the user's code by name, and describes its failures."""

import importlib
import inspect
import os
import sys
import traceback
from collections.abc import Callable
from pathlib import Path
from types import TracebackType
from typing import Any

from covey.core.operations import storable
from covey.errors import Invalid

_hears_ctrl_c = True


def load_function(function: Callable[..., Any] | str, folder: str | None = None) -> Callable[..., Any]:
    """A function, or the one that "module:function" names. The module is looked for in the folder first."""
    if callable(function):
        return function
    module_name, _, attributes = str(function).partition(":")
    if not (module_name and attributes):
        raise Invalid(f"expected a function or MODULE:FUNCTION, such as train:run, not {function!r:.80}")
    found: Any = load_module(module_name, folder)
    for attribute in attributes.split("."):
        found = getattr(found, attribute, None)
    if not callable(found):
        raise Invalid(f"module {module_name!r} has no function {attributes!r}")
    return found  # type: ignore[no-any-return]


def load_work(
    function: Callable[..., Any] | str, argument: str, folder: str | None = None, *, may_be_async: bool = False
) -> Callable[[Any], Any]:
    """`load_function`, for one that is called with that one argument. A misfit must not cost every task its retries."""
    found = load_function(function, folder)
    if inspect.isfunction(found):
        if inspect.iscoroutinefunction(found) and not may_be_async:
            raise Invalid(f"{found.__name__} is async; give a plain function that calls it with asyncio.run")
        signature = signature_of(found, follow_wrapped=False)
        try:
            signature.bind(None)
        except TypeError:
            takes = ", ".join(signature.parameters)
            raise Invalid(f"{found.__name__} takes ({takes}), and is called with one argument: {argument}") from None
    return found


def signature_of(function: Callable[..., Any], **options: Any) -> inspect.Signature:
    if sys.version_info >= (3, 14):  # annotations are lazy, and may name what only a type checker imports
        import annotationlib

        options["annotation_format"] = annotationlib.Format.FORWARDREF
    return inspect.signature(function, **options)


def is_async(function: Callable[..., Any]) -> bool:
    """Whether it is an `async def` function, a partial of one, or an object whose `__call__` is."""
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))


def load_module(name: str, folder: str | None = None) -> Any:
    folder = folder or str(Path.cwd())
    if folder not in sys.path:
        sys.path.insert(0, folder)
    name = name.removesuffix(".py").removeprefix("./").replace(os.sep, ".")
    try:
        return importlib.import_module(name)
    except BaseException as error:
        raise_if_interrupt(error)
        if isinstance(error, ModuleNotFoundError) and f"{name}.".startswith(f"{error.name}."):
            raise Invalid(f"there is no module {name!r} in {folder} or on Python's path") from None
        raise Invalid(f"importing {name!r} failed:\n{describe_error(error)}") from None


def leave_ctrl_c_to_supervisor() -> None:
    """Ctrl-C does not reach this process, so a KeyboardInterrupt here is a failure like any other."""
    global _hears_ctrl_c
    _hears_ctrl_c = False


def is_interrupt(error: BaseException) -> bool:
    """Whether this is Ctrl-C. Whatever else the user's code raises, `SystemExit` too, fails only what it was doing."""
    if isinstance(error, BaseExceptionGroup):
        return any(map(is_interrupt, error.exceptions))
    return _hears_ctrl_c and isinstance(error, KeyboardInterrupt)


def is_failure(error: BaseException) -> bool:
    """Whether what leaves a `with` block fails the attempt that the block holds. Closing a generator does not."""
    return not (is_interrupt(error) or isinstance(error, GeneratorExit))


def raise_if_interrupt(error: BaseException) -> None:
    if is_interrupt(error):
        raise error


def summarize_error(error: BaseException) -> str:
    """An exception's type and message, even if it has none or cannot give it."""
    try:
        message = str(error)
    except Exception:
        message = ""
    return f"{type(error).__name__}: {message}" if message else type(error).__name__


def describe_error(error: BaseException) -> str:
    """An exception's traceback, from the first frame that is the user's."""
    frames: TracebackType | None = error.__traceback__
    while (
        frames and frames.tb_next and frames.tb_frame.f_globals.get("__name__", "").startswith(("covey.", "importlib"))
    ):
        frames = frames.tb_next
    return storable("".join(traceback.format_exception(type(error), error, frames)).rstrip())
