"""What Keras cannot do as a blueprint's model does."""

import math

import numpy as np

from dualfit import losses
from dualfit.layers import LSTM, BatchNormalization, SimpleRNN
from dualfit.layers.activations import nonlinearity_of
from dualfit.optimizers import Adagrad, Adam, Adamax, Nadam, RMSprop
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.masks import lost_masks


def differences(blueprint: Blueprint) -> list[str]:
    """Say what Keras cannot do as the blueprint does, and by how much it will differ."""
    notes, optimizer = blueprint.lost_digits(), blueprint.optimizer
    for layer in blueprint.model.all_layers():
        f = nonlinearity_of(layer)
        inexact = f and f.name == "leaky_relu" and float(np.float32(f.slope)) != f.slope
        if f and blueprint.dtype == "float64" and (inexact or f.name == "gelu"):
            notes.append(
                f"Keras rounds the constant in {f.name} (layer {layer.name!r}) to float32, so its "
                "outputs differ by up to 6e-8 of their size."
            )
        is_torchs = layer.settings.get("convention") == "torch"
        if is_torchs and isinstance(layer, LSTM | SimpleRNN) and layer.use_bias:
            notes.append(
                f"Keras has one bias for layer {layer.name!r}, where torch has two. It predicts "
                "the same, but that bias will learn half as fast."
            )
        if (
            isinstance(layer, BatchNormalization)
            and layer.trainable_weights
            and not layer.trainable
        ):
            notes.append(
                f"Layer {layer.name!r} learns while it uses its running statistics. Keras cannot "
                "do that, so there it is frozen."
            )
        if is_torchs and isinstance(layer, BatchNormalization):
            notes.append(
                f"In Keras, layer {layer.name!r} will track the biased variance: (n - 1) / n of "
                "torch's for batches of n. Training is the same; later predictions differ a little."
            )
    notes += lost_masks(blueprint)
    sparse = [
        h.loss for h in blueprint.heads if isinstance(h.loss, losses.SparseCategoricalCrossentropy)
    ]
    for smoothing in filter(None, (loss.label_smoothing for loss in sparse)):
        notes.append(
            f"Keras's sparse loss has no label_smoothing, so {smoothing:g} becomes 0. To keep "
            "it, compile with CategoricalCrossentropy and use one-hot targets."
        )
    if optimizer is None or optimizer.convention == "keras":
        return notes
    if isinstance(optimizer, Adam):
        ratio = 1 / math.sqrt(1 - optimizer.beta_2 ** (blueprint.step + 1))
        if ratio > 1 + 1e-12:
            notes.append(
                f"Keras adds Adam's epsilon ({optimizer.epsilon:g}) before the bias correction and "
                f"torch after, so it will act {ratio:.3g} times larger now, and later alike."
            )
    elif isinstance(optimizer, RMSprop) and optimizer.epsilon:
        notes.append(
            f"Keras adds RMSprop's epsilon ({optimizer.epsilon:g}) under the root and torch "
            f"outside it, so gradients below {math.sqrt(optimizer.epsilon):.1g} take smaller steps."
        )
    elif isinstance(optimizer, Nadam):
        notes.append("Keras's Nadam raises its momentum to beta_1 250 times as fast as torch's.")
    elif isinstance(optimizer, Adagrad | Adamax):
        notes.append(
            f"Keras adds {type(optimizer).__name__}'s epsilon ({optimizer.epsilon:g}) in another "
            "place than torch, so tiny gradients take other steps."
        )
    if getattr(optimizer, "momentum", 0) and callable(optimizer.learning_rate):
        notes.append(
            "Keras's momentum keeps past learning rates and torch's takes the present one."
        )
    if optimizer.coupled and optimizer.weight_decay:
        notes.append(
            f"Keras has no coupled weight decay, so it became an L2 penalty of "
            f"{optimizer.weight_decay / 2:g}: the same gradient, but counted in the reported loss "
            "and in any clipping."
        )
    return notes
