"""Differences between two described networks: layers, weights, and what the loss is given."""

import difflib
import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dualfit import regularizers
from dualfit.graph.checks import Array, Shape
from dualfit.layers import (
    Activation,
    BatchNormalization,
    Dense,
    Dropout,
    Flatten,
    Layer,
    LayerNormalization,
    Normalization,
)
from dualfit.layers.activations import nonlinearity_of
from dualfit.losses.probabilistic import Crossentropy
from dualfit.porting.blueprint import torch_converter
from dualfit.porting.chain import Chain, changed, parameters_of
from dualfit.porting.code import inline
from dualfit.porting.findings import KERAS_LOSS, KERAS_OPTIMIZER, REBUILD, Finding

_SQUASHES = ("softmax", "sigmoid")


class Piece(NamedTuple):
    """A layer that does one thing. On torch's side, `link` is where it came from."""

    layer: Layer
    shape: Shape  # of its input
    link: Any = None

    @property
    def function(self) -> str | None:
        found = nonlinearity_of(self.layer)
        return found.name if found else None

    @property
    def signature(self) -> object:
        """What two pieces share if they are the same but for settings and weights."""
        layer, f = self.layer, nonlinearity_of(self.layer)
        if f:
            return f._replace(slope=float(np.float32(f.slope)))
        shapes = tuple(weight.shape for weight in parameters_of(layer))
        return type(layer), shapes, layer.settings.get("noise_shape")

    @property
    def code(self) -> str:
        """torch's way to write the piece."""
        layer = self.layer
        if isinstance(layer, BatchNormalization):
            layer = layer.replace(convention="torch", trainable=True)
        (call,) = torch_converter().module_calls(layer, self.shape)
        return inline(call).replace("KerasSELU", "nn.SELU")

    @property
    def path(self) -> str:
        return f"module.get_submodule({inline(self.link.name)})"

    def __str__(self) -> str:
        return f"{self.code.removeprefix('nn.')} ({self.layer.name!r})"


def split(chain: Chain) -> list[Layer]:
    """Return the layers, with each Dense's activation as a layer of its own."""
    result = []
    for layer in chain.layers:
        if isinstance(layer, Dense) and (found := nonlinearity_of(layer)):
            result.append(changed(layer, chain.optimizer, activation=None))
            layer = Activation(found.name, name=f"{layer.name} activation")
        result.append(layer)
    return result


def pieces(chain: Chain, links: list[Any] | None = None) -> list[Piece]:
    """Return what a network with split layers does, leaving out what changes nothing."""
    found = map(Piece, chain.layers, chain.shapes, links or itertools.repeat(None))
    kept = [
        piece
        for piece in found
        if not isinstance(piece.layer, Flatten | Activation) or piece.function
        if getattr(piece.layer, "rate", 1)
    ]
    for n in range(len(kept) - 1):  # dropout before a rectifier is the same as after it
        if isinstance(kept[n].layer, Dropout) and kept[n + 1].function in ("relu", "leaky_relu"):
            kept[n], kept[n + 1] = kept[n + 1], kept[n]
    return kept


