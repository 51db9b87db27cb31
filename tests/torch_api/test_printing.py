import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

import vizgrad.torch
from tests.support.both_engines import assert_same, cases

SHAPES = arrays.array_shapes(min_dims=0, max_dims=3, min_side=0, max_side=9)
ORDINARY = st.floats(-300, 300, width=16) | st.integers(-20, 20).map(float)
VALUES = st.one_of(
    arrays.arrays(st.sampled_from(["?", "u1", "i4", "i8", "f2", "f4", "f8"]), SHAPES),
    arrays.arrays(st.sampled_from(["f4", "f8"]), SHAPES, elements=ORDINARY),
)
OPTIONS = st.fixed_dictionaries(
    {},
    optional={
        "precision": st.integers(0, 8),
        "threshold": st.integers(0, 30),
        "edgeitems": st.integers(1, 3),
        "linewidth": st.integers(10, 120),
        "sci_mode": st.booleans(),
    },
)


@settings(max_examples=250)
@given(VALUES, OPTIONS, st.booleans())
def test_any_tensor_prints_as_in_pytorch(pytorch, values, options, requires_grad):
    def printed(torch):
        torch.set_printoptions(**options)
        try:
            tracked = requires_grad and values.dtype.kind == "f"
            return repr(torch.tensor(np.array(values), requires_grad=tracked))
        finally:
            torch.set_printoptions(profile="default")

    assert printed(vizgrad.torch) == printed(pytorch)


@pytest.mark.parametrize(
    "source",
    cases("""
    torch.arange(2000.0).reshape(2, 10, 100) / 7
    torch.arange(1001)
    torch.tensor([float("nan"), -float("inf"), 0.0, -0.0, 2.0])
    torch.ones(11, requires_grad=True).exp()
    torch.ones(3, requires_grad=True).exp().__setitem__(0, 1) or torch.ones(2).bool()
    (lambda y: (y[:1].zero_(), y))(torch.ones(3, requires_grad=True).exp())
    (lambda y: (y.unbind()[0], y.mul_(2)))(torch.ones(3, requires_grad=True).exp())
    nn.Parameter(torch.ones(2, 2)), nn.Parameter(torch.ones(1), requires_grad=False)
    """),
)
def test_summaries_and_history_print_as_in_pytorch(pytorch, source):
    assert_same(pytorch, f"repr(({source}))")


def test_a_result_names_its_node(torch):
    assert str(torch.ones(2, requires_grad=True) / 8) == (
        "tensor([0.1250, 0.1250], grad_fn=<DivBackward0>)"
    )
