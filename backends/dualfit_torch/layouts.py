"""Where a module keeps a weight, and in what order of axes."""

import math
from typing import Any, NamedTuple

from dualfit.graph.checks import Shape
from dualfit.graph.variables import Variable
from dualfit.porting.code import Call, Name


class Place(NamedTuple):
    """Keras keeps a kernel as (*cells, inputs, outputs), and torch as (outputs, inputs, *cells).

    `kernel` is Keras's shape, if the weight is one; a `depthwise` one has a single input to torch.
    """

    path: str
    kernel: Shape | None = None
    depthwise: bool = False

    def shape_of(self, weight: Variable) -> Shape:
        """Return the shape that the module has for the weight."""
        return self._torch_shape if self.kernel else weight.shape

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
        """Turn an array or a tensor from Keras's layout to the module's."""
        if not self.kernel or len(self.kernel) == 2:
            return values.swapaxes(-1, -2) if self.kernel else values
        return values.reshape(self._flat[::-1]).swapaxes(0, 2).reshape(self._torch_shape)

    def take_back(self, values: Any) -> Any:
        """Turn an array or a tensor from the module's layout to Keras's."""
        if not self.kernel:
            return values
        return values.reshape(self._flat).swapaxes(0, 2).reshape(self.kernel)

    def taken_back(self, parameter: Name | Call) -> Any:
        """Return the code for `take_back`."""
        if not self.kernel:
            return parameter
        if len(self.kernel) == 2:
            return Name(f"{parameter}.mT")
        flat = Call("torch.reshape", parameter, self._flat)
        return Call("torch.reshape", Call("torch.swapaxes", flat, 0, 2), self.kernel)

    def laid_out(self, values: Name | Call) -> Any:
        """Return the code for `lay_out`."""
        if not self.kernel:
            return values
        flat = Call("torch.reshape", values, self._flat[::-1])
        return Call("torch.reshape", Call("torch.swapaxes", flat, 0, 2), self._torch_shape)
