"""Ordinary scripts give on the built-in engine what they gave on PyTorch 2.13."""

import pytest

from tests.support.traces import EXPECTED, case_trace, printed
from tests.support.watching import verdicts


@pytest.mark.parametrize("case", EXPECTED)
def test_a_case_gives_its_recorded_output_and_error(case):
    expected, trace = EXPECTED[case], case_trace(case)
    error = trace.state_at(-1).error
    assert printed(trace) == expected["stdout"]
    assert (error and (error.type, error.message, error.frames[-1].line)) == (
        expected["error_type"]
        and (expected["error_type"], expected["error_message"], expected["error_line"])
    )


@pytest.mark.parametrize("case", EXPECTED)
def test_a_case_gets_its_verdict_node_and_lines(case):
    expected = tuple(EXPECTED[case][key] for key in ("verdict", "node", "write_line", "saved_line"))
    assert verdicts(case_trace(case))[:1] == ([] if expected[0] == "clean" else [expected])
