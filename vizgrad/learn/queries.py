"""The questions that a lesson can put to a trace, written like calls: `version(y)`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeVar

import numpy as np

from vizgrad.learn.answers import Value, shown
from vizgrad.learn.running import Recording
from vizgrad.trace import State
from vizgrad.trace import events as ev
from vizgrad.trace.records import NodeState, TensorState

E = TypeVar("E")


class QueryError(Exception):
    """A query is misspelt, or the trace has no answer to it."""


class Scene:
    """Some steps of a run, and the state after them. With none given, the whole run."""

    def __init__(self, recording: Recording, steps: range | None = None) -> None:
        self.trace = recording.trace
        self._variables = recording.variables if steps is None else {}
        self.steps = range(self.trace.step_count) if steps is None else steps

    @cached_property
    def state(self) -> State:
        return self.trace.state_at(self.steps[-1])

    def events(self, kind: type[E], steps: range | None = None) -> Iterator[tuple[int, E]]:
        for step in self.steps if steps is None else steps:
            yield from ((step, e) for e in self.trace.events_of(step) if isinstance(e, kind))

    def find(self, name: str, among: dict[int, E], kind: str) -> E:
        """A name that has been used again means its latest owner."""
        named = self.events(ev.Named, range(self.steps.stop))
        ids = [*(event.id for _, event in named if event.name == name), self._variables.get(name)]
        for key in reversed(ids):
            if key in among:
                return among[key]
        raise QueryError(f"there is no {kind} called `{name}`")

    def tensor(self, name: str) -> TensorState:
        return self.find(name, self.state.tensors, "tensor")

    def node(self, name: str) -> NodeState:
        node = self.state.nodes.get(self.tensor(name).info.node)
        if node is None:
            raise QueryError(f"`{name}` has no grad_fn")
        return node

    def elements(self, tensor: TensorState, state: State | None = None) -> Any:
        info = tensor.info
        flat = self.trace.array((state or self.state).storages[info.storage].values, info.dtype)
        if flat is None:
            raise QueryError(
                f"`{tensor.name or 'a tensor'}` is too large for its values to be kept"
            )
        places = np.asarray(info.offset)
        for size, stride in zip(info.shape, info.strides, strict=True):
            places = places[..., None] + np.arange(size) * stride
        return flat[places]


@dataclass(frozen=True)
class _Kind:
    read: Callable[..., Value]
    demand: str  # what grading says when the learner's answer is not the solution's


KINDS: dict[str, _Kind] = {}


def _query(demand: str) -> Callable[[Callable[..., Value]], Callable[..., Value]]:
    def declare(read: Callable[..., Value]) -> Callable[..., Value]:
        tail = "." if "{not}" in demand or "{want}" in demand else " should be {want}, not {got}."
        KINDS[read.__name__] = _Kind(read, demand + tail)
        return read

    return declare


@dataclass(frozen=True)
class Query:
    name: str
    arguments: tuple[str, ...]

    @classmethod
    def parse(cls, text: str) -> Query:
        call = re.fullmatch(r"\s*(\w+)\s*\((.*)\)\s*", text)
        if call is None or call[1] not in KINDS:
            raise QueryError(f"`{text}` is not a query; these are: {', '.join(sorted(KINDS))}")
        arguments = tuple(filter(None, map(str.strip, call[2].split(","))))
        wanted = list(inspect.signature(KINDS[call[1]].read).parameters)[1:]
        if len(arguments) != len(wanted):
            raise QueryError(f"`{text}` should be written {call[1]}({', '.join(wanted)})")
        return cls(call[1], arguments)

    def read(self, scene: Scene) -> Value:
        return KINDS[self.name].read(scene, *self.arguments)

    def demand(self, want: Value, got: Value) -> str:
        words = {"want": shown(want), "got": shown(got), "not": "" if want else " not"}
        return KINDS[self.name].demand.format(*self.arguments, **words)


@_query("`{0}`")
def values(scene: Scene, tensor: str) -> Value:
    found: Value = scene.elements(scene.tensor(tensor)).tolist()
    return found


@_query("`{0}.grad`")
def grad(scene: Scene, tensor: str) -> Value:
    gradient = scene.state.tensors.get(scene.tensor(tensor).grad)
    return None if gradient is None else scene.elements(gradient).tolist()


@_query("The losses that you call backward on should add up to {want}, not {got}")
def loss(scene: Scene) -> Value:
    total = 0.0
    for step, began in scene.events(ev.BackwardBegan):
        state = scene.trace.state_at(step)
        if len(state.backwards) <= 1:  # and not one that a checkpoint started
            roots = (state.tensors.get(state.nodes[root].tensor) for root in began.roots)
            total += sum(float(scene.elements(root, state).sum()) for root in roots if root)
    return total


@_query("`{0}` should{not} equal `{1}`")
def equal(scene: Scene, tensor: str, other: str) -> Value:
    return values(scene, tensor) == values(scene, other)


@_query("`{0}` should{not} require grad")
def requires_grad(scene: Scene, tensor: str) -> Value:
    return scene.state.requires_grad(scene.tensor(tensor))


@_query("`{0}.grad_fn`")
def grad_fn(scene: Scene, tensor: str) -> Value:
    found = scene.tensor(tensor)
    if scene.state.node_is_out_of_date(found):
        return "AsStridedBackward0"  # what asking for it would build
    return scene.node(tensor).info.name if found.info.node else None


@_query("The edges of `{0}.grad_fn`")
def edges(scene: Scene, tensor: str) -> Value:
    nodes = scene.state.nodes
    return ", ".join(nodes[n].info.name if n else "None" for n, _ in scene.node(tensor).info.edges)


@_query("What `{0}.grad_fn` keeps")
def saved(scene: Scene, tensor: str) -> Value:
    kept = (scene.state.saved[key] for key in scene.node(tensor).saved)
    names = {(s.tensor and s.tensor.name) or s.info.name for s in kept if not s.released}
    return ", ".join(sorted(names)) or None


def _nodes_run(scene: Scene) -> list[str]:
    names = {e.id: e.name for _, e in scene.events(ev.NodeMade, range(scene.steps.stop))}
    return [names[event.node] for _, event in scene.events(ev.NodeFinished)]


@_query("The order of backward")
def order(scene: Scene) -> Value:
    return ", ".join(_nodes_run(scene))


@_query("Backward should run `{0}` {want} time(s), not {got}")
def runs(scene: Scene, node: str) -> Value:
    return _nodes_run(scene).count(node)


@_query("The version of `{0}`")
def version(scene: Scene, tensor: str) -> Value:
    return scene.state.version(scene.tensor(tensor).info.counter)


@_query("The number of spoiled saves")
def spoiled(scene: Scene) -> Value:
    return sum(each.is_flagged for each in scene.state.saved.values())


@_query("The shape of `{0}`")
def shape(scene: Scene, tensor: str) -> Value:
    return list(scene.tensor(tensor).info.shape)


@_query("The strides of `{0}`")
def strides(scene: Scene, tensor: str) -> Value:
    return list(scene.tensor(tensor).info.strides)


@_query("The storage offset of `{0}`")
def offset(scene: Scene, tensor: str) -> Value:
    return scene.tensor(tensor).info.offset


@_query("The dtype of `{0}`")
def dtype(scene: Scene, tensor: str) -> Value:
    return scene.tensor(tensor).info.dtype


@_query("The device of `{0}`")
def device(scene: Scene, tensor: str) -> Value:
    return scene.tensor(tensor).info.device


@_query("`{0}` should{not} share its storage with `{1}`")
def shares_storage(scene: Scene, tensor: str, other: str) -> Value:
    return scene.tensor(tensor).info.storage == scene.tensor(other).info.storage


@_query("The position of the generator `{0}`")
def position(scene: Scene, generator: str) -> Value:
    return scene.find(generator, scene.state.generators, "generator").info.position


@_query("What is printed after `{0}`")
def printed(scene: Scene, label: str) -> Value:
    output = (e.text for _, e in scene.events(ev.Printed) if e.stream == "stdout")
    for line in reversed("".join(output).splitlines()):
        if line.startswith(label):
            return line.removeprefix(label).strip()
    raise QueryError(f"nothing that starts with `{label}` is printed")


@_query("The outcome")
def outcome(scene: Scene) -> Value:
    for finding in scene.trace.findings:
        if finding.step in scene.steps:
            return finding.kind
    return "error" if any(scene.events(ev.Raised)) else "ok"
