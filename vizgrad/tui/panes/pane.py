"""What all panes share: they draw lines of spans, and only the visible ones are painted."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import groupby, zip_longest
from operator import attrgetter
from typing import ClassVar

from rich.segment import Segment
from rich.style import Style
from textual import events
from textual.binding import Binding, BindingType
from textual.content import Content
from textual.geometry import Region
from textual.message import Message
from textual.strip import Strip
from textual.widget import Widget

from vizgrad.render.cells.spans import Line, Span, wrapped
from vizgrad.tui.playhead import Playhead
from vizgrad.tui.theme import style_of

# The user's text must not be able to command the terminal.
_VISIBLE = {code: "␛" if code == 27 else " " for code in (*range(32), *range(127, 160))}


@lru_cache(maxsize=2048)
def _strip(line: tuple[Span, ...], width: int, dark: bool, base: Style) -> Strip:
    segments = [
        Segment("".join(span.text for span in run).translate(_VISIBLE), style_of(role, dark, base))
        for role, run in groupby(line, attrgetter("role"))
    ]
    return Strip(segments).adjust_cell_length(width, base)


@dataclass
class Seek(Message):
    """The user has pointed at a step."""

    step: int


_CAPTION_MARGIN = 6  # the corners, a stroke beside each, and the spaces around a caption


class Pane(Widget, can_focus=True):
    DEFAULT_CSS = """
    Pane {
        height: 1fr;
        background: $background;
        border: round $foreground 25%;
        border-title-color: $foreground 80%;
        border-title-style: bold;
        border-subtitle-color: $foreground 55%;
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
        self.top = 0  # the first visible line
        self._lines: Sequence[Line] = ()
        self._visible: list[tuple[Span, ...]] = []
        self._base = Style()
        self._is_browsing = False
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
        if self.display and self.size.width:
            self._is_browsing = False
            self._lines = self.draw(self.size.width)
            self.aim()
            self._show()

    def _show(self) -> None:
        """Repaints only what has changed."""
        width, height = self.size
        before = self._visible
        rows = range(self.top, min(len(self._lines), self.top + height))
        self._visible = [tuple(self._lines[y]) for y in rows]
        pairs = enumerate(zip_longest(before, self._visible))
        if changed := [Region(0, y, width, 1) for y, (old, new) in pairs if old != new]:
            self.refresh(*changed)
        more = "↑" * (self.top > 0) + "↓" * (rows.stop < len(self._lines))
        caption = " · ".join(filter(None, [self._caption, more and f"{more} more"]))
        if more and len(caption) > self.outer_size.width - _CAPTION_MARGIN:
            caption = caption.removesuffix(" more")
        labels = (self.heading, caption)
        if labels != self._labels:
            self._labels = labels
            self.border_title, self.border_subtitle = (Content(text) for text in labels)

    def set_caption(self, caption: str) -> None:
        self._caption = caption

    def scroll_to_line(self, y: int) -> None:
        self.top = max(0, min(y, len(self._lines) - self.size.height))

    def reveal(self, lines: range, margin: int = 1) -> None:
        """Scrolls as little as it must. If the lines do not all fit, the first ones win."""
        margin = max(0, min(margin, (self.size.height - len(lines)) // 2))
        top = max(self.top, lines.stop + margin - self.size.height)
        self.scroll_to_line(min(top, lines.start - margin))

    def browse(self, by: int) -> None:
        """Scrolling by hand brings back what a pane had left out to save room or time."""
        if not self._is_browsing:
            self._is_browsing = True
            self._lines = self.draw(self.size.width)
        self.scroll_to_line(self.top + by)
        self._show()

    def action_move(self, by: int) -> None:
        self.browse(by)

    def action_page(self, by: int) -> None:
        self.browse(by * max(1, self.size.height - 1))

    def on_mouse_scroll_down(self) -> None:
        self.browse(2)

    def on_mouse_scroll_up(self) -> None:
        self.browse(-2)

    def render_lines(self, crop: Region) -> list[Strip]:
        self._base = self.rich_style  # costly, so not once a line
        return super().render_lines(crop)

    def render_line(self, y: int) -> Strip:
        line = self._visible[y] if y < len(self._visible) else ()
        return _strip(line, self.size.width, self.app.current_theme.dark, self._base)

    def on_click(self, event: events.Click) -> None:
        offset = event.get_content_offset(self)
        if offset is not None and offset.y + self.top < len(self._lines):
            self.clicked(offset.x, offset.y + self.top)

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
