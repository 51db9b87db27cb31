"""The names and short phrases that every drawing of a trace shares."""

from __future__ import annotations

from collections.abc import Sequence
from math import prod
from pathlib import PurePath
from typing import TYPE_CHECKING, Any

from vizgrad.trace import Moment, State, Trace
from vizgrad.trace.events import Gradient, Header, Saved, Shape, TensorSeen
from vizgrad.trace.records import SavedState, TensorState
from vizgrad.trace.values import MAX_ELEMENTS

if TYPE_CHECKING:
    from numpy.typing import NDArray

_ENGINES = {"builtin": "built-in engine", "pytorch": "PyTorch", "kaldi": "Kaldi's rules"}
_LONGEST_EXPRESSION = 28


def engine_name(header: Header) -> str:
    name = _ENGINES.get(header.engine, header.engine)
    return f"{name}, simulated GPU" if header.simulated_gpu else name


def device_name(device: str, header: Header) -> str:
    return f"{device} (simulated)" if header.simulated_gpu and device != "cpu" else device


def count(number: int, noun: str) -> str:
    return f"{number:,} {noun}" + ("" if number == 1 else "s")


def listing(items: Sequence[str], most: int = 3) -> str:
    """Such as "a, b and c", or "a, b and 5 more"."""
    items = list(dict.fromkeys(items))
    if len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))


def shape_text(shape: Shape | None) -> str:
    return "" if shape is None else str(list(shape))


def number_text(value: float) -> str:
    """Three significant digits, which is enough to see what changed."""
    if isinstance(value, int):
        return str(value) if abs(value) < 10**6 else f"{value:.2g}".replace("e+0", "e")
    text = f"{value:.0f}" if 1000 <= abs(value) < 10**5 else f"{value:.3g}"
    if len(text) > 7:
        text = f"{value:.2g}" if "e" in text else f"{value:.1e}"
    return text.replace("e+0", "e").replace("e+", "e").replace("e-0", "e-")


def bytes_text(size: int) -> str:
    for unit, scale in (("GB", 10**9), ("MB", 10**6), ("kB", 10**3)):
        if size >= scale:
            return f"{size / scale:.1f} {unit}"
    return count(size, "byte")


def values_of(trace: Trace, state: State, tensor: TensorSeen | Saved) -> NDArray[Any] | None:
    """A tensor's elements in row-major order, or None where they were not recorded."""
    storage = state.storages.get(tensor.storage)
    array = trace.array(storage.values, tensor.dtype) if storage else None
    if array is None or prod(tensor.shape) > 4 * MAX_ELEMENTS:
        return None
    indices = [tensor.offset]
    for size, stride in zip(tensor.shape, tensor.strides, strict=True):
        indices = [start + n * stride for start in indices for n in range(size)]
    return array[indices] if all(0 <= index < array.size for index in indices) else None


def values_text(trace: Trace, state: State, tensor: TensorSeen | Saved, most: int = 4) -> str:
    return _elements_text(values_of(trace, state, tensor), tensor.shape, most)


def gradient_text(trace: Trace, gradient: Gradient | None, most: int = 4) -> str:
    if gradient is None:
        return "None"
    return _elements_text(trace.array(gradient.values, gradient.dtype), gradient.shape, most)


def _elements_text(values: NDArray[Any] | None, shape: Shape, most: int) -> str:
    if values is None or values.size != prod(shape):
        return f"a {shape_text(shape)} tensor"
    shown = ", ".join(number_text(value) for value in values[:most].tolist())
    return f"[{shown}{', …' if values.size > most else ''}]" if shape else shown


def where(moment: Moment, header: Header) -> str:
    """Such as "line 5", or "model.py line 5" outside the script itself."""
    if moment.file is None:
        return "an unknown line"
    if moment.file.startswith("<console"):
        return "the console"
    if not header.script or PurePath(moment.file).name == PurePath(header.script).name:
        return f"line {moment.line}"
    return f"{PurePath(moment.file).name} line {moment.line}"


def tensor_name(tensor: TensorState | None) -> str:
    """The user's name for a tensor, or else the expression that made it."""
    if tensor is None:
        return "a temporary"
    if tensor.name:
        return tensor.name
    site, module = tensor.made.site, tensor.made.step.module
    if not module and site is not None and 0 < len(site.text) <= _LONGEST_EXPRESSION:
        is_expression = " = " not in site.text and "\n" not in site.text
        if is_expression and tensor.made.step.kind == "op" and not site.text.endswith("step()"):
            return site.text
    source = next((alias.name for alias in reversed(tensor.lineage) if alias.name), "")
    if source:
        return f"{source}.{tensor.op}(…)" if tensor.op else f"an alias of {source}"
    return f"{tensor.op}(…)" if tensor.op else "a temporary"


def saved_name(saved: SavedState) -> str:
    """The user's name for what was saved, or else the node's own name for it."""
    if saved.tensor is None or (saved.info.is_output and not saved.tensor.name):
        return f"its {saved.info.name}"
    return tensor_name(saved.tensor)


def relation(state: State, tensor: TensorState) -> str:
    """How a tensor comes to share its storage: "view of y", "detached from y", or ""."""
    base = state.tensors.get(tensor.info.base)
    if base is not None:
        return f"view of {tensor_name(base)}"
    if not tensor.lineage:
        return "view" if tensor.info.base else ""
    source = next((alias.name for alias in reversed(tensor.lineage) if alias.name), "")
    if not source:
        return ""
    if tensor.op == "detach":
        return f"detached from {source}"
    return f".data of {source}" if tensor.op == "data" else f"alias of {source}"
