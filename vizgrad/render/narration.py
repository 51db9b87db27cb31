"""One or two plain sentences on what a step did."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from math import prod
from typing import Literal, TypeVar

from vizgrad.render import words
from vizgrad.render.scene import flag_of
from vizgrad.trace import State, Trace
from vizgrad.trace import events as ev
from vizgrad.trace.records import NodeState, SavedState

Tone = Literal["plain", "pending", "found", "error"]
E = TypeVar("E", bound=ev.Event)

_CODE = "\0"  # brackets a name from the program; Python source can never contain it
_GENERATOR_ACTIONS = {
    "made": "made {name}, with seed {seed}",
    "seeded": "seeded {name} with {seed}, which starts its stream afresh",
    "cloned": "cloned a generator as {name}: the two will draw the same numbers",
    "saved": "copied the state of {name}",
    "restored": "restored the state of {name}: it will repeat the numbers that followed",
    "drew": "drew {count} from {name}",
}


@dataclass(frozen=True)
class Narration:
    parts: tuple[str, ...]  # prose and names from the program, by turns
    tone: Tone = "plain"

    @property
    def text(self) -> str:
        return "".join(self.parts)


def narrate(trace: Trace, step: int, state: State | None = None) -> Narration:
    """Pass the state after the step if you have it."""
    if not trace.step_count:
        return Narration(("Nothing has happened yet.",))
    teller = _Teller(trace, state or trace.state_at(step), trace.events_of(step))
    text = teller.tell()
    text = text[:1].upper() + text[1:]
    return Narration(tuple(text.split(_CODE)), teller.tone)


def _code(name: str) -> str:
    return name if name.startswith(("a ", "an ", "its ")) else f"{_CODE}{name}{_CODE}"


def _a(kind: str) -> str:
    return f"{'an' if kind[:1] in 'AEIO' else 'a'} {_code(kind)}"


class _Teller:
    def __init__(self, trace: Trace, state: State, events: Sequence[ev.Event]) -> None:
        self.trace, self.state, self.events = trace, state, events
        self.where = words.where(words.present(state), state.header)
        self.tone: Tone = "plain"
        self.under_kaldi = state.header.engine == "kaldi"

    def all(self, kind: type[E]) -> list[E]:
        return [event for event in self.events if isinstance(event, kind)]

    def tensor(self, key: int) -> str:
        return _code(words.tensor_name(self.state.tensors.get(key)))

    def tell(self) -> str:
        if raised := self.all(ev.Raised):
            return self.error(raised[0])
        if complaints := self.all(ev.Complained):
            self.tone = "found"
            return f"Kaldi's checker stopped at {self.where}: {complaints[0].message}"
        if self.state.now.step.kind == "end":
            return self.end()
        if started := self.all(ev.NodeStarted):
            return self.backward_node(started[-1])
        if began := self.all(ev.BackwardBegan):
            return self.backward(began[0])
        if self.state.now.step.call.endswith(".__init__"):
            return self.construction()
        writes = [write for write in self.all(ev.Wrote) if not self.is_private(write)]
        return self.write(writes) if writes else self.made() or self.bookkeeping()

    def is_private(self, write: ev.Wrote) -> bool:
        """Whether a library only filled in a tensor that it had just made."""
        if self.all(ev.SavedTouched):
            return False
        tensors = (t for t in self.state.tensors.values() if t.info.storage == write.storage)
        return all(tensor.made.index == self.state.now.index for tensor in tensors)

    def construction(self) -> str:
        tensors = (self.state.tensors.get(event.id) for event in self.all(ev.TensorSeen))
        leaves = [t for t in tensors if t is not None and t.info.requires_grad]
        kind = self.state.now.step.call.removesuffix(".__init__")
        text = f"{self.where} built {_a(kind)}."
        names = [_code(leaf.name) for leaf in leaves if leaf.name]
        if names:
            return f"{text} Its parameters, {words.listing(names)}, are leaves of the graph."
        return f"{text} Its parameters are leaves of the graph." if leaves else text

    @property
    def actor(self) -> str:
        """The line, with the module or the library call through which it acted."""
        step = self.state.now.step
        through = step.module or (step.call if "." in step.call else "")
        return f"{self.where}, in {_code(through)}," if through else self.where

    def error(self, raised: ev.Raised) -> str:
        self.tone = "error"
        state = self.state
        if "inplace operation" in raised.message and state.last_backward is not None:
            node = state.nodes.get(state.last_backward.running)
            if node is not None and (stale := self.stale_saves(node)):
                return f"backward failed on {self.where}. {self.refusal(node, stale[0])}"
        message = re.split(r"(?<=\.) (?=[A-Z])|\n", raised.message.replace(_CODE, ""))[0]
        if raised.unsupported:
            return f"{self.where} needs something that this engine lacks: {message}"
        return f"{self.where} raised {_code(raised.type)}" + (f": {message}" if message else ".")

    def end(self) -> str:
        ended = self.state.ended or ev.Ended()
        text = "The script was interrupted." if ended.interrupted else "The script finished."
        if ended.exit_code and not ended.interrupted:
            text = f"The script exited with code {ended.exit_code}."
        if unused := sum(flag_of(saved) == "pending" for saved in self.state.saved.values()):
            text += f" No backward needed its {words.count(unused, 'stale saved tensor')}."
        return text

    def backward(self, began: ev.BackwardBegan) -> str:
        roots = [self.state.nodes[key] for key in began.roots if key in self.state.nodes]
        names = words.listing([_code(root.tensor_name or root.info.name) for root in roots])
        text = f"{self.where} starts backward" + (f" from {names}." if names else ".")
        if self.under_kaldi:
            return f"{text} Its ops will run in reverse, newest tick first."
        if began.create_graph:
            return f"{text} It builds a graph of its own, so its gradients have gradients too."
        if began.retain_graph:
            return f"{text} The graph is retained, so its saved tensors are not freed."
        return f"{text} Each node will run once its gradient is complete, newest first."

    def stale_saves(self, node: NodeState) -> list[SavedState]:
        saves = (self.state.saved[key] for key in node.saved)
        return [saved for saved in saves if flag_of(saved) == "found"]

    def refusal(self, node: NodeState, saved: SavedState) -> str:
        info, read, header = saved.info, saved.read, self.state.header
        assert read is not None
        needs = f"{_code(node.info.name)} needs {_code(words.saved_name(saved))}"
        writer = words.where(saved.touches[0].at, header) if saved.touches else "a later write"
        if not info.checked or read.version == info.version:
            return (
                f"{needs} as {words.where(saved.at, header)} saved it, but it is STALE: {writer} "
                "changed its values unnoticed, so the gradient is silently wrong."
            )
        same = " Its values are the same, so this is a false alarm." * (read.differs is False)
        return (
            f"{needs} at version {info.version}, as {words.where(saved.at, header)} saved it, but "
            f"it is STALE: {writer} wrote to it, and it is now at version {read.version}.{same}"
        )

    def backward_node(self, started: ev.NodeStarted) -> str:
        node = self.state.nodes.get(started.node)
        if node is None:
            return "A node of backward ran."
        if stale := self.stale_saves(node):
            self.tone = "found"
            return self.refusal(node, stale[0])
        incoming = next(filter(None, started.grads), None)
        gradient = words.gradient_text(self.trace, incoming)
        name = _code(node.info.name)
        if node.info.leaf:
            leaf = _code(f"{words.tensor_name(self.state.tensors.get(node.info.leaf))}.grad")
            if any(isinstance(event, ev.Wrote | ev.Bumped) for event in self.events):
                return f"{name} added {gradient} to what {leaf} already held."
            if self.all(ev.GradSet):
                return f"{name} put {gradient} into {leaf}."
            return f"The gradient {gradient} reached {self.tensor(node.info.leaf)}."
        targets = [
            self.state.nodes[edge] for edge, _ in node.info.edges if edge in self.state.nodes
        ]
        names = [
            _code(n.tensor_name if n.info.leaf and n.tensor_name else n.info.name) for n in targets
        ]
        text = f"{name} received {gradient}" if incoming else f"{name} ran"
        if not any(event.node == started.node for event in self.all(ev.NodeFinished)):
            return f"{text}, and has not finished."
        text += f" and passed a gradient on to {words.listing(names)}." if names else "."
        saves = [self.state.saved[key] for key in node.saved]
        if saves:
            used = words.listing([_code(words.saved_name(saved)) for saved in saves])
            freed = f", then freed {'it' if len(saves) == 1 else 'them'}" * saves[0].released
            text += f" It checked and used {used}{freed}."
        return text

    def write(self, writes: Sequence[ev.Wrote]) -> str:
        state = self.state
        touched = [
            state.saved[e.saved] for e in self.all(ev.SavedTouched) if e.saved in state.saved
        ]
        culprit = touched[0].touches[-1].write if touched else None
        write = culprit.info if culprit else writes[-1]
        tensor = state.tensors.get(write.tensor) or (culprit.tensor if culprit else None)
        if write.op == "set_data":
            text = f"{self.where} gave {self.tensor(write.tensor)} other data, keeping its version."
        elif write.op == "numpy":
            text = f"{self.where} wrote to a tensor's memory through NumPy, which no counter sees."
        elif len({each.storage for each in writes}) > 1 and not touched:
            names = words.listing([self.tensor(each.tensor) for each in writes])
            return f"{self.actor} wrote to {names} in place."
        else:
            relation = words.relation(state, tensor) if tensor else ""
            kind, _, source = re.sub(r"^(.*? (?:of|from)) ", r"\1\n", relation).partition("\n")
            article = {"view of": "a ", "alias of": "an ", ".data of": "the "}.get(kind, "")
            aside = f", {article}{kind} {_code(source)}" if source else ""
            text = f"{self.actor} wrote to {_code(words.tensor_name(tensor))}{aside}."
        if touched:
            self.tone = "pending"
            return f"{text} {self.spoiling(touched)}"
        return " ".join(filter(None, [text, self.consequence(write)]))

    def spoiling(self, touched: Sequence[SavedState]) -> str:
        saved = touched[0]
        info, touch = saved.info, saved.touches[-1]
        node = _code(self.state.nodes[info.node].info.name)
        saver = words.where(saved.at, self.state.header)
        text = f"{saver[:1].upper()}{saver[1:]} saved {_code(words.saved_name(saved))} for {node}"
        size = prod(info.shape)
        change = {True: "its values changed", False: "its values are unchanged", None: ""}[
            touch.info.differs
        ]
        if touch.info.changed and size > 1:
            change = f"{touch.info.changed:,} of its {size:,} values changed"
            change = f"all {size:,} of its values changed" if touch.info.changed == size else change
        if touch.info.bumped:
            text += f" at version {info.version}; it is now STALE, at version {touch.version}"
            text += f", {'and' if touch.info.differs else 'although'} {change}." if change else "."
            text += " A backward through that node will fail."
        elif self.under_kaldi:
            text += f"; it is now STALE: {change or 'it was written'}."
            text += " The change tracker will stop a backward through that op."
        else:
            text += f"; it is now STALE: {change}. No version check will notice, so a backward"
            text += " through that node will be silently wrong."
        if others := len({each.info.id for each in touched}) - 1:
            text += f" The write also spoiled {words.count(others, 'other save')}."
        return text

    def consequence(self, write: ev.Wrote) -> str:
        """What a harmless write did to versions and to history."""
        state = self.state
        nodes = [node for node in self.all(ev.NodeMade) if not node.leaf]
        if self.under_kaldi:
            return self.recorded(nodes)
        bumps = self.all(ev.Bumped)
        if not bumps:
            return ""
        text = f"Its counter is now at version {bumps[-1].version}"
        tensor = state.tensors.get(write.tensor)
        base = state.tensors.get(tensor.info.base) if tensor else None
        if base is not None and any(node.id == base.info.node for node in nodes):
            name = _code(state.nodes[base.info.node].info.name)
            return f"{text}, and the history of {self.tensor(base.info.id)} now ends in {name}."
        if nodes:
            return f"{text}, and its grad_fn is now {_code(nodes[-1].name)}."
        return f"{text}. Grad mode is off, so no node records it." if self.is_off else f"{text}."

    @property
    def is_off(self) -> bool:
        return self.state.now.step.grad != "on"

    def made(self) -> str:
        state = self.state
        seen = [state.tensors[e.id] for e in self.all(ev.TensorSeen) if e.id in state.tensors]
        fresh = [t for t in seen if t.made.index == state.now.index and t.op]
        if not fresh:
            return ""
        result = next((tensor for tensor in reversed(fresh) if tensor.name), fresh[-1])
        info, name = result.info, self.tensor(result.info.id)
        source = state.tensors.get(info.inputs[0]) if info.inputs else None
        nodes = [node for node in self.all(ev.NodeMade) if not node.leaf]
        module = state.now.step.module
        leaves = [t for t in fresh if t.info.requires_grad and not t.info.node and not t.info.base]
        if len(leaves) > 1:
            names = words.listing([self.tensor(leaf.info.id) for leaf in leaves])
            return f"{self.where} made {names}: leaves, which will collect gradients in .grad."
        if leaves:
            name = self.tensor(leaves[0].info.id)
            return f"{self.where} made {name}, a leaf: backward will leave its gradient in .grad."
        if module:
            text = f"{self.where} ran {_code(module)}, {_a(state.now.step.module_type)}."
        elif info.base:
            shared = "storage" if self.under_kaldi else "storage and version counter"
            text = f"{self.where} made {name}, a view of {self.tensor(info.base)}"
            text += f" that shares its {shared}."
        elif result.lineage:
            shares_counter = source is not None and info.counter == source.info.counter != 0
            shared = "storage and version counter" if shares_counter else "storage"
            shared += ", but not its counter" if info.counter and not shares_counter else ""
            origin = self.tensor(result.lineage[-1].tensor)
            text = f"{self.where} made {name}, an alias of {origin} with no history."
            return f"{text} It shares its {shared}."
        elif source is not None and source.info.device != info.device:
            old, new = (words.device_name(t.info.device, state.header) for t in (source, result))
            text = f"{self.where} copied {self.tensor(source.info.id)} from {old} to {new}."
        elif draws := [use for use in self.all(ev.GeneratorUsed) if use.action == "drew"]:
            text = f"{self.where} made {name}: it {self.generator_use(draws[-1])}."
        else:
            text = f"{self.where} {'computed' if info.inputs else 'made'} {name}."
        if nodes:
            return f"{text} {self.recorded(nodes)}"
        if self.is_off:
            return f"{text} Grad mode is off, so no node records it."
        return text if info.requires_grad else f"{text} It needs no gradient, so it gets no node."

    def recorded(self, nodes: Sequence[ev.NodeMade]) -> str:
        if not nodes:
            return ""
        names = words.listing([_code(node.name) for node in nodes])
        text = f"The graph gained {names}"
        if nodes[-1].tick:
            text = f"The chain gained {names} at tick {nodes[-1].tick}"
        saves = [self.state.saved[e.id] for e in self.all(ev.Saved) if e.id in self.state.saved]
        if not saves:
            return f"{text}, which saved no tensor."
        kept = words.listing([_code(words.saved_name(saved)) for saved in saves])
        versions = {saved.info.version for saved in saves if saved.info.counter}
        at = f" at version {versions.pop()}" if len(versions) == 1 else ""
        return f"{text}, which saved {kept}{at}."

    def generator_use(self, use: ev.GeneratorUsed) -> str:
        known = self.state.generators.get(use.id)
        name = _code(known.name) if known and known.name else "a generator"
        if use.is_default:
            name = f"the default {words.device_name(use.device, self.state.header)} generator"
        phrase = _GENERATOR_ACTIONS.get(use.action, "used {name}")
        return phrase.format(name=name, seed=use.seed, count=words.count(use.count, "number"))

    def bookkeeping(self) -> str:
        """A step that made no tensor and wrote none."""
        if uses := self.all(ev.GeneratorUsed):
            return f"{self.where} {self.generator_use(uses[-1])}."
        if grads := self.all(ev.GradSet):
            names = words.listing([self.tensor(each.tensor) for each in grads])
            return f"{self.where} {'set' if grads[-1].grad else 'cleared'} the .grad of {names}."
        if nodes := [node for node in self.all(ev.NodeMade) if not node.leaf]:
            if any(seen.base and seen.node == nodes[-1].id for seen in self.all(ev.TensorSeen)):
                name = _code(nodes[-1].name)
                return f"{self.where} needed a view's grad_fn, so it was rebuilt as {name}."
            return f"{self.where} gave its result a history. {self.recorded(nodes)}"
        if changed := self.all(ev.TensorSeen):
            name, needs = self.tensor(changed[-1].id), changed[-1].requires_grad
            if changed[-1].numpy:
                return f"{self.where} shared the memory of {name} with NumPy, which has no counter."
            if changed[-1].retains_grad:
                return f"{self.where} asked backward to keep the gradient of {name} in .grad."
            verb = "requires" if needs else "does not require"
            return f"{self.where} used {name}, which now {verb} grad."
        call = self.state.now.step.call
        return f"{self.where} called {_code(call)}." if call else f"{self.where} ran."
