"""Five beginner tutorials that fit a line: their data and their recipes.

docs/tutorials.md gives their sources, and what each recipe does and does not reach. `mnist`, `imdb`
and the like are Keras's own, and need the tensorflow extra.
"""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from dualfit.data import keras_helpers
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.initializers import Constant
from dualfit.layers import Dense, Input
from dualfit.models import Sequential
from dualfit.models.line import Line
from dualfit.optimizers import SGD, Adam, Optimizer

__all__ = ["Recipe", "Tutorial", "load", "names"]
__getattr__ = keras_helpers.module_getattr(__name__)
keras_helpers.allow_imports_from(__name__, keras_helpers.DATASETS)


class Recipe(NamedTuple):
    """How to train a tutorial's line, under mean squared error."""

    optimizer: Optimizer
    epochs: int
    batch_size: int = 32

    @property
    def fit_arguments(self) -> dict[str, Any]:
        """The keywords for `fit`."""
        return {"epochs": self.epochs, "batch_size": self.batch_size, "shuffle": False}


@dataclass(frozen=True)
class Tutorial:
    """A tutorial's data, its recipe as published, and one that runs until it has converged."""

    name: str
    x: Array
    y: Array
    recipe: Recipe
    converged: Recipe
    start: tuple[float, float] | None = None  # the slope and intercept it began from, if known

    def model(self, recipe: Recipe | None = None, **settings: Any) -> Sequential:
        """Return the tutorial's model, compiled. `settings` go to `Sequential`."""
        slope, intercept = map(Constant, self.start) if self.start else ("glorot_uniform", "zeros")
        line = Dense(1, kernel_initializer=slope, bias_initializer=intercept)
        model = Sequential([Input((1,)), line], **settings)
        model.compile((recipe or self.recipe).optimizer.replace(), "mse")
        return model

    def least_squares(self) -> Line:
        """Return the best line through the data, solved directly."""
        return Line(*np.polyfit(self.x, self.y, 1).tolist())


def names() -> list[str]:
    """List the tutorials."""
    return ["celsius", "exact_line", "noisy_line", "unit_line", "typo_line"]


@checks.strict
def load(name: str, *, corrected: bool = False) -> Tutorial:
    """Return a tutorial. `typo_line` comes as printed, its last y 7; `corrected` makes it 8."""
    name = checks.one_of(*names())("name", name)
    if checks.flag("corrected", corrected) and name != "typo_line":
        raise SettingError(f"{name} has nothing to correct; only typo_line does.")
    random = np.random.default_rng(0)
    match name:
        case "celsius":
            x, y = np.array([[-40.0, -10, 0, 8, 15, 22, 38], [-40, 14, 32, 46, 59, 72, 100]])
            return Tutorial(name, x, y, *_run_longer(Adam(0.1), 3000), (-1.2371303575, 0))
        case "exact_line":
            x = np.arange(6.0)
            return Tutorial(name, x, 3 * x - 2, *_run_longer(SGD(0.01), 5000), (1.1543354270, 0))
        case "noisy_line":
            x = np.linspace(0, 20, 30)
            y = 3 * x + 4 * random.standard_normal(30)
            # Its cost is the sum of squares over 60. One row a step never settles, so the run
            # that converges takes the whole batch.
            recipes = Recipe(SGD(0.01 / 60), 100, 1), Recipe(SGD(0.005), 10_000)
            return Tutorial(name, x, y, *recipes, (random.normal(), random.normal()))
        case "unit_line":
            x, recipe = random.random(100), Recipe(SGD(0.7), 200, 100)
            return Tutorial(
                name, x, 0.1 * x + 0.3, recipe, recipe, (random.random(), random.random())
            )
        case _:
            y = np.array([-10.0, -7, -4, -1, 2, 5, 8 if corrected else 7])
            return Tutorial(name, np.arange(-1.0, 6), y, *_run_longer(SGD(0.01), 5000))


def _run_longer(optimizer: Optimizer, epochs: int) -> tuple[Recipe, Recipe]:
    return Recipe(optimizer, 500), Recipe(optimizer, epochs)
