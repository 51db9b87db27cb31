"""How the built-in engine says that it lacks a part of PyTorch."""

import importlib
from collections.abc import Callable, Collection, Mapping
from types import ModuleType


class Unsupported(AttributeError):
    """A part of PyTorch that the built-in engine lacks. It is never approximated.

    It is an `AttributeError`, so that `hasattr(torch, "compile")` answers False.
    """

    def __init__(self, feature: str) -> None:
        super().__init__(feature)
        self.feature = feature

    def __str__(self) -> str:
        return (
            f"{self.feature} is not supported by vizgrad's built-in engine. "
            "To watch the script on real PyTorch, run it with --engine pytorch."
        )


def refuse_settings(function: str, given: Mapping[str, object], **usual: object) -> None:
    """For PyTorch's keywords that the engine accepts only with their `usual` values."""
    for name, value in given.items():
        if name not in usual:
            raise TypeError(f"{function}() got an unexpected keyword argument '{name}'")
        if value != usual[name]:
            raise Unsupported(f"{function}({name}={value!r})")


def refuse_other_names(owner: str, submodules: Collection[str] = ()) -> Callable[[str], ModuleType]:
    """A `__getattr__` for the module that PyTorch calls `owner`. It loads `submodules` on use."""

    def look_up(name: str) -> ModuleType:
        if name in submodules:
            return importlib.import_module(f"vizgrad.{owner}.{name}")
        if name.startswith("__"):  # Python's own protocols ask for these, not the script.
            raise AttributeError(f"module {owner!r} has no attribute {name!r}")
        raise Unsupported(f"{owner}.{name}")

    return look_up
