import importlib

import pytest

both_forms = pytest.mark.parametrize("reentrant", [True, False])


@pytest.fixture
def utils(torch):
    return importlib.import_module(f"{torch.__name__}.utils.checkpoint")


@both_forms
def test_recomputation_repeats_the_draws_and_leaves_the_generator_alone(torch, utils, reentrant):
    x, calls = torch.ones(8, requires_grad=True), []

    def block(x, scale):
        calls.append(torch.is_grad_enabled())
        return x * torch.rand(8) * scale

    y = utils.checkpoint(block, x, 2, use_reentrant=reentrant)
    torch.rand(3)
    state = torch.get_rng_state()
    y.sum().backward()
    assert torch.equal(x.grad, y)
    assert torch.equal(torch.get_rng_state(), state)
    assert calls == [not reentrant, True]


@both_forms
def test_the_inputs_are_checked(torch, utils, reentrant):
    x = torch.ones(2, requires_grad=True) * 1
    y = utils.checkpoint(torch.sin, x, use_reentrant=reentrant)
    x.add_(1)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        y.sum().backward()


@both_forms
def test_a_weight_that_changed_is_silently_used(torch, utils, reentrant):
    x, w = torch.ones(2, requires_grad=True), torch.ones(2)
    y = utils.checkpoint(lambda x: x * w, x, use_reentrant=reentrant)
    w.mul_(5)
    y.sum().backward()
    assert x.grad.tolist() == [5, 5]


def test_only_the_non_reentrant_form_works_with_grad(torch, utils):
    x = torch.tensor(2.0, requires_grad=True)
    y = utils.checkpoint(lambda x, power: x**power, x, power=3, use_reentrant=False)
    (slope,) = torch.autograd.grad(y, x, create_graph=True)
    assert (slope.item(), torch.autograd.grad(slope, x)[0].item()) == (12, 12)
    with pytest.raises(RuntimeError, match=r"incompatible with \.grad\(\)"):
        torch.autograd.grad(utils.checkpoint(torch.sin, x, use_reentrant=True), x)


def test_a_function_that_saves_something_else_the_second_time_is_refused(torch, utils):
    sizes = iter([3, 2])
    x = torch.ones(3, requires_grad=True)
    y = utils.checkpoint(lambda x: x[: next(sizes)].sin(), x, use_reentrant=False)
    with pytest.raises(utils.CheckpointError, match="different metadata"):
        y.sum().backward()


@both_forms
@pytest.mark.filterwarnings("ignore:None of the inputs")
def test_checkpoints_nest_and_run_in_sequence(torch, utils, reentrant):
    x = torch.tensor([0.5, 1.0], requires_grad=True)
    steps = [torch.sin, lambda x: utils.checkpoint(torch.exp, x, use_reentrant=reentrant)] * 2
    utils.checkpoint_sequential(steps, 2, x, use_reentrant=reentrant).sum().backward()
    assert torch.allclose(x.grad, torch.autograd.grad(x.sin().exp().sin().exp().sum(), x)[0])
