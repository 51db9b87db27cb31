"""What the script and the console had printed by the chosen step."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Sequence
from operator import itemgetter

from vizgrad.render.cells.spans import Line, Span, wrapped
from vizgrad.trace.events import Printed
from vizgrad.tui.panes.pane import Pane, paragraph

_MOST_LINES = 400
_MOST_CHARACTERS = 20_000
_ROLES = {"stderr": "pending", "console": "new", "stdin": "new"}
_ESCAPES = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")


def _lines(printed: Sequence[Printed], width: int) -> list[Line]:
    lines: list[Line] = [[]]
    for event in printed:
        text = _ESCAPES.sub("", event.text[-_MOST_CHARACTERS:]).replace("\r\n", "\n")
        for piece in re.split(r"([\r\n])", text):
            if piece == "\n":
                lines.append([])
            elif piece == "\r":  # a progress bar draws over itself
                lines[-1] = []
            elif piece:
                lines[-1].append(Span(piece.expandtabs(4), _ROLES.get(event.stream, "")))
    lines = lines[-_MOST_LINES:] if lines[-1] else lines[-_MOST_LINES:-1]
    return [
        row
        for line in lines
        for row in (wrapped(line, width) if 2 * sum(len(s.text) for s in line) > width else [line])
    ]


class OutputPane(Pane):
    heading = "Output"
    hint = "Nothing has been printed by this step."
    _drawn_for: object = None

    def draw(self, width: int) -> Sequence[Line]:
        printed = self.playhead.landmarks.printed
        end = bisect_right(printed, self.playhead.step, key=itemgetter(0))
        if not end:
            self._drawn_for = None
            return paragraph(self.hint, width, "dim")
        if (drawn_for := (self.playhead.landmarks, end, width)) == self._drawn_for:
            return self._lines
        self._drawn_for = drawn_for
        start, characters = end, 0
        while start and characters < _MOST_CHARACTERS and end - start < 2 * _MOST_LINES:
            start -= 1
            characters += len(printed[start][1].text)
        lines = _lines([event for _, event in printed[start:end]], width)
        return [[Span("… earlier output is not shown", "dim")], *lines] if start else lines

    def aim(self) -> None:
        self.scroll_to_line(len(self._lines))
