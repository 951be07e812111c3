"""A study as a picture."""

import dataclasses
from typing import Any

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.decisions import decide
from dualfit.tables.scoring.study import Study


def figure(study: Study, plots: Any) -> Any:
    """Draw the curve for one numeric input; otherwise, how the held-out rows were predicted."""
    table, target = study.data.inputs, study.data.target
    (place, first), *others = table.columns.items()
    curve = not others and first.kind == "number" and not target.labels
    picture = plots.Figure(
        (6.4, 4.8) if target.labels or curve else (10, 4.4), layout="constrained"
    )
    if curve:

        def predict(grid: Array) -> Any:
            columns = {place: dataclasses.replace(first, data=grid)}
            return study.estimator.predict(dataclasses.replace(table, columns=columns))

        known = ~first.missing
        axes = picture.subplots()
        plots.plot_curve(
            first.data[known], target.y[known], predict, first.name, target.names, axes
        )
        return picture
    if not study.evaluations:
        raise DataError("There are too few rows to hold any out and draw them; leave out --plot.")
    main = study.evaluations[0]
    actual = target.y[main.held]
    if target.labels:
        predicted = decide(main.predicted, study.threshold)
        plots.plot_confusion(actual[:, 0].astype(int), predicted, target.labels, picture.subplots())
    else:
        plots.plot_predictions(actual, main.predicted, target.names, picture.subplots(1, 2))
    picture.suptitle(f"{len(actual):,} held-out rows")
    return picture
