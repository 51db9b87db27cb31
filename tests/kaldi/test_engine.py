import numpy as np
import pytest

from tests.support.traces import case_trace, printed
from vizgrad import kaldi
from vizgrad import torch as builtin
from vizgrad.kaldi import CheckerError, NotInDesign, Variable, torch


@pytest.fixture(autouse=True)
def debug_mode_is_restored():
    yield
    kaldi.set_debug_mode(True)


def write_beside_a_saved_region(x):
    y = x.clone()
    z = y[:2] * y[:2]
    y[2:] *= 3
    return z, x


def write_through_data(x):
    z = x * x
    x.data *= 10
    return z, x


def copy_twice(x):
    return torch.zeros(4).copy_(x).copy_(x), x


def copy_twice_with_overwrite(x):
    return torch.zeros(4).copy_(x).overwrite().copy_(x), x


def scale_a_leaf(x):
    x *= 2
    return x, x


def read_a_views_gradient(x):
    return x * x, x[:2]


@pytest.mark.parametrize("debug", [True, False])
@pytest.mark.parametrize(
    ("program", "complaint", "gradient"),
    [
        (write_beside_a_saved_region, None, [2, 4, 0, 0]),
        (write_through_data, "changed", [20, 40, 60, 80]),
        (copy_twice, "invalidated", [2, 2, 2, 2]),
        (copy_twice_with_overwrite, None, [1, 1, 1, 1]),
        (scale_a_leaf, None, [2, 2, 2, 2]),
        (read_a_views_gradient, None, [2, 4]),
    ],
)
def test_the_programs_that_tell_the_designs_apart(program, complaint, gradient, debug):
    kaldi.set_debug_mode(debug)
    result, wanted = program(Variable([1.0, 2.0, 3.0, 4.0], tracked=True))
    if debug and complaint:
        with pytest.raises(CheckerError) as caught:
            result.sum().backward()
        assert caught.value.mark == complaint
    else:
        result.sum().backward()
        assert wanted.grad.tolist() == gradient


def test_a_state_history_that_pytorch_refuses_gives_its_repaired_twins_gradient():
    trace = case_trace("rnn_state_history", "kaldi")
    assert printed(trace) == printed(case_trace("fixed/rnn_state_history")) != ""
    assert trace.findings == []


def test_asking_for_a_gradient_tracks_the_base_and_allocates_nothing():
    x = torch.ones(4)
    view = x[1:]
    assert view.grad_if_present is None
    assert view.grad.base is x.grad
    assert x.tracked
    assert view.node is x.node
    assert x.grad._region.storage.memory is None


def test_backprop_frees_all_gradients_but_the_leaves():
    x = torch.ones(2, requires_grad=True)
    y = x * 2
    y.sum().backward()
    assert y.grad._region.storage.memory is None
    assert x.grad.tolist() == [2, 2]


def test_a_base_with_gaps_has_a_packed_gradient():
    x = torch.arange(12.0).view(3, 4)[1:, ::2].detach().requires_grad_()
    (x[:, 1] * 3).sum().backward()
    assert x.grad.stride() == (2, 1)
    assert x.grad.tolist() == [[0, 3], [0, 3]]


def test_a_view_that_is_uneven_once_packed_is_refused():
    x = torch.zeros(4, 4)[:, :3].detach().requires_grad_()
    with pytest.raises(RuntimeError, match="cannot be rebased"):
        x.as_strided((3,), (2,), 0).sum()


def test_only_written_memory_may_be_read():
    x = torch.empty(4)
    x[:2] = 1
    assert x[:2].sum().item() == 2
    with pytest.raises(CheckerError, match="2 of 4 elements were never written"):
        x.sum()
    kaldi.set_debug_mode(False)
    kaldi.set_debug_mode(True)
    assert x.sum().item() == 2


@pytest.mark.parametrize(
    ("use", "name"),
    [
        (lambda: torch.no_grad(), "torch.no_grad"),
        (lambda: torch.nn.Linear, "torch.nn.Linear"),
        (lambda: torch.ones(1).expand(3), "expand"),
        (lambda: torch.ones(1).register_hook, "Tensor.register_hook"),
        (lambda: torch.ones(0), "no elements"),
    ],
)
def test_what_the_design_lacks_is_refused_by_name(use, name):
    with pytest.raises(NotInDesign, match=name):
        use()


