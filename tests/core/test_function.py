import pytest


def leaf(torch):
    return torch.tensor([1.0, 2.0, 3.0], dtype=torch.float64, requires_grad=True)


def function(torch, forward, backward=lambda ctx, *grads: grads, **more):
    members = {"forward": forward, "backward": backward, **more}
    members = {name: staticmethod(member) for name, member in members.items()}
    return type("Custom", (torch.autograd.Function,), members).apply


def cube(torch, factor=3):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**3

    return function(torch, forward, lambda ctx, grad: grad * factor * ctx.saved_tensors[0] ** 2)


def test_a_function_is_one_node_with_higher_derivatives(torch):
    x = leaf(torch)
    assert "grad_fn=<CustomBackward>" in repr(cube(torch)(x))
    assert torch.autograd.gradcheck(cube(torch), x)
    assert torch.autograd.gradgradcheck(cube(torch), x)


def test_gradcheck_catches_a_wrong_derivative(torch):
    wrong = cube(torch, factor=2)
    assert not torch.autograd.gradcheck(wrong, leaf(torch), raise_exception=False)
    with pytest.raises(
        RuntimeError, match="Jacobian mismatch for output 0 with respect to input 0"
    ):
        torch.autograd.gradcheck(wrong, leaf(torch))
    assert not torch.autograd.gradcheck(torch.Tensor.detach, leaf(torch), raise_exception=False)


def test_gradgradcheck_catches_a_backward_that_cuts_the_graph(torch):
    def forward(ctx, x):
        ctx.save_for_backward(x)
        return x**2

    square = function(torch, forward, lambda ctx, grad: grad * 2 * ctx.saved_tensors[0].detach())
    assert torch.autograd.gradcheck(square, leaf(torch))
    assert not torch.autograd.gradgradcheck(square, leaf(torch), raise_exception=False)


def test_a_saved_output_is_checked_and_freed(torch):
    def forward(ctx, x):
        result = x.exp()
        ctx.save_for_backward(None, result)
        return result

    exp = function(torch, forward, lambda ctx, grad: grad * ctx.saved_tensors[1])
    y = exp(leaf(torch))
    assert y.grad_fn.saved_tensors[1].grad_fn is y.grad_fn
    y.sum().backward()
    with pytest.raises(RuntimeError, match="a second time"):
        y.sum().backward()
    y = exp(leaf(torch)).add_(1)
    with pytest.raises(RuntimeError, match="which is output 0 of Custom, is at version 1"):
        y.sum().backward()


def test_setup_context_sees_inputs_with_their_defaults(torch):
    def setup_context(ctx, inputs, output):
        ctx.factor = inputs[1]

    scale = function(
        torch,
        lambda x, factor=5: x * factor,
        lambda ctx, grad: (grad * ctx.factor, None),
        setup_context=setup_context,
    )
    x = leaf(torch)
    (scale(x) + scale(x, factor=2)).sum().backward()
    assert x.grad.tolist() == [7, 7, 7]


def doubling_in_place(torch):
    def forward(ctx, x):
        ctx.mark_dirty(x)
        return x.mul_(2)

    return function(torch, forward, lambda ctx, grad: grad * 2)


def test_a_dirty_view_rewrites_its_base(torch):
    x = leaf(torch)
    y = x * 1
    view = y[:2]
    assert doubling_in_place(torch)(view) is view
    assert (y._version, type(y.grad_fn).__name__) == (2, "CopySlices")
    y.sum().backward()
    assert x.grad.tolist() == [2, 2, 1]


def test_a_dirty_leaf_is_refused(torch):
    with pytest.raises(RuntimeError, match="a leaf Variable that requires grad has been used"):
        doubling_in_place(torch)(leaf(torch))


def test_a_dirty_input_must_be_returned(torch):
    with pytest.raises(RuntimeError, match="were not returned as output"):
        function(torch, lambda ctx, x: ctx.mark_dirty(x) or x * 2)(leaf(torch) * 1)


def test_an_input_returned_as_it_is_becomes_a_view_that_cannot_be_written(torch):
    x = leaf(torch) * 1
    y = function(torch, lambda ctx, x: x)(x)
    assert y._base is x
    with pytest.raises(RuntimeError, match=r"Output 0 of Custom is a view.*inside a custom Func"):
        y.mul_(2)


@pytest.mark.parametrize(("materialize", "unused"), [(True, [0, 0, 0]), (False, None)])
def test_outputs_that_no_gradient_reaches(torch, materialize, unused):
    seen = []

    def forward(ctx, x, label):
        ctx.set_materialize_grads(materialize)
        constant = x * 0
        ctx.mark_non_differentiable(constant)
        seen.append(ctx.needs_input_grad)
        return x * 1, x * 2, constant, label

    def backward(ctx, first, second, constant, label):
        seen.extend([None if second is None else second.tolist(), label])
        return first, None

    first, second, constant, label = function(torch, forward, backward)(leaf(torch), "text")
    assert (second.output_nr, constant.requires_grad, label) == (1, False, "text")
    first.sum().backward()
    assert seen == [(True, False), unused, None]


@pytest.mark.parametrize(
    ("backward", "message"),
    [
        (lambda ctx, g: g, r"incorrect number of gradients \(expected 2, got 1\)"),
        (lambda ctx, g: (g, g), "different than None at position 2"),
        (lambda ctx, g: (g[:2], None), r"got \[2\] but expected shape compatible with \[3\]"),
    ],
)
def test_what_backward_returns_is_checked(torch, backward, message):
    y = function(torch, lambda ctx, x, n: x * n, backward)(leaf(torch), 2)
    with pytest.raises(RuntimeError, match=message):
        y.sum().backward()


def test_once_differentiable_refuses_a_second_derivative(torch):
    backward = torch.autograd.function.once_differentiable(lambda ctx, grad: grad * 2)
    x = leaf(torch)
    y = function(torch, lambda ctx, x: x * 2, backward)(x)
    (grad,) = torch.autograd.grad((y * y).sum(), x, create_graph=True)
    assert grad.tolist() == [8, 16, 24]
    with pytest.raises(RuntimeError, match="differentiate twice"):
        grad.sum().backward()
