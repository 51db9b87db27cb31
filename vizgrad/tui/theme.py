"""The light and dark themes, and the style that each role of a drawing has in them."""

from __future__ import annotations

import os
from functools import cache
from typing import Any

from rich.style import Style
from textual.app import App
from textual.theme import Theme

# Each role's style in the dark theme, and in the light one.
_ROLES = {
    "dim": ("#9099ab", "#606a7b"),
    "faint": ("#5d6577", "#9aa2b0"),
    "lane": ("#6b7489", "#8790a1"),
    "bold": ("bold", "bold"),
    "new": ("#82aaff", "#1f5fd0"),
    "running": ("#82aaff", "#1f5fd0"),
    "ready": ("#82aaff", "#1f5fd0"),
    "key": ("bold #82aaff", "bold #1f5fd0"),
    "done": ("#8fcf8a", "#26792f"),
    "pending": ("#ffbf57", "#a85c00"),
    "written": ("#ffbf57", "#a85c00"),
    "found": ("#ff7b86", "#c4202f"),
    "keyword": ("#b9a5f0", "#7443c4"),
    "literal": ("#9fc9b4", "#2b6e57"),
    "lit": ("reverse bold", "reverse bold"),
    "chosen": ("on #2b3245", "on #e1e8f5"),
    "expression": ("bold underline", "bold underline"),
    # These keep clear of amber and red, which mean trouble.
    "storage0": ("#62d0c8", "#00777a"),
    "storage1": ("#c9a2ff", "#7d3fc9"),
    "storage2": ("#a6d677", "#45760f"),
    "storage3": ("#6ec3f5", "#0a6aa8"),
    "storage4": ("#f0a3d8", "#ad2f88"),
}

DARK = Theme(
    "vizgrad-dark",
    primary="#82aaff",
    accent="#82aaff",
    warning="#ffbf57",
    error="#ff7b86",
    success="#8fcf8a",
    foreground="#d8dde8",
    background="#171a22",
    surface="#1e222d",
    panel="#2b3245",
)
LIGHT = Theme(
    "vizgrad-light",
    primary="#1f5fd0",
    accent="#1f5fd0",
    warning="#a85c00",
    error="#c4202f",
    success="#26792f",
    foreground="#232833",
    background="#fbfbfc",
    surface="#f0f2f6",
    panel="#e1e8f5",
    dark=False,
)


def install_themes(app: App[Any]) -> None:
    app.register_theme(DARK)
    app.register_theme(LIGHT)
    app.theme = LIGHT.name if os.environ.get("VIZGRAD_THEME") == "light" else DARK.name


def toggle_theme(app: App[Any]) -> None:
    app.theme = LIGHT.name if app.current_theme.dark else DARK.name


@cache
def style_of(roles: str, dark: bool, base: Style) -> Style:
    return Style.chain(base, *(Style.parse(_ROLES[role][not dark]) for role in roles.split()))
