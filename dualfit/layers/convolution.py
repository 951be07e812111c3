"""Convolution: plain, transposed, depthwise and separable."""

import dataclasses
import functools
import math
from typing import Annotated, Any

from dualfit import activations, ops
from dualfit.activations import AnyActivation
from dualfit.constraints import AnyConstraint
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Flag, Shape, Width
from dualfit.graph.shapes import Dims, OpenShape, known
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.variables import Variable
from dualfit.initializers import AnyInitializer
from dualfit.layers.windows import DataFormat, Ends, Padding, Sizes, Spatial, Window, pad_ends
from dualfit.regularizers import AnyRegularizer


def _convolve(x: Value, kernel: Value, window: Window) -> Value:
    """Slide a kernel of (*cells, channels of a group, filters) along some input."""
    *_, channels, filters = kernel.shape
    groups = x.shape[-1] // channels

    def product(under: Value, matrix: Value) -> Value:
        if groups == 1:
            return ops.matmul(under, matrix)
        grouped = ops.reshape(under, (-1, math.prod(under.shape[1:-1]), groups, channels))
        found = ops.einsum("rpgc,cgf->rpgf", grouped, ops.reshape(matrix, (channels, groups, -1)))
        return ops.reshape(found, (-1, *under.shape[1:-1], filters))

    return functools.reduce(
        ops.add, (product(under, kernel[cell]) for cell, under in window.cells(x))
    )


def _convolve_each_channel(x: Value, kernel: Value, window: Window) -> Value:
    """Slide a kernel of (*cells, channels, multiplier), which keeps the channels apart."""
    return _convolve(x, ops.reshape(kernel, (*window.size, 1, -1)), window)


class _Convolution(Spatial, abstract=True):
    """What the kinds share. Each lists its own settings, in Keras's order."""

    needs_lengths = True

    def __post_init__(self) -> None:
        super().__post_init__()
        window, name = self.window, type(self).__name__
        if max(window.strides) > 1 and max(window.dilation) > 1:
            raise SettingError(f"{name} takes strides or a dilation_rate above 1, but not both.")
        if window.padding == "causal" and not isinstance(self, Conv1D):
            raise SettingError(f"Only Conv1D has causal padding; give {name} 'valid' or 'same'.")

    @property
    def window(self) -> Window:
        """The kernel's cells, and how it slides."""
        sizes = map(self.each, ("kernel_size", "strides", "dilation_rate"))
        return Window(next(sizes), next(sizes), next(sizes), self.settings["padding"])

    def _kernel_shapes(self, channels: int) -> dict[str, tuple[str, Shape]]:
        """Return, for the name of each kernel, the stem of its settings' names and its shape."""
        raise NotImplementedError

    def _filters(self, channels: int) -> int:
        filters: int = self.settings["filters"]
        return filters

    def _products(self, inputs: Value) -> Value:
        """Return the output, short of the bias."""
        raise NotImplementedError

    def _lengths(self, lengths: OpenShape) -> OpenShape:
        return self.window.places(lengths)

    def build(self, input_shape: OpenShape) -> None:
        self.check_input(input_shape)
        (channels,) = self._require_lengths(input_shape, -1)
        shapes = self._kernel_shapes(channels)
        if self.settings["use_bias"]:
            shapes["bias"] = ("bias", (self._filters(channels),))
        for name, (stem, shape) in shapes.items():
            self._add_weight(name, shape, stem)

    def _weight(self, place: int) -> Variable:
        if not self._added_weights:
            raise SettingError(
                f"{self.label} has no weights yet: give its model an Input, or data."
            )
        return self._added_weights[place]

    @property
    def bias(self) -> Variable | None:
        """The bias; None if the layer has none."""
        return self._weight(-1) if self.settings["use_bias"] else None

    def check_input(self, shape: OpenShape) -> None:
        super().check_input(shape)
        self._require_lengths(shape, -1)
        if not isinstance(self, _ConvTranspose):
            self.window.check_fits(self.label, shape)

    def formula(self, inputs: Value, training: bool) -> Value:
        products = self._products(inputs)
        return products if self.bias is None else ops.add(products, self.bias)

    def output_dims(self, inputs: Tensor) -> Dims:
        (channels,) = known(inputs.dims[-1:])
        return (inputs.dims[0], *self._lengths(inputs.shape[1:-1]), self._filters(channels))

    def call(self, inputs: Value, training: bool | None = None) -> Value:
        return activations.apply(self.settings["activation"], super().call(inputs))

    def shift(self) -> Variable | None:
        return self.bias


