"""A snapshot of which layers and weights a model has, and the tasks that were traced from it."""

import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np

from dualfit.graph import clock
from dualfit.graph.tracing import is_users
from dualfit.layers import Layer
from dualfit.losses import Loss
from dualfit.training.tasks import Task

MAX_TASKS = 256  # each length of an open axis has its own
MAX_CONTENTS = 4096  # looking through more at each call would take longer than a prediction

_REVISED, _CHANGED = operator.attrgetter("revised"), operator.attrgetter("changed")


class Structure:
    """It holds until a layer is added, frozen or adapted, or an attribute of users' code is set."""

    def __init__(self, model: Layer, compiled: Sequence[Any]) -> None:
        self._taken = self._checked = clock.now
        self.layers = model.all_layers()
        self.weights = list(dict.fromkeys(w for layer in self.layers for w in layer.own_weights))
        self.parameters = [weight for weight in self.weights if not weight.is_statistic]
        self.size = sum(weight.size for weight in self.parameters)
        self._statistics = [weight for weight in self.weights if weight.is_statistic]
        self.has_statistics = bool(self._statistics)
        others = [*compiled, *(getattr(part, "fn", None) for part in compiled)]
        others += [rule for w in self.weights for rule in (w.regularizer, w.constraint)]
        others += [function for layer in self.layers for function in layer.own_functions]
        self._watched: list[Any] = [*self.layers, *self.weights]
        self._watched += [part for part in compiled if isinstance(part, Loss)]
        objects = (part for part in (*self.layers, *others) if hasattr(part, "__dict__"))
        self._own_code = list(filter(is_users, objects))
        self._contents = self._list_contents()
        self._tasks: dict[Hashable, Task] = {}

    def is_current(self) -> bool:
        """Whether nothing in it has changed."""
        if self._own_code and not _are_same(self._contents, self._list_contents()):
            return False
        now = clock.now
        if now != self._checked:
            latest = max(map(_REVISED, self._watched))
            if max(latest, 0, *map(_CHANGED, self._statistics)) > self._taken:
                return False
            self._checked = now
        return True

    def _list_contents(self) -> list[object]:
        """List what users' objects hold, as lists, dicts and arrays change without a stamp."""
        found = [
            value
            for part in self._own_code
            for name, value in vars(part).items()
            if name not in getattr(part, "_unwatched", ())
        ]
        for value in found:  # which grows meanwhile
            if isinstance(value, list | tuple | dict) and len(found) + len(value) <= MAX_CONTENTS:
                found += value.values() if isinstance(value, dict) else value
            elif isinstance(value, np.ndarray) and value.size <= MAX_CONTENTS:
                found.append(value.tobytes())
        return found

    def task(self, key: Hashable, trace: Callable[[], Task]) -> Task:
        """Return the task for a key, tracing it if this is its first use."""
        if key not in self._tasks:
            if len(self._tasks) == MAX_TASKS:
                del self._tasks[next(iter(self._tasks))]
            self._tasks[key] = trace()
            self._contents = self._list_contents()  # which the code itself may have added to
        return self._tasks[key]


def _are_same(these: list[object], those: list[object]) -> bool:
    pairs = zip(these, those, strict=False)
    return len(these) == len(those) and all(
        a is b or (type(a) is type(b) is bytes and a == b) for a, b in pairs
    )
