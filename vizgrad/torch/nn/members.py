"""How a module finds the parameters, buffers and submodules assigned to it."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from vizgrad.core.tensor import Tensor
from vizgrad.ops.unsupported import Unsupported
from vizgrad.torch.nn.parameter import Buffer, Parameter

if TYPE_CHECKING:
    from vizgrad.torch.nn.module import Module

T = TypeVar("T")

_REGISTRIES = ("_parameters", "_buffers", "_modules")
_LACKING = frozenset(
    {"bfloat16", "compile", "get_extra_state", "ipu", "mtia", "set_extra_state", "set_submodule"}
    | {"share_memory", "to_empty", "xpu"}
)


class Members:
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _non_persistent_buffers_set: set[str]

    def __init__(self) -> None:
        vars(self).update({name: {} for name in _REGISTRIES}, _non_persistent_buffers_set=set())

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
        if module is not None and not isinstance(module, Members):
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
        elif isinstance(value, Members):
            self._make_room(name, "_modules", "module")
            own["_modules"][name] = value
        elif name in own.get("_modules", ()):
            _expect(value, Members, f"child module '{name}' (torch.nn.Module")
            self._modules[name] = value
        elif isinstance(value, Buffer):
            own.pop(name, None)
            self.register_buffer(name, cast("Tensor", value), value.persistent)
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
        yield from _distinct(self._modules.items())

    def named_modules(
        self: Any, memo: set[Module] | None = None, prefix: str = "", remove_duplicate: bool = True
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
        yield from self._named("_parameters", prefix, recurse, remove_duplicate)

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        yield from self._named("_buffers", prefix, recurse, remove_duplicate)

    def children(self) -> Iterator[Module]:
        for _, module in self.named_children():
            yield module

    def modules(self, remove_duplicate: bool = True) -> Iterator[Module]:
        for _, module in self.named_modules(remove_duplicate=remove_duplicate):
            yield module

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        for _, parameter in self.named_parameters(recurse=recurse):
            yield parameter

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        for _, buffer in self.named_buffers(recurse=recurse):
            yield buffer

    def get_submodule(self, target: str) -> Module:
        return cast("Module", self._find(target, Members, "an nn.Module") if target else self)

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
    return value.__qualname__ if isinstance(value, type) else type(value).__qualname__


def _expect(value: object, kind: type, slot: str) -> None:
    if value is not None and not isinstance(value, kind):
        raise TypeError(f"cannot assign '{_type_name(value)}' as {slot} or None expected)")
