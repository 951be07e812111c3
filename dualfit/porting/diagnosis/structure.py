"""Differences between two networks' layers: what is missing, extra, or otherwise set."""

import difflib
from collections.abc import Iterator, Sequence

import numpy as np

from dualfit.graph.trees import leaves
from dualfit.layers import BatchNormalization, GroupNormalization, LayerNormalization
from dualfit.layers.regularization import Noise
from dualfit.losses import Loss
from dualfit.losses.probabilistic import Crossentropy
from dualfit.porting.diagnosis.advice import Adviser
from dualfit.porting.diagnosis.pieces import Piece
from dualfit.porting.findings import REBUILD, Finding, differ, submodule

_SQUASHES = ("softmax", "sigmoid")
_LEAKY_DEFAULTS = (
    "By default the slope is 0.3 in Keras's LeakyReLU layer, 0.2 in its leaky_relu function and "
    "0.01 in torch."
)


def without_squash(pieces: list[Piece], output: object, names: Sequence[str]) -> Piece | None:
    """Take out and return the activation that gives an output, if it has one of some names."""
    for piece in reversed(pieces):
        if piece.function and piece.function.name in names and _leads_to(piece, output):
            pieces[:] = [other for other in pieces if other is not piece]
            return piece
    return None


def _leads_to(piece: Piece, output: object) -> bool:
    """Whether nothing with weights lies between a piece and an output."""
    node = getattr(output, "node", None)
    while node and node is not piece.node and len(node.inputs) == 1:
        if getattr(node.operation, "own_weights", ()):
            return False
        if hasattr(node.operation, "graph") and node.operation.graph:  # a model within the model
            return _leads_to(piece, leaves(node.operation.graph.outputs)[0])
        node = node.inputs[0].node
    return node is piece.node


def compare_squashes(
    theirs: list[Piece], output: object, loss: Loss | None, adviser: Adviser
) -> Iterator[Finding]:
    """Take from torch's pieces what makes probabilities of an output, as the loss may do that."""
    takes_logits = getattr(loss, "from_logits", False)
    last = without_squash(theirs, output, ("log_softmax", *(() if takes_logits else _SQUASHES)))
    extra = (isinstance(loss, Crossentropy) or last) and without_squash(theirs, output, _SQUASHES)
    if extra and extra.function:
        yield Finding(
            f"double_{extra.function.name}",
            f"In torch, {extra} squashes the outputs, and then what follows it or the loss "
            "squashes them again; Keras does it once.",
            adviser.replace(extra, None),
            extra.name,
        )


def compare_softmaxes(ours: list[Piece], theirs: list[Piece]) -> Iterator[Finding]:
    """Find a softmax that is along another axis in torch."""
    left, right = (
        [piece for piece in side if piece.function and piece.function.name.endswith("softmax")]
        for side in (ours, theirs)
    )
    for own, other in zip(left[::-1], right[::-1], strict=False):
        link, axis = other.link, own.layer.settings.get("axis", -1)
        assert link
        if isinstance(axis, int) and len(link.axes) == len(own.shape) + 1:
            wanted, found = link.axes.index(axis % len(link.axes)), link.axes.index(link.axis)
            fix = link.fix("dim", wanted)
            what = f"The softmax of layer {own.name!r} needs dim={wanted} in torch, not {found}."
            if wanted != found:
                yield Finding("softmax_axis", what, fix, own.name, wanted, found)


def compare_pieces(ours: list[Piece], theirs: list[Piece], adviser: Adviser) -> Iterator[Finding]:
    """Line up two networks' pieces, and find where they differ."""
    signatures = [[piece.signature for piece in side] for side in (ours, theirs)]
    matcher = difflib.SequenceMatcher(None, *signatures, autojunk=False)  # type: ignore[call-overload]
    is_uniform = len({piece.signature for piece in ours if piece.function}) == 1
    for change, a, a_end, b, b_end in matcher.get_opcodes():
        left, right = ours[a:a_end], theirs[b:b_end]
        if change == "equal":
            for pair in zip(left, right, strict=True):
                yield from _compare_settings(*pair, adviser)
            continue
        before = theirs[b - 1] if b else None
        for piece in left:
            twin = next((other for other in right if other.family == piece.family), None)
            if twin is None:
                yield _missing(piece, before, next(iter(theirs), None), adviser)
                continue
            right, before = [other for other in right if other is not twin], twin
            fix = adviser.replace(twin, piece, is_uniform and bool(piece.function))
            yield _different(piece, twin, fix)
        for piece in right:
            kind = "dropout_rate" if piece.family == "Dropout" else f"extra_{_noun(piece)}"
            what = f"torch has {piece}; Keras has nothing there."
            yield Finding(kind, what, adviser.replace(piece, None), piece.name)


def _different(ours: Piece, theirs: Piece, fix: str) -> Finding:
    what, a, b = f"Keras has {ours} where torch has {theirs}.", ours.function, theirs.function
    if not (a and b):
        return Finding("different_layer", what, fix, ours.name)
    is_relu = {a.name, b.name} <= {"relu", "bounded_relu"}
    if is_relu and (a.slope, a.threshold) == (b.slope, b.threshold):  # only large values show it
        return Finding("relu_ceiling", what, fix, ours.name, a.ceiling, b.ceiling)
    if a.name == b.name == "leaky_relu":
        what += f" {_LEAKY_DEFAULTS}"
    return Finding("different_activation", what, fix, ours.name, a.slope, b.slope)


