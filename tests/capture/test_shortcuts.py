"""The quick paths only save time: a trace is the same without them."""

import gc
import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.support.traces import CASES, EXPECTED, trace_of_file, write_script
from vizgrad import torch
from vizgrad.capture import builtin, shortcuts
from vizgrad.capture.journal import Journal
from vizgrad.core import dispatch
from vizgrad.core import shortcuts as engine_shortcuts
from vizgrad.core.tensor import Tensor
from vizgrad.trace import events as ev

STATEMENTS = [
    "y = y * x",
    "y = torch.tanh(y * y + 0.5)",
    "y = y.exp() / z",
    "z = y + 1.0",
    "z = scaled(z)",
    "z = next(doubles)",
    "y *= 0.5",
    "part = y[1:3]",
    "part = z[2]",
    "part += 1.0",
    "part.sub_(3, alpha=2)",
    "part.retain_grad()",
    "y[:2] /= 2.0",
    "y.data.add_(1)",
    "y.detach().numpy()[0] += 1",
    "z.register_hook(lambda grad: grad * 2)",
    "for _ in range(3): z = z.sin() - y",
    "(y + z).sum().backward(retain_graph=True)",
]
PROGRAM = """
import torch
def scaled(a):
    return a * 0.5 + 1.0
def doubling():
    while True:
        yield x * 2.0 * 1.0
doubles = doubling()
x = torch.tensor([0.1, 0.2, 0.3, 0.4], requires_grad=True)
y, z = x * 1.0, x + 1.0
part = y[:1]
for round in range(4):
    {}
(y * z).sum().backward()
print(x.grad)
"""


def comparable(path):
    """The events, with serial numbers counted from the first of this run."""
    torch.manual_seed(0)  # the default generator is made on first use
    gc.disable()
    try:
        trace = trace_of_file(path)
    finally:
        gc.enable()
    first = next(event.id for event in trace.events if type(event) is ev.Place)
    return [renumbered(event, first) for event in trace.events]


SERIALS = {"id", "place", "inputs", "storage", "counter", "node", "base", "leaf", "tensor"}
SERIALS |= {"saved", "roots", "targets", "ready", "grad", "source", "tensors"}


def renumbered(event, first):
    def shift(value):
        if isinstance(value, tuple):
            return tuple(map(shift, value))
        return value - first + 1 if isinstance(value, int) and value else value

    fields = {name: getattr(event, name) for name in event.__struct_fields__}
    fields |= {name: shift(fields[name]) for name in SERIALS & fields.keys()}
    if "edges" in fields:
        fields["edges"] = [(shift(node), input_nr) for node, input_nr in fields["edges"]]
    if "ids" in fields:
        fields["ids"] = sorted(shift(fields["ids"]))
    if "library" in fields:  # the innermost frames are the paths that differ
        fields["library"] = [f for f in fields["library"] if "/core/" not in f.file]
    return type(event).__name__, fields


def assert_same_without_shortcuts(path):
    quick = comparable(path)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(shortcuts, "QuickRecorder", builtin.BuiltinRecorder)
        patch.setattr(Journal, "op_step", Journal._explore)
        patch.setattr(engine_shortcuts, "run_ready_nodes", id)  # it runs none
        patch.setattr(Tensor, "_apply_elementwise", staticmethod(dispatch.apply))
        patch.setattr(Tensor, "_apply_view", staticmethod(dispatch.apply_view))
        patch.setattr(Tensor, "_apply_inplace", staticmethod(dispatch.apply_inplace))
        plain = comparable(path)
    for position, pair in enumerate(itertools.zip_longest(quick, plain)):
        assert pair[0] == pair[1], f"event {position}: {pair}"


@settings(max_examples=60)
@given(st.lists(st.sampled_from(STATEMENTS), min_size=2, max_size=7))
def test_a_random_loop_has_the_same_trace_without_shortcuts(tmp_path_factory, statements):
    source = PROGRAM.format("\n    ".join(statements))
    assert_same_without_shortcuts(write_script(source, tmp_path_factory.mktemp("loop")))


@pytest.mark.parametrize("name", sorted(EXPECTED)[::4])
def test_a_case_has_the_same_trace_without_shortcuts(name):
    assert_same_without_shortcuts(CASES / f"{name}.py")


@pytest.mark.parametrize(
    "statement",
    [
        "y.data = torch.ones(4); part *= 3.0",
        "torch.cat([x.data, x.data], out=y.data[:0]); part = y[1:]; y = y * y",
    ],
)
def test_moving_or_growing_memory_leaves_the_same_trace_without_shortcuts(tmp_path, statement):
    assert_same_without_shortcuts(write_script(PROGRAM.format(statement), tmp_path))
