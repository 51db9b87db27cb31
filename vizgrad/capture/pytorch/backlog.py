"""Lets a long run go almost untold, for as long as nothing is wrong.

Describing every tensor and node costs many times more than a small operation does. When only
diagnosis listens, calls are just noted here. They are told when something happens that needs
them: a write under a live saved tensor, or an error. By then most of what they made is dead,
and is left out.
"""

from __future__ import annotations

import sys
import threading
from collections.abc import Iterable, Iterator
from typing import NamedTuple
from weakref import ref

import torch

from vizgrad.capture.journal import Journal, Located
from vizgrad.capture.pytorch import private
from vizgrad.capture.pytorch.graph import Graph, node_behind
from vizgrad.capture.pytorch.private import Node, sequence_number
from vizgrad.capture.pytorch.teller import Teller, Tensors, grad_mode
from vizgrad.capture.pytorch.tensors import geometry
from vizgrad.trace import events as ev

TOLD_AT_ONCE = 500  # a short script is told in full, with every name
MAX_NOTES = 8192
_ACCUMULATE_GRAD = 2**64 - 1  # its sequence number


class Note(NamedTuple):
    located: Located
    grad: ev.GradMode
    op: str
    inputs: list[ref[torch.Tensor]]
    outputs: list[ref[torch.Tensor]]
    nodes: range  # their sequence numbers
    wrote: int | None  # the version that a write left its first output at


