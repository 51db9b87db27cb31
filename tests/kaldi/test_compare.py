import io

import pytest

from tests.support.traces import trace_of
from vizgrad.capture.journal import Journal
from vizgrad.capture.kaldi import describe
from vizgrad.kaldi import Variable
from vizgrad.render.compare import print_comparison
from vizgrad.trace import events as ev

START = "import torch\nx = torch.tensor([1.0, 2.0, 3.0, 4.0], requires_grad=True)\n"
TWICE = "b = torch.zeros(4)\nb.copy_(x)\nb.copy_(x)\nb.sum().backward()"
SILENT = "z = x * x\nx.data *= 10\nz.sum().backward()"


@pytest.mark.parametrize(
    ("source", "line", "rule"),
    [
        (
            "y = x.clone()\nz = y[:2] * y[:2]\ny[2:] *= 3\nz.sum().backward()",
            5,
            "changes by counter or by region",
        ),
        (SILENT, 4, "writes through any alias"),
        (TWICE, 5, "overwriting needs overwrite()"),
        (
            "from vizgrad import kaldi\nkaldi.set_debug_mode(False)\n" + TWICE,
            7,
            "overwriting needs overwrite()",
        ),
        ("x *= 2\nx.sum().backward()", 3, "writes to a leaf"),
        ("v = x[:2]\n(x * x).sum().backward()\nprint(v.grad)", 5, "a view's gradient is a view"),
        ("with torch.no_grad():\n    x += 1", 3, "not in Kaldi's design"),
        ("z = (x * x).sum()\nz.backward()\nz.backward()", 5, "the chain is reusable"),
        ("y = x.exp()\nprint(y)\ny.sum().backward()\nprint(x.grad)", None, None),
        ("y = x.exp()\ny += 1\ny.sum().backward()", None, None),
    ],
)
def test_a_comparison_names_the_line_and_the_rule(source, line, rule, tmp_path):
    traces = [trace_of(START + source, tmp_path, engine) for engine in ("builtin", "kaldi")]
    stream = io.StringIO()
    parting = print_comparison(*traces, stream).parting
    text = stream.getvalue()
    print(text)
    assert ((parting.at.line, parting.rule) if parting else (None, None)) == (line, rule)
    assert (rule or "agree") in text
    assert "\x1b" not in text
    assert max(map(len, text.splitlines())) <= 80


@pytest.mark.parametrize("source", [SILENT, TWICE, "print(torch.empty(2) + 1)"])
def test_a_checkers_complaint_is_a_finding(source, tmp_path):
    trace = trace_of(START + source, tmp_path, "kaldi")
    assert trace.diagnosis.error_finding is trace.findings[0]


@pytest.mark.parametrize(("written", "flags"), [("1::2", 0), ("1:", 1)])
def test_a_write_flags_a_save_only_where_they_overlap(written, flags, tmp_path):
    trace = trace_of(f"{START}y = x + 0\nz = y[::2].sin()\ny[{written}] *= 1", tmp_path, "kaldi")
    assert sum(type(event) is ev.SavedTouched for event in trace.events) == flags


def test_a_chain_can_be_described_without_a_recording():
    x = Variable([1.0, 2.0], tracked=True)
    y, events = x.exp(), []
    journal = Journal(lambda batch, values: events.extend(batch))
    describe(journal, [y, x])
    journal.flush()
    names = [event.name for event in events if type(event) is ev.NodeMade]
    assert names == ["Leaf", "DeallocateOp", "ExpBackward0"]
