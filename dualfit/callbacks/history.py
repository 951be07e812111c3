"""The record of a fit."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualfit.errors import DivergenceError, require


@dataclass
class History:
    """What each epoch of one fit came to.

    `history` maps "loss", each metric and their "val_" forms to lists of floats. A training value
    is the mean over the epoch's rows, each taken before its step's update, as in Keras. `error` is
    set for a model that diverged in `fit_many`.
    """

    history: dict[str, list[float]] = field(default_factory=dict)
    epoch: list[int] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    error: DivergenceError | None = None

    def __repr__(self) -> str:
        last = [
            f"{name}={np.mean(values[-1]):.4g}" for name, values in self.history.items() if values
        ]
        ending = ["diverged"] if self.error else []
        return f"History({', '.join([f'{len(self.epoch)} epochs', *last, *ending])})"

    def truncate(self, epochs: int) -> None:
        """Keep only the first epochs."""
        del self.epoch[epochs:]
        for values in self.history.values():
            del values[epochs:]

    def plot(self, metric: str = "loss", ax: Any = None) -> Any:
        """Draw a metric by epoch, for training and validation. Return the matplotlib axes."""
        return require("dualfit.display.plots", "plot").plot_history(self, metric, ax)
