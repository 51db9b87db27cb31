"""Calling a forward by PyTorch's rules for dtypes, shapes and strides. Any engine may use it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vizgrad import layout
from vizgrad.ops import dtypes
from vizgrad.ops.declaration import Array, Op, Tensor, array_context
from vizgrad.ops.promotion import result_type


def evaluate(
    op: Op, xp: Any, args: Sequence[Any], arrays: list[Any]
) -> tuple[list[Array], layout.Strides | None]:
    """Fresh arrays for the outputs and extras, and their strides unless they are contiguous.

    `arrays` are the arguments with an array in place of each tensor.
    """
    if op.check is not None:
        op.check(*args)
    dtype = _common_dtype(op, args) if op.promote else None
    shape = strides = None
    if op.pointwise:
        operands = tuple(
            (tuple(arg.shape), arg.stride()) for arg in args if isinstance(arg, Tensor)
        )
        if any(isinstance(args[at], int | float) for at in op.operands if at not in op.scalars):
            operands += (((), ()),)
        shape, strides = layout.pointwise_layout(operands)
    results = array_context().run(_forward, op, xp, arrays, dtype)
    if shape is not None and results[0].shape != shape:
        results[0] = xp.broadcast_to(results[0], shape)
    if op.strides is not None:
        strides = op.strides(results[0].shape, *args)
    for index, result in enumerate(results):
        if not _is_fresh(xp, result, arrays):
            results[index] = result.copy()
    return results, strides


def _common_dtype(op: Op, args: Sequence[Any]) -> np.dtype[Any]:
    operands = []
    for position in op.operands:
        arg = args[position]
        if position in op.lists:
            operands += arg
        elif isinstance(arg, Tensor | int | float | np.number | np.bool_):
            operands.append(arg)
        elif arg is not None:
            raise op.not_a_tensor(position, arg)
    dtype = result_type(*operands)
    if op.promote == "float" and not dtype.is_floating_point:
        dtype = dtypes.get_default_dtype()
    return dtype.numpy


def _forward(op: Op, xp: Any, arrays: list[Any], dtype: np.dtype[Any] | None) -> list[Array]:
    if dtype is not None:
        # PyTorch does float16 arithmetic in float32, but compares in float16.
        wide = dtypes.float32.numpy if dtype.char == "e" and op.formulas else dtype
        arrays = arrays.copy()
        for position in op.operands:
            arrays[position] = _cast(arrays[position], dtype, wide)
    returned = op.forward(xp, *arrays)
    results = list(map(xp.asarray, returned if isinstance(returned, tuple) else [returned]))
    if dtype is not None:
        for index, result in enumerate(results[: len(op.outputs)]):
            if result.dtype.kind == "f" == dtype.kind:
                results[index] = result.astype(dtype, copy=False)
    return results


def _cast(operand: Any, dtype: np.dtype[Any], wide: np.dtype[Any]) -> Any:
    if operand is None:
        return None
    if isinstance(operand, list):
        return [_cast(each, dtype, wide) for each in operand]
    if not isinstance(operand, int | float | np.generic):
        return operand.astype(wide, copy=False)
    if isinstance(operand, int) and not -(2**63) <= operand < 2**64:
        raise OverflowError("int too big to convert")
    return np.array(operand).astype(wide)[()]  # An integer that does not fit wraps round.


def _is_fresh(xp: Any, result: Array, arrays: Sequence[Any]) -> bool:
    if result.base is not None and not result.flags.c_contiguous:
        return False
    if xp is np and not result.flags.writeable:
        return False
    for each in arrays:
        for array in each if type(each) is list else (each,):
            if result is array or (
                result.base is not None
                and type(array) is type(result)
                and xp.may_share_memory(result, array)
            ):
                return False
    return True


def checked_number(value: Any, dtype: dtypes.dtype) -> Any:
    """`value` as an element of `dtype`, where PyTorch refuses one that does not fit."""
    if isinstance(value, np.generic):
        value = value.item()
    if isinstance(value, int) and not -(2**63) <= value < 2**64:
        raise ValueError("Overflow when unpacking long long")
    if dtype is dtypes.bool:
        return bool(value)
    if dtype.is_floating_point:
        fits = not float(np.finfo(dtype.numpy).max) < abs(value) < float("inf")
    else:
        limits = np.iinfo(dtype.numpy)
        wraps = isinstance(value, int) and not dtype.is_signed
        fits = (-limits.max if wraps else limits.min) <= value <= limits.max
    if not fits:
        spelling = {"float16": "c10::Half", "float32": "float", "int32": "int"}
        name = spelling.get(dtype.name, f"{dtype.name}_t")
        raise RuntimeError(f"value cannot be converted to type {name} without overflow")
    return (
        value
        if dtype.is_floating_point
        else int(value) % 256
        if dtype is dtypes.uint8
        else int(value)
    )
