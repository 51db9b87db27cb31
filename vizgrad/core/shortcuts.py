"""`dispatch.apply` again, written out for the commonest call. It only saves time.

That call is elementwise, on one or two operands that are contiguous, on the CPU and of one
floating dtype, or Python numbers. There NumPy's rules and PyTorch's agree. Whatever is unusual
goes to `dispatch.apply`, which is the one to read.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from vizgrad.core import modes, probe
from vizgrad.core.dispatch import apply
from vizgrad.core.graph import NO_EDGE, Meta, next_sequence_nr
from vizgrad.core.impl import TensorImpl, assemble
from vizgrad.core.nodes import Plan
from vizgrad.core.options import CPU
from vizgrad.core.saved import SavedVariable
from vizgrad.core.storage import Storage
from vizgrad.core.version import VariableVersion
from vizgrad.ops import dtypes
from vizgrad.ops.declaration import Op, Tensor, array_context

_FLOAT32, _FLOAT64 = dtypes.float32.numpy, dtypes.float64.numpy
_new, _ndarray = object.__new__, np.ndarray


def apply_elementwise(op: Op, args: Sequence[Any]) -> Any:
    """`args` are a tensor, perhaps a tensor or number, and perhaps constants.

    The operation has a formula for each of those operands, and its result has their dtype.
    """
    state, input = modes.local.state, args[0]
    array = input._array
    dtype = array.dtype
    if (
        not state.tracking
        or (dtype is not _FLOAT32 and dtype is not _FLOAT64)
        or input._grad_fn is None
        or input._view is not None
        or input._strides is not None
        or input._device is not CPU
        or modes.detect_anomaly
    ):
        return apply(op, args)

    edges: Any = ((input._grad_fn, input._output_nr), NO_EDGE)
    needs_grad = 1
    if len(args) == 1:
        edges = edges[:1]
        array = array_context().run(op.forward, np, array)
    else:
        other = args[1]
        if type(other) is not float and not (type(other) is int and abs(other) < 2**63):
            if not (
                isinstance(other, TensorImpl)
                and other._view is None
                and other._strides is None
                and other._device is CPU
                and other._array.dtype is dtype
                and other._array.shape == array.shape
            ):
                return apply(op, args)
            if other._requires_grad:
                edges, needs_grad = (edges[0], args[1]._edge()), 3
            other = other._array
        array = array_context().run(op.forward, np, array, other, *args[2:])
    if type(array) is not _ndarray:
        array = np.asarray(array)

    plan: Plan = op.plans.get(needs_grad) or op.plans.setdefault(needs_grad, Plan(op, needs_grad))
    node = _new(plan.node_type)
    node.sequence_nr = next_sequence_nr()
    node.next_edges = edges
    node.hooks = None
    node.plan = plan
    node.on_arrays = True
    node.values = values = [*plan.pick(args)]
    values[0] = None
    saved_slots: tuple[int, ...] = ()
    for slot, _, is_read in plan.tensors:
        if type(values[slot]) is not float and isinstance(values[slot], TensorImpl):
            values[slot] = SavedVariable(values[slot], False, is_read)
            saved_slots += (slot,)
    node.saved_slots = saved_slots
    metas: Sequence[Meta] = input._grad_fn.metas
    # Sharing the producer's description spares the garbage collector three objects.
    same = len(metas) == 1 and metas[0][1] is dtype and metas[0][0] == array.shape
    node.metas = metas if same else ((array.shape, dtype, CPU),)

    result: Tensor = assemble(array, Storage(array, CPU), VariableVersion(0))
    result._grad_fn = node
    result._requires_grad = True
    if plan.outputs:
        node.save_outputs((result,))
    if probe.current is not None and not state.internal:
        probe.current.computed(op.name, args, (result,))
    return result
