"""The built-in engine's speed beside its peers, as ratios to PyTorch eager in one run.

    python benchmarks/engine.py [--repeats N]

It needs `torch`, and the `bench` extra for MyGrad and HIPS autograd; a missing peer is left out.
Times are process CPU time on one thread, forward plus backward. Contestants take turns, and
the score is the median of the ratios within each round, so a busy machine slows them alike.
"""

# ruff: noqa: E402
# The thread counts must be set before NumPy and PyTorch load.
import os

for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
    os.environ[variable] = "1"

import argparse
import contextlib
import gc
import importlib.util
import time
import tracemalloc
from functools import cache, partial

import numpy as np
import torch as pytorch

import vizgrad
from vizgrad import torch as builtin

OPERATIONS = 1000
RANDOM = np.random.default_rng(0)
START = RANDOM.uniform(0.5, 1.5, 16).astype("float32")
SCALE = RANDOM.uniform(0.9, 1.1, 16).astype("float32")
IMAGES = RANDOM.normal(size=(128, 784)).astype("float32")
LABELS = RANDOM.integers(10, size=128)
WEIGHTS = [
    (RANDOM.normal(size=shape) / 30).astype("float32")
    for shape in [(256, 784), (256,), (10, 256), (10,)]
]
MLP_STEPS = 5
# The workloads use the engine's shortest paths. These, run 300 times, show what others cost.
STATEMENTS = [
    "y = y + c",
    "y = y.relu()",
    "y = y.view(4, 4).t().reshape(16)",
    "y = y[index]",
    "y = y - y.sum() * 0",
    "y[3] += 1",
    "y[2:4] = x[:2]",
    "y.view(4, 4)[:, 1].mul_(1.0)",
]
RECORD = partial(vizgrad.record, engine="builtin")


