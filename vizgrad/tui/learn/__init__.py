"""The course: lessons, with the app's panes beside their text."""

from __future__ import annotations

from vizgrad.learn.progress import Notebook
from vizgrad.learn.running import processes

__all__ = ["take_course"]


def take_course(notebooks: list[Notebook], chosen: int | None) -> None:
    """Opens on the table of contents, unless a lesson is chosen."""
    processes()  # it warms up while Textual loads
    from vizgrad.tui.learn.app import CourseApp

    CourseApp(notebooks, chosen).run()
