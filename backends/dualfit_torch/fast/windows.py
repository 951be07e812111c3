"""The nests of convolution and pooling. Here arrays have their channels last."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dualfit.graph.checks import Array, Shape
from dualfit_torch.fast import NotCompilableError
from dualfit_torch.fast.building import Builder
from dualfit_torch.fast.expressions import value, where

# Subscripts: n is the row, g the group, c and f its channels in and out; then places and cells.
_PLACES, _CELLS = "xyz", "ijk"


class _Window(NamedTuple):
    size: Shape
    stride: Shape
    padding: Shape
    dilation: Shape

    @classmethod
    def of(cls, rank: int, *settings: Sequence[int] | int) -> "_Window":
        return cls(*(tuple(np.broadcast_to(setting, rank).tolist()) for setting in settings))

    def room(self, b: Builder, x: Array, filling: float) -> tuple[Array, Array]:
        """Return filled memory for an array and its padding, and the array's place within that."""
        pairs = list(zip(x.shape[1:-1], self.padding, strict=True))
        room = b.temporary((len(x), *(n + 2 * width for n, width in pairs), x.shape[-1]))
        b.assign(room, filling)
        return room, room[:, *(slice(width, width + n) for n, width in pairs)]

    def padded(self, b: Builder, x: Array, filling: float = 0.0) -> Array:
        if not any(self.padding):
            return x
        room, inside = self.room(b, x, filling)
        b.assign(inside, x)
        return room

    def slide(self, x: Array, like: Array) -> Array:
        """Return a view of (rows, *places, *cells, channels), for the places of an output."""
        steps = x.strides[1:-1]
        strides = (np.multiply(steps, self.stride), np.multiply(steps, self.dilation))
        shape = (len(x), *like.shape[1:-1], *self.size, x.shape[-1])
        return as_strided(x, shape, (x.strides[0], *strides[0], *strides[1], x.strides[-1]))

    def spread(self, b: Builder, out: Array, like: Array, share: Callable[[Any], Any]) -> None:
        """Store the sum of all that windows give to each place. `share` gives one cell's part."""
        room, inside = (out, out) if not any(self.padding) else self.room(b, out, 0.0)
        if room is out:
            b.assign(out, 0.0)
        windows = self.slide(room, like)
        for cell in np.ndindex(self.size):
            own = windows[..., *cell, :]
            b.assign(own, value(own) + share(cell))
        if room is not out:
            b.assign(out, inside)

    def tiles(self, x: Array, like: Array) -> bool:
        """Whether its places cover each value of an array once."""
        covered = tuple(np.multiply(like.shape[1:-1], self.size))
        plain = not any(self.padding) and max(self.dilation) == 1
        return plain and self.size == self.stride and covered == x.shape[1:-1]


def _last(x: Array) -> Array:
    return np.moveaxis(x, 1, -1)


def _grouped(x: Array, groups: int, axis: int = -1) -> Array:
    axis %= x.ndim
    return x.reshape((*x.shape[:axis], groups, -1, *x.shape[axis + 1 :]), copy=False)


def _convolving(kernel: Array, settings: Sequence[Any]) -> tuple[_Window, int, str, str]:
    """Return the window, the number of groups, and the subscripts of places and of cells."""
    stride, padding, dilation, transposed, _, groups = settings
    if transposed:
        raise NotCompilableError("a transposed convolution")
    rank = kernel.ndim - 2
    window = _Window.of(rank, kernel.shape[2:], stride, padding, dilation)
    return window, groups, _PLACES[:rank], _CELLS[:rank]


def _convolution(b: Builder, out: Array, x: Array, kernel: Array, bias: Any, *rest: Any) -> None:
    window, groups, places, cells = _convolving(kernel, rest)
    out = _last(out)
    windows = _grouped(window.slide(window.padded(b, _last(x)), out), groups)
    subscripts = f"n{places}{cells}gc,gfc{cells}->n{places}gf"
    found = value(b.product(subscripts, windows, _grouped(kernel, groups, 0)).reshape(out.shape))
    b.assign(out, found if bias is None else found + bias)


