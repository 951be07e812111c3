"""What partial_fit does after its first call. What it cannot learn, it refuses by name."""

import copy
import dataclasses
from collections.abc import Sequence

import numpy as np

from dualfit import activations
from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.layers import Dense
from dualfit.models import Sequential
from dualfit.tables.columns import learning
from dualfit.tables.columns.names import listed
from dualfit.tables.columns.plan import Column, ColumnPlan, features
from dualfit.tables.columns.values import UNSEEN, Values
from dualfit.tables.fitting.blend import units_layer
from dualfit.tables.fitting.job import Settings, chain

BATCH = 64
FEW_MISSING = 0.05  # the share of a column that may simply be filled in
CURE = "Call fit on all the rows, or begin with a chunk that shows it."


def new_labels(column: Column, values: Values, missing: Sequence[str] = ()) -> list[str]:
    """Return the labels that a column did not have in the earlier rows."""
    if column.kind != "category" or column.seen is None:  # which lists every label
        return []
    return [
        values.labels[code]
        for code in np.unique(values.data[column.codes(values, missing) == UNSEEN])
    ]


def check_learnable(plan: ColumnPlan, table: Sequence[Values], missing: Sequence[str]) -> None:
    """Refuse rows that a network has no input for."""
    for column, values in zip(plan.columns, table, strict=True):
        if labels := new_labels(column, values, missing):
            raise DataError(
                f"Column {column.name!r} holds {listed(labels)}, which partial_fit cannot add to "
                f"the labels that it began with. {CURE}"
            )
        if column.seen and not column.flag_missing and values.missing.mean() > FEW_MISSING:
            raise DataError(
                f"Column {column.name!r} has missing values, and the first rows had none, so "
                f"partial_fit has no input for them. {CURE}"
            )
        seen, present = column.seen, values.data[~values.missing]
        constant = column.kind != "category" and seen and seen.low == seen.high
        if constant and (present != column.fill).any():
            raise DataError(
                f"Column {column.name!r} never changed in the first rows, so partial_fit has no "
                f"scale for it. {CURE}"
            )


def widened(plan: ColumnPlan, table: Sequence[Values]) -> ColumnPlan:
    """Return the plan with the ranges of its numbers taking in some more rows."""
    columns = []
    for column, values in zip(plan.columns, table, strict=True):
        columns.append(own := copy.copy(column))
        if column.seen and column.kind != "category":
            more = learning.describe_numbers(values, column.squash, bool(column.limits))
            own.seen = column.seen.joined(more)
            own.limits = column.limits and [own.seen.far_low, own.seen.far_high]
    return dataclasses.replace(plan, columns=columns)


def grown(plan: ColumnPlan, table: Sequence[Values], summary: Array) -> tuple[ColumnPlan, Array]:
    """Give a line an input for each new label or first missing value, and its summary a column."""
    result, nothing = widened(plan, table), np.empty(0, np.intp)
    zeros, ones = np.zeros(len(summary)), summary[:, 0]
    known, blocks = iter(summary.T[1:]), [ones]
    for before, column, values in zip(plan.columns, result.columns, table, strict=True):
        earlier = {item.name: next(known) for item in features(before, nothing)}
        column.categories = [*before.categories, *new_labels(before, values)]
        was_empty = before.seen is not None and before.seen.missing == 1
        column.flag_missing |= bool((values.missing != was_empty).any())
        for item in features(column, nothing):
            is_flag = item.name == column.flag_name
            blocks.append(earlier.get(item.name, ones if is_flag and was_empty else zeros))
    learning.check_size(result)
    return result, np.column_stack([*blocks, *known])


def ready_for(model: Sequential, y: Array, settings: Settings) -> Sequential:
    """Return a regression's model, without its floor under any target that now goes below 0."""
    *layers, units = model.layers
    kernel, level = units.get_weights()
    if ((np.diag(kernel) == 0) & (y != level)).any():
        raise DataError(f"y never changed in the first rows, so partial_fit has no scale. {CURE}")
    assert isinstance(units, Dense)
    # Only a floor turns -1 into 0.
    floored = np.ravel(activations.apply(units.activation, -np.ones((1, len(level))))) == 0
    if not (floored & (y.min(0) < 0)).any():
        return model
    lifted = units_layer(floored & (y.min(0) >= 0))
    result = chain(model.input_shape[-1], [*layers, lifted], "mse", settings)
    lifted.set_weights([kernel, level])
    return result


def take_one_pass(model: Sequential, x: Array, y: Array, weights: Array) -> None:
    """Train a network on some more rows."""
    scaled = weights / weights.max()
    model.fit(x, y, BATCH, verbose=0, sample_weight=scaled / scaled.mean())
