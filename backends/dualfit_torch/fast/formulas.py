"""Transcendental functions in float32, from arithmetic that works on whole vectors.

LLVM would call the C library for each value. These are right to within a few roundings.
"""

import math
from collections.abc import Callable, Sequence

from dualfit_torch.fast import expressions
from dualfit_torch.fast.expressions import Expr, at_least, at_most, where

# The first has so few bits that its product with any exponent is exact.
LN2_HIGH = 355 / 512
LN2_LOW = math.log(2) - LN2_HIGH
# Adding this rounds a float to a whole number, and its low bits then hold the exponent below.
ROUNDER = 1.5 * 2**23 + 126
# erf(x) / x as a ratio of polynomials in x squared, fitted for the least largest relative error.
_ERF_ABOVE = (1.12837915, 0.190407406, 0.0527488519, 0.00376565872, 0.000284883917, 2.05008319e-06)
_ERF_BELOW = (1.0, 0.502076911, 0.114109504, 0.0149692997, 0.00116254613, 3.80917354e-05)
_ERF_IS_ONE = 3.92  # from here on, in float32


def _polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    total = x * coefficients[-1]
    for coefficient in reversed(coefficients[1:-1]):
        total = (total + coefficient) * x
    return total + coefficients[0]


def _exp_parts(x: Expr) -> tuple[Expr, Expr]:
    """Return a power of two and a small number, such that exp(x) is 2 * half * (1 + small)."""
    x = at_most(at_least(x, -87.3), 89.5)  # where the power becomes zero, and infinite
    rounded = x * (1 / math.log(2)) + ROUNDER
    exponent = rounded - ROUNDER
    rest = x - exponent * LN2_HIGH - exponent * LN2_LOW
    series = _polynomial(rest, [1 / math.factorial(n) for n in range(1, 8)])
    return Expr("low_bits_as_exponent", rounded), rest * series


def _exp(x: Expr) -> Expr:
    half, small = _exp_parts(x)
    return half * (small * 2.0 + 2.0)


def _expm1_below_80(x: Expr) -> Expr:
    half, small = _exp_parts(x)
    power = half + half
    return power * small + (power - 1.0)


def _expm1(x: Expr) -> Expr:
    return where(x > 80.0, _exp(x), _expm1_below_80(x))


def _tanh(x: Expr) -> Expr:
    below = _expm1_below_80(abs(x) * -2.0)
    return Expr("copysign", below / (below + 2.0), x)


def _log(x: Expr) -> Expr:
    is_tiny = x < 2.0**-100  # the very smallest floats have no exponent to read
    normal = where(is_tiny, x * 2.0**32, x)
    mantissa = Expr("mantissa", normal)
    is_high = mantissa > math.sqrt(2)
    near_one = where(is_high, mantissa * 0.5, mantissa)
    ratio = (near_one - 1.0) / (near_one + 1.0)
    series = ratio * _polynomial(ratio * ratio, [2 / n for n in range(1, 11, 2)])
    found = (Expr("exponent", normal) + is_high - is_tiny * 32.0) * math.log(2) + series
    otherwise = where(x.equals(0.0), -math.inf, where(x < 0.0, math.nan, x))
    return where((x > 0.0) & (x < math.inf), found, otherwise)


def _log1p(x: Expr) -> Expr:
    rounded = x + 1.0
    corrected = _log(rounded) * (x / (rounded - 1.0))
    return where(rounded.equals(1.0) | x.equals(math.inf), x, corrected)


def _erf(x: Expr) -> Expr:
    square = x * x
    ratio = x * _polynomial(square, _ERF_ABOVE) / _polynomial(square, _ERF_BELOW)
    return where(abs(x) > _ERF_IS_ONE, Expr("copysign", 1.0, x), ratio)


FORMULAS: dict[str, Callable[..., Expr]] = {
    "exp": _exp,
    "expm1": _expm1,
    "log": _log,
    "log1p": _log1p,
    "tanh": _tanh,
    "sigmoid": lambda x: 1.0 / (_exp(-x) + 1.0),
    "erf": _erf,
    "maximum": expressions.maximum,
    "minimum": expressions.minimum,
}
