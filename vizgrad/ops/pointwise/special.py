"""The error function, which NumPy lacks."""

from __future__ import annotations

import math
from functools import cache
from typing import Any

import numpy as np

from vizgrad.ops.declaration import Array

_POINTS_PER_UNIT = 64
_SATURATED = 6  # From here on, erf is 1 to double precision.


@cache
def _taylor_table() -> Array:
    """Row n holds the nth Taylor coefficient of erf around each point of a grid."""
    x = np.arange(_SATURATED * _POINTS_PER_UNIT + 1) / _POINTS_PER_UNIT
    slope = 2 / math.sqrt(math.pi) * np.exp(-x * x)
    derivatives = [np.array([math.erf(each) for each in x]), slope]
    for n in range(7):
        derivatives.append(-2 * x * derivatives[-1] - 2 * n * derivatives[-2])
    return np.array([row / math.factorial(n) for n, row in enumerate(derivatives)])


def erf(xp: Any, input: Array) -> Array:
    terms = 9 if input.dtype.itemsize == 8 else 4
    table = xp.asarray(_taylor_table()[:terms].astype(input.dtype))
    size = xp.minimum(xp.abs(input), _SATURATED)
    nearest = xp.rint(xp.fmin(size, _SATURATED) * _POINTS_PER_UNIT)
    step, point = size - nearest / _POINTS_PER_UNIT, nearest.astype("int64")
    total = table[terms - 1].take(point)
    for n in reversed(range(terms - 1)):
        total = total * step + table[n].take(point)
    return xp.copysign(total, input)
