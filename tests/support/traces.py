"""Traces of small scripts, recorded in the test's own process where the engine allows."""

import json
import warnings
from functools import cache
from pathlib import Path
from textwrap import dedent

from vizgrad.diagnose import DiagnosedTrace
from vizgrad.runner.execute import execute
from vizgrad.runner.script import Script
from vizgrad.trace import events as ev

CASES = Path(__file__).parent.parent / "cases"
EXPECTED = json.loads((CASES / "expected.json").read_text(encoding="utf-8"))


def trace_of_file(path, engine="builtin", **options):
    trace = DiagnosedTrace()
    with warnings.catch_warnings(action="ignore"):
        execute(Script(str(path), engine=engine, **options), trace.extend, capture_output=True)
    return trace


def write_script(source, folder, name="script.py"):
    path = folder / name
    path.write_text(dedent(source).lstrip("\n"), encoding="utf-8")
    return path


def trace_of(source, folder, engine="builtin", **options):
    return trace_of_file(write_script(source, folder), engine, **options)


@cache
def case_trace(name, engine="builtin"):
    return trace_of_file(CASES / f"{name}.py", engine)


def printed(trace, stream="stdout"):
    return "".join(e.text for e in trace.events if type(e) is ev.Printed and e.stream == stream)
