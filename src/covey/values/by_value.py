"""Pickles a script's own functions and classes by value, as cloudpickle does, whatever their annotations name."""

import io
import sys
from typing import Any

import cloudpickle

if sys.version_info >= (3, 14):
    from types import FunctionType

    from annotationlib import Format, ForwardRef, get_annotations

    class Pickler(cloudpickle.Pickler):
        """Annotations are lazy from 3.14 on, and may name what only a type checker imports. Those go as text."""

        def reducer_override(self, obj: Any) -> Any:
            if type(obj) is ForwardRef and obj.__globals__ is not None:  # a dataclass's field, with all of its module
                return ForwardRef, (obj.__forward_arg__,)
            try:
                return super().reducer_override(obj)
            except NameError:
                if type(obj) is not FunctionType:
                    raise
            annotate, obj.__annotations__ = obj.__annotate__, get_annotations(obj, format=Format.STRING)
            try:
                return super().reducer_override(obj)
            finally:
                obj.__annotate__ = annotate

else:
    Pickler = cloudpickle.Pickler


def dumps(value: Any) -> bytes:
    Pickler(file := io.BytesIO(), protocol=5).dump(value)
    return file.getvalue()
