"""Writing a file so that a failure never damages the one that is there."""

from __future__ import annotations

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a path to write to, which takes the place of `path` if the block succeeds."""
    if path.exists() and not path.is_file():  # such as /dev/stdout, which must not be replaced
        yield path
        return
    path = path.resolve()
    with TemporaryDirectory(prefix=".vizgrad-", dir=path.parent) as folder:
        temporary = Path(folder, path.name)
        yield temporary
        os.replace(temporary, path)


def why_unwritable(path: Path) -> str | None:
    """Lets a command refuse a bad output path before it does any work."""
    if path.is_dir():
        return "it is a folder"
    if path.exists() and not path.is_file():
        return None
    if not path.parent.is_dir():
        return f"there is no folder {path.parent}"
    try:
        TemporaryFile(dir=path.parent).close()
    except OSError as error:
        return error.strerror
    return None
