"""Rounding float32 as PyTorch does on x86, where that is cheap.

Four decimals of a number in the thousands show its last bit, and people compare printouts.
"""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from vizgrad.layout import Shape
from vizgrad.ops.declaration import Array
from vizgrad.ops.random.rounding import fma32

_SMALL = 256  # Terms in a sum, or multiplications in a product.
_PRINTED = 64  # Elements in a tensor that somebody might print whole.
_FLOAT32 = np.dtype("float32")
_LANES = 8  # Of a vector register.
_ACCUMULATORS = 4


def rounded_once(function: Any, input: Array) -> Array:
    """`function(input)` through float64. NumPy's float32 exp and tanh are often one bit off."""
    if type(input) in (np.ndarray, np.float32) and input.dtype.char == "f":
        return function(input, dtype=np.float64).astype(np.float32)
    return function(input)


def multiply_add(base: Array, factor: Any, terms: Any) -> Array:
    """`base + factor * terms`. PyTorch rounds that once, and tidy numbers show it."""
    if (
        type(base) is type(terms) is np.ndarray
        and base.size <= _PRINTED
        and base.dtype is terms.dtype is _FLOAT32
    ):
        return fma32(terms, np.float32(factor), base)
    return base + terms * factor


def _in_turn(*parts: Array) -> Array:
    return np.concatenate(parts).cumsum(axis=0)[-1]


def _interleaved(terms: Array) -> Array:
    whole = len(terms) - len(terms) % _ACCUMULATORS
    if len(terms) <= _ACCUMULATORS:
        return _in_turn(terms)
    partial = terms[:whole].reshape(-1, _ACCUMULATORS, *terms.shape[1:]).sum(axis=0)
    return _in_turn(partial[:1], terms[whole:], partial[1:])


def total(terms: Array, dim: Shape | None = None, keepdim: bool = False) -> Array:
    """`terms.sum(dim)`. Short rows are added in the order of PyTorch's vectorised loop."""
    plain = terms.sum(axis=dim, keepdims=keepdim)
    if type(terms) is not np.ndarray or terms.dtype.char != "f" or not 0 < terms.size <= _SMALL:
        return plain
    kept = 0 if dim is None else terms.ndim - len(dim)
    length = math.prod(terms.shape[kept:])
    if length <= _ACCUMULATORS or min(dim or (0,)) != kept or not terms.flags.c_contiguous:
        return plain
    columns = terms.reshape(-1, length).T
    whole = length - length % _LANES
    if not whole:
        return _interleaved(columns).reshape(plain.shape)
    lanes = _interleaved(columns[:whole].reshape(-1, _LANES, columns.shape[1]))
    return _in_turn(columns[whole:], lanes).reshape(plain.shape)


def matrix_product(xp: Any, left: Array, right: Array) -> Array:
    """For small matrices, PyTorch's BLAS rounds each product before adding it; NumPy's may not."""
    columns = right.shape[-1] if right.ndim > 1 else 1
    if left.size * columns > _SMALL or left.dtype.kind != "f":
        return xp.matmul(left, right)
    if right.ndim == 1:
        return (left * right).sum(axis=-1)
    return (left[..., None] * right[..., None, :, :]).sum(axis=-2)
