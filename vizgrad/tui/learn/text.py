"""A lesson's prose as lines of spans, and the panes that show it."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from textual.message import Message

from vizgrad.diagnose import DiagnosedTrace
from vizgrad.render.cells.spans import Line, Span, wrapped
from vizgrad.tui.panes.pane import Pane
from vizgrad.tui.playhead import Playhead

_SHORT_CODE = 24  # characters

Drawing = Callable[[int], Sequence[Line]]


def _unbroken(code: str) -> str:
    return code.replace(" ", "\N{NO-BREAK SPACE}") if len(code) <= _SHORT_CODE else code


def inline(text: str, role: str = "", target: int = 0) -> Line:
    """One paragraph, with `code` and **bold**."""
    parts = re.split(r"`([^`]+)`|(?<![\w)\]])\*\*(\w[^*`]*)\*\*", " ".join(text.split()))
    parts[1::3] = [_unbroken(code or "") for code in parts[1::3]]
    roles = (role, "literal", f"{role} bold")
    return [Span(part, roles[index % 3], target) for index, part in enumerate(parts) if part]


def prose(text: str, width: int, label: Span | None = None) -> list[Line]:
    """Paragraphs, lists of `- items`, and blocks of code indented by four spaces."""
    lines: list[Line] = []
    lead = [label, Span(" ")] if label else []
    for block in re.split(r"\n(?:[ \t]*\n)+", text.strip("\n")):
        lines += [[]] if lines else []
        if all(code.startswith("    ") for code in block.split("\n")):
            for code in block.split("\n"):
                lines += wrapped([Span(f"  {code[4:]}", "literal")], width, 4)
        elif block.startswith("- "):
            for item in re.split(r"(?m)^- ", block)[1:]:
                lines += wrapped([Span("• ", "dim"), *inline(item)], width, 2)
        else:
            lines += wrapped([*lead, *inline(block)], width)
            lead = []
    return lines


@dataclass
class Picked(Message):
    """A click on a line that has a number, from 1."""

    number: int


class Page(Pane, can_focus=False):
    """Shows what a function draws, and keeps its place when it is drawn again."""

    def __init__(self, drawing: Drawing, heading: str = "") -> None:
        super().__init__(Playhead(DiagnosedTrace()))
        self.drawing, self.heading = drawing, heading
        self.in_view = range(0)  # lines that must be visible

    def draw(self, width: int) -> Sequence[Line]:
        return self.drawing(width)

    def aim(self) -> None:
        self.scroll_to_line(self.top)
        if self.in_view:
            self.reveal(self.in_view)

    @property
    def overflows(self) -> bool:
        return len(self._lines) > self.size.height

    @property
    def has_more(self) -> bool:
        return len(self._lines) > self.top + self.size.height > self.top

    def clicked(self, x: int, y: int) -> None:
        if number := next((span.target for span in self._lines[y] if span.target), 0):
            self.post_message(Picked(number))


class Bar(Page):
    """The line at the top of a screen."""
