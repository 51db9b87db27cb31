"""The text of each derivative formula, read from its declaration."""

from __future__ import annotations

import ast
import inspect
from functools import cache
from pathlib import Path

from vizgrad.ops.declaration import Formula


@cache
def _functions(filename: str) -> list[ast.Lambda | ast.FunctionDef]:
    tree = ast.parse(Path(filename).read_bytes())
    return [node for node in ast.walk(tree) if isinstance(node, ast.Lambda | ast.FunctionDef)]


def text_of(formula: Formula) -> str:
    """A formula's one expression, or a call of it by name if it has several statements."""
    code = formula.__code__
    spans = set(code.co_positions())
    for function in _functions(code.co_filename):
        if isinstance(function, ast.Lambda):
            # Two lambdas may share a line; each one's instructions lie within its own body.
            body = function.body
            start, end = (body.lineno, body.col_offset), (body.end_lineno, body.end_col_offset)
            if code.co_name == "<lambda>" and any(
                None not in (line, column) and start <= (line, column) < end
                for line, _, column, last in spans
                if last
            ):
                return ast.unparse(body)
        elif (function.name, function.lineno) == (code.co_name, code.co_firstlineno):
            match function.body[bool(ast.get_docstring(function)) :]:
                case [ast.Return(value=ast.expr() as value)]:
                    return ast.unparse(value)
    return f"{code.co_name.lstrip('_')}({', '.join(inspect.signature(formula).parameters)})"
