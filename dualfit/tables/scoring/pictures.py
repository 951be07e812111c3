"""The page's pictures: the fit over time, and main effects."""

from typing import Any

import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from dualfit.display import plots
from dualfit.display.numbers import readable
from dualfit.graph.checks import Array
from dualfit.tables.columns.calendar import SECONDS_A_DAY
from dualfit.tables.columns.values import MISSING, Values
from dualfit.tables.scoring.main_effects import MainEffect
from dualfit.tables.scoring.splits import NOT_HELD
from dualfit.tables.scoring.study import Evaluation, Study

MAX_SERIES = 6
PERIODS, LEAST_ROWS = 200, 20  # on a time line; and in a period, for a rate


def over_time(study: Study, latest: Evaluation, time: Values) -> Figure:
    """Draw the mean of each period: the truth, and what was predicted without those rows."""
    target, known = study.data.target, ~time.missing
    actual = target.outcomes
    series, names = _series(study)
    moments, codes = np.unique(
        np.where(known, time.data, np.nanmin(time.data)), return_inverse=True
    )
    most = min(PERIODS, max(2, len(actual) // LEAST_ROWS)) if target.classes else PERIODS
    periods = codes * min(most, len(moments)) // len(moments)

    def means(rows: Array, values: Array) -> tuple[Array, Array]:
        rows, values = rows[known[rows]], values[known[rows]]
        own = np.unique(periods[rows], return_inverse=True)[1]
        when, found = (np.bincount(own, v) / np.bincount(own) for v in (time.data[rows], values))
        return _on_axis(time, when), found

    # A period's rows differ, so each prediction is set beside the truth of just its own rows.
    main, is_earlier = study.evaluations[0], latest.split.folds == NOT_HELD
    own = is_earlier[main.held]
    earlier = np.flatnonzero(is_earlier) if main is latest else main.held[own]
    drawn = Figure((10, 1 + 2.4 * len(series)), layout="constrained")
    panels = drawn.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for axes, place, name in zip(panels, series, names, strict=True):
        for rows, label in ((earlier, "actual"), (latest.held, None)):
            axes.plot(*means(rows, actual[rows, place]), "0.7", lw=2.5, label=label)
        if main is not latest:
            label = "predicted, held out among the other rows"
            axes.plot(*means(earlier, main.predicted[own, place]), "C0", lw=1, label=label)
        label = "predicted from the earlier rows alone"
        axes.plot(*means(latest.held, latest.predicted[:, place]), "C1", lw=1, label=label)
        _label_axes(study, axes, time)
        axes.set_ylabel(plots.plain_text(name, 30))
    drawn.legend(
        *panels[0].get_legend_handles_labels(), loc="outside upper left", ncols=3, frameon=False
    )
    return drawn


def _series(study: Study) -> tuple[list[int], list[str]]:
    """Return the outputs to draw, and their names: the targets, or the commonest classes."""
    target = study.data.target
    if not target.labels:
        return list(range(len(target.names)))[:MAX_SERIES], target.names[:MAX_SERIES]
    counts = np.bincount(target.y[:, 0].astype(int))
    places = [1] if len(counts) == 2 else sorted(np.argsort(-counts)[:MAX_SERIES].tolist())
    return places, [f"chance of {target.labels[place]}" for place in places]


def _on_axis(column: Values, values: Array) -> Array:
    return (values * SECONDS_A_DAY).astype("datetime64[s]") if column.kind == "date" else values


def _label_axes(study: Study, axes: Any, column: Values) -> None:
    numbers = FuncFormatter(lambda value, _: readable(value, 8))
    is_category = column.kind == "category"
    (axes.xaxis if is_category else axes.yaxis).set_major_formatter(
        PercentFormatter(1) if study.data.target.labels else numbers
    )
    if column.kind == "date":
        locator = AutoDateLocator(minticks=3, maxticks=7)  # type: ignore[no-untyped-call]
        axes.xaxis.set_major_locator(locator)
        axes.xaxis.set_major_formatter(ConciseDateFormatter(locator))  # type: ignore[no-untyped-call]
    elif is_category:
        axes.locator_params("x", nbins=4)
    axes.spines[["top", "right"]].set_visible(False)


def of_effect(study: Study, effect: MainEffect) -> Figure:
    """Draw a main effect."""
    column, (series, names) = effect.column, _series(study)
    drawn = Figure((4, 3), layout="constrained")
    axes, labels = drawn.subplots(), [f" {plots.plain_text(name, 30)}" for name in names]
    if column.kind == "category":
        order = np.argsort(-effect.points if effect.is_ordered else effect.means[:, series[0]])
        words = ["(missing)" if n == MISSING else column.labels[n] for n in effect.points[order]]
        axes.plot(effect.means[order][:, series], range(len(order)), "o", label=labels)
        axes.set_yticks(range(len(order)), [plots.plain_text(word, 22) for word in words])
        axes.set_ylim(-0.6, len(order) - 0.4)
        axes.grid(axis="y", color="0.92")
    else:
        axes.plot(
            _on_axis(column, effect.points), effect.means[:, series], ".-", ms=3, label=labels
        )
    _label_axes(study, axes, column)
    if len(series) > 1:
        drawn.legend(loc="outside lower center", ncols=2, fontsize="small", frameon=False)
    else:
        (axes.set_xlabel if column.kind == "category" else axes.set_ylabel)(labels[0])
    return drawn
