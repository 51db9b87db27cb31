"""Edits of when things happen: stepping after the last backward, and cutting carried history."""

from __future__ import annotations

import ast
from collections.abc import Iterator, Sequence

from vizgrad.diagnose.findings import Fix
from vizgrad.diagnose.fixes.code import Code, Edit, called, is_variable, keyword, locate
from vizgrad.trace import Moment, State
from vizgrad.trace.records import NodeState


def _side_by_side(
    state: State, first: Moment, second: Moment
) -> tuple[Code, ast.stmt, ast.stmt] | None:
    """The two statements of one block during which two moments fell."""
    for one, other in zip(first.stack, second.stack, strict=False):
        found, second_found = locate(state, one), locate(state, other)
        if found is None or second_found is None:
            return None
        code = found[0]
        others = [each for each in code.around(second_found[1]) if isinstance(each, ast.stmt)]
        for statement in code.around(found[1]):
            if isinstance(statement, ast.stmt) and statement not in others:
                sibling = next((each for each in others if each in code.block(statement)), None)
                if sibling is not None:
                    return code, statement, sibling
        if one != other:
            break
    return None


def _calls(statement: ast.stmt, *names: str) -> list[ast.Call]:
    calls = (node for node in ast.walk(statement) if isinstance(node, ast.Call))
    return [call for call in calls if called(call) in names]


def _names(statements: Sequence[ast.AST], context: type[ast.expr_context]) -> set[str]:
    nodes = (node for statement in statements for node in ast.walk(statement))
    return {node.id for node in nodes if isinstance(node, ast.Name) and type(node.ctx) is context}


def _brief(code: Code, statement: ast.stmt) -> str:
    text = code.of(statement)
    return text if "\n" not in text and len(text) <= 40 else f"line {statement.lineno}"


def write_after_backward(
    state: State, write: Moment, needed: Moment, *, feeds_the_step: bool
) -> Iterator[Fix | None]:
    """`feeds_the_step` says that this backward adds to the gradient that the write applies."""
    found = _side_by_side(state, write, needed)
    if found is None or found[1].lineno > found[2].lineno:
        return
    code, writer, backward = found
    block = code.block(writer)
    between = block[block.index(writer) + 1 : block.index(backward)]
    if not _names([writer], ast.Store) & _names([*between, backward], ast.Load) - _names(
        [*between, backward], ast.Store
    ):
        # Clearing the gradients belongs to the step that has just used them.
        stepper = code.of(writer).removesuffix(".step()")
        moved = [writer, *(each for each in between if code.of(each) == f"{stepper}.zero_grad()")]
        own_backward = any(_calls(each, "backward") for each in block[: block.index(writer)])
        if not own_backward:
            moved = [writer]
        edits = code.move(moved, backward, after=True)
        summary = f"move {_brief(code, writer)} after the backward that needs the old values"
        if feeds_the_step and own_backward:
            yield _with_own_inputs(code, summary, edits, writer, backward)
        if feeds_the_step:
            summary += "; the step then uses that backward's gradient too"
        yield code.fix(summary, *edits, changes_computation=feeds_the_step)
    yield _backward_first(code, writer, between, backward)


def _with_own_inputs(
    code: Code, summary: str, edits: list[Edit], writer: ast.stmt, backward: ast.stmt
) -> Fix | None:
    """With two optimizers, the second backward must not add to the first one's gradients."""
    block = code.block(backward)
    steps = [call for each in block[block.index(backward) :] for call in _calls(each, "step")]
    calls = _calls(backward, "backward")
    if not steps or len(calls) != 1 or keyword(calls[0], "inputs") or not edits:
        return None
    optimizer = code.of(steps[0].func).removesuffix(".step")
    if code.of(writer).startswith(f"{optimizer}."):
        return None
    for node in ast.walk(code.tree):
        match node:
            case ast.Assign(targets=[target], value=ast.Call(args=[owned, *_])) if (
                code.of(target) == optimizer
            ):
                listed = (
                    code.of(owned) if isinstance(owned, ast.List) else f"list({code.of(owned)})"
                )
                limit = code.with_argument(calls[0], f"inputs={listed}")
                summary += f", and keep that backward to the parameters of {optimizer}"
                return code.fix(summary, limit, *edits)
    return None


