"""Finds one's place again in a new run of an edited script."""

from __future__ import annotations

from difflib import SequenceMatcher

from vizgrad.trace import Moment, Trace


def _place(moment: Moment) -> object:
    return moment.file, moment.line, moment.step.iterations


class Bookmark:
    """A line, the iterations of the loops around it, and how many steps into that line."""

    def __init__(self, trace: Trace, step: int) -> None:
        self._moment = trace.moment(step) if trace.step_count else None
        self._old_source = ""
        self._depth = 0
        self._searched = 0
        self._line: int | None = None
        if self._moment is not None:
            self._old_source = trace.sources.get(self._moment.file or "", "")
            here = _place(self._moment)
            while step - self._depth and _place(trace.moment(step - self._depth - 1)) == here:
                self._depth += 1

    def find(self, trace: Trace) -> int | None:
        """None until a growing trace has the place. The end of a run answers to the end."""
        old = self._moment
        if old is None or old.step.kind in ("end", "error") or old.file not in trace.sources:
            return None
        self._line = self._line or _moved(old.line or 1, self._old_source, trace.sources[old.file])
        for step in range(self._searched, trace.step_count):
            moment = trace.moment(step)
            if _place(moment) == (old.file, self._line, old.step.iterations):
                return self._within_line(trace, step)
            self._searched = step + 1
        return None

    def _within_line(self, trace: Trace, first: int) -> int | None:
        for step in range(first + 1, first + self._depth + 1):
            if step == trace.step_count:
                return None
            if _place(trace.moment(step)) != _place(trace.moment(first)):
                return step - 1
        return first + self._depth


def _moved(line: int, old: str, new: str) -> int:
    matcher = SequenceMatcher(None, old.split("\n"), new.split("\n"), autojunk=False)
    for _, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        if old_start < line <= old_end:
            return new_start + max(1, min(line - old_start, new_end - new_start))
    return line
