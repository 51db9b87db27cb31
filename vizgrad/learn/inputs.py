"""Gives a script other inputs, so that numbers written in by hand stop being right."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Mapping
from typing import Any


class NoSuchInput(Exception):
    def __init__(self, name: str) -> None:
        super().__init__(f"no line assigns a number or a list of numbers to `{name}`")
        self.name = name


def is_numeric(value: Any) -> bool:
    if isinstance(value, list | tuple):
        return all(map(is_numeric, value))
    return type(value) in (int, float)


def _literals(node: ast.AST) -> Iterator[ast.expr]:
    """Numbers and lists of them, from left to right."""
    try:
        if isinstance(node, ast.expr) and is_numeric(ast.literal_eval(node)):
            yield node
            return
    except (ValueError, TypeError):
        pass
    for child in ast.iter_child_nodes(node):
        yield from _literals(child)


def _input(tree: ast.Module, name: str) -> ast.expr:
    assignments = (n for n in ast.walk(tree) if isinstance(n, ast.Assign | ast.AnnAssign))
    for node in sorted(assignments, key=lambda node: node.lineno):
        targets = node.targets if isinstance(node, ast.Assign) else [node.target]
        if node.value is not None and name in map(ast.unparse, targets):
            for literal in _literals(node.value):
                return literal
    raise NoSuchInput(name)


def with_inputs(source: str, inputs: Mapping[str, Any]) -> str:
    """For each name, replaces the first number or list of numbers that is assigned to it."""
    for name, value in inputs.items():
        old = _input(ast.parse(source), name)
        first, last = old.lineno, old.end_lineno or old.lineno
        lines = source.encode().split(b"\n")  # columns are counted in bytes
        new = f"({value!r}{chr(10) * (last - first)})".encode()
        lines[first - 1 : last] = [
            lines[first - 1][: old.col_offset] + new + lines[last - 1][old.end_col_offset :]
        ]
        source = b"\n".join(lines).decode()
    return source
