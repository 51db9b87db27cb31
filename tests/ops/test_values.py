"""Results worked out by hand, and derivatives checked against finite differences."""

import math

import numpy as np
import pytest


def test_a_product_with_a_zero_still_has_a_gradient(torch):
    x = torch.tensor([2.0, 0.0, 5.0], requires_grad=True)
    assert torch.autograd.grad(x.prod(), x)[0].tolist() == [0, 10, 0]
    assert torch.autograd.grad(x.cumprod(0).sum(), x)[0].tolist() == [1, 12, 0]


def test_ties_share_the_gradient_unless_an_index_is_returned(torch):
    x = torch.tensor([1.0, 3.0, 3.0], requires_grad=True)
    assert torch.autograd.grad(x.max(), x)[0].tolist() == [0, 0.5, 0.5]
    assert torch.autograd.grad(x.max(0).values, x)[0].tolist() == [0, 1, 0]


def test_values_and_indices_print_under_their_names(torch):
    assert repr(torch.tensor([1, 3, 2]).topk(2)) == (
        "torch.return_types.topk(\nvalues=tensor([3, 2]),\nindices=tensor([1, 2]))"
    )


def test_a_descending_sort_keeps_ties_in_order_and_puts_nan_first(torch):
    x = torch.tensor([1.0, 2.0, math.nan, 2.0])
    assert x.sort(descending=True, stable=True).indices.tolist() == [2, 1, 3, 0]


def test_a_position_named_twice_is_added_to_twice(torch):
    index = torch.tensor([0, 0, 2])
    assert torch.zeros(3).scatter_add(0, index, torch.ones(3)).tolist() == [2, 0, 1]
    assert torch.zeros(3).long().index_add(0, index, index + 1).tolist() == [2, 0, 3]


def test_an_empty_tensor_can_start_a_concatenation(torch):
    assert torch.cat([torch.tensor([]), torch.ones(2, 3)]).shape == (2, 3)


def test_ignored_targets_count_for_nothing(torch):
    logits = torch.zeros(2, 4, requires_grad=True)
    loss = torch.nn.functional.cross_entropy(logits, torch.tensor([1, -100]))
    loss.backward()
    assert loss.item() == pytest.approx(math.log(4))
    assert logits.grad.flatten().tolist() == pytest.approx([0.25, -0.75, 0.25, 0.25, 0, 0, 0, 0])


def test_a_target_past_the_last_class_is_named(torch):
    with pytest.raises(IndexError, match="Target 3 is out of bounds"):
        torch.nn.functional.cross_entropy(torch.zeros(1, 3), torch.tensor([3]))


def test_a_broadcast_target_is_warned_of_at_the_callers_line(torch):
    with pytest.warns(UserWarning, match="Using a target size") as caught:
        torch.nn.functional.mse_loss(torch.zeros(2), torch.zeros(2, 1))
    assert caught[0].filename == __file__


def test_convolution_slides_without_flipping_the_kernel(torch):
    signal, kernel = torch.tensor([[1.0, 2.0, 4.0]]), torch.tensor([[[-1.0, 1.0]]])
    assert torch.nn.functional.conv1d(signal, kernel, padding=1).tolist() == [[1, 1, 2, -4]]


def test_max_pooling_never_picks_the_padding(torch):
    image = torch.full((1, 2, 2), -math.inf)
    _, indices = torch.nn.functional.max_pool2d(image, 2, padding=1, return_indices=True)
    assert indices.tolist() == [[[0, 1], [2, 3]]]


@pytest.mark.parametrize("equation", ["ij,jk", "ij,kj->ki", "ii,ij->j", "...j,...j", "ij,jk,kl->"])
def test_einsum_agrees_with_numpy(torch, equation):
    arrays = np.random.default_rng(0).normal(size=(equation.count(",") + 1, 3, 3))
    result = torch.einsum(equation, *map(torch.from_numpy, arrays))
    np.testing.assert_allclose(result.numpy(), np.einsum(equation, *arrays))


def test_the_gradient_of_a_piecewise_linear_function_has_a_gradient_of_zero(torch):
    x = torch.tensor([-1.0, 2.0], requires_grad=True)
    for function in torch.relu, torch.nn.functional.leaky_relu:
        (slope,) = torch.autograd.grad(function(x).sum(), x, create_graph=True)
        assert torch.autograd.grad(slope.sum(), x)[0].tolist() == [0, 0]


DIFFERENTIABLE = {
    "conv1d": lambda f, x: f.conv1d(x[None], x.view(1, 2, 3)[..., :2], x[0, :1], padding=1),
    "avg_pool2d": lambda f, x: f.avg_pool2d(x[None] ** 2, 2, ceil_mode=True),
    "batch_norm": lambda f, x: f.batch_norm(x.t(), None, None, x[:, 0], x[:, 1], training=True),
    "layer_norm": lambda f, x: f.layer_norm(x, (3,), x[0], x[1]),
    "cross_entropy": lambda f, x: f.cross_entropy(x, x.new_tensor([2, 0]).long()),
    "mse_loss": lambda f, x: f.mse_loss(x[0], x[1]),
    "softmax": lambda f, x: f.softmax(x, 1),
    "gelu": lambda f, x: f.gelu(x, approximate="tanh"),
    "normalize": lambda f, x: f.normalize(x, p=3),
}


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_first_and_second_derivatives_agree_with_finite_differences(torch, name):
    def function(x):
        return DIFFERENTIABLE[name](torch.nn.functional, x)

    x = torch.from_numpy(np.random.default_rng(0).normal(size=(2, 3))).requires_grad_()
    assert torch.autograd.gradcheck(function, (x,))
    assert torch.autograd.gradgradcheck(function, (x,))
