"""Arithmetic that rounds as PyTorch's vectorised CPU kernels do, so that draws agree to the bit."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.floating[Any]]
f32 = np.float32

# The Cephes library's polynomials, highest power first.
_LOG = np.array(
    [
        *(7.0376836292e-2, -1.1514610310e-1, 1.1676998740e-1, -1.2420140846e-1, 1.4249322787e-1),
        *(-1.6668057665e-1, 2.0000714765e-1, -2.4999993993e-1, 3.3333331174e-1),
    ],
    f32,
)
_SIN = np.array([-1.9515295891e-4, 8.3321608736e-3, -1.6666654611e-1], f32)
_COS = np.array([2.443315711809948e-5, -1.388731625493765e-3, 4.166664568298827e-2], f32)
_QUARTER_PI_IN_PARTS = np.array([0.78515625, 2.4187564849853515625e-4, 3.77489497744594108e-8], f32)


def fma32(a: Any, b: Any, c: Any) -> Any:
    """`a * b + c` with one rounding: a product of float32s is exact in float64."""
    return (np.multiply(a, b, dtype=np.float64) + c).astype(f32)


def fma64(a: Floats, b: float, c: float | Floats) -> Floats:
    """`a * b + c`, with the rounding errors of both steps recovered and added back (Dekker)."""
    product = a * b
    if not np.any(c) or not np.isfinite(b * 2.0**28):
        return product + c
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    product_error = ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low
    total = product + c
    c_as_added = total - product
    total_error = (product - (total - c_as_added)) + (c - c_as_added)
    result: Floats = total + (product_error + total_error)
    return result


def _halves(x: Any) -> tuple[Any, Any]:
    scaled = x * (2.0**27 + 1)
    high = scaled - (scaled - x)
    return high, x - high


def _horner(coefficients: Any, x: Floats) -> Any:
    result = coefficients[0]
    for coefficient in coefficients[1:]:
        result = fma32(result, x, coefficient)
    return result


def log32(value: Floats) -> Any:
    mantissa, exponent = np.frexp(value)
    small = mantissa < f32(0.707106781186547524)
    e = (exponent - small).astype(f32)
    x = np.where(small, mantissa + mantissa, mantissa) - f32(1)
    z = x * x
    y = fma32(_horner(_LOG, x) * x, z, e * f32(-2.12194440e-4))
    return fma32(e, f32(0.693359375), x + fma32(z, f32(-0.5), y))


def sin_cos32(angle: Floats) -> tuple[Any, Any]:
    octant = ((angle * f32(1.27323954473516)).astype(np.int32) + 1) & ~1
    x = angle
    for part in _QUARTER_PI_IN_PARTS:
        x = fma32(octant, -part, x)
    z = x * x
    s = fma32(_horner(_SIN, z) * z, x, x)
    c = fma32(_horner(_COS, z) * z, z, z * f32(-0.5)) + f32(1)
    sine, cosine = np.where(octant & 2, c, s), np.where(octant & 2, s, c)
    return np.where(octant & 4, -sine, sine), np.where((octant - 2) & 4, cosine, -cosine)
