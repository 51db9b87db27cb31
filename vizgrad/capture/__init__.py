"""Turns what an engine does into trace events, without changing what the program does."""

from typing import Protocol

from vizgrad.trace.events import Header


class CaptureError(RuntimeError):
    """The engine cannot be watched."""


class Recorder(Protocol):
    """Listens to one engine and writes to a journal."""

    def start(self) -> None: ...

    def stop(self) -> None: ...

    def header(self, script: str) -> Header: ...
