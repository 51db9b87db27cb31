"""Which of PyTorch's names exist under Kaldi's rules, and in what form."""

from __future__ import annotations

import functools
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

from vizgrad.core.options import CPU
from vizgrad.kaldi import checkers, state
from vizgrad.kaldi.chain import silently
from vizgrad.kaldi.errors import NotInDesign
from vizgrad.kaldi.methods import composite, named
from vizgrad.kaldi.storage import Region
from vizgrad.kaldi.variable import Variable
from vizgrad.torch import factories

_RANDOM = ("rand", "rand_like", "randint", "randint_like", "randn", "randn_like", "randperm")
_FACTORIES = {*factories.__all__, *_RANDOM}
_AS_THEY_ARE = {
    *("Generator", "Size", "device", "dtype", "finfo", "iinfo", "return_types"),
    *("manual_seed", "seed", "initial_seed", "set_printoptions", "default_generator"),
}


def look_up(builtin: ModuleType, name: str) -> Any:
    """The built-in engine's `name`, if it knows nothing of that engine's autograd."""
    owner = builtin.__name__.removeprefix("vizgrad.")
    if name.startswith("__"):
        raise AttributeError(f"module {owner!r} has no attribute {name!r}")
    value = getattr(builtin, name, None)
    if value is not None and name in _AS_THEY_ARE:
        return value
    if isinstance(value, FunctionType):
        if name in _FACTORIES:
            return _factory(value)
        if value.__module__.startswith("vizgrad.ops.views"):
            return value
        is_shared = value.__module__.startswith(("vizgrad.ops.", "vizgrad.torch.nn.functional"))
        if is_shared and name != "batch_norm":  # It writes around autograd.
            return composite(value)
    elif value is not None and not callable(value) and not isinstance(value, ModuleType):
        return value
    raise NotInDesign(f"{owner}.{name}")


def _factory(make: Callable[..., Any]) -> Callable[..., Any]:
    name = make.__name__

    @functools.wraps(make)
    def call(*args: Any, requires_grad: bool = False, **keywords: Any) -> Any:
        if keywords.get("out") is not None:
            raise NotInDesign(f"torch.{name}(out=...)", "Use copy_() or fill_().")
        if name == "as_tensor" and args and isinstance(args[0], Variable):
            return args[0].to(*args[1:], **keywords)

        def bare(value: Any) -> Any:
            if not isinstance(value, Variable):
                return value
            if not name.endswith("_like"):
                checkers.check_readable(value._region, name)
            return value._region.tensor()

        options = {key: bare(value) for key, value in keywords.items()}
        made = silently(lambda: make(*map(bare, args), **options))
        if made.device is not CPU:
            raise NotInDesign("A device other than the CPU")
        variable = Variable._over(Region.of(made))._announce(name, args, requires_grad)
        if name.startswith("empty"):
            checkers.set_mark(variable, "uninitialised", state.next_tick())
        elif made._storage.numpy_shared:
            variable._tell("numpy")
        return variable

    return named(call, name)
