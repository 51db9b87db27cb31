"""Answers for scripts that look for Apple's GPU before they settle on a device."""

from types import SimpleNamespace
from typing import TYPE_CHECKING

from vizgrad.ops.unsupported import refuse_other_names

mps = SimpleNamespace(is_available=lambda: False, is_built=lambda: False)

if not TYPE_CHECKING:
    __getattr__ = refuse_other_names("torch.backends")
