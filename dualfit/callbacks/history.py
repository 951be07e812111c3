"""The record of a fit."""

import bisect
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dualfit.errors import DivergenceError, require


@dataclass
class History:
    """What each epoch of one fit came to.

    `history` maps "loss", each metric and their "val_" forms to lists of floats. A training value
    is the mean over the epoch's rows, each taken before its step's update, as in Keras. `error` is
    set for a model that diverged in `fit_many`, or under `TerminateOnNaN`. With `validation_freq`,
    the "val_" lists are shorter: `epochs_of` says which epochs they are for.
    """

    history: dict[str, list[float]] = field(default_factory=dict)
    epoch: list[int] = field(default_factory=list)
    params: dict[str, Any] = field(default_factory=dict)
    error: DivergenceError | None = None
    planned_epochs: dict[str, Sequence[int]] | None = None  # of values that not every epoch has

    def __repr__(self) -> str:
        last = [
            f"{name}={np.mean(values[-1]):.4g}" for name, values in self.history.items() if values
        ]
        ending = ["diverged"] if self.error else []
        return f"History({', '.join([f'{len(self.epoch)} epochs', *last, *ending])})"

    def epochs_of(self, name: str) -> list[int]:
        """Return the epoch of each of the values that are logged under a name."""
        return list(self._epochs(name)[: len(self.history[name])])

    def at(self, epoch: int, names: Iterable[str]) -> dict[str, float]:
        """Return the values that were logged for an epoch, under some names."""
        found = {}
        for name in names:
            epochs, values = self._epochs(name), self.history[name]
            place = bisect.bisect_left(epochs, epoch)
            if place < len(values) and epochs[place] == epoch:
                found[name] = values[place]
        return found

    def _epochs(self, name: str) -> Sequence[int]:
        return (self.planned_epochs or {}).get(name, self.epoch)

    def truncate(self, epochs: int) -> None:
        """Keep only the first epochs."""
        del self.epoch[epochs:]
        for name, values in self.history.items():
            kept = bisect.bisect_right(self._epochs(name), self.epoch[-1]) if epochs else 0
            del values[kept:]

    def plot(self, metric: str = "loss", ax: Any = None) -> Any:
        """Draw a metric by epoch, for training and validation. Return the matplotlib axes."""
        return require("dualfit.display.plots", "plot").plot_history(self, metric, ax)
