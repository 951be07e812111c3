"""A study as a person would write it up: the result first, and then what it rests on."""

import numpy as np

from dualfit.display.numbers import readable, with_margin
from dualfit.display.reports import Report
from dualfit.tables.columns.names import counted, listed, shown
from dualfit.tables.columns.selection import left_out_notes
from dualfit.tables.columns.values import written
from dualfit.tables.scoring.equations import Equation, equations
from dualfit.tables.scoring.study import Evaluation, Study

MAX_LINES = 25  # of columns, classes or notes; --json has them all
MAX_TERMS = 18
WIDTH = 100
EQUATION_DIGITS = 6
MAX_IMPORTANT, LEAST_SHARE, BAR = 8, 0.005, 30
IMPORTANCE = "Which columns matter, by how much shuffling each worsens held-out predictions."

_TITLES = {"rmse": "RMSE", "mae": "MAE", "r2": "R2", "accuracy": "Accuracy", "auc": "AUC"}
_TITLES["log_loss"] = "Log loss"
_OPTIONS = {"time": "--time", "group": "--group"}


def as_text(study: Study) -> str:
    """Return the report."""
    parts = [*results(study), *_importances(study), *details(study)]
    return "\n\n".join(part.text(WIDTH) for part in parts)


def results(study: Study) -> list[Report]:
    """Return the headline, and the scores beside their baselines."""
    parts = [_paragraph(_result(study))]
    if study.linear:
        parts.append(_equations(study))
    for number, evaluation in enumerate(study.evaluations):
        parts.append(_scores(study, evaluation))
        if study.data.target.labels and not number:
            parts.append(_classes(study, evaluation))
    return parts


def details(study: Study) -> list[Report]:
    """Return what was read, and the notes."""
    return [_columns(study), _paragraph(_notes(study))]


def _importances(study: Study) -> list[Report]:
    shares = [pair for pair in study.importances.items() if pair[1] >= LEAST_SHARE][:MAX_IMPORTANT]
    if len(study.importances) < 2 or not shares or not study.evaluations:
        return []
    rows = [
        (name, f"{share:.0%}", "#" * round(BAR * share / shares[0][1])) for name, share in shares
    ]
    return [Report(IMPORTANCE, ("Column", "Share", ""), rows, "lrl")]


def _paragraph(lines: list[str]) -> Report:
    return Report("", (), (), "", lines)


def _folded(lines: list[str], what: str, most: int = MAX_LINES, indent: str = "") -> list[str]:
    more = len(lines) - most
    return lines if more <= 1 else [*lines[:most], f"{indent}... and {more:,} more {what}."]


def _result(study: Study) -> list[str]:
    if not study.evaluations:
        return ["There are too few distinct rows to hold any out, so there is no score."]
    lines = []
    for number, name in enumerate(study.data.target.names):
        main, *further = study.evaluations
        lines.append(f"Predicts {name} with {_headline(main, number)}, on {_rows(main)}.")
        for other in further:
            assert other.split.column is not None
            option = f"{_OPTIONS[other.split.kind]} {shown(other.split.column.name)}"
            advice = (
                "" if _was_chosen(study, other) else f" If those are what matters, pass {option}."
            )
            lines.append(f"On {_rows(other)}, it has {_headline(other, number)}.{advice}")
    return lines


def _was_chosen(study: Study, evaluation: Evaluation) -> bool:
    return getattr(study.data, evaluation.split.kind) is not None


def _headline(evaluation: Evaluation, target: int) -> str:
    scores, margins = evaluation.scores["model"][target], evaluation.margins[target]
    first, second = ("rmse", "r2") if "rmse" in scores else ("accuracy", "auc")
    text = f"{'RMSE' if first == 'rmse' else first} {with_margin(scores[first], margins[first])}"
    if scores[second] is None:
        return text
    return f"{text} and {_TITLES[second]} {with_margin(scores[second], margins[second])}"


def _rows(evaluation: Evaluation) -> str:
    """Say which rows were held out."""
    split, held = evaluation.split, evaluation.held
    if split.column is None:
        return "held-out rows"
    if split.kind == "group":
        return f"new values of {split.column.name}"
    start = written(split.column.kind, split.column.data[held].min())
    return f"the latest rows ({split.column.name} from {start})"


