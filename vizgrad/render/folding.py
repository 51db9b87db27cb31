"""Folds runs of nodes that one loop, iteration or module made into groups.

A group is always a run in order of creation, so a folded graph has no cycles.
"""

from __future__ import annotations

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

from vizgrad.trace.records import NodeState

_MOST_LEAVES_OUTSIDE = 6


class Level(NamedTuple):
    """One loop or module around a node."""

    name: str  # a module's path, or a loop's file
    line: int = 0  # a loop's first line
    iteration: int = 0  # 0 stands for the whole loop


Path = tuple[Level, ...]


@dataclass(frozen=True)
class Group:
    path: Path  # add it to `opened` to unfold the group by one level
    members: Sequence[NodeState]
    iterations: tuple[int, int] | None = None  # the first and the last, for a loop

    @property
    def id(self) -> int:
        """Negative, so that it is never a node's."""
        return -self.members[0].info.id


class Folding:
    """What is unfolded. Keep one from step to step: it remembers where each node was made."""

    def __init__(self) -> None:
        self.opened: set[Path] = set()
        self._paths: dict[int, Path] = {}

    def path(self, node: NodeState) -> Path:
        path = self._paths.get(node.info.id)
        if path is None:
            levels = [Level(*loop) for loop in node.made.loops]
            parts = node.made.step.module.split(".") if node.made.step.module else []
            levels += [Level(".".join(parts[: depth + 1])) for depth in range(len(parts))]
            path = self._paths[node.info.id] = tuple(levels)
        return path

    def fold(
        self, nodes: Sequence[NodeState], keep: Collection[NodeState]
    ) -> list[NodeState | Group]:
        """The nodes in `keep` stay in sight, with the iteration or module around them."""
        paths = [self.path(node) for node in keep]
        shown = self.opened | {path[: n + 1] for path in paths for n in range(len(path))}
        return list(self._fold(nodes, (), shown, len(nodes)))

    def _fold(
        self, nodes: Sequence[NodeState], around: Path, shown: set[Path], total: int
    ) -> Iterator[NodeState | Group]:
        depth, known = len(around), self._paths
        closed: list[NodeState] = []  # iterations of one loop that will make one group
        loop: Path = ()

        def level(node: NodeState) -> Path:
            return (known.get(node.info.id) or self.path(node))[depth : depth + 1]

        for inner, members in groupby(nodes, level):
            run, path = list(members), around + inner
            is_open = not inner or path in shown or 2 * len(run) > total
            if closed and (is_open or inner[0][:2] != loop[-1][:2]):
                yield from self._close(loop, closed)
                closed = []
            if not inner:
                yield from run
            elif is_open:
                yield from self._fold(run, path, shown, total)
            elif not inner[0].iteration:
                yield from self._close(path, run)
            else:
                if not closed:
                    loop = (*around, inner[0]._replace(iteration=0))
                if loop in shown:
                    yield from self._close(path, run)
                else:
                    closed += run
        if closed:
            yield from self._close(loop, closed)

    def _close(self, path: Path, run: list[NodeState]) -> Iterator[NodeState | Group]:
        """Leaves stay outside the group, unless they are its module's own parameters."""
        level = path[-1]
        leaves = [node for node in run if node.info.leaf]
        if not level.line:
            leaves = [leaf for leaf in leaves if not leaf.tensor_name.startswith(level.name + ".")]
        if 0 < len(leaves) <= _MOST_LEAVES_OUTSIDE:
            yield from leaves
            outside = {leaf.info.id for leaf in leaves}
            run = [node for node in run if node.info.id not in outside]
        if len(run) < 2:
            yield from run
        elif level.line:
            first, last = (self.path(run[end])[len(path) - 1] for end in (0, -1))
            path = (*path[:-1], first) if first == last else path
            yield Group(path, run, (first.iteration, last.iteration))
        else:
            yield Group(path, run)
