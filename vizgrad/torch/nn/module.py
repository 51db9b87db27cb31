"""The base class of every layer and model."""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, Self, TypeVar

from vizgrad.core import probe
from vizgrad.core.graph import RemovableHandle
from vizgrad.core.modes import no_grad
from vizgrad.core.options import DeviceLike
from vizgrad.core.tensor import Tensor
from vizgrad.ops import dtypes
from vizgrad.ops.unsupported import Unsupported
from vizgrad.torch.nn import state
from vizgrad.torch.nn.hooks import Hook, call_with_hooks
from vizgrad.torch.nn.parameter import Parameter

T = TypeVar("T")
Callback = Callable[..., Any]
Hooks = OrderedDict[int, Callback]

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_HOOK_KINDS = (
    *("_forward_pre_hooks", "_forward_hooks", "_backward_pre_hooks", "_backward_hooks"),
    *("_state_dict_pre_hooks", "_state_dict_hooks"),
    *("_load_state_dict_pre_hooks", "_load_state_dict_post_hooks"),
)
_LACKING = frozenset(
    {"bfloat16", "compile", "get_extra_state", "ipu", "mtia", "set_extra_state", "set_submodule"}
    | {"share_memory", "to_empty", "xpu"}
)


class Module:
    """Finds the parameters, buffers and submodules assigned to it, and calls `forward`."""

    training: bool
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update(
            {name: {} for name in _REGISTRIES},
            **{name: OrderedDict() for name in _HOOK_KINDS},
            _non_persistent_buffers_set=set(),
            training=True,
        )

    def _no_forward(self, *args: Any, **kwargs: Any) -> Any:
        name = type(self).__name__
        raise NotImplementedError(f'Module [{name}] is missing the required "forward" function')

    forward: Callback = _no_forward

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        listener = probe.current
        if listener is not None:
            listener.module_entered(self)
        try:
            if (
                self._forward_pre_hooks
                or self._forward_hooks
                or self._backward_pre_hooks
                or self._backward_hooks
            ):
                return call_with_hooks(self, args, kwargs)
            return self.forward(*args, **kwargs)
        finally:
            if listener is not None:
                listener.module_left(self)

    # Members

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        members = self._registry("_parameters", "parameter", name)
        if param is not None and not isinstance(param, Parameter):
            raise TypeError(
                f"cannot assign '{_type_name(param)}' object to parameter '{name}' "
                "(torch.nn.Parameter or None required)"
            )
        members[name] = param

    def register_buffer(self, name: str, tensor: Tensor | None, persistent: bool = True) -> None:
        members = self._registry("_buffers", "buffer", name)
        if tensor is not None and not isinstance(tensor, Tensor):
            raise TypeError(
                f"cannot assign '{_type_name(tensor)}' object to buffer '{name}' "
                "(torch Tensor or None required)"
            )
        members[name] = tensor
        self._non_persistent_buffers_set.discard(name)
        if not persistent:
            self._non_persistent_buffers_set.add(name)

    def add_module(self, name: str, module: Module | None) -> None:
        if module is not None and not isinstance(module, Module):
            raise TypeError(f"{_type_name(module)} is not a Module subclass")
        self._registry("_modules", "module", name)[name] = module

    register_module = add_module

    def _registry(self, registry: str, kind: str, name: str) -> dict[str, Any]:
        """Where a member of this kind goes, once its name has proved to be free and usable."""
        if registry not in vars(self):
            raise AttributeError(f"cannot assign {kind} before Module.__init__() call")
        if not isinstance(name, str):
            raise TypeError(f"{kind} name should be a string. Got {_type_name(name)}")
        if "." in name:
            detail = f", got: {name}" if kind == "module" else ""
            raise KeyError(f'{kind} name can\'t contain "."{detail}')
        if not name:
            raise KeyError(f'{kind} name can\'t be empty string ""')
        members: dict[str, Any] = vars(self)[registry]
        if name not in members and hasattr(self, name):
            raise KeyError(f"attribute '{name}' already exists")
        return members

    def __getattr__(self, name: str) -> Any:
        own = self.__dict__
        for registry in _REGISTRIES:
            if name in own.get(registry, ()):
                return own[registry][name]
        if name in _LACKING:
            raise Unsupported(f"Module.{name}")
        raise AttributeError(f"'{type(self).__name__}' object has no attribute '{name}'")

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if isinstance(value, Parameter):
            self._make_room(name, "_parameters", "parameters")
            self.register_parameter(name, value)
        elif name in own.get("_parameters", ()):
            _expect(value, Parameter, f"parameter '{name}' (torch.nn.Parameter")
            self._parameters[name] = value
        elif isinstance(value, Module):
            self._make_room(name, "_modules", "module")
            self._modules[name] = value
        elif name in own.get("_modules", ()):
            _expect(value, Module, f"child module '{name}' (torch.nn.Module")
            self._modules[name] = value
        elif name in own.get("_buffers", ()):
            _expect(value, Tensor, f"buffer '{name}' (torch.nn.Buffer, torch.Tensor")
            self._buffers[name] = value
        else:
            super().__setattr__(name, value)

    def _make_room(self, name: str, registry: str, kind: str) -> None:
        if registry not in vars(self):
            raise AttributeError(f"cannot assign {kind} before Module.__init__() call")
        for place in (vars(self), *(vars(self)[each] for each in _REGISTRIES if each != registry)):
            place.pop(name, None)
        self._non_persistent_buffers_set.discard(name)

    def __delattr__(self, name: str) -> None:
        for registry in _REGISTRIES:
            if name in vars(self)[registry]:
                del vars(self)[registry][name]
                self._non_persistent_buffers_set.discard(name)
                return
        super().__delattr__(name)

    def __dir__(self) -> list[str]:
        names = [*super().__dir__(), *self._parameters, *self._buffers, *self._modules]
        return sorted(name for name in names if not name[0].isdigit())

    # Walking the tree

    def named_children(self) -> Iterator[tuple[str, Module]]:
        return _distinct(self._modules.items())

    def named_modules(
        self, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Module]]:
        memo = set() if memo is None else memo
        if self in memo:
            return
        if remove_duplicate:
            memo.add(self)
        yield prefix, self
        for name, module in self._modules.items():
            if module is not None:
                yield from module.named_modules(memo, _join(prefix, name), remove_duplicate)

    def _named(
        self, registry: str, prefix: str, recurse: bool, remove_duplicate: bool
    ) -> Iterator[tuple[str, Any]]:
        owners = self.named_modules(None, prefix, remove_duplicate) if recurse else [(prefix, self)]
        members = (
            (_join(path, name), member)
            for path, owner in owners
            for name, member in vars(owner)[registry].items()
            if member is not None
        )
        return _distinct(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        return (module for _, module in self.named_children())

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        return (module for _, module in self.named_modules(remove_duplicate=remove_duplicate))

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        return self._find(target, Module, "an nn.Module") if target else self

    def get_parameter(self, target: str) -> Parameter:
        return self._find(target, Parameter, "an nn.Parameter")

    def get_buffer(self, target: str) -> Tensor:
        return self._find(target, Tensor, "a buffer")

    def _find(self, target: str, kind: type[T], description: str) -> T:
        path, _, name = target.rpartition(".")
        owner = self.get_submodule(path)
        if not hasattr(owner, name):
            raise AttributeError(f"{owner._get_name()} has no attribute `{name}`")
        member = getattr(owner, name)
        if not isinstance(member, kind) or (kind is Tensor and name not in owner._buffers):
            raise AttributeError(f"`{name}` is not {description}")
        return member

    def apply(self, fn: Callable[[Module], object]) -> Self:
        for child in self.children():
            child.apply(fn)
        fn(self)
        return self

    # Modes and gradients

    def train(self, mode: bool = True) -> Self:
        if not isinstance(mode, bool):
            raise ValueError("training mode is expected to be boolean")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        for parameter in self.parameters():
            parameter.requires_grad_(requires_grad)
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        clear_grads(self.parameters(), set_to_none)

    # Hooks

    def register_forward_pre_hook(
        self, hook: Callback, *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        return _add_hook(self._forward_pre_hooks, Hook(hook, with_kwargs), prepend)

    def register_forward_hook(
        self,
        hook: Callback,
        *,
        prepend: bool = False,
        with_kwargs: bool = False,
        always_call: bool = False,
    ) -> RemovableHandle:
        return _add_hook(self._forward_hooks, Hook(hook, with_kwargs, always_call), prepend)

    def register_full_backward_pre_hook(
        self, hook: Callback, prepend: bool = False
    ) -> RemovableHandle:
        return _add_hook(self._backward_pre_hooks, Hook(hook), prepend)

    def register_full_backward_hook(self, hook: Callback, prepend: bool = False) -> RemovableHandle:
        return self._add_backward_hook(Hook(hook), prepend)

    def register_backward_hook(self, hook: Callback) -> RemovableHandle:
        return self._add_backward_hook(Hook(hook, full=False), False)

    def _add_backward_hook(self, hook: Hook, prepend: bool) -> RemovableHandle:
        if any(other.full != hook.full for other in self._backward_hooks.values()):
            raise RuntimeError(
                "Cannot use both regular backward hooks and full backward hooks on a single "
                "Module. Please use only one of them."
            )
        return _add_hook(self._backward_hooks, hook, prepend)

    def register_state_dict_pre_hook(self, hook: Callback) -> RemovableHandle:
        return _add_hook(self._state_dict_pre_hooks, Hook(hook))

    def register_state_dict_post_hook(self, hook: Callback) -> RemovableHandle:
        return _add_hook(self._state_dict_hooks, Hook(hook))

    def register_load_state_dict_pre_hook(self, hook: Callback) -> RemovableHandle:
        return _add_hook(self._load_state_dict_pre_hooks, Hook(hook))

    def register_load_state_dict_post_hook(self, hook: Callback) -> RemovableHandle:
        return _add_hook(self._load_state_dict_post_hooks, Hook(hook))

    # State

    def state_dict(
        self,
        *,
        destination: dict[str, Any] | None = None,
        prefix: str = "",
        keep_vars: bool = False,
    ) -> dict[str, Any]:
        """The entries share memory and version counters with the module: they are no snapshot."""
        destination = OrderedDict() if destination is None else destination
        for hook in self._state_dict_pre_hooks.values():
            hook(self, prefix, keep_vars)
        for name, tensor in state.own_state(self):
            destination[prefix + name] = tensor if keep_vars else tensor.detach()
        for name, child in self._modules.items():
            if child is not None:
                path = f"{prefix}{name}."
                child.state_dict(destination=destination, prefix=path, keep_vars=keep_vars)
        for hook in self._state_dict_hooks.values():
            hook(self, destination, prefix, {})
        return destination

    def load_state_dict(
        self, state_dict: Mapping[str, Any], strict: bool = True, assign: bool = False
    ) -> state._IncompatibleKeys:
        return state.load(self, state_dict, strict, assign)

    # Printing

    def extra_repr(self) -> str:
        return ""

    def _get_name(self) -> str:
        return type(self).__name__

    def _child_lines(self) -> list[str]:
        return [f"({name}): {child!r}" for name, child in self._modules.items()]

    def __repr__(self) -> str:
        extra, children = self.extra_repr(), self._child_lines()
        if not children and "\n" not in extra:
            return f"{self._get_name()}({extra})"
        body = "\n".join([extra, *children] if extra else children).replace("\n", "\n  ")
        return f"{self._get_name()}(\n  {body}\n)"

    # Conversion. It comes last because these methods shadow `float` and `type`.

    def _apply(self, fn: Callable[[Tensor], Tensor]) -> Self:
        """Parameters change through `.data`, so optimizers still hold the right objects."""
        for child in self.children():
            child._apply(fn)
        for parameter in self.parameters(recurse=False):
            for tensor in (parameter, parameter.grad):
                if tensor is not None:
                    with no_grad():
                        converted = fn(tensor)
                    if converted is not tensor:
                        tensor.data = converted
        for name, buffer in self._buffers.items():
            self._buffers[name] = None if buffer is None else fn(buffer)
        return self

    def to(
        self,
        *args: DeviceLike | dtypes.dtype | Tensor,
        device: DeviceLike | None = None,
        dtype: dtypes.dtype | None = None,
        non_blocking: bool = False,
    ) -> Self:
        for arg in args:
            if isinstance(arg, Tensor):
                device, dtype = arg.device, arg.dtype
            elif isinstance(arg, dtypes.dtype):
                dtype = arg
            elif not isinstance(arg, bool):
                device = arg
        if dtype is not None and not dtype.is_floating_point:
            raise TypeError(
                "nn.Module.to only accepts floating point or complex dtypes, but got desired "
                f"dtype={dtype}"
            )
        return self._apply(
            lambda each: each.to(device=device, dtype=dtype if each.is_floating_point() else None)
        )

    def cpu(self) -> Self:
        return self.to("cpu")

    def cuda(self, device: DeviceLike | None = None) -> Self:
        return self._apply(lambda each: each.cuda(device))

    def half(self) -> Self:
        return self.to(dtypes.float16)

    def float(self) -> Self:
        return self.to(dtypes.float32)

    def double(self) -> Self:
        return self.to(dtypes.float64)

    def type(self, dst_type: dtypes.dtype) -> Self:
        return self._apply(lambda each: each.type(dst_type))


def clear_grads(parameters: Iterable[Tensor], set_to_none: bool) -> None:
    for parameter in parameters:
        grad = parameter.grad
        if grad is None:
            continue
        if set_to_none:
            parameter.grad = None
        else:
            (grad.detach_() if grad.requires_grad else grad).zero_()


def _add_hook(hooks: Hooks, hook: Hook, prepend: bool = False) -> RemovableHandle:
    handle = RemovableHandle(hooks, hook)
    hooks.move_to_end(handle.id, last=not prepend)
    return handle


def _distinct(members: Iterable[tuple[str, T | None]]) -> Iterator[tuple[str, T]]:
    seen = set()
    for name, member in members:
        if member is not None and id(member) not in seen:
            seen.add(id(member))
            yield name, member


def _join(prefix: str, name: str) -> str:
    return f"{prefix}.{name}" if prefix else name


def _type_name(value: object) -> str:
    if isinstance(value, Tensor):
        return f"torch.{'cuda.' if value.is_cuda else ''}{value.dtype.c_name}Tensor"
    return type(value).__qualname__


def _expect(value: object, kind: type, slot: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"cannot assign '{_type_name(value)}' as {slot} or None expected)")
