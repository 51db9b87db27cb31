"""Which writes an operator's backward objects to, and which it reads without a word."""

import pytest

STALE = "modified by an inplace operation"


def tracked(torch, *shape):
    torch.manual_seed(0)
    return torch.rand(*shape, requires_grad=True) + 0.5


OPERATORS = {
    "sum": (lambda torch, x: x.sum(0), ""),
    "cumsum": (lambda torch, x: x.cumsum(0), ""),
    "cat": (lambda torch, x: torch.cat([x, x]), ""),
    "max along": (lambda torch, x: x.max(0).values, ""),
    "softmax": (lambda torch, x: x.softmax(0), "result"),
    "var": (lambda torch, x: x.var(0), "input"),
    "gelu": (lambda torch, x: torch.nn.functional.gelu(x), "input"),
    "gather": (lambda torch, x: x.gather(0, torch.tensor([[1, 0]])), "input"),
    "max": (lambda torch, x: x.max(), "input result"),
    "std": (lambda torch, x: x.std(0), "input result"),
    "norm": (lambda torch, x: x.norm(dim=0), "input result"),
    "prod": (lambda torch, x: x.prod(0), "input result"),
}


@pytest.mark.parametrize("written", ["input", "result"])
@pytest.mark.parametrize("name", OPERATORS)
def test_only_a_write_to_what_was_saved_fails(torch, name, written):
    operator, saved = OPERATORS[name]
    x = tracked(torch, 2, 2)
    y = operator(torch, x)
    {"input": x, "result": y}[written].add_(1)
    if written in saved:
        with pytest.raises(RuntimeError, match=STALE):
            y.sum().backward()
    else:
        y.sum().backward()


def test_a_product_saves_an_operand_only_for_the_other_ones_gradient(torch):
    x, constant = tracked(torch, 2, 3), torch.ones(3, 2)
    y = x @ constant
    x.add_(1)
    y.sum().backward(retain_graph=True)
    constant.add_(1)
    with pytest.raises(RuntimeError, match=STALE):
        y.sum().backward()


def test_leaky_relu_in_place_saves_its_result(torch):
    y = torch.nn.functional.leaky_relu(tracked(torch, 3), inplace=True)
    assert y.grad_fn.name() == "LeakyReluBackward1"
    assert torch.equal(y.grad_fn._saved_result, y)


def test_max_norm_shortens_only_the_rows_used_and_bumps_the_version(torch):
    weight = torch.tensor([[3.0, 4.0], [6.0, 8.0]], requires_grad=True)
    torch.nn.functional.embedding(torch.tensor([0, 0]), weight, max_norm=1.0)
    assert weight.flatten().tolist() == pytest.approx([0.6, 0.8, 6, 8])
    assert weight._version == 1


def test_batch_norm_moves_its_statistics_but_not_their_versions(torch):
    mean, variance = torch.zeros(1), torch.ones(1)
    batch = torch.tensor([[1.0], [3.0]])
    torch.nn.functional.batch_norm(batch, mean, variance, training=True, momentum=0.5)
    assert (mean.item(), variance.item()) == (1, 1.5)
    assert (mean._version, variance._version) == (0, 0)


def test_a_linear_layers_weight_gradient_needs_no_copy(torch):
    weight = torch.ones(2, 3, requires_grad=True)
    torch.nn.functional.linear(torch.ones(4, 3), weight, torch.ones(2)).sum().backward()
    assert (weight.grad.stride(), weight.grad._version) == ((3, 1), 0)
