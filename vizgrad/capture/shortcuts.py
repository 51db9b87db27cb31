"""Parts of `builtin` and `describe` again, written out for the commonest calls.

They only save time: the events are the same. Whatever is unusual goes to BuiltinRecorder, which is
the one to read.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from sys import _getframe
from typing import Any
from weakref import ref

from msgspec.structs import replace
from numpy import ndarray

from vizgrad.capture.builtin import BuiltinRecorder
from vizgrad.capture.describe import DTYPE_NAMES
from vizgrad.capture.identity import Known, next_serial
from vizgrad.capture.journal import Journal
from vizgrad.core import modes
from vizgrad.core.graph import Node
from vizgrad.core.nodes import OpNode
from vizgrad.core.saved import SavedVariable
from vizgrad.core.tensor import Tensor
from vizgrad.layout import contiguous_strides
from vizgrad.trace.events import (
    Bumped,
    Gradient,
    NodeFinished,
    NodeMade,
    NodeStarted,
    Saved,
    TensorSeen,
    Wrote,
)

Gradients = tuple[Gradient | None, ...]

_STRANGER = Known(Known)
_STRANGER.id, _STRANGER.told = 0, None
_NO_GRADIENT: tuple[Callable[[], Any], Gradient] = lambda: None, Gradient((), "")


class QuickRecorder(BuiltinRecorder):
    def __init__(self, journal: Journal) -> None:
        super().__init__(journal)
        self._by_address = journal.ids.by_address
        self._on_death = journal.ids.dead.append
        self._acquire, self._release = journal.lock.acquire, journal.lock.release  # `with` is slow
        self._events = journal.events
        self._take = self.describe.take
        self._last_gradient = _NO_GRADIENT  # What one node passes on, the next often receives.

    def computed(
        self, op: str, inputs: Sequence[Any], outputs: Sequence[Tensor], node: OpNode | None = None
    ) -> None:
        journal, by_address = self._journal, self._by_address
        if node is None or journal.header is not self._header or journal.checkpoints.open_by_thread:
            return super().computed(op, inputs, outputs)
        self._acquire()
        try:
            is_first = journal.op_step(_getframe(2), "on")
            # The step has buried the dead, so whatever is at an address now is what it seems.
            source = other = by_address.get(id(inputs[0]), _STRANGER)
            input_ids: tuple[int, ...] = (source.id,)
            if len(inputs) > 1 and type(inputs[1]) is not float and isinstance(inputs[1], Tensor):
                other = by_address.get(id(inputs[1]), _STRANGER)
                input_ids = source.id, other.id
            told, tensor = source.told, outputs[0]
            if (
                told is None
                or other.told is None
                or (journal.location.names_operands and not (source.name and other.name))
            ):
                input_ids = self._inputs(op, inputs, is_first)
            edges = self._edges(node)
            if told is None or edges is None or tensor._storage.numpy_shared:
                return self._results(op, input_ids, outputs)

            known = Known(tensor, self._on_death)
            known.address = address = id(tensor)
            by_address[address] = known
            known.id = tensor_id = next_serial()
            known.name = ""
            maker = Known(node, self._on_death)
            maker.address = address = id(node)
            by_address[address] = maker
            maker.id = node_id = next_serial()
            maker.told = made = NodeMade(node_id, type(node).__name__, edges)
            storage, counter, array = tensor._storage, tensor._counter, tensor._array
            if tensor._view is None:
                storage.serial, counter.serial = next_serial(), next_serial()
                shape, strides = told.shape, told.strides
                size, base, values = array.size, 0, self._take(array)
            else:
                strides = contiguous_strides(shape := node.metas[0][0])
                size, base, values = told.storage_size, source.id, 0
            known.told = seen = TensorSeen(
                tensor_id,
                op,
                input_ids,
                storage.serial,
                size,
                told.dtype,
                shape,
                strides,
                tensor._offset,
                counter.serial,
                counter.value,
                True,
                node_id,
                0,
                base,
                values,
                counter.value,
            )
            self._events.append(made)
            self._events.append(seen)
            journal.names.results = (known,)
            if node.saved_slots:
                self._postpone_saves(node, maker, tensor, seen)
            return None
        finally:
            self._release()

    def _edges(self, node: Node) -> tuple[tuple[int, int], ...] | None:
        """A node's one or two edges, or None if the trace has yet to meet where they lead."""
        edges = node.next_edges
        target, input_nr = edges[0]
        first = self._by_address.get(id(target), _STRANGER)
        if first.told is None:
            return None
        if len(edges) == 1:
            return ((first.id, input_nr),)
        if edges[1][0] is None:
            return (first.id, input_nr), (0, 0)
        second = self._by_address.get(id(edges[1][0]), _STRANGER)
        return None if second.told is None else ((first.id, input_nr), (second.id, edges[1][1]))

    def _postpone_saves(self, node: OpNode, maker: Known, tensor: Tensor, seen: TensorSeen) -> None:
        """Tells of a node's saves now. Watching them can wait for a write, which may never come."""
        slots, saves = node.saved_slots or (), []
        for slot in slots:
            kept = node.values[slot].tensor
            if kept is None or kept._storage.numpy_shared:
                self.describe.unsaved.append((maker.id, node.saves()))
                self.describe.saves((tensor,))
                return
        for slot in slots:
            saved: SavedVariable = node.values[slot]
            told = seen if saved.is_output else self._by_address[id(saved.tensor)].told
            saves.append(
                Saved(
                    next_serial(),
                    maker.id,
                    node.plan.names[slot],
                    told.id,
                    told.storage,
                    told.storage_size,
                    told.dtype,
                    told.shape,
                    told.strides,
                    told.offset,
                    told.counter,
                    saved.version,
                    saved.is_output,
                )
            )
        self._events += saves
        self.describe.postpone(maker, saves)

    def writing(self, tensor: Tensor, inputs: Sequence[object] = ()) -> None:
        known, serial = self._by_address.get(id(tensor), _STRANGER), tensor._storage.serial
        if (
            len(inputs) == 2
            and type(inputs[1]) is float
            and known() is tensor
            and known.told is not None
            and not self.describe.postponed
            and serial not in self._journal.saves.by_storage
        ):
            self._writes[id(tensor)] = serial, tensor._counter.value, None
        else:
            super().writing(tensor, inputs)

    def wrote(
        self, op: str, inputs: Sequence[object], tensor: Tensor, node: OpNode | None = None
    ) -> None:
        journal, storage, view = self._journal, tensor._storage, tensor._view
        if (
            node is None
            or node.saved_slots
            or storage.numpy_shared
            or (view is not None and view.base._storage is not storage)
            or storage.serial in journal.saves.by_storage
            or journal.header is not self._header
            or journal.checkpoints.open_by_thread
        ):
            return super().wrote(op, inputs, tensor)
        with self._lock:
            is_first = journal.op_step(_getframe(2), "on")
            known = self._by_address[id(tensor)]
            self._writes.pop(id(tensor), None)  # Another thread's write may have taken it.
            if not known.name:
                self._inputs(op, inputs, is_first)
                journal.names.results = journal.names.results or (known,)
            told, ids, version = known.told, (known.id,), tensor._counter.value
            values = self._take(storage.block)
            self._events += (
                Wrote(
                    op, known.id, told.storage, told.shape, told.strides, told.offset, values, ids
                ),
                Bumped(told.counter, version, known.id),
            )
            if view is not None:
                base = view.base
                self._rebased(op, base, self._by_address[id(base)], ids, values, node.name())
            self._rebased(op, tensor, known, ids, values, "")
        return None

    def _rebased(
        self, op: str, tensor: Tensor, known: Known, ids: tuple[int, ...], values: int, inner: str
    ) -> None:
        node, told, version = tensor._grad_fn, known.told, tensor._counter.value
        assert node is not None
        if (edges := self._edges(node)) is None:
            self.describe.tensor(tensor, known, op, ids)
            self.describe.saves((tensor,))
            return
        maker = Known(node, self._on_death)
        maker.address = address = id(node)
        self._by_address[address] = maker
        maker.id = node_id = next_serial()
        maker.told = made = NodeMade(node_id, type(node).__name__, edges, 0, inner)
        known.told = seen = TensorSeen(
            known.id,
            op,
            ids,
            told.storage,
            told.storage_size,
            told.dtype,
            told.shape,
            told.strides,
            told.offset,
            told.counter,
            version,
            True,
            node_id,
            0,
            told.base,
            0 if told.base else values,
            version if told.base else 0,
            "",
            "cpu",
            tensor._retains_grad,
        )
        self._events += made, seen

    def _describe_again(
        self, op: str, tensor: Tensor, known: Known, inputs: tuple[int, ...]
    ) -> None:
        before = known.told
        super()._describe_again(op, tensor, known, inputs)
        storage, size = known.told.storage, known.told.storage_size
        if storage == before.storage and size != before.storage_size:
            # The paths above copy the size from what they were told of any tensor on the storage.
            for other in self._by_address.values():
                if type(other.told) is TensorSeen and other.told.storage == storage:
                    other.told = replace(other.told, storage_size=size)

    def node_started(self, node: Node, grads: Sequence[Any], ready: Sequence[Node]) -> None:
        self._last_gradient = _NO_GRADIENT  # A hook may write to it.
        super().node_started(node, grads, ready)

    def node_ran(
        self, node: Node, grad: Any, results: Sequence[Any], ready: Sequence[Node], released: bool
    ) -> None:
        journal = self._journal
        saves = journal.saves
        if saves.touched or saves.exposed:
            return super().node_ran(node, grad, results, ready, released)
        self._acquire()
        try:
            self._backwards[modes.local.state][-1].open_step()
            node_id = self._by_address[id(node)].id
            queue = self._ids(ready) if ready else ()
            received: Gradients = ()
            passed_on: Gradients = ()
            if journal.snapshots is not None:
                last, gradient = self._last_gradient
                if last() is not grad:
                    gradient = Gradient(node.metas[0][0], DTYPE_NAMES[grad.dtype], self._take(grad))
                received = (gradient,)
                for each in results:
                    if each is None:
                        passed_on += (None,)
                    elif each is grad:
                        passed_on += received
                    elif type(each) is ndarray and each.dtype is grad.dtype:
                        shape = gradient.shape if each.shape == gradient.shape else each.shape
                        new = Gradient(shape, gradient.dtype, self._take(each))
                        if not passed_on:
                            self._last_gradient = ref(each), new
                        passed_on += (new,)
                    else:
                        passed_on += self._gradients((each,))
            self._events.append(NodeStarted(node_id, received, queue))
            self._events.append(NodeFinished(node_id, passed_on, released))
            if released and node_id in saves.by_node:
                saves.release(node_id, dead=False)
            elif released:
                self.describe.postponed.pop(node_id, None)
            return None
        finally:
            self._release()
