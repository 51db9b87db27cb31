"""Finds tensors, nodes and modules by name."""

from __future__ import annotations

from typing import NamedTuple

from vizgrad.trace import State
from vizgrad.trace import events as ev
from vizgrad.tui.playhead import Playhead

_NAMED = (ev.Named, ev.NodeMade)


class Match(NamedTuple):
    step: int
    thing: int
    position: int = 1  # among the matches at that step
    total: int = 1


def find(playhead: Playhead, query: str) -> Match | None:
    """The match after the selected one.

    Whole names come before their ends, and those before any part. What is not alive now is
    looked for in the whole run.
    """
    query = query.strip().casefold()
    named = [(key, name.casefold()) for key, name in names_in(playhead.state)]
    for fits in (str.__eq__, lambda name, end: name.endswith(f".{end}"), str.__contains__):
        if keys := list(dict.fromkeys(key for key, name in named if fits(name, query))):
            index = (
                (keys.index(playhead.selected) + 1) % len(keys) if playhead.selected in keys else 0
            )
            return Match(playhead.step, keys[index], index + 1, len(keys))
    step, in_module = -1, False
    for event in playhead.trace.events:
        if type(event) is ev.Step:
            step, in_module = step + 1, query in event.module.casefold()
        elif isinstance(event, _NAMED) and (in_module or query in event.name.casefold()):
            return Match(step, event.id)
    return None


def names_in(state: State) -> list[tuple[int, str]]:
    """A module goes by the last node that it made, and a dead tensor by its grad_fn."""
    names = [(key, tensor.name) for key, tensor in state.tensors.items() if tensor.name]
    modules: dict[str, int] = {}
    for key, node in state.nodes.items():
        names.append((key, node.info.name))
        if node.tensor_name and node.tensor not in state.tensors:
            names.append((key, node.tensor_name))
        if node.made.step.module:
            modules[node.made.step.module] = key
    return names + [(key, module) for module, key in modules.items()]
