import gc
import threading
import tracemalloc
import warnings
import weakref

import numpy as np
import pytest

from vizgrad import torch as builtin


def leaf(torch):
    return torch.tensor([1.0, 2.0, 3.0], requires_grad=True)


def test_writing_through_a_view_makes_a_saved_result_stale(torch):
    y = leaf(torch).exp()
    y[:1].zero_()
    with pytest.raises(RuntimeError, match="output 0 of Exp, is at version 1; expected version 0"):
        y.sum().backward()


def test_the_newest_ready_node_runs_first_and_a_leaf_at_once(torch):
    x, w, order = leaf(torch), leaf(torch), []
    first, second = x.sin(), w.cos()
    view = (x * 1)[:2]
    view.mul_(2)
    third = x.tanh()
    tensors = {"x": x, "w": w, "first": first, "second": second, "view": view, "third": third}
    for name, tensor in tensors.items():
        tensor.register_hook(lambda grad, name=name: order.append(name))
    ((first + second + third).sum() + view.sum()).backward()
    assert order == ["third", "view", "second", "w", "first", "x"]


def test_a_second_backward_fails_only_if_something_was_saved(torch):
    x = leaf(torch)
    added, doubled = (x + 1).sum(), (x * 2).sum()
    for loss in added, added, doubled:
        loss.backward()
    with pytest.raises(RuntimeError, match="through the graph a second time"):
        doubled.backward()


def test_backward_frees_what_was_saved(torch):
    y = leaf(torch) * 2
    watcher, loss = weakref.ref(y), y.sin().sum()
    del y
    loss.backward(retain_graph=True)
    assert watcher() is not None
    loss.backward()
    assert watcher() is None


@pytest.mark.parametrize(
    ("loss", "versions"),
    [
        (lambda a, b: (a * 2).sum() + (b * 2).sum(), (0, 0)),
        (lambda a, b: a.sum() + (b * 2).sum(), (1, 0)),
        (lambda a, b: ((a + b) * 2).sum(), (1, 0)),
    ],
)
def test_a_first_gradient_is_copied_if_it_is_shared_or_laid_out_otherwise(torch, loss, versions):
    a, b = leaf(torch), leaf(torch)
    loss(a, b).backward()
    assert (a.grad._version, b.grad._version) == versions
    before = b.grad.tolist()
    a.grad.zero_()
    assert b.grad.tolist() == before


def test_a_gradient_never_shares_memory_with_what_the_user_holds(torch):
    x, given, seen = leaf(torch), torch.ones(3), []
    (x + 1).backward(given)
    w = leaf(torch)
    w.register_hook(seen.append)
    (w * 2).sum().backward()
    x.grad.zero_()
    w.grad.zero_()
    assert (given.tolist(), seen[0].tolist()) == ([1, 1, 1], [2, 2, 2])


def test_accumulating_writes_to_the_same_gradient_unless_a_graph_is_built(torch):
    x = leaf(torch)
    (x * 2).sum().backward()
    grad = x.grad
    (x * 2).sum().backward()
    assert x.grad is grad
    assert grad._version == 1
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        (x * x).sum().backward(create_graph=True)
    assert x.grad is not grad
    assert x.grad.grad_fn.name() == "AddBackward0"
    x.grad = None


def test_a_third_derivative(torch):
    x = torch.tensor(2.0, requires_grad=True)
    y = x**4
    for _ in range(3):
        (y,) = torch.autograd.grad(y, x, create_graph=True)
    assert y.item() == 48


def test_grad_runs_only_the_nodes_that_lead_to_its_inputs(torch):
    x, w = leaf(torch), leaf(torch)
    spoiled = w.exp()
    loss = (x * 2).sum() + spoiled.sum()
    spoiled.zero_()
    assert torch.autograd.grad(loss, x)[0].tolist() == [2, 2, 2]
    assert x.grad is None


def test_an_edge_can_stand_for_an_input(torch):
    y = leaf(torch) * 2
    edge, loss = torch.autograd.graph.get_gradient_edge(y), (y * 5).sum()
    assert torch.autograd.grad(loss, edge)[0].tolist() == [5, 5, 5]


def test_a_hook_runs_after_accumulation(torch):
    x, seen = leaf(torch), []
    x.register_post_accumulate_grad_hook(lambda tensor: seen.append(tensor.grad.tolist()))
    for _ in range(2):
        x.sum().backward()
    assert seen == [[1, 1, 1], [2, 2, 2]]


def test_saved_tensor_hooks_replace_the_version_check(torch):
    x, packed = leaf(torch), []
    with torch.autograd.graph.saved_tensors_hooks(
        lambda tensor: packed.append(tensor.detach().clone()) or len(packed) - 1, packed.__getitem__
    ):
        y = x.exp()
    y.detach().zero_()
    y.sum().backward()
    assert torch.allclose(x.grad, x.exp())
    assert len(packed) == 1


