"""What diagnosis concludes."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from vizgrad.trace import Moment
from vizgrad.trace.events import Frame

Kind = Literal["stale", "false_alarm", "silent", "modified", "refused", "pending"]
Role = Literal["saved", "write", "needed", "context"]

TITLES: dict[Kind, str] = {
    "stale": "stale saved tensor",
    "false_alarm": "false alarm",
    "silent": "silently wrong gradient",
    "modified": "modified saved tensor",
    "refused": "refused",
    "pending": "pending",
}


@dataclass(frozen=True)
class Note:
    """One line of the story, to be shown beside the user's source."""

    at: Moment
    text: str
    role: Role = "context"


@dataclass
class Fix:
    """An edit of the user's source. The user's file is never changed."""

    summary: str
    file: str
    patched_source: str
    diff: str
    changes_computation: bool = False
    verified: bool | None = None  # None until it has been tried
    outcome: str = ""  # what the rerun showed, in words
    runs_clean: bool | None = None  # whether the rerun had no findings


@dataclass
class Finding:
    kind: Kind
    headline: str
    step: int  # at which it became known
    node: str | None = None
    saved: Moment | None = None
    write: Moment | None = None
    needed: Moment | None = None
    notes: list[Note] = field(default_factory=list)  # in the order in which they happened
    explanation: list[str] = field(default_factory=list)  # paragraphs: why, and what to do
    fixes: list[Fix] = field(default_factory=list)  # the most promising first
    count: int = 1  # how often a loop repeated it
    node_id: int = 0
    saved_id: int = 0
    tensor_ids: tuple[int, ...] = ()  # from the saved tensor to the one that was written
    tensor: str | None = None  # the user's name for the tensor that it is about
    changed: int | None = None  # how many of the saved elements differ
    reached: bool = True  # false if backward failed before it came to this tensor
    library: tuple[Frame, ...] = ()  # the calls between the writing line and the write

    @property
    def title(self) -> str:
        return TITLES[self.kind]
