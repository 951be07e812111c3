"""Each op as LLVM's instructions, on vectors of floats, of 64-bit integers or of booleans."""

import functools
from typing import Any

from llvmlite import ir

from dualfit_torch.fast.expressions import Expr, value
from dualfit_torch.fast.formulas import FORMULAS

FLOAT, INTEGER, BOOLEAN, WORD = ir.FloatType(), ir.IntType(64), ir.IntType(1), ir.IntType(32)
_COMPARISONS = ("<", "<=", ">", ">=", "==", "!=")
_MANTISSA_BITS, _EXPONENT_BIAS = 23, 127


def constant(kind: Any, number: float, lanes: int) -> Any:
    """Return a vector that has one number in every lane."""
    return ir.Constant(ir.VectorType(kind, lanes), [ir.Constant(kind, number)] * lanes)


def number(given: float, lanes: int) -> Any:
    """Return a Python number as a vector."""
    if isinstance(given, float):
        return constant(FLOAT, given, lanes)
    return constant(INTEGER, int(given), lanes)


def cast(b: Any, x: Any, kind: Any) -> Any:
    """Convert a vector to another kind of element."""
    found, wanted = x.type.element, ir.VectorType(kind, x.type.count)
    if found == kind:
        return x
    if kind == BOOLEAN:
        return apply(b, "!=", x, number(0, x.type.count))
    if kind == FLOAT:
        return (b.uitofp if found == BOOLEAN else b.sitofp)(x, wanted)
    if found == FLOAT:  # of a NaN, LLVM's plain conversion makes a value that spoils all it touches
        lanes = x.type.count
        return intrinsic(b, f"llvm.fptosi.sat.v{lanes}i{kind.width}.v{lanes}f32", wanted, x)
    if found.width > kind.width:
        return b.trunc(x, wanted)
    return (b.zext if found == BOOLEAN else b.sext)(x, wanted)


def intrinsic(b: Any, name: str, result: Any, *arguments: Any) -> Any:
    """Call one of LLVM's own functions."""
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return b.call(b.module.globals.get(name) or ir.Function(b.module, signature, name), arguments)


def apply(b: Any, op: str, *operands: Any) -> Any:
    """Return the result of an op. Operands of different kinds get the widest."""
    x = operands[0]
    if op in FORMULAS:
        formula = FORMULAS[op](*map(value, _alike(b, operands, INTEGER)))
        return _evaluated(b, formula, x.type.count)
    if op in ("float32", "int64", "bool"):
        return cast(b, x, {"float32": FLOAT, "int64": INTEGER, "bool": BOOLEAN}[op])
    if op == "int32":
        return cast(b, cast(b, x, WORD), INTEGER)
    if op == "where":
        return b.select(cast(b, x, BOOLEAN), *_alike(b, operands[1:], BOOLEAN))
    if op in ("and", "or"):
        return getattr(b, f"{op}_")(*_alike(b, operands, BOOLEAN))
    if op in _COMPARISONS or op in ("add", "sub", "mul", "neg"):
        operands = _alike(b, operands, INTEGER)
        if operands[0].type.element == INTEGER:
            return b.icmp_signed(op, *operands) if op in _COMPARISONS else getattr(b, op)(*operands)
    return _on_floats(b, op, *_alike(b, operands, FLOAT))


def _alike(b: Any, operands: Any, narrowest: Any) -> Any:
    kinds = [narrowest, *(operand.type.element for operand in operands)]
    widest = max(kinds, key=(BOOLEAN, INTEGER, FLOAT).index)
    return [cast(b, operand, widest) for operand in operands]


def _on_floats(b: Any, op: str, x: Any, *others: Any) -> Any:
    lanes = x.type.count
    if op in _COMPARISONS:
        return (b.fcmp_unordered if op == "!=" else b.fcmp_ordered)(op, x, *others)
    if op in ("add", "sub", "mul", "div", "neg"):
        return getattr(b, f"f{op}")(x, *others, flags=["contract"])
    if op in ("sqrt", "fabs", "copysign"):
        return intrinsic(b, f"llvm.{op}.v{lanes}f32", x.type, x, *others)

    word = functools.partial(constant, WORD, lanes=lanes)
    bits = b.bitcast(x, ir.VectorType(WORD, lanes))
    if op == "low_bits_as_exponent":
        return b.bitcast(b.shl(bits, word(_MANTISSA_BITS)), x.type)
    if op == "exponent":
        return b.sitofp(b.sub(b.lshr(bits, word(_MANTISSA_BITS)), word(_EXPONENT_BIAS)), x.type)
    assert op == "mantissa", op
    fraction = b.and_(bits, word(2**_MANTISSA_BITS - 1))
    return b.bitcast(b.or_(fraction, word(_EXPONENT_BIAS << _MANTISSA_BITS)), x.type)


def _evaluated(b: Any, formula: Expr, lanes: int) -> Any:
    """Return the result of a formula whose leaves are vectors and numbers."""
    results: dict[Expr, Any] = {}

    def result(x: Any) -> Any:
        if not isinstance(x, Expr):
            return number(x, lanes)
        if x.op == "value":
            return x.operands[0]
        if x not in results:
            results[x] = apply(b, x.op, *map(result, x.operands))
        return results[x]

    return result(formula)
