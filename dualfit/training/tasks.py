"""Tracing a model, with its losses and penalties, into a recipe for a backend."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dualfit import ops, regularizers
from dualfit.errors import SettingError
from dualfit.graph.analysis import check_lined_up
from dualfit.graph.checks import Array, Shape
from dualfit.graph.context import Trace, UserCall
from dualfit.graph.graphs import Graph
from dualfit.graph.operations import as_symbolic
from dualfit.graph.recipe import Recipe
from dualfit.graph.shapes import ROWS, Dims, OpenShape, is_by_row, row_shape
from dualfit.graph.tensors import Tensor, Value, mask_of
from dualfit.graph.tracing import call_users, trace_graph
from dualfit.graph.trees import Tree, leaves, refill
from dualfit.graph.variables import Variable
from dualfit.layers import Layer
from dualfit.losses import Loss, SparseCategoricalCrossentropy
from dualfit.losses.base import SUMS
from dualfit.metrics.base import Scored
from dualfit.optimizers import Optimizer
from dualfit.training.objective import Head
from dualfit.training.probabilities import find_slip, split_head


@dataclass(frozen=True, eq=False)
class Task:
    """A recipe, with what the core needs to read its results.

    The recipe's outputs are those of the `heads`; with none, as for prediction, all the model's.
    """

    recipe: Recipe
    input_shapes: Sequence[Shape]  # if the model leaves any lengths open
    heads: Sequence[Head]
    scored: Sequence[Scored]  # for each head
    reductions: Sequence[str | None]  # of each head's loss
    term_weights: Array  # the whole loss is the sum of these times a backend's terms
    is_plain: bool  # whether the loss is known to be 0 at best: none of it is the user's own
    slips: Sequence[str]  # what a fit is to warn of
    user_calls: Sequence[UserCall]

    @property
    def has_metrics(self) -> bool:
        """Whether any head has one."""
        return any(head.metrics for head in self.heads)

    @functools.cached_property
    def needs_batches(self) -> bool:
        """Whether any metric depends on how the rows are cut into batches."""
        pairs = zip(self.heads, self.scored, strict=True)
        return any(m.needs_batches(scored) for head, scored in pairs for m in head.metrics.values())

    def losses(self, terms: Array) -> dict[str, Array]:
        """Return the whole loss and, if there are several, each output's, from terms."""
        total = terms[..., -1].astype(np.float64)
        for place, weight in enumerate(self.recipe.loss_weights):
            total += terms[..., place] if weight == 1 else terms[..., place] * np.float64(weight)
        found = {"loss": total}
        for place, head in enumerate(head for head in self.heads if head.loss):
            if head.loss_name:
                found[head.loss_name] = terms[..., place]
        return found


def trace_task(
    model: Layer,
    weights: Sequence[Variable],
    training: bool,
    heads: Sequence[Head] | None = None,
    input_shapes: Sequence[Shape] = (),
    target_shapes: Sequence[OpenShape] = (),
    optimizer: Optimizer | None = None,
    keep_losses: bool = False,
) -> Task:
    """Trace a model: for prediction; or with `heads`, for its loss too.

    `input_shapes` settle the lengths that the model leaves open. Without them, such a model's task
    shows its weights and its code, but no backend can run it.
    With `keep_losses`, a prediction's penalties are the losses that its layers add.
    """
    trace = Trace(model.dtype, keeps=_stays_native)
    scored: list[Scored] = []
    added: list[Value] = []
    slips: list[str] = []

    def results(given: dict[str, list[Tensor]]) -> dict[str, list[Tensor]]:
        outputs = _outputs(model, given["x"], training)
        if heads is None:
            added.extend(map(as_symbolic, trace.losses))
            trace.losses.clear()
            return {"outputs": outputs, "row_losses": [], "penalties": added if keep_losses else []}
        ends = [outputs[head.output] for head in heads]
        raw = list(map(_for_metrics, heads, ends))
        scored.extend(map(_scored, heads, ends, target_shapes))
        slips.extend(filter(None, map(find_slip, (head.loss for head in heads), ends)))
        each_row = [
            row_losses(head.loss, y, output)
            for head, y, output in zip(heads, given["y"], ends, strict=True)
            if head.loss
        ]
        added.extend(trace.losses)
        terms = [*added, *(_penalty(w) for w in weights if w.trainable and w.regularizer)]
        trace.losses.clear()
        penalties = [as_symbolic(sum(terms[1:], terms[0]))] if terms else []
        return {
            "outputs": raw,
            "row_losses": each_row,
            "penalties": penalties,
        }

    targets = [
        _target(head.loss, shape) for head, shape in zip(heads or (), target_shapes, strict=True)
    ]
    x = leaves(model.input)
    if input_shapes:
        x = [Tensor((ROWS, *shape), own.dtype) for own, shape in zip(x, input_shapes, strict=True)]
    graph = trace_graph(results, {"x": x, "y": targets}, trace)
    _check_weights(graph, weights, training)
    if heads is not None and not added and not any(head.loss for head in heads):
        raise SettingError(
            "compile needs a loss, such as loss='mse', or a layer that calls add_loss."
        )

    heads = heads or ()
    loss_weights = [head.loss_weight for head in heads if head.loss]
    recipe = Recipe(
        graph, [w for w in weights if not w.is_statistic], model.dtype, loss_weights, optimizer
    )
    plain = all(h.loss.built_in and h.loss.is_zero_at_best for h in heads if h.loss)
    plain &= min(loss_weights, default=0) >= 0
    plain &= not added and all(regularizers.factors(weight.regularizer) for weight in weights)
    reductions = [head.loss.reduction if head.loss else None for head in heads]
    term_weights = np.array([*loss_weights, 1.0])
    return Task(
        recipe,
        input_shapes,
        heads,
        scored,
        reductions,
        term_weights,
        plain,
        slips,
        trace.user_calls,
    )


