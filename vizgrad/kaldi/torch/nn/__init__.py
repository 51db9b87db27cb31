"""Kaldi's design has no modules, so `functional` is all that there is of `torch.nn`."""

from typing import NoReturn

from vizgrad.kaldi.errors import NotInDesign
from vizgrad.kaldi.torch.nn import functional

__all__ = ["functional"]


def __getattr__(name: str) -> NoReturn:
    raise AttributeError(name) if name.startswith("__") else NotInDesign(f"torch.nn.{name}")
