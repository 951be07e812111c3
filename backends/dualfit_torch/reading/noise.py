"""torch's random tensors. Their numbers come from the model's seed, like any other noise."""

from collections.abc import Callable
from typing import Any

from dualfit import layers, ops, random
from dualfit.errors import SettingError
from dualfit.graph.shapes import ROWS, is_by_row, known
from dualfit.graph.tensors import Value
from dualfit_torch.reading.context import Context


def _drawn(c: Context, draw: Callable[..., Value]) -> Value:
    """Return noise in the shape of the step's result."""
    (dims,) = c.shapes
    if not is_by_row(dims) and known(dims) != dims:
        raise SettingError("random numbers need the rows first; transpose them afterwards")

    def noise(x: Value) -> Value:
        return draw([ops.shape(x)[0] if length == ROWS else length for length in dims])

    return c.plain(layers.Lambda(noise), c.first)


def _standard(draw: Callable[..., Value]) -> Callable[..., Value]:
    return lambda c, *shape, size=None, dtype=None: _drawn(c, draw)


def _normal(c: Context, mean: Value = 0.0, std: Value = 1.0, size: Any = None) -> Value:
    return _drawn(c, random.normal) * std + mean


def _uniform(c: Context, start: float = 0.0, to: float = 1.0) -> Value:
    return _drawn(c, random.uniform) * (to - start) + start


def _bernoulli(c: Context, p: Value = 0.5) -> Value:
    return ops.cast(ops.less(_drawn(c, random.uniform), p), c.step.outputs.dtype)


STEPS: dict[str, Callable[..., Value]] = {
    **dict.fromkeys(["randn", "randn_like"], _standard(random.normal)),
    **dict.fromkeys(["rand", "rand_like"], _standard(random.uniform)),
    "normal": lambda c, *args, **kwargs: ops.stop_gradient(_normal(c, *args, **kwargs)),
    "normal_": _normal,
    "uniform_": _uniform,
    "bernoulli": lambda c, x, p=None: _bernoulli(c, x if p is None else p),
    "bernoulli_": _bernoulli,
}
