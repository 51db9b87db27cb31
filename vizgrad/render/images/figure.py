"""Everything in one picture, before it has positions."""

from __future__ import annotations

from dataclasses import dataclass, field

from vizgrad.render.images import panels
from vizgrad.render.images.graph import GraphPart
from vizgrad.render.images.markup import Card, Link, Vertex, band, text
from vizgrad.render.images.shots import Shot
from vizgrad.render.images.storages import Memory

_MOST_SHARED = 3  # storages beside a graph
_MOST_STORAGES = 6  # in the memory view


@dataclass
class Figure:
    heading: Card
    source: list[Card]
    legend: set[str]
    shared: list[Card] = field(default_factory=list)  # storages that explain the graph
    vertices: list[Vertex] = field(default_factory=list)
    links: list[Link] = field(default_factory=list)
    memory: list[Card] = field(default_factory=list)  # storages in place of a graph


def figure_of(shot: Shot, *, moving: bool = False) -> Figure:
    """A `moving` figure is one frame of many, and leaves out what would make things jump."""
    memory, storages = Memory(shot), shot.state.storages
    source = [*panels.sources(shot, moving=moving), *([] if moving else panels.advice(shot))]
    figure = Figure(panels.heading(shot, moving=moving), source, memory.legend)
    if shot.options.view == "memory":
        keys = memory.ranked()
        shown = keys[:_MOST_STORAGES]
        figure.memory = [
            memory.card(k, detailed=True) for k in (sorted(shown) if moving else shown)
        ]
        figure.memory += panels.unseen(shot.theme, len(storages) - len(shown), "more storage")
        return figure
    keys = memory.shared()
    shown = keys[:_MOST_SHARED]
    figure.shared = [memory.card(key, detailed=False) for key in shown]
    figure.shared += panels.unseen(shot.theme, len(keys) - len(shown), "more shared storage")
    graph = GraphPart(shot, {storages[key].number for key in shown})
    figure.vertices, figure.links = graph.vertices, graph.links
    figure.legend |= graph.legend
    if not graph.vertices and not moving:
        said = text("No graph exists at this point.", shot.theme.muted)
        figure.vertices.append(Vertex("", "", Card((band(said, padding=12),))))
    return figure
