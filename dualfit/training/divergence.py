"""Noticing that a run has blown up, and saying why.

Let B be the largest whole-data loss among the model's first weights, this fit's first weights and
an all-zero output. A run has diverged when its whole-data loss is not finite or passes 1e6 B; with
SGD, also when it ends above 100 B, or above 2 B with its last step losses rising. Whole-data
losses cost a pass, so they are taken only when the step losses give cause.

B also counts the first weights nudged a little. With batch normalisation, each of these losses is
the one that training sees, over an epoch's first steps.
"""

import functools
import math

import numpy as np

from dualfit.data.arrays import WINDOW
from dualfit.errors import DivergenceError
from dualfit.graph.checks import Array
from dualfit.graph.randomness import generator
from dualfit.layers.base import BatchNormalization, Dense
from dualfit.losses import Crossentropy, MeanSquaredError
from dualfit.optimizers.base import SGD
from dualfit.training.inference import score
from dualfit.training.learner import Learner, State
from dualfit.training.plan import Plan, stack

RECENT = 10  # how many step losses show a trend


class Watch:
    """Watches one fit."""

    def __init__(self, model: Learner, plan: Plan) -> None:
        self.model, self.plan, self.start = model, plan, model.state
        self.first = math.nan  # the first step's loss
        self._alarm = 0.0
        self._recent = np.empty(0)

    def alarming(self, losses: Array) -> Array:
        """Return which lines of step losses give cause to `examine` the state after them."""
        if math.isnan(self.first):
            self.first = float(losses[0, 0])
            self._alarm = 1e3 * self.first
        worst = losses.max(1).astype(np.float64)
        alarming: Array = ~(np.isfinite(worst) & (worst <= self._alarm))
        return alarming

    def note(self, losses: Array) -> None:
        """Take note of steps that have been accepted."""
        self._recent = np.concatenate([self._recent, losses[-RECENT:]])[-RECENT:]

    def examine(self, state: State, losses: Array) -> None:
        """Raise if a state, reached by steps with these losses, has blown up."""
        loss = self._whole(state.values[:1]) if np.isfinite(state.values).all() else math.inf
        self._alarm = max(self._alarm, 1e3 * self._baseline)
        if not math.isfinite(loss) or loss > 1e6 * self._baseline:
            beyond = np.flatnonzero(~(losses.astype(np.float64) <= 1e6 * self._baseline))
            raise self._error(
                state.step - (len(losses) - 1 - beyond[0] if len(beyond) else 0), loss
            )

    def finish(self, state: State) -> None:
        """Raise if the fit, having ended in a state, was on its way to blowing up."""
        recent, sgd = self._recent, isinstance(self.model.optimizer, SGD)
        rising = len(recent) > 2 and bool((recent[1:] > recent[:-1]).all())
        # No step loss shows the last update, which in a short fit may be all there is to see.
        short = 0 < len(recent) < RECENT and _moved_far(self.start.values[0], state.values[0])
        if not (short or (sgd and len(recent) and (rising or recent.mean() > 2 * self.first))):
            return
        loss = self._whole(state.values[:1])
        limit = (2 if rising else 100) if sgd else 1e6
        # The first step's loss is a part of B, which often settles it without finding B.
        harmless = loss <= self.first * max(1, limit / self.plan.steps) < math.inf
        if not harmless and not loss <= limit * self._baseline:
            raise self._error(state.step, loss)

    def _whole(self, weights: Array) -> float:
        """Return the largest whole-data loss among some lines of weights."""
        recipe, plan = self.model.recipe(), self.plan
        trainer = self.model.trainer(recipe)
        if not any(isinstance(s.layer, BatchNormalization) and s.trainable for s in recipe.stages):
            return float(score(trainer, recipe, weights, plan.part, plan.batch)["loss"].max())
        # Running statistics lag, and meanwhile predictions are wild however well training goes.
        # So this is the loss that training sees, over some steps at a rate of 0.
        steps = plan.take(recipe, self.start, 1, range(min(plan.steps, 32)))
        steps.rates[:, (0, 2)] = 0
        data, block = stack([plan], [steps], np.array([len(steps.rows)]), False, 0)
        states = np.zeros((len(weights), 1 + len(recipe.slots), 1, weights.shape[1]), weights.dtype)
        states[:, 0, 0] = weights
        with trainer.lock, np.errstate(all="ignore"):
            return float(
                np.max([trainer.run(s, data, block).losses.mean(dtype=float) for s in states])
            )

    @functools.cached_property
    def _baseline(self) -> float:
        network, start = self.model.network, self.start.values[0]
        drawn = [network.draw(place, self.model.seed) for place in range(len(network.layers))]
        first = network.flatten([value for values in drawn for value in values])
        # Weights of zero on tiny targets have next to no loss, which any step would dwarf.
        small = generator(0, "baseline").normal(0, 0.01, len(start)).astype(start.dtype)
        small *= network.spread("trainable")
        return self._whole(np.stack([first, start, np.zeros_like(start), first + small])) or 1.0

    @property
    def _rate(self) -> float:
        assert self.model.optimizer
        rate = self.model.optimizer.learning_rate
        steps = np.linspace(self.start.step, self.model.state.step + self.plan.steps, 1000)
        return float(np.max(rate(steps)) if callable(rate) else rate)

    def _error(self, step: int, loss: float) -> DivergenceError:
        grew = f"grew to {loss:.3g}" if math.isfinite(loss) else "is no longer a finite number"
        return DivergenceError(
            f"Training diverged at step {step}: the loss {grew}. {self._advice()} "
            "The model keeps its last good weights."
        )

    def _advice(self) -> str:
        recipe, part, optimizer = self.model.recipe(), self.plan.part, self.model.optimizer
        assert optimizer
        count = min(len(part), max(1, WINDOW // recipe.network.inputs))
        spread_out = np.linspace(0, len(part) - 1, count).astype(np.intp)
        x = part.examples.take(part.locate(spread_out)).x.astype(np.float64)
        targets = max(abs(part.examples.low), abs(part.examples.high))
        if not math.isfinite(self._baseline):
            return (
                f"The data is too large for {recipe.dtype}: even the first loss overflows. "
                "Rescale x and y."
            )
        advice = []
        size = np.sqrt(np.square(x).mean(0).max())
        if size > 3:
            advice.append(
                f"The likely cause is unscaled input, with values around {size:.3g}: put a "
                "Normalization layer first (norm = Normalization(); norm.adapt(x))."
            )
        limit = self._stable_rate(x)
        if limit is None and targets > 10 and not isinstance(recipe.loss, Crossentropy):
            advice.append(f"The targets reach {targets:.3g}: scale them to about 1.")
        if not advice:
            advice.append(
                f"The likely cause is that the learning rate, {self._rate:g}, is too large."
            )
        if limit is not None and limit < self._rate:
            slow = " but slow" if size > 3 else ""
            advice.append(f"On this data, rates under {_round_down(limit)} are stable{slow}.")
        elif isinstance(optimizer, SGD) or self._rate > 0.001:
            advice.append("Compiling with Adam(0.001) is stable at any scale.")
        return " ".join(advice)

    def _stable_rate(self, x: Array) -> float | None:
        """Return the rate below which SGD is stable, for one linear layer under squared error."""
        recipe, part, optimizer = self.model.recipe(), self.plan.part, self.model.optimizer
        layer, loss = recipe.stages[0].layer, recipe.loss
        if len(recipe.stages) > 1 or part.weights is not None:
            return None
        plain = isinstance(loss, MeanSquaredError) and loss.reduction == "sum_over_batch_size"
        if not (plain and isinstance(layer, Dense) and isinstance(optimizer, SGD)):
            return None
        x = np.column_stack([x, np.ones(len(x))]) if layer.use_bias else x
        mu = optimizer.momentum
        if self.plan.steps == 1:
            curvature = np.linalg.norm(x, 2) ** 2 / len(x)
            margin = (1 + mu) / (1 + 2 * mu) if optimizer.nesterov else 1 + mu
        else:  # no batch curves more than its longest row, and momentum compounds the noise
            curvature, margin = np.square(x).sum(1).max(), 1 - mu
        return float(margin * layer.units / curvature) if margin and curvature else None


def _moved_far(start: Array, end: Array) -> bool:
    """Whether any weight has moved by a tenth of a typical one's size."""
    return bool(np.abs(end - start).max() > 0.1 * np.abs(start).mean())


def _round_down(value: float) -> str:
    exponent = math.floor(math.log10(value))
    digits = math.floor(value / 10.0**exponent * 100) / 100
    return f"{digits:g}e{exponent}" if abs(exponent) > 2 else f"{digits * 10**exponent:.3g}"
