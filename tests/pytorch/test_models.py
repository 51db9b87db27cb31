"""Ordinary training gives no finding, and a planted fault is found at its line."""

import pytest

from tests.support.traces import write_script
from tests.support.watching import marked, verdicts, watch

pytestmark = pytest.mark.usefixtures("pytorch")

MODELS = {
    "lstm": """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        self.body = nn.LSTM(8, 8, num_layers=2, dropout=0.1, batch_first=True)
        self.head = nn.Linear(8, 20)
    def forward(self, tokens):
        return self.head(run(self.body, self.embed(tokens))[0])
model, batch = Model(), torch.randint(20, (2, 5))
victim = model.body.weight_hh_l1
""",
    "transformer": """
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.embed = nn.Embedding(20, 8)
        layer = nn.TransformerEncoderLayer(8, 2, 16, batch_first=True)
        self.body = nn.TransformerEncoder(layer, 2)
    def forward(self, tokens):
        return run(self.body, self.embed(tokens))
model, batch = Model(), torch.randint(20, (2, 5))
victim = model.body.layers[0].norm1.weight
""",
    "resnet": """
class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.conv2, self.bn2 = nn.Conv2d(4, 4, 3, padding=1), nn.BatchNorm2d(4)
        self.relu = nn.ReLU(inplace=True)
    def forward(self, x):
        out = self.bn2(self.conv2(self.relu(self.bn1(self.conv1(x)))))
        out += x
        return self.relu(out)
class Model(nn.Module):
    def __init__(self):
        super().__init__()
        self.stem, self.body = nn.Conv2d(3, 4, 3), nn.Sequential(Block(), Block())
    def forward(self, images):
        return F.max_pool2d(run(self.body, self.stem(images)), 2)
model, batch = Model(), torch.randn(2, 3, 6, 6)
victim = model.body[0].bn1.weight
""",
    "gpt2": """
from transformers import GPT2Config, GPT2LMHeadModel
config = GPT2Config(vocab_size=20, n_positions=8, n_embd=8, n_layer=2, n_head=2)
model, batch = GPT2LMHeadModel(config), torch.randint(20, (2, 5))
if REENTRANT is not None:
    model.gradient_checkpointing_enable({"use_reentrant": REENTRANT})
victim = model.transformer.h[0].ln_2.weight
""",
}

SCRIPT = """
import torch
import torch.nn as nn
import torch.nn.functional as F
from torch.utils.checkpoint import checkpoint
torch.manual_seed(0)
AUTOCAST, REENTRANT = {autocast}, {reentrant}
def run(body, x):
    if REENTRANT is None:
        return body(x)
    return checkpoint(lambda x: flat(body(x)), x, use_reentrant=REENTRANT)
def flat(result):
    return result[:1] if isinstance(result, tuple) else result
{model}
optimizer = torch.optim.AdamW(model.parameters())
for step in range(3):
    with torch.autocast("cpu", enabled=AUTOCAST):
        out = model(batch)
        probabilities = getattr(out, "logits", out).float().softmax(-1)
    loss = probabilities.pow(2).mean()
    if step == 2:
        {fault}
    optimizer.zero_grad()
    loss.backward()
    nn.utils.clip_grad_norm_(model.parameters(), 1.0)
    optimizer.step()
"""

SETTINGS = {
    "plain": (False, None),
    "autocast": (True, None),
    "checkpoint": (False, False),
    "reentrant": (False, True),
    "both": (True, False),
}


def train(model, setting, fault, style, folder):
    import torch

    if model == "gpt2":
        pytest.importorskip("transformers", reason="needs GPT-2: pip install transformers")
    autocast, reentrant = SETTINGS[setting]
    source = SCRIPT.format(model=MODELS[model], autocast=autocast, reentrant=reentrant, fault=fault)
    # Many processors have no oneDNN kernel for an LSTM in bfloat16.
    with torch.backends.mkldnn.flags(enabled=not autocast, allow_tf32=None):
        trace = watch(write_script(source, folder), style)
    return trace, marked(source.lstrip("\n"), "write")


@pytest.mark.parametrize("style", ["full", "long"])
@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("model", MODELS)
def test_ordinary_training_gives_no_finding(model, setting, style, tmp_path):
    trace, _ = train(model, setting, "pass", style, tmp_path)
    assert trace.state_at(-1).error is None
    assert verdicts(trace) == []
    assert trace.diagnosis.pending == []


@pytest.mark.parametrize("setting", SETTINGS)
@pytest.mark.parametrize("model", MODELS)
def test_a_weight_changed_behind_pytorch_is_found_at_its_line(model, setting, tmp_path):
    trace, line = train(model, setting, "victim.data.mul_(2)  # write", "long", tmp_path)
    assert trace.state_at(-1).error is None
    if (model, setting) == ("lstm", "autocast"):  # the graph holds a copy, in bfloat16
        assert verdicts(trace) == []
    else:
        assert {(kind, write) for kind, _, write, _ in verdicts(trace)} == {("silent", line)}


@pytest.mark.parametrize("setting", ["plain", "both"])
@pytest.mark.parametrize("model", MODELS)
def test_an_overwritten_activation_is_found_at_its_line(model, setting, tmp_path):
    trace, line = train(model, setting, "probabilities *= 100  # write", "long", tmp_path)
    assert {(kind, write) for kind, _, write, _ in verdicts(trace)} == {("stale", line)}
    assert trace.findings[0].write.step.iterations == (3,)


def test_the_nodes_of_gpt2_know_their_modules(tmp_path):
    trace, _ = train("gpt2", "plain", "pass", "full", tmp_path)
    made = {
        (node.made.step.module, node.made.step.module_type, node.info.name)
        for node in trace.state_at(-1).nodes.values()
    }
    assert ("model.transformer.h.1.mlp.c_fc", "Conv1D", "AddmmBackward0") in made
    assert ("model.transformer.ln_f", "LayerNorm", "NativeLayerNormBackward0") in made


def test_a_write_inside_a_library_is_given_its_module_and_frames(tmp_path):
    source = """
        import torch
        from torch import nn
        model = nn.Sequential(nn.Linear(2, 2), nn.Sequential(nn.Tanh(), nn.ReLU(inplace=True)))
        model(-torch.ones(2)).sum().backward()
    """
    trace = watch(write_script(source, tmp_path))
    (finding,) = trace.findings
    assert (finding.write.line, finding.write.step.module) == (4, "model.1.1")
    (touch,) = trace.state_at(finding.write.index).saved[finding.saved_id].touches
    functions = [frame.function for frame in touch.info.library]
    assert functions[-2:] == ["ReLU.forward", "relu"]