def _scores(study: Study, evaluation: Evaluation) -> Report:
    labels = {"model": "linear" if study.linear else "dense network"}
    labels |= {} if study.linear else {"linear": "linear baseline"}
    labels["constant"] = "constant baseline"
    rows = []
    for number, target in enumerate(study.data.target.names):
        for name, label in labels.items():
            scores, margins = evaluation.scores[name][number], evaluation.margins[number]
            cells = [with_margin(scores[key], margins[key], name == "model") for key in scores]
            rows.append((target if name == "model" else "", label, *cells))
    split, count = evaluation.split, counted(len(evaluation.held), "row")
    folds = len(np.unique(split.folds[evaluation.held]))
    how = f"{count}, in {folds} folds" if folds > 1 else count
    header = ("Target", "Model", *(_TITLES[key] for key in evaluation.margins[0]))
    notes = []
    if (copied := np.count_nonzero(split.weights < 1)) > 0:
        notes.append(f"{copied:,} rows are copies of a few; each of those counts once.")
    title = f"On {_rows(evaluation)}: {how}."
    return Report(title, header, rows, "ll" + "r" * (len(header) - 2), notes)


def _classes(study: Study, evaluation: Evaluation) -> Report:
    labels = study.data.target.labels or []
    counts = np.bincount(study.data.target.y[evaluation.held, 0].astype(int), minlength=len(labels))
    rows = []
    for number in np.sort(np.argsort(-counts, kind="stable")[:MAX_LINES]):
        keys = (f"precision {number}", f"recall {number}")
        rates = [with_margin(evaluation.by_class[k], evaluation.class_margins[k]) for k in keys]
        rows.append((labels[number], f"{counts[number]:,}", *rates))
    rarer = len(labels) - len(rows)
    more = [f"... and {rarer:,} rarer classes."] if rarer else []
    if study.threshold is not None:
        more.append(
            f"Predicts {shown(labels[1])} where its probability is {study.threshold:g} or more."
        )
    if study.estimator.class_weight is not None:
        more.append("The classes are weighted, so the probabilities lean towards the heavier ones.")
    return Report("", ("Class", "Rows", "Precision", "Recall"), rows, "lrrr", more)


def _columns(study: Study) -> Report:
    data, left_out = study.data, study.data.inputs.left_out
    places, notes = list(range(len(data.names))), []
    if len(places) > MAX_LINES:
        targets = [data.names.index(name) for name in data.target.names]
        places = sorted({*list(data.inputs.columns)[: MAX_LINES // 2], *targets})
        kinds = [values.kind for n, values in data.inputs.columns.items() if n not in places]
        if kinds:
            counts = ", ".join(f"{kind} ({kinds.count(kind):,})" for kind in dict.fromkeys(kinds))
            notes.append(f"... and {counted(len(kinds), 'more input')}: {counts}.")
        notes += left_out_notes(left_out)
    rows = []
    for place in places:
        name, values = data.names[place], data.columns.get(place)
        kind, missing = "", 0
        if values is not None:
            detail = f"{len(values.labels):,}" if values.kind == "category" else values.style.unit
            kind = f"{values.kind} ({detail})" if detail else values.kind
            missing = int(values.missing.sum())
        use = f"left out: {left_out[name]}" if name in left_out else "input"
        use = "target" if name in data.target.names else use
        rows.append((place + 1, name, kind, f"{missing:,}" if missing else "", use))
    title = f"Read {len(data.target.y):,} rows."
    return Report(title, ("#", "Column", "Type", "Missing", "Use"), rows, "rllrl", notes)


def _notes(study: Study) -> list[str]:
    target = study.data.target
    notes = [*_folded(study.data.notes, "notes"), f"Task: {target.task}, {target.reason}."]
    if study.evaluations:
        notes.append("A score's ± gives its 95% interval.")
    return notes


def _equations(study: Study) -> Report:
    found = list(equations(study).items())
    lines = [line for name, own in found[:MAX_LINES] for line in _equation(name, own)]
    if len(found) > MAX_LINES:
        lines.append(f"... and {len(found) - MAX_LINES:,} more equations, which --json lists.")
    if collinear := getattr(study.estimator, "collinear_", None):
        lines.append(
            f"{listed(collinear)} are collinear: each follows from the others, so their separate "
            "coefficients mean little. Drop one to settle them."
        )
    return Report("Fitted on all rows:", (), (), "", lines)


def _equation(name: str, equation: Equation) -> list[str]:
    terms = [
        f"{'-' if slope < 0 else '+'} {readable(abs(slope), EQUATION_DIGITS, False)} * {input}"
        for input, slope in equation.slopes.items()
    ]
    start = f"{name} = {readable(equation.intercept, EQUATION_DIGITS, False)}"
    whole = " ".join([start, *terms])
    if len(whole) <= WIDTH:
        return [whole]
    return [
        start,
        *_folded([f"    {term}" for term in terms], "terms, which --json lists", MAX_TERMS, "    "),
    ]
