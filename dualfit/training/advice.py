"""Saying why a run blew up, and what to do about it."""

import math

import numpy as np

from dualfit.data.arrays import WINDOW
from dualfit.graph.checks import Array
from dualfit.graph.lowering import layer_of
from dualfit.layers import Dense
from dualfit.losses import MeanSquaredError
from dualfit.losses.base import MEANS
from dualfit.losses.probabilistic import Crossentropy
from dualfit.optimizers import SGD
from dualfit.training.learner import Learner
from dualfit.training.plan import Plan
from dualfit.training.tasks import Task

LARGE_INPUT, LARGE_TARGET = 3, 10
_SUSPECTS = "a log, a root, a power or a division that reaches 0, or an index out of range"


def for_divergence(learner: Learner, task: Task, plan: Plan, step: int, first_loss: float) -> str:
    """Return the likely cause of a blow-up at a step, counted from 1, and its cure."""
    recipe, part, optimizer = task.recipe, plan.part, learner.optimizer
    assert optimizer
    own_code = bool(task.user_calls)
    if not math.isfinite(first_loss):
        if own_code:
            return f"Even the first loss is not finite. Look in your own code for {_SUSPECTS}."
        return (
            f"The data is too large for {recipe.dtype}: even the first loss overflows. "
            "Rescale x and y."
        )
    rate = optimizer.learning_rate
    if callable(rate):  # a step's loss shows what the step before it did
        rate = float(rate.at(np.array([max(0, step - 2)]))[0])
    count = min(len(part), max(1, WINDOW // part.examples.width))
    data = part.examples.take(part.locate(np.linspace(0, len(part) - 1, count).astype(np.intp)))
    # Floats that are looked up are indices, which are not to be scaled.
    x = [
        v.reshape(count, -1).astype(float)
        for v in data.x
        if v.dtype.kind == "f" and not recipe.lookups
    ]
    size = max((np.sqrt(np.square(values).mean(0).max()) for values in x), default=0)
    numbers = [target for target in part.examples.y if not isinstance(target.loss, Crossentropy)]
    reach = max((max(abs(target.low), abs(target.high)) for target in numbers), default=0)

    advice = []
    if size > LARGE_INPUT:
        advice.append(
            f"The likely cause is unscaled input, with values around {size:.3g}: put a "
            "Normalization layer first (norm = Normalization(); norm.adapt(x))."
        )
    limit = _stable_rate(task, plan, optimizer, x) if isinstance(optimizer, SGD) else None
    if limit is None and reach > LARGE_TARGET:
        advice.append(f"The targets reach {reach:.3g}: scale them to about 1.")
    if not advice:
        advice.append(f"The likely cause is that the learning rate, {rate:g}, is too large.")
    if limit is not None and limit < rate:
        slow = " but slow" if size > LARGE_INPUT else ""
        advice.append(f"On this data, rates under {_round_down(limit)} are stable{slow}.")
    elif isinstance(optimizer, SGD) or rate > 0.001:
        advice.append("Compiling with Adam(0.001) is stable at any scale.")
    if own_code:
        advice.append(f"Or your own code may have {_SUSPECTS}.")
    return " ".join(advice)


def _stable_rate(task: Task, plan: Plan, optimizer: SGD, inputs: list[Array]) -> float | None:
    """Return the rate below which SGD is stable, for one linear layer under squared error."""
    recipe, loss = task.recipe, task.heads[0].loss if len(task.heads) == 1 else None
    if type(loss) is not MeanSquaredError or loss.reduction not in MEANS:
        return None
    node = recipe.outputs[0].node
    layer = layer_of(node)
    if not (node and isinstance(layer, Dense) and node.inputs[0] in set(recipe.graph.inputs["x"])):
        return None
    if plan.part.weights[0] is not None or recipe.loss_weights != (1,) or node.outputs.ndim > 2:
        return None
    x = np.column_stack([inputs[0], np.ones(len(inputs[0]))]) if layer.use_bias else inputs[0]
    mu = optimizer.momentum
    if plan.steps == 1:
        curvature = np.linalg.norm(x, 2) ** 2 / len(x)
        margin = (1 + mu) / (1 + 2 * mu) if optimizer.nesterov else 1 + mu
    else:  # no batch curves more than its longest row, and momentum compounds the noise
        curvature, margin = np.square(x).sum(1).max(), 1 - mu
    return float(margin * layer.units / curvature) if margin and curvature else None


def _round_down(value: float) -> str:
    exponent = math.floor(math.log10(value))
    digits = math.floor(value / 10.0**exponent * 100) / 100
    return f"{digits:g}e{exponent}" if abs(exponent) > 2 else f"{digits * 10**exponent:.3g}"
