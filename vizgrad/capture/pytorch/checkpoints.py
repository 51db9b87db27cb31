"""Follows `torch.utils.checkpoint`, in both of its designs."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from typing import Any
from weakref import ref

import torch
from numpy.typing import NDArray

from vizgrad.capture.journal import Journal
from vizgrad.capture.pytorch import memory, private
from vizgrad.capture.pytorch.backlog import Backlog
from vizgrad.capture.pytorch.backward import Backwards
from vizgrad.capture.pytorch.calls import tensors_in
from vizgrad.capture.pytorch.graph import Graph
from vizgrad.capture.pytorch.guard import Guard
from vizgrad.capture.pytorch.private import Node
from vizgrad.capture.pytorch.teller import Teller, Tensors
from vizgrad.trace import events as ev


class Reentrant:
    """Stands for one reentrant checkpoint. Its node will own it."""


class Checkpoints:
    def __init__(
        self,
        journal: Journal,
        graph: Graph,
        teller: Teller,
        backlog: Backlog,
        backwards: Backwards,
        guard: Guard,
    ) -> None:
        self._journal, self._graph, self._teller = journal, graph, teller
        self._backlog, self._backwards, self._guard = backlog, backwards, guard
        self._regions = journal.checkpoints

    def began(self, key: object, inputs: Tensors) -> None:
        self._backwards.tell()
        self._backlog.suspended += 1
        self._graph.first_new = private.next_sequence_number()
        self._teller.step("checkpoint")
        self._teller.operands("checkpoint", inputs)
        self._regions.began(key)
        for tensor in inputs:  # they are saved in the usual way
            self._regions.open[-1].reads[self._graph.known(tensor).id] = 0, lambda node: None

    def ended(self, key: object) -> None:
        self._backlog.suspended -= 1
        self._teller.step("checkpoint")
        self._regions.ended(key)

    def attach(self, key: Reentrant, node: Node, outputs: Tensors) -> None:
        """Has a reentrant checkpoint's second run compared with its first."""
        self._produced(key, outputs)
        self._graph.node(node).checkpoint = key
        node.run_function = partial(self._run_again, node.run_function, key)

    def _run_again(self, function: Callable[..., Any], key: Reentrant, *inputs: Any) -> Any:
        result = function(*inputs)
        self._guard.run(self._produced, key, tensors_in([result]))
        return result

    def _produced(self, key: object, tensors: Tensors) -> None:
        self._regions.produced(key, map(self._comparable, tensors))

    def _comparable(self, tensor: torch.Tensor) -> NDArray[Any] | None:
        """Workspaces and seeds may hold garbage."""
        if tensor.dtype in (torch.uint8, torch.uint64) or (
            not tensor.dim() and tensor.dtype is torch.int64
        ):
            return None
        if tensor.dim() == 1 and not tensor.requires_grad and self._is_statistic(tensor):
            return None
        return memory.elements(tensor, self._journal.gpu_values)

    def _is_statistic(self, tensor: torch.Tensor) -> bool:
        """Running statistics are saved, but move on with every run."""
        return self._graph.tensors.storage(tensor)[0].is_statistic

    def first_run_hooks(self, hooks: type) -> type:
        this, run = self, self._guard.run

        class FirstRun(hooks):  # type: ignore[misc]
            def __init__(self, frame: Any) -> None:
                super().__init__(frame)
                self.frame = ref(frame)
                self.pack_hook: Any = this._spying(self.pack_hook, self.frame)

            def __enter__(self) -> None:
                run(this._frame_began, self.frame())
                super().__enter__()

            def __exit__(self, *exception: object) -> None:
                super().__exit__(*exception)
                run(this.ended, self.frame())

        return FirstRun

    def second_run_hooks(self, hooks: type) -> type:
        this, run = self, self._guard.run

        class SecondRun(hooks):  # type: ignore[misc]
            def __init__(self, frame: ref[Any], *rest: Any) -> None:
                super().__init__(frame, *rest)
                self.pack_hook: Any = this._spying(self.pack_hook, frame)

            def __enter__(self) -> None:
                run(this._second_run_began)
                super().__enter__()

            def __exit__(self, *exception: object) -> None:
                super().__exit__(*exception)
                run(this._second_run_ended)

        return SecondRun

    def _spying(self, pack: Callable[[torch.Tensor], Any], frame: ref[Any]) -> Callable[..., Any]:
        def spy(tensor: torch.Tensor) -> Any:
            self._guard.run(self._produced, frame(), [tensor])
            return pack(tensor)

        return spy

    def _frame_began(self, frame: Any) -> None:
        inputs = list(private.checkpoint_inputs(frame))
        self.began(frame, [tensor for _, tensor, _ in inputs])
        for name, tensor, checked in inputs:
            self._graph.watch(self._regions.open[-1].node, name, tensor, checked)

    def resumed(self, frame: Any) -> None:
        self._backwards.tell()
        self._regions.resumed(frame)

    def _second_run_began(self) -> None:
        self._backlog.suspended += 1
        self._graph.collectors.append([])

    def _second_run_ended(self) -> None:
        """PyTorch does not notice if the function overwrites what it has just saved."""
        self._backlog.suspended -= 1
        for record, slot in self._graph.collectors.pop():
            if slot.touched and slot.change()[0]:
                self._journal.saves.read(slot)
                self._journal.emit(ev.Recomputed(record.id, differs=True))
