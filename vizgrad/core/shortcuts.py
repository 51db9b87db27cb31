"""Parts of `dispatch` and `engine` again, written out for the commonest calls. They only save time.

Those calls are on the CPU, on a contiguous tensor with a history, and with grad mode on. Whatever
is unusual goes to those two, which are the ones to read.
"""

from __future__ import annotations

from collections.abc import Sequence
from functools import lru_cache
from heapq import heappop, heappush
from typing import TYPE_CHECKING, Any

import numpy as np

from vizgrad.core import dispatch, modes, probe
from vizgrad.core.accumulate import AccumulateGrad
from vizgrad.core.graph import NO_EDGE, Meta, next_sequence_nr
from vizgrad.core.impl import TensorImpl, assemble
from vizgrad.core.nodes import OpNode, Plan, build_node
from vizgrad.core.options import CPU
from vizgrad.core.saved import SavedVariable
from vizgrad.core.storage import Storage
from vizgrad.core.version import VariableVersion
from vizgrad.core.views import CopySlices, ViewInfo, rebase_history
from vizgrad.layout import Geometry, Shape, contiguous_strides
from vizgrad.ops import dtypes
from vizgrad.ops.declaration import Op, Tensor, ViewOp, array_context
from vizgrad.ops.pointwise.arithmetic import ADD, DIV, MUL, SUB
from vizgrad.ops.views.single import AS_STRIDED, SELECT, SLICE

if TYPE_CHECKING:
    from vizgrad.core.engine import GraphTask

_FLOAT32, _FLOAT64 = dtypes.float32.numpy, dtypes.float64.numpy
_ARITHMETIC = {ADD, SUB, MUL, DIV}
_new, _ndarray = object.__new__, np.ndarray


# Nodes share their descriptions, which spares the garbage collector most of its work.
@lru_cache(maxsize=1024)
def _metas(shape: Shape, dtype: Any) -> Sequence[Meta]:
    return ((shape, dtype, CPU),)


@lru_cache(maxsize=1024)
def _window(shape: Shape, offset: int) -> Geometry:
    return shape, contiguous_strides(shape), offset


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
        return dispatch.apply(op, args)

    edge = input._grad_fn, input._output_nr
    edges: Any = edge, NO_EDGE
    needs_grad = 1
    if len(args) == 1:
        edges = (edge,)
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
                return dispatch.apply(op, args)
            if other._requires_grad:
                accumulator = other._accumulator and other._accumulator()
                leaf = accumulator is not None and other._grad_fn is None
                edges = edge, (accumulator, 0) if leaf else args[1]._edge()
                needs_grad = 3
            other = other._array
        if len(args) == 2:
            array = array_context().run(op.forward, np, array, other)
        else:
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
    node.metas = _metas(array.shape, dtype)

    result: Tensor = _new(TensorImpl._public_type)  # `assemble`, with no calls
    result._storage = storage = _new(Storage)
    result._counter = counter = _new(VariableVersion)
    result._array = storage.block = array
    result._device = storage.device = CPU
    result._offset = result._output_nr = storage.serial = counter.serial = counter.value = 0
    result._strides = result._view = None
    result._grad_fn, result._requires_grad, storage.numpy_shared = node, True, False
    if plan.outputs:
        node.save_outputs((result,))
    if probe.current is not None and not state.internal:
        probe.current.computed(op.name, args, (result,), node)
    return result


