"""The questions that a lesson can put to a trace, written like calls: `version(y)`."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from vizgrad.learn.answers import Value, shown
from vizgrad.learn.scene import QueryError, Scene
from vizgrad.render.words import is_users_write
from vizgrad.trace import events as ev
from vizgrad.trace.records import SavedState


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


@_query("After each backward in turn, `{0}.grad`")
def grads(scene: Scene, tensor: str) -> Value:
    states = [scene.trace.state_at(step) for step, _ in scene.events(ev.BackwardEnded)]
    key, found = scene.tensor(tensor).info.id, []
    for state in states:
        if key in state.tensors and not state.backwards:
            gradient = state.tensors.get(state.tensors[key].grad)
            found += [scene.elements(gradient, state).tolist()] if gradient else []
    return found


@_query("`{0}` should{not} have a gradient")
def has_grad(scene: Scene, tensor: str) -> Value:
    return bool(scene.tensor(tensor).grad)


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


def _names(saves: Iterable[SavedState]) -> Value:
    names = {(s.tensor and s.tensor.name) or s.info.name for s in saves if not s.released}
    return ", ".join(sorted(names)) or None


@_query("What `{0}.grad_fn` keeps")
def saved(scene: Scene, tensor: str) -> Value:
    return _names(scene.state.saved[key] for key in scene.node(tensor).saved)


@_query("What is saved")
def saves(scene: Scene) -> Value:
    return _names(each for each in scene.state.saved.values() if each.at.index in scene.steps)


@_query("The number of tensors kept for backward")
def held(scene: Scene) -> Value:
    return len({event.storage for _, event in scene.events(ev.Saved)})


@_query("The order of backward")
def order(scene: Scene) -> Value:
    return ", ".join(name for _, name in scene.nodes_run())


@_query("The number of times that backward runs `{0}`")
def runs(scene: Scene, node: str) -> Value:
    return sum(name == node for _, name in scene.nodes_run())


@_query("The number of `{0}` nodes")
def made(scene: Scene, node: str) -> Value:
    return sum(event.name == node for _, event in scene.events(ev.NodeMade))


@_query("The version of `{0}`")
def version(scene: Scene, tensor: str) -> Value:
    return scene.state.version(scene.tensor(tensor).info.counter)


@_query("The number of in-place writes")
def writes(scene: Scene) -> Value:
    written = {step for step, _ in scene.events(ev.Wrote)}
    storages = ((step, scene.trace.state_at(step).storages.values()) for step in written)
    return sum(
        any(w.at.index == step and is_users_write(w) for s in each for w in s.writes)
        for step, each in storages
    )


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
    for known in scene.state.generators.values():
        if known.info.is_default and generator == known.info.device.removesuffix(":0"):
            return known.info.position
    return scene.find(generator, scene.state.generators, "generator").info.position


@_query("`{0}` should{not} be drawn from a generator")
def drawn(scene: Scene, tensor: str) -> Value:
    found = scene.tensor(tensor)
    written = scene.state.storages[found.info.storage].writes
    step = written[-1].at.index if written else found.made.index
    uses = scene.events(ev.GeneratorUsed, range(step, step + 1))
    return any(use.action == "drew" for _, use in uses)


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
