"""`torch.nn.functional` under Kaldi's rules."""

from typing import Any as _Any

from vizgrad.kaldi.names import look_up as _look_up
from vizgrad.torch.nn import functional as _builtin


def __getattr__(name: str) -> _Any:
    return globals().setdefault(name, _look_up(_builtin, name))
