"""Pictures. Each function draws on the matplotlib axes that it is given, or new ones."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from dualfit.display.progress import printable
from dualfit.errors import SettingError, nearest
from dualfit.graph.checks import Array, refuse
from dualfit.saving.files import check_writable, replacing

MAX_PIXELS = 2**15  # along a side; a deep model's diagram would pass what viewers can open
BOUNDARY_GRID = 400
MAX_POINTS = 5000  # more would only hide each other
# Runs that agree lie on top of each other, so each is drawn thinner than the last.
_STYLES: list[dict[str, Any]] = [
    {"linewidth": 3.5, "alpha": 0.6},
    {"linewidth": 1.5, "linestyle": "--"},
    {"linewidth": 1, "linestyle": ":"},
]


def plot_history(history: Any, metric: str = "loss", ax: Any = None) -> Axes:
    """Draw a metric by epoch."""
    if not isinstance(metric, str) or metric not in history.history:
        raise SettingError(f"This history has no {metric!r}. {nearest(metric, history.history)}")
    (axes,) = _axes(ax, 1)
    drawn = []
    for key, label in ((metric, "training"), (f"val_{metric}", "validation")):
        if values := history.history.get(key):
            epochs = np.add(history.epochs_of(key), 1)
            axes.plot(epochs, values, ".-" if len(values) < 30 else "-", label=label)
            drawn += values
    axes.set(xlabel="epoch", ylabel=plain_text(metric), yscale=_scale(drawn))
    axes.xaxis.set_major_locator(MaxNLocator("auto", integer=True, steps=[1, 2, 5, 10]))
    if len(drawn) > len(history.history[metric]):
        axes.legend()
    return axes


def plot_comparison(comparison: Any, ax: Any = None) -> tuple[Axes, Axes]:
    """Draw each run's step losses, and beside them the gaps between the runs."""
    left, right = _axes(ax, 2)
    _draw_losses(left, comparison)
    gaps = comparison.gaps
    rounding = np.finfo(gaps.dtype).eps / 10  # where a gap of 0 is drawn
    for label, values in (("loss gap", gaps.loss), ("weight gap", gaps.weight)):
        right.plot(np.arange(1, len(values) + 1), np.maximum(values, rounding), lw=0.8, label=label)
    right.axhline(gaps.tolerance, color="black", linestyle=":", label="tolerance")
    if step := gaps.first_divergence:
        right.axvline(step, color="red", linewidth=1, label=f"they part at step {step}")
    right.set(xlabel="step", ylabel="relative gap", yscale="log")
    right.legend()
    return left, right


def plot_curve(
    values: Array,
    actual: Array,
    predict: Callable[[Array], Any],
    feature: str,
    names: Sequence[str],
    ax: Any = None,
) -> Axes:
    """Draw targets of (rows, targets) against one feature's values, and a model's curve."""
    (axes,) = _axes(ax, 1)
    grid, shown = np.linspace(float(values.min()), float(values.max()), 400), _some(len(values))
    curves = predict(grid).reshape(len(grid), -1)
    for number, name in enumerate(names):
        alone = len(names) == 1
        label, color = ("data", "0.4") if alone else (f" {plain_text(name)}", f"C{number}")
        axes.scatter(values[shown], actual[shown, number], 16, color, alpha=0.6, lw=0, label=label)
        axes.plot(grid, curves[:, number], f"C{number}", label="model" if alone else None)
    axes.set(xlabel=plain_text(feature), ylabel=plain_text(names[0] if len(names) == 1 else "y"))
    axes.legend()
    return axes


def plot_predictions(
    actual: Array, predicted: Array, names: Sequence[str], ax: Any = None
) -> tuple[Axes, Axes]:
    """Draw predicted against actual, and the residuals, for arrays of (rows, targets)."""
    left, right = _axes(ax, 2)
    shown = _some(len(actual))
    dots = []
    for truth, guess in zip(actual[shown].T, predicted[shown].T, strict=True):
        dots.append(left.scatter(truth, guess, 12, alpha=0.5, linewidths=0))
        right.scatter(guess, truth - guess, 12, alpha=0.5, linewidths=0)
    left.axline((actual.mean(), actual.mean()), slope=1, color="black", linewidth=0.8)
    right.axhline(0, color="black", linewidth=0.8)
    what = f" {plain_text(names[0])}" if len(names) == 1 else ""
    left.set(xlabel=f"actual{what}", ylabel="predicted")
    right.set(xlabel=f"predicted{what}", ylabel="residual (actual - predicted)")
    if len(names) > 1:
        left.legend(dots, [f" {plain_text(name)}" for name in names])  # a leading _ would hide one
    return left, right


def plot_confusion(actual: Array, predicted: Array, classes: Sequence[str], ax: Any = None) -> Axes:
    """Draw how often each class was taken for each other. The arrays hold class numbers.

    A cell is shaded by its share of its row, so that a rare class shows as clearly as a common one.
    """
    (axes,) = _axes(ax, 1)
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (actual, predicted), 1)
    shares = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1)
    image = axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
    axes.figure.colorbar(image, format=PercentFormatter(1), label="share of the actual class")
    if len(classes) <= 20:
        for (row, column), count in np.ndenumerate(counts):
            color = "white" if shares[row, column] > 0.5 else "black"
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=color)
        labels = [plain_text(name, 24) for name in classes]
        is_slanted = max(map(len, labels)) > 3
        axes.set_xticks(
            range(len(classes)),
            labels,
            rotation=30 * is_slanted,
            ha="right" if is_slanted else "center",
        )
        axes.set_yticks(range(len(classes)), labels)
    axes.set(xlabel="predicted", ylabel="actual")
    return axes