def apply_view(op: ViewOp, args: Sequence[Any]) -> Any:
    """`x[i]` and `x[a:b]` stay contiguous, so NumPy can take those views itself."""
    state, base = modes.local.state, args[0]
    if (
        not (op is SELECT or (op is SLICE and args[4] == 1))
        or args[1] != 0
        or not state.tracking
        or base._grad_fn is None
        or base._view is not None
        or base._strides is not None
        or base._device is not CPU
        or not base._array.size
    ):
        return dispatch.apply_view(op, args)
    whole = base._array
    rows = len(whole)
    if op is SELECT:
        array, first = whole[args[2], ...], args[2] % rows
    else:
        part = slice(args[2], args[3])
        array, first = whole[part], part.indices(rows)[0]
    offset = base._offset + first * (whole.size // rows)
    view = assemble(array, base._storage, base._counter, None, offset)
    view._view = ViewInfo(base, "default")
    view._grad_fn = node = build_node(op, args, ((base._grad_fn, base._output_nr),), 1)
    view._requires_grad = node.on_arrays = True
    node.metas = _metas(array.shape, array.dtype)
    if probe.current is not None and not state.internal:
        probe.current.computed(op.name, args, (view,), node)
    return view


def apply_inplace(op: Op, args: Sequence[Any]) -> Tensor:
    """`y *= 2.0` and the like, on such a tensor or a plain view of one."""
    target: Tensor = args[0]
    state, view, array = modes.local.state, target._view, target._array
    if (
        op not in _ARITHMETIC
        or not (type(args[1]) is float or (type(args[1]) is int and abs(args[1]) < 2**63))
        or not state.tracking
        or (array.dtype is not _FLOAT32 and array.dtype is not _FLOAT64)
        or target._grad_fn is None
        or target._strides is not None
        or target._device is not CPU
        or not (view is None or _is_plain(view, target))
    ):
        return dispatch.apply_inplace(op, args)
    node = build_node(op, args, ((target._grad_fn, target._output_nr), NO_EDGE), 1)
    node.metas = _metas(array.shape, array.dtype)
    node.on_arrays = True
    listener = probe.current
    if listener is not None:
        listener.writing(target, args)
    array[...] = array_context().run(op.forward, np, array, *args[1:])
    target._counter.bump()
    if view is None or modes.detect_anomaly or not _rebase_view(target, view, node):
        rebase_history(target, node, 0, False)
    if listener is not None:
        listener.wrote(op.inplace_name, args, target, node)
    return target


def _rebase_view(tensor: Tensor, view: ViewInfo, node: OpNode) -> bool:
    """`rebase_history` for a contiguous view of a contiguous base, unless there are hooks."""
    base = view.base
    old: Any = tensor._grad_fn
    earlier: Any = base._grad_fn
    if old.hooks or earlier.hooks or base._strides or base._offset or base._device is not CPU:
        return False
    geometry = _window(node.metas[0][0], tensor._offset)
    slices = _new(CopySlices)
    slices.next_edges = (earlier, base._output_nr), NO_EDGE
    slices.metas = _metas(base._array.shape, base._array.dtype)
    slices.sequence_nr = next_sequence_nr()
    slices.hooks = slices.base_strides = None
    slices.inner, slices.view_geometry, slices.on_arrays = node, geometry, True
    base._grad_fn, base._output_nr = slices, 0
    if probe.current is None:
        view.promised = tensor._counter.value, (slices, 0), next_sequence_nr()
        return True
    own = tensor._grad_fn = build_node(AS_STRIDED, (base, *geometry), ((slices, 0),), 1)
    own.metas, own.on_arrays = node.metas, True
    tensor._output_nr, view.promised, view.attr_version = 0, None, tensor._counter.value
    return True


def run_ready_nodes(task: GraphTask) -> None:
    """First-order backward, for as long as the next node has no hooks and its saves are intact.

    Call it inside `array_context`. Along a chain it does without the queue.
    """
    ready, leaves, waiting_for = task.ready, task.ready_leaves, task.waiting_for
    listener, release = task.listener, not task.retain_graph
    while ready and not leaves:
        node: Any = ready[0][1]
        grad, is_queued = ready[0][2][0], True
        while (results := _gradients(node, grad)) is not None:
            if is_queued:
                heappop(ready)
            queued = task.queued() if ready and listener is not None else ()
            edges, first = node.next_edges, results[0]
            target = edges[0][0]
            is_queued = not (
                not ready
                and type(first) is _ndarray
                and (len(edges) == 1 or (len(edges) == 2 and edges[1] is NO_EDGE))
                and waiting_for.get(target) == 1
                and target not in task.buffers
                and type(target) is not AccumulateGrad
                and len(metas := target.metas) == 1
                and metas[0][0] == first.shape
                and metas[0][1] is first.dtype
            )
            if is_queued:
                task.deliver(node, results)
            if listener is not None:
                listener.node_ran(node, grad, results, queued, release)
            if release:
                node.release_variables()
            if is_queued:
                break
            node, grad = target, first
        else:
            if not is_queued:
                heappush(ready, (-node.sequence_nr, node, [grad]))
            return


def _gradients(node: Any, grad: Any) -> list[Any] | None:
    """`node.apply_to_arrays([grad])`, or None if that might do more than arithmetic."""
    if not node.on_arrays or node.hooks is not None or type(grad) is not _ndarray:
        return None
    if type(node) is CopySlices:
        is_plain = isinstance(node.inner, OpNode) and node.inner.saved_slots == ()
        return node.apply_to_arrays([grad]) if is_plain else None
    if node.saved_slots is None:
        return None
    values = node.values.copy()
    for slot in node.saved_slots:
        saved = values[slot]
        tensor = saved.tensor if type(saved) is SavedVariable else None
        if (
            tensor is None
            or saved.counter.value != saved.version
            or tensor._view is not None
            or not (saved.was_leaf or saved.is_output or tensor._grad_fn)
        ):
            return None
        values[slot] = tensor._array
    values[0], results = grad, []
    try:
        for step in node.plan.steps:
            results.append(step and step[0](*step[1](values)))
    except Exception:
        return None  # The engine will meet it again, and report it.
    return results


def _is_plain(view: ViewInfo, tensor: Tensor) -> bool:
    up_to_date = view.attr_version == tensor._counter.value
    return up_to_date and view.creation == "default" and view.base._grad_fn is not None
