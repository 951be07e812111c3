"""A third backend, in NumPy: Dense layers, four activations, MSE, SGD and Adam.

It is found by its package's name, as any published backend would be. It shares no arithmetic with
the other two.
"""

import numpy as np

import dualfit
from dualfit.trainer import Result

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

    def forward(self, weights, data):
        outputs = np.stack([self.values(member, data.x)[-1] for member in weights])
        return outputs, None if data.y is None else np.square(outputs - data.y).mean(-1)

    def run(self, state, data, block):
        state, states = state.copy(), []
        outputs = np.empty((*block.rows.shape, self.recipe.network.outputs), state.dtype)
        for step in range(len(block.rows)):
            for member, rows in enumerate(block.rows[step]):
                values = self.values(state[0, member], data.x[rows])
                outputs[step, member] = values[-1]
                errors = (values[-1] - data.y[rows]) * block.shares[step, member, :, None]
                gradient = self.gradient(state[0, member], values, errors * 2 / errors.shape[1])
                self.update(state[:, member], gradient, *block.rates[step, member, :2])
            if step + 1 in block.marks:
                states.append(state.copy())
        losses = (np.square(outputs - data.y[block.rows]).mean(-1) * block.shares).sum(-1)
        return Result(np.stack(states), losses, outputs if block.keep_outputs else None)

    def kernel(self, weights, stage):
        return weights[stage.parameters["kernel"].span].reshape(stage.inputs, stage.outputs)

    def values(self, weights, x):
        values = [x]
        for stage in self.recipe.stages:
            if stage.function:
                values.append(ACTIVATIONS[stage.function.name][0](values[-1]))
            else:
                bias = stage.parameters.get("bias")
                values.append(
                    values[-1] @ self.kernel(weights, stage) + (weights[bias.span] if bias else 0)
                )
        return values

    def gradient(self, weights, values, slope):
        gradient = np.zeros_like(weights)
        for stage, x, y in reversed([*zip(self.recipe.stages, values, values[1:], strict=False)]):
            if stage.function:
                slope = slope * ACTIVATIONS[stage.function.name][1](y)
                continue
            gradient[stage.parameters["kernel"].span] = (x.T @ slope).ravel()
            if "bias" in stage.parameters:
                gradient[stage.parameters["bias"].span] = slope.sum(0)
            slope = slope @ self.kernel(weights, stage).T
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
