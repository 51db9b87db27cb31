"""`vizgrad check --engine builtin` on a ten-line script, as a ratio to `python` with PyTorch.

    python benchmarks/startup.py [--repeats N]

Wall time of whole processes. They take turns, and the score is the median of the ratios.
"""

import argparse
import compileall
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import vizgrad

SCRIPT = """\
import torch

w = torch.tensor([0.5, -1.0], requires_grad=True)
x = torch.tensor([[1.0, 2.0], [2.0, -1.0]])
for _ in range(3):
    loss = (torch.sigmoid(x @ w) - 1).pow(2).mean()
    loss.backward()
    with torch.no_grad():
        w -= 0.1 * w.grad
print(w)
"""


def seconds(*arguments):
    began = time.perf_counter()
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", type=int, default=9)
    repeats = parser.parse_args().repeats
    compileall.compile_dir(Path(vizgrad.__file__).parent, quiet=1)  # as an installer would
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "script.py")
        path.write_text(SCRIPT)
        check = ("-m", "vizgrad", "check", "--engine", "builtin", path)
        rounds = [(seconds(*check), seconds(path)) for _ in range(repeats + 1)]
    del rounds[0]  # it filled the disk cache
    ours, theirs = map(statistics.median, zip(*rounds, strict=True))
    ratio = statistics.median(a / b for a, b in rounds)
    print(f"check {ours:.2f} s, python with PyTorch {theirs:.2f} s: {ratio:.2f}x")


if __name__ == "__main__":
    main()
