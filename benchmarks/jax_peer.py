"""JAX and optax at their best: a whole fit is one compiled `lax.scan`, made once."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from workloads import DROPOUT, Work

GLOROT, ORTHOGONAL = jax.nn.initializers.glorot_uniform(), jax.nn.initializers.orthogonal()
KEY = jax.random.key(0)


class Scan:
    """`flatten` gives Adam one array for all weights, which helps small networks only."""

    def __init__(self, weights, row_losses, data, batch, epochs, rate=0.001, flatten=False):
        optimizer = optax.adam(rate, eps=1e-7)
        optimizer = optax.flatten(optimizer) if flatten else optimizer
        self.start, self.data = weights, jax.device_put(data)
        self.rows, self.batch, self.epochs = len(data[0]), batch, epochs

        def whole_fit(weights, x, y, order):
            def step(carried, rows):
                weights, state, count = carried
                loss, gradient = jax.value_and_grad(
                    lambda own: row_losses(own, x[rows], y[rows], count).mean()
                )(weights)
                updates, state = optimizer.update(gradient, state)
                return (optax.apply_updates(weights, updates), state, count + 1), loss

            (weights, *_), losses = jax.lax.scan(step, (weights, optimizer.init(weights), 0), order)
            return weights, losses[-len(order) // epochs :].mean()

        self.whole_fit = jax.jit(whole_fit)

    def fit(self) -> float:
        # NumPy shuffles sooner than JAX does. A short last batch is filled up from the first.
        random, length = np.random.default_rng(0), -(-self.rows // self.batch) * self.batch
        order = np.tile(np.arange(self.rows, dtype="int32"), (self.epochs, 1))
        order = random.permuted(order, axis=1)[:, np.arange(length) % self.rows]
        self.weights, loss = self.whole_fit(self.start, *self.data, order.reshape(-1, self.batch))
        return float(loss)


def dense(inputs: int, units: int, number: int = 0):
    return GLOROT(jax.random.fold_in(KEY, number), (inputs, units)), jnp.zeros(units)


class Jax(Scan):
    def __init__(self, work: Work, flatten: bool = False) -> None:
        widths = itertools.pairwise((work.features, *work.hidden, work.outputs))
        weights = [dense(*pair, number) for number, pair in enumerate(widths)]
        activation = getattr(jax.nn, work.activation)

        def network(weights, x, count=None):
            for number, (kernel, bias) in enumerate(weights[:-1]):
                x = activation(x @ kernel + bias)
                if work.extra == "dropout" and count is not None:
                    key = jax.random.fold_in(KEY, count * len(weights) + number)
                    x = x * jax.random.bernoulli(key, 1 - DROPOUT, x.shape) / (1 - DROPOUT)
            return x @ weights[-1][0] + weights[-1][1]

        def row_losses(weights, x, y, count):
            outputs = network(weights, x, count)
            if work.outputs > 1:
                return optax.softmax_cross_entropy_with_integer_labels(outputs, y)
            return (outputs[:, 0] - y) ** 2

        self.network = jax.jit(network)
        arguments = (work.training, work.batch, work.epochs, work.rate, flatten)
        super().__init__(weights, row_losses, *arguments)

    def predict(self, x):
        parts = [self.network(self.weights, x[n : n + 8192]) for n in range(0, len(x), 8192)]
        return np.concatenate(parts)


def images(shape):
    kernels = [GLOROT(KEY, (3, 3, shape[-1], 32)), GLOROT(KEY, (3, 3, 32, 64))]

    def network(weights, x):
        for kernel, bias in weights:
            axes = ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=axes)
            rows, high, wide, channels = x.shape
            x = jax.nn.relu(x + bias)[:, : high // 2 * 2, : wide // 2 * 2]
            x = x.reshape(rows, high // 2, 2, wide // 2, 2, channels).max((2, 4))
        return x.reshape(len(x), -1)

    return [(kernel, jnp.zeros(kernel.shape[-1])) for kernel in kernels], network


def recurrent(gates: int, unroll: bool, shape, units: int = 32):
    def lstm(weights, state, driven):
        i, f, g, o = jnp.split(driven + state[0] @ weights[0], 4, -1)
        cell = jax.nn.sigmoid(f) * state[1] + jax.nn.sigmoid(i) * jnp.tanh(g)
        return (jax.nn.sigmoid(o) * jnp.tanh(cell), cell), None

    def gru(weights, state, driven):
        z, r, new = jnp.split(driven, 3, -1)
        h_z, h_r, h_new = jnp.split(state[0] @ weights[0] + weights[1], 3, -1)
        update, reset = jax.nn.sigmoid(z + h_z), jax.nn.sigmoid(r + h_r)
        return (update * state[0] + (1 - update) * jnp.tanh(new + reset * h_new),), None

    def network(weights, x):
        (kernel, bias), within = weights
        step = functools.partial(lstm if gates == 4 else gru, within)
        start = (jnp.zeros((len(x), units)),) * (gates - 2)
        return jax.lax.scan(step, start, x.swapaxes(0, 1) @ kernel + bias, unroll=unroll)[0][0]

    within = (ORTHOGONAL(KEY, (units, gates * units)), jnp.zeros(gates * units))
    return (dense(shape[-1], gates * units), within[: 1 if gates == 4 else 2]), network


def ways_for(label: str) -> list:
    """Return the ways to write one of `networks.NETWORKS`, if it is written here."""
    if label.startswith("two convolutions"):
        return [images]
    gates = {"LSTM": 4, "GRU": 3}.get(label.split()[0])
    return [functools.partial(recurrent, gates, unroll) for unroll in (False, True) if gates]


def with_head(way, x, y, batch: int, epochs: int, flatten: bool) -> Scan:
    """Set up a network, followed by one unit under the squared error."""
    weights, network = way(x.shape[1:])
    head = dense(jax.eval_shape(network, weights, x[:1]).shape[-1], 1)

    def row_losses(weights, x, y, _):
        own, (kernel, bias) = weights
        return ((network(own, x) @ kernel + bias)[:, 0] - y) ** 2

    return Scan((weights, head), row_losses, (x, y), batch, epochs, flatten=flatten)
