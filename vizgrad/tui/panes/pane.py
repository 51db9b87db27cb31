"""What all panes share: they draw lines of spans, and only the visible ones are painted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from rich.segment import Segment
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Size
from textual.message import Message
from textual.scroll_view import ScrollView
from textual.strip import Strip

from vizgrad.render.cells.spans import Line, Span, wrapped
from vizgrad.tui.playhead import Playhead
from vizgrad.tui.theme import style_of

# The user's text must not be able to command the terminal.
_VISIBLE = {code: "␛" if code == 27 else " " for code in (*range(32), *range(127, 160))}


@dataclass
class Seek(Message):
    """The user has pointed at a step."""

    step: int


class Pane(ScrollView, can_focus=True, inherit_bindings=False):
    DEFAULT_CSS = """
    Pane {
        height: 1fr;
        background: $background;
        border: round $foreground 25%;
        border-title-color: $foreground 80%;
        border-title-style: bold;
        border-subtitle-color: $foreground 55%;
        overflow: hidden auto;
        scrollbar-size: 0 0;
        &:focus { border: round $primary 60%; border-title-color: $primary; }
    }
    """
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "move(-1)", show=False),
        Binding("down", "move(1)", show=False),
        Binding("pageup", "page(-1)", show=False),
        Binding("pagedown", "page(1)", show=False),
    ]
    ALLOW_SELECT = False
    heading = ""

    def __init__(self, playhead: Playhead, *, id: str | None = None) -> None:
        super().__init__(id=id)
        self.playhead = playhead
        self._lines: Sequence[Line] = ()
        self._caption = ""
        self._labels = ("", "")

    def draw(self, width: int) -> Sequence[Line]:
        raise NotImplementedError

    def aim(self) -> None:
        """Scrolls to what matters, after a redraw."""
        self.scroll_to_line(0)

    def on_mount(self) -> None:
        self.playhead.listeners.append(self.redraw)
        self.app.theme_changed_signal.subscribe(self, lambda _: self.refresh())

    def on_unmount(self) -> None:
        self.playhead.listeners.remove(self.redraw)

    def on_resize(self) -> None:
        self.redraw()

    def on_show(self) -> None:
        self.redraw()

    def redraw(self) -> None:
        if not self.display or not self.size.width:
            return
        self._lines = self.draw(self.size.width)
        # Laying the screen out again would cost more than all the drawing.
        self.set_reactive(Pane.virtual_size, Size(self.size.width, len(self._lines)))
        self.aim()
        self._label()
        self.refresh()

    def set_caption(self, caption: str) -> None:
        self._caption = caption

    def _label(self) -> None:
        above = self.scroll_offset.y
        below = len(self._lines) - above - self.size.height
        more = "↑" * (above > 0) + "↓" * (below > 0)
        labels = (self.heading, " · ".join(filter(None, [self._caption, more and f"{more} more"])))
        if labels != self._labels:
            self._labels = labels
            self.border_title, self.border_subtitle = (Content(text) for text in labels)

    def watch_scroll_y(self, old_value: float, new_value: float) -> None:
        super().watch_scroll_y(old_value, new_value)
        self._label()

    def scroll_to_line(self, y: int) -> None:
        self.scroll_target_y = self.scroll_y = max(0, min(y, len(self._lines) - self.size.height))

    def reveal(self, lines: range, margin: int = 1) -> None:
        """Scrolls as little as it must. If the lines do not all fit, the first ones win."""
        margin = max(0, min(margin, (self.size.height - len(lines)) // 2))
        top = max(self.scroll_offset.y, lines.stop + margin - self.size.height)
        self.scroll_to_line(min(top, lines.start - margin))

    def action_move(self, by: int) -> None:
        self.scroll_to_line(self.scroll_offset.y + by)

    def action_page(self, by: int) -> None:
        self.scroll_to_line(self.scroll_offset.y + by * max(1, self.size.height - 1))

    def render_line(self, y: int) -> Strip:
        y += self.scroll_offset.y
        base, dark = self.rich_style, self.app.current_theme.dark
        line = self._lines[y] if y < len(self._lines) else ()
        segments = [Segment(s.text.translate(_VISIBLE), style_of(s.role, dark, base)) for s in line]
        return Strip(segments).adjust_cell_length(self.size.width, base).simplify()

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.y + self.scroll_offset.y < len(self._lines):
            self.clicked(offset.x, offset.y + self.scroll_offset.y)

    def clicked(self, x: int, y: int) -> None:
        """Selects what was clicked, or else the first thing on its line."""
        targets = [span.target for span in self._lines[y] for _ in span.text]
        target = next(filter(None, [*targets[x : x + 1], *targets]), 0)
        if target:
            self.playhead.select(target)


def paragraph(text: str, width: int, role: str = "") -> list[Line]:
    return [line for part in text.split("\n") for line in wrapped([Span(part, role)], width)]


def field(label: str, value: Line | str, width: int, label_width: int = 10) -> list[Line]:
    """A dim label, and a value that wraps beside it."""
    value = [Span(value)] if isinstance(value, str) else value
    lines = wrapped(value, max(8, width - label_width))
    labels = [f"{label:<{label_width - 1}} ", *[" " * label_width] * (len(lines) - 1)]
    return [[Span(text, "dim"), *line] for text, line in zip(labels, lines, strict=True)]
