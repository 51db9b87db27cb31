"""What `import torch` gives under `--engine kaldi`: tensor-level PyTorch, on Kaldi's rules."""

from importlib import import_module as _import_module
from typing import Any as _Any

from vizgrad import torch as _builtin
from vizgrad.kaldi.names import look_up as _look_up
from vizgrad.kaldi.variable import Variable as Tensor

__all__ = ["Tensor", "detach", "is_tensor", "numel"]
__version__ = _builtin.__version__

detach = Tensor.detach
numel = Tensor.numel


def is_tensor(obj: object, /) -> bool:
    return isinstance(obj, Tensor)


def __getattr__(name: str) -> _Any:
    if name == "nn":
        return _import_module(f"{__name__}.nn")
    return globals().setdefault(name, _look_up(_builtin, name))
