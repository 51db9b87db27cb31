import pytest

from tests.support.both_engines import cases

DRAWS = cases("""
torch.rand(1000)
torch.rand(1000, dtype=torch.float64)
torch.rand(3_000_000)
torch.randn(1000)
torch.randn(1000, dtype=torch.float64)
torch.randint(10, (1000,))
torch.randint(2**40, (1000,))
torch.empty(1000).uniform_(-2, 3)
torch.empty(1000).exponential_(2)
torch.empty(1000).bernoulli_(0.3)
torch.nn.functional.dropout(torch.ones(1000), 0.3)
""")


def test_seed_zero_gives_the_numbers_that_pytorch_users_know(torch):
    torch.manual_seed(0)
    assert torch.rand(4, device="cuda").tolist() == pytest.approx(
        [0.3990, 0.5167, 0.0249, 0.9401], abs=1e-4
    )


@pytest.mark.parametrize(
    ("call", "mean", "std"),
    [
        ("torch.rand(N, dtype=torch.float64)", 0.5, 0.289),
        ("torch.rand(N, dtype=torch.float16)", 0.5, 0.289),
        ("torch.zeros(2, N).t().uniform_(-1, 3)", 1, 1.155),
        ("torch.randn(N)", 0, 1),
        ("torch.randn_like(torch.ones(N).double())", 0, 1),
        ("torch.normal(torch.ones(N), torch.ones(N) / 2)", 1, 0.5),
        ("torch.randint(1, 4, (N,))", 2, 0.816),
        ("torch.randint(2**40, (N,)) / 2**40", 0.5, 0.289),
        ("torch.empty(N).exponential_(2)", 0.5, 0.5),
        ("torch.empty(N).bernoulli_(0.2)", 0.2, 0.4),
        ("torch.full((N,), 0.2).bernoulli()", 0.2, 0.4),
        ("torch.empty(N).bernoulli_(torch.tensor([0.2]))", 0.2, 0.4),
        ("torch.tensor([1.0, 4.0]).multinomial(N, True)", 0.8, 0.4),
        ("torch.tensor([1.0, 4.0]).expand(N, 2).multinomial(1)", 0.8, 0.4),
        ("torch.nn.functional.dropout(torch.ones(N), 0.2)", 1, 0.5),
        ("torch.randperm(N).argsort()[: N // 2] / N", 0.5, 0.289),
    ],
)
def test_a_draw_on_the_gpu_has_its_distribution_and_leaves_the_cpu_alone(torch, call, mean, std):
    torch.manual_seed(1)
    before, last = torch.get_rng_state(), torch.device("cuda", torch.cuda.device_count() - 1)
    with last:
        values = eval(call, {"torch": torch, "N": 20_000}).double()
    assert values.device == last
    assert (values.mean().item(), values.std().item()) == pytest.approx((mean, std), abs=0.03)
    assert torch.equal(torch.get_rng_state(), before)


def test_the_state_is_a_seed_and_an_offset(torch):
    generator = torch.Generator("cuda").manual_seed(7)
    torch.rand(5, device="cuda", generator=generator)
    state = generator.get_state()
    assert state.numpy().view("<u8").tolist() == [7, 4]
    second = torch.rand(5, device="cuda", generator=generator)
    for rewind in (lambda: generator.set_state(state), lambda: generator.set_offset(4)):
        rewind()
        assert torch.equal(torch.rand(5, device="cuda", generator=generator), second)
    assert generator.set_state(state[:8]).get_offset() == 0
    with pytest.raises(RuntimeError, match="offset must be a multiple of 4"):
        generator.set_offset(3)


def test_a_graph_safe_state_is_shared_and_a_clone_is_not(torch):
    generator, adopter = torch.Generator("cuda"), torch.Generator("cuda")
    shared, clone = generator.graphsafe_get_state(), generator.clone_state()
    adopter.graphsafe_set_state(shared)
    torch.rand(1, device="cuda", generator=generator)
    assert [each.get_offset() for each in (shared, adopter, clone)] == [4, 4, 0]


def test_each_gpu_has_its_own_default_generator(torch, second_gpu):
    torch.manual_seed(3)
    first = torch.rand(3, device="cuda:0")
    assert torch.rand(3, device=second_gpu).tolist() == first.tolist()
    torch.cuda.manual_seed(4)
    assert [each.initial_seed() for each in torch.cuda.default_generators[:2]] == [4, 3]


def test_fork_rng_restores_the_gpu(torch):
    before = torch.cuda.get_rng_state()
    with torch.random.fork_rng(devices=[0]):
        torch.rand(1, device="cuda")
    assert torch.equal(torch.cuda.get_rng_state(), before)


def test_dropout_is_one_node_whose_mask_a_checkpoint_draws_again(torch):
    x = torch.ones(64, device="cuda", requires_grad=True)
    assert torch.nn.functional.dropout(x).grad_fn.name() == "NativeDropoutBackward0"
    y = torch.utils.checkpoint.checkpoint(torch.nn.functional.dropout, x, use_reentrant=False)
    y.sum().backward()
    assert torch.equal(x.grad, y)


@pytest.mark.parametrize("call", DRAWS)
def test_draws_equal_those_of_pytorchs_cuda_kernels(on_a_real_gpu, call):
    def drawn(torch):
        torch.manual_seed(5)
        with torch.device("cuda"):
            values = eval(call, {"torch": torch})
        return values.cpu().numpy(), torch.cuda.get_rng_state().tolist()

    (values, state), (expected, expected_state) = map(drawn, on_a_real_gpu)
    assert abs(values - expected).max() < 1e-4
    assert state == expected_state
