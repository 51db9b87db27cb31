"""Scores to probabilities, and to their logarithms."""

from __future__ import annotations

from typing import Any

from vizgrad.ops import dtypes
from vizgrad.ops.arguments import checked, one_dim, require_floating
from vizgrad.ops.declaration import Array, Op, Tensor, type_name

__all__ = ["log_softmax", "softmax"]


def _shifted(input: Array, dim: int) -> Array:
    """With the largest score at zero, exp cannot overflow and the result is the same."""
    scores = input.reshape(input.shape or 1)
    return scores - scores.max(axis=dim, keepdims=True) if input.size else scores


def _softmax(xp: Any, input: Array, dim: int) -> Array:
    weights = xp.exp(_shifted(input, dim))
    return (weights / weights.sum(axis=dim, keepdims=True)).reshape(input.shape)


def _log_softmax(xp: Any, input: Array, dim: int) -> Array:
    scores = _shifted(input, dim)
    return (scores - xp.log(xp.exp(scores).sum(axis=dim, keepdims=True))).reshape(input.shape)


SOFTMAX = Op(
    "softmax",
    "SoftmaxBackward0",
    forward=_softmax,
    promote="common",
    input=lambda grad, result, dim: result * (grad - (grad * result).sum(dim, keepdim=True)),
)
LOG_SOFTMAX = Op(
    "log_softmax",
    "LogSoftmaxBackward0",
    forward=_log_softmax,
    promote="common",
    input=lambda grad, result, dim: grad - result.exp() * grad.sum(dim, keepdim=True),
)


def _apply(
    op: Op, input: Tensor, dim: int, dtype: dtypes.dtype | None, out: Tensor | None
) -> Tensor:
    if not hasattr(dim, "__index__"):
        raise TypeError(
            f"{op.name}(): argument 'dim' (position 2) must be int, not {type_name(dim)}"
        )
    if dtype is not None:
        input = input.to(dtypes.as_dtype(dtype))
    dim = one_dim(dim, input.ndim)
    require_floating(f"{op.name}{'_lastdim' if dim >= input.ndim - 1 else ''}_kernel_impl", input)
    return op(input, dim, out=out)


@checked
def softmax(
    input: Tensor, dim: int, dtype: dtypes.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    return _apply(SOFTMAX, input, dim, dtype, out)


@checked
def log_softmax(
    input: Tensor, dim: int, dtype: dtypes.dtype | None = None, *, out: Tensor | None = None
) -> Tensor:
    return _apply(LOG_SOFTMAX, input, dim, dtype, out)
