"""Optimizers. Each step writes to the parameters in place, and so moves their versions."""

from typing import TYPE_CHECKING

from vizgrad.ops.unsupported import refuse_other_names
from vizgrad.torch.optim.algorithms import SGD, Adam, AdamW, RMSprop
from vizgrad.torch.optim.optimizer import Optimizer

__all__ = ["SGD", "Adam", "AdamW", "Optimizer", "RMSprop"]

if not TYPE_CHECKING:
    __getattr__ = refuse_other_names("torch.optim")
