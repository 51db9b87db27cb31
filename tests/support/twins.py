"""Runs the same statements on vizgrad and on PyTorch, and compares all that they leave behind."""

import copy
import functools
import re
import warnings

import numpy as np

from vizgrad import torch as builtin

PRELUDE = """
F = torch.nn.functional
packing = torch.autograd.graph.saved_tensors_hooks(lambda t: t.detach(), lambda t: t)

class Identity(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: x)
    backward = staticmethod(lambda ctx, grad: grad * 3)

class Square(torch.autograd.Function):
    forward = staticmethod(lambda ctx, x: ctx.save_for_backward(x) or x * x)
    backward = staticmethod(lambda ctx, grad: 2 * grad * ctx.saved_tensors[0])

class TanhInPlace(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x):
        ctx.mark_dirty(x)
        ctx.save_for_backward(x)
        return x.tanh_()

    backward = staticmethod(lambda ctx, grad: grad * (1 - ctx.saved_tensors[0] ** 2))
"""
START = """\
x = torch.tensor([[0.5, -1.0, 1.5], [2.0, 0.25, -0.75]], requires_grad=True)
y = x * 1
c = torch.tensor([[1.0, 2.0, -3.0], [0.5, -0.5, 4.0]])"""
# Saved tensors, as opposed to saved sizes and numbers.
SAVED = ["self", "other", "result", "condition", "mask", "exponent", "mat2", "tensor1", "tensor2"]
# PyTorch gives these once in a process, so which program meets them is chance.
ONCE = (
    "Using backward() with create_graph",
    "Converting a tensor",
    "The use of `x.T`",
    "grad and param",
)

compiled = functools.cache(lambda source: compile(source, "<program>", "exec"))


def first_line(message):
    return re.sub(r" \(Triggered internally at .*", "", str(message).split("\n")[0])


def outcome(function, *args):
    try:
        return function(*args)
    except Exception as error:
        return f"{type(error).__name__}: {first_line(error)}"


def two_mistakes(ours, theirs):
    """A known difference: given a wrong shape as well, PyTorch blames a spoilt view first."""
    about_shape = re.search("[Dd]im|size|shape|tensor with", str(ours))
    return about_shape and "another view of its base has been modified" in str(theirs)


@functools.cache
def prelude(torch):
    names = {"torch": torch, "copy": copy, "np": np}
    exec(PRELUDE, names)
    return names


class Side:
    """One engine, and the variables of the program so far."""

    def __init__(self, torch):
        self.torch = torch
        self.names = dict(prelude(torch))

    def run(self, source):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            error = outcome(exec, compiled(source), self.names)
        messages = [first_line(each.message) for each in caught]
        return error, [message for message in messages if not message.startswith(ONCE)]

    def tensors(self):
        return {k: v for k, v in self.names.items() if isinstance(v, self.torch.Tensor)}

    def state(self):
        """What can be read without disturbing a view's lazily rebuilt history."""
        tensors = self.tensors()
        names = {id(tensor): name for name, tensor in tensors.items()}
        storages, found = {}, {}
        for name, tensor in tensors.items():
            storage = tensor.untyped_storage()
            found[name] = (
                self.layout(tensor),
                tensor.requires_grad,
                names[id(tensor)],
                tensor._base is not None and names.get(id(tensor._base), "unnamed"),
                tensor.numel() and storages.setdefault(storage.data_ptr(), name),
            )
        return found

    def layout(self, tensor):
        version = outcome(getattr, tensor, "_version")
        if tensor.is_inference():  # A known difference: what its counter counts, if it has one.
            version = "inference", isinstance(version, int) or version
        shape = tuple(tensor.shape)
        return shape, tensor.stride(), tensor.storage_offset(), str(tensor.dtype), version

    def values(self, tensor):
        return np.array(tensor.detach().tolist(), "float64")

    def history(self, tensor):
        """The whole graph behind a tensor: names, edges, and what is saved at which version."""
        numbers, stack, lines = {}, [tensor.grad_fn], [tensor.is_leaf, tensor.output_nr]
        while stack:
            node = stack.pop()
            if node is None or node in numbers:
                lines.append(numbers.get(node))
                continue
            numbers[node] = len(numbers)
            saved = [outcome(self.saved, node, name) for name in SAVED]
            edges = [input_nr for _, input_nr in node.next_functions]
            lines.append((node.name(), edges, [each for each in saved if each]))
            stack += [each for each, _ in node.next_functions]
        return lines

    def saved(self, node, name):
        value = getattr(node, f"_saved_{name}", None)
        return isinstance(value, self.torch.Tensor) and (name, tuple(value.shape), value._version)

    def grad(self, tensor):
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            return tensor.grad


def grad_layout(grad):
    """A known difference: a gradient's offset and version depend on how PyTorch reused memory."""
    strides = [step for step, size in zip(grad.stride(), grad.shape, strict=True) if size > 1]
    return tuple(grad.shape), strides, str(grad.dtype)


class Twins:
    def __init__(self, pytorch):
        self.ours, self.theirs = Side(builtin), Side(pytorch)
        self.program = []

    def agree(self, what, ours, theirs):
        assert ours == theirs, self.report(what, ours, theirs)

    def report(self, what, ours, theirs):
        return "\n".join(
            [f"{what} differs", *self.program, f"vizgrad: {ours}", f"PyTorch: {theirs}"]
        )

    def run(self, source, from_inference=False):
        """Run one statement on both. Returns the error that both gave, or None."""
        self.program.append(source)
        theirs, ours = self.theirs.run(source), self.ours.run(source)
        if not two_mistakes(ours[0], theirs[0]):
            self.agree("outcome", ours, theirs)
        if from_inference:
            self.align_newest()
        ours, expected = self.ours.state(), self.theirs.state()
        self.agree("names", list(ours), list(expected))
        for name in ours:
            self.agree(name, ours[name], expected[name])
        return theirs[0]

    def align_newest(self):
        """A known difference: PyTorch's copy or sum of an inference tensor is not at version 0."""
        ours, theirs = self.both(list(self.theirs.tensors())[-1])
        if not theirs.is_inference() and outcome(getattr, ours, "_version") == 0:
            ours.version_counter().set_version(theirs._version)

    def both(self, name):
        return self.ours.names[name], self.theirs.names[name]

    def same_values(self, what, ours, theirs):
        ours, theirs = self.ours.values(ours), self.theirs.values(theirs)
        close = np.allclose(ours, theirs, 1e-3, 1e-4, equal_nan=True)
        assert close, self.report(what, ours.tolist(), theirs.tolist())

    def compare(self, name):
        """Values, gradient and history. Reading the last rebuilds a view's, on both alike."""
        self.program.append(f"{name}.grad_fn")
        ours, theirs = self.both(name)
        self.same_values(name, ours, theirs)
        history = outcome(self.ours.history, ours), outcome(self.theirs.history, theirs)
        self.agree(f"history of {name}", *history)
        grad, expected = outcome(self.ours.grad, ours), outcome(self.theirs.grad, theirs)
        if isinstance(expected, self.theirs.torch.Tensor) and isinstance(grad, builtin.Tensor):
            self.same_values(f"{name}.grad", grad, expected)
            grad, expected = grad_layout(grad), grad_layout(expected)
        self.agree(f"{name}.grad", grad, expected)

    def compare_all(self):
        for name in self.theirs.tensors():
            self.compare(name)
