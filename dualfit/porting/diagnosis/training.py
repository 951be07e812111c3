"""Differences between how two described models train: their losses and their optimizers."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from dualfit.graph.variables import Variable
from dualfit.losses import Loss
from dualfit.losses.probabilistic import Categorical
from dualfit.optimizers import SGD, Adam, Nadam, Optimizer
from dualfit.porting.findings import KERAS_LOSS, KERAS_OPTIMIZER, Finding, differ

# For each plain setting: the kind of finding, and torch's key for it.
_SETTINGS = {
    "momentum": ("momentum", "momentum"),
    "nesterov": ("momentum", "nesterov"),
    "rho": ("optimizer_setting", "alpha"),
}
# Where Keras adds epsilon, and where torch does.
_EPSILON_PLACES = {
    "Adam": ("before the bias correction", "after it"),
    "Adamax": ("after the maximum", "before it"),
    **dict.fromkeys(["RMSprop", "Adagrad"], ("under the root", "outside it")),
}


class Trained(NamedTuple):
    """An optimizer, and the weights that it may have state for."""

    optimizer: Optimizer
    weights: list[Variable]

    @property
    def step(self) -> int:
        """How many steps it has taken."""
        return self.optimizer.step_count


def compare_losses(keras: Loss, torch: Loss, outputs: int) -> Iterator[Finding]:
    """Find where two losses differ."""
    ours, theirs = _formula(keras), _formula(torch)
    if ours != theirs:
        yield Finding("loss", f"The loss is {ours} in Keras and {theirs} in torch.", KERAS_LOSS)
    ours, theirs = (_reduction(loss, outputs) for loss in (keras, torch))
    if ours != theirs:
        fix = 'loss.reduction = "mean"' if ours == "the mean" else KERAS_LOSS
        yield Finding("loss_reduction", f"The loss is {ours} in Keras and {theirs} in torch.", fix)


def _formula(loss: Loss) -> str:
    name = "CategoricalCrossentropy" if isinstance(loss, Categorical) else type(loss).__name__
    settings = [f"{k}={v:g}" for k in ("delta", "label_smoothing") if (v := getattr(loss, k, 0))]
    return f"{name}({', '.join(settings)})"


def _reduction(loss: Loss, outputs: int) -> str:
    if loss.reduction == "sum_over_outputs" and outputs > 1 and not loss.sums_outputs:
        return "the sum over rows and outputs"
    return "the sum over rows" if loss.reduction in ("sum", "sum_over_outputs") else "the mean"


def compare_optimizers(keras: Trained, torch: Trained) -> Iterator[Finding]:
    """Find where two optimizers differ."""
    k, t = keras.optimizer, torch.optimizer
    yield from _compare_rates(k, t)
    yield from _compare_decay(k, t)
    if (ours := _clipping(k)) != (theirs := _clipping(t)):
        what = f"Keras has {ours} and torch's optimizer {theirs} (your own loop may clip)."
        yield Finding("clipping", what, KERAS_OPTIMIZER)
    if _family(k) != _family(t):
        what = f"The optimizer is {type(k).__name__} in Keras and {type(t).__name__} in torch."
        yield Finding("optimizer", what, KERAS_OPTIMIZER)
        return
    for name in ("momentum", "nesterov", "rho", "beta_1", "beta_2", "amsgrad", "centered"):
        a, b = getattr(k, name, 0), getattr(t, name, 0)
        if differ(a, b) and (name != "nesterov" or vars(k)["momentum"]):
            kind, key = _SETTINGS.get(name, ("optimizer_setting", None))
            # A setting that adds a slot needs a new optimizer.
            fix = _assign(key, a) if key and k.slots == t.slots else KERAS_OPTIMIZER
            yield Finding(
                kind, f"{_family(k)}'s {name} is {a} in Keras and {b} in torch.", fix, None, a, b
            )
    if isinstance(k, Nadam) and t.convention == "torch":
        what = "Nadam's momentum rises 250 times as fast in Keras as in torch."
        yield Finding("optimizer_setting", what, KERAS_OPTIMIZER)
    if differ(k.slot_start, t.slot_start):
        what = f"Adagrad's sum starts at {k.slot_start:g} in Keras and {t.slot_start:g} in torch."
        yield Finding("optimizer_setting", what, KERAS_OPTIMIZER)
    if not isinstance(k, SGD):
        a, b = vars(k)["epsilon"], vars(t)["epsilon"]
        places = _EPSILON_PLACES.get(_family(k)) if t.convention == "torch" else None
        if places or differ(a, b):
            what = f"{_family(k)}'s epsilon is {a:g} in Keras and {b:g} in torch."
            if places:
                what += f" Keras adds it {places[0]} and torch {places[1]}, so no constant matches."
            yield Finding("optimizer_epsilon", what, KERAS_OPTIMIZER, None, a, b)
    warm = [_is_warm(side) for side in (keras, torch)]
    if (
        k.slots
        and t.slots
        and (warm[0] != warm[1] or (isinstance(k, Adam) and keras.step != torch.step))
    ):
        states = [
            f"has taken {s.step or 'some'} steps" if w else "is new"
            for s, w in zip((keras, torch), warm, strict=True)
        ]
        what = f"The optimizer {states[0]} in Keras but {states[1]} in torch."
        yield Finding("optimizer_state", what, KERAS_OPTIMIZER)


def _is_warm(side: Trained) -> bool:
    slots = map(side.optimizer.slots_of, side.weights)
    return bool(sum(np.abs(own).sum() for own in slots if own is not None) > 1e-6)


def _compare_rates(k: Optimizer, t: Optimizer) -> Iterator[Finding]:
    a, b = k.learning_rate, t.learning_rate
    if callable(a) or callable(b):
        if repr(a) != repr(b):
            what = (
                f"The learning rate is {a} in Keras and {b} in torch (your own loop may change it)."
            )
            yield Finding("schedule", what, KERAS_OPTIMIZER)
    elif differ(a, b):
        what = f"The learning rate is {a:g} in Keras and {b:g} in torch."
        yield Finding("learning_rate", what, _assign("lr", a), None, a, b)


def _compare_decay(k: Optimizer, t: Optimizer) -> Iterator[Finding]:
    a, b = k.weight_decay or 0.0, t.weight_decay or 0.0
    coupled = t.coupled and not (isinstance(t, SGD) and not t.momentum)  # plain SGD's is the same
    if a and b and coupled:
        what = (
            f"Keras takes weight decay ({a:g}) off the weights, decoupled; torch's "
            f"{type(t).__name__} adds it ({b:g}) to the gradient, coupled."
        )
        yield Finding("weight_decay", what, KERAS_OPTIMIZER)
    elif differ(a, b):
        fix = (
            KERAS_OPTIMIZER
            if a and (coupled or t.convention == "keras")
            else _assign("weight_decay", a)
        )
        yield Finding(
            "weight_decay", f"Weight decay is {a:g} in Keras and {b:g} in torch.", fix, None, a, b
        )


def _clipping(optimizer: Optimizer) -> str:
    names = ("clipnorm", "clipvalue", "global_clipnorm")
    return next((f"{n}={v:g}" for n in names if (v := getattr(optimizer, n))), "no clipping")


def _family(optimizer: Optimizer) -> str:
    return "Adam" if isinstance(optimizer, Adam) else type(optimizer).__name__


def _assign(key: str, value: object) -> str:
    return f'for group in optimizer.param_groups: group["{key}"] = {value!r}'
