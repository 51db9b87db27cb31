"""Modules that hold other modules, or parameters, the way lists and dictionaries do."""

from __future__ import annotations

import itertools
import operator
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, Self

from vizgrad.core.tensor import Tensor
from vizgrad.torch.nn.members import _type_name
from vizgrad.torch.nn.module import Module
from vizgrad.torch.nn.parameter import Parameter


class _Container(Module):
    """Keeps its items in one of a module's registries, so that the module finds them."""

    @property
    def _items(self) -> dict[str, Any]:
        return self._modules

    def _put(self, key: str, item: Any) -> None:
        self.add_module(key, item)

    def __len__(self) -> int:
        return len(self._items)


class _OfParameters(_Container):
    @property
    def _items(self) -> dict[str, Any]:
        return self._parameters

    def _put(self, key: str, item: Any) -> None:
        plain = isinstance(item, Tensor) and not isinstance(item, Parameter)
        self.register_parameter(key, Parameter(item) if plain else item)

    def _child_lines(self) -> list[str]:
        return [
            f"  ({key}): Parameter containing: [{self._kind(item)} of size "
            + "x".join(map(str, item.shape))
            + (f" ({item.device})]" if item.is_cuda else "]")
            for key, item in self._items.items()
        ]

    def _kind(self, item: Tensor) -> str:
        return _type_name(item)

    def __repr__(self) -> str:
        lines = self._child_lines()
        return f"{self._get_name()}({lines[0]})" if len(lines) == 1 else super().__repr__()


class _List(_Container):
    def _key(self, index: int) -> str:
        if not -len(self) <= operator.index(index) < len(self):
            raise IndexError(f"index {index} is out of range")
        return list(self._items)[index]

    def _refill(self, items: list[Any]) -> None:
        self._items.clear()
        self.extend(items)

    def _sliced(self, index: slice) -> Self:
        return type(self)().extend(list(self)[index])

    def __iter__(self) -> Iterator[Any]:
        return iter(self._items.values())

    def __getitem__(self, index: int | slice) -> Any:
        return self._sliced(index) if isinstance(index, slice) else self._items[self._key(index)]

    def __setitem__(self, index: int, item: Any) -> None:
        self._put(self._key(index), item)

    def __delitem__(self, index: int | slice) -> None:
        self.pop(index)

    def __add__(self, other: Iterable[Any]) -> Self:
        return type(self)().extend([*self, *other])

    def __iadd__(self, other: Iterable[Any]) -> Self:
        return self.extend(other)

    def append(self, item: Any, /) -> Self:
        self._put(str(len(self)), item)
        return self

    def extend(self, items: Iterable[Any], /) -> Self:
        for item in list(items):
            self.append(item)
        return self

    def insert(self, index: int, module: Any) -> Self:
        items = list(self)
        items.insert(index, module)
        self._refill(items)
        return self

    def pop(self, key: int | slice) -> Any:
        removed, items = self[key], list(self)
        del items[key]
        self._refill(items)
        return removed


class _Dict(_Container):
    def __getitem__(self, key: str) -> Any:
        return self._items[key]

    def __setitem__(self, key: str, item: Any) -> None:
        self._put(key, item)

    def __delitem__(self, key: str) -> None:
        del self._items[key]

    def __iter__(self) -> Iterator[str]:
        return iter(self._items)

    def __contains__(self, key: str) -> bool:
        return key in self._items

    def keys(self) -> Iterable[str]:
        return self._items.keys()

    def values(self) -> Iterable[Any]:
        return self._items.values()

    def items(self) -> Iterable[tuple[str, Any]]:
        return self._items.items()

    def pop(self, key: str) -> Any:
        return self._items.pop(key)

    def clear(self) -> None:
        self._items.clear()

    def update(self, items: Any, /) -> None:
        for key, item in dict(items).items():
            self._put(key, item)


class Sequential(_List):
    def __init__(self, *args: Any) -> None:
        super().__init__()
        named = len(args) == 1 and isinstance(args[0], OrderedDict)
        for name, module in args[0].items() if named else enumerate(args):
            self.add_module(str(name), module)

    def _sliced(self, index: slice) -> Self:
        return type(self)(OrderedDict(list(self._modules.items())[index]))

    def forward(self, input: Any) -> Any:
        for module in self:
            input = module(input)
        return input


class ModuleList(_List):
    def __init__(self, modules: Iterable[Module] | None = None) -> None:
        super().__init__()
        self.extend(modules or ())

    def _child_lines(self) -> list[str]:
        """Neighbours that print alike are shown once."""
        lines, start = [], 0
        for text, run in itertools.groupby(map(repr, self)):
            count = len(list(run))
            last = start + count - 1
            lines.append(
                f"({start}-{last}): {count} x {text}" if count > 1 else f"({last}): {text}"
            )
            start += count
        return lines


class ModuleDict(_Dict):
    def __init__(self, modules: Mapping[str, Module] | None = None) -> None:
        super().__init__()
        self.update(modules or ())


class ParameterList(_OfParameters, _List):
    def __init__(self, values: Iterable[Tensor] | None = None) -> None:
        super().__init__()
        self.extend(() if values is None else values)

    def _kind(self, item: Tensor) -> str:
        return str(item.dtype)


class ParameterDict(_OfParameters, _Dict):
    def __init__(self, parameters: Any = None) -> None:
        super().__init__()
        self.update(parameters or ())

    def get(self, key: str, default: Any = None) -> Any:
        return self._items.get(key, default)

    def update(self, items: Any, /) -> None:
        # PyTorch sorts a plain dictionary's keys here, which fixes the order of parameters().
        unordered = isinstance(items, Mapping) and not isinstance(items, OrderedDict)
        super().update(sorted(items.items()) if unordered else items)
