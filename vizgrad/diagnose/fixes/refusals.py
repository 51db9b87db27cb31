"""Edits for autograd's other errors."""

from __future__ import annotations

import ast
import re
from collections.abc import Callable, Iterator

from vizgrad.diagnose.findings import Fix
from vizgrad.diagnose.fixes import distinct, order, writes
from vizgrad.diagnose.fixes.code import Code, called, is_variable, keyword, locate
from vizgrad.diagnose.refusals import Refusal

Proposals = Iterator[Fix | None]


def for_refusal(refusal: Refusal) -> list[Fix]:
    found = locate(refusal.state, refusal.at.site)
    propose = _BY_RULE.get(refusal.rule)
    return distinct(propose(refusal, *found)) if found and propose else []


def _new_tensor(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    yield from writes.out_of_place(r.state, r.write or r.at, r.culprit if r.write is r.at else None)


def _leaf(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    statement, torch = code.statement(node), code.imported_as("torch")
    block = code.block(statement)
    updates = [statement]
    for following in block[block.index(statement) + 1 :]:
        if ".grad" not in code.of(following):
            break
        updates.append(following)
    is_update = ".grad" in code.of(statement)
    if (
        not is_update
        and r.at.site
        and r.at.site.subject.isidentifier()
        and isinstance(statement, ast.AugAssign | ast.Expr)
    ):
        yield from _new_tensor(r, code, node)
    if torch is not None:
        edit = code.under(f"with {torch}.no_grad():", updates)
        yield code.fix("keep this write out of the graph", edit)


def _outrun_view(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    made = locate(r.state, r.culprit.made.site) if r.culprit else None
    if made is not None and made[0] is code:
        taking, statement = code.statement(made[1]), code.statement(node)
        if taking in code.block(statement):
            edits = code.move([taking], statement, after=False)
            yield code.fix("take the view after its base has a history", *edits)


def _overlap(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    statement = code.statement(node)
    source = node.args[0] if isinstance(node, ast.Call) and node.args else None
    if source is None and isinstance(statement, ast.Assign | ast.AugAssign):
        source = statement.value
    if source is not None:
        yield code.fix("read from a copy", code.call_on(source, "clone()"))


def _freed(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    if r.node is None or r.node.released is None:
        return
    if r.carried:
        yield order.detach_carried(r.state, r.carried, r.at)
    elif r.node.released.step.place == r.at.step.place:
        yield order.rebuild_in_the_loop(r.state, r.node, r.at)
    elif (first := locate(r.state, r.node.released.site)) and isinstance(first[1], ast.Call):
        source, call = first[0], first[1]
        option = keyword(call, "retain_graph")
        edit = source.with_argument(call, "retain_graph=True")
        summary = "keep the graph in the first backward, since the second needs it"
        yield source.fix(summary, source.replace(option.value, "True") if option else edit)


def _no_history(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    cut = r.culprit.cut if r.culprit else None
    found = locate(r.state, cut.at.site) if cut else None
    if cut is None or found is None:
        return
    code, cutter = found
    statement = code.statement(cutter)
    match cutter:
        case (
            ast.Call(func=ast.Attribute(value=kept, attr="detach"))
            | ast.Attribute(value=kept, attr="data")
        ):
            is_whole = not isinstance(code.parent(cutter), ast.expr)
            edit = code.replace(cutter, code.of(kept) if is_whole else code.atom(kept))
            yield code.fix("keep the history", edit)
    if (
        cut.reason == "no_grad"
        and isinstance(statement, ast.Assign)
        and code.of(statement.targets[0]) == cut.source
    ):
        edit = code.call_on(statement.value, "requires_grad_()")
        yield code.fix(f"make the new {cut.source} a leaf that requires grad", edit)


def _numpy(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    if not isinstance(node, ast.Call):
        return
    tensors = node.args
    if called(node) == "numpy" and isinstance(node.func, ast.Attribute):
        tensors = [node.func.value]
    elif named := [each for each in tensors if r.culprit and code.of(each) == r.culprit.name]:
        tensors = named
    for tensor in tensors[:2]:
        yield code.fix("detach it first", code.call_on(tensor, "detach()"))


def _inference(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    for site in reversed(r.culprit.made.stack if r.culprit else ()):
        if (found := locate(r.state, site)) is None:
            continue
        source = found[0]
        for outer in source.around(found[1]):
            modes = [item.context_expr for item in getattr(outer, "items", ())]
            for mode in (*modes, *getattr(outer, "decorator_list", ())):
                text = re.sub(r"\.inference_mode\b.*", ".no_grad()", source.of(mode))
                yield source.fix(
                    "use no_grad, whose tensors are normal", source.replace(mode, text)
                )
    if r.write is not None:
        yield from _new_tensor(r, code, node)


def _not_scalar(r: Refusal, code: Code, node: ast.AST) -> Proposals:
    match node:
        case ast.Call(func=ast.Attribute(value=result, attr="backward")) if is_variable(result):
            yield code.fix("differentiate the sum of its elements", code.call_on(result, "sum()"))


_BY_RULE: dict[str, Callable[[Refusal, Code, ast.AST], Proposals]] = {
    "leaf": _leaf,
    "outrun_view": _outrun_view,
    "view": _new_tensor,
    "expanded": _new_tensor,
    "out": _new_tensor,
    "overlap": _overlap,
    "freed": _freed,
    "no_history": _no_history,
    "numpy": _numpy,
    "inference": _inference,
    "not_scalar": _not_scalar,
}
