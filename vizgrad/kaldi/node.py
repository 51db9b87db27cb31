"""The one Node of a tracked base, and the rebasing that finds a view's place in its gradient."""

from __future__ import annotations

from math import prod
from typing import TYPE_CHECKING

import numpy as np

from vizgrad import layout
from vizgrad.kaldi.errors import NotInDesign
from vizgrad.kaldi.storage import Region, Storage

if TYPE_CHECKING:
    from vizgrad.kaldi.chain import Op
    from vizgrad.kaldi.variable import Variable


class Rebaser:
    """Packs a base that has gaps or an offset: each element moves to its rank in memory."""

    def __init__(self, base: Region) -> None:
        self._indices = np.sort(base.indices(), axis=None)

    def rebase(self, view: Region) -> layout.Geometry:
        indices = view.indices()
        ranks = np.asarray(np.searchsorted(self._indices, indices))
        if not np.array_equal(self._indices.take(ranks, mode="clip"), indices):
            raise _outside_base()
        offset = int(ranks.flat[0])
        strides = tuple(
            int(ranks.take(1, axis).flat[0]) - offset if size > 1 else 1
            for axis, size in enumerate(ranks.shape)
        )
        pattern = ranks.shape, strides, offset
        if not np.array_equal(Region(view.storage, pattern).indices(), ranks):
            raise RuntimeError(
                "this view's gradient cannot be rebased: once the gaps in its base are closed, "
                "its elements are no longer evenly spaced. Take the view of a clone() instead."
            )
        return pattern


class Node:
    """A base's gradient and its newest Op. All the views of that base share it."""

    __slots__ = ("grad", "is_leaf", "latest_op", "rebaser")

    def __init__(self, base: Variable) -> None:
        data = base._region
        shape, strides, offset = data.pattern
        packed = offset == 0 and layout.is_dense(shape, strides)
        self.rebaser = None if packed else Rebaser(data)
        pattern = data.pattern if self.rebaser is None else self.rebaser.rebase(data)
        self.grad = base._over(Region(Storage(prod(shape), data.storage.dtype), pattern))
        self.latest_op: Op | None = None
        self.is_leaf = True  # Until it is given a DeallocateOp.

    def grad_for(self, view: Variable) -> Variable:
        """A view's gradient: it lies in the base's gradient as the view lies in the base."""
        storage = self.grad._region.storage
        pattern = view._region.pattern
        if self.rebaser is not None:
            pattern = self.rebaser.rebase(view._region)
        elif pattern[2] + layout.extent(*pattern[:2]) > storage.size:
            raise _outside_base()
        return view._over(Region(storage, pattern), base=self.grad)

    def set_op(self, op: Op) -> None:
        self.latest_op = op


def _outside_base() -> NotInDesign:
    return NotInDesign(
        "A gradient for a view that reaches outside its base",
        "Those elements have no place in the base's gradient.",
    )
