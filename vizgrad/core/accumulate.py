"""The end of every path through the graph: adding a gradient to a leaf's `.grad`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

from vizgrad import layout
from vizgrad.core import backend, modes, probe
from vizgrad.core.graph import FIRST_IN_LINE, Gradient, Node, lock, meta_of
from vizgrad.core.impl import adopt

if TYPE_CHECKING:
    from vizgrad.core.tensor import Tensor


class AccumulateGrad(Node):
    """It owns its leaf, and the leaf knows it only weakly, so it lives as long as some graph."""

    __slots__ = ("variable",)

    def __init__(self, variable: Tensor) -> None:
        super().__init__((), (meta_of(variable),))
        self.variable = variable
        self.sequence_nr = FIRST_IN_LINE

    def name(self) -> str:
        return "torch::autograd::AccumulateGrad"

    def apply(self, grads: list[Gradient], wanted: Sequence[bool] | None) -> list[Gradient]:
        leaf, (grad,) = self.variable, grads
        if grad is None:
            return []
        if leaf.grad_fn is not None:
            raise RuntimeError("leaf variable has been moved into the graph interior")
        if not leaf.requires_grad:
            return []
        with lock:
            if leaf._grad is None:
                leaf._grad = _first_grad(leaf, grad)
            elif modes.local.state.grad_enabled:
                leaf._grad = leaf._grad + grad
            else:
                leaf._grad.add_(grad)
        if probe.current is not None:
            probe.current.grad_set(leaf)
        for hook in list((leaf._post_accumulate_hooks or {}).values()):
            if hook(leaf) is not None:
                raise RuntimeError("Tensor post accumulate grad hooks should return None.")
        return []


def _first_grad(leaf: Tensor, grad: Tensor) -> Tensor:
    """A private copy of `grad`, laid out as the leaf is."""
    shape, strides, _ = leaf._geometry()
    if not layout.is_dense(shape, strides):
        strides = layout.contiguous_strides(shape)
    if modes.local.state.grad_enabled:
        return grad.new_empty_strided(shape, strides).copy_(grad)
    # PyTorch takes over a gradient that is laid out right. Any other it copies, with one write.
    fits = all(
        size == 1 or actual == wanted
        for size, actual, wanted in zip(shape, grad.stride(), strides, strict=True)
    )
    values = backend.copy(grad._device, grad._array, "K")
    return adopt(values, grad._device, strides, 0 if fits else 1)
