"""The running node of a backward pass: its formula, its gradients and its saves."""

from __future__ import annotations

from functools import cache

from vizgrad.render import words
from vizgrad.render.cells.spans import Line, Span, joined, spread
from vizgrad.render.scene import describe_save, pass_in_question
from vizgrad.trace.records import NodeState
from vizgrad.tui.panes.pane import Pane, field, paragraph

_LABELS = 6


@cache
def formulas_of(node_name: str) -> dict[str, str]:
    from vizgrad.ops import formulas

    return formulas(node_name)


def formula_lines(node: NodeState, width: int, label_width: int) -> list[Line]:
    formulas = formulas_of(node.info.inner or node.info.name)
    texts = [f"∂{name} = {formula}" for name, formula in formulas.items()]
    if len(texts) == len(node.info.edges) and not node.info.inner:
        texts = [text for text, (edge, _) in zip(texts, node.info.edges, strict=True) if edge]
    if node.info.leaf:
        texts = [f"{node.tensor_name or 'leaf'}.grad += grad"]
    return [
        line
        for index, text in enumerate(texts)
        for line in field("" if index else "rule", " ".join(text.split()), width, label_width)
    ]


class BackwardPane(Pane):
    heading = "Backward"

    def draw(self, width: int) -> list[Line]:
        state = self.playhead.state
        backward = pass_in_question(state)
        if backward is None:
            self.set_caption("")
            text = "No backward pass is running. Press ] or [ to go to the next or the last."
            return paragraph(text, width, "dim")
        self.set_caption(f"called on {words.where(backward.began, state.header)}")
        node = state.nodes.get(backward.running)
        lines = self._node(node, width, backward.finished) if node else []
        waiting = joined((self._link(key) for key in backward.ready if key in state.nodes), ", ")
        return lines + field("ready", waiting or [Span("no other node", "dim")], width, _LABELS)

    def _link(self, key: int) -> Span:
        node = self.playhead.state.nodes[key]
        name = f"{node.tensor_name}.grad" if node.info.leaf and node.tensor_name else node.info.name
        return Span(name, "", key)

    def _node(self, node: NodeState, width: int, finished: bool) -> list[Line]:
        playhead, state, trace = self.playhead, self.playhead.state, self.playhead.trace
        flags = [playhead.flags.get(key, "") for key in node.saved]
        failed = not finished and (state.now.step.kind == "error" or "found" in flags)
        role = "found" if failed else "running"
        title = [
            Span("✖ " if failed else "▶ ", role),
            Span(node.info.name, f"{role} bold", node.info.id),
        ]
        made = f"tick {node.info.tick}" if node.info.tick else words.where(node.made, state.header)
        lines = [spread(title, [Span(made, "dim")], width)]
        most = max(3, (width - _LABELS) // 8)
        for index, gradient in enumerate(node.grads_in):
            label = "" if index else "grad"
            lines += field(label, words.gradient_text(trace, gradient, most), width, _LABELS)
        for index, (key, flag) in enumerate(zip(node.saved, flags, strict=True)):
            save = describe_save(state, state.saved[key], flag)
            verdict = Span("✓ checked, freed" if save.freed else "✓ checked", "done")
            if flag:
                verdict = Span("STALE", f"{flag} bold")
            name = save.name + (f" = {save.tensor_name}" if save.tensor_name else "")
            value = joined([Span(name), Span(save.versions, flag or "dim"), verdict])
            lines += field("" if index else "saved", value, width, _LABELS)
        lines += formula_lines(node, width, _LABELS)
        passed = zip(node.info.edges, node.grads_out, strict=False)
        sent = [(edge, gradient) for (edge, _), gradient in passed if edge in state.nodes]
        for index, (edge, gradient) in enumerate(sent):
            value = [Span(words.gradient_text(trace, gradient, most)), Span(" → ", "dim")]
            lines += field("" if index else "out", [*value, self._link(edge)], width, _LABELS)
        leaf = state.tensors.get(node.info.leaf)
        if leaf is not None and leaf.grad in state.tensors:
            total = words.values_text(trace, state, state.tensors[leaf.grad].info, most)
            lines += field("now", [Span(".grad = ", "dim"), Span(total)], width, _LABELS)
        return lines
