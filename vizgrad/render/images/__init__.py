"""Pictures of a trace. Importing this package is cheap: each format loads what it needs."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from vizgrad.files import replacing, why_unwritable
from vizgrad.render.images.options import (
    DIRECTIONS,
    FOLDS,
    THEMES,
    VIEWS,
    Options,
    RenderError,
    add_arguments,
    options_from,
)

if TYPE_CHECKING:
    from vizgrad.diagnose import DiagnosedTrace

__all__ = [
    "DIRECTIONS",
    "FOLDS",
    "SUFFIXES",
    "THEMES",
    "VIEWS",
    "Options",
    "RenderError",
    "add_arguments",
    "check_output",
    "options_from",
    "render",
]

SUFFIXES = (".svg", ".png", ".pdf", ".gif", ".html", ".dot", ".txt")


def check_output(path: str | os.PathLike[str]) -> None:
    """Refuses what could never be written, so that no script is run in vain."""
    from vizgrad.render.images import program

    path = Path(path)
    if path.suffix.lower() not in SUFFIXES:
        raise RenderError(f"cannot write {path}: its name must end in one of {' '.join(SUFFIXES)}")
    if problem := why_unwritable(path):
        raise RenderError(f"cannot write {path}: {problem}")
    if path.suffix.lower() not in (".dot", ".txt"):
        program.command()


def render(
    trace: DiagnosedTrace, path: str | os.PathLike[str], options: Options | None = None
) -> str:
    """Writes the format that the suffix names, and returns what it shows, in a few words."""
    from vizgrad.render.images.formats import encode

    path = Path(path)
    check_output(path)
    content, summary = encode(trace, path.suffix.lower(), options or Options())
    with replacing(path) as temporary:
        temporary.write_bytes(content)
    return summary
