"""All that is known about the selected tensor or node, or else about this step's."""

from __future__ import annotations

import sys

from vizgrad.diagnose import why_no_grad
from vizgrad.layout import is_contiguous
from vizgrad.render import words
from vizgrad.render.cells.memory import geometry_text
from vizgrad.render.cells.spans import Line, Span, clipped, joined, spread, storage_role
from vizgrad.render.scene import describe_save
from vizgrad.trace.records import NodeState, TensorState
from vizgrad.tui.panes.backward import formula_lines
from vizgrad.tui.panes.pane import Pane, field, paragraph

_LABELS = 9
_MOST_SAVERS = 4
_RESTRICTIONS = {
    "no_grad": "made under no_grad, so it may not be written with grad mode on",
    "inference": "made in inference mode, so it may not be written outside it",
    "multi_output": "one of several views from one call, so it may not be written in place",
    "function": "returned by a custom Function, so it may not be written in place",
}


class InspectorPane(Pane):
    heading = "Inspector"

    def draw(self, width: int) -> list[Line]:
        playhead, state = self.playhead, self.playhead.state
        self.set_caption("selected" if playhead.selected > 0 else "")
        thing = playhead.selected if playhead.selected > 0 else playhead.subject
        if thing in state.tensors:
            tensor = state.tensors[thing]
            node = state.nodes.get(tensor.info.node)
            return self._tensor(tensor, width) + ([[], *self._node(node, width)] if node else [])
        if thing in state.nodes:
            node = state.nodes[thing]
            output = state.tensors.get(node.tensor)
            if output is None:
                return self._node(node, width)
            parts = [self._node(node, width), self._tensor(output, width)]
            first, second = reversed(parts) if node.info.leaf else parts
            return [*first, [], *second]
        if playhead.selected > 0:
            return paragraph("What you selected does not exist at this step.", width, "dim")
        return paragraph("Select a tensor or a node: click it, or use ↑ ↓ or /.", width, "dim")

    def _tensor(self, tensor: TensorState, width: int) -> list[Line]:
        state, trace, info = self.playhead.state, self.playhead.trace, tensor.info
        storage = state.storages[info.storage]
        role = storage_role(storage.number)
        title = [Span(words.tensor_name(tensor), f"{role} bold"), Span(" ")]
        title.append(Span(f"{words.shape_text(info.shape)} {info.dtype}", "dim"))
        lines = [spread(title, [Span(words.where(tensor.made, state.header), "dim")], width)]
        lines += self._values(tensor, width)
        grad = state.tensors.get(tensor.grad)
        options = [words.device_name(info.device, state.header)]
        options += [f"requires_grad={state.requires_grad(tensor)}"]
        options += ["retains_grad"] * info.retains_grad
        contiguous = "contiguous" if is_contiguous(info.shape, info.strides) else "not contiguous"
        fields: dict[str, Line | str] = {
            "options": ", ".join(options),
            "grad_fn": self._grad_fn(tensor),
            ".grad": [Span(words.values_text(trace, state, grad.info, 12), "", tensor.grad)]
            if grad
            else [Span("None. "), Span(why_no_grad(state, info.id) or "", "dim")],
            "storage": joined(
                [
                    Span(str(storage.number), role),
                    Span(words.relation(state, tensor), "", info.base),
                ],
                ", ",
            ),
            "layout": f"{geometry_text(info)}, {contiguous}",
            "view": _RESTRICTIONS.get(info.restriction, ""),
            "version": self._version(tensor),
            "saved by": self._savers(tensor),
        }
        for label, value in fields.items():
            lines += field(label, value, width, _LABELS) if value else []
        return lines

    def _values(self, tensor: TensorState, width: int) -> list[Line]:
        import numpy as np

        values = words.values_of(self.playhead.trace, self.playhead.state, tensor.info)
        if values is None:
            return [[Span("values not recorded", "dim")]]
        is_short = self.size.height < 24
        text = np.array2string(
            values.reshape(tensor.info.shape),
            max_line_width=width,
            precision=4,
            separator=", ",
            threshold=24 if is_short else sys.maxsize,
            edgeitems=2,
        )
        return [clipped([Span(line)], width) for line in text.split("\n")]

    def _grad_fn(self, tensor: TensorState) -> Line:
        state = self.playhead.state
        node = state.nodes.get(tensor.info.node)
        line = [Span(node.info.name, "", node.info.id)] if node else [Span("None")]
        if state.node_is_out_of_date(tensor):
            why = ", out of date: its base was written, so it will be rebuilt when next needed"
            return [*line, Span(why, "new")]
        return line if node or tensor.info.base else [*line, Span(", so it is a leaf", "dim")]

    def _version(self, tensor: TensorState) -> Line:
        state = self.playhead.state
        counter = state.counters.get(tensor.info.counter)
        if counter is None:
            return []
        history = [
            f"v{bump.version} on {words.where(bump.at, state.header)}" for bump in counter.bumps
        ]
        parts = [f"on counter {counter.number}", *reversed(history)]
        return [Span(f"{counter.version} "), Span("; ".join(parts), "dim")]

    def _savers(self, tensor: TensorState) -> Line:
        state, flags = self.playhead.state, self.playhead.flags
        held = [
            s.info
            for s in state.saved.values()
            if s.info.tensor == tensor.info.id and not s.released
        ]
        spans = []
        for info in held[:_MOST_SAVERS]:
            flag = flags.get(info.id, "")
            spans.append(
                Span(state.nodes[info.node].info.name + " (STALE)" * bool(flag), flag, info.node)
            )
        more = len(held) - len(spans)
        return joined([*spans, Span(f"{more:,} more" * bool(more), "dim")], ", ")

    def _node(self, node: NodeState, width: int) -> list[Line]:
        playhead, state, info = self.playhead, self.playhead.state, node.info
        made = [Span(words.where(node.made, state.header), "dim")]
        lines = [spread([Span(info.name, "bold", info.id)], made, width)]
        for index, key in enumerate(node.saved):
            saved = state.saved[key]
            save = describe_save(state, saved, playhead.flags.get(key, ""))
            name = save.name + (f" = {save.tensor_name}" if save.tensor_name else "")
            value = [
                Span(name, "", saved.info.tensor),
                Span(save.status, f"{save.flag} bold" if save.flag else "dim"),
                Span(save.versions, save.flag or "dim"),
            ]
            lines += field("" if index else "saved", joined(value), width, _LABELS)
            if save.flag and not save.freed:
                now = words.values_text(playhead.trace, state, saved.info, 6)
                then = playhead.trace.state_at(saved.at.index)
                lines += field(
                    "  then", words.values_text(playhead.trace, then, saved.info, 6), width, _LABELS
                )
                lines += field("  now", [Span(now, save.flag)], width, _LABELS)
        lines += formula_lines(node, width, _LABELS)
        nexts = [
            Span(state.nodes[edge].info.name, "", edge)
            if edge in state.nodes
            else Span("None", "dim")
            for edge, _ in info.edges
        ]
        step, site = node.made.step, node.made.site
        gradients = (words.gradient_text(playhead.trace, each) for each in node.grads_in)
        fields: dict[str, Line | str] = {
            "wraps": info.inner,
            "tick": str(info.tick or ""),
            "next": joined(nexts, ", "),
            "code": " ".join(site.text.split()) if site and not info.leaf else "",
            "module": f"{step.module} ({step.module_type})" if step.module else "",
            "ran": f"at step {node.ran.index + 1:,}, given {', '.join(gradients)}"
            if node.ran
            else "",
        }
        for label, text in fields.items():
            lines += field(label, text, width, _LABELS) if text else []
        return lines
