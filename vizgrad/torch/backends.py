"""Libraries that the built-in engine never uses, which scripts ask about as they start."""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from vizgrad.ops.unsupported import refuse_other_names

mps = SimpleNamespace(is_available=lambda: False, is_built=lambda: False)
cudnn = SimpleNamespace(is_available=lambda: False, benchmark=False, deterministic=False)

if not TYPE_CHECKING:
    __getattr__ = refuse_other_names("torch.backends")
