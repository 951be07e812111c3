"""Products of matrices and tensors."""

import collections
import re
import string
from typing import Any

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.operations import Op
from dualfit.graph.shapes import Dims, Length, broadcast, check_axes, same_length
from dualfit.graph.tensors import Value
from dualfit.ops import shaping
from dualfit.ops.elementwise import multiply
from dualfit.ops.registry import public, rank_of


def _matmul_rule(left: Dims, right: Dims) -> Dims:
    if len(left) < 2 or len(right) < 2:
        raise SettingError("each needs two axes or more.")
    same_length([left[-1], right[-2]])
    return (*broadcast(left[:-2], right[:-2]), left[-2], right[-1])


def _lengths(operands: tuple[Dims, ...], subscripts: str) -> dict[str, Length]:
    """Return the length that each letter stands for."""
    terms = subscripts.partition("->")[0].split(",")
    if [len(term) for term in terms] != [len(dims) for dims in operands]:
        raise SettingError(f"{subscripts!r} does not have a letter for each of their axes.")
    found = collections.defaultdict(list)
    for term, dims in zip(terms, operands, strict=True):
        for letter, length in zip(term, dims, strict=True):
            found[letter].append(length)
    return {letter: same_length(lengths) for letter, lengths in found.items()}


def _einsum_rule(*operands: Dims, subscripts: str) -> Dims:
    if not re.fullmatch("[a-zA-Z,]*->[a-zA-Z]*", subscripts):
        raise checks.refuse("subscripts", "letters such as 'ij,jk->ik'", subscripts)
    lengths, result = _lengths(operands, subscripts), subscripts.partition("->")[2]
    if len(set(result)) < len(result) or not set(result) <= lengths.keys():
        raise SettingError(f"the result of {subscripts!r} has a new or a repeated letter.")
    return tuple(lengths[letter] for letter in result)


def _einsum_mixes(*operands: Dims, subscripts: str) -> bool:
    return sum(not isinstance(n, int) for n in _lengths(operands, subscripts).values()) > 1


_matmul = Op("matrix_product", np.matmul, _matmul_rule, "float")
_einsum = Op(
    "einsum",
    lambda *xs, subscripts: np.einsum(subscripts, *xs),
    _einsum_rule,
    "float",
    mixes=_einsum_mixes,
)


@public
def matmul(x1: Value, x2: Value) -> Value:
    """The matrix product over the last two axes, as NumPy's `@`."""
    if rank_of(x2) == 1:
        return shaping.squeeze(matmul(x1, shaping.expand_dims(x2, -1)), -1)
    if rank_of(x1) == 1:
        return shaping.squeeze(matmul(shaping.expand_dims(x1, 0), x2), -2)
    return _matmul(x1, x2)


@public
def einsum(subscripts: str, *operands: Value) -> Value:
    """A sum of products in Einstein's notation, such as `"bij,bjk->bik"`."""
    given, arrow, result = checks.text("subscripts", subscripts).replace(" ", "").partition("->")
    terms = given.split(",")
    if len(terms) != len(operands):
        raise SettingError(f"{subscripts!r} does not have a term for each of the operands.")
    # Spell out any ellipsis, and any result that is left implicit.
    spare = "".join(letter for letter in string.ascii_letters if letter not in subscripts)
    covered = [
        rank_of(x) - len(term) + 3 if "..." in term else 0
        for term, x in zip(terms, operands, strict=True)
    ]
    dots = spare[: max(covered)]
    terms = [t.replace("...", dots[len(dots) - n :]) for t, n in zip(terms, covered, strict=True)]
    if not arrow:
        once = [letter for letter in given if letter.isalpha() and given.count(letter) == 1]
        result = "..." + "".join(sorted(once))
    return _einsum(*operands, subscripts=f"{','.join(terms)}->{result.replace('...', dots)}")


@public
def tensordot(x1: Value, x2: Value, axes: Any = 2) -> Value:
    """Sum products over the last `axes` of one and the first of another, or over two lists."""
    if isinstance(axes, int):
        axes = (list(range(-axes, 0)), list(range(axes)))
    left = list(string.ascii_lowercase[: rank_of(x1)])
    right = list(string.ascii_uppercase[: rank_of(x2)])
    for own, other in zip(
        check_axes(axes[0], len(left)), check_axes(axes[1], len(right)), strict=True
    ):
        right[other] = left[own]
    result = [letter for letter in left + right if (letter in left) != (letter in right)]
    return einsum(f"{''.join(left)},{''.join(right)}->{''.join(result)}", x1, x2)


@public
def dot(x1: Value, x2: Value) -> Value:
    """NumPy's `dot`: over the last axis of one, and the last but one (or only one) of another."""
    if not rank_of(x1) or not rank_of(x2):
        return multiply(x1, x2)
    return matmul(x1, x2) if rank_of(x2) <= 2 else tensordot(x1, x2, (-1, -2))


@public
def outer(x1: Value, x2: Value) -> Value:
    """Each value of one times each value of another, as a matrix."""
    return multiply(shaping.reshape(x1, (-1, 1)), shaping.reshape(x2, (1, -1)))
