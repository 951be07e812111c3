"""A linear model's coefficients, in the table's own units."""

from typing import NamedTuple

import numpy as np

from dualfit.tables.scoring.study import Study


class Equation(NamedTuple):
    """A target, or a class's log odds, as a sum."""

    slopes: dict[str, float]
    intercept: float


def equations(study: Study) -> dict[str, Equation]:
    """Return an equation for each target; for classes, for the log odds of each but the first."""
    estimator, target = study.estimator, study.data.target
    *_, slopes, intercepts = estimator.model_.get_weights()
    if target.labels:
        mean, divisor = estimator.model_.layers[0].scaling(estimator.model_.input_shape[1:])
        slopes = slopes / divisor[:, None]
        intercepts = intercepts - mean @ slopes
    inputs = zip(estimator.plan_.inputs(), slopes, strict=True)
    terms = {item.name: own for item, own in inputs if not item.effect}
    for column in estimator.plan_.columns:
        if column.effects is not None:
            names = [f"{column.name}={label}" for label in column.labels]
            terms |= dict(zip(names, column.effects, strict=False))
            if column.effects[-1].any():
                terms[column.flag_name] = column.effects[-1]
    table, names = np.vstack([*terms.values(), intercepts]), target.names
    if target.labels:
        table = table[:, 1:] - table[:, :1]
        names = [f"log odds of {label} against {target.labels[0]}" for label in target.labels[1:]]
    return {
        name: Equation(dict(zip(terms, own[:-1], strict=True)), own[-1])
        for name, own in zip(names, table.T.tolist(), strict=True)
    }
