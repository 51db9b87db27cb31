"""What the chosen step did, in a sentence or two."""

from __future__ import annotations

from vizgrad.render.cells.spans import Line, Span, wrapped
from vizgrad.render.narration import narrate
from vizgrad.tui.panes.pane import Pane

_MARKS = {"pending": "▲ ", "found": "▲ ", "error": "✖ "}
_MOST_LINES = 6


class NarrationPane(Pane, can_focus=False):
    DEFAULT_CSS = "NarrationPane { height: 5; padding: 0 1; }"
    heading = "What happened"
    least_lines = 3
    notice = ""  # shown in place of the narration of the last step
    before_any_step = ""

    def draw(self, width: int) -> list[Line]:
        playhead = self.playhead
        narration = narrate(playhead.trace, playhead.step, playhead.state)
        parts, tone = narration.parts, narration.tone
        if self.notice and playhead.step == playhead.last:
            parts, tone = (self.notice,), "error"
        elif self.before_any_step and not playhead.trace.step_count:
            parts = (self.before_any_step,)
        role = {"plain": "", "error": "found"}.get(tone, tone)
        line = [Span(_MARKS.get(tone, ""), role)]
        for index, part in enumerate(parts):
            before, word, rest = part.partition("STALE")
            line += [Span(before, "bold" * (index % 2)), Span(word, f"{role} bold"), Span(rest)]
        lines = wrapped(line, width, 2 if role else 0)
        self.styles.height = 2 + max(self.least_lines, min(len(lines), _MOST_LINES))
        return lines
