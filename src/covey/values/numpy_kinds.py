"""The kinds for NumPy's arrays and scalars, and the raw bytes that tensors and weights share with them."""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray

from covey.values.kinds import Kind, Unsupported, expect

# NumPy's own codes cannot tell these apart, so they are stored by name.
EXTRA_DTYPES = ("bfloat16", "float8_e4m3fn", "float8_e4m3fnuz", "float8_e5m2", "float8_e5m2fnuz", "float8_e8m0fnu")
_PLATFORM_SPECIFIC = (np.longdouble, np.clongdouble)


def raw_bytes(array: NDArray[Any]) -> memoryview:
    """The elements in row-major order as flat bytes, copied only if they do not already lie that way."""
    return np.ascontiguousarray(array).reshape(-1).view(np.uint8).data


def writable_bytes(view: memoryview, alignment: int) -> NDArray[np.uint8]:
    """The bytes as a writable, aligned array, copied only if they are not both already."""
    data = np.frombuffer(view, np.uint8)
    return data.copy() if view.readonly or data.ctypes.data % alignment else data


def array_from(view: memoryview, dtype: np.dtype[Any], shape: list[int] | tuple[int, ...]) -> NDArray[Any]:
    """The inverse of `raw_bytes`. Raises ValueError unless the bytes fill the shape exactly."""
    return writable_bytes(view, dtype.alignment).view(dtype).reshape(shape)


def extra_type(name: str) -> type:
    import ml_dtypes  # only now, since it takes most of a second

    found: type = getattr(ml_dtypes, name)
    return found


def _split_dtype(dtype: np.dtype[Any]) -> Any:
    """A code such as `<f4`, or for records `[size, aligned, [name, dtype, shape, offset], ...]`."""
    if dtype.type.__name__ in EXTRA_DTYPES:
        return dtype.type.__name__
    if dtype.hasobject or dtype.kind not in "biufcmMSUV" or dtype.type in _PLATFORM_SPECIFIC or not dtype.itemsize:
        raise Unsupported(f"has the dtype {dtype}, which has no portable form")
    if dtype.kind in "mM" and not np.datetime_data(dtype)[1]:  # NumPy makes one, and then cannot convert it
        raise Unsupported(f"has the dtype {dtype}, whose unit of time has no length")
    if dtype.fields is None or dtype.names is None:
        if dtype.kind not in "iumM" and dtype.type is not np.dtype(dtype.str).type:
            raise Unsupported(f"has the dtype {dtype}, which has no portable form")
        return dtype.str
    fields = [
        [name, _split_dtype(dtype[name].base), list(dtype[name].shape), dtype.fields[name][1]] for name in dtype.names
    ]
    return [dtype.itemsize, dtype.isalignedstruct, *fields]


def _join_dtype(stored: Any) -> np.dtype[Any]:
    if type(stored) is str:
        dtype = np.dtype(extra_type(stored) if stored in EXTRA_DTYPES else stored)
    else:
        itemsize, aligned, *fields = expect(stored, list)
        layout: Any = {"names": [], "formats": [], "offsets": [], "itemsize": itemsize}
        for field in fields:
            name, base, shape, offset = expect(field, list)
            layout["names"].append(name)
            layout["formats"].append((_join_dtype(base), tuple(expect(shape, list))))
            layout["offsets"].append(offset)
        dtype = np.dtype(layout, align=expect(aligned, bool))
    # Only what a writer could have written: raw bytes must never be read as pointers to objects.
    if _split_dtype(dtype) != stored:
        raise ValueError("the dtype is not in its stored form")
    return dtype


def _split_array(array: NDArray[Any]) -> list[Any]:
    return [_split_dtype(array.dtype), list(array.shape), raw_bytes(array)]


def _join_array(dtype: Any, shape: Any, view: memoryview) -> NDArray[Any]:
    return _with_valid_text(array_from(view, _join_dtype(dtype), expect(shape, list)))


