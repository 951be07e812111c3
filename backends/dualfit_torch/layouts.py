"""Where a module keeps a weight, and in what order of axes."""

import math
from typing import Any, NamedTuple

import numpy as np

from dualfit.graph.checks import Array, Shape
from dualfit.porting.code import Call, Method, Name

# Keras's GRU has its gates as update, reset, candidate; torch's swaps the first two.
GRU_GATES = (1, 0, 2)


def with_gates(values: Array, order: Shape, axis: int = -1) -> Array:
    """Return a recurrent layer's weight with its gates, which lie along an axis, in an order."""
    gates = np.split(values, len(order), axis)
    return np.concatenate([gates[gate] for gate in order], axis)


class Place(NamedTuple):
    """Keras keeps a kernel as (*cells, inputs, outputs), and torch as (outputs, inputs, *cells).

    `kernel` is Keras's shape, if the weight is one; a `depthwise` one has a single input to torch.
    Only torch's own recurrent modules have `gates` in another order, or keep a bias's `second` row
    apart. No code reads such weights, so only `parts` knows of the two.
    """

    path: str
    kernel: Shape | None = None
    depthwise: bool = False
    gates: Shape = (0,)
    second: str | None = None

    @property
    def paths(self) -> list[str]:
        """Those of the tensors that hold the weight."""
        return [self.path, self.second] if self.second else [self.path]

    def within(self, module: str) -> "Place":
        """Return the place as seen from what holds the module under some name."""
        second = self.second and f"{module}.{self.second}"
        return self._replace(path=f"{module}.{self.path}", second=second)

    def parts(self, values: Array) -> dict[str, Array]:
        """Return what each tensor holds of an array in Keras's layout, by path."""
        own = self.lay_out(with_gates(values, self.gates) if len(self.gates) > 1 else values)
        return dict(zip(self.paths, own if self.second else [own], strict=True))

    @property
    def _torch_shape(self) -> Shape:
        assert self.kernel
        *cells, inputs, outputs = self.kernel
        return (inputs * outputs, 1, *cells) if self.depthwise else (outputs, inputs, *cells)

    @property
    def _flat(self) -> Shape:
        """Torch's shape, with the cells as one axis."""
        return (*self._torch_shape[:2], math.prod(self._torch_shape[2:]))

    def lay_out(self, values: Any) -> Any:
        """Turn an array or a tensor from Keras's order of axes to the module's."""
        if not self.kernel or len(self.kernel) == 2:
            return values.swapaxes(-1, -2) if self.kernel else values
        return values.reshape(self._flat[::-1]).swapaxes(0, 2).reshape(self._torch_shape)

    def laid_out(self, values: Any) -> Any:
        """Return the code for `lay_out`."""
        if not self.kernel:
            return values
        flat = Method(values, "reshape", self._flat[::-1])
        return Method(Method(flat, "swapaxes", 0, 2), "reshape", self._torch_shape)

    def taken_back(self, parameter: Name | Call) -> Any:
        """Return the code that gives the module's tensor Keras's order of axes."""
        if not self.kernel:
            return parameter
        if len(self.kernel) == 2:
            return Method(parameter, "t")
        flat = Method(parameter, "reshape", self._flat)
        return Method(Method(flat, "swapaxes", 0, 2), "reshape", self.kernel)
