"""A study as one page of HTML, which needs nothing beside it and runs no script."""

import base64
import html
import io
import warnings
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, PercentFormatter

from dualfit.display import plots
from dualfit.display.numbers import readable
from dualfit.display.progress import printable
from dualfit.display.reports import Report
from dualfit.graph.checks import Array
from dualfit.saving.files import replacing
from dualfit.tables.columns.calendar import SECONDS_A_DAY
from dualfit.tables.columns.values import MISSING, Values
from dualfit.tables.scoring import report
from dualfit.tables.scoring.figure import figure
from dualfit.tables.scoring.main_effects import MainEffect, main_effect
from dualfit.tables.scoring.study import Evaluation, Study

MAX_BARS, MAX_EFFECTS, MAX_SERIES = 20, 6, 6
PERIODS, LEAST_ROWS = 200, 20  # on a time line; and in a period, for a rate

_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2430; background: #fff; }
main { max-width: 60rem; margin: 2rem auto; padding: 0 1rem; overflow-wrap: anywhere; }
h2 { margin-top: 2.5rem; border-bottom: 1px solid #d5dae1; }
table { border-collapse: collapse; font-variant-numeric: tabular-nums; }
th, td { padding: 0.15rem 0.9rem 0.15rem 0; }
th { border-bottom: 1px solid #d5dae1; }
figure { margin: 1rem 0; }
figcaption { font-weight: 600; }
img { max-width: 100%; }
.bar { height: 0.8rem; background: #1f77b4; }
.grid { display: grid; grid-template-columns: repeat(auto-fill, minmax(18rem, 1fr)); gap: 0 1rem; }
"""


def write(study: Study, source: str, path: Path) -> None:
    """Write the page for the table in a file of some name."""
    title = _text(f"{', '.join(study.data.target.names)}, from {source}")
    sections = {
        "": _reports(report.results(study)),
        "The fit": _fit(study),
        "Which columns matter": _importances(study),
        "The main effects": _main_effects(study),
        "The table": _reports(report.details(study)),
    }
    body = "".join(
        f"<h2>{heading}</h2>\n{content}\n" if heading else content
        for heading, content in sections.items()
        if content
    )
    page = f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>{title}</title>
<style>{_STYLE}</style>
<main>
<h1>{title}</h1>
{body}</main>
</html>
"""
    with replacing(path) as draft:
        draft.write_text(page, encoding="utf-8")


def _text(text: str) -> str:
    return html.escape(printable(text))


def _reports(parts: list[Report]) -> str:
    return "\n".join(part.html() for part in parts)


def _picture(drawn: Figure, caption: str) -> str:
    """As an image, an SVG can run nothing; and its text is the browser's, in any script."""
    content = io.BytesIO()
    with (
        matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "dualfit"}),
        warnings.catch_warnings(),
    ):
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        drawn.savefig(content, format="svg", metadata={"Date": None})
    source = f"data:image/svg+xml;base64,{base64.b64encode(content.getvalue()).decode()}"
    caption = _text(caption)
    return (
        f'<figure><figcaption>{caption}</figcaption><img alt="{caption}" src="{source}"></figure>'
    )


def _fit(study: Study) -> str:
    if not study.evaluations:
        return ""
    pictures = [_picture(figure(study, plots), "Predictions beside the truth")]
    for evaluation in study.evaluations:
        if evaluation.split.kind == "time":
            assert evaluation.split.column is not None
            caption = f"Over {evaluation.split.column.name}"
            pictures.append(
                _picture(_over_time(study, evaluation, evaluation.split.column), caption)
            )
    return "\n".join(pictures)


def _over_time(study: Study, latest: Evaluation, time: Values) -> Figure:
    """Draw the mean of each period: the truth, and what was predicted without those rows."""
    target, known = study.data.target, ~time.missing
    actual = target.y == np.arange(len(target.classes)) if target.classes else target.y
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

    drawn = Figure((10, 1 + 2.4 * len(series)), layout="constrained")
    panels = drawn.subplots(len(series), sharex=True, squeeze=False)[:, 0]
    for axes, place, name in zip(panels, series, names, strict=True):
        axes.plot(*means(np.arange(len(actual)), actual[:, place]), "0.55", label="actual")
        main = study.evaluations[0]
        if main is not latest:
            label = "predicted, held out among the other rows"
            axes.plot(*means(main.held, main.predicted[:, place]), "C0", lw=1, label=label)
        label = "predicted from the earlier rows alone"
        axes.plot(*means(latest.held, latest.predicted[:, place]), "C1", label=label)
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


def _importances(study: Study) -> str:
    shares = [pair for pair in study.importances.items() if pair[1] >= report.LEAST_SHARE]
    if not shares or not study.evaluations:
        return ""
    rows = "".join(
        f'<tr><td>{_text(name)}</td><td style="text-align: right">{share:.0%}</td>'
        f'<td><div class="bar" style="width: {20 * share / shares[0][1]:.1f}rem"></div></td></tr>'
        for name, share in shares[:MAX_BARS]
    )
    return (
        "<p>Each column's share of how much worse held-out predictions get when it is shuffled. "
        f"Columns that say the same thing share the credit.</p>\n<table>{rows}</table>"
    )


def _main_effects(study: Study) -> str:
    names = [name for name, share in study.importances.items() if share >= report.LEAST_SHARE]
    effects = filter(None, (main_effect(study, name) for name in names[:MAX_EFFECTS]))
    pictures = "\n".join(_picture(_effect(study, own), own.column.name) for own in effects)
    return pictures and (
        "<p>The mean prediction as one column changes, with the others left as they are. It shows "
        f'what the model does, not what causes what.</p>\n<div class="grid">{pictures}</div>'
    )


def _effect(study: Study, effect: MainEffect) -> Figure:
    column, (series, names) = effect.column, _series(study)
    drawn = Figure((4, 3), layout="constrained")
    axes, labels = drawn.subplots(), [f" {plots.plain_text(name, 30)}" for name in names]
    if column.kind == "category":
        order = np.argsort(effect.means[:, series[0]])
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
        axes.legend(fontsize="small")
    else:
        (axes.set_xlabel if column.kind == "category" else axes.set_ylabel)(labels[0])
    return drawn
