"""The named pairs that `max`, `min`, `sort` and `topk` return."""

from __future__ import annotations

from typing import NamedTuple

from vizgrad.ops.declaration import Tensor

__all__ = ["max", "min", "sort", "topk"]


class ValuesAndIndices(NamedTuple):
    values: Tensor
    indices: Tensor

    def __repr__(self) -> str:
        name = type(self).__name__
        return f"torch.return_types.{name}(\nvalues={self.values!r},\nindices={self.indices!r})"


class max(ValuesAndIndices):
    __slots__ = ()


class min(ValuesAndIndices):
    __slots__ = ()


class sort(ValuesAndIndices):
    __slots__ = ()


class topk(ValuesAndIndices):
    __slots__ = ()
