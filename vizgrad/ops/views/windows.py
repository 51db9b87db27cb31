"""Where each kind of view lies, given where its source lies. No values are involved."""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from math import prod

from vizgrad import layout
from vizgrad.layout import Geometry, Shape, Strides


def sliced(input: Geometry, dim: int, start: int, end: int, step: int) -> Geometry:
    shape, strides, offset = input
    start, end, _ = slice(start, end).indices(shape[dim])
    size = (end - start + step - 1) // step if end > start else 0
    if len(shape) == 1:
        return (size,), (strides[0] * step,), offset + start * strides[0]
    return (
        (*shape[:dim], size, *shape[dim + 1 :]),
        strides if step == 1 else (*strides[:dim], strides[dim] * step, *strides[dim + 1 :]),
        offset + start * strides[dim],
    )


def selected(input: Geometry, dim: int, index: int) -> Geometry:
    shape, strides, offset = input
    return (
        shape[:dim] + shape[dim + 1 :],
        strides[:dim] + strides[dim + 1 :],
        offset + index % shape[dim] * strides[dim],
    )


def permuted(input: Geometry, dims: Sequence[int]) -> Geometry:
    shape, strides, offset = input
    return tuple([shape[dim] for dim in dims]), tuple([strides[dim] for dim in dims]), offset


def transposed(input: Geometry, dim0: int, dim1: int) -> Geometry:
    if dim0 == dim1:
        return input
    dims = list(range(len(input[0])))
    dims[dim0], dims[dim1] = dim1, dim0
    return permuted(input, dims)


@lru_cache(maxsize=4096)
def squeezed(input: Geometry, dim: Shape) -> Geometry:
    return permuted(input, [at for at, size in enumerate(input[0]) if size != 1 or at not in dim])


def unsqueezed(input: Geometry, dim: int) -> Geometry:
    shape, strides, offset = input
    stride = shape[dim] * strides[dim] if dim < len(shape) else 1
    return (*shape[:dim], 1, *shape[dim:]), (*strides[:dim], stride, *strides[dim:]), offset


@lru_cache(maxsize=4096)
def reshaped(input: Geometry, size: Shape) -> Geometry:
    shape, strides, offset = input
    size = layout.infer_size(size, prod(shape))
    new_strides = layout.view_strides(shape, strides, size)
    if new_strides is None:
        raise RuntimeError(
            "view size is not compatible with input tensor's size and stride (at least one "
            "dimension spans across two contiguous subspaces). Use .reshape(...) instead."
        )
    return size, new_strides, offset


@lru_cache(maxsize=4096)
def expanded(input: Geometry, size: Shape) -> Geometry:
    shape, strides, offset = input
    added = len(size) - len(shape)
    sizes, steps = list(size), [0] * len(size)
    for dim in reversed(range(len(size))):
        if dim >= added:
            old, step = shape[dim - added], strides[dim - added]
        else:
            old, step = 1, sizes[dim + 1] * steps[dim + 1] if shape else 0
        if size[dim] == -1 and dim >= added:
            sizes[dim] = old
        elif size[dim] < 0:
            raise RuntimeError(
                f"The expanded size of the tensor ({size[dim]}) isn't allowed in a leading, "
                f"non-existing dimension {dim}"
            )
        elif old not in (1, size[dim]):
            raise RuntimeError(
                f"The expanded size of the tensor ({size[dim]}) must match the existing size "
                f"({old}) at non-singleton dimension {dim}.  Target sizes: {list(size)}.  "
                f"Tensor sizes: {list(shape)}"
            )
        steps[dim] = step if old == sizes[dim] else 0
    return tuple(sizes), tuple(steps), offset


def diagonal(input: Geometry, offset: int, dim1: int, dim2: int) -> Geometry:
    shape, strides, start = input
    size = max(min(shape[dim1] + min(offset, 0), shape[dim2] - max(offset, 0)), 0)
    if size:
        start += offset * strides[dim2] if offset >= 0 else -offset * strides[dim1]
    rest = permuted(input, [dim for dim in range(len(shape)) if dim not in (dim1, dim2)])
    return (*rest[0], size), (*rest[1], strides[dim1] + strides[dim2]), start


def unfolded(input: Geometry, dimension: int, size: int, step: int) -> Geometry:
    shape, strides, offset = input
    if not shape:
        return (size,), (1,), offset
    sizes, steps = list(shape), list(strides)
    sizes[dimension] = (shape[dimension] - size) // step + 1
    steps[dimension] *= step
    return (*sizes, size), (*steps, strides[dimension]), offset


def pieces(input: Geometry, split_sizes: Sequence[int], dim: int) -> list[Geometry]:
    found, start = [], 0
    for size in split_sizes:
        found.append(sliced(input, dim, start, start + size, 1))
        start += size
    return found


def plain(shape: Shape) -> tuple[Shape, Strides, int]:
    """A contiguous tensor at the start of its storage."""
    return shape, layout.contiguous_strides(shape), 0
