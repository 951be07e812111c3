"""Reading a model without nonlinearities as one straight line."""

from typing import Any, NamedTuple

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.network import Network
from dualfit.layers.base import BatchNormalization, Dense, LayerNormalization


class Line(NamedTuple):
    """`y = x @ slope + intercept`.

    Floats for one input and one output; otherwise arrays of (inputs, outputs) and (outputs,).
    """

    slope: Any
    intercept: Any

    def __repr__(self) -> str:
        if isinstance(self.slope, float):
            return f"Line(slope={self.slope:.6g}, intercept={self.intercept:.6g})"
        return f"Line(slope={self.slope!r}, intercept={self.intercept!r})"


def line_of(network: Network, weights: Array) -> Line:
    """Multiply a network out, in float64, from its last stage back to the data's own units."""
    slope, intercept = np.eye(network.outputs), np.zeros(network.outputs)

    def standardize(mean: Array, divisor: Array) -> None:
        nonlocal slope, intercept
        slope = slope / divisor[:, None]
        intercept = intercept - mean @ slope

    for stage in reversed(network.stages):
        layer = stage.layer
        own = {
            n: weights[p.span].reshape(p.shape).astype(float) for n, p in stage.parameters.items()
        }
        if stage.function or isinstance(layer, LayerNormalization):
            cause = stage.function.name if stage.function else "LayerNormalization"
            raise SettingError(f"The model is not a line, because of its {cause}; use predict.")
        if (shift := own.get("bias", own.get("beta"))) is not None:
            intercept = intercept + shift @ slope
        if isinstance(layer, Dense):
            slope = own["kernel"] @ slope
        elif isinstance(layer, BatchNormalization):
            slope = slope * own.get("gamma", np.ones(1))[:, None]
            standardize(own["moving_mean"], np.sqrt(own["moving_variance"] + layer.epsilon))
        elif stage.moments:
            standardize(*stage.moments)
    for moments in reversed(network.scaling):
        standardize(*moments)
    return Line(slope.item(), intercept.item()) if slope.size == 1 else Line(slope, intercept)
