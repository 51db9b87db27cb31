"""A lesson is a folder with lesson.toml, start.py and solution.py. This reads them."""

from __future__ import annotations

import re
import tomllib
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from dataclasses import dataclass
from io import BytesIO
from pathlib import Path
from tokenize import detect_encoding
from typing import Annotated, Any, Literal, get_args

import msgspec
from msgspec import Meta, Struct
from msgspec.structs import fields

from vizgrad.runner.script import RunError

FORMAT = 1
MAX_FILE_BYTES = 2**18

Text = Annotated[str, Meta(pattern=r"\S")]
PaneName = Literal["graph", "memory", "backward", "inspector", "generators", "findings", "output"]


class LessonError(RunError):
    """A mistake in a lesson, named by its file and its field."""

    def __init__(self, file: Path, field: str, problem: str) -> None:
        super().__init__(": ".join(filter(None, [str(file), field, problem])))


class _Table(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    pass


class Question(_Table, frozen=True, kw_only=True):
    line: Annotated[int, Meta(ge=1)]
    visit: Annotated[int, Meta(ge=1)] = 1  # which time that the line runs
    ask: Text
    answer: Text  # a query, so that the answer cannot drift from the engine
    choices: Annotated[dict[str, Text], Meta(max_length=9)] = {}  # labels; with none, it is typed
    wrong: dict[str, Text] = {}  # the explanation of each likely wrong answer
    hint: str = ""
    why: Text
    pane: PaneName
    stop_at: str = ""  # a node of backward to show, and not the end of the line
    select: str = ""  # a tensor for the pane to bring forward


class Task(_Table, frozen=True, kw_only=True):
    goal: Text
    checks: Annotated[list[Text], Meta(min_length=1)]  # queries that must agree with the solution
    vary: Annotated[dict[str, Any], Meta(min_length=1)]  # other inputs, for grading a second time
    hints: Annotated[list[Text], Meta(min_length=1)]
    recap: Text
    pane: PaneName = "graph"


class Plan(_Table, frozen=True, kw_only=True):
    """The contents of lesson.toml."""

    format: int
    title: Text
    chapter: str = ""
    engine: Literal["builtin", "kaldi"] = "builtin"
    gpu: bool = False  # simulated, where there is none
    intro: Text
    questions: Annotated[list[Question], Meta(min_length=1)]
    task: Task


@dataclass(frozen=True)
class Lesson:
    folder: Path
    plan: Plan
    start: str
    solution: str

    @property
    def name(self) -> str:
        return self.folder.name

    @property
    def key(self) -> str:
        """The name without its number, so that progress outlasts a renumbering."""
        return re.sub(r"^\d+_(?=\w)", "", self.name)

    def mistake(self, field: str, problem: str) -> LessonError:
        return LessonError(self.folder / "lesson.toml", field, problem)


def declared_encoding(content: bytes) -> str:
    return detect_encoding(BytesIO(content).readline)[0]


def read_text(path: Path) -> str:
    """Whatever its line endings and byte order mark, as Python would read a script."""
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise LessonError(path, "", f"it is over the limit of {MAX_FILE_BYTES // 1024} KiB")
        if not path.is_file():
            raise LessonError(path, "", "it is not a file")
        content = path.read_bytes()
        is_wide = content.startswith((BOM_UTF16_LE, BOM_UTF16_BE))  # as Notepad can save it
        return path.read_text("utf-16" if is_wide else declared_encoding(content))
    except OSError as error:
        raise LessonError(path, "", error.strerror or "cannot be read") from None
    except (SyntaxError, ValueError, LookupError):
        raise LessonError(path, "", "it is not text in UTF-8; save it in that encoding") from None


def _in_plain_words(field: str, problem: str) -> str:
    """msgspec's complaint, with what would have been right."""
    tables: dict[str, type[_Table]] = {"task": Task, "questions": Question}
    table = tables.get(re.split(r"\W", field)[0], Plan)
    kinds = {each.name: each.type for each in fields(table)}
    if unknown := re.search(r"unknown field (`.*`)", problem):
        return f"there is no field {unknown[1]}; these are: {', '.join(kinds)}"
    if missing := re.search(r"missing required field (`.*`)", problem):
        return f"the field {missing[1]} is missing"
    if invalid := re.search(r"Invalid enum value (.*)", problem):
        allowed = get_args(kinds[field.rpartition(".")[2]])
        return f"it must be one of {', '.join(allowed)}, not {invalid[1]}"
    return "it is empty" if "matching regex" in problem else problem


def _read_plan(path: Path) -> Plan:
    try:
        table = tomllib.loads(read_text(path))
        version = table.get("format", FORMAT)
        if version != FORMAT:
            problem = f"this vizgrad reads format {FORMAT}, not {version!r}; try upgrading it"
            raise LessonError(path, "format", problem)
        return msgspec.convert(table, Plan)
    except msgspec.ValidationError as error:
        problem, _, field = str(error).partition(" - at `$.")
        field = field.rstrip("`")
        raise LessonError(path, field, _in_plain_words(field, problem)) from None
    except (ValueError, RecursionError) as error:
        raise LessonError(path, "", f"it is not valid TOML: {error}") from None


def load_lesson(folder: Path) -> Lesson:
    plan = _read_plan(folder / "lesson.toml")
    if plan.gpu and plan.engine == "kaldi":
        raise LessonError(folder / "lesson.toml", "gpu", "the Kaldi engine runs on the CPU only")
    return Lesson(folder, plan, read_text(folder / "start.py"), read_text(folder / "solution.py"))


def lesson_folders(course: Path) -> list[Path]:
    """In the order of their numbers. One lesson's own folder is a course of one."""
    if not course.is_dir():
        raise RunError(f"there is no folder {course}")
    if (course / "lesson.toml").exists():
        return [course.resolve()]
    found = [
        folder
        for folder in course.iterdir()
        if folder.is_dir() and (re.match(r"\d+_", folder.name) or (folder / "lesson.toml").exists())
    ]
    if not found:
        raise RunError(f"{course} has no lessons: each is a folder such as 01_name/lesson.toml")
    return sorted(found, key=lambda f: (int(re.split(r"\D", "0" + f.name)[0]), f.name))


def load_course(course: Path) -> list[Lesson]:
    lessons = [load_lesson(folder) for folder in lesson_folders(course)]
    seen: dict[str, Lesson] = {}
    for lesson in lessons:
        if (other := seen.setdefault(lesson.key.lower(), lesson)) is not lesson:
            problem = f"{other.name} has the same name, so the two would share their progress"
            raise LessonError(lesson.folder, "", problem)
    return lessons


def bundled_course() -> Path:
    """Inside the package in a wheel, and beside it in a checkout."""
    package = Path(__file__).parent.parent
    return package / "lessons" if (package / "lessons").is_dir() else package.parent / "lessons"
