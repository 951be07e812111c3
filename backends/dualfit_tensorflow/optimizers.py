"""From gradient to new weights: clipping, decay, and a real Keras optimizer on one flat variable.

Weights that do not train keep a gradient and slots of zero, so no update moves them.
"""

from typing import Any

import keras
import numpy as np
import tensorflow as tf
from tensorflow.compiler.tf2xla.python.xla import dynamic_update_slice

from dualfit.graph.network import Network
from dualfit.optimizers.base import SGD, Optimizer, RMSprop
from dualfit_tensorflow.calls import NAMES, optimizer_call

# The core corrects Adam's bias in float64. This late in a run, Keras's correction is exactly 1.
_LATE = 2**62


class Update:
    """The variables of one member, and the end of its step."""

    def __init__(self, network: Network, optimizer: Optimizer) -> None:
        self.network, self.optimizer = network, optimizer
        weights = keras.Variable("zeros", (network.size,), network.dtype, name="dualfit_weights")
        call = optimizer_call(optimizer, "float64", learning_rate=0.0, name="dualfit")
        self.rule = call.make(NAMES)
        self.rule.build([weights])
        self.rule.iterations.assign(np.int64(_LATE))
        self.weights = weights.value
        kept = [variable.value for variable in self.rule.variables if variable.ndim]
        self.slots = dict(zip(optimizer.slots, kept, strict=True))
        self.variables = [self.weights, *kept]

    def penalty(self, parts: list[tf.Tensor]) -> Any:
        """Return the sum of the regularizers."""
        pairs = list(zip(self.network.parameters, parts, strict=True))
        l1 = sum(p.l1 * tf.reduce_sum(tf.abs(w)) for p, w in pairs if p.l1)
        return l1 + sum(p.l2 * tf.reduce_sum(tf.square(w)) for p, w in pairs if p.l2)

    def apply(self, gradients: list[tf.Tensor], rates: tf.Tensor, xla: bool) -> None:
        """Update the variables from a gradient for each parameter."""
        optimizer, (rate, epsilon, decay) = self.optimizer, tf.unstack(rates)
        if optimizer.clipnorm:
            gradients = [_limit(gradient, optimizer.clipnorm) for gradient in gradients]
        g = flatten(gradients, xla)
        if optimizer.global_clipnorm:
            g = _limit(g, optimizer.global_clipnorm)
        if optimizer.clipvalue:
            g = tf.clip_by_value(g, -optimizer.clipvalue, optimizer.clipvalue)
        if optimizer.weight_decay is not None:
            shrink = self.weights * decay
            if not all(parameter.trainable for parameter in self.network.parameters):
                shrink *= self.network.spread("trainable")
            if optimizer.coupled:
                g += shrink
            else:
                self.weights.assign_sub(shrink)
        if optimizer.convention == "torch" and isinstance(optimizer, SGD | RMSprop):
            self.weights.assign_sub(rate * self._torch_direction(optimizer, g, epsilon))
        else:
            self.rule.epsilon = epsilon
            self.rule.update_step(g, self.weights, rate)

    def _torch_direction(self, optimizer: SGD | RMSprop, g: tf.Tensor, epsilon: tf.Tensor) -> Any:
        """Follow the two rules of torch.optim that no setting of Keras's can express."""
        if isinstance(optimizer, RMSprop):
            variance = self._average("velocity", tf.square(g), optimizer.rho)
            if optimizer.centered:
                variance -= tf.square(self._average("average_gradient", g, optimizer.rho))
            g /= tf.sqrt(variance) + epsilon
        if not optimizer.momentum:
            return g
        m = self.slots["momentum"] * optimizer.momentum + g
        self.slots["momentum"].assign(m)
        return g + m * optimizer.momentum if getattr(optimizer, "nesterov", False) else m

    def _average(self, slot: str, values: tf.Tensor, keep: Any) -> tf.Tensor:
        mean = self.slots[slot] * keep + values * (1 - keep)
        self.slots[slot].assign(mean)
        return mean


def flatten(parts: list[tf.Tensor], xla: bool) -> tf.Tensor:
    """Join one tensor for each parameter into a flat one."""
    pieces = [tf.reshape(part, [-1]) for part in parts]
    if not xla:
        return tf.concat(pieces, 0)
    # XLA compiles a concatenation to masked loads of every piece at every place. Where those fall
    # on unmapped memory, which is a matter of luck, a step takes a hundred times longer.
    flat, start = tf.zeros(sum(piece.shape[0] for piece in pieces), pieces[0].dtype), 0
    for piece in pieces:
        flat, start = dynamic_update_slice(flat, piece, [start]), start + piece.shape[0]
    return flat


def _limit(gradient: tf.Tensor, limit: float) -> tf.Tensor:
    return gradient * limit / tf.maximum(tf.sqrt(tf.reduce_sum(tf.square(gradient))), limit)
