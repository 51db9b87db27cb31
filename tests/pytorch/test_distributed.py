import json
import os
import socket
import subprocess
import sys

import pytest

from tests.support.traces import write_script
from tests.support.watching import marked

# One launch holds both halves, because each rank takes seconds to start.
SCRIPT = """\
import torch
import torch.distributed as dist
from torch import nn
dist.init_process_group("gloo")
torch.manual_seed(dist.get_rank())
layers = nn.Linear(4, 8), nn.BatchNorm1d(8), nn.ReLU(inplace=True), nn.Linear(8, 1)
model = nn.parallel.DistributedDataParallel(nn.Sequential(*layers))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for step in range(40):
    loss = (model(torch.randn(6, 4)) - model(torch.randn(6, 4))).pow(2).mean()
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
scores = model(torch.randn(6, 4)).sigmoid()  # saved
dist.all_reduce(scores.detach())  # write
scores.sum().backward()
dist.destroy_process_group()
"""


def test_each_rank_reports_the_planted_fault_and_nothing_else(pytorch, tmp_path):
    if not (pytorch.distributed.is_available() and pytorch.distributed.is_gloo_available()):
        pytest.skip("needs PyTorch's gloo backend")
    with socket.create_server(("127.0.0.1", 0)) as spare:
        port = spare.getsockname()[1]
    launcher = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2"]
    launcher += ["--master-addr", "127.0.0.1", "--master-port", str(port)]
    check = ["-m", "vizgrad", "check", str(write_script(SCRIPT, tmp_path)), "--json", "out.json"]
    loopback = {"GLOO_SOCKET_IFNAME": "lo"} if sys.platform == "linux" else {}
    done = subprocess.run(
        launcher + check,
        cwd=tmp_path,
        env=os.environ | loopback,
        capture_output=True,
        text=True,
        timeout=180,
    )
    assert done.returncode != 0
    for rank in (0, 1):
        assert f"rank {rank}: " in done.stderr
        report = json.loads((tmp_path / f"out.rank{rank}.json").read_text(encoding="utf-8"))
        assert report["error"] is None
        found = [
            (each["kind"], each["node"], each["write"]["line"], each["saved"]["line"])
            for each in report["findings"]
        ]
        lines = marked(SCRIPT, "write"), marked(SCRIPT, "saved")
        assert found == [("silent", "SigmoidBackward0", *lines)]
