import copy
import pickle

import pytest

from tests.support.both_engines import assert_same, cases
from vizgrad import torch
from vizgrad.core.options import Backend, TensorOptions

CHOICES = {
    "dtype": (torch.float32, torch.int8),
    "device": (torch.device("cpu"), torch.device("cuda:1")),
    "layout": (torch.strided, torch.sparse_coo),
    "requires_grad": (False, True),
    "is_variable": (False, True),
}


@pytest.mark.parametrize("name", CHOICES)
def test_a_choice_is_unset_then_set_then_cleared(name):
    def state(options):
        return [getattr(options, each)() for each in (name, f"has_{name}", f"{name}_opt")]

    default, other = CHOICES[name]
    unset = TensorOptions()
    chosen = getattr(unset, name)(other)
    assert state(chosen) == [other, True, other]
    assert state(unset) == state(getattr(chosen, name)(None)) == [default, False, None]


@pytest.mark.parametrize("name", CHOICES)
def test_unset_differs_from_the_default_in_both_directions(name):
    explicit = TensorOptions(**{name: CHOICES[name][0]})
    assert explicit != TensorOptions()
    assert TensorOptions() != explicit
    assert {explicit} == {getattr(TensorOptions(), name)(CHOICES[name][0])}


def test_merge_takes_only_what_the_other_has_set():
    start = TensorOptions(torch.int8, "cuda", requires_grad=True)
    merged = start.merge(TensorOptions(torch.float64, requires_grad=False))
    assert merged == TensorOptions(torch.float64, "cuda", requires_grad=False)


def test_defaults_has_everything_set():
    assert TensorOptions.defaults() == TensorOptions(**{k: v[0] for k, v in CHOICES.items()})


def test_a_device_can_be_spelt_in_each_of_the_headers_ways():
    unset = TensorOptions()
    ways = [TensorOptions("cuda", 1), unset.device("cuda", 1), unset.device_index(1)]
    assert set(ways) == {TensorOptions("cuda:1")}
    assert (ways[0].device_index(), unset.device_index()) == (1, -1)
    assert TensorOptions(Backend.SparseCUDA) == TensorOptions("cuda")


def test_device_and_layout_choose_the_backend():
    layouts = (torch.strided, torch.sparse_coo)
    chosen = [TensorOptions(d, layout).backend() for layout in layouts for d in ("cpu", "cuda")]
    assert chosen == [Backend.CPU, Backend.CUDA, Backend.SparseCPU, Backend.SparseCUDA]


def test_printing_marks_what_is_only_a_default():
    assert repr(TensorOptions(torch.int8, requires_grad=False)) == (
        "TensorOptions(dtype=torch.int8, device=cpu (default), layout=torch.strided (default), "
        "requires_grad=False, is_variable=False (default))"
    )


@pytest.mark.parametrize(
    "call",
    cases("""
    torch.zeros(2, **given)
    torch.ones_like(torch.ones(1), **given)
    torch.full((2,), 1, **given)
    torch.tensor([1], **given)
    torch.arange(2, **given)
    torch.linspace(0, 1, 2, **given)
    torch.eye(2, **given)
    torch.randn(2, **given)
    torch.randperm(2, **given)
    """),
)
def test_every_factory_follows_options(call):
    def make(**given):
        return eval(call, {"torch": torch, "given": given})

    options = torch.ones(1, dtype=torch.float64).options().requires_grad(True)
    made = make(options=options)
    assert (made.dtype, made.requires_grad) == (torch.float64, True)
    assert make(options=options, dtype=torch.float16).dtype is torch.float16
    with pytest.raises(torch.Unsupported, match=r"sparse tensor \(layout=torch.sparse_coo\)"):
        make(layout=torch.sparse_coo)


def test_dtypes_and_devices_survive_copying():
    for duplicate in (copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))):
        assert duplicate(torch.bool) is torch.bool
        assert duplicate(torch.device("cuda:1")) == torch.device("cuda", 1)


def test_devices_print_and_compare_as_in_pytorch(pytorch):
    assert_same(
        pytorch,
        "made = [*map(torch.device, ['cpu', 'cpu:0', 'cuda:1', 'mps']), torch.device('cuda', 1)]\n"
        "[(d, str(d), d.type, d.index, d == str(d), [d == e for e in made]) for d in made]",
    )


@pytest.mark.parametrize(
    "arguments",
    ["'gpu'", "'cuda:x'", "'cuda:-1'", "'cuda:01'", "'cuda:'", "''", "'cuda:1', 2", "'cuda', -1"],
)
def test_a_bad_device_string_is_refused_in_pytorchs_words(pytorch, arguments):
    assert_same(pytorch, f"torch.device({arguments})", fails=True)


def test_conversions_and_new_tensors_take_options():
    x, wide = torch.ones(2), TensorOptions(torch.float64)
    assert x.to(wide).dtype is x.new_tensor([1], options=wide).dtype is torch.float64
    made = x.new_zeros(3, dtype=torch.float16, options=wide.requires_grad(True))
    assert (made.dtype, made.requires_grad) == (torch.float16, True)
    with pytest.raises(torch.Unsupported, match="sparse"):
        x.new_ones(2, layout=torch.sparse_coo)
    with pytest.raises(torch.Unsupported, match="sparse"):
        x.to(TensorOptions(torch.sparse_coo))
