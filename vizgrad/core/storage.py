"""A flat block of memory. Tensors are windows on it."""

from __future__ import annotations

import numpy as np

from vizgrad.core.options import device
from vizgrad.ops.declaration import Array


class Storage:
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

    def __repr__(self) -> str:
        return f"[torch.storage.UntypedStorage(device={self.device}) of size {self.nbytes()}]"
