"""Evaluates what the user types, inside the paused script."""

from __future__ import annotations

import ast
import sys
import traceback
from itertools import count
from typing import Any

from vizgrad.runner.execute import remember_source

_numbers = count(1)


def evaluate(source: str, namespace: dict[str, Any]) -> None:
    file = f"<console {next(_numbers)}>"
    remember_source(file, source + "\n")
    try:
        statements = ast.Interactive(ast.parse(source, file).body)
        code = compile(statements, file, "single", dont_inherit=True)
        # A paused script sits inside a trace function, where tracing is otherwise off.
        sys.call_tracing(exec, (code, namespace))
    except BaseException as error:
        sys.stderr.writelines(traceback.format_exception_only(error))
