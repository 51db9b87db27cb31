import copy
import pickle
import subprocess
import sys
import threading

import pytest

import vizgrad.torch
from tests.support.both_engines import assert_same, cases, skip_unless_avx
from vizgrad.core.generator import Generator, default_generator
from vizgrad.ops.random.philox import philox

DRAWS = """
torch.rand(3), torch.rand(2, 700), torch.rand(()), torch.rand(0)
torch.rand(5, dtype=torch.float64), torch.rand(5000, dtype=torch.float16)
[torch.randn(n) for n in (1, 2, 15, 16, 17, 37, 1000)]
[torch.randn(n, dtype=torch.float64) for n in (3, 16, 1000)]
[torch.randn(n, dtype=torch.float16) for n in (3, 16, 37)]
torch.empty(900).uniform_(-0.3, 0.77), torch.empty(900).double().uniform_(-0.3, 0.77)
torch.empty(900).normal_(0.3, 1.7), torch.empty(900).double().normal_(0.3, 1.7)
torch.empty(4, 5).t().uniform_(), torch.empty(4, 5).t().normal_(), torch.zeros(50)[::2].normal_(2)
torch.rand_like(torch.ones(4, 5).t()), torch.randn_like(torch.ones(2, 3, 4).permute(1, 2, 0))
torch.randint(5, (9,)), torch.randint(-3, 2**40, (2, 2)), torch.randint(high=9, size=(3,))
torch.randint(low=2, high=9, size=(3,), dtype=torch.float32), torch.randint(4, size=(3,))
torch.randint_like(torch.ones(5), 7), torch.randint_like(torch.ones(5).long(), 3, 7)
[torch.empty(4, dtype=d).random_() for d in (torch.bool, torch.uint8, torch.int32, torch.int64)]
[torch.empty(4, dtype=d).random_() for d in (torch.float16, torch.float32, torch.float64)]
torch.empty(4).random_(5), torch.empty(4).random_(2, 5), torch.empty(4).random_(to=5)
torch.randperm(0), torch.randperm(1), torch.randperm(50, dtype=torch.int32)
torch.empty(50).bernoulli_(0.3), torch.empty(50, dtype=torch.bool).bernoulli_()
torch.bernoulli(torch.rand(5, 6).t()), torch.rand(9).double().bernoulli()
torch.empty(5, 6).t().bernoulli_(torch.rand(5)), torch.bernoulli(torch.ones(9), 0.4)
torch.empty(50).exponential_(1.3), torch.empty(5).double().exponential_()
torch.multinomial(torch.rand(9), 1), torch.multinomial(torch.rand(3, 9), 4)
torch.rand(3, 9).multinomial(20, replacement=True), torch.multinomial(torch.rand(4), 9, True)
torch.normal(1.0, 2.0, (20,)), torch.normal(torch.rand(20), 2.0), torch.normal(1.0, torch.rand(20))
torch.normal(torch.ones(2, 1, requires_grad=True), torch.rand(9))
F.dropout(torch.ones(4, 5, requires_grad=True).t(), 0.3), F.dropout(torch.ones(9), 0.6, True, True)
[F.dropout(torch.ones(3, requires_grad=True), *a) for a in ((0,), (1,), (0.5, False))]
torch.dropout(torch.ones(9), 0.5, True), torch.bernoulli(torch.rand(3), out=torch.empty(3))
torch.randn(1), torch.randn(0), torch.randn(2), torch.normal(torch.ones(2), torch.ones(2).double())
[getattr(torch.ones(2, requires_grad=True) + 0, n)() for n in ("uniform_", "normal_", "random_")]
torch.rand(2, out=torch.ones(2)), torch.randn(2, requires_grad=True)
torch.randn(3, generator=torch.Generator()), torch.Generator().get_state()
[torch.rand(2, generator=torch.Generator().manual_seed(s)) for s in (-1, 2**40 + 3, 2**64 - 1)]
torch.randn(1), torch.get_rng_state(), torch.rand(622), torch.get_rng_state(), torch.initial_seed()
"""

REFUSED = """
torch.rand(2, dtype=torch.int64)
torch.randn(2, dtype=torch.int64)
torch.randint(3, 3, (2,))
torch.randint(0, 300, (2,), dtype=torch.uint8)
torch.randint(3, 2)
torch.randperm(-1)
torch.ones(2).uniform_(1, 0)
torch.ones(2).normal_(0, -1)
torch.ones(2).bernoulli_(2)
torch.ones(2).exponential_(0)
torch.bernoulli(torch.ones(2) * 2)
torch.normal(0.0, -torch.ones(2))
torch.multinomial(torch.ones(2), 3)
torch.multinomial(torch.ones(2), 0)
torch.multinomial(-torch.ones(2), 1)
torch.multinomial(torch.zeros(2), 1)
torch.multinomial(torch.ones(2, 2, 2), 1)
torch.ones(1).expand(3).uniform_()
torch.ones(2, requires_grad=True).normal_()
F.dropout(torch.ones(1), 1.5)
torch.Generator().manual_seed(2**64)
torch.Generator().manual_seed(1.5)
torch.Generator().set_state(3)
torch.Generator().set_state(torch.zeros(5))
torch.Generator().set_state(torch.zeros(5, dtype=torch.uint8))
torch.Generator().set_state(torch.zeros(5056, dtype=torch.uint8))
torch.Generator().set_state(torch.zeros(10112, dtype=torch.uint8)[::2])
torch.Generator().get_offset()
torch.Generator().set_offset(4)
torch.Generator().graphsafe_get_state()
"""


