"""The CPU generator's engine: a Mersenne Twister whose words and state bytes are PyTorch's."""

from __future__ import annotations

import struct
from collections import OrderedDict

import numpy as np
from numpy.typing import NDArray

_WORDS = 624
_HEAD = struct.Struct("<QiiQ")  # seed, words left, seeded, next word
_TAIL = struct.Struct("<8xd8xi12x")  # spare normal, whether it is valid
_STATE_SIZE = _HEAD.size + 8 * _WORDS + _TAIL.size

# The state's bytes have no room for the position, so it is remembered for the latest saves.
_saved_positions: OrderedDict[int, int | None] = OrderedDict()
_REMEMBERED = 4096


class MersenneTwister:
    def __init__(self, seed: int) -> None:
        self._bits = np.random.MT19937(0)
        self._seeder = np.random.RandomState(self._bits)  # Seeds the way PyTorch does.
        self.reseed(seed)

    def reseed(self, seed: int) -> None:
        self._seeder.seed(seed & 0xFFFFFFFF)
        self.seed = seed
        self.position: int | None = 0  # Words drawn; unknown for a state saved elsewhere.
        self.spare_normal: float | None = None  # Box-Muller makes two at a time.

    def words(self, count: int) -> NDArray[np.uint64]:
        """The next 32-bit words, in 64-bit slots."""
        if self.position is not None:
            self.position += count
        return self._bits.random_raw(count)

    def double_words(self, count: int) -> NDArray[np.uint64]:
        words = self.words(2 * count)
        return words[::2] << np.uint64(32) | words[1::2]

    def to_bytes(self) -> bytes:
        twister = self._bits.state["state"]
        used = twister["pos"]
        state = (
            _HEAD.pack(self.seed, _WORDS + 1 - used, True, 0 if self.position == 0 else used)
            + twister["key"].astype("<u8").tobytes()
            + _TAIL.pack(self.spare_normal or 0.0, self.spare_normal is not None)
        )
        _saved_positions[hash(state)] = self.position
        if len(_saved_positions) > _REMEMBERED:
            _saved_positions.popitem(last=False)
        return state

    def load(self, state: bytes) -> None:
        if len(state) != _STATE_SIZE:
            raise RuntimeError(
                f"Expected a CPUGeneratorImplState of size {_STATE_SIZE} but found the input RNG "
                f"state size to be {len(state)}"
            )
        seed, left, seeded, following = _HEAD.unpack_from(state)
        if not (seeded and 0 < left <= _WORDS and following <= _WORDS):
            raise RuntimeError("Invalid mt19937 state")
        key = np.frombuffer(state, "<u8", _WORDS, _HEAD.size).astype(np.uint32)
        self._bits.state = {
            "bit_generator": "MT19937",
            "state": {"key": key, "pos": _WORDS + 1 - left},
        }
        spare, has_spare = _TAIL.unpack(state[-_TAIL.size :])
        self.seed = seed
        self.position = _saved_positions.get(hash(state)) if following else 0
        self.spare_normal = spare if has_spare else None
