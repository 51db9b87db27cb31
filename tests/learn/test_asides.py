"""What the lessons' prose says in passing, which no question or task puts to the test."""

import pytest


def leaf(torch):
    return torch.tensor([0.5, 2.0], requires_grad=True)


def is_spoiled_by_a_write(torch, operation, target):
    source = leaf(torch) + 1
    result = operation(source)
    {"input": source, "result": result}[target].add_(1)
    try:
        result.sum().backward()
    except RuntimeError as error:
        assert "modified by an inplace operation" in str(error)
        return True
    return False


@pytest.mark.parametrize(
    ("kept", "operations"),
    [
        ("result", "t.exp() t.sigmoid() t.tanh() t.relu() t.softmax(0) t.reciprocal()"),
        ("input", "t.log() t.sin() t**2 torch.nn.Linear(2,2)(t)"),
        (None, "-t t+1 t*2"),
    ],
)
def test_what_operations_keep(torch, kept, operations):
    for text in operations.split():
        operation = eval(f"lambda t: {text}", {"torch": torch})
        for target in ("input", "result"):
            assert is_spoiled_by_a_write(torch, operation, target) == (target == kept), text


def test_plain_numbers_and_accumulation(torch):
    x = leaf(torch)
    h = x + 1
    h.retain_grad()
    assert type((h * 2).grad_fn.next_functions[0][0]).__name__ == "AddBackward0"
    (h**2).sum().backward()
    assert h.grad.tolist() == [3, 6]
    torch.optim.SGD([x], lr=1).zero_grad()
    assert x.grad is None


def test_retaining_a_graph_does_not_record_backward(torch):
    x = leaf(torch)
    assert not torch.autograd.grad((x**3).sum(), x, retain_graph=True)[0].requires_grad


def test_a_write_under_no_grad_bumps_and_makes_no_node(torch):
    w = leaf(torch)
    with torch.no_grad():
        w -= 1
        made_inside = w * 2
    assert (w._version, w.grad_fn, made_inside._version) == (1, None, 0)


def test_views_and_copies(torch):
    grid = torch.arange(6.0).view(2, 3)
    assert (grid.stride(), grid[:, 1].stride(), grid[:, 1].storage_offset()) == ((3, 1), (3,), 1)
    assert not any(grid[index]._is_view() for index in ([0], torch.tensor([0]), grid > 1))
    with pytest.raises(RuntimeError, match="view size is not compatible"):
        grid.t().view(6)


def test_which_views_are_restricted(torch):
    class Same(torch.autograd.Function):
        forward = staticmethod(lambda ctx, t: t)

    y = leaf(torch) + 1
    with torch.no_grad():
        unrecorded = y[:1]
    for view in (
        y.chunk(2)[0],
        y.split(1)[0],
        y.unbind()[0],
        next(iter(y)),
        unrecorded,
        Same.apply(y),
    ):
        with pytest.raises(RuntimeError, match="is being modified inplace"):
            view.mul_(2)
    y[1:].mul_(2)
    assert type(y.grad_fn).__name__ == "CopySlices"


def test_detach_and_copy_are_checked(torch):
    y = leaf(torch).exp()
    y.detach().mul_(100)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()
    w = leaf(torch)
    before, loss = w.detach(), (w**2).sum()
    with torch.no_grad():
        w.copy_(torch.ones(2))
    assert before.tolist() == [1, 1]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_a_module_keeps_its_parameters_when_it_is_converted(torch):
    layer = torch.nn.Linear(1, 1)
    weight = layer.weight
    assert layer.to(torch.float64).weight is weight
    assert weight.is_leaf
    with pytest.raises(ValueError, match="non-leaf"):
        torch.optim.SGD([leaf(torch).to(torch.float64)], lr=1)


def test_an_inference_tensor_has_no_version_but_its_clone_has(torch):
    with torch.inference_mode():
        features = torch.ones(2)
    with pytest.raises(RuntimeError, match="do not track version counter"):
        _ = features._version
    assert not features.clone().is_inference()


def test_options_are_borrowed_or_promoted(torch):
    x = leaf(torch).double()
    for made in (torch.ones_like(x), x.new_ones(2), torch.ones(2) + x.detach()):
        assert (made.dtype, made.requires_grad) == (torch.float64, False)


def test_kaldi_without_its_checkers_adds_a_five():
    from vizgrad import kaldi

    kaldi.set_debug_mode(False)
    try:
        x = kaldi.Variable([1.0, 2.0], tracked=True)
        buffer = x * 5
        buffer.copy_(x * x)
        buffer.sum().backward()
    finally:
        kaldi.set_debug_mode(True)
    assert x.grad.tolist() == [7, 9]
