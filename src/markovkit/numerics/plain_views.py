"""Arrays as the interpreter sees them: they give Python's own numbers, and writes can be undone.

Most become a `memoryview`, and what one may overwrite is saved as it is made.
"""

import ctypes
import operator
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

_VIEW = 200  # the work of making one
_MOST_ITEMS = 65_536  # a longer array is room to write in, or else part of a large model
_MOST_SAVED = 2**27  # bytes, for undoing one call


class Unfit(Exception):
    """This is a job for the compiler."""


class _Meter:
    """The work that may still be done, and the bytes that this call has saved."""

    __slots__ = ("credit", "saved")

    def __init__(self) -> None:
        self.credit = self.saved = 0


meter = _Meter()
_undo: list[tuple[Any, Any, Any]] = []  # (array, index, what stood there)


@contextmanager
def undone_on_failure() -> Iterator[None]:
    try:
        yield
    except BaseException:
        for array, index, old in reversed(_undo):
            array[index] = old
        raise
    finally:
        _undo.clear()
        meter.saved = 0


class _Cells:
    """Any array, by way of NumPy."""

    def __init__(self, array: Any) -> None:
        self.array, self.shape, self.size, self.ndim = array, array.shape, array.size, array.ndim

    def __getitem__(self, index: Any) -> Any:
        meter.credit -= _VIEW // 4
        return self.array.item(index) if type(index) is int else as_plain(self.array[index])

    def __setitem__(self, index: Any, value: Any) -> None:
        meter.credit -= _VIEW
        if isinstance(value, ctypes.Structure):
            value = np.frombuffer(bytes(value), self.array.dtype)[0]
        _undo.append((self.array, index, self.array[index].copy()))
        self.array[index] = value

    def __len__(self) -> int:
        return len(self.array)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __array__(self, *_: Any, **__: Any) -> Any:
        return self.array


class _Rows(_Cells, dict[int, Any]):
    """An array of arrays or of records. A dictionary is the quickest way to a view once made."""

    __getitem__ = dict.__getitem__

    def __missing__(self, at: int) -> Any:
        array, place = self.array, range(len(self.array))[at]
        if array.ndim > 1:
            item = as_plain(array[place])
        else:
            meter.credit -= 2 * _VIEW
            address = array.ctypes.data + place * array.strides[0]
            item = _structure(array.dtype).from_address(address)
            item._owner = array
            if array.flags.writeable:
                raw = (ctypes.c_char * array.itemsize).from_buffer(item)
                _undo.append((raw, slice(None), raw.raw))
        return self.setdefault(at, item)


class _Matrix(_Rows):
    """A short one of plain numbers, which has been saved whole."""

    def __missing__(self, at: int) -> Any:
        meter.credit -= _VIEW // 3
        return self.setdefault(at, self.array[operator.index(at)].data)


def _in_singles(operation: Callable[[float, float], float]) -> Any:
    """A double has room enough that rounding twice is rounding once."""

    def method(self: float, other: Any) -> float:
        result = operation(float(self), float(other))
        return single(result) if type(other) is Single else result

    return method


class Single(float):
    """A float32. It stays one only where it meets another."""

    __add__, __sub__ = _in_singles(operator.add), _in_singles(operator.sub)
    __mul__, __truediv__ = _in_singles(operator.mul), _in_singles(operator.truediv)

    def __neg__(self) -> float:
        return Single(-float(self))

    def __abs__(self) -> float:
        return Single(abs(float(self)))


def single(number: float) -> Single:
    meter.credit -= _VIEW // 2
    return Single(ctypes.c_float(number).value)


class _Singles(_Cells):
    """A short array of float32, which has been saved whole."""

    def __getitem__(self, index: Any) -> Any:
        meter.credit -= _VIEW // 4
        if type(index) is int:
            return Single(self.array.item(index))
        return _Singles(self.array[index])

    def __setitem__(self, index: int, value: float) -> None:
        self.array.data[index] = value


_structure: Any = cache(np.ctypeslib.as_ctypes_type)


def as_plain(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(as_plain, value))
    if not isinstance(value, np.ndarray | np.generic):
        return value
    is_single = value.dtype.char == "f"
    if isinstance(value, np.void):
        raise Unfit
    if not value.ndim:
        return Single(value) if is_single else value.item()
    meter.credit -= _VIEW
    if value.size > _MOST_ITEMS and (is_single or not value.flags.writeable):
        raise Unfit
    is_matrix = value.ndim == 2 and value.size <= _MOST_ITEMS and value.dtype.char in "dilq?"
    if (value.ndim > 1 or value.dtype.names) and not is_matrix:
        return _Rows(value)
    if value.dtype.kind == "c" or value.size > _MOST_ITEMS:
        return _Cells(value)
    if value.flags.writeable:
        meter.credit -= value.size // 8
        meter.saved += value.nbytes
        if meter.saved > _MOST_SAVED:
            raise Unfit
        _undo.append((value, ..., value.copy()))
    return _Matrix(value) if is_matrix else _Singles(value) if is_single else value.data


def as_numpy(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple.__new__(type(value), map(as_numpy, value))
    if isinstance(value, memoryview | _Cells):
        return np.asarray(value)
    return float(value) if isinstance(value, Single) else value


def by_numpy(function: Any, *arguments: Any, **keywords: Any) -> Any:
    meter.credit -= 5 * _VIEW
    with np.errstate(all="ignore"):
        return as_plain(function(*as_numpy(arguments), **keywords))


def to_slice(value: Any) -> Any:
    return _Cells(value.array) if isinstance(value, _Rows) else value


def to_fill(value: Any) -> Any:
    return _Cells(np.asarray(value))
