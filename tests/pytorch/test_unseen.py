"""The report names what the program used that could not be watched."""

import os

import pytest

from tests.support.traces import write_script
from tests.support.watching import watch

pytestmark = pytest.mark.usefixtures("pytorch")

PROGRAMS = {
    "": "x.exp().data.mul_(2)",
    "TorchScript": "torch.jit.script(torch.nn.Tanh())(x)",
    "torch.func": "torch.vmap(torch.exp)(x)",
    "torch.compile": "torch.compile(lambda x: x.exp(), backend='eager')(x)",
    "sparse": "m = torch.eye(2).to_sparse(); y = m @ x[:, None]; y = torch.sparse.mm(m, y)\n"
    "with torch.autograd._unsafe_preserve_version_counter(m): m.data = m * 2",
    "processes": "child = multiprocessing.get_context('fork').Process()\n"
    "child.start(); child.join()",
}


@pytest.mark.parametrize("style", ["full", "long"])
@pytest.mark.parametrize("subject", PROGRAMS)
def test_a_blind_spot_is_named_once_the_program_enters_it(subject, style, tmp_path):
    if subject == "processes" and not hasattr(os, "fork"):
        pytest.skip("needs fork")
    source = "import multiprocessing, torch\nx = torch.ones(2, requires_grad=True)\n"
    state = watch(write_script(source + PROGRAMS[subject], tmp_path), style).state_at(-1)
    always, *entered = state.header.blind_to
    assert (state.error, "C++" in always) == (None, True)
    assert [subject in each for each in entered] == ([True] if subject else [])
