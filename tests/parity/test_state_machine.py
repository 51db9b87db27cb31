"""Random programs of views, writes, detaches, modes and backward passes, on both engines.

VIZGRAD_PROGRAMS=20000 runs more of them than CI does.
"""

import os
import re

import numpy as np
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule, run_state_machine_as_test

from tests.support.twins import START, Twins
from vizgrad import layout, record

VIEWS = [
    "{a}[0]", "{a}[1:]", "{a}[..., :2]", "{a}[..., 1]", "{a}[..., ::2]", "{a}[:]", "{a}[None]",
    "{a}[...]", "{a}[:, 1:]", "{a}.t()", "{a}.transpose(0, -1)", "{a}.view(-1)", "{a}.reshape(-1)",
    "{a}.flatten()", "{a}.contiguous()", "{a}.squeeze()", "{a}.unsqueeze(-1)", "{a}.diagonal()",
    "{a}.expand(2, *{a}.shape)", "{a}.as_strided((2, 2), (1, 1), 0)", "{a}.unfold(-1, 2, 1)",
    "{a}.narrow(-1, 0, 1)", "{a}.unbind()[0]", "{a}.split(2, -1)[0]", "{a}.chunk(2)[-1]",
    "next(iter({a}))", "{a}.view_as({a})", "{a}.movedim(0, -1)", "Identity.apply({a})",
]  # fmt: skip
ALIASES = [
    "{a}.detach()", "{a}.data", "{a}.clone()", "{a}.double()", "{a}.float()", "copy.deepcopy({a})",
    "torch.from_numpy({a}.detach().numpy())", "torch.nn.Parameter({a})",
    "{a}.detach().requires_grad_()",
]  # fmt: skip
RESULTS = [
    "{a} * {b}", "{a} + {b}", "{a} - {b}", "{a} * 2", "{a} + 1", "1 - {a}", "{a} / 2", "{a}.tanh()",
    "{a}.sigmoid()", "{a}.sin()", "{a}.relu()", "{a} ** 2", "{a}.sum()", "{a}.clamp(-0.9, 0.9)",
    "torch.where({a} > 0.1, {a}, {b})", "{a}[[0, 0]]", "{a}[{a} > 0.1]", "{a} @ {a}.t()",
    "torch.cat([{a}, {b}])", "{a}.masked_fill({a} > 0.1, 2.0)", "Square.apply({a})",
    "{a}.softmax(-1)", "{a}.max(-1)[0]", "{a}.abs()",
]  # fmt: skip
WRITES = [
    "{a}.mul_(2.0)", "{a}.add_(1)", "{a} /= 2.0",
    "{a}.mul_({b})", "{a}.add_({b})", "{a} -= {b}", "{a}.sin_()",
    "{a}.tanh_()", "{a}.relu_()", "{a}.zero_()", "{a}.fill_(3)", "{a}.copy_({b})", "{a}[0] = 5",
    "{a}[...] = {b}", "{a}[0] = {b}[-1]", "{a}[1:] += 1", "{a}[[0]] = 2", "{a}[[0, 1]] += 1",
    "{a}[{a} > 0.1] = 0", "{a}.clamp_(-0.9, 0.9)", "{a}.masked_fill_({a} > 0.1, 2.0)",
    "torch.add({b}, 1, out={a})", "{a}.data.mul_(2)", "{a}.detach().add_(1)",
    "{a}[..., :1] = {b}.sum()",
    "TanhInPlace.apply({a})", "F.leaky_relu_({a})", "{a}.detach().numpy()[...] *= 2",
]  # fmt: skip
RESHAPES = ["{a}.transpose_(0, -1)", "{a}.unsqueeze_(0)", "{a}.squeeze_()"]
CHANGES = [
    "{a}.detach_()", "{a}.requires_grad_()", "{a}.requires_grad = False", "{a}.retain_grad()",
    # PyTorch 2.13.0 crashes if a view's history is rebuilt in the middle of register_hook.
    "{a}.grad_fn; {a}.register_hook(lambda grad: grad if grad is None else grad * 2)",
    "{a}.grad = None",
    "{a}.grad", "{a}.data = {a}.data * 2",
]  # fmt: skip
BACKWARDS = [
    "{a}.sum().backward()", "{a}.sum().backward(retain_graph=True)",
    "({a} * {a}).sum().backward(retain_graph=True)", "{a}.sum().backward(inputs=[{b}])",
    "{a}.sum().backward(create_graph=True)",
    "torch.autograd.grad({a}.sum(), {b}, retain_graph=True)",
]  # fmt: skip
MODES = ["{}"] * 6 + ["with torch.no_grad(): {}"] * 2 + ["with torch.inference_mode(): {}"]
MODES += ["with packing: {}"]


