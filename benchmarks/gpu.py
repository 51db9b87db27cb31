"""One training step of a wide MLP: the built-in engine on CuPy and on NumPy, and PyTorch on CUDA.

    python benchmarks/gpu.py [--width 4096] [--batch 1024] [--repeats 10] [--simulate-gpu]

It needs the `cuda12` or `cuda13` extra; PyTorch is left out unless it has CUDA too. Times are wall
clock with the GPU synchronized. Contestants take turns, and each is scored by its best round.
`--simulate-gpu` only shows that the benchmark runs: its times say nothing about a GPU.
"""

import argparse
import importlib.util
import math
import sys
import time

import numpy as np

from vizgrad import torch as builtin
from vizgrad.core import backend

WARM_UP = 2  # CuPy compiles each kernel on first use.
AIM = 1.3


def training_step(torch, device, width, batch):
    """Three hidden layers, the same data and weights for everyone, and plain SGD."""
    torch.manual_seed(0)
    nn = torch.nn
    hidden = [layer for _ in range(3) for layer in (nn.Linear(width, width), nn.ReLU())]
    model = nn.Sequential(*hidden, nn.Linear(width, 10)).to(device)
    inputs, labels = torch.randn(batch, width).to(device), torch.randint(10, (batch,)).to(device)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01)

    def step():
        optimizer.zero_grad()
        loss = nn.functional.cross_entropy(model(inputs), labels)
        loss.backward()
        optimizer.step()
        if device == "cuda":
            torch.cuda.synchronize()
        return loss

    return step


def contestants():
    found = {"vizgrad on NumPy": (builtin, "cpu")}
    found["vizgrad, simulated" if backend.simulating() else "vizgrad on CuPy"] = builtin, "cuda"
    if importlib.util.find_spec("torch") and not backend.simulating():
        import torch as pytorch

        if pytorch.cuda.is_available():
            found["PyTorch on CUDA"] = pytorch, "cuda"
    return found


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--width", type=int, default=4096)
    parser.add_argument("--batch", type=int, default=1024)
    parser.add_argument("--repeats", type=int, default=10)
    parser.add_argument("--simulate-gpu", action="store_true")
    options = parser.parse_args()
    if min(options.width, options.batch, options.repeats) < 1:
        parser.error("--width, --batch and --repeats must be positive")
    backend.simulate_gpu(options.simulate_gpu)
    try:
        gpu = builtin.cuda.get_device_name()
    except RuntimeError as error:
        sys.exit(str(error))

    steps = {
        name: training_step(torch, device, options.width, options.batch)
        for name, (torch, device) in contestants().items()
    }
    best, losses = dict.fromkeys(steps, math.inf), {}
    for turn in range(WARM_UP + options.repeats):
        for name, step in steps.items():
            start = time.perf_counter()
            loss = step()
            if turn >= WARM_UP:
                best[name] = min(best[name], time.perf_counter() - start)
            losses[name] = loss.item()
    if not np.allclose(list(losses.values()), losses["vizgrad on NumPy"], rtol=1e-2):
        sys.exit(f"The contestants did not compute the same thing: their losses are {losses}")

    peer = "PyTorch on CUDA" if "PyTorch on CUDA" in best else "vizgrad on NumPy"
    print(f"{gpu}; width {options.width}, batch {options.batch}, float32; ratios to {peer}")
    for name, seconds in best.items():
        print(f"{name:20} {seconds * 1000:9.2f} ms {seconds / best[peer]:8.2f}x")
    if peer == "PyTorch on CUDA":
        print(f"The aim for CuPy at width 4096 is {AIM}x or less.")


if __name__ == "__main__":
    main()
