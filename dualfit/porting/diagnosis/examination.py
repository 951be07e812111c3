"""Putting a diagnosis together."""

from collections.abc import Iterator
from typing import Any

from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.trees import leaves
from dualfit.layers import BatchNormalization
from dualfit.layers.augmentation import Augmentation
from dualfit.losses.probabilistic import Categorical, Crossentropy
from dualfit.porting.diagnosis import structure
from dualfit.porting.diagnosis.advice import Adviser
from dualfit.porting.diagnosis.pieces import Piece, inner_graphs, pieces_of
from dualfit.porting.diagnosis.port import Port, UnreadablePortError
from dualfit.porting.diagnosis.report import Diagnosis
from dualfit.porting.diagnosis.running import run_both
from dualfit.porting.diagnosis.sifting import that_matter
from dualfit.porting.diagnosis.training import Trained, compare_losses, compare_optimizers
from dualfit.porting.diagnosis.weights import compare_weights
from dualfit.porting.findings import REBUILD, Finding, submodule

UNSEEN = (
    "Not seen: your own training loop, with its zero_grad, scheduler, clipping and batches; and "
    "dropout's masks, as both copies ran without it."
)


@checks.strict
def diagnose(
    keras_model: Any, module: Any, optimizer: Any, loss: Any, x: Any, y: Any, *, steps: int = 30
) -> Diagnosis:
    """Compare a compiled Keras model with its torch port.

    Give x as Keras takes it; the module may take it with its channels first. Give y as the torch
    loop passes it. Float64 copies of the two predict, and then take `steps` steps, in their own
    frameworks and from Keras's weights. Their layers, weights and settings are compared to explain
    any gap. Nothing passed in is changed.
    """
    steps = checks.count("steps", steps)
    if optimizer is None or loss is None:
        raise SettingError("diagnose needs the port's optimizer and its loss, not None.")
    if not all(part is None or callable(part) for part in leaves(loss)):
        raise checks.refuse("loss", "torch's loss: a module or a function", loss)
    try:
        port = Port(keras_model, (module, optimizer, loss), x, y)
    except UnreadablePortError as error:
        finding = Finding("unsupported", f"The module cannot be followed. {error}", REBUILD)
        return Diagnosis([finding], None, None, ["Nothing else was compared.", UNSEEN])
    verdict = run_both(port, steps)
    theirs = pieces_of(port.reading.graph, port.ranks, links=port.reading.links)
    adviser = Adviser(list(theirs))
    findings = [*_networks(port, theirs, adviser), *_training(port)]
    findings = that_matter(port, findings, verdict)
    notes = [verdict.text, *port.notes, *_caveats(port), UNSEEN]
    ordered = adviser.in_order(findings, can_rebuild=not port.keras_obstacles)
    return Diagnosis(ordered, verdict.step, verdict.layer, notes)


def _networks(port: Port, theirs: list[Piece], adviser: Adviser) -> Iterator[Finding]:
    inner = inner_graphs(port.keras)
    graph = inner[port.keras.model]
    ours = pieces_of(graph, port.ranks, inner)
    yield from structure.compare_softmaxes(ours, theirs)
    yield from _modes(port, theirs)
    # A cross-entropy squashes logits itself, so the networks are compared up to their logits.
    for head in port.keras.heads:
        if isinstance(head.loss, Crossentropy) and head.place < len(port.outputs):
            squashes = ("softmax", "sigmoid", "log_softmax")
            structure.without_squash(ours, leaves(graph.outputs)[head.place], squashes)
            loss = port.training.losses[head.place] if port.training.losses else None
            yield from structure.compare_squashes(theirs, port.outputs[head.place], loss, adviser)
    yield from structure.compare_pieces(ours, theirs, adviser)
    untrained = not (
        port.keras.step or (port.training.optimizer and port.training.optimizer.step_count)
    )
    for pair in port.pairing.pairs:
        yield from compare_weights(pair, port.reading, untrained)


def _modes(port: Port, theirs: list[Piece]) -> Iterator[Finding]:
    frozen = {pair.target.layer for pair in port.pairing.pairs if not pair.source.layer.trainable}
    for piece in theirs:
        is_norm = isinstance(piece.layer, BatchNormalization) and piece.layer.trainable
        if (
            not (is_norm or piece.family == "Dropout")
            or not piece.link
            or piece.link.module is None
        ):
            continue
        is_training = port.module.get_submodule(piece.name).training
        if piece.layer in frozen and is_training:
            what = f"torch's {piece} uses each batch's statistics; Keras's, being frozen, does not."
            fix = f"{submodule(piece.name)}.eval()  # and again after each module.train()"
            yield Finding("eval_mode", what, fix, piece.name)
        elif piece.layer not in frozen and not is_training:
            what = f"torch's {piece} is in eval mode, but in Keras's fit every layer trains."
            yield Finding("eval_mode", what, f"{submodule(piece.name)}.train()", piece.name)


def _training(port: Port) -> Iterator[Finding]:
    keras, torch = port.keras.optimizer, port.training.optimizer
    if keras and torch:
        weights = port.keras.model.weights
        yield from compare_optimizers(
            Trained(keras, weights), Trained(torch, [*port.reading.sources])
        )
    heads = [head for head in port.keras.heads if head.loss and head.place < len(port.outputs)]
    for head, y in zip(heads, port.data.y, strict=False):
        loss = port.training.losses[head.place] if port.training.losses else None
        if not (head.loss and loss and loss.built_in):
            continue
        yield from compare_losses(head.loss, loss, head.scored.width)
        lines_up = isinstance(loss, Categorical) or type(port.parts[2]).__name__ == "KerasLoss"
        is_flat = port.outputs[head.place].ndim == 1
        if not lines_up and head.scored.shape in ((), (1,)) and y.flat != is_flat:
            shapes = ("(rows,)", "(rows, 1)")[:: 1 if y.flat else -1]
            what = (
                f"y has shape {shapes[0]} but the module's output {shapes[1]}. Keras lines them "
                "up; torch broadcasts them to (rows, rows), or fails."
            )
            yield Finding("target_broadcast", what, f"y = y.reshape(-1{', 1' * y.flat})")


def _caveats(port: Port) -> Iterator[str]:
    if port.has_unbiased_variance:
        yield (
            "torch's batch norm tracks the unbiased variance, n / (n - 1) of Keras's for batches "
            "of n. That leaves training alone and shifts predictions a little."
        )
    if any(isinstance(layer, Augmentation) for layer in port.keras.model.all_layers()):
        yield "Keras's layers that augment images were not compared; torch leaves that to a loader."
    if port.training.has_hooks:
        yield "The optimizer's own step hooks were not run."