def plot_boundary(
    points: Array,
    actual: Array,
    classify: Callable[[Array], Array],
    features: Sequence[str],
    classes: Sequence[str],
    ax: Any = None,
) -> Axes:
    """Draw (rows, 2) points by their class, over the region that a model gives to each."""
    (axes,) = _axes(ax, 1)
    low, high = points.min(0), points.max(0)
    margin = np.where(high > low, (high - low) / 10, 0.5)
    across, up = np.linspace(low - margin, high + margin, BOUNDARY_GRID).T
    grid = np.stack(np.meshgrid(across, up), -1)
    regions = classify(grid.reshape(-1, 2)).reshape(grid.shape[:2])
    colors = colormaps["tab10" if len(classes) <= 10 else "tab20"]
    shown = _some(len(points))
    for number, name in enumerate(classes):
        color, is_own = colors(number % colors.N), regions == number
        if is_own.any():
            axes.contourf(across, up, is_own, [0.5, 1.5], colors=[color], alpha=0.2)
        if is_own.any() and not is_own.all():
            axes.contour(across, up, is_own, [0.5], colors="0.3", linewidths=0.6)
        x, y = points[shown][actual[shown] == number].T
        axes.scatter(x, y, 18, color=color, ec="white", lw=0.4, label=f" {plain_text(name, 24)}")
    axes.set(xlim=across[[0, -1]], ylim=up[[0, -1]])
    axes.set(xlabel=plain_text(features[0]), ylabel=plain_text(features[1]))
    if len(classes) <= colors.N:
        axes.legend(title="class", loc="upper left", bbox_to_anchor=(1, 1), frameon=False)
    return axes


def parity_figure(outcomes: Sequence[Any]) -> Figure:
    """Draw each tutorial's data and fitted lines, above its loss curves."""
    figure = Figure((max(5, 3.2 * len(outcomes)), 6), layout="constrained")
    grid = figure.subplots(2, len(outcomes), squeeze=False)
    for outcome, (top, bottom) in zip(outcomes, grid.T, strict=True):
        tutorial, runs = outcome.tutorial, outcome.comparison
        ends = np.array([tutorial.x.min(), tutorial.x.max()])
        for name, model, style in zip(runs.names, runs.models, _STYLES, strict=False):
            top.plot(ends, model.predict(ends), label=name, **style)
        top.scatter(tutorial.x, tutorial.y, 12, "black", zorder=3, label="data")
        top.set(title=tutorial.name, xlabel="x", ylabel="y")
        top.legend()
        _draw_losses(bottom, runs)
        bottom.set_xscale("log")
    return figure


def check_picture(path: Path) -> None:
    """Refuse a path that a figure could not be saved to."""
    check_writable(path)
    if path.suffix.lower() not in (".png", ".svg", ".pdf", ".jpg", ".jpeg"):
        raise SettingError(f"Cannot draw to {path.name!r}; name it .png, .svg, .pdf or .jpg.")


def save(figure: Figure, path: Path, dpi: float = 120) -> None:
    """Write a figure atomically."""
    with replacing(path) as draft:
        figure.savefig(draft, dpi=min(dpi, MAX_PIXELS / max(figure.get_size_inches())))


def _draw_losses(axes: Axes, comparison: Any) -> None:
    for name, losses, style in zip(comparison.names, comparison.losses, _STYLES, strict=False):
        axes.plot(np.arange(1, len(losses) + 1), losses, label=plain_text(name), **style)
    axes.set(xlabel="step", ylabel="loss", yscale=_scale(comparison.losses[0]))
    axes.legend()


def _axes(given: Any, count: int) -> list[Axes]:
    if given is None:
        from matplotlib import pyplot  # only now, as it may start a window system

        given = pyplot.subplots(1, count, figsize=(1.4 + 4.5 * count, 4), layout="constrained")[1]
    found = list(np.ravel(np.array(given, object)))
    if len(found) != count or not all(isinstance(axes, Axes) for axes in found):
        raise refuse("ax", "one matplotlib Axes" if count == 1 else "a pair of Axes", given)
    return found


def _scale(values: Sequence[float]) -> str:
    positive = [value for value in values if value > 0]
    wide = bool(positive) and min(values) >= 0 and max(positive) > 30 * min(positive)
    return "log" if wide else "linear"


def _some(rows: int) -> Array:
    return np.random.default_rng(0).choice(rows, min(rows, MAX_POINTS), replace=False)


def plain_text(text: object, limit: int = 60) -> str:
    """Keep a user's text short, and from being read as mathematics."""
    plain = printable(text)
    return (plain if len(plain) <= limit else f"{plain[: limit - 3]}...").replace("$", r"\$")
