"""Lines of spans, and how to fit them into a width."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import NamedTuple

from rich.cells import cell_len, chop_cells, set_cell_size

STORAGE_COLOURS = 5


class Span(NamedTuple):
    text: str
    role: str = ""  # one or more words, such as "dim" or "storage2 lit"
    target: int = 0  # the tensor or node that a click on it selects


Line = list[Span]


def storage_role(number: int) -> str:
    return f"storage{(number - 1) % STORAGE_COLOURS}" if number else ""


def plain(line: Iterable[Span]) -> str:
    return "".join(span.text for span in line)


def width_of(line: Iterable[Span]) -> int:
    return sum(cell_len(span.text) for span in line)


def joined(spans: Iterable[Span], separator: str = " ") -> Line:
    """Empty spans are left out."""
    line: Line = []
    for span in spans:
        if span.text:
            line += [Span(separator, "dim"), span] if line else [span]
    return line


def clipped(line: Sequence[Span], width: int) -> Line:
    if width_of(line) <= width:
        return list(line)
    kept: Line = []
    for span in line:
        size = cell_len(span.text)
        if size >= width:
            if width > 0:
                kept.append(span._replace(text=set_cell_size(span.text, width - 1) + "…"))
            break
        kept.append(span)
        width -= size
    return kept


def spread(
    left: Sequence[Span], right: Sequence[Span], width: int, fill: Span | None = None
) -> Line:
    """Exactly `width` cells. The left part gives way to the right."""
    right = clipped(right, width)
    room = width - width_of(right)
    left = clipped(left, room - bool(right))
    fill = fill or Span(" ")
    return [*left, fill._replace(text=fill.text * (room - width_of(left))), *right]


def as_many_as_fit(parts: Iterable[Sequence[Span]], width: int, gap: str = "  ") -> Line:
    """The first part, and each further one up to the first for which there is no room."""
    line: Line = []
    for part in parts:
        if not width_of(part):
            continue
        if line and width_of(line) + len(gap) + width_of(part) > width:
            break
        line += [Span(gap, "dim"), *part] if line else part
    return clipped(line, width)


def wrapped(line: Sequence[Span], width: int, indent: int = 0) -> list[Line]:
    """Breaks at spaces where it can. Lines after the first are indented."""
    lines: list[Line] = [[]]
    room, full = width, max(2, width - indent)
    for word in _words(line, full):
        size = width_of(word)
        if size > room and (size <= full or plain(word).isspace()):
            lines.append([Span(" " * indent)])
            room = full
            if plain(word).isspace():
                continue
        for span in word:
            while cell_len(span.text) > room:
                head = chop_cells(span.text, room)[0] if room > 1 else ""
                lines[-1].append(span._replace(text=head))
                lines.append([Span(" " * indent)])
                span, room = span._replace(text=span.text[len(head) :]), full
            lines[-1].append(span)
            room -= cell_len(span.text)
    return lines


def _words(line: Sequence[Span], longest: int) -> Iterator[Line]:
    """Runs of spaces, and runs of anything else, which may cross spans."""
    pieces = [
        span._replace(text=text) for span in line for text in re.findall(r" +|[^ ]+", span.text)
    ]
    for _, run in groupby(pieces, lambda piece: piece.text[0] == " "):
        word = list(run)
        yield from [word] if width_of(word) <= longest else _names(word)


def _names(word: Line) -> list[Line]:
    """Code that is too long for a line breaks after a dot or a bracket."""
    names: list[Line] = [[]]
    for span in word:
        for text in re.findall(r"[^.(]*[.(]|[^.(]+", span.text):
            names[-1].append(span._replace(text=text))
            names += [[]] if text[-1] in ".(" else []
    return list(filter(None, names))