class _Conv(_Convolution, abstract=True):
    filters: Width
    kernel_size: Sizes
    strides: Sizes = 1
    padding: Padding = "valid"
    data_format: DataFormat | None = None
    dilation_rate: Sizes = 1
    groups: Width = 1
    activation: AnyActivation | None = None
    use_bias: Flag = True
    kernel_initializer: AnyInitializer = "glorot_uniform"
    bias_initializer: AnyInitializer = "zeros"
    kernel_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None
    _: dataclasses.KW_ONLY
    kernel_constraint: AnyConstraint | None = None
    bias_constraint: AnyConstraint | None = None

    def _kernel_shapes(self, channels: int) -> dict[str, tuple[str, Shape]]:
        if channels % self.groups or self.filters % self.groups:
            raise SettingError(
                f"{self.label} cannot split {channels} channels and {self.filters} filters into "
                f"{self.groups} groups; choose a number that divides both."
            )
        return {"kernel": ("kernel", (*self.window.size, channels // self.groups, self.filters))}

    @property
    def kernel(self) -> Variable:
        """The kernel, of (*kernel_size, channels / groups, filters)."""
        return self._weight(0)

    def _products(self, inputs: Value) -> Value:
        return _convolve(inputs, self.kernel, self.window)


class Conv1D(_Conv):
    """Slides `filters` kernels along signals of (steps, channels).

    `"valid"` adds no padding, and `"same"` keeps the length, divided by the stride. With
    `"causal"`, each output depends only on the steps up to its own.
    """

    rank = 1


class Conv2D(_Conv):
    """Slides `filters` kernels over images of (height, width, channels): `Conv2D(32, 3)`."""

    rank = 2


class Conv3D(_Conv):
    """Slides `filters` kernels through volumes of (depth, height, width, channels)."""

    rank = 3


def _output_padding(label: str, value: Any) -> int | Shape:
    many = isinstance(value, list | tuple)
    return tuple(checks.index(label, n) for n in value) if many else checks.index(label, value)


OutputPadding = Annotated[int | Shape, _output_padding]


class _ConvTranspose(_Convolution, abstract=True):
    filters: Width
    kernel_size: Sizes
    strides: Sizes = 1
    padding: Padding = "valid"
    output_padding: OutputPadding | None = None
    data_format: DataFormat | None = None
    dilation_rate: Sizes = 1
    activation: AnyActivation | None = None
    use_bias: Flag = True
    kernel_initializer: AnyInitializer = "glorot_uniform"
    bias_initializer: AnyInitializer = "zeros"
    kernel_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None
    _: dataclasses.KW_ONLY
    kernel_constraint: AnyConstraint | None = None
    bias_constraint: AnyConstraint | None = None

    def __post_init__(self) -> None:
        super().__post_init__()
        extras = () if self.output_padding is None else self.each("output_padding")
        if any(extra >= stride for extra, stride in zip(extras, self.window.strides, strict=False)):
            raise SettingError(f"{type(self).__name__}'s output_padding must be below its strides.")

    def _kernel_shapes(self, channels: int) -> dict[str, tuple[str, Shape]]:
        return {"kernel": ("kernel", (*self.window.size, self.filters, channels))}

    @property
    def kernel(self) -> Variable:
        """The kernel, of (*kernel_size, filters, channels)."""
        return self._weight(0)

    def crops(self) -> Ends:
        """Return the cells to cut from each end of all that the kernel reaches; below 0, to add."""
        window, found = self.window, []
        extras = [None] * self.rank if self.output_padding is None else self.each("output_padding")
        for span, stride, extra in zip(window.spans, window.strides, extras, strict=True):
            if window.padding == "valid":
                found.append((0, -(max(stride - span, 0) if extra is None else extra)))
            else:
                total = span - stride if extra is None else span - span % 2 - extra
                found.append((max(total, 0) // 2, total - max(total, 0) // 2))
        return tuple(found)

    def _lengths(self, lengths: OpenShape) -> OpenShape:
        axes = zip(lengths, self.window.strides, self.window.spans, self.crops(), strict=True)
        return tuple(n and (n - 1) * stride + span - sum(cut) for n, stride, span, cut in axes)

    def _products(self, inputs: Value) -> Value:
        """Spread the input out with zeros, and slide the mirrored kernel along that."""
        window, spread = self.window, inputs
        for axis, stride in enumerate(window.strides, 1):
            spread = _with_gaps(spread, axis, stride - 1)
        axes = zip(window.spans, window.strides, self.crops(), strict=True)
        ends = tuple(
            (span - 1 - before, span - step - after) for span, step, (before, after) in axes
        )
        mirrored = ops.swapaxes(ops.flip(self.kernel, tuple(range(self.rank))), -1, -2)
        plain = Window(window.size, (1,) * self.rank, window.dilation, "valid")
        return _convolve(pad_ends(spread, ends), mirrored, plain)


def _with_gaps(x: Value, axis: int, zeros: int) -> Value:
    """Put some zeros after each cell along an axis."""
    shape, widths = list(x.shape[1:]), [(0, 0)] * (x.ndim + 1)
    shape[axis - 1] *= 1 + zeros
    widths[axis + 1] = (0, zeros)
    return ops.reshape(ops.pad(ops.expand_dims(x, axis + 1), widths), (-1, *shape)) if zeros else x


class Conv1DTranspose(_ConvTranspose):
    """`Conv1D` transposed: with `padding="same"`, a signal becomes `strides` times as long."""

    rank = 1


class Conv2DTranspose(_ConvTranspose):
    """`Conv2D` transposed: with `padding="same"`, an image becomes `strides` times as large."""

    rank = 2


class Conv3DTranspose(_ConvTranspose):
    """`Conv3D` transposed."""

    # By keyword alone, as Keras takes these two the other way round here.
    output_padding: OutputPadding | None = dataclasses.field(default=None, kw_only=True)
    data_format: DataFormat | None = None
    dilation_rate: Sizes = dataclasses.field(default=1, kw_only=True)
    activation: AnyActivation | None = dataclasses.field(default=None, kw_only=True)
    use_bias: Flag = dataclasses.field(default=True, kw_only=True)
    kernel_initializer: AnyInitializer = dataclasses.field(default="glorot_uniform", kw_only=True)
    bias_initializer: AnyInitializer = dataclasses.field(default="zeros", kw_only=True)
    kernel_regularizer: AnyRegularizer | None = dataclasses.field(default=None, kw_only=True)
    bias_regularizer: AnyRegularizer | None = dataclasses.field(default=None, kw_only=True)

    rank = 3


class _DepthwiseConv(_Convolution, abstract=True):
    kernel_size: Sizes
    strides: Sizes = 1
    padding: Padding = "valid"
    depth_multiplier: Width = 1
    data_format: DataFormat | None = None
    dilation_rate: Sizes = 1
    activation: AnyActivation | None = None
    use_bias: Flag = True
    depthwise_initializer: AnyInitializer = "glorot_uniform"
    bias_initializer: AnyInitializer = "zeros"
    depthwise_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None
    _: dataclasses.KW_ONLY
    depthwise_constraint: AnyConstraint | None = None
    bias_constraint: AnyConstraint | None = None

    def _kernel_shapes(self, channels: int) -> dict[str, tuple[str, Shape]]:
        return {"kernel": ("depthwise", (*self.window.size, channels, self.depth_multiplier))}

    def _filters(self, channels: int) -> int:
        return channels * self.depth_multiplier

    @property
    def kernel(self) -> Variable:
        """The kernel, of (*kernel_size, channels, depth_multiplier)."""
        return self._weight(0)

    def _products(self, inputs: Value) -> Value:
        return _convolve_each_channel(inputs, self.kernel, self.window)


class DepthwiseConv1D(_DepthwiseConv):
    """Slides `depth_multiplier` kernels along each channel of a signal by itself."""

    rank = 1


class DepthwiseConv2D(_DepthwiseConv):
    """Slides `depth_multiplier` kernels over each channel of an image by itself."""

    rank = 2


class _SeparableConv(_Convolution, abstract=True):
    filters: Width
    kernel_size: Sizes
    strides: Sizes = 1
    padding: Padding = "valid"
    data_format: DataFormat | None = None
    dilation_rate: Sizes = 1
    depth_multiplier: Width = 1
    activation: AnyActivation | None = None
    use_bias: Flag = True
    depthwise_initializer: AnyInitializer = "glorot_uniform"
    pointwise_initializer: AnyInitializer = "glorot_uniform"
    bias_initializer: AnyInitializer = "zeros"
    depthwise_regularizer: AnyRegularizer | None = None
    pointwise_regularizer: AnyRegularizer | None = None
    bias_regularizer: AnyRegularizer | None = None
    _: dataclasses.KW_ONLY
    depthwise_constraint: AnyConstraint | None = None
    pointwise_constraint: AnyConstraint | None = None
    bias_constraint: AnyConstraint | None = None

    def _kernel_shapes(self, channels: int) -> dict[str, tuple[str, Shape]]:
        mixing = (*[1] * self.rank, channels * self.depth_multiplier, self.filters)
        return {
            "depthwise_kernel": ("depthwise", (*self.window.size, channels, self.depth_multiplier)),
            "pointwise_kernel": ("pointwise", mixing),
        }

    @property
    def depthwise_kernel(self) -> Variable:
        """The first kernel, of (*kernel_size, channels, depth_multiplier)."""
        return self._weight(0)

    @property
    def pointwise_kernel(self) -> Variable:
        """The second kernel, of one cell, which mixes the channels."""
        return self._weight(1)

    def _products(self, inputs: Value) -> Value:
        apart = _convolve_each_channel(inputs, self.depthwise_kernel, self.window)
        return ops.matmul(apart, ops.reshape(self.pointwise_kernel, (-1, self.filters)))


class SeparableConv1D(_SeparableConv):
    """A `DepthwiseConv1D`, and then a mix of its channels into `filters`."""

    rank = 1


class SeparableConv2D(_SeparableConv):
    """A `DepthwiseConv2D`, and then a mix of its channels into `filters`."""

    rank = 2
