"""Packing variables and an optimizer's slots into one array for a backend, and back."""

import gc
import operator
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from dualfit.graph import clock
from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.graph.variables import Variable
from dualfit.optimizers import Optimizer

COLLECT_AFTER = 2**28  # bytes

_CHANGED = operator.attrgetter("changed")
_packed_since_collecting = 0


class State(NamedTuple):
    """All that training changes. It is replaced whole, and never written to."""

    values: Array  # (1 + slots, size): the flat weights, then each of the optimizer's slots
    step: int  # steps that this optimizer has taken
    epoch: int  # epochs that this model has had; they key its shuffling and its noise


class Packer:
    """Keeps the flat form of some variables for as long as none of them changes."""

    def __init__(self, variables: Sequence[Variable], dtype: str) -> None:
        self.variables, self.dtype = variables, dtype
        self._weights: Array | None = None
        self._packed = 0  # the clock's time when `_weights` was last known to be right
        self._state: tuple[Recipe, State] | None = None

    def weights(self) -> Array:
        """Return the weights as (1, size)."""
        now, weights = clock.now, self._weights
        if weights is not None and now == self._packed:
            return weights
        if weights is None or max(map(_CHANGED, self.variables), default=0) > self._packed:
            weights = flatten([variable.array for variable in self.variables], self.dtype)[None]
            if self._weights is None:
                _count_towards_collecting(weights.nbytes)
            self._weights, self._state = weights, None
        self._packed = now
        return weights

    def state(self, recipe: Recipe, optimizer: Optimizer, epoch: int) -> State:
        """Return the state that training starts from. What is frozen has slots of zero."""
        weights = self.weights()
        if self._state and self._state[0] is recipe:
            return self._state[1]
        values = np.zeros((1 + len(optimizer.slots), recipe.size), self.dtype)
        values[:1] = weights
        for parameter in recipe.parameters if optimizer.slots else ():
            if (
                parameter.trainable
                and (slots := optimizer.slots_of(parameter.variable)) is not None
            ):
                values[1:, parameter.span] = slots.reshape(len(slots), -1)
        self._state = (recipe, State(values, optimizer.step_count, epoch))
        return self._state[1]

    def holds(self, state: State, recipe: Recipe) -> bool:
        """Whether a state is the one that `state` would return."""
        self.weights()
        return self._state is not None and self._state[0] is recipe and self._state[1] is state

    def unpack(self, state: State, recipe: Recipe, optimizer: Optimizer) -> None:
        """Give the variables that training changes, and the optimizer, their parts of a state."""
        weights, stamp = state.values[0], clock.tick()
        others_unchanged = True
        for variable, span, _, _, changes in recipe.parameters:
            if changes:
                variable.hold(weights[span].reshape(variable.shape), stamp)
            else:
                others_unchanged &= variable.changed <= self._packed
        optimizer.hold_flat_slots(recipe.parameters, state.values[1:])
        optimizer.step_count = state.step
        self._weights, self._state = None, None
        if others_unchanged:
            self._weights, self._packed, self._state = state.values[:1], stamp, (recipe, state)


def flatten(arrays: Sequence[Array], dtype: str) -> Array:
    """Join some arrays into a flat one."""
    return np.concatenate([np.empty(0), *arrays], axis=None, dtype=dtype)


def _count_towards_collecting(size: int) -> None:
    """Free dropped models in time.

    A graph has cycles, and Python looks for those by counting objects, however large their arrays.
    """
    global _packed_since_collecting
    _packed_since_collecting += size
    if _packed_since_collecting > COLLECT_AFTER // 4:  # a fit holds about four times its weights
        _packed_since_collecting = 0
        gc.collect()
