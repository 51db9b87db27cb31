"""Debug mode's three checkers. Each keeps an exact tick for every element of a storage.

changed:        when it was last written, through any alias.
invalidated:    which Op left this gradient in place when it should have zeroed it.
uninitialised:  when it was allocated, if it has never been written.
"""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from vizgrad.kaldi import state
from vizgrad.kaldi.errors import CheckerError, Mark
from vizgrad.kaldi.storage import Region, Ticks

if TYPE_CHECKING:
    from vizgrad.kaldi.variable import Variable


def _ticks(region: Region, mark: Mark) -> Ticks | None:
    flat = region.storage.marks.get(mark)
    return None if flat is None else region.within(flat, flat.dtype)


def stamp(region: Region, mark: Mark, tick: int) -> None:
    if state.debug is None:
        return
    marks = region.storage.marks
    if mark not in marks:
        marks[mark] = np.zeros(region.storage.size, np.int64)
    region.within(marks[mark], marks[mark].dtype)[...] = tick


def set_mark(variable: Variable, mark: Mark, tick: int) -> None:
    """Mark a variable's elements, or with tick 0 clear them."""
    stamp(variable._region, mark, tick)
    if state.debug is not None and state.listener is not None:
        state.listener.marked(variable, mark, tick)


def clear_marks(variable: Variable) -> None:
    """Its elements have been given values that owe nothing to the old ones."""
    for mark in ("invalidated", "uninitialised"):
        ticks = _ticks(variable._region, mark)
        if ticks is not None and ticks.any():
            set_mark(variable, mark, 0)


def check_unchanged(region: Region, since: int, reader: str, name: str) -> None:
    """The change tracker: nothing that an Op saved may have been written after its tick."""
    ticks = _ticks(region, "changed")
    if ticks is not None and (later := ticks[ticks > since]).size:
        tick = int(later.min())
        role = "input" if name == "self" else name
        message = (
            f"change tracker: {reader} saved its {role} at tick {since}, and "
            f"{_share(later, ticks)} written afterwards, at tick {tick}"
        )
        raise _complaint(message, "changed", tick, region)


def check_readable(region: Region, reader: str) -> None:
    ticks = _ticks(region, "uninitialised")
    if ticks is not None and (marked := ticks[ticks > 0]).size:
        message = (
            f"uninitialised-data checker: {reader} reads memory where "
            f"{_share(marked, ticks)} never written"
        )
        raise _complaint(message, "uninitialised", int(marked.max()), region)
    ticks = _ticks(region, "invalidated")
    if ticks is not None and (marked := ticks[ticks > 0]).size:
        tick = int(marked.max())
        message = (
            f"invalidated-data checker: {reader} reads a gradient where {_share(marked, ticks)} "
            f"left unzeroed by the write at tick {tick}, which needs overwrite()"
        )
        raise _complaint(message, "invalidated", tick, region)


def _share(marked: Ticks, ticks: Ticks) -> str:
    if ticks.size == 1:
        return "the one element was"
    return f"{marked.size} of {ticks.size} elements {'was' if marked.size == 1 else 'were'}"


def _complaint(message: str, mark: Mark, tick: int, region: Region) -> CheckerError:
    error = CheckerError(message, mark, tick)
    if state.listener is not None:
        state.listener.complained(error, region)
    return error
