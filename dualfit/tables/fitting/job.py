"""What an estimator hands over to be fitted, and the model that it gets back."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from dualfit.display.progress import Verbose
from dualfit.graph.checks import Array
from dualfit.graph.randomness import generator
from dualfit.graph.tensors import Tensor
from dualfit.layers import Input, Layer, Normalization
from dualfit.models import Sequential
from dualfit.optimizers import Adam
from dualfit.tables.columns.plan import Column, ColumnPlan
from dualfit.tables.fitting.rows import Rows

INDICATOR_DEVIATION = 0.5  # that of an even one; scaling by its own would magnify a rare one
PARTIAL_RATE = 0.001  # for partial_fit, unless a learning rate is given

Weights = list[Array]  # kernel, bias, kernel, bias and so on


@dataclass(frozen=True)
class Settings:
    """An estimator's arguments, checked."""

    hidden: tuple[int, ...]
    epochs: int | None
    learning_rate: float | None
    effort: float
    seed: int
    verbose: Verbose
    placement: dict[str, Any]  # the backend and the device


class ManyLabels(NamedTuple):
    """A column of many labels."""

    column: Column
    codes: Array  # of the fit's rows
    indicators: Array  # the places, among the inputs, of its commonest labels
    effects: Array  # and of the effects that stand for the rest


class Job:
    """The distinct rows of a table as prepared columns, `x`, with their statistics."""

    def __init__(
        self, plan: ColumnPlan, codes: Sequence[Array], rows: Rows, settings: Settings
    ) -> None:
        self.rows, self.weights, self.settings = rows, rows.weights, settings
        self.columns, self.owners = len(plan.columns), plan.owners()
        self.inputs, self.x = plan.inputs(), plan.expand(codes, rows.places)
        self.mean, self.deviation = moments(self.x, self.weights)
        self.deviation[(self.deviation > 0) & [item.indicator for item in self.inputs]] = (
            INDICATOR_DEVIATION
        )
        self.many = []
        starts = np.searchsorted(self.owners, np.arange(len(codes)))
        for column, own, start in zip(plan.columns, codes, starts, strict=True):
            if column.effects is not None:
                middle = start + len(column.categories)
                effects = np.arange(middle, middle + column.effects.shape[1])
                self.many.append(
                    ManyLabels(column, own[rows.places], np.arange(start, middle), effects)
                )

    def random(self, purpose: str) -> np.random.Generator:
        """Return the fit's stream for one purpose."""
        return generator(self.settings.seed, purpose)

    def replace(self, places: Array, values: Array) -> None:
        """Give some of the prepared columns other values."""
        self.x[:, places] = values
        self.mean[places], self.deviation[places] = moments(values, self.weights)

    def standardized(self, role: Literal["linear", "hidden"], dtype: str) -> tuple[Array, Array]:
        """Return the varying inputs of the "linear" or the "hidden" part, and their places."""
        wanted = [item.linear if role == "linear" else item.hidden for item in self.inputs]
        used = np.flatnonzero(wanted & (self.deviation > 0))
        used = used if len(used) else np.zeros(1, np.intp)
        z = np.empty((len(self.x), len(used)), dtype, order="F")
        for place, column in enumerate(used):
            z[:, place] = (self.x[:, column] - self.mean[column]) / (self.deviation[column] or 1)
        return np.ascontiguousarray(z), used

    def scaled(self, x: Array) -> Array:
        """Standardise some rows of all the prepared columns."""
        scaled: Array = (x - self.mean) / np.where(self.deviation > 0, self.deviation, 1)
        return scaled

    def widen(self, kernel: Array, used: Array) -> Array:
        """Give a kernel rows of zeros for the inputs that it does not use."""
        wide = np.zeros((len(self.inputs), kernel.shape[1]))
        wide[used] = kernel
        return wide

    def model(self, layers: Sequence[Layer], loss: Any) -> Sequential:
        """Return the Sequential that applies some layers to standardised inputs."""
        scaling = Normalization(mean=self.mean, variance=self.deviation**2)
        return chain(len(self.inputs), [scaling, *layers], loss, self.settings)


def chain(inputs: int, layers: Sequence[Layer], loss: Any, settings: Settings) -> Sequential:
    """Return a float64 Sequential, compiled for partial_fit."""
    parts: list[Tensor | Layer] = [Input((inputs,)), *layers]
    model = Sequential(parts, seed=settings.seed, dtype="float64", **settings.placement)
    model.compile(Adam(settings.learning_rate or PARTIAL_RATE), loss)
    return model


def moments(x: Array, weights: Array) -> tuple[Array, Array]:
    """Return each column's mean and deviation. That of a constant column is exactly 0."""
    mean, deviation = np.empty((2, x.shape[1]))
    shares = weights / weights.sum()
    for place, column in enumerate(x.T):
        moved = column - column[0]
        shift = shares @ moved
        mean[place], deviation[place] = (
            column[0] + shift,
            (shares @ np.square(moved - shift)) ** 0.5,
        )
    return mean, deviation
