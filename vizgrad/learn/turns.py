"""Lets windows take turns with a lesson's files."""

from __future__ import annotations

import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PATIENCE_SECONDS = 2.0  # a window that is suspended in mid-turn must not freeze the others

if sys.platform == "win32":
    import msvcrt

    def _lock(descriptor: int) -> None:
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

else:
    import fcntl

    def _lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)


@contextmanager
def turn_in(folder: Path) -> Iterator[None]:
    """The system ends the turn of a process that is killed, so no lock is ever left behind."""
    folder.mkdir(parents=True, exist_ok=True)
    deadline = time.monotonic() + PATIENCE_SECONDS
    with (folder / ".lock").open("ab") as file:
        while time.monotonic() < deadline:
            try:
                _lock(file.fileno())
            except (BlockingIOError, PermissionError):
                time.sleep(0.005)
                continue
            except OSError:  # some network drives have no locks
                pass
            break
        yield