def _scored(head: Head, output: Tensor, target_shape: OpenShape) -> Scored:
    squash, _ = split_head(head.loss, output)
    return Scored(head.loss, squash, row_shape(output.dims), target_shape, _is_masked(output))


def _is_masked(output: Tensor) -> bool:
    return (mask := mask_of(output)) is not None and mask.ndim == output.ndim - 1


def _for_metrics(head: Head, output: Tensor) -> Value:
    """Return what a backend hands back of an output: see `Scored`."""
    _, raw = split_head(head.loss, output)
    if not _is_masked(output):
        return raw
    return ops.concatenate([raw, ops.cast(ops.expand_dims(mask_of(output), -1), raw.dtype)], -1)


def _stays_native(layer: Any, training: bool) -> bool:
    return not (layer.is_random or layer.only_reshapes)


def _target(loss: Loss | None, shape: OpenShape) -> Tensor:
    labels = type(loss) is SparseCategoricalCrossentropy
    return Tensor((ROWS, *shape), "int64" if labels else "float32")


def _outputs(model: Layer, inputs: list[Tensor], training: bool) -> list[Tensor]:
    found: Tree = model(refill(model.input, inputs), training=training)
    outputs: list[Tensor] = leaves(found)
    expected = [tensor.dims for tensor in leaves(model.output)]
    is_fixed = all(is_by_row(x.dims) for x in inputs)
    if len(outputs) != len(expected) or not all(map(_is_as_built, outputs, expected)):
        shapes = [getattr(output, "shape", None) for output in outputs]
        raise SettingError(
            f"{model.label} was built with outputs of shapes {expected}, but now gives {shapes}"
            f"{' in training' if training else ''}. Return the same outputs from every call."
        )
    if is_fixed and not all(is_by_row(output.dims) for output in outputs):
        raise SettingError(
            f"{model.label} has an output whose shape depends on the number of rows. Give each row "
            "its own result; and for a term of the loss, use add_loss in a layer."
        )
    return outputs


def _is_as_built(output: Value, built: Dims) -> bool:
    dims = getattr(output, "dims", ())
    return len(dims) == len(built) and all(b in (None, a) for a, b in zip(dims, built, strict=True))


def row_losses(loss: Loss, y: Tensor, output: Tensor) -> Value:
    """Reduce a loss to a number for each row, of which the batch's loss is a weighted sum."""
    mask, output = mask_of(output), ops.cast(output, "float32")
    if loss.built_in and output.ndim == 1:  # or the mean over its last axis would be over the rows
        y, output = ops.reshape(y, (-1, 1)), ops.expand_dims(output, -1)
    values, reduction = loss.values(y, output), loss.settings["reduction"]
    if not isinstance(values, Tensor):
        raise SettingError(f"The loss {loss.label} depends on neither the outputs nor the targets.")
    if not loss.built_in:
        check_lined_up(f"The loss {loss.label}", y, values)
    reduce = ops.sum if reduction in SUMS else ops.mean
    if values.dims[:1] != (ROWS,):  # the loss has reduced the batch itself
        rows = ops.shape(output)[0]
        return ops.broadcast_to(
            reduce(values) / rows if reduction in SUMS else reduce(values), rows
        )
    values = loss.masked(values, loss.counted(y, output, mask))
    if values.ndim > 1:
        values = reduce(values, list(range(1, values.ndim)))
    if reduction == "sum_over_outputs" and not loss.sums_outputs:
        return values * output.shape[-1]
    return values


def _penalty(weight: Variable) -> Value:
    if regularizers.factors(weight.regularizer) is not None:
        return weight.regularizer(weight)
    found = call_users(weight.regularizer, weight.regularizer, as_symbolic(weight))
    if found is None:
        raise SettingError(f"The regularizer of {weight.name!r} returns None; return the penalty.")
    return ops.cast(ops.sum(found), "float32")


def _check_weights(graph: Graph, weights: Sequence[Variable], training: bool) -> None:
    own = set(weights)
    for weight in graph.variables:
        if weight not in own and not weight.is_statistic:
            raise SettingError(
                f"The model uses a weight, {weight.name!r} of shape {weight.shape}, that none of "
                "its layers holds, so it would be neither trained nor saved. Make layers in "
                "__init__ or build, not in call or inside a Lambda, and keep them as attributes. "
                "A loss can read only the model's own weights."
            )
    if graph.updates and not training:
        raise SettingError(
            f"A layer assigns to {next(iter(graph.updates)).name!r} outside training, but "
            "predicting and evaluating change nothing. Put that under `if training:`."
        )
