"""How PyTorch's CPU kernels turn Mersenne Twister words into numbers. Results are flat arrays."""

import math
from typing import Any

import numpy as np

from vizgrad.ops.random.mersenne import MersenneTwister
from vizgrad.ops.random.rounding import f32, fma32, fma64, log32, sin_cos32

_BLOCK = 16


class CpuSampler:
    def __init__(self, engine: MersenneTwister) -> None:
        self.engine = engine

    def _unit(self, count: int, dtype: Any = np.float64) -> Any:
        """Uniform in [0, 1), from as many bits as the type's mantissa holds."""
        if dtype == np.float64:
            return (self.engine.double_words(count) & (2**53 - 1)) * 2.0**-53
        return (self.engine.words(count) & (2**24 - 1)).astype(f32) * f32(2.0**-24)

    def uniform(self, count: int, dtype: np.dtype[Any], low: float, high: float) -> Any:
        values = self._unit(count, dtype)
        if dtype == np.float64:
            values = fma64(values, high - low, low)
        elif (low, high) != (0, 1):
            values = fma32(values, f32(high) - f32(low), f32(low))
        values = values.astype(dtype, copy=False)
        values[values == dtype.type(high)] = low  # Rounding must not reach the open end.
        return values

    def normal(
        self, count: int, dtype: np.dtype[Any], mean: float, std: float, contiguous: bool
    ) -> Any:
        if count < _BLOCK or not contiguous:
            return fma64(np.array(self._normals_in_pairs(count)), std, mean).astype(dtype)
        whole = count - count % _BLOCK
        units = self._unit(whole if dtype == np.float16 else count, dtype)
        # A ragged end is covered by one more block, which overlaps the one before it.
        if whole < count:
            units = np.concatenate([units[:whole], self._unit(_BLOCK, dtype)])
        values = _box_muller(units.reshape(-1, 2, _BLOCK // 2), mean, std).reshape(-1)
        if whole < count:
            values = np.concatenate([values[: count - _BLOCK], values[whole:]])
        return values.astype(dtype, copy=False)

    def _normals_in_pairs(self, count: int) -> list[float]:
        """Each pair of uniforms makes two. An odd one out waits in the engine for the next call."""
        spare = self.engine.spare_normal
        values = [] if spare is None else [spare]
        units = self._unit((count - len(values) + 1) // 2 * 2).tolist()
        for turn, depth in zip(units[::2], units[1::2], strict=True):
            radius, angle = math.sqrt(-2 * math.log1p(-depth)), 2 * math.pi * turn
            values += radius * math.cos(angle), radius * math.sin(angle)
        self.engine.spare_normal = values.pop() if len(values) > count else None
        return values

    def integers(self, count: int, low: int, span: int, wide: bool) -> Any:
        words = self.engine.double_words(count) if wide else self.engine.words(count)
        return (words % span if span < 2**64 else words).astype(np.int64) + low

    def bernoulli(self, count: int, p: float) -> Any:
        return self._unit(count) < p

    def bernoulli_each(self, p: Any) -> Any:
        return self._unit(p.size, p.dtype) < p

    def exponential(self, count: int, dtype: np.dtype[Any], rate: float) -> Any:
        units = -self._unit(count)
        if dtype == np.float64:  # NumPy's vectorised log1p can differ from C's in the last bit.
            return -1 / rate * np.array([math.log1p(unit) for unit in units.tolist()])
        return (-1 / rate * np.log1p(units)).astype(dtype)

    def permutation(self, count: int) -> Any:
        order = list(range(count))
        steps = self.engine.words(max(count - 1, 0)) % np.arange(count, 1, -1).astype(np.uint64)
        for here, step in enumerate(steps.tolist()):
            order[here], order[here + step] = order[here + step], order[here]
        return np.array(order, np.int64)

    def choices(self, weights: Any, count: int) -> Any:
        """For each row of `weights`, `count` indices drawn with replacement."""
        totals = np.cumsum(weights, axis=1)
        shares = totals / totals[:, -1:]
        units = self._unit(len(weights) * count).reshape(-1, count)
        return np.array(
            [np.searchsorted(*row) for row in zip(shares, units, strict=True)], np.int64
        )


def _box_muller(blocks: Any, mean: float, std: float) -> Any:
    """In each block, the first half gives the radii and the second half the angles."""
    depth, turn = 1 - blocks[:, :1], blocks[:, 1:]
    if blocks.dtype == f32:
        radius = np.sqrt(f32(-2) * log32(depth))
        sine, cosine = sin_cos32(f32(2 * math.pi) * turn)
        return fma32(np.concatenate([radius * cosine, radius * sine], axis=1), f32(std), f32(mean))
    # The C library's functions, since NumPy's own differ from them in the last digit.
    log, sin, cos = (np.vectorize(each, [float]) for each in (math.log, math.sin, math.cos))
    radius, angle = np.sqrt(-2 * log(depth)), 2 * math.pi * turn
    return fma64(np.concatenate([radius * cos(angle), radius * sin(angle)], axis=1), std, mean)
