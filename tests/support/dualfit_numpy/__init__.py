"""A third backend, in NumPy: a chain of Dense layers, three activations, MSE, SGD and Adam.

It is found by its package's name, as any published backend would be. It shares no arithmetic with
the other two.
"""

import numpy as np

import dualfit
from dualfit.graph.lowering import layer_of, op_name
from dualfit.trainer import Forward, Result

ACTIVATIONS = {  # the function, and its slope in terms of its output
    "relu": (lambda x: np.maximum(x, 0), lambda y: y > 0),
    "tanh": (np.tanh, lambda y: 1 - y * y),
    "sigmoid": (lambda x: 1 / (1 + np.exp(-x)), lambda y: y * (1 - y)),
}


class Trainer(dualfit.Trainer):
    name = "numpy"

    @classmethod
    def devices(cls):
        return ["cpu"]

    def __init__(self, recipe, device):
        super().__init__(recipe, device)
        self.spans = {parameter.variable: parameter.span for parameter in recipe.parameters}
        self.nodes = [n for n in recipe.graph.nodes if n.serial <= recipe.outputs[0].node.serial]

    def forward(self, weights, data):
        outputs = np.stack([self.values(member, data.x[0])[-1] for member in weights])
        return Forward([outputs], [np.square(outputs - y).mean(-1) for y in data.y], [])

    def run(self, state, data, block):
        (x,), (y,), (row_weights,) = data.x, data.y, block.row_weights
        state, states = state.copy(), []
        outputs = np.empty((*block.rows.shape, y.shape[1]), state.dtype)
        for step in range(len(block.rows)):
            for member, rows in enumerate(block.rows[step]):
                values = self.values(state[0, member], x[rows])
                outputs[step, member] = values[-1]
                errors = (values[-1] - y[rows]) * row_weights[step, member, :, None]
                gradient = self.gradient(state[0, member], values, errors * 2 / errors.shape[1])
                self.update(state[:, member], gradient, *block.rates[step, member, :2])
            if step + 1 in block.marks:
                states.append(state.copy())
        losses = (np.square(outputs - y[block.rows]).mean(-1) * row_weights).sum(-1)
        terms = np.stack([losses, np.zeros_like(losses)], -1)
        return Result(np.stack(states), terms, [outputs] if block.keep_outputs else [])

    def read(self, weights, variable):
        return 0 if variable is None else weights[self.spans[variable]].reshape(variable.shape)

    def values(self, weights, x):
        values = [x]
        for node in self.nodes:
            if dense := layer_of(node):
                kernel, bias = self.read(weights, dense.kernel), self.read(weights, dense.bias)
                values.append(values[-1] @ kernel + bias)
            else:
                values.append(ACTIVATIONS[op_name(node)][0](values[-1]))
        return values

    def gradient(self, weights, values, slope):
        gradient = np.zeros_like(weights)
        for node, x, y in reversed([*zip(self.nodes, values, values[1:], strict=False)]):
            if not (dense := layer_of(node)):
                slope = slope * ACTIVATIONS[op_name(node)][1](y)
                continue
            gradient[self.spans[dense.kernel]] = (x.T @ slope).ravel()
            if dense.use_bias:
                gradient[self.spans[dense.bias]] = slope.sum(0)
            slope = slope @ self.read(weights, dense.kernel).T
        return gradient

    def update(self, state, g, rate, epsilon):
        o, (w, *slots) = self.recipe.optimizer, state
        if isinstance(o, dualfit.Adam):
            m, v = slots
            m[:] = o.beta_1 * m + (1 - o.beta_1) * g
            v[:] = o.beta_2 * v + (1 - o.beta_2) * g * g
            w -= rate * m / (np.sqrt(v) + epsilon)
        elif slots:
            slots[0][:] = o.momentum * slots[0] - rate * g
            w += o.momentum * slots[0] - rate * g if o.nesterov else slots[0]
        else:
            w -= rate * g