def _missing(piece: Piece, before: Piece | None, first: Piece | None, adviser: Adviser) -> Finding:
    place = f"after {before}" if before else "at the start"
    kind = "dropout_rate" if isinstance(piece.layer, Noise) else f"missing_{_noun(piece)}"
    fix = adviser.insert(piece, before or first, before is not None)
    return Finding(kind, f"Keras has {piece}; torch has nothing {place}.", fix, piece.name)


def _noun(piece: Piece) -> str:
    return "activation" if piece.function else "layer"


def _compare_settings(ours: Piece, theirs: Piece, adviser: Adviser) -> Iterator[Finding]:
    k, t, where, link = ours.layer, theirs.layer, f"Layer {ours.name!r}", theirs.link
    assert link

    def setting(kind: str, what: str, attribute: str, a: float, b: float) -> Iterator[Finding]:
        if differ(a, b):
            yield Finding(kind, f"{where} {what}.", link.fix(attribute, a), ours.name, a, b)

    if ours.family == "Dropout":
        a, b = k.settings["rate"], t.settings["rate"]
        yield from setting("dropout_rate", f"drops {a:g} in Keras and {b:g} in torch", "p", a, b)
        if ours.drops_channels != theirs.drops_channels:
            kinds = ("whole channels", "single values")[:: 1 if ours.drops_channels else -1]
            what = f"{where} drops {kinds[0]} in Keras, and torch's {theirs} {kinds[1]}."
            yield Finding("dropout_rate", what, adviser.replace(theirs, ours), ours.name)
    if ours.family == "MultiHeadAttention":
        a, b = k.settings["dropout"], t.settings["dropout"]
        what = f"drops {a:g} of its scores in Keras and {b:g} in torch"
        yield from setting("dropout_rate", what, "dropout", a, b)
    if (has_bias := ours.has_bias) != theirs.has_bias:
        what = f"{where} has {'a' if has_bias else 'no'} bias in Keras, unlike torch's {theirs}."
        yield Finding(
            "bias", what, adviser.replace(theirs, ours), ours.name, has_bias, not has_bias
        )
    if isinstance(k, BatchNormalization) and isinstance(t, BatchNormalization) and k.trainable:
        a, b = round(1 - k.momentum, 15), round(1 - t.momentum, 15)
        what = f"has momentum {k.momentum:g} in Keras, the share kept; torch's is the share "
        what += f"replaced, so it needs {a:g}, not {b:g}"
        yield from setting("batchnorm_momentum", what, "momentum", a, b)
    if isinstance(k, BatchNormalization | LayerNormalization | GroupNormalization):
        kind = "batchnorm_epsilon" if isinstance(k, BatchNormalization) else "layernorm_epsilon"
        a, b = k.epsilon, t.settings["epsilon"]
        yield from setting(kind, f"has epsilon {a:g} in Keras and {b:g} in torch", "eps", a, b)
    if type(link.module).__module__.startswith("torch.") and _drops_within(ours):
        what = f"{where} has dropout within it, which torch's {theirs} does not have."
        yield Finding("dropout_rate", what, REBUILD, ours.name)
    if ours.ends and theirs.ends and ours.ends != theirs.ends:
        yield _padding(ours, theirs, adviser)


def _drops_within(piece: Piece) -> bool:
    recurrent = (own for own in piece.layer.all_layers() if getattr(own, "is_recurrent", False))
    return any(own.settings["dropout"] or own.settings["recurrent_dropout"] for own in recurrent)


def _padding(ours: Piece, theirs: Piece, adviser: Adviser) -> Finding:
    link, is_transposed = theirs.link, ours.family.endswith("Transpose")
    assert link and link.own_ends and ours.ends and theirs.ends
    what = (
        f"Layer {ours.name!r} {'cuts' if is_transposed else 'pads'} (before, after) by {ours.ends} "
        f'in Keras and by {theirs.ends} in torch. Keras\'s "same" depends on the size of the '
        "input, and puts an odd cell after; torch's padding is the same at both ends."
    )
    # Whatever the forward pads by itself stays.
    wanted = np.add(np.subtract(ours.ends, theirs.ends), link.own_ends)
    widths = tuple((-wanted if is_transposed else wanted)[::-1].ravel().tolist())
    rank, part, zeros = len(wanted), submodule(link.name), (0,) * len(wanted)
    code = f"nn.ZeroPad{rank}d({widths})"
    if ours.family.startswith("MaxPooling"):
        code = f'nn.ConstantPad{rank}d({widths}, -float("inf"))'
    start = f"{part}.padding = {zeros}; "
    if is_transposed:
        start += f"{part}.output_padding = {zeros}; "
    elif getattr(link.module, "ceil_mode", False):
        start += f"{part}.ceil_mode = False; "
    if ours.family.startswith("AveragePooling"):
        fix = REBUILD  # its padding must not count
    elif link.module is None:
        side = "after" if is_transposed else "before"
        fix = f"# in forward, give {link.name} no padding, and put {code} {side} it"
    else:
        fix = adviser.wrap(link, code, is_transposed, start=start)
    return Finding("padding", what, fix, ours.name, ours.ends, theirs.ends)
