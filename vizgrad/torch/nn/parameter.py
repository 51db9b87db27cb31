"""The tensor that a Module recognises as something to train."""

from __future__ import annotations

from typing import Any, Self

from vizgrad.core.tensor import Tensor
from vizgrad.torch.factories import empty


class Parameter(Tensor):
    """A new leaf that shares `data`'s memory and its version counter, as `detach()` does."""

    def __new__(cls, data: Tensor | None = None, requires_grad: bool = True) -> Self:
        return Tensor._make_subclass(cls, empty(0) if data is None else data, requires_grad)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return type(self)(self.data.clone(), self.requires_grad)

    def __repr__(self) -> str:
        return f"Parameter containing:\n{super().__repr__()}"
