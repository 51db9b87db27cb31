"""Opens the user's editor at a line."""

from __future__ import annotations

import os
import shlex
import shutil
import subprocess
from pathlib import PurePath
from typing import Any

from textual.app import App, SuspendNotSupported


def editor_command(file: str, line: int) -> list[str]:
    fallback = "notepad" if os.name == "nt" else "nano" if shutil.which("nano") else "vi"
    chosen = (os.environ.get("VISUAL") or os.environ.get("EDITOR") or "").strip() or fallback
    command = [word.strip('"') for word in shlex.split(chosen, posix=os.name != "nt")]
    match PurePath(command[0]).stem:
        case "code" | "codium" | "cursor":
            return [*command, "--goto", f"{file}:{line}"]
        case "subl" | "zed" | "hx":
            return [*command, f"{file}:{line}"]
        case "notepad":
            return [*command, file]
    return [*command, f"+{line}", file]


def edit(app: App[Any], file: str, line: int) -> None:
    """Lends the terminal to the editor until that exits."""
    try:
        program, *arguments = editor_command(file, line)
        path = shutil.which(program)
        if path is None:
            raise ValueError(f"there is no program called {program}")
        with app.suspend():
            subprocess.run([path, *arguments], check=False)
    except (ValueError, OSError, SuspendNotSupported) as error:
        text = f"Could not open an editor: {error}. Set $EDITOR, or save the file from any editor."
        app.notify(text, severity="error", markup=False)
