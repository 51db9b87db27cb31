"""Where a new tensor lives and what it holds: `device`, `layout` and `TensorOptions`."""

from __future__ import annotations

import enum
import threading
from typing import Any, NamedTuple, TypeAlias, overload

from vizgrad.ops import dtypes

_DEVICE_TYPES = (
    "cpu, cuda, ipu, xpu, mkldnn, opengl, opencl, ideep, hip, ve, fpga, maia, xla, lazy, vulkan, "
    "mps, meta, hpu, mtia, privateuseone"
)


class device:
    """A kind of device and perhaps an index. Naming one does not mean that it is there."""

    __slots__ = ("index", "type")
    type: str
    index: int | None

    def __init__(self, type: DeviceLike, index: int | None = None) -> None:
        if isinstance(type, device):
            kind, index = type.type, type.index
        elif isinstance(type, int):
            kind, index = "cuda", type
        elif isinstance(type, str):
            kind, index = _parse_device(type, index)
        else:
            raise TypeError(
                "device() received an invalid combination of arguments - got "
                f"({type.__class__.__name__}), but expected a torch.device, a string or an index"
            )
        if index is not None and index < 0:
            raise RuntimeError("Device index must not be negative")
        object.__setattr__(self, "type", kind)
        object.__setattr__(self, "index", index)

    def __setattr__(self, name: str, value: object) -> None:
        raise AttributeError(f"attribute '{name}' of 'torch.device' objects is not writable")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, device) and (self.type, self.index) == (other.type, other.index)

    def __hash__(self) -> int:
        return hash((self.type, self.index))

    def __str__(self) -> str:
        return self.type if self.index is None else f"{self.type}:{self.index}"

    def __repr__(self) -> str:
        index = "" if self.index is None else f", index={self.index}"
        return f"device(type='{self.type}'{index})"

    def __reduce__(self) -> tuple[Any, ...]:
        return device, (self.type, self.index)

    def __enter__(self) -> device:
        """Inside `with torch.device(...)`, factories make their tensors here."""
        _thread.default_devices.append(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _thread.default_devices.pop()


DeviceLike: TypeAlias = device | str | int


def _parse_device(text: str, index: int | None) -> tuple[str, int | None]:
    if not text:
        raise RuntimeError("Device string must not be empty")
    kind, colon, digits = text.partition(":")
    if not kind.isidentifier() or (
        colon and not (digits.isdecimal() and str(int(digits)) == digits)
    ):
        raise RuntimeError(f"Invalid device string: '{text}'")
    if kind not in _DEVICE_TYPES.split(", "):
        raise RuntimeError(
            f"Expected one of {_DEVICE_TYPES} device type at start of device string: {kind}"
        )
    if colon and index is not None:
        raise RuntimeError(
            f"type (string) must not include an index because index was passed explicitly: {text}"
        )
    return kind, int(digits) if colon else index


CPU = device("cpu")


class _ThreadState(threading.local):
    def __init__(self) -> None:
        self.default_devices = [CPU]


_thread = _ThreadState()


def get_default_device() -> device:
    return _thread.default_devices[-1]


def set_default_device(where: DeviceLike | None, /) -> None:
    _thread.default_devices[0] = CPU if where is None else device(where)


class _TorchEnum(enum.Enum):
    def __repr__(self) -> str:
        return f"torch.{self.name}"

    __str__ = __repr__


class layout(_TorchEnum):
    """How elements are arranged. Options may name any; only strided tensors can be made."""

    strided = "Strided"
    sparse_coo = "Sparse"
    sparse_csr = "SparseCsr"
    sparse_csc = "SparseCsc"
    sparse_bsr = "SparseBsr"
    sparse_bsc = "SparseBsc"


class memory_format(_TorchEnum):
    contiguous_format = enum.auto()
    preserve_format = enum.auto()
    channels_last = enum.auto()


strided = layout.strided
contiguous_format = memory_format.contiguous_format
preserve_format = memory_format.preserve_format


class Backend(enum.Enum):
    """The family of kernels that a device and a layout select."""

    CPU = enum.auto()
    CUDA = enum.auto()
    SparseCPU = enum.auto()
    SparseCUDA = enum.auto()


# Inside TensorOptions, methods shadow these three names.
Device: TypeAlias = device
Layout: TypeAlias = layout
DType: TypeAlias = dtypes.dtype


class _Fields(NamedTuple):
    """None means unset, which is not the same as holding the default."""

    dtype: DType | None = None
    device: Device | None = None
    layout: Layout | None = None
    requires_grad: bool | None = None
    is_variable: bool | None = None


_READ: Any = object()


class TensorOptions:
    """An immutable set of choices for a new tensor, any of which may be left unset.

    As in C++, each choice is one method. `options.dtype()` reads it, falling back on the default;
    `options.dtype(float64)` returns a copy with it set, and `options.dtype(None)` one without.
    """

    __slots__ = ("_fields",)

    def __init__(
        self,
        *choices: DType | Layout | Backend | DeviceLike,
        dtype: DType | type | None = None,
        device: DeviceLike | None = None,
        layout: Layout | None = None,
        requires_grad: bool | None = None,
        is_variable: bool | None = None,
    ) -> None:
        """Positional `choices` are told apart by type: `TensorOptions("cuda", 1, float64)`."""
        for choice in choices:
            if isinstance(choice, dtypes.dtype):
                dtype = choice
            elif isinstance(choice, Layout):
                layout = choice
            elif isinstance(choice, Backend):
                device = "cuda" if choice.name.endswith("CUDA") else "cpu"
            elif isinstance(choice, int) and isinstance(device, str):
                device = Device(device, choice)
            else:
                device = choice
        if layout is not None and not isinstance(layout, Layout):
            raise TypeError(f"argument 'layout' must be torch.layout, not {type(layout).__name__}")
        if requires_grad is not None and not isinstance(requires_grad, bool):
            kind = type(requires_grad).__name__
            raise TypeError(f"argument 'requires_grad' must be bool, not {kind}")
        self._fields = _Fields(
            None if dtype is None else dtypes.as_dtype(dtype),
            device if device is None or isinstance(device, Device) else Device(device),
            layout,
            requires_grad,
            is_variable,
        )

    @staticmethod
    def defaults() -> TensorOptions:
        """Every choice set to what an unset one reads as now."""
        unset = TensorOptions()
        return TensorOptions(
            unset.dtype(),
            unset.device(),
            unset.layout(),
            requires_grad=unset.requires_grad(),
            is_variable=unset.is_variable(),
        )

    def merge(self, other: TensorOptions) -> TensorOptions:
        """These options, overridden by whatever `other` has set."""
        chosen = other._fields._asdict().items()
        return self._with(**{name: value for name, value in chosen if value is not None})

    def _with(self, **changes: Any) -> TensorOptions:
        return TensorOptions(**(self._fields._asdict() | changes))

    @overload
    def dtype(self, /) -> DType: ...
    @overload
    def dtype(self, value: DType | None, /) -> TensorOptions: ...
    def dtype(self, value: DType | None = _READ, /) -> DType | TensorOptions:
        if value is _READ:
            return self._fields.dtype or dtypes.get_default_dtype()
        return self._with(dtype=value)

    @overload
    def device(self, /) -> Device: ...
    @overload
    def device(self, value: DeviceLike | None, index: int | None = None, /) -> TensorOptions: ...
    def device(
        self, value: DeviceLike | None = _READ, index: int | None = None, /
    ) -> Device | TensorOptions:
        if value is _READ:
            return self._fields.device or get_default_device()
        return self._with(device=None if value is None else Device(value, index))

    @overload
    def device_index(self, /) -> int: ...
    @overload
    def device_index(self, value: int, /) -> TensorOptions: ...
    def device_index(self, value: int = _READ, /) -> int | TensorOptions:
        """Reads -1 where the device has no index. Setting one chooses CUDA."""
        if value is _READ:
            index = self.device().index
            return -1 if index is None else index
        return self.device("cuda", value)

    @overload
    def layout(self, /) -> Layout: ...
    @overload
    def layout(self, value: Layout | None, /) -> TensorOptions: ...
    def layout(self, value: Layout | None = _READ, /) -> Layout | TensorOptions:
        return (self._fields.layout or strided) if value is _READ else self._with(layout=value)

    @overload
    def requires_grad(self, /) -> bool: ...
    @overload
    def requires_grad(self, value: bool | None, /) -> TensorOptions: ...
    def requires_grad(self, value: bool | None = _READ, /) -> bool | TensorOptions:
        if value is _READ:
            return bool(self._fields.requires_grad)
        return self._with(requires_grad=value)

    @overload
    def is_variable(self, /) -> bool: ...
    @overload
    def is_variable(self, value: bool | None, /) -> TensorOptions: ...
    def is_variable(self, value: bool | None = _READ, /) -> bool | TensorOptions:
        return bool(self._fields.is_variable) if value is _READ else self._with(is_variable=value)

    def has_dtype(self) -> bool:
        return self._fields.dtype is not None

    def has_device(self) -> bool:
        return self._fields.device is not None

    def has_layout(self) -> bool:
        return self._fields.layout is not None

    def has_requires_grad(self) -> bool:
        return self._fields.requires_grad is not None

    def has_is_variable(self) -> bool:
        return self._fields.is_variable is not None

    def dtype_opt(self) -> DType | None:
        return self._fields.dtype

    def device_opt(self) -> Device | None:
        return self._fields.device

    def layout_opt(self) -> Layout | None:
        return self._fields.layout

    def requires_grad_opt(self) -> bool | None:
        return self._fields.requires_grad

    def is_variable_opt(self) -> bool | None:
        return self._fields.is_variable

    def backend(self) -> Backend:
        if self.device().type == "cpu":
            return Backend.CPU if self.layout() is strided else Backend.SparseCPU
        return Backend.CUDA if self.layout() is strided else Backend.SparseCUDA

    def __eq__(self, other: object) -> bool:
        return isinstance(other, TensorOptions) and self._fields == other._fields

    def __hash__(self) -> int:
        return hash(self._fields)

    def __repr__(self) -> str:
        shown = (
            f"{name}={value}" + (" (default)" if chosen is None else "")
            for (name, value), chosen in zip(
                self.defaults().merge(self)._fields._asdict().items(), self._fields, strict=True
            )
        )
        return f"TensorOptions({', '.join(shown)})"
