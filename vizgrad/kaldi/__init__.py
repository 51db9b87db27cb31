"""Kaldi's design for autograd: one Node per base, gradients as views, and changes by region."""

from vizgrad.kaldi.chain import DeallocateOp, Op
from vizgrad.kaldi.errors import CheckerError, NotInDesign
from vizgrad.kaldi.node import Node, Rebaser
from vizgrad.kaldi.state import debug_mode, set_debug_mode
from vizgrad.kaldi.variable import Variable, overwrite

__all__ = [
    "CheckerError",
    "DeallocateOp",
    "Node",
    "NotInDesign",
    "Op",
    "Rebaser",
    "Variable",
    "debug_mode",
    "overwrite",
    "set_debug_mode",
]
