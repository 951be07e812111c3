"""A study as text, as JSON and as a picture."""

from typing import Any

import numpy as np
import pandas as pd

from dualfit.display.reports import Report
from dualfit.errors import DataError
from dualfit.tables.study import Scores, Study
from dualfit.tables.values import as_labels

_TITLES = {"rmse": "RMSE", "mae": "MAE", "r2": "R2", "accuracy": "Accuracy", "log_loss": "Log loss"}


def as_json(study: Study, linear: bool) -> dict[str, Any]:
    """Return everything that the report says."""
    table, plan = study.table, study.estimator.plan_
    result = {
        "rows": len(study.y),
        "task": study.task,
        "targets": list(table.targets),
        "classes": study.classes,
        "features": [column.name for column in plan.columns],
        "types": {column.name: column.kind for column in plan.columns},
        "left_out": table.left_out | plan.left_out,
        "notes": table.notes,
        "held_out_rows": len(study.held),
        "metrics": study.scores.get("model", {}),
        "baselines": {name: scores for name, scores in study.scores.items() if name != "model"},
    }
    if linear:
        lines = _lines(study)
        result["coefficients"] = {name: slopes for name, (slopes, _) in lines.items()}
        result["intercept"] = {name: intercept for name, (_, intercept) in lines.items()}
        if len(lines) == 1:
            ((result["coefficients"], result["intercept"]),) = lines.values()
        result["collinear"] = getattr(study.estimator, "collinear_", [])
    return result


def _lines(study: Study) -> dict[str, tuple[dict[str, float], float]]:
    """Return each target's slopes by input, and its intercept; for classes, those of log odds."""
    estimator, names = study.estimator, list(study.table.targets)
    if study.classes:
        scaling, last = estimator.model_.layers
        mean, divisor = scaling.scaling(estimator.model_.input_shape[1:])
        slopes = last.kernel / divisor[:, None]
        both = np.vstack([slopes, last.bias - mean @ slopes])
        *rest, intercepts = both[:, 1:] - both[:, :1]
        coefficients = np.transpose(rest)
        names = [f"log odds of {label} against {study.classes[0]}" for label in study.classes[1:]]
    else:
        coefficients, intercepts = estimator.coef_, estimator.intercept_
    return {
        name: (dict(zip(estimator.input_names_, own.tolist(), strict=True)), float(intercept))
        for name, own, intercept in zip(names, coefficients, intercepts, strict=True)
    }


def as_text(study: Study, linear: bool) -> str:
    """Return the report: what was read, how well the model does, and a linear one's equation."""
    parts = [_columns(study), _scores(study, linear)]
    if linear:
        notes = [line for name, own in _lines(study).items() for line in _equation(name, *own)]
        if collinear := getattr(study.estimator, "collinear_", None):
            notes.append(
                f"{', '.join(collinear)} are collinear: each follows from the others, so their "
                "separate coefficients mean little. Drop one to settle them."
            )
        parts.append(Report("Fitted on all rows:", (), (), "", notes))
    return "\n\n".join(part.text() for part in parts)


def _columns(study: Study) -> Report:
    table, plan = study.table, study.estimator.plan_
    left_out, rows = table.left_out | plan.left_out, []
    for number, name in enumerate(table.names, 1):
        column = table.targets.get(name, table.features.get(name))
        kind = table.readings[name].kind if name in table.readings else ""
        if kind == "category":
            kind = (
                "text" if name in left_out else f"category ({len(as_labels(column).categories):,})"
            )
        missing = 0 if column is None else column.isna().sum()
        use = f"left out: {left_out[name]}" if name in left_out else "input"
        rows.append(
            (
                number,
                name,
                kind,
                f"{missing:,}" if missing else "",
                "target" if name in table.targets else use,
            )
        )
    title = f"Read {len(study.y):,} rows."
    notes = [*table.notes, f"Task: {study.task}, {study.reason}."]
    return Report(title, ("#", "Column", "Type", "Missing", "Use"), rows, "rllrl", ["", *notes])


def _scores(study: Study, linear: bool) -> Report:
    if not study.scores:
        return Report("There are too few distinct rows to hold any out.", (), (), "")
    labels = {
        "model": "linear" if linear else "dense network",
        "linear": "linear baseline",
        "constant": "constant baseline",
    }
    targets, rows = list(study.table.targets), []
    for target in targets:
        for name, scores in study.scores.items():
            own: Scores = scores if len(targets) == 1 else scores[target]
            cells = ["-" if value is None else f"{value:.4g}" for value in own.values()]
            if not (linear and name == "linear"):
                rows.append((target if name == "model" else "", labels[name], *cells))
    header = ("Target", "Model", *(_TITLES[name] for name in own))
    return Report(f"On {len(study.held):,} held-out rows:", header, rows, "ll" + "r" * len(own))


def _equation(name: str, slopes: dict[str, float], intercept: float) -> list[str]:
    terms = [
        f"{'-' if slope < 0 else '+'} {abs(slope):.6g} * {input}" for input, slope in slopes.items()
    ]
    start = f"{name} = {intercept:.6g}"
    whole = " ".join([start, *terms])
    return [whole] if len(whole) <= 100 else [start, *(f"    {term}" for term in terms)]


def figure(study: Study, plots: Any) -> Any:
    """Draw the curve for one numeric input; otherwise, how the held-out rows were predicted."""
    table = study.table
    single = table.features.shape[1] == 1 and table.features.dtypes.iloc[0].kind == "f"
    picture = plots.Figure(
        (6.4, 4.8) if study.classes or single else (10, 4.4), layout="constrained"
    )
    if single and not study.classes:
        known = table.features.notna().all(axis=1)
        name, values = table.features.columns[0], table.features[known].to_numpy()[:, 0]

        def predict(grid: Any) -> Any:
            return study.estimator.predict(pd.DataFrame({name: grid}))

        plots.plot_curve(
            values, study.y[known], predict, name, list(table.targets), picture.subplots()
        )
        return picture
    if study.predicted is None:
        raise DataError("There are too few rows to hold any out and draw them; leave out --plot.")
    actual = study.y[study.held]
    if study.classes:
        plots.plot_confusion(
            actual[:, 0].astype(int), study.predicted.argmax(1), study.classes, picture.subplots()
        )
    else:
        plots.plot_predictions(actual, study.predicted, list(table.targets), picture.subplots(1, 2))
    picture.suptitle(f"{len(actual):,} held-out rows")
    return picture
