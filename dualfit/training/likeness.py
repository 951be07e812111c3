"""Sparing a small chain its trace, where one that is put together alike has had it.

Tracing takes as long as a few hundred steps of a small model, and seeds, folds and searches make
many such models.
"""

import dataclasses
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dualfit.graph.description import is_built_in
from dualfit.graph.tracing import is_users
from dualfit.graph.variables import Variable
from dualfit.training.objective import Head
from dualfit.training.structure import Structure
from dualfit.training.tasks import Task

MAX_KEPT, MAX_SIZE = 64, 2**18  # a task keeps its model's weights alive

_tasks: dict[Hashable, Task] = {}


def likeness(structure: Structure, heads: Sequence[Head]) -> Hashable | None:
    """Return all that the traces of a Sequential of built-in parts depend on; or else None."""
    model: Any = structure.layers[0]
    layers = structure.layers[1:]
    is_chain = model.is_sequential and not is_users(model) and model.layers == layers
    if not is_chain or structure.size > MAX_SIZE or structure.has_statistics:
        return None
    parts = [*layers, *(head.loss for head in heads)]
    rules = [(weight.regularizer, weight.constraint) for weight in structure.weights]
    parts += [rule for pair in rules for rule in pair if rule]
    if not all(map(is_built_in, parts)) or any(layer.own_functions for layer in layers):
        return None
    settings = [(type(part), *part.settings.values()) for part in parts if part]
    weights = [weight.trainable for weight in structure.weights]
    start = (model.dtype, model.input.dims, model.input.dtype)
    return repr((start, settings, weights, rules, [head.loss_weight for head in heads]))


def shared_task(
    key: Hashable, heads: Sequence[Head], variables: Sequence[Variable], trace: Callable[[], Task]
) -> Task:
    """Return the task that was traced under a key, but for other variables; or else trace it."""
    if (known := _tasks.get(key)) is None:
        if len(_tasks) >= MAX_KEPT:
            _tasks.clear()
        _tasks[key] = task = trace()
        return task
    recipe = known.recipe.borrowed(variables, lambda: trace().recipe)
    scored = [own._replace(loss=head.loss) for own, head in zip(known.scored, heads, strict=True)]
    return dataclasses.replace(known, recipe=recipe, heads=heads, scored=scored)
