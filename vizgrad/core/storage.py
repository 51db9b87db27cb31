"""A flat block of memory. Tensors are windows on it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from vizgrad.core import backend
from vizgrad.core.options import CPU, device
from vizgrad.ops.absent import AbsentStorageMembers
from vizgrad.ops.declaration import Array
from vizgrad.ops.unsupported import Unsupported

if TYPE_CHECKING:  # A type checker should go on refusing those names.
    _Absent = object
else:
    _Absent = AbsentStorageMembers


class Storage(_Absent):
    __slots__ = ("__weakref__", "block", "device", "numpy_shared", "serial")

    def __init__(self, block: Array, where: device) -> None:
        self.block = block  # Contiguous, of any shape: most storages are never seen flat.
        self.device = where
        self.numpy_shared = False
        self.serial = 0  # For whoever records.

    @property
    def flat(self) -> Array:
        return self.block.reshape(-1)

    def nbytes(self) -> int:
        return int(self.block.nbytes)

    size = __len__ = nbytes

    def data_ptr(self) -> int:
        block = self.block
        if not block.size:
            return 0
        return int(block.ctypes.data if isinstance(block, np.ndarray) else block.data.ptr)

    def shares_memory_with(self, other: Storage) -> bool:
        """Two storages meet only when both were made from the same NumPy memory."""
        return self is other or (
            self.numpy_shared
            and other.numpy_shared
            and np.may_share_memory(self.block, other.block)
        )

    def _bytes(self) -> Array:
        return backend.transfer(self.flat, self.device, CPU).view(np.uint8)

    def tolist(self) -> list[int]:
        return list(self._bytes().tolist())

    def __getitem__(self, index: int) -> int:
        return int(self._bytes()[check_index(index, len(self))])

    def __repr__(self) -> str:
        return listing(self.tolist(), f"UntypedStorage(device={self.device})")


def check_index(index: int, size: int) -> int:
    if isinstance(index, slice):
        raise Unsupported("A slice of a storage")
    if not -size <= index < size:
        raise IndexError(f"index {index} out of range for storage of size {size}")
    return index


def listing(values: Sequence[object], kind: str) -> str:
    rows = "\n ".join(map(str, values))
    return f" {rows}\n[torch.storage.{kind} of size {len(values)}]"