@pytest.mark.parametrize(
    "function",
    [
        lambda t, x: t.nn.functional.gelu(x @ x.T).softmax(0)[0],
        lambda t, x: x.view(3, 1, 2) @ x.view(1, 2, 3)[:, :, :2],
        lambda t, x: x[0] @ x.T,
        lambda t, x: t.cat([x, x * x]).max(0).values + x.mean(0),
        lambda t, x: x[x > 0].double() + x[[0, 0, 2], 1].sum(),
        lambda t, x: (x * 1).mul_(x).exp_(),
    ],
)
def test_operations_and_seeds_match_the_built_in_engine(function):
    found = []
    for t in (torch, builtin):
        t.manual_seed(3)
        x = t.randn(3, 2, requires_grad=True)
        function(t, x).sum().backward()
        found.append(x.grad.tolist())
    np.testing.assert_allclose(*found, rtol=1e-5, atol=1e-6)


VIEWS = [
    lambda a: a,
    lambda a: a.T,
    lambda a: a[::2],
    lambda a: a[1:3],
    lambda a: a[:, 2:],
    lambda a: a[:2, 1::2],
    lambda a: a[2:, :2].T,
    lambda a: a[:2, :2],
    lambda a: a[1],
    lambda a: a[:, 3],
    lambda a: a.diagonal(),
]
PLACES = np.arange(16).reshape(4, 4)
WRITES = [
    (lambda a, b: a.add_(b), lambda a, b: a + b),
    (lambda a, b: a.mul_(b), lambda a, b: a * b),
    (lambda a, b: a.mul_(0.5), lambda a, b: a * 0.5),
    (lambda a, b: a.tanh_(), lambda a, b: a.tanh()),
    (lambda a, b: a.copy_(b), lambda a, b: b),
    (lambda a, b: a.overwrite().copy_(b.sin()), lambda a, b: b.sin()),
    (lambda a, b: a.zero_(), lambda a, b: a * 0),
    (lambda a, b: torch.mul(a, b, out=a.overwrite()), lambda a, b: a * b),
]


def random_program(rng):
    """Each leaf's gradient after two passes here, and in a reference that never writes."""
    values = rng.normal(size=(4, 4, 4))
    leaves = [builtin.tensor(each, requires_grad=True) for each in values[:2]]
    gapped = torch.zeros(5, 8, dtype=torch.float64)[1:, ::2].copy_(torch.tensor(values[1]))
    bases = [Variable(values[0], True), Variable(gapped, True), Variable(values[2])]
    bases.append(bases[0] + 1)
    pure = [*leaves, builtin.tensor(values[2]), leaves[0] + 1]
    loss, pure_loss = bases[3].sum(), pure[3].sum()
    for _ in range(rng.integers(1, 7)):
        i, j = rng.integers(4, size=2)
        first = VIEWS[rng.integers(len(VIEWS))]
        fitting = [view for view in VIEWS if view(PLACES).shape == first(PLACES).shape]
        second = fitting[rng.integers(len(fitting))]
        write, compute = WRITES[rng.integers(len(WRITES))]
        write(first(bases[i]), second(bases[j]))
        new = compute(first(pure[i]), second(pure[j])).reshape(-1)
        places = builtin.tensor(first(PLACES).flatten())
        pure[i] = pure[i].reshape(-1).index_put([places], new).view(4, 4)
        weights = rng.normal(size=(4, 4))
        loss = loss + (bases[j] * torch.tensor(weights)).sum()
        pure_loss = pure_loss + (pure[j] * builtin.tensor(weights)).sum()
    loss.backward()
    loss.backward()
    (2 * pure_loss + 0 * sum(leaves).sum()).backward()
    return [x.grad.tolist() for x in bases[:2]], [x.grad.tolist() for x in leaves]


def test_every_gradient_returned_in_debug_mode_equals_an_out_of_place_reference():
    answered = 0
    for seed in range(600):
        try:
            ours, reference = random_program(np.random.default_rng(seed))
        except RuntimeError as error:
            assert isinstance(error, CheckerError) or "partly overlap" in str(error)
            continue
        np.testing.assert_allclose(ours, reference, atol=1e-9, err_msg=f"seed {seed}")
        answered += 1
    assert answered > 150
