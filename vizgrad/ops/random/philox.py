"""The CUDA generator's engine: Philox4x32-10, whose whole state is a seed and an offset.

Philox is a keyed hash of a counter, so every GPU thread can compute its own words at once.
"""

from __future__ import annotations

import struct
from typing import Any

_MULTIPLIERS = (0xD2511F53, 0xCD9E8D57)
_KEY_STEPS = (0x9E3779B9, 0xBB67AE85)
_LOW = 0xFFFFFFFF


def philox(counter: tuple[Any, Any, Any, Any], key: tuple[int, int]) -> tuple[Any, Any, Any, Any]:
    """Hash four 32-bit words, held in ints or in uint64 arrays of any backend."""
    a, b, c, d = counter
    key0, key1 = key
    for _ in range(10):
        left, right = a * _MULTIPLIERS[0], c * _MULTIPLIERS[1]
        a, b, c, d = (right >> 32) ^ b ^ key0, right & _LOW, (left >> 32) ^ d ^ key1, left & _LOW
        key0, key1 = (key0 + _KEY_STEPS[0]) & _LOW, (key1 + _KEY_STEPS[1]) & _LOW
    return a, b, c, d


class Philox:
    def __init__(self, seed: int) -> None:
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self.seed = seed
        self.position = 0  # PyTorch's offset: the words that each thread has used.

    def seek(self, offset: int) -> None:
        if offset % 4:
            raise RuntimeError("offset must be a multiple of 4")
        self.position = offset

    def next_words(self, xp: Any, rounds: int, threads: int) -> tuple[Any, Any, Any, Any]:
        """Each thread's next four words, `rounds` times over: four arrays, rounds by threads."""
        block = xp.arange(rounds, dtype="uint64")[:, None] + self.position // 4
        self.position += 4 * rounds
        thread = xp.arange(threads, dtype="uint64")
        counter = (block & _LOW, block >> 32, thread & _LOW, thread >> 32)
        return philox(counter, (self.seed & _LOW, self.seed >> 32))

    def to_bytes(self) -> bytes:
        return struct.pack("<QQ", self.seed, self.position)

    def load(self, state: bytes) -> None:
        if len(state) not in (8, 16):
            raise RuntimeError("RNG state is wrong size")
        seed, offset = struct.unpack("<QQ", state.ljust(16, b"\0"))
        self.seek(offset)
        self.seed = seed