def elementwise_chain(library, x, scale, operations):
    for _ in range(operations // 4):
        x = library.tanh(x * scale + 0.1) * 1.5
    return x.sum()


def view_chain(x, operations):
    y = x * 1.0
    for step in range(operations // 2):
        start = step % 12
        part = y[start : start + 4]
        part *= 1.001
    return y.sum()


def torch_elementwise(torch, operations=OPERATIONS):
    x, scale = torch.tensor(START, requires_grad=True), torch.tensor(SCALE, requires_grad=True)
    elementwise_chain(torch, x, scale, operations).backward()
    return scale.grad


def torch_views(torch, operations=OPERATIONS):
    x = torch.tensor(START, requires_grad=True)
    view_chain(x, operations).backward()
    return x.grad


@cache
def mlp_tensors(torch, shared):
    make = torch.from_numpy if shared else torch.tensor
    return make(IMAGES), make(LABELS), [torch.tensor(w, requires_grad=True) for w in WEIGHTS]


def torch_mlp(torch, steps=MLP_STEPS, shared=False):
    functional = torch.nn.functional
    images, labels, weights = mlp_tensors(torch, shared)
    w1, b1, w2, b2 = weights
    for _ in range(steps):
        for weight in weights:
            weight.grad = None
        hidden = functional.linear(images, w1, b1).relu()
        functional.cross_entropy(functional.linear(hidden, w2, b2), labels).backward()
    return w1.grad


def numpy_elementwise():
    x, tape = START, []
    for _ in range(OPERATIONS // 4):
        squashed = np.tanh(x * SCALE + 0.1)
        tape.append((x, squashed))
        x = squashed * 1.5
    grad, scale_grad = np.ones_like(x), 0
    for x, squashed in reversed(tape):
        grad = grad * 1.5 * (1 - squashed * squashed)
        scale_grad, grad = scale_grad + grad * x, grad * SCALE
    return scale_grad


def numpy_views():
    view_chain(START, OPERATIONS)
    grad = np.ones_like(START)
    for step in reversed(range(OPERATIONS // 2)):
        grad[step % 12 : step % 12 + 4] *= 1.001
    return grad


def numpy_mlp():
    w1, b1, w2, b2 = WEIGHTS
    for _ in range(MLP_STEPS):
        hidden = np.maximum(IMAGES @ w1.T + b1, 0)
        scores = hidden @ w2.T + b2
        odds = np.exp(scores - scores.max(1, keepdims=True))
        grad = odds / odds.sum(1, keepdims=True)
        grad[np.arange(128), LABELS] -= 1
        grad /= 128
        hidden_grad = (grad @ w2) * (hidden > 0)
        grads = hidden_grad.T @ IMAGES, hidden_grad.sum(0), grad.T @ hidden, grad.sum(0)
    return grads[0]


def mlp_loss(library, w1, b1, w2, b2):
    scores = library.maximum(IMAGES @ w1.T + b1, 0) @ w2.T + b2
    shifted = scores - library.max(scores, axis=1, keepdims=True)
    normalizer = library.log(library.sum(library.exp(shifted), axis=1))
    return library.mean(normalizer - shifted[np.arange(128), LABELS])


def mygrad_workloads():
    import mygrad

    def elementwise():
        scale = mygrad.tensor(SCALE)
        elementwise_chain(mygrad, mygrad.tensor(START), scale, OPERATIONS).backward()
        return scale.grad

    def views():
        x = mygrad.tensor(START)
        view_chain(x, OPERATIONS).backward()
        return x.grad

    def mlp():
        weights = [mygrad.tensor(each) for each in WEIGHTS]
        for _ in range(MLP_STEPS):
            mlp_loss(mygrad, *weights).backward()
        return weights[0].grad

    return elementwise, views, mlp


def hips_workloads():
    import autograd
    import autograd.numpy as anp

    def elementwise():
        chain = partial(elementwise_chain, anp, operations=OPERATIONS)
        return autograd.grad(chain, (0, 1))(START, SCALE)[1]

    def mlp():
        for _ in range(MLP_STEPS):
            grads = autograd.grad(lambda weights: mlp_loss(anp, *weights))(WEIGHTS)
        return grads[0]

    return elementwise, None, mlp  # It has no in-place operations.


def inside(scope, workload, *args):
    with scope():
        return workload(*args)


def torch_workloads(torch, scope=contextlib.nullcontext):
    return [
        partial(inside, scope, run, torch) for run in (torch_elementwise, torch_views, torch_mlp)
    ]


def contestants():
    found = {
        "PyTorch eager": torch_workloads(pytorch),
        "vizgrad": torch_workloads(builtin),
        "vizgrad, recording": torch_workloads(builtin, RECORD),
        "vizgrad, recording no values": torch_workloads(builtin, partial(RECORD, values=False)),
        "PyTorch anomaly mode": torch_workloads(
            pytorch, partial(pytorch.autograd.set_detect_anomaly, True)
        ),
        "hand-written NumPy": (numpy_elementwise, numpy_views, numpy_mlp),
    }
    if importlib.util.find_spec("mygrad"):
        found["MyGrad"] = mygrad_workloads()
    if importlib.util.find_spec("autograd"):
        found["HIPS autograd"] = hips_workloads()
    return found


def timings(runs, repeats):
    """Each run's CPU time in every round, after one round that is not timed."""
    times = {name: [] for name in runs}
    for _ in range(repeats + 1):
        for name, run in runs.items():
            gc.collect()
            start = time.process_time()
            run()
            times[name].append(time.process_time() - start)
    return {name: np.array(each[1:]) for name, each in times.items()}


def ratio(times, name, baseline):
    return f"{np.median(times[name] / times[baseline]):.2f}" if name in times else "-"


def peak_memory(run):
    gc.collect()  # This empties the free lists, whose objects would go uncounted.
    tracemalloc.start()
    try:
        run()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def row(label, cells):
    print(f"{label:<34}" + "".join(f"{cell:>14}" for cell in cells))


def compare(repeats):
    everyone, columns = contestants(), []
    for workload in range(3):
        runs = {name: each[workload] for name, each in everyone.items() if each[workload]}
        expected = np.asarray(runs["PyTorch eager"]())
        for name, run in runs.items():  # A fast wrong answer would not count.
            np.testing.assert_allclose(np.asarray(run()), expected, 1e-2, 1e-4, err_msg=name)
        columns.append(timings(runs, repeats))
    row("Time, as a ratio to PyTorch eager", ["elementwise", "views", "MLP"])
    for name in everyone:
        row(name, [ratio(column, name, "PyTorch eager") for column in columns])
    row("(PyTorch eager, in ms)", [f"{np.median(c['PyTorch eager']) * 1000:.1f}" for c in columns])


def one_statement(torch, code):
    x = torch.tensor(START, requires_grad=True)
    names = {"torch": torch, "x": x, "y": x * 1, "c": torch.ones(16), "index": torch.arange(16)}
    exec(code, names)
    names["y"].sum().backward()


def statements(repeats):
    print()
    row("Off the shortest paths", ["vizgrad", "recording"])
    for statement in STATEMENTS:
        code = compile(f"for _ in range(300): {statement}", "<statement>", "exec")
        beside_eager(statement, partial(one_statement, code=code), repeats)
    beside_eager("MLP, with NumPy sharing its batch", partial(torch_mlp, shared=True), repeats)


def beside_eager(label, workload, repeats):
    runs = {torch: partial(workload, torch) for torch in (pytorch, builtin)}
    times = timings(runs | {RECORD: partial(inside, RECORD, workload, builtin)}, repeats)
    row(label, [ratio(times, name, pytorch) for name in (builtin, RECORD)])


def scale_up(repeats):
    print()
    row("At ten times the steps", ["elementwise", "views", "MLP"])
    workloads = [(torch_elementwise, OPERATIONS), (torch_views, OPERATIONS), (torch_mlp, MLP_STEPS)]
    for name, scope in ("vizgrad", contextlib.nullcontext), ("vizgrad, recording", RECORD):
        times, memory = [], []
        for workload, steps in workloads:
            runs = {n: partial(inside, scope, workload, builtin, n * steps) for n in (1, 10)}
            times.append(ratio(timings(runs, repeats), 10, 1))
            memory.append(f"{peak_memory(runs[10]) / peak_memory(runs[1]):.1f}")
        row(f"{name}: time", times)
        row(f"{name}: peak memory", memory)


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=15, help="timed rounds (default: 15)")
    repeats = parser.parse_args().repeats
    pytorch.set_num_threads(1)
    print(f"PyTorch {pytorch.__version__}, NumPy {np.__version__}, median of {repeats} rounds\n")
    # A script on the built-in engine does not hold PyTorch's modules for the collector to scan.
    gc.freeze()
    compare(repeats)
    statements(repeats)
    scale_up(max(repeats // 3, 1))


if __name__ == "__main__":
    main()