def _convolution_backward(b: Builder, to_x: Any, to_kernel: Any, to_bias: Any, *args: Any) -> None:
    g, x, kernel, _, *rest, _ = args
    window, groups, places, cells = _convolving(kernel, rest)
    g, x, kernel = _last(g), _last(x), _grouped(kernel, groups, 0)

    def share(cell: Any) -> Array:
        subscripts = f"n{places}gf,gfc->n{places}gc"
        found = b.product(subscripts, _grouped(g, groups), kernel[..., *cell])
        return found.reshape(*g.shape[:-1], -1)

    if to_x is not None:
        window.spread(b, _last(to_x), g, share)
    if to_kernel is not None:
        windows = _grouped(window.slide(window.padded(b, x), g), groups)
        subscripts = f"n{places}{cells}gc,n{places}gf->{cells}cgf"
        found = b.product(subscripts, windows, _grouped(g, groups))
        b.assign(_grouped(to_kernel, groups, 0), np.moveaxis(found, (-2, -1, -3), (0, 1, 2)))
    if to_bias is not None:
        b.assign(to_bias, b.reduce("add", g, range(g.ndim - 1)).reshape(-1))


def _pooling(size: Any, stride: Any, padding: Any, dilation: Any, ceil_mode: bool) -> _Window:
    if ceil_mode:
        raise NotCompilableError("pooling past the edge")
    return _Window.of(2, size, stride or size, padding, dilation)


def _cell_numbers(b: Builder, window: _Window) -> Array:
    numbers = np.arange(np.prod(window.size), dtype=np.float32).reshape(*window.size, 1)
    b.declare(numbers, "constant")
    return numbers


def _as_choices(indices: Array) -> Array:
    """Use the memory of torch's indices, which only the backward call reads, for cells' numbers."""
    shape = _last(indices).shape
    return indices.ravel("K").view(np.float32)[: indices.size].reshape(shape)


def _max_pool(
    b: Builder,
    out: Array,
    indices: Array,
    x: Array,
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    dilation: Any = 1,
    ceil_mode: bool = False,
) -> None:
    window, out = _pooling(size, stride, padding, dilation, ceil_mode), _last(out)
    windows = window.slide(window.padded(b, _last(x), -np.inf), out)
    b.assign(out, b.reduce("maximum", windows, (3, 4)).reshape(out.shape))
    is_largest = value(windows).equals(out[..., None, None, :])
    first = b.reduce("minimum", where(is_largest, _cell_numbers(b, window), np.inf), (3, 4))
    b.assign(_as_choices(indices), first.reshape(out.shape))


def _max_pool_backward(b: Builder, out: Array, g: Array, _: Array, *args: Any) -> None:
    window, out, g, choices = _pooling(*args[:-1]), _last(out), _last(g), _as_choices(args[-1])
    numbers = _cell_numbers(b, window)
    if window.tiles(out, g):
        is_chosen = value(choices[..., None, None, :]).equals(numbers)
        b.assign(window.slide(out, g), where(is_chosen, g[..., None, None, :], 0.0))
    else:
        window.spread(b, out, g, lambda cell: where(value(choices).equals(numbers[cell]), g, 0.0))


def _averaging(
    size: Any,
    stride: Any = (),
    padding: Any = 0,
    ceil_mode: bool = False,
    count_include_pad: bool = True,
    divisor: int | None = None,
) -> _Window:
    if np.any(padding) or divisor:
        raise NotCompilableError("average pooling with padding")
    return _pooling(size, stride, 0, 1, ceil_mode)


def _average_pool(b: Builder, out: Array, x: Array, *settings: Any) -> None:
    out = _last(out)
    windows = _averaging(*settings).slide(_last(x), out)
    b.assign(out[..., None, None, :], b.mean(windows, (3, 4)))


def _average_pool_backward(b: Builder, out: Array, g: Array, _: Array, *settings: Any) -> None:
    window, g = _averaging(*settings), _last(g)
    window.spread(b, _last(out), g, lambda _: value(g) / (window.size[0] * window.size[1]))


WINDOWS: dict[str, Callable[..., None]] = {
    "convolution": _convolution,
    "convolution_backward": _convolution_backward,
    "max_pool2d_with_indices": _max_pool,
    "max_pool2d_with_indices_backward": _max_pool_backward,
    "avg_pool2d": _average_pool,
    "avg_pool2d_backward": _average_pool_backward,
}
