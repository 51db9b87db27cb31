import pytest

from tests.support.traces import EXPECTED, case_trace, trace_of
from vizgrad.render.narration import narrate

START = "import torch\nx = torch.ones(4, requires_grad=True)\ny = x.exp()\n"


@pytest.mark.parametrize(
    ("line", "told"),
    [
        ("z = y * y", "computed z. The graph gained MulBackward0, which saved y at version 0."),
        ("v = y[:2]", "made v, a view of y that shares its storage and version counter."),
        ("d = y.detach()", "an alias of y with no history. It shares its storage and version"),
        ("d = y.data", "It shares its storage, but not its counter."),
        ("(x + 1).add_(1)", "Its counter is now at version 1, and its grad_fn is now AddBackward0"),
        ("y[:1].zero_()", "it is now STALE, at version 1, and 1 of its 4 values changed."),
        ("y.mul_(1)", "it is now STALE, at version 1, although its values are unchanged."),
        ("y.data.zero_()", "No version check will notice"),
        ("with torch.no_grad(): z = x * 2", "Grad mode is off, so no node records it."),
        ("m = torch.nn.Linear(2, 2)", "built a Linear. Its parameters, m.weight and m.bias, are"),
        ("torch.manual_seed(7)", "seeded the default cpu generator with 7"),
        ("r = torch.rand(3)", "it drew 3 numbers from the default cpu generator."),
        ("y.sum().backward()", "AccumulateGrad put [2.72, 2.72, 2.72, 2.72] into x.grad."),
        ("x.sum().backward(); x.sum().backward()", "added [1, 1, 1, 1] to what x.grad already"),
        ("x += 1", "Line 4 raised RuntimeError: a leaf Variable that requires grad"),
    ],
)
def test_each_kind_of_step_is_told_in_the_users_own_names(line, told, tmp_path):
    trace = trace_of(START + line, tmp_path)
    texts = [narrate(trace, step).text for step in range(2, trace.step_count)]
    assert any(told in text for text in texts), texts


@pytest.mark.parametrize("name", EXPECTED)
def test_every_step_of_a_case_is_told_briefly_and_its_verdict_is_not_contradicted(name):
    trace, verdict = case_trace(name), EXPECTED[name]["verdict"]
    told = [narrate(trace, step) for step in range(trace.step_count)]
    assert all(10 < len(each.text) < 330 for each in told)
    red = " ".join(each.text for each in told if each.tone == "found")
    assert bool(red) == (verdict in ("stale", "false_alarm", "silent"))
    if red:
        assert ("false alarm" in red) == (verdict == "false_alarm")
        assert ("silently wrong" in red) == (verdict == "silent")
