"""Finds tensors and nodes by name."""

from __future__ import annotations

from vizgrad.trace import events as ev
from vizgrad.tui.playhead import Playhead


def find(playhead: Playhead, query: str) -> tuple[int, int] | None:
    """The step and id of the match after the selected one.

    Exact names come before partial ones. What is not alive now is looked for in the whole run.
    """
    state, query = playhead.state, query.strip().casefold()
    names = {key: tensor.name for key, tensor in state.tensors.items()}
    for key, node in state.nodes.items():
        names[key] = node.info.name
        if node.tensor_name.casefold() == query and node.tensor not in state.tensors:
            names[key] = node.tensor_name
    matches = [key for key, name in names.items() if name.casefold() == query]
    matches = matches or [key for key, name in names.items() if query in name.casefold()]
    if matches:
        position = matches.index(playhead.selected) + 1 if playhead.selected in matches else 0
        return playhead.step, matches[position % len(matches)]
    step = -1
    for event in playhead.trace.events:
        step += type(event) is ev.Step
        if isinstance(event, ev.Named | ev.NodeMade) and query in event.name.casefold():
            return step, event.id
    return None