def test_a_pack_hook_may_not_write_to_its_tensor(torch):
    y = leaf(torch) * 1
    hooks = torch.autograd.graph.saved_tensors_hooks(lambda t: t.mul_(2), lambda t: t)
    with hooks, pytest.raises(RuntimeError, match="modifying its input in place"):
        y.sin()


def test_hooks_can_be_put_on_one_saved_tensor(torch):
    x = leaf(torch)
    y = x.sin()
    y.grad_fn._raw_saved_self.register_hooks(lambda t: "gone", lambda _: torch.zeros(3))
    y.sum().backward()
    assert x.grad.tolist() == [1, 1, 1]


def test_anomaly_mode_shows_the_forward_line_and_refuses_nan(torch):
    with torch.autograd.set_detect_anomaly(True):
        loss = (leaf(torch) * 0).sqrt().mul(0).sum()
        with (
            pytest.warns(UserWarning, match=r"(?s)Error detected in SqrtBackward0.*\.sqrt\(\)"),
            pytest.raises(RuntimeError, match="'SqrtBackward0' returned nan values in its 0th"),
        ):
            loss.backward()
    assert not torch.is_anomaly_enabled()


def test_anomaly_mode_changes_the_hint(torch):
    with torch.autograd.set_detect_anomaly(True):
        y = leaf(torch).exp()
        y[:1].mul_(2)
        with pytest.warns(UserWarning), pytest.raises(RuntimeError, match="Good luck!"):
            y.sum().backward()


def test_numpy_warns_of_nothing_and_keeps_the_users_error_state(torch):
    x = torch.tensor([0.0, -1.0], requires_grad=True)
    with np.errstate(all="raise"):
        ((x * 1).log() / 0 + x.sqrt()).half().sum().backward()
        assert set(np.geterr().values()) == {"raise"}
    assert x.grad[1].isnan()


def test_threads_accumulate_into_one_leaf_and_keep_their_own_modes(torch):
    x, tracked = leaf(torch), []
    shared = (x * 1)[:2]
    shared._base.mul_(1)

    def work():
        tracked.append(torch.is_grad_enabled())
        for _ in range(50):
            ((x * 2).sum() + shared.sum()).backward(retain_graph=True)

    with torch.no_grad():
        threads = [threading.Thread(target=work) for _ in range(4)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
    assert tracked == [True] * 4
    assert x.grad.tolist() == [600, 600, 400]


@pytest.fixture
def no_collector():
    gc.disable()
    yield
    gc.enable()


@pytest.mark.parametrize("run_backward", [True, False])
def test_a_chain_of_100_000_nodes_needs_no_recursion(no_collector, run_backward):
    x = builtin.ones(1, requires_grad=True)
    y = x * 1
    first = weakref.ref(y.grad_fn)
    for _ in range(50_000):
        y = (y + 0.5).sin()
    if run_backward:
        y.backward()
        assert x.grad is not None
    del y
    assert first() is None


def test_a_training_loop_leaves_nothing_for_the_collector(no_collector):
    torch = builtin
    model = torch.nn.Sequential(torch.nn.Linear(8, 8), torch.nn.Tanh(), torch.nn.Linear(8, 2))
    optimizer = torch.optim.Adam(model.parameters())
    inputs, labels = torch.randn(4, 8), torch.tensor([0, 1, 0, 1])

    def train(steps):
        for _ in range(steps):
            optimizer.zero_grad()
            scores = model(inputs)
            scores[:, 1] *= 2
            scores[:, 0].sigmoid_()
            scores.retain_grad()
            torch.nn.functional.cross_entropy(scores, labels).backward()
            scores.exp()  # A graph that backward never frees.
            optimizer.step()
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        settled = train(20)
        gc.collect()
        grown = train(100) - settled
    finally:
        tracemalloc.stop()
    assert gc.collect() == 0
    assert grown < 50_000


def test_a_finalizer_that_runs_during_backward_may_compute(torch):
    results = []
    saved = leaf(torch) * 1.0
    loss = ((saved * saved).tanh() * 1.0).sum()
    weakref.finalize(saved, lambda: results.append(torch.cat([torch.ones(1)] * 2).tolist()))
    del saved
    loss.backward()
    assert results == [[1.0, 1.0]]


def test_an_integer_too_big_for_pytorch_is_refused(torch):
    with pytest.raises(OverflowError, match="int too big to convert"):
        leaf(torch).exp() * 10**30
    assert (leaf(torch) * 2**63).tolist() == [2.0**63, 2.0**64, 3 * 2.0**63]