def compare_networks(keras: Chain, torch: Chain, links: list[Any]) -> Iterator[Finding]:
    """Find where two networks differ."""
    ours, theirs = pieces(keras), pieces(torch, links)
    # A cross-entropy squashes logits itself, so compare the networks up to their logits.
    if isinstance(keras.loss, Crossentropy):
        if ours[-1].function in (*_SQUASHES, "log_softmax"):
            ours.pop()
        takes_logits = getattr(torch.loss, "from_logits", False)
        if theirs[-1].function == "log_softmax" or (
            theirs[-1].function in _SQUASHES and not takes_logits
        ):
            theirs.pop()
        if isinstance(torch.loss, Crossentropy | None) and theirs[-1].function in _SQUASHES:
            extra = theirs.pop()
            yield Finding(
                f"double_{extra.function}",
                f"In torch, {extra} squashes the outputs, and then what follows it or the loss "
                "squashes them again; Keras does it once.",
                _remove(extra),
            )
    signatures = [[piece.signature for piece in side] for side in (ours, theirs)]
    matcher = difflib.SequenceMatcher(None, *signatures, autojunk=False)  # type: ignore[call-overload]
    untrained = keras.step == 0 and torch.step == 0
    for change, a, a_end, b, b_end in matcher.get_opcodes():
        left, right = ours[a:a_end], theirs[b:b_end]
        if change == "equal":
            for pair in zip(left, right, strict=True):
                yield from _compare_settings(*pair)
                yield from _compare_weights(*pair, untrained)
            continue
        for piece in left:
            twin = next((other for other in right if _family(other) == _family(piece)), None)
            if twin:
                right = [other for other in right if other is not twin]
                what = f"Keras has {piece} where torch has {twin}."
                yield Finding(
                    f"different_{_noun(piece)}", what, _replace(twin, piece.code) + _reminder(piece)
                )
                continue
            rank = next(n for n, other in enumerate(ours) if other is piece) - a
            before = theirs[min(b + rank, b_end) - 1] if min(b + rank, b_end) else None
            place = f"after {before}" if before else "at the start"
            what = f"Keras has {piece}; torch has nothing {place}."
            kind = "dropout_rate" if isinstance(piece.layer, Dropout) else f"missing_{_noun(piece)}"
            yield Finding(kind, what, _insert(before, piece) + _reminder(piece))
        for piece in right:
            kind = "dropout_rate" if isinstance(piece.layer, Dropout) else f"extra_{_noun(piece)}"
            yield Finding(kind, f"torch has {piece}; Keras has nothing there.", _remove(piece))


def _reminder(new: Piece) -> str:
    return "  # then make the optimizer again" if parameters_of(new.layer) else ""


def _family(piece: Piece) -> object:
    return "activation" if piece.function else type(piece.layer)


def _noun(piece: Piece) -> str:
    return "activation" if piece.function else "layer"


def _replace(piece: Piece, code: str) -> str:
    if not piece.link.real:
        return f"# in forward, put {code} in place of {piece.link.name}"
    return f"module.set_submodule({inline(piece.link.name)}, {code})"


def _remove(piece: Piece) -> str:
    return (
        _replace(piece, "nn.Identity()")
        if piece.link.real
        else f"# in forward, remove {piece.link.name}"
    )


def _insert(before: Piece | None, piece: Piece) -> str:
    if not piece.code.startswith("nn."):
        return REBUILD
    if before is None:
        return f"module = nn.Sequential({piece.code}, module)"
    if not before.link.real:
        return f"# in forward, apply {piece.code} after {before.link.name}"
    return _replace(before, f"nn.Sequential({before.path}, {piece.code})")


def _compare_settings(ours: Piece, theirs: Piece) -> Iterator[Finding]:
    k, t, where = ours.layer, theirs.layer, f"Layer {ours.layer.name!r}"
    if isinstance(k, Dropout) and isinstance(t, Dropout) and differ(k.rate, t.rate):
        what = f"{where} drops {k.rate:g} in Keras and {t.rate:g} in torch."
        yield Finding("dropout_rate", what, _replace(theirs, ours.code))
    if (
        isinstance(k, BatchNormalization)
        and isinstance(t, BatchNormalization)
        and k.trainable
        and differ(k.momentum, t.momentum)
    ):
        what = (
            f"{where} has momentum {k.momentum:g} in Keras, the share kept; torch's is the "
            f"share replaced, so it needs {1 - k.momentum:g}, not {1 - t.momentum:g}."
        )
        yield Finding(
            "batchnorm_momentum", what, f"{theirs.path}.momentum = {round(1 - k.momentum, 15)}"
        )
    norms = BatchNormalization | LayerNormalization
    if isinstance(k, norms) and isinstance(t, norms) and differ(k.epsilon, t.epsilon):
        kind = "batchnorm_epsilon" if isinstance(k, BatchNormalization) else "layernorm_epsilon"
        what = f"{where} has epsilon {k.epsilon:g} in Keras and {t.epsilon:g} in torch."
        yield Finding(kind, what, f"{theirs.path}.eps = {k.epsilon}")
    needs_mode = isinstance(k, Dropout) or (isinstance(k, BatchNormalization) and k.trainable)
    if needs_mode and not theirs.link.module.training:
        what = f"{where} trains in Keras's fit, but torch's {theirs} is in eval mode."
        yield Finding("eval_mode", what, "module.train()")
    if parameters_of(k) and k.trainable != t.trainable:
        sides = ("torch", "Keras") if k.trainable else ("Keras", "torch")
        what = f"{where} is frozen in {sides[0]} but trains in {sides[1]}."
        fix = f"{theirs.path}.requires_grad_({k.trainable}); {KERAS_OPTIMIZER}"
        yield Finding("frozen_layer", what, fix)
    for mine, other in zip(parameters_of(k), parameters_of(t), strict=True):
        a, b = (regularizers.factors(weight.regularizer) or (0, 0) for weight in (mine, other))
        if k.trainable and any(map(differ, a, b)):
            what = (
                f"{where} has {mine.name} penalties L1 {a[0]:g} and L2 {a[1]:g} in Keras; torch's "
                f"loss has {b[0]:g} and {b[1]:g}."
            )
            yield Finding("regularizer", what, KERAS_LOSS)


