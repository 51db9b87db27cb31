"""The members of the Variable and VariableVersion headers that PyTorch's Python does not show."""

import pickle

import numpy as np
import pytest

from vizgrad import torch
from vizgrad.core import Edge, Node, Variable, VariableVersion, make_variable, make_variable_view
from vizgrad.core.version import DISABLED
from vizgrad.ops.unsupported import Unsupported


class Triple(Node):
    def apply(self, grads, wanted):
        return [grads[0] * 3]


def leaf():
    return torch.tensor([1.0, 2.0, 3.0], requires_grad=True)


def test_a_counter_counts_and_can_be_set():
    counter = VariableVersion()
    counter.bump()
    assert counter.current_version() == 1
    counter.set_version(7)
    assert (counter.current_version(), counter.enabled()) == (7, True)
    with pytest.raises(RuntimeError, match="below 0"):
        counter.set_version(-1)


def test_a_disabled_counter_can_be_bumped_only_in_inference_mode():
    counter = VariableVersion(DISABLED)
    with torch.inference_mode():
        counter.bump()
    assert not counter.enabled()
    assert counter.unique()
    for refused in counter.bump, counter.current_version, lambda: counter.set_version(1):
        with pytest.raises(RuntimeError, match=r"(?i)inference"):
            refused()


def test_a_counter_is_unique_until_a_second_tensor_shares_it():
    x = torch.ones(2)
    answers = [x.version_counter().unique()]
    other = x.data
    answers.append(x.version_counter().unique())
    other = x.detach()
    answers.append(x.version_counter().unique())
    del other
    answers.append(x.version_counter().unique())
    assert answers == [True, True, False, True]


def test_who_shares_a_counter():
    x = leaf()
    y = x.exp()
    counter = y.version_counter()
    assert y[1:].version_counter() is counter
    assert y.detach().version_counter() is counter
    assert y.grad_fn._saved_result.version_counter() is counter
    assert y.data.version_counter() is not counter
    x.set_data(y)
    assert x.version_counter() is not counter


def test_bumping_by_hand_makes_a_saved_tensor_stale():
    y = leaf().exp()
    y.bump_version()
    assert y.current_version() == 1
    with pytest.raises(RuntimeError, match="is at version 1; expected version 0"):
        y.sum().backward()


def test_a_variable_can_be_given_another_counter():
    x, y = torch.ones(2), torch.ones(2)
    y.set_version_counter(x.version_counter())
    x.add_(1)
    assert y._version == 1


def test_the_accumulator_lives_as_long_as_a_graph_needs_it():
    x = leaf()
    assert x.try_get_grad_accumulator() is None
    y = x * 2
    accumulator = x.try_get_grad_accumulator()
    assert accumulator is x.grad_accumulator() is y.grad_fn.next_functions[0][0]
    assert x.gradient_edge() == Edge(accumulator, 0)
    del y, accumulator
    assert x.try_get_grad_accumulator() is None


def test_only_a_leaf_that_requires_grad_has_an_accumulator():
    assert torch.ones(1).grad_accumulator() is None
    assert not torch.ones(1).gradient_edge().is_valid()
    with pytest.raises(RuntimeError, match="only be called on leaf"):
        (leaf() * 2).grad_accumulator()


def test_an_edge_names_the_output_of_its_node():
    piece = leaf().unbind()[2]
    assert piece.gradient_edge() == (piece.grad_fn, 2)
    assert piece.output_nr == 2


def test_make_variable_gives_a_leaf_over_the_same_memory():
    data = torch.ones(2)
    variable = make_variable(data, True)
    data.add_(1)
    assert isinstance(variable, Variable)
    assert (variable.tolist(), variable._version, variable.is_leaf) == ([2, 2], 0, True)
    with pytest.raises(RuntimeError, match="floating point"):
        make_variable(np.arange(3), True)


def test_backward_runs_through_a_node_made_by_hand():
    x = leaf()
    y = make_variable(x.detach() * 3, Edge(Triple([x.gradient_edge()]), 0))
    y.sum().backward()
    assert x.grad.tolist() == [3, 3, 3]


def test_set_gradient_edge_makes_an_interior_variable():
    x, y = leaf(), torch.zeros(3)
    y.set_gradient_edge(Edge(Triple([x.gradient_edge()]), 0))
    assert not y.is_leaf
    y.sum().backward()
    assert x.grad.tolist() == [3, 3, 3]


def test_rebase_history_of_a_view_rewrites_its_base():
    x = leaf()
    y = x * 1
    view = y[:2]
    view.bump_version()
    view.rebase_history(Edge(Triple([view.gradient_edge()]), 0))
    assert type(y.grad_fn).__name__ == "CopySlices"
    y.sum().backward()
    assert x.grad.tolist() == [3, 3, 1]


def test_make_variable_view_follows_its_base():
    x = leaf()
    y = x * 1
    view = make_variable_view(y, y.data[1:])
    assert view.is_view()
    assert view.base().is_same(y)
    y.mul_(2)
    view.sum().backward()
    assert x.grad.tolist() == [0, 2, 2]
    with pytest.raises(RuntimeError, match="share its storage"):
        make_variable_view(y, torch.ones(2))


def test_a_view_rebuilds_its_history_when_it_is_next_asked():
    y = leaf() * 1
    view = y[:2]
    y.mul_(2)
    assert (view.attr_version, view.grad_fn_unsafe().name()) == (0, "SliceBackward0")
    assert (view.grad_fn.name(), view.attr_version) == ("AsStridedBackward0", 1)
    view.mul_(2)
    assert (view.attr_version, view.grad_fn_unsafe().name()) == (2, "AsStridedBackward0")


def test_only_a_view_has_a_base():
    with pytest.raises(RuntimeError, match="Can't get base of non-view"):
        leaf().base()


def test_hooks_can_be_listed_removed_and_cleared():
    x = leaf()
    double, negate = (lambda grad: grad * 2), (lambda grad: -grad)
    handle = x.add_hook(double)
    x.add_hook(negate)
    assert x.hooks() == [double, negate]
    x.remove_hook(handle)
    assert torch.autograd.grad(x.sum(), x)[0].tolist() == [-1, -1, -1]
    x.clear_hooks()
    assert torch.autograd.grad(x.sum(), x)[0].tolist() == [1, 1, 1]


def test_a_variable_has_a_name_once_it_is_given_one():
    x = leaf()
    assert x.name is None
    x.set_name("weights")
    assert x.name == "weights"


def test_release_resources_drops_memory_gradient_and_history():
    x = leaf()
    y = (x * 2)[1:]
    y.release_resources()
    assert (y.numel(), y.grad_fn, y.is_view()) == (0, None, False)
    assert x.try_get_grad_accumulator() is None


def test_a_member_that_we_lack_is_named_as_unsupported():
    with pytest.raises(Unsupported, match=r"Tensor\.cholesky is not supported"):
        torch.ones(1).cholesky()
    assert not hasattr(torch.ones(1), "cholesky")
    with pytest.raises(AttributeError, match="no attribute 'shap'"):
        torch.ones(1).shap  # noqa: B018


def test_a_tensor_survives_pickling():
    x = leaf()
    x.note = "kept"
    twin = pickle.loads(pickle.dumps(x))
    assert (twin.tolist(), twin.requires_grad, twin.note) == ([1, 2, 3], True, "kept")
    assert repr(type(twin)) == "<class 'torch.Tensor'>"


def test_a_storage_names_what_it_lacks():
    with pytest.raises(torch.Unsupported, match=r"UntypedStorage\.fill_"):
        torch.ones(2).untyped_storage().fill_(0)
