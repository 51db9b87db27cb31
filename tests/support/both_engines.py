"""Run one snippet on the built-in engine and on PyTorch, and compare all that it gives."""

import copy
import sys
import warnings
from collections import OrderedDict

import numpy as np
import pytest

import vizgrad.torch


def graph_of(node):
    if node is None:
        return None
    return node.name(), [graph_of(child) for child, _ in node.next_functions]


def describe(torch, value):
    """Plain data for everything observable, with tensors' values left as arrays."""
    if isinstance(value, torch.Tensor):
        return {
            "type": f"{type(value).__name__} {value.dtype} {value.device}",
            "layout": (tuple(value.shape), value.stride()),
            "version": None if value.is_inference() else value._version,
            "requires_grad": value.requires_grad,
            "graph": graph_of(value.grad_fn),
            "values": value.detach().cpu().numpy().copy(),
        }
    if isinstance(value, dict):
        return [(key, describe(torch, item)) for key, item in value.items()]
    if isinstance(value, list | tuple):
        return [describe(torch, item) for item in value]
    return value if isinstance(value, float | str) else repr(value)


def outcome(torch, source, **names):
    """The value of the snippet's last line, or its error, with its warnings."""
    *setup, last = source.strip().splitlines()
    scope = {"torch": torch, "nn": torch.nn, "F": torch.nn.functional, "np": np, "copy": copy}
    scope.update(names, OrderedDict=OrderedDict)
    torch.manual_seed(7)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        try:
            exec("\n".join(setup), scope)
            result = describe(torch, eval(last, scope))
        except Exception as error:
            result = f"{type(error).__name__}: {error}"
    return {
        "result": result,
        "warnings": [str(each.message).partition(" (Triggered")[0] for each in caught],
        "generator": torch.get_rng_state().numpy(),
    }


def assert_alike(ours, theirs, tolerance=0.0):
    if isinstance(theirs, np.ndarray | float) and isinstance(ours, np.ndarray | float):
        np.testing.assert_allclose(ours, theirs, rtol=tolerance, atol=tolerance, strict=True)
    elif isinstance(theirs, dict | list | tuple) and type(ours) is type(theirs):
        assert len(ours) == len(theirs)
        keys = theirs if isinstance(theirs, dict) else range(len(theirs))
        for key in keys:
            assert_alike(ours[key], theirs[key], tolerance)
    else:
        assert ours == theirs, f"{ours!r} != {theirs!r}"


def assert_same(pytorch, source, *, tolerance=0.0, fails=False):
    theirs = outcome(pytorch, source)
    failed = isinstance(theirs["result"], str) and "Error: " in theirs["result"][:30]
    assert failed == fails, f"PyTorch itself gave {theirs['result']}"
    assert_alike(outcome(vizgrad.torch, source), theirs, tolerance)


def has_avx_kernels(pytorch):
    return sys.platform == "linux" and pytorch.backends.cpu.get_cpu_capability().startswith("AVX")


def skip_unless_avx(pytorch):
    if not has_avx_kernels(pytorch):
        pytest.skip("PyTorch's other CPU kernels round differently from its AVX ones on Linux")


def cases(text):
    """One snippet on each line."""
    return [line.strip() for line in text.strip().splitlines()]
