"""Reading what scripts hand to factories: sizes, and numbers nested in sequences."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from vizgrad.ops import dtypes
from vizgrad.ops.declaration import Tensor, type_name
from vizgrad.ops.unsupported import Unsupported


def parse_size(name: str, size: Sequence[Any]) -> tuple[int, ...]:
    """The shape in `zeros(2, 3)` or `zeros((2, 3))`."""
    if len(size) == 1 and isinstance(size[0], tuple | list):
        size = size[0]
    try:
        shape = tuple(map(operator.index, size))
    except TypeError:
        position, culprit = next(
            (at, each) for at, each in enumerate(size, 1) if not isinstance(each, int)
        )
        if position == 1:
            problem = f"(position 1) must be tuple of ints, not {type_name(culprit)}"
        else:
            problem = (
                f'failed to unpack the object at pos {position} with error "type must be tuple of '
                f'ints,but got {type_name(culprit)}"'
            )
        raise TypeError(f"{name}(): argument 'size' {problem}") from None
    if shape and min(shape) < 0:
        if name == "zeros":
            raise RuntimeError("zeros: Dimension size must be non-negative.")
        raise RuntimeError(
            f"Trying to create tensor with negative dimension {min(shape)}: {list(shape)}"
        )
    return shape


def array_from(data: object, dtype: dtypes.dtype | None) -> NDArray[Any]:
    """A fresh host array of `data`, in `dtype` or else the type that PyTorch would infer."""
    if isinstance(data, np.ndarray | np.generic):
        refuse_negative_strides(data)
        with np.errstate(all="ignore"):
            return np.array(data, (dtype or dtypes.from_numpy(data.dtype)).numpy)
    if isinstance(data, str | bytes):
        raise TypeError(f"new(): invalid data type '{type_name(data)}'")
    shape, numbers = _flatten(data)
    kinds = set(map(type, numbers))
    if kinds <= {bool, int, float}:
        found = [_python_dtype(kind) for kind in kinds]
    else:
        found = list({_dtype_of(number) for number in numbers})
        numbers = [each.item() if hasattr(each, "item") else each for each in numbers]
    if dtype is None:
        floats = [each for each in found if each.is_floating_point]
        widest = np.result_type(*(each.numpy for each in floats or found)) if found else None
        dtype = dtypes.get_default_dtype() if widest is None else dtypes.from_numpy(widest)
    if dtype is dtypes.uint8:  # PyTorch lets a small negative integer wrap round.
        numbers = [
            each % 256 if type(each) is int and -256 < each < 0 else each for each in numbers
        ]
    try:
        with np.errstate(all="ignore"):
            return np.array(numbers, dtype.numpy).reshape(shape)
    except (OverflowError, ValueError):
        if dtype is dtypes.int64 and kinds <= {bool, int}:
            raise ValueError("Overflow when unpacking long long") from None
        message = f"value cannot be converted to type {dtype.name} without overflow"
        raise RuntimeError(message) from None


def refuse_negative_strides(array: NDArray[Any] | np.generic) -> None:
    if any(stride < 0 for stride in array.strides):
        raise ValueError(
            "At least one stride in the given numpy array is negative, and tensors with negative "
            "strides are not currently supported. (You can probably work around this by making a "
            "copy of your array  with array.copy().) "
        )


def _is_sequence(item: object) -> bool:
    return isinstance(item, Sequence) or (isinstance(item, np.ndarray) and item.ndim > 0)


def _flatten(data: object) -> tuple[list[int], list[Any]]:
    """The shape, read from the first item at each depth, and all the numbers in order."""
    shape: list[int] = []
    level: list[Any] = [data]
    while level and _is_sequence(level[0]):
        if isinstance(level[0], str):
            raise ValueError("too many dimensions 'str'")
        if len(shape) == 128:  # A list that contains itself would never end.
            raise ValueError(f"too many dimensions '{type_name(level[0])}'")
        length = len(level[0])
        for item in level:
            if not _is_sequence(item) and not (isinstance(item, Tensor) and item.ndim):
                raise TypeError("not a sequence")
            if len(item) != length:
                raise ValueError(
                    f"expected sequence of length {length} at dim {len(shape)} (got {len(item)})"
                )
        shape.append(length)
        level = [inner for item in level for inner in item]
    return shape, level


def _python_dtype(kind: type) -> dtypes.dtype:
    return dtypes.get_default_dtype() if kind is float else dtypes.as_dtype(kind)


def _dtype_of(number: object) -> dtypes.dtype:
    if isinstance(number, Tensor):
        if number.numel() != 1:
            raise ValueError("only one element tensors can be converted to Python scalars")
        return number.dtype
    if _is_sequence(number):
        raise TypeError(f"'{type_name(number)}' object cannot be interpreted as an integer")
    if isinstance(number, np.ndarray | np.generic):
        return dtypes.from_numpy(number.dtype)
    for kind in (bool, int, float):
        if isinstance(number, kind):
            return _python_dtype(kind)
    if isinstance(number, complex):
        raise Unsupported("A complex tensor")
    raise RuntimeError(f"Could not infer dtype of {type_name(number)}")
