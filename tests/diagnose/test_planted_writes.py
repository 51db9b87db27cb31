"""A write is planted in a random clean program, and the findings must name it."""

import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.conftest import import_pytorch
from tests.support.traces import trace_of_file, write_script
from tests.support.watching import verdicts

# The expression, its node, and what that saves. All tensors are 2 by 2 and stay positive.
OPERATIONS = [
    ("{a}.tanh()", "TanhBackward0", ["result"]),
    ("torch.sigmoid({a})", "SigmoidBackward0", ["result"]),
    ("{a}.sqrt()", "SqrtBackward0", ["result"]),
    ("{a}.softmax(1)", "SoftmaxBackward0", ["result"]),
    ("{a}.log1p()", "Log1PBackward0", ["a"]),
    ("{a}.atan()", "AtanBackward0", ["a"]),
    ("{a} * {b}", "MulBackward0", ["a", "b"]),
    ("{a} @ {b}", "MmBackward0", ["a", "b"]),
    ("{a} + {b}", "AddBackward0", []),
    ("{a}.clone().mul_(2)", "MulBackward1", []),
]
VIEWS = ["{}.transpose(0, -1)", "{}[:]", "{}[None]", "{}[..., :1]", "{}[-1:]"]
# How the alias starts, the write through it, and the verdict.
WRITES = [
    ("{}.detach()", "alias += 1", "stale"),
    ("{}", "alias.add_(1)", "stale"),
    ("{}", "alias[...] = 1000.0", "stale"),
    ("{}", "alias *= 1", "false_alarm"),
    ("{}.detach()", "alias.clamp_(min=-1)", "false_alarm"),
    ("{}.data", "alias += 1", "silent"),
    ("{}.detach()", "alias.numpy()[...] += 1", "silent"),
]


@st.composite
def programs(draw):
    """A clean program, the same with a write, and the findings that it must then have."""
    lines = ["import torch", "t0 = torch.tensor([[0.1, 0.2], [0.3, 0.4]], requires_grad=True) + 1"]
    savers = {"t0": set()}
    for index in range(1, draw(st.integers(2, 7))):
        expression, node, saves = draw(st.sampled_from(OPERATIONS))
        names = {role: draw(st.sampled_from(list(savers))) for role in "ab"}
        names["result"] = f"t{index}"
        lines.append(f"t{index} = {expression.format(**names)}")
        savers[f"t{index}"] = set()
        for role in saves:
            savers[names[role]].add((node, len(lines)))
    ending = [f"({' + '.join(savers)}).sum().backward()"]
    target = draw(st.sampled_from(list(savers)))
    start, write, verdict = draw(st.sampled_from(WRITES))
    planted = [*lines, f"alias = {start.format(target)}"]
    views = draw(st.lists(st.sampled_from(VIEWS), max_size=3))
    planted += [f"alias = {view.format('alias')}" for view in views] + [write]
    expected = {(verdict, node, len(planted), line) for node, line in savers[target]}
    return "\n".join(lines + ending), "\n".join(planted + ending), expected


@pytest.mark.parametrize("engine", ["builtin", "pytorch"])
@settings(max_examples=80)
@given(programs())
def test_the_findings_name_a_planted_write_and_every_node_that_it_spoils(engine, program):
    if engine == "pytorch":
        import_pytorch()
    clean, planted, expected = program
    with tempfile.TemporaryDirectory() as folder:
        before = trace_of_file(write_script(clean, Path(folder), "clean.py"), engine)
        after = trace_of_file(write_script(planted, Path(folder), "planted.py"), engine)
    assert (before.findings, before.diagnosis.state.error) == ([], None)
    assert set(verdicts(after)) == expected
