"""The user's code, with the current expression and the lines that saved and wrote."""

from __future__ import annotations

import io
import keyword
import tokenize
from contextlib import suppress
from functools import lru_cache
from itertools import groupby
from pathlib import PurePath

from vizgrad.render.cells.source import Mark, source_lines, source_marks
from vizgrad.render.cells.spans import Line, Span, clipped, spread, width_of, wrapped
from vizgrad.tui.panes.pane import Pane, Seek, paragraph

_TOKEN_ROLES = {tokenize.COMMENT: "dim", tokenize.STRING: "literal", tokenize.NUMBER: "literal"}
_MOST_WRAPS = 3


@lru_cache(maxsize=8)
def _roles(text: str) -> list[list[str]]:
    """The role of each character of each line. What cannot be tokenised stays plain."""
    roles = [[""] * len(line) for line in source_lines(text)]
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO(text).readline):
            role = "keyword" if keyword.iskeyword(token.string) else _TOKEN_ROLES.get(token.type)
            (first, start), (last, end) = token.start, token.end
            for number, line in enumerate(roles[first - 1 : last] if role else (), first):
                columns = slice(start if number == first else 0, end if number == last else None)
                line[columns] = [role or ""] * len(line[columns])
    return roles


def _spans(text: str, roles: list[str]) -> Line:
    runs = groupby(zip(text, roles, strict=True), lambda pair: pair[1])
    return [Span("".join(c for c, _ in run).replace("\t", "    "), role) for role, run in runs]


@lru_cache(maxsize=8)
def _unmarked(text: str, width: int) -> list[Line]:
    lines = source_lines(text)
    digits = len(str(len(lines)))
    return [
        clipped([Span(f" {number:>{digits}}   ", "faint"), *_spans(line, roles)], width)
        for number, (line, roles) in enumerate(zip(lines, _roles(text), strict=True), 1)
    ]


class SourcePane(Pane):
    heading = "Source"
    _current = range(0)
    _story = range(0)  # from the first urgent mark to the last
    _numbers: tuple[int, ...] = ()
    file = ""

    def draw(self, width: int) -> list[Line]:
        state, trace = self.playhead.state, self.playhead.trace
        now = state.now
        self.file = now.file or trace.header.script
        text = trace.sources.get(self.file)
        if text is None:
            self._current = self._story = range(0)
            return paragraph("No source to show yet.", width, "dim")
        is_script = self.file == trace.header.script
        self.heading = "Source" if is_script else f"Source · {PurePath(self.file).name}"
        callers = [f"{site.function}()" for site in now.stack[-1:] if site.function != "<module>"]
        loops = ", ".join(f"{number:,}" for number in now.step.iterations)
        self.set_caption(" · ".join([*callers, *[f"iteration {loops}"] * bool(loops)]))

        marks = source_marks(state, self.playhead.flags, self.file)
        lines: list[Line] = []
        numbers, urgent = [], []
        self._current = range(0)
        for number, line in enumerate(_unmarked(text, width), 1):
            mark = marks.get(number)
            drawn = [line]
            if mark or number == now.line:
                drawn = self._marked(text, number, mark, width)
            if number == now.line:
                self._current = range(len(lines), len(lines) + len(drawn))
            if number == now.line or (mark and mark.urgent):
                urgent += [len(lines), len(lines) + len(drawn)]
            lines += drawn
            numbers += [number] * len(drawn)
        self._story = range(urgent[0], urgent[-1]) if urgent else range(0)
        self._numbers = tuple(numbers)
        return lines

    def _marked(self, text: str, number: int, mark: Mark | None, width: int) -> list[Line]:
        site = self.playhead.state.now.site
        is_current = site is not None and site.line == number
        lines = source_lines(text)
        code, roles = lines[number - 1], list(_roles(text)[number - 1])
        if is_current and site is not None and site.span is not None:
            first, start, last, end = site.span
            start = start if first == number else len(code) - len(code.lstrip())
            for column in range(start, min(end, len(code)) if last == number else len(code)):
                roles[column] += " expression"
        gutter = [
            Span("▶" if is_current else " ", "new"),
            Span(f"{number:>{len(str(len(lines)))}} ", "new" if is_current else "faint"),
            Span(f"{mark.glyph} ", mark.role) if mark else Span("  "),
        ]
        indent = width_of(gutter)
        body = _spans(code, roles)
        if is_current or (mark and mark.urgent):
            first_row, *rest = wrapped(body, width - indent, 4)[:_MOST_WRAPS]
            rows = [gutter + first_row, *([Span(" " * indent), *row] for row in rest)]
        else:
            rows = [gutter + body]
        note = [mark.span()._replace(text=mark.note)] if mark else []
        if mark and width_of(rows[-1]) + width_of(note) + 1 > width:
            rows += [[]] if mark.urgent else []
            note = [mark.span()._replace(text=f"╰ {mark.note}")] if mark.urgent else []
        rows = [spread(row, note if row is rows[-1] else [], width) for row in rows]
        if is_current:
            return [[span._replace(role=f"{span.role} chosen") for span in row] for row in rows]
        return rows

    def aim(self) -> None:
        if self._current:
            fits = len(self._story) <= self.size.height
            self.reveal(self._story if fits else self._current, margin=2)
        else:
            self.action_move(0)

    def clicked(self, x: int, y: int) -> None:
        """Goes to the next time that the line runs, or else to the first."""
        playhead = self.playhead
        if y >= len(self._numbers):
            return
        moments = map(playhead.trace.moment, playhead.landmarks.lines)
        visits = [m.index for m in moments if m.line == self._numbers[y] and m.file == self.file]
        if visits:
            self.post_message(Seek(next((s for s in visits if s > playhead.step), visits[0])))
