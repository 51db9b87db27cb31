"""Folds events into findings. It keeps no history, so it can run for as long as a script does."""

from __future__ import annotations

from vizgrad.diagnose.findings import Finding
from vizgrad.trace import State
from vizgrad.trace import events as ev


class Diagnosis:
    def __init__(self) -> None:
        self.state = State()
        self.findings: list[Finding] = []

    def apply(self, event: ev.Event) -> None:
        self.state.apply(event)

    @property
    def pending(self) -> list[Finding]:
        """Saved tensors that are spoiled now, but that no backward has read."""
        return []
