"""Questions about the live graph."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from vizgrad.trace import State
from vizgrad.trace.records import BackwardState, NodeState


def name_of_node(node: NodeState) -> str:
    """A write through a view is known by its own operation, not by the wrapper around it."""
    return node.info.inner or node.info.name


def reachable(state: State, roots: Iterable[int]) -> set[int]:
    found: set[int] = set()
    waiting = list(roots)
    while waiting:
        key = waiting.pop()
        if key not in found and key in state.nodes:
            found.add(key)
            waiting += (edge for edge, _ in state.nodes[key].info.edges)
    return found


def would_run(state: State, backward: BackwardState) -> set[int]:
    """The nodes of a backward pass, had nothing stopped it."""
    nodes = reachable(state, backward.info.roots)
    if not backward.info.targets:
        return nodes
    consumers = defaultdict(list)
    for key in nodes:
        for edge, _ in state.nodes[key].info.edges:
            consumers[edge].append(key)
    needed: set[int] = set()
    waiting = list(backward.info.targets)
    while waiting:
        fresh = set(consumers[waiting.pop()]) - needed
        needed |= fresh
        waiting += fresh
    return needed


def carried_over(state: State, backward: BackwardState, old: NodeState) -> list[NodeState]:
    """The nodes through which this iteration's graph runs on into an earlier iteration's.

    It is empty unless `old` was made in an earlier pass of a loop around the backward call.
    """
    loops = backward.began.loops

    def is_earlier(node: NodeState) -> bool:
        pairs = zip(node.made.loops, loops, strict=False)
        return any(then[:2] == now[:2] and then[2] != now[2] for then, now in pairs)

    if not is_earlier(old):
        return []
    recent = [state.nodes[key] for key in reachable(state, backward.info.roots)]
    entries = {edge for node in recent if not is_earlier(node) for edge, _ in node.info.edges}
    older = (state.nodes[key] for key in sorted(entries) if key in state.nodes)
    return [node for node in older if is_earlier(node) and not node.info.leaf]


def is_computed_again(state: State, backward: BackwardState, old: NodeState) -> bool:
    """Whether the loop around a backward uses, afresh, a leaf that `old` used before the loop."""
    leaves = {key for key in reachable(state, [old.info.id]) if state.nodes[key].info.leaf}
    nodes = (state.nodes[key] for key in reachable(state, backward.info.roots))
    recent = (node for node in nodes if len(node.made.loops) >= len(backward.began.loops))
    return any(edge in leaves for node in recent for edge, _ in node.info.edges)
