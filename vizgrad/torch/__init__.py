"""PyTorch's names, on vizgrad's own engine: `from vizgrad import torch`."""

# ruff: noqa: F401, F403

from math import e, inf, nan, pi
from typing import TYPE_CHECKING, Any, TypeGuard

from vizgrad.core import generator as _generators
from vizgrad.core.generator import Generator
from vizgrad.core.modes import (
    enable_grad,
    inference_mode,
    is_grad_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from vizgrad.core.options import (
    TensorOptions,
    contiguous_format,
    device,
    get_default_device,
    layout,
    memory_format,
    preserve_format,
    set_default_device,
    strided,
)
from vizgrad.core.printing import set_printoptions
from vizgrad.core.size import Size
from vizgrad.core.tensor import Tensor
from vizgrad.ops import return_types
from vizgrad.ops.comparison import *
from vizgrad.ops.convolution import *
from vizgrad.ops.copies import *
from vizgrad.ops.dtypes import (
    bool,
    dtype,
    float16,
    float32,
    float64,
    get_default_dtype,
    int8,
    int16,
    int32,
    int64,
    set_default_dtype,
    uint8,
)
from vizgrad.ops.einsum import *
from vizgrad.ops.extrema import *
from vizgrad.ops.indexing import *
from vizgrad.ops.joining import *
from vizgrad.ops.matrices import *
from vizgrad.ops.pointwise import *
from vizgrad.ops.products import *
from vizgrad.ops.promotion import *
from vizgrad.ops.reductions import *
from vizgrad.ops.scans import *
from vizgrad.ops.scatter import *
from vizgrad.ops.selecting import *
from vizgrad.ops.softmax import *
from vizgrad.ops.sorting import *
from vizgrad.ops.statistics import *
from vizgrad.ops.unsupported import Unsupported, refuse_other_names
from vizgrad.ops.views import *
from vizgrad.torch.dtype_info import *
from vizgrad.torch.factories import *
from vizgrad.torch.random import *

__version__ = "2.13.0+vizgrad"

half, float, double = float16, float32, float64
short, int, long = int16, int32, int64

channels_last = memory_format.channels_last
sparse_coo, sparse_csr, sparse_csc = layout.sparse_coo, layout.sparse_csr, layout.sparse_csc
sparse_bsr, sparse_bsc = layout.sparse_bsr, layout.sparse_bsc

numel = Tensor.numel
is_floating_point = Tensor.is_floating_point
is_inference = Tensor.is_inference
detach = Tensor.detach


def is_tensor(obj: object, /) -> TypeGuard[Tensor]:
    return isinstance(obj, Tensor)


_SUBMODULES = ("autograd", "backends", "cuda", "linalg", "nn", "optim", "utils")

if TYPE_CHECKING:
    from vizgrad.torch import autograd, cuda, linalg, nn, optim, utils

    default_generator: Generator
else:

    def __getattr__(name: str) -> Any:
        if name == "default_generator":
            return _generators.default_generator()
        return refuse_other_names("torch", _SUBMODULES)(name)
