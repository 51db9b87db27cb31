"""What OpInfo's samples leave out: mistakes, warnings, companions and unusual layouts."""

import platform
import random
import warnings
from pathlib import Path

import numpy as np
import pytest

from tests.support import opinfo
from tests.support.both_engines import skip_unless_avx
from vizgrad import torch as ours

LINES = Path(__file__).with_name("operator_calls.txt").read_text().splitlines()
CALLS = [line for line in LINES if line and not line.startswith("#")]


class Names(dict):
    """The helpers that the calls use, and then the engine's own names."""

    def __init__(self, engine):
        self.engine, self.leaves, self.rng = engine, [], np.random.default_rng(0)
        super().__init__(
            F=engine.nn.functional,
            i=engine.tensor([0, 1]),
            r=lambda *shape: self.draw(shape, "float32"),
            d=lambda *shape: self.draw(shape, "float64"),
            n=lambda *shape: self.draw(shape, "int64"),
            g=self.leaf,
        )

    def draw(self, shape, dtype):
        values = self.rng.uniform(0.1, 0.9, () if shape == ((),) else shape)
        return self.engine.tensor(values.astype(dtype))

    def leaf(self, *shape):
        self.leaves.append(self.draw(shape, "float32").requires_grad_())
        return self.leaves[-1]

    def __missing__(self, name):
        return getattr(self.engine, name)


def outcome(engine, call):
    names = Names(engine)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            result = eval(call, {}, names)
            tensors = opinfo.leaves(result)
            facts = [
                tensors or result,
                opinfo.observe_nodes(lambda: result),
                opinfo.observe_saved(lambda: result),
                opinfo.observe_strides(lambda: result),
                list(opinfo.gradients(engine, result, names.leaves)),
            ]
        except TypeError:
            facts = ["TypeError"]  # PyTorch's messages list its C++ signatures.
        except Exception as error:
            facts = [(type(error).__name__, str(error))]
    return [facts, [str(each.message).split(" (Triggered")[0] for each in caught]]


@pytest.mark.parametrize("call", CALLS)
def test_a_call_comes_out_as_on_pytorch(talkative_pytorch, call):
    opinfo.compare(outcome(ours, call), outcome(talkative_pytorch, call), "float32")


def random_matmul(rng):
    def operand(matrix):
        batch = [rng.choice([1, 2, 2]) for _ in range(rng.randint(0, 2))]
        shape = rng.choice([[3], batch + matrix, batch + matrix])
        source = f"{rng.choice('gr')}(*{shape})"
        if len(shape) > 1 and rng.random() < 0.4:
            a, b = rng.sample(range(len(shape)), 2)
            source += f".transpose({a}, {b}).contiguous().transpose({a}, {b})"
        return source

    return f"{operand([rng.randint(1, 2), 3])} @ {operand([3, rng.randint(1, 2)])}"


def random_einsum(rng):
    sizes = {letter: rng.randint(1, 3) for letter in "abcD"}
    terms = [rng.choices("abcD", k=rng.randint(1, 3)) for _ in range(rng.randint(1, 3))]
    used = sorted({letter for term in terms for letter in term})
    output = "->" + "".join(rng.sample(used, rng.randint(0, len(used))))
    operands = ", ".join(f"g(*{[sizes[letter] for letter in term]})" for term in terms)
    return f"einsum('{','.join(map(''.join, terms))}{rng.choice(['', output])}', {operands})"


@pytest.mark.parametrize("draw", [random_matmul, random_einsum])
def test_a_composite_leaves_pytorchs_chain_of_nodes(pytorch, draw):
    rng = random.Random(0)
    for _ in range(200):
        call = draw(rng)
        opinfo.compare(outcome(ours, call), outcome(pytorch, call), "float32", call)


@pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="follows x86's order")
@pytest.mark.parametrize("length", [3, 5, 7, 8, 12, 40, 85])
def test_short_sums_match_to_the_last_bit(pytorch, length):
    rows = np.random.default_rng(0).normal(size=(3, length)).astype("float32")
    mine, theirs = ours.from_numpy(rows), pytorch.from_numpy(rows)
    assert mine.sum(1).tolist() == theirs.sum(1).tolist()
    assert mine.mean().item() == theirs.mean().item()


@pytest.mark.parametrize(
    "call",
    [
        "r(3, 5).add(r(3, 5), alpha=-0.1)",
        "r(3, 5).sub_(r(3, 5), alpha=0.1)",
        "r(3, 5).lerp(r(3, 5), 0.1)",
        "r(3, 5).lerp(r(3, 5), 0.9)",
        "r(3, 5) ** 3",
        "r(2, 3, 4) @ r(2, 4, 3)",
    ],
)
def test_small_arithmetic_matches_to_the_last_bit(pytorch, call):
    skip_unless_avx(pytorch)
    assert eval(call, {}, Names(ours)).tolist() == eval(call, {}, Names(pytorch)).tolist()


def test_topk_breaks_ties_as_pytorch_does(pytorch):
    skip_unless_avx(pytorch)
    rng = np.random.default_rng(0)
    for length in range(1, 60):
        rows, k = rng.integers(0, 4, (3, length)), int(rng.integers(0, length + 1))
        for largest in True, False:
            picks = [t.tensor(rows).topk(k, 1, largest)[1].tolist() for t in (ours, pytorch)]
            assert picks[0] == picks[1], (rows, k)