def _with_valid_text(array: NDArray[Any]) -> NDArray[Any]:
    """NumPy makes a `str` of any four bytes, and the interpreter is not safe with one past the end of Unicode."""
    for name in array.dtype.names or ():
        _with_valid_text(array[name])
    if array.dtype.kind == "U" and array.size:
        codes = np.frombuffer(raw_bytes(array), f"{array.dtype.byteorder}u4")
        if codes.max() > sys.maxunicode:
            raise ValueError("its text has a character that Unicode lacks")
    return array


def canonical_bytes(array: NDArray[Any]) -> memoryview:
    """Like `raw_bytes`, but the same for equal arrays: one NaN, one zero, and no padding between fields."""
    if array.dtype.names is not None:
        return memoryview(b"".join(canonical_bytes(array[name]) for name in array.dtype.names))
    if array.dtype.kind == "c":
        return canonical_bytes(np.stack([array.real, array.imag], axis=-1))
    if array.dtype.kind == "f" or array.dtype.type.__name__ in EXTRA_DTYPES:
        array = np.array(array, order="C")
        with np.errstate(invalid="ignore"):
            array[np.isnan(array)] = np.nan
            array[array == 0] = 0
    return raw_bytes(array)


def _canonical_array(array: NDArray[Any]) -> list[Any]:
    return [_split_dtype(array.dtype), list(array.shape), canonical_bytes(array)]


def _split_scalar(scalar: np.generic) -> list[Any]:
    return [_split_dtype(scalar.dtype), memoryview(scalar.tobytes())]


def _join_scalar(dtype: Any, view: memoryview) -> Any:
    return _with_valid_text(np.frombuffer(bytearray(view), _join_dtype(dtype))).reshape(())[()]


def _canonical_scalar(scalar: np.generic) -> list[Any]:
    if scalar.dtype.kind in "biumM":  # each value has one form
        return _split_scalar(scalar)
    return [_split_dtype(scalar.dtype), canonical_bytes(np.asarray(scalar))]


def _split_objects(array: NDArray[Any]) -> list[Any]:
    if array.dtype.kind == "O":
        return ["object", list(array.shape), *array.flat]
    if array.dtype != np.dtype("T"):
        raise Unsupported(f"has the dtype {array.dtype}, which has no portable form")
    return ["string", list(array.shape), *array.flat]


def _join_objects(form: str, shape: Any, *items: Any) -> NDArray[Any]:
    if expect(form, str) == "string":
        return np.array([expect(item, str) for item in items], dtype="T").reshape(expect(shape, list))
    return np.fromiter(items, {"object": object}[form], len(items)).reshape(expect(shape, list))


def _locate_object(array: NDArray[Any], field: int, inner: str) -> str:
    position = np.unravel_index(field - 2, array.shape) if field >= 2 else ()
    return f"[{', '.join(map(str, position)) or '()'}]{inner}"


def array_kind(array: NDArray[Any]) -> Kind:
    """Arrays of objects or of variable-width strings hold pointers, so they are stored element by element."""
    return _OBJECTS if array.dtype.kind in "OT" else _ARRAY


_ARRAY = Kind("numpy.array", (np.ndarray,), _split_array, _join_array, canonical=_canonical_array, payload=True)
_OBJECTS = Kind("numpy.objects", (), _split_objects, _join_objects, locate=_locate_object)
SCALAR = Kind(
    "numpy.scalar",
    tuple(set(np.sctypeDict.values()) - {np.str_, np.bytes_, np.object_}),
    _split_scalar,
    _join_scalar,
    canonical=_canonical_scalar,
    payload=True,
)

KINDS = [
    _ARRAY,
    _OBJECTS,
    SCALAR,
    # Going through an array would drop trailing NULs.
    Kind("numpy.str", (np.str_,), lambda text: [str.__str__(text)], lambda text: np.str_(expect(text, str))),
    Kind("numpy.bytes", (np.bytes_,), lambda data: [bytes(data)], lambda data: np.bytes_(expect(data, bytes))),
]