@pytest.mark.parametrize("source", cases(DRAWS))
def test_draws_equal_pytorchs_to_the_bit(pytorch, source):
    skip_unless_avx(pytorch)
    assert_same(pytorch, source)


@pytest.mark.parametrize("source", cases(REFUSED))
def test_a_refused_draw_says_what_pytorch_says_and_consumes_nothing(pytorch, source):
    assert_same(pytorch, source, fails=True)


def test_a_seed_gives_the_familiar_numbers(torch):
    torch.manual_seed(0)
    assert repr(torch.randn(3)) == "tensor([ 1.5410, -0.2934, -2.1788])"


def test_a_new_generator_has_the_default_seed(torch):
    assert torch.Generator().initial_seed() == 67280421310721


def test_a_state_moves_between_the_engines_with_its_spare_normal(pytorch):
    theirs = pytorch.Generator().manual_seed(3)
    pytorch.randn(1, generator=theirs)
    ours = Generator().set_state(vizgrad.torch.tensor(theirs.get_state().numpy()))
    expected = pytorch.randn(5, generator=theirs).tolist()
    assert vizgrad.torch.randn(5, generator=ours).tolist() == expected


@pytest.mark.parametrize(
    "duplicate",
    [lambda g: g.clone_state(), copy.deepcopy, copy.copy, lambda g: pickle.loads(pickle.dumps(g))],
)
def test_a_copy_draws_the_same_numbers_on_its_own(torch, duplicate):
    original = torch.Generator().manual_seed(5)
    torch.randn(1, generator=original)
    twin = duplicate(original)
    assert torch.randn(4, generator=twin).tolist() == torch.randn(4, generator=original).tolist()
    twin.manual_seed(6)
    assert torch.rand(4, generator=twin).tolist() != torch.rand(4, generator=original).tolist()
    assert torch.equal(
        torch.Generator().manual_seed(6).get_state(), twin.manual_seed(6).get_state()
    )


def test_fork_rng_undoes_draws_even_after_an_error(torch):
    before = torch.get_rng_state()
    with pytest.raises(KeyError), torch.random.fork_rng():
        torch.rand(3)
        raise KeyError
    assert torch.equal(torch.get_rng_state(), before)


def test_seed_returns_the_seed_that_it_chose(torch):
    generator = torch.Generator()
    assert generator.seed() == generator.initial_seed() != generator.seed()


def test_position_counts_words_and_comes_back_with_a_state():
    generator = Generator()
    vizgrad.torch.rand(3, generator=generator)
    state = generator.get_state()
    vizgrad.torch.rand(2, dtype=vizgrad.torch.float64, generator=generator)
    assert generator.position == 7
    assert generator.set_state(state).position == 3
    assert generator.manual_seed(1).position == 0


def test_the_headers_members_work_under_their_own_names():
    generator = Generator()
    generator.set_current_seed(9)
    assert generator.clone().current_seed() == 9
    assert generator.key_set() == {"CPU"}
    assert default_generator() is vizgrad.torch.default_generator is vizgrad.torch.manual_seed(1)
    assert (default_generator().is_default, generator.is_default) == (True, False)


def test_a_draw_waits_for_the_generators_lock():
    generator = Generator()
    worker = threading.Thread(target=lambda: vizgrad.torch.rand(2, generator=generator))
    with generator.mutex:
        worker.start()
        worker.join(0.05)
        assert generator.position == 0
    worker.join()
    assert generator.position == 2


def test_importing_makes_no_generator_and_loads_nothing_heavy():
    check = (
        "import sys, vizgrad.torch; from vizgrad.core import generator; "
        "heavy = {'cupy', 'numpy.random', 'torch', 'vizgrad.torch.nn'} & set(sys.modules); "
        "print(generator._defaults, heavy)"
    )
    printed = subprocess.run([sys.executable, "-c", check], capture_output=True, text=True).stdout
    assert printed == "{} set()\n"


@pytest.mark.parametrize(
    ("counter_and_key", "expected"),
    [
        ("0 0 0 0 0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        ("ffffffff " * 6, "408f276d 41c83b0e a20bc7c6 6d5451fd"),
        (
            "243f6a88 85a308d3 13198a2e 03707344 a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_philox_gives_random123s_published_vectors(counter_and_key, expected):
    words = [int(word, 16) for word in counter_and_key.split()]
    assert " ".join(f"{word:08x}" for word in philox(words[:4], words[4:])) == expected
