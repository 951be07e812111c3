"""What `dualfit fit` does with a table: choose the task, measure on held-out rows, then fit all."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pandas as pd
from sklearn.base import clone
from sklearn.dummy import DummyClassifier, DummyRegressor

from dualfit.errors import DataError, SettingError
from dualfit.graph.checks import Array, one_of
from dualfit.tables import columns, rows
from dualfit.tables.estimators import DenseClassifier, DenseRegressor
from dualfit.tables.loading import Table
from dualfit.tables.model import TableModel
from dualfit.tables.values import as_labels

MAX_CLASSES = 1000
FOLDS = 5  # one of them is held out

Scores = dict[str, Any]


@dataclass
class Study:
    """A table's task, and how well it can be done."""

    table: Table
    task: str
    reason: str  # for the task
    y: Array  # (rows, targets); for a classification, class numbers
    classes: list[Any] | None
    estimator: Any  # fitted on all rows if they were needed, else on those not held out
    held: Array = field(default_factory=lambda: np.empty(0, np.intp))
    predicted: Array | None = None  # for the held-out rows
    scores: dict[str, Scores] = field(default_factory=dict)  # "model", "linear" and "constant"

    def model(self) -> TableModel:
        """Return the fitted estimator in the form that is saved."""
        table, plan = self.table, self.estimator.plan_
        inputs, targets = list(table.features), list(table.targets)
        return TableModel(
            self.estimator.model_,
            plan,
            targets,
            self.classes,
            positions=[table.names.index(name) for name in inputs],
            target_positions=[table.names.index(name) for name in targets],
            width=len(table.names),
            styles={column.name: table.readings[column.name].style for column in plan.columns},
            missing=list(table.missing),
        )


def study(table: Table, task: str | None, linear: bool, refit: bool, **settings: Any) -> Study:
    """Fit a table. With `refit`, the estimator ends up fitted on all its rows."""
    task, reason = _choose_task(table.targets, task)
    y, classes = _encode(table.targets, task)
    kind = DenseClassifier if classes else DenseRegressor
    estimator = kind((), **settings) if linear else kind(**settings)
    result = Study(table, task, reason, y, classes, estimator)
    x, target = table.features, y[:, 0].astype(int) if classes else y

    # Rows with the same inputs stay on one side, or the error would flatter the model.
    found, parsed = columns.parse(x)
    plan = columns.learn(found, parsed, np.arange(len(x)), np.ones(len(x)), linear)
    groups = rows.fingerprints(
        pd.DataFrame({c.position: parsed[c.position] for c in plan.columns}, copy=False)
    )
    if len(np.unique(groups)) < 4 * FOLDS:  # few distinct inputs: only whole rows count as repeats
        groups = rows.fingerprints(pd.DataFrame(y).assign(group=groups))
    if len(np.unique(groups)) >= FOLDS:
        held = (
            rows.deal(groups, y[:, 0], FOLDS, np.random.default_rng(settings["random_state"])) == 0
        )
        result.held = np.flatnonzero(held)
        rivals = {"model": estimator, "linear": clone(estimator).set_params(hidden=())}
        rivals["constant"] = DummyClassifier() if classes else DummyRegressor()
        seen, unseen = x[~held], x[held]
        for name, rival in rivals.items():
            if name == "linear" and linear:
                result.scores[name] = result.scores["model"]
                continue
            predicted = _predict(rival.fit(seen, target[~held]), unseen, classes)
            result.predicted = predicted if name == "model" else result.predicted
            result.scores[name] = _score(y[held], predicted, classes, list(table.targets))
    if refit or not result.scores:
        estimator.fit(x, target)
    return result


def _choose_task(targets: pd.DataFrame, task: str | None) -> tuple[str, str]:
    for name, column in targets.items():
        if column.dtype.kind == "M":
            raise DataError(
                f"The target {name!r} holds dates; choose a column of numbers or classes."
            )
        if column.nunique() < 2:
            raise DataError(f"The target {name!r} never changes in the rows that have it.")
    words = [name for name, column in targets.items() if column.dtype.kind != "f"]
    first = targets.iloc[:, 0]
    distinct = len(as_labels(first).categories) if words else first.nunique()
    if task:
        task, reason = one_of("regression", "classification")("--task", task), "as asked"
    elif targets.shape[1] > 1:
        task, reason = "regression", "as there are several targets"
    elif words or distinct == 2:
        task, reason = (
            "classification",
            f"as the target has {distinct:,} {'labels' if words else 'values'}",
        )
    else:
        task, reason = "regression", f"as the target is numbers, with {distinct:,} values"
    if task == "regression" and words:
        raise DataError(
            f"The target {words[0]!r} holds text, so it needs a classification of its own."
        )
    if task == "classification" and targets.shape[1] > 1:
        raise SettingError("A classification takes one --target; fit each by itself.")
    return task, reason


def _encode(targets: pd.DataFrame, task: str) -> tuple[Array, list[Any] | None]:
    if task == "regression":
        return targets.to_numpy(np.float64), None
    column = targets.iloc[:, 0]
    if column.dtype.kind == "f":
        found, codes = np.unique(column, return_inverse=True)
        classes = [int(value) if value.is_integer() else value for value in found.tolist()]
    else:  # "Yes" and "yes " are one class, under the commoner spelling
        codes = as_labels(column).codes
        classes = [own.mode().iloc[0] for _, own in column.astype(str).groupby(codes)]
    if len(classes) > min(MAX_CLASSES, max(10, len(column) / 2)):
        raise DataError(
            f"The target {column.name!r} has {len(classes):,} classes in {len(column):,} rows, too "
            "many to learn. Choose another --target."
        )
    return codes[:, None].astype(float), classes


def _predict(estimator: Any, x: pd.DataFrame, classes: list[Any] | None) -> Array:
    if not classes:
        return np.reshape(estimator.predict(x), (len(x), -1))
    probabilities = np.zeros((len(x), len(classes)))  # a rare class may be among the held-out alone
    probabilities[:, estimator.classes_] = estimator.predict_proba(x)
    return probabilities


def _score(y: Array, predicted: Array, classes: list[Any] | None, names: list[str]) -> Scores:
    if classes:
        right = y[:, 0].astype(int)
        likelihood = np.maximum(predicted[np.arange(len(y)), right], 1e-15)
        accuracy = (predicted.argmax(1) == right).mean()
        return {"accuracy": float(accuracy), "log_loss": float(-np.log(likelihood).mean())}
    each = {
        name: {
            "rmse": float(np.sqrt(np.mean(errors**2))),
            "mae": float(np.abs(errors).mean()),
            "r2": float(1 - np.mean(errors**2) / truth.var()) if truth.var() else None,
        }
        for name, truth, errors in zip(names, y.T, (predicted - y).T, strict=True)
    }
    return each[names[0]] if len(names) == 1 else each
