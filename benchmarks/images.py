"""How long `vizgrad render` takes on a 2,000-node RNN with shared weights.

Each figure is the CPU time of a whole process and its children, Graphviz included, and the best
of a few runs. The peer is the usual way to draw such a graph, as torchviz does: one Graphviz
node for each autograd node, nothing folded and each weight drawn once.
"""

import argparse
import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

from vizgrad.render.images import RenderError, program

TURNS = 500  # of four nodes each
RNN = f"""\
from vizgrad import torch

torch.manual_seed(0)
w_in = torch.randn(8, 8, requires_grad=True)
w_state = torch.randn(8, 8, requires_grad=True)
state = torch.zeros(8)
for x in torch.randn({TURNS}, 8):
    state = torch.tanh(w_in @ x + w_state @ state)
loss = state.sum()
"""
RENDER = ["-m", "vizgrad", "render", "rnn.py", "-o"]
JOBS = {
    "render -o rnn.svg": [*RENDER, "rnn.svg"],
    "render -o rnn.png": [*RENDER, "rnn.png"],
    "render -o rnn.svg --fold never": [*RENDER, "rnn.svg", "--fold", "never"],
    "render -o rnn.html": [*RENDER, "rnn.html"],
    "render -o rnn.gif": [*RENDER, "rnn.gif"],
    "draw(loss).write('rnn.svg')": ["draw.py"],
}


def clock():
    """Windows does not report its children's CPU time, so there this is the wall clock."""
    times = os.times()
    return time.perf_counter() if os.name == "nt" else times.children_user + times.children_system


def seconds(job):
    began = clock()
    job()
    return clock() - began


def plain_dot():
    lines = ["digraph { node [shape=box]"]
    for turn in range(TURNS):
        lines.append(f"w_in -> in{turn} -> add{turn} -> tanh{turn}")
        lines.append(f"w_state -> state{turn} -> add{turn}")
        lines.append(f"tanh{turn} -> " + (f"state{turn + 1}" if turn + 1 < TURNS else "sum"))
    return "\n".join([*lines, "}"])


def peer(limit):
    """Its time, and whether it finished."""
    began = clock()
    try:
        program.run([plain_dot()], "svg", limit)
    except RenderError:
        return clock() - began, False
    return clock() - began, True


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--peer-limit", type=float, default=60, metavar="SECONDS")
    options = parser.parse_args()
    peer_seconds, finished = peer(options.peer_limit)
    print(f"{'plain dot':34}{peer_seconds:6.1f} s", "" if finished else "and stopped unfinished")
    with TemporaryDirectory() as folder:
        Path(folder, "rnn.py").write_text(RNN + "loss.backward()\n")
        Path(folder, "draw.py").write_text(
            RNN + "import vizgrad\nvizgrad.draw(loss).write('rnn.svg')\n"
        )
        for name, arguments in JOBS.items():

            def job(arguments=arguments):
                command = [sys.executable, *arguments]
                subprocess.run(command, cwd=folder, check=True, capture_output=True)

            best = min(seconds(job) for _ in range(options.repeats))
            ratio = f"{'' if finished else 'under '}{best / peer_seconds:.3f} of plain dot"
            print(f"{name:34}{best:6.1f} s   {ratio}")


if __name__ == "__main__":
    main()