def _compare_weights(ours: Piece, theirs: Piece, untrained: bool) -> Iterator[Finding]:
    k, t, where = ours.layer, theirs.layer, f"Layer {ours.layer.name!r}"
    if isinstance(k, Normalization) and isinstance(t, Normalization):
        a, b = np.concatenate(k.scaling(ours.shape)), np.concatenate(t.scaling(theirs.shape))
        if not _close(a, b):
            what = f"{where} has other statistics in torch, by up to {np.abs(a - b).max():.2g}."
            yield Finding("different_weights", what, REBUILD)
    these, those = ([weight.array for weight in parameters_of(layer)] for layer in (k, t))
    pairs = list(zip(these, those, strict=True))
    if all(_close(a, b) for a, b in pairs):
        return
    fix = "dualfit.copy_weights(keras_model, module)"
    kernel, other = pairs[0]
    # A kernel that was copied or reshaped into torch's (units, inputs), and not transposed.
    if kernel.ndim == 2 and not _close(kernel, other) and _close(kernel.ravel(), other.T.ravel()):
        what = (
            f"{where}: torch's weight holds Keras's (inputs, units) kernel without transposing it."
        )
        yield Finding("transposed_weights", what, fix)
    elif untrained and isinstance(k, Dense) and _drawn_differently(pairs):
        what = f"{where} starts with {_spread(these)} in Keras, but {_spread(those)} in torch."
        yield Finding("start_distribution", what, fix)
    else:
        gaps = [np.abs(a - b).max() for a, b in pairs]
        worst = int(np.argmax(gaps))
        a, b = (values.flat[np.abs(np.subtract(*pairs[worst])).argmax()] for values in pairs[worst])
        name = parameters_of(k)[worst].name
        what = (
            f"{where} has other weights: its {name} holds {a:.4g} in Keras where torch has {b:.4g}."
        )
        yield Finding("different_weights", what, fix)


def _drawn_differently(pairs: list[tuple[Array, Array]]) -> bool:
    (kernel, other), biases = pairs[0], pairs[1:]
    if any(bool(a.any()) != bool(b.any()) for a, b in biases) and not _close(kernel, other):
        return True
    # The log of a ratio of deviations has a standard error of about 1 / sqrt(n).
    sizes = [math.log(np.sqrt(np.mean(np.square(v))) + 1e-30) for v in (kernel, other)]
    return kernel.size >= 16 and abs(sizes[0] - sizes[1]) > 4 / math.sqrt(kernel.size)


def _spread(values: list[Array]) -> str:
    kernel = f"a kernel of deviation {np.sqrt(np.mean(np.square(values[0]))):.3g}"
    return f"{kernel} and biases up to {np.abs(values[1]).max():.3g}" if values[1:] else kernel


def _close(a: Array, b: Array) -> bool:
    return bool(np.allclose(a, b, rtol=1e-6, atol=1e-9))


def differ(a: float, b: float) -> bool:
    """Whether two settings differ by more than the rounding of how they were written."""
    return not math.isclose(a, b, rel_tol=1e-7)
