"""Conversions between Python's values and the native layer's."""

import dataclasses
import os
from collections.abc import Mapping, Sequence
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from . import _native
from ._errors import InvalidArgumentError
from ._handle import Handle

Path = str | os.PathLike[str]
Ids = Sequence[int] | NDArray[np.integer[Any]]
Format = Literal["binary", "json"]
Weights = Literal["stored", "q8", "q4"]

FORMATS = {"binary": _native.MX_FORMAT_BINARY, "json": _native.MX_FORMAT_JSON}
WEIGHTS = {
    "stored": _native.MX_WEIGHTS_STORED,
    "q8": _native.MX_WEIGHTS_Q8,
    "q4": _native.MX_WEIGHTS_Q4,
}

Item = TypeVar("Item", bound=np.generic)
Record = TypeVar("Record")


def choose(choices: Mapping[str, int], name: str) -> int:
    if name not in choices:
        raise InvalidArgumentError(f"{name!r} is not one of: {', '.join(choices)}")
    return choices[name]


def utf8(text: str) -> bytes:
    if not isinstance(text, str):
        raise TypeError(f"expected a str, not {type(text).__name__}")
    return text.encode()


def text_flags(parse_control: bool, bos: bool | None) -> int:
    flags: int = _native.MX_TEXT_PARSE_CONTROL if parse_control else 0
    if bos is not None:
        flags |= _native.MX_TEXT_ADD_BOS if bos else _native.MX_TEXT_NO_BOS
    return flags


def int32_array(values: Ids) -> NDArray[np.int32]:
    given = np.asarray(values)
    if given.ndim != 1 or (given.size > 0 and given.dtype.kind not in "iu"):
        raise TypeError(f"expected a flat sequence of integers, not {given.dtype}{given.shape}")
    narrowed = np.ascontiguousarray(given, np.int32)
    if narrowed is not given and (narrowed != given).any():
        raise InvalidArgumentError("an id does not fit in 32 bits")
    return narrowed


class _Memory:
    def __init__(self, owner: Handle, address: int, count: int, item: type[np.generic]) -> None:
        self.owner = owner
        self.__array_interface__ = {
            "version": 3,
            "data": (address, True),
            "shape": (count,),
            "typestr": np.dtype(item).str,
        }


def view(owner: Handle, address: int, count: int, item: type[Item]) -> NDArray[Item]:
    """A read-only array over the library's memory, which keeps `owner` alive."""
    return np.asarray(_Memory(owner, address, count, item)) if count else np.empty(0, item)


def buffer_array(buffer: int, item: type[Item]) -> NDArray[Item]:
    """Takes over an mx_buffer."""
    owner = Handle(buffer, _native.mx_buffer_free)
    count = _native.mx_buffer_size(owner) // np.dtype(item).itemsize
    return view(owner, _native.mx_buffer_data(owner), count, item)


def buffer_bytes(buffer: int) -> bytes:
    """Takes over an mx_buffer."""
    return buffer_array(buffer, np.uint8).tobytes()


def to_record(record: type[Record], struct: object, **given: object) -> Record:
    """Builds a dataclass from `given` and the struct's fields of the same names."""
    names = [field.name for field in dataclasses.fields(record)]  # type: ignore[arg-type]
    return record(**{name: getattr(struct, name) for name in names if name not in given}, **given)
