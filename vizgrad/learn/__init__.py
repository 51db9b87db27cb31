"""Guided lessons: their format, how they are run and graded, and the learner's progress."""

__all__: list[str] = []
