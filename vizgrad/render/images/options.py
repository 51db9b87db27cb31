"""What to draw, and what can go wrong."""

from __future__ import annotations

from dataclasses import dataclass

VIEWS = ("graph", "memory")
DIRECTIONS = ("down", "right", "up", "left")
THEMES = ("light", "dark")
FOLDS = ("auto", "always", "never")


class RenderError(Exception):
    """A picture cannot be made. The message says why."""


@dataclass(frozen=True)
class Options:
    step: int | None = None  # from 1; by default the first finding, else the fullest graph
    view: str = "graph"
    direction: str = "down"  # in which the forward pass runs
    theme: str = "light"
    fold: str = "auto"
    focus: str | int | None = None  # a tensor's name, or a finding's number
    time_limit: float = 60  # seconds, for each run of Graphviz

    def __post_init__(self) -> None:
        choices = {"view": VIEWS, "direction": DIRECTIONS, "theme": THEMES, "fold": FOLDS}
        for name, allowed in choices.items():
            if (given := getattr(self, name)) not in allowed:
                raise RenderError(f"{name} must be one of {', '.join(allowed)}, not {given!r}")
        if self.step is not None and self.step < 1:
            raise RenderError(f"there is no step {self.step}: steps are counted from 1")
        if not self.time_limit > 0:
            raise RenderError(f"the time limit must be above 0 seconds, not {self.time_limit:g}")