class Backlog:
    def __init__(self, journal: Journal, graph: Graph, teller: Teller) -> None:
        self._journal, self._graph, self._teller = journal, graph, teller
        self._thread = threading.get_ident()  # sequence numbers are counted by thread
        self._warm_up = TOLD_AT_ONCE if journal.snapshots is None else sys.maxsize
        self.suspended = 0  # by what must be told in full, such as a checkpoint
        self._notes: list[Note] = []
        self._searched = 0  # notes
        self._first_unsearched = self._first_untold = private.next_sequence_number()
        self._saves: dict[int, list[ref[torch.Tensor]]] = {}  # untold ones, by storage address
        self._view_versions: dict[int, int] = {}  # as each untold view was made, by its id

    def is_open(self) -> bool:
        """Whether the present call may be noted. Each question shortens the warm-up."""
        if self._warm_up > 0:
            self._warm_up -= 1
            return False
        return not self.suspended and threading.get_ident() == self._thread

    def is_bystander(self) -> bool:
        """Whether this is some other thread, such as one that loads data."""
        return self._warm_up <= 0 and threading.get_ident() != self._thread

    def note(
        self, op: str, inputs: Tensors, outputs: Tensors, first: int, wrote: int | None = None
    ) -> None:
        if len(self._notes) >= MAX_NOTES:
            self._catch_up_to(first)
        located = self._journal.locate(sys._getframe())
        nodes = range(first, private.next_sequence_number())
        refs = list(map(ref, inputs)), list(map(ref, outputs))
        self._notes.append(Note(located, grad_mode(), op, *refs, nodes, wrote))

    def is_saved(self, tensors: Tensors) -> bool:
        """Whether any live node, told or not, holds a save on one of these storages."""
        self._search(tensors)
        told = self._journal.saves.by_storage
        for tensor in tensors:
            if told and self._graph.tensors.storage(tensor)[0].id in told:
                return True
            address = private.storage_address(tensor)
            if (saves := self._saves.get(address)) is not None:
                if any(save() is not None for save in saves):
                    return True
                del self._saves[address]
        return False

    def _search(self, targets: Tensors) -> None:
        """Finds the saves of the nodes made since the last search. One precedes every write."""
        roots = []
        for note in self._notes[self._searched :]:
            for tensor in _alive(note.outputs):
                if private.base_of(tensor) is not None and (note.nodes or note.wrote is None):
                    self._view_versions[id(tensor)] = private.version(tensor)
                if note.nodes:
                    roots.append(node_behind(tensor))
        self._searched = len(self._notes)
        first, self._first_unsearched = self._first_unsearched, private.next_sequence_number()
        if first == self._first_unsearched:
            return
        roots += [_base(tensor).grad_fn for tensor in targets]  # TorchScript's go unnoted
        for node in newer(roots, first).values():
            for _, tensor, _ in private.saved_tensors(node):
                self._saves.setdefault(private.storage_address(tensor), []).append(ref(tensor))

    def catch_up(self, *, after_failure: bool = False) -> None:
        """After a failure, a save may have been spoiled by something that we cannot see."""
        self._catch_up_to(private.next_sequence_number(), after_failure)

    def _catch_up_to(self, end: int, after_failure: bool = False) -> None:
        if self._notes:
            self._search(())
            notes, self._notes = self._notes, []
            outputs = (tensor for note in notes if note.nodes for tensor in _alive(note.outputs))
            roots = [(each if self._is_current(each) else _base(each)) for each in outputs]
            nodes = newer(map(node_behind, roots), self._first_untold)
            self._graph.tensors.is_retelling = True
            for note in notes:
                self._graph.first_new = end if after_failure else note.nodes.start
                self._tell(note, [nodes.pop(number) for number in note.nodes if number in nodes])
            self._graph.tensors.is_retelling = False
            self._saves.clear()
            self._view_versions.clear()
        self._searched = 0
        if threading.get_ident() == self._thread:
            self._first_unsearched = self._first_untold = end

    def _is_current(self, tensor: torch.Tensor) -> bool:
        return self._view_versions.get(id(tensor)) == private.version(tensor)

    def _tell(self, note: Note, nodes: list[Node]) -> None:
        journal, graph, teller = self._journal, self._graph, self._teller
        outputs = list(_alive(note.outputs))
        # Of the writes to one tensor, only the last is told.
        wrote = bool(outputs) and note.wrote == private.version(outputs[0])
        if not nodes and not (outputs if note.wrote is None else wrote):
            if note.located[0] is journal.location:
                journal.names.results = ()  # they were not what that call returned
            return
        entry = note.located[3]
        is_named = entry and "<" not in entry.co_qualname and not entry.co_name.startswith("__")
        teller.open("op", note.grad, "" if is_named else note.op, note.located)
        inputs = list(_alive(note.inputs))
        complete = len(inputs) == len(note.inputs)
        input_ids = teller.operands(note.op, inputs, complete=complete)
        for tensor in outputs if wrote else ():
            known, counter = graph.known(tensor), graph.tensors.counter(tensor)
            storage = graph.tensors.storage(tensor)[0].id
            journal.emit(ev.Wrote(note.op, known.id, storage, *geometry(tensor), 0, input_ids))
            counter.version = private.version(tensor)
            journal.emit(ev.Bumped(counter.id, counter.version, known.id))
        for node in nodes:
            graph.node(node)
        for tensor in outputs:
            if journal.ids.of(tensor).told is None:
                teller.introduce(note.op, tensor, inputs)
            if nodes and note.wrote is not None and _base(tensor) is not tensor:
                graph.tensor(_base(tensor), note.op, input_ids)
            graph.tensor(tensor, note.op, input_ids, is_current=self._is_current(tensor))
        graph.saves(outputs)
        is_whole = len(outputs) == len(note.outputs) and note.wrote is None
        journal.names.results = [graph.known(each) for each in outputs] if is_whole else ()


def _alive(tensors: Iterable[ref[torch.Tensor]]) -> Iterator[torch.Tensor]:
    return (tensor for each in tensors if (tensor := each()) is not None)


def _base(tensor: torch.Tensor) -> torch.Tensor:
    base = private.base_of(tensor)
    return tensor if base is None else base


def newer(roots: Iterable[Node | None], first: int) -> dict[int, Node]:
    """The nodes from number `first` on that lie behind the roots."""
    found: dict[int, Node] = {}
    stack = list(roots)
    while stack:
        if (node := stack.pop()) is not None:
            number = sequence_number(node)
            if first <= number < _ACCUMULATE_GRAD and number not in found:
                found[number] = node
                stack += [following for following, _ in node.next_functions]
    return found
