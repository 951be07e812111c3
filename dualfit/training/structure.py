"""A snapshot of which layers and weights a model has, and the tasks that were traced from it."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dualfit.graph import clock
from dualfit.layers import Layer
from dualfit.training.tasks import Task

_REVISED, _CHANGED = operator.attrgetter("revised"), operator.attrgetter("changed")


class Structure:
    """It holds until a layer is added, frozen or adapted, or an attribute of users' code is set."""

    def __init__(self, model: Layer, losses: Sequence[Any]) -> None:
        self._taken = self._checked = clock.now
        self.layers = model.all_layers()
        self.weights = list(dict.fromkeys(w for layer in self.layers for w in layer.own_weights))
        self.parameters = [weight for weight in self.weights if not weight.is_statistic]
        self.size = sum(weight.size for weight in self.parameters)
        self._statistics = [weight for weight in self.weights if weight.is_statistic]
        self.has_statistics = bool(self._statistics)
        users = [*losses, *(weight.regularizer for weight in self.weights)]
        self._watched = [*self.layers, *self.weights, *(u for u in users if hasattr(u, "revised"))]
        self._tasks: dict[Hashable, Task] = {}

    def is_current(self) -> bool:
        """Whether nothing in it has changed."""
        now = clock.now
        if now != self._checked:
            latest = max(map(_REVISED, self._watched))
            if max(latest, 0, *map(_CHANGED, self._statistics)) > self._taken:
                return False
            self._checked = now
        return True

    def task(self, key: Hashable, trace: Callable[[], Task]) -> Task:
        """Return the task for a key, tracing it if this is its first use."""
        if key not in self._tasks:
            self._tasks[key] = trace()
        return self._tasks[key]
