"""The line on which one types: Python for the console, a name to find, or the script's input."""

from __future__ import annotations

import codeop
import warnings
from dataclasses import dataclass
from typing import ClassVar, Literal

from textual.app import ComposeResult
from textual.binding import Binding, BindingType
from textual.containers import Horizontal
from textual.message import Message
from textual.widgets import Input, Label

Mode = Literal["console", "search", "input"]

_LOOKS = {
    "console": (">>> ", "Python, run where the script stands. Esc leaves."),
    "search": ("/ ", "The name of a tensor or a node. Enter finds the next; Esc leaves."),
    "input": ("input: ", "The script is waiting for a line. Esc leaves."),
}


def _is_incomplete(source: str) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            return codeop.compile_command(source) is None
    except (SyntaxError, ValueError, OverflowError):
        return False  # the console will report it


class Prompt(Horizontal):
    BINDINGS: ClassVar[list[BindingType]] = [
        Binding("up", "recall(-1)", show=False),
        Binding("down", "recall(1)", show=False),
    ]

    @dataclass
    class Entered(Message):
        mode: Mode
        text: str

    def __init__(self) -> None:
        super().__init__()
        self.mode: Mode | None = None
        self.display = False
        self._label = Label(markup=False)
        self._input = Input(compact=True, select_on_focus=False, disabled=True)
        self._history: list[str] = []
        self._recalled = 0
        self._block: list[str] = []

    def compose(self) -> ComposeResult:
        yield self._label
        yield self._input

    def open(self, mode: Mode) -> None:
        self.mode, self.display, self._block = mode, True, []
        label, self._input.placeholder = _LOOKS[mode]
        self._label.update(label)
        self._input.value, self._input.disabled = "", False
        self.screen.set_focus(self._input)

    def close(self) -> None:
        self.mode, self.display, self._input.disabled = None, False, True

    def action_recall(self, by: int) -> None:
        if self.mode == "console":
            self._recalled = max(0, min(self._recalled + by, len(self._history)))
            self._input.value = [*self._history, ""][self._recalled]
            self._input.cursor_position = len(self._input.value)

    def on_input_submitted(self, event: Input.Submitted) -> None:
        event.stop()
        if self.mode == "console":
            self._take_python(event.value)
        elif self.mode is not None:
            self.post_message(self.Entered(self.mode, event.value))

    def _take_python(self, line: str) -> None:
        """As at Python's own prompt, a block goes on until an empty line."""
        self._history += [line] if line.strip() else []
        self._recalled = len(self._history)
        self._block.append(line.rstrip() if self._block else line.strip())
        source = "\n".join(self._block)
        self._input.value = ""
        if _is_incomplete(source):
            self._label.update("... ")
            self._input.placeholder = "Indent with spaces. An empty line ends the block."
            return
        self.open("console")
        if source.strip():
            self.post_message(self.Entered("console", source.rstrip()))
