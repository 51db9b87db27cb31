"""PyTorch's type promotion, which differs from NumPy's: an int64 times a float32 is a float32."""

from __future__ import annotations

from functools import cache

import numpy as np

from vizgrad.ops import dtypes
from vizgrad.ops.declaration import Number, Tensor, type_name
from vizgrad.ops.dtypes import dtype

__all__ = ["can_cast", "promote_types", "result_type"]

_CATEGORY = {"b": 0, "u": 1, "i": 1, "f": 2}


def _category(kind: dtype) -> int:
    return _CATEGORY[kind.numpy.kind]


@cache
def promote_types(type1: dtype, type2: dtype) -> dtype:
    if _category(type1) != _category(type2):
        return max(type1, type2, key=_category)
    return dtypes.from_numpy(np.promote_types(type1.numpy, type2.numpy))


def can_cast(from_: dtype, to: dtype) -> bool:
    return _category(from_) <= _category(to)


def number_type(number: object) -> dtype:
    if type(number) is float or isinstance(number, np.floating | float):
        return dtypes.get_default_dtype()
    if isinstance(number, bool | np.bool_):
        return dtypes.bool
    if isinstance(number, int | np.integer):
        return dtypes.int64
    raise TypeError(f"expected a Tensor or a Number, but got {type_name(number)}")


def result_type(*operands: Tensor | Number) -> dtype:
    """Tensors outrank 0-d tensors, which outrank numbers, unless those are of a higher kind."""
    first = operands[0]
    if len(operands) == 1 and isinstance(first, Tensor):
        return first.dtype
    by_rank: list[dtype | None] = [None, None, None]
    for operand in operands:
        if isinstance(operand, Tensor):
            rank, kind = 0 if operand.ndim else 1, operand.dtype
        else:
            rank, kind = 2, number_type(operand)
        earlier = by_rank[rank]
        by_rank[rank] = kind if earlier is None else promote_types(earlier, kind)
    return max(filter(None, by_rank), key=_category)
