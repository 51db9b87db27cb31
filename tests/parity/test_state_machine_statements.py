"""Chosen programs, compared in the same way as the random ones."""

from pathlib import Path

import pytest

from tests.support.twins import START, Twins

LINES = Path(__file__).with_name("statements.txt").read_text(encoding="utf-8").splitlines()


@pytest.mark.parametrize("program", [line for line in LINES if line and not line.startswith("#")])
def test_a_chosen_program_behaves_as_on_pytorch(pytorch, program):
    twins = Twins(pytorch)
    twins.run(f"{START}\ni = torch.tensor([[1, 2, 3], [4, 5, 0]])\nm = c > 0.7")
    twins.run(program)
    twins.compare_all()
    for name, tensor in twins.theirs.tensors().items():
        if tensor.requires_grad:
            twins.run(f"({name} * 3).sum().backward(retain_graph=True)")
    twins.compare_all()
