"""Runs a lesson's script to its end, in a process of its own.

Grading takes several short runs, and starting Python costs far more than any of them. So on Linux
each is forked from a server that has already imported the engine; elsewhere each starts afresh.
"""

from __future__ import annotations

import multiprocessing
import os
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache
from multiprocessing.connection import Connection
from multiprocessing.context import ForkServerContext, SpawnContext
from pathlib import Path

import msgspec

from vizgrad.diagnose import DiagnosedTrace
from vizgrad.learn.lesson import Lesson
from vizgrad.runner.script import RunError, Script
from vizgrad.trace import events as ev

MAX_SECONDS = 20.0
MAX_EVENTS = 50_000
_SEED = 1234  # so that a lesson which forgets to seed can still be graded


@dataclass(frozen=True)
class Recording:
    trace: DiagnosedTrace
    variables: dict[str, int]  # the trace's id for each global variable, as the script ended


Recorder = Callable[[Script], Recording]


class _Report(msgspec.Struct):
    events: list[ev.Event] = []
    values: dict[int, bytes] = {}
    variables: dict[str, int] = {}
    failure: str = ""

    def recording(self) -> Recording:
        if self.failure:
            raise RunError(self.failure)
        trace = DiagnosedTrace()
        trace.extend(self.events, self.values)
        return Recording(trace, self.variables)


def _has_gpu() -> bool:
    from vizgrad.core import backend

    return backend.device_count() > 0 and not backend.simulating()


def script_for(lesson: Lesson, file: Path, source: str) -> Script:
    path = os.path.abspath(file)
    return Script(
        path,
        engine=lesson.plan.engine,
        simulate_gpu=lesson.plan.gpu and not _has_gpu(),
        gpu_values=True,
        replacements={path: source or "\n"},
        seed=_SEED,
    )


def _run(script: Script, when_too_long: Callable[[], None]) -> _Report:
    from vizgrad.runner.execute import Run

    def keep(events: list[ev.Event], values: dict[int, bytes]) -> None:
        report.events += events
        report.values |= values
        if len(report.events) > MAX_EVENTS:
            when_too_long()

    report = _Report()
    with Run(script, keep, capture_output=True) as run:
        run.main()
        for name, value in vars(run.module).items():
            if value is not None and (known := run.journal.ids.find(value)) is not None:
                report.variables[name] = known.id
    return report


def record_here(script: Script) -> Recording:
    """With no process of its own, and so with no limits: for scripts that are known to behave."""
    return _run(script, lambda: None).recording()


def _serve(script: Script, results: Connection) -> None:
    def finish(report: _Report) -> None:
        results.send_bytes(msgspec.json.encode(report))
        os._exit(0)

    def leave_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os._exit(1)

    threading.Thread(target=leave_with_parent, daemon=True).start()
    nowhere = os.open(os.devnull, os.O_RDWR)
    for stream in (0, 1, 2):  # the terminal belongs to the app
        os.dup2(nowhere, stream)
    too_long = f"the script went past {MAX_EVENTS:,} events; does a loop never end?"
    try:
        finish(_run(script, lambda: finish(_Report(failure=too_long))))
    except RunError as error:
        finish(_Report(failure=str(error)))


@cache
def processes() -> ForkServerContext | SpawnContext:
    """Call it once before Textual replaces standard error, which a first process needs."""
    if sys.platform != "linux":
        context: ForkServerContext | SpawnContext = multiprocessing.get_context("spawn")
    else:
        context = multiprocessing.get_context("forkserver")
        engine = ["vizgrad.runner.execute", "vizgrad.capture.builtin", "vizgrad.torch"]
        context.set_forkserver_preload([__name__, "vizgrad.cli", "numpy.random", *engine])
    if sys.platform != "win32":
        from multiprocessing import resource_tracker

        resource_tracker.ensure_running()
    return context


def record(script: Script, seconds: float = MAX_SECONDS) -> Recording:
    """Raises RunError if the script crashes or goes past a limit."""
    results, sending = processes().Pipe(duplex=False)
    process = processes().Process(target=_serve, args=(script, sending), daemon=True)
    with results:
        with sending:
            process.start()
        try:
            if not results.poll(seconds):
                raise RunError(f"the script was still running after {seconds:g} seconds")
            return msgspec.json.decode(results.recv_bytes(), type=_Report).recording()
        except EOFError:
            raise RunError("the script's process ended suddenly") from None
        finally:
            process.kill()
            process.join()