def _backward_first(
    code: Code, writer: ast.stmt, between: list[ast.stmt], backward: ast.stmt
) -> Fix | None:
    """Moves backward up, along with the statements that it cannot do without."""
    moved = [backward]
    for statement in reversed(between):
        clears = isinstance(statement, ast.Expr) and _calls(statement, "zero_grad")
        if clears or _names([statement], ast.Store) & _names(moved, ast.Load):
            moved.insert(0, statement)
        elif _calls(statement, "backward"):
            return None
    if _names([writer], ast.Store) & _names(moved, ast.Load) or _calls(writer, "backward"):
        return None
    summary = f"run {_brief(code, backward)} before the write"
    return code.fix(summary, *code.move(moved, writer, after=False))


def detach_carried(
    state: State, carried: Sequence[NodeState], needed: Moment
) -> Iterator[Fix | None]:
    """Cuts the history that variables carry from one pass of the training loop to the next."""
    loop_depths = [depth for depth, site in enumerate(needed.stack) if site.loops]
    found = locate(state, needed.stack[loop_depths[-1]]) if loop_depths else None
    if found is None:
        return
    code, call = found
    loop = next(each for each in code.around(call) if isinstance(each, ast.For | ast.While))
    cuts = dict.fromkeys(
        cut for node in carried for cut in _cuts(code, loop, node, loop_depths[-1])
    )
    if not cuts:
        return
    statement = next(each for each in code.around(call) if each in loop.body)
    assert isinstance(statement, ast.stmt)
    later = loop.body[loop.body.index(statement) :]
    last = next((each for each in reversed(later) if _calls(each, "step")), statement)
    separator = "; " if code.indentation(last) is None else f"\n{code.indentation(last)}"
    edits = [code.insert_after(last, separator.join(cuts))]
    backwards = _calls(loop, "backward")
    if len(backwards) == 1 and (retain := keyword(backwards[0], "retain_graph")):
        edits.append(code.without_argument(backwards[0], retain))
    names = ", ".join(cut.partition(" = ")[0] for cut in cuts)
    summary = f"detach {names} between iterations, so that each backward stops at its own"
    yield code.fix(summary, *edits, changes_computation=True)


def _cuts(code: Code, loop: ast.stmt, node: NodeState, depth: int) -> Iterator[str]:
    """Assignments that detach the variables which hold a node's result."""
    name, made = node.tensor_name, node.made
    if name.startswith("self.") and len(made.stack) > depth + 1:
        caller = code.at(made.stack[depth])
        if isinstance(caller, ast.Call):
            owner = code.of(caller.func)
            if len(made.stack) == depth + 2 and made.stack[-1].function != "forward":
                owner = owner.rpartition(".")[0]
            name = owner + name.removeprefix("self")
            yield f"{name} = {name}.detach()"
        return
    maker = code.at(made.stack[depth]) if depth < len(made.stack) else None
    statement = code.statement(maker) if maker else None
    if not isinstance(statement, ast.Assign | ast.AugAssign):
        return
    target = statement.target if isinstance(statement, ast.AugAssign) else statement.targets[0]
    variables = [
        code.of(each)
        for each in ast.walk(target)
        if isinstance(each, ast.expr) and is_variable(each) and not is_variable(code.parent(each))
        if isinstance(getattr(each, "ctx", None), ast.Store) or isinstance(target, ast.Subscript)
    ]
    carriers = [each for each in variables if _is_read_first(code, loop, each)] or variables[:1]
    for variable in carriers:
        if name.startswith(f"{variable}["):
            yield f"{variable} = tuple(each.detach() for each in {variable})"
        else:
            yield f"{variable} = {variable}.detach()"


def _is_read_first(code: Code, loop: ast.stmt, variable: str) -> bool:
    """Whether the loop reads a variable no later than the statement that first assigns it."""
    uses = [
        (code.statement(node).lineno, isinstance(node.ctx, ast.Store))
        for node in ast.walk(loop)
        if isinstance(node, ast.Name | ast.Attribute) and code.of(node) == variable
    ]
    return bool(uses) and not min(uses)[1]
