import os
import shutil
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from tests.support.lessons import FORMATS, damaged
from vizgrad.learn import turns
from vizgrad.learn.lesson import LessonError, load_lesson
from vizgrad.learn.progress import Notebook

STORED = (FORMATS / "progress-1" / "progress.json").read_bytes()


def holding(lesson, content):
    notebook = Notebook(lesson)
    shutil.rmtree(notebook.folder, ignore_errors=True)
    notebook.folder.mkdir(parents=True)
    (notebook.folder / "progress.json").write_bytes(content)
    return notebook


def contents(notebook, pattern):
    return [file.read_bytes() for file in sorted(notebook.folder.glob(pattern))]


def test_progress_in_format_1_is_read_and_written_the_same(lesson):
    notebook = holding(lesson, STORED)
    progress = notebook.progress
    assert (list(progress.predictions.values()), progress.hints) == ([True, False], 2)
    assert progress.done
    notebook.note()
    assert contents(notebook, "progress.json") == [STORED.replace(b"\r\n", b"\n")]


def test_progress_saved_by_another_editor_is_read(lesson):
    notebook = holding(lesson, b"\xef\xbb\xbf" + STORED.replace(b"\n", b"\r\n"))
    assert notebook.progress.done
    assert not notebook.notices


def test_the_first_prediction_is_the_one_that_counts(lesson):
    Notebook(lesson).note(predictions=[("a", False)])
    Notebook(lesson).note(predictions=[("a", True), ("b", True)])
    assert Notebook(lesson).progress.predictions == {"a": False, "b": True}


def test_two_windows_add_to_each_other(lesson):
    one, other = Notebook(lesson), Notebook(lesson)
    one.note(predictions=[("a", True)], hints=2)
    other.note(predictions=[("b", False)], hints=1, done=True)
    one.note()
    progress = Notebook(lesson).progress
    assert (set(progress.predictions), progress.hints, progress.done) == ({"a", "b"}, 2, True)


def test_windows_that_write_at_the_same_instant_lose_nothing(lesson, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_SECONDS", 60)

    def window(name):
        notebook = Notebook(lesson)
        for number in range(10):
            notebook.note(predictions=[(f"{name}{number}", True)])
        notebook.write_exercise(name)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(window, "abcd"))
    assert len(Notebook(lesson).progress.predictions) == 40
    assert sorted(contents(Notebook(lesson), "exercise*.py")) == [b"a", b"b", b"c", b"d"]


def test_a_window_that_never_ends_its_turn_does_not_stop_another(lesson, monkeypatch):
    monkeypatch.setattr(turns, "PATIENCE_SECONDS", 0.02)
    with turns.turn_in(Notebook(lesson).folder):
        Notebook(lesson).note(done=True)
    assert Notebook(lesson).progress.done


def test_edits_in_two_windows_are_both_kept(lesson):
    one, other = Notebook(lesson), Notebook(lesson)
    assert one.read_exercise() == other.read_exercise() == lesson.start
    one.write_exercise("one")
    other.write_exercise("other")
    assert contents(one, "exercise*.py") == [b"one", b"other"]
    assert "exercise.other-1.py" in other.notices[0]


def test_a_kill_in_the_middle_of_a_write_loses_nothing(lesson, monkeypatch):
    notebook = holding(lesson, STORED)
    notebook.write_exercise("mine")

    def killed(*paths):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(os, "replace", killed)
        for write in (lambda: notebook.note(hints=3), lambda: notebook.write_exercise("half")):
            with pytest.raises(KeyboardInterrupt):
                write()
    assert (Notebook(lesson).progress.hints, Notebook(lesson).read_exercise()) == (2, "mine")


def test_work_outlasts_a_new_edition_of_its_lesson(lesson, folder):
    Notebook(lesson).write_exercise("mine")
    Notebook(lesson).note(done=True)
    renumbered = load_lesson(folder.rename(folder.with_name("07_stale")))
    notebook = Notebook(replace(renumbered, start="# a new start"))
    assert (notebook.read_exercise(), notebook.progress.done) == ("mine", True)


def test_two_courses_do_not_share_progress(lesson, folder, tmp_path):
    Notebook(lesson).note(done=True)
    other = shutil.copytree(folder, tmp_path / "other" / folder.parent.name / folder.name)
    assert not Notebook(load_lesson(other)).progress.done


def test_a_newer_format_is_left_alone(lesson):
    newer = b'{"format": 2, "done": "mostly"}'
    notebook = holding(lesson, newer)
    notebook.note(done=True)
    assert notebook.progress.done
    notebook.reset()
    assert contents(notebook, "progress*") == [newer]
    assert "newer vizgrad" in notebook.notices[0]


def test_a_reset_keeps_the_script(lesson):
    notebook = holding(lesson, STORED)
    for text in ("first", "second"):
        notebook.write_exercise(text)
        notebook.reset()
    assert (notebook.read_exercise(), notebook.progress.done) == (lesson.start, False)
    assert contents(notebook, "exercise.reset-*") == [b"first", b"second"]


def test_an_unreadable_script_is_reported_and_kept(lesson):
    notebook = Notebook(lesson)
    notebook.read_exercise()
    notebook.exercise.write_bytes(b"\x80\x81")
    with pytest.raises(LessonError, match="not text"):
        notebook.read_exercise()
    notebook.write_exercise("new")
    assert contents(notebook, "exercise*") == [b"\x80\x81", b"new"]


def test_a_script_is_saved_in_the_encoding_that_it_declares(lesson):
    text = "# coding: latin-1\nname = 'é'\n"
    Notebook(lesson).write_exercise(text)
    assert Notebook(lesson).read_exercise() == text


def test_the_lesson_goes_on_when_nothing_can_be_saved(lesson, data):
    data.write_text("a file where the folder should be")
    notebook = Notebook(lesson)
    assert notebook.read_exercise() == lesson.start
    notebook.write_exercise("mine")
    notebook.note(done=True)
    assert (notebook.read_exercise(), notebook.progress.done) == ("mine", True)
    assert ["cannot be saved" in notice for notice in notebook.notices] == [True]


@settings(max_examples=200, suppress_health_check=list(HealthCheck))
@given(damaged(STORED) | st.just(b"[" * 100_000))
def test_a_damaged_file_is_kept_and_reported(lesson, content):
    notebook = holding(lesson, content)
    is_readable = bool(notebook.progress.predictions) or not notebook.notices
    notebook.note(hints=1)
    assert notebook.progress.hints >= 1
    assert is_readable or content in contents(notebook, "progress*")
    assert is_readable or str(notebook.folder) in notebook.notices[0]
