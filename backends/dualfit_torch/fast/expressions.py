"""Formulas for one value, written with Python's operators."""

from collections.abc import Callable
from typing import Any


def _operator(op: str) -> Callable[..., "Expr"]:
    return lambda *operands: Expr(op, *operands)


def _reflected(op: str) -> Callable[..., "Expr"]:
    return lambda right, left: Expr(op, left, right)


class Expr:
    """An op on other expressions, on numbers, or on arrays, of which it takes one value each."""

    __array_ufunc__ = None  # so that `array * expression` comes here, and not to NumPy

    def __init__(self, op: str, *operands: Any) -> None:
        self.op, self.operands = op, operands

    __add__, __radd__ = _operator("add"), _reflected("add")
    __sub__, __rsub__ = _operator("sub"), _reflected("sub")
    __mul__, __rmul__ = _operator("mul"), _reflected("mul")
    __truediv__, __rtruediv__ = _operator("div"), _reflected("div")
    __lt__, __le__, __gt__, __ge__ = map(_operator, ("<", "<=", ">", ">="))
    __and__, __or__ = _operator("and"), _operator("or")
    __neg__, __abs__ = _operator("neg"), _operator("fabs")
    equals, differs = _operator("=="), _operator("!=")


def value(source: Any) -> Expr:
    """Make an expression of an array or a number, so that operators do not compute at once."""
    return Expr("value", source)


where = _operator("where")
sqrt, exp, expm1, log, log1p = map(_operator, ("sqrt", "exp", "expm1", "log", "log1p"))
tanh, sigmoid, erf = map(_operator, ("tanh", "sigmoid", "erf"))


def at_least(x: Expr, low: Any) -> Expr:
    """The larger of two. A NaN in `x` stays one."""
    return where(x < low, low, x)


def at_most(x: Expr, high: Any) -> Expr:
    """The smaller of two. A NaN in `x` stays one."""
    return where(x > high, high, x)


def maximum(a: Expr, b: Expr) -> Expr:
    """The larger of two, or NaN if either is."""
    return where((a > b) | a.differs(a), a, b)


def minimum(a: Expr, b: Expr) -> Expr:
    """The smaller of two, or NaN if either is."""
    return where((a < b) | a.differs(a), a, b)