def calls(templates):
    """One draw for the template, the mode and both operands, since draws are most of the cost."""
    choices = [mode.format(template) for mode in MODES for template in templates]
    # A known difference: this turns a tensor that has a history into an inference tensor.
    choices = [each for each in choices if "inference_mode(): {a}.data =" not in each]
    return st.tuples(st.sampled_from(choices), st.integers(0, 255))


def comparable(statement, a, b):
    """False where PyTorch's outcome is undefined, a failed assertion, or a known difference."""
    if a.is_inference() and a.requires_grad:
        return False  # Whether PyTorch tracks it depends on how each operator is written.
    if (".apply" in statement or ".data =" in statement) and a.is_inference():
        return False  # PyTorch makes something half way between a normal and an inference tensor.
    if statement in RESHAPES:
        return not a.retains_grad
    if "{b}[-1]" in statement and not b.ndim:
        return False  # PyTorch reads a size that is not there.
    if statement not in WRITES:
        return True
    shape, strides = a.shape, a.stride()
    unexpanded = tuple(size if step else 1 for size, step in zip(shape, strides, strict=True))
    if layout.may_overlap_itself(unexpanded, strides):
        return False
    if "{b}" not in statement:
        return True
    if layout.is_expanded(shape, strides):
        return not np.shares_memory(a._array, b._array) and "out=" not in statement
    if a is b:
        return True
    if "out=" in statement and shape != b.shape:
        return False
    in_order = a._storage is b._storage and "out=" not in statement
    return in_order or not np.shares_memory(a._array, b._array)


class Programs(RuleBasedStateMachine):
    def __init__(self, pytorch):
        super().__init__()
        self.twins = Twins(pytorch)

    def operands(self, number):
        names = list(self.twins.theirs.tensors())[::-1]  # The simplest choice is the newest.
        return {"a": names[number % 16 % len(names)], "b": names[number // 16 % len(names)]}

    def play(self, call):
        template, number = call
        new = f"t{len(self.twins.program)}"
        names = self.operands(number)
        a, b = (self.twins.ours.names[names[key]] for key in "ab")
        if comparable(re.sub(r"^with .*?: ", "", template), a, b):
            from_inference = "{new}" in template and a.is_inference()
            self.twins.run(template.format(new=new, **names), from_inference)

    @initialize()
    def start(self):
        self.twins.run(START)

    @rule(call=calls([f"{{new}} = {view}" for view in VIEWS]))
    def view(self, call):
        self.play(call)

    @rule(call=calls([f"{{new}} = {alias}" for alias in ALIASES + RESULTS]))
    def compute(self, call):
        self.play(call)

    @rule(call=calls(WRITES + RESHAPES))
    def write(self, call):
        self.play(call)

    @rule(call=calls(CHANGES + BACKWARDS))
    def change_or_backward(self, call):
        self.play(call)

    def teardown(self):
        names = list(self.twins.theirs.tensors())
        self.twins.compare_all()
        for name in names[-2:]:
            self.twins.run(f"{name}.sum().backward(retain_graph=True)")
        self.twins.compare_all()


def play_programs(pytorch, count):
    run_state_machine_as_test(
        lambda: Programs(pytorch), settings=settings(max_examples=count, stateful_step_count=12)
    )


def test_random_programs_behave_as_on_pytorch(pytorch):
    play_programs(pytorch, int(os.environ.get("VIZGRAD_PROGRAMS", "200")))


def test_recording_changes_nothing_about_them(pytorch):
    with record(engine="builtin", values=False):
        play_programs(pytorch, 40)
