"""JAX and optax at their best: a whole fit is one compiled `lax.scan`, made once."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import optax

from workloads import DROPOUT, Work

RANDOM = np.random.default_rng(0)  # JAX's own initializers would each be compiled first


def glorot(*shape: int):
    cells = np.prod(shape[:-2])
    limit = np.sqrt(6 / (cells * (shape[-2] + shape[-1])))
    return RANDOM.uniform(-limit, limit, shape).astype("float32")


def dense(inputs: int, units: int):
    return glorot(inputs, units), np.zeros(units, "float32")


class Scan:
    """`flatten` gives Adam one array for all weights, which helps small networks only.

    With `in_python`, only the step is compiled: within a scan, convolutions are 20 times slower.
    """

    def __init__(
        self, weights, row_losses, data, batch, epochs, rate=0.001, flatten=False, in_python=False
    ):
        optimizer = optax.adam(rate, eps=1e-7)
        optimizer = optax.flatten(optimizer) if flatten else optimizer
        self.start, self.data = weights, jax.device_put(data)
        self.rows, self.batch, self.epochs = len(data[0]), batch, epochs

        def step(x, y, carried, rows):
            weights, state, count = carried
            x, y = (x, y) if batch >= self.rows else (x[rows], y[rows])
            loss, gradient = jax.value_and_grad(lambda own: row_losses(own, x, y, count).mean())(
                weights
            )
            updates, state = optimizer.update(gradient, state)
            return (optax.apply_updates(weights, updates), state, count + 1), loss

        def scanned(weights, x, y, order):
            start = (weights, optimizer.init(weights), 0)
            (weights, *_), losses = jax.lax.scan(functools.partial(step, x, y), start, order)
            return weights, losses[-len(order) // epochs :].mean()

        compiled_step = jax.jit(step, donate_argnums=2)

        def looped(weights, x, y, order):
            weights = jax.tree.map(jnp.array, weights)
            carried = (weights, optimizer.init(weights), 0)
            for rows in order:
                carried, loss = compiled_step(x, y, carried, rows)
            return carried[0], loss

        self.whole_fit = looped if in_python else jax.jit(scanned)

    def fit(self) -> float:
        self.weights, loss = self.whole_fit(self.start, *self.data, self.order())
        return float(loss)

    def order(self):
        """NumPy shuffles sooner than JAX does. A short last batch is filled up from the first."""
        if self.batch >= self.rows:
            return np.zeros((self.epochs, 1), "int32")
        order = np.tile(np.arange(self.rows, dtype="int32"), (self.epochs, 1))
        order = np.random.default_rng(0).permuted(order, axis=1, out=order)
        return np.hstack([order, order[:, : -self.rows % self.batch]]).reshape(-1, self.batch)


class Jax(Scan):
    def __init__(self, work: Work, flatten: bool = False) -> None:
        widths = itertools.pairwise((work.features, *work.hidden, work.outputs))
        weights = [dense(*pair) for pair in widths]
        activation = getattr(jax.nn, work.activation)
        if work.extra == "dropout":  # stretches of a pool, as dualfit has, cost less than drawing
            pool = jnp.asarray((RANDOM.random(2**20) > DROPOUT) / (1 - DROPOUT), "float32")

        def network(weights, x, count=None):
            for number, (kernel, bias) in enumerate(weights[:-1]):
                x = activation(x @ kernel + bias)
                if work.extra == "dropout" and count is not None:
                    start = (count * len(weights) + number) * 7919 % (len(pool) - x.size)
                    x *= jax.lax.dynamic_slice(pool, [start], [x.size]).reshape(x.shape)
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


def images(by_reshaping: bool, shape):
    kernels = [glorot(3, 3, shape[-1], 32), glorot(3, 3, 32, 64)]

    def network(weights, x):
        for kernel, bias in weights:
            axes = ("NHWC", "HWIO", "NHWC")
            x = jax.lax.conv_general_dilated(x, kernel, (1, 1), "VALID", dimension_numbers=axes)
            x, (rows, high, wide, channels) = jax.nn.relu(x + bias), x.shape
            if by_reshaping:
                x = x[:, : high // 2 * 2, : wide // 2 * 2]
                x = x.reshape(rows, high // 2, 2, wide // 2, 2, channels).max((2, 4))
            else:
                x = jax.lax.reduce_window(x, -jnp.inf, jax.lax.max, *[(1, 2, 2, 1)] * 2, "VALID")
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

    within = (glorot(units, gates * units), jnp.zeros(gates * units))
    return (dense(shape[-1], gates * units), within[: 1 if gates == 4 else 2]), network


def ways_for(label: str) -> list:
    """Return the ways to write one of `networks.NETWORKS`, if it is written here."""
    if label.startswith("two convolutions"):
        return [functools.partial(images, by_reshaping) for by_reshaping in (False, True)]
    gates = {"LSTM": 4, "GRU": 3}.get(label.split()[0])
    return [functools.partial(recurrent, gates, unroll) for unroll in (False, True) if gates]


def with_head(way, x, y, batch: int, epochs: int, **settings) -> Scan:
    """Set up a network, followed by one unit under the squared error."""
    weights, network = way(x.shape[1:])
    head = dense(jax.eval_shape(network, weights, x[:1]).shape[-1], 1)

    def row_losses(weights, x, y, _):
        own, (kernel, bias) = weights
        return ((network(own, x) @ kernel + bias)[:, 0] - y) ** 2

    return Scan((weights, head), row_losses, (x, y), batch, epochs, **settings)
