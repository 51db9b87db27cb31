import re
import warnings

import pytest

from tests.pytorch.test_verdicts import VARIANTS
from tests.support.faulty import FAULTY, first_finding
from tests.support.traces import printed, trace_of, trace_of_file
from tests.support.watching import marked, verdicts, watch
from vizgrad.diagnose import exit_code

START = "import torch\nx = torch.tensor([1.0, 2.0, 3.0], requires_grad=True)\n"
# The built-in engine does not imitate these corners of PyTorch.
KNOWN_DIFFERENCES = {
    "graph_held_by_an_edge_alone",
    "moment_saved_then_fused_step",
    "storage_filled",
}


@pytest.mark.parametrize("name", FAULTY)
def test_a_script_gets_its_verdict_node_and_lines(name, tmp_path):
    trace = trace_of_file(FAULTY[name].write(tmp_path))
    assert first_finding(trace) == FAULTY[name].expected
    assert exit_code(trace.diagnosis) == (FAULTY[name].verdict != "clean")


@pytest.mark.parametrize("name", FAULTY)
def test_real_pytorch_fails_as_the_label_says_and_gets_the_same_finding(
    name, tmp_path, pytorch, unwatched
):
    script = FAULTY[name]
    path = script.write(tmp_path)
    with (
        warnings.catch_warnings(record=True, action="always") as caught,
        pytorch.autograd.set_detect_anomaly(script.node is not None, check_nan=False),
    ):
        _, error = unwatched(path)
    assert (error is None) == (script.verdict in ("clean", "silent"))
    assert ("by an inplace op" in str(error)) == (script.verdict in ("stale", "false_alarm"))
    if error and script.node:
        said = "\n".join(str(each.message) for each in caught)
        assert re.findall(r"Error detected in (\w+)", said) == [script.node]
    with pytorch.enable_grad():
        assert first_finding(watch(path, "check")) == script.expected


@pytest.mark.parametrize("name", [name for name in VARIANTS if name not in KNOWN_DIFFERENCES])
def test_real_pytorchs_variants_get_the_same_verdicts_on_the_built_in_engine(name, tmp_path):
    verdict, node, source = VARIANTS[name]
    trace = trace_of(source, tmp_path)
    if exit_code(trace.diagnosis) == 2:
        pytest.skip("the script uses a name that only real PyTorch has")
    expected = (verdict, node, marked(source, "write"), marked(source, "saved"))
    assert verdicts(trace) == ([] if verdict == "clean" else [expected])


def test_every_stale_tensor_is_reported_in_the_order_of_backward(tmp_path):
    source = "a = x.exp()\nb = a.sigmoid()\nc = b.tanh()\nb += 1\na += 1\nc.sum().backward()"
    trace = trace_of(START + source, tmp_path)
    assert verdicts(trace) == [("stale", "SigmoidBackward0", 6, 4), ("stale", "ExpBackward0", 7, 3)]
    assert [finding.reached for finding in trace.findings] == [True, False]


def test_the_error_comes_before_an_earlier_silent_finding(tmp_path):
    source = (
        "a = x.exp()\na.data += 1\na.sum().backward()\nb = x.tanh()\nb += 1\nb.sum().backward()"
    )
    assert [each.kind for each in trace_of(START + source, tmp_path).findings] == [
        "stale",
        "silent",
    ]


def test_repeats_in_a_loop_are_one_finding(tmp_path):
    source = "for _ in range(50):\n    y = x.exp()\n    y.data[:2] = 0\n    y.sum().backward()"
    (finding,) = trace_of(START + source, tmp_path).findings
    assert (finding.count, finding.changed, finding.write.step.iterations) == (50, 2, (1,))


def test_an_error_that_the_script_catches_is_still_a_finding(tmp_path):
    source = "y = x.exp()\ny += 1\ntry:\n    y.sum().backward()\nexcept RuntimeError:\n    pass"
    assert verdicts(trace_of(START + source, tmp_path)) == [("stale", "ExpBackward0", 4, 3)]


def test_a_write_that_no_backward_meets_is_only_pending(tmp_path):
    trace = trace_of(START + "y = x.exp()\ny += 1", tmp_path)
    assert [(each.node, each.write.line) for each in trace.pending] == [("ExpBackward0", 4)]
    assert exit_code(trace.diagnosis) == 0
    assert not trace_of(START + "y = x.exp()\ny += 1\ndel y\nx + 1", tmp_path).pending


def test_kaldis_invalidated_data_is_blamed_on_the_write_that_lacked_overwrite(tmp_path):
    source = "b = torch.zeros(3)\nb.copy_(x)\nb.copy_(x * 2)\nloss = b.sum()\nloss.backward()"
    (finding,) = trace_of(START + source, tmp_path, "kaldi").findings
    assert (finding.tensor, finding.write.line, finding.needed.line) == ("b", 5, 7)
    repaired = trace_of(finding.fixes[0].patched_source + "print(x.grad)", tmp_path, "kaldi")
    assert not repaired.findings
    assert printed(repaired) == "tensor([2., 2., 2.])\n"
