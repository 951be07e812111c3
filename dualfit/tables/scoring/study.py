"""What `dualfit fit` does with a table: measure on held-out rows, and then fit all of them."""

import dataclasses
import functools
import warnings
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from sklearn.base import clone

from dualfit.errors import DualfitWarning
from dualfit.graph.checks import Array
from dualfit.tables import arguments
from dualfit.tables.estimators import DenseClassifier, DenseRegressor
from dualfit.tables.fitting import scores
from dualfit.tables.fitting.scores import Scores
from dualfit.tables.model import Origin, TableModel
from dualfit.tables.reading.loading import Dataset
from dualfit.tables.scoring import splits
from dualfit.tables.scoring.splits import NOT_HELD, Split


@dataclass
class Evaluation:
    """How the model and the baselines did under one split. Scores are lists, by target."""

    split: Split
    held: Array
    predicted: Array  # by the model, for the held-out rows
    scores: dict[str, list[Scores]]  # of the "model", and the "linear" and "constant" baselines
    margins: list[Scores]  # of the model's
    by_class: Scores = field(default_factory=dict)
    class_margins: Scores = field(default_factory=dict)


@dataclass
class Study:
    """A table, and how well it can be predicted. The first evaluation is the main one."""

    data: Dataset
    linear: bool
    estimator: Any  # fitted on all rows if they were needed, else on those of the last fold
    evaluations: list[Evaluation]

    @property
    def threshold(self) -> float | None:
        """That of the second class, if the user gave one."""
        return getattr(self.estimator, "threshold", None)

    @property
    def importances(self) -> dict[str, float]:
        """Each column's, the largest first."""
        columns, shares = self.estimator.plan_.columns, self.estimator.feature_importances_
        named = {column.name: float(shares[column.position]) for column in columns}
        return dict(sorted(named.items(), key=lambda pair: -pair[1]))

    def model(self, scores: dict[str, Any] | None) -> TableModel:
        """Return the fitted estimator in the form that is saved, with the report's scores."""
        data, target, model = self.data, self.data.target, self.estimator.table_model()
        origin = Origin(
            positions=list(range(len(data.names))),
            target_positions=[data.names.index(name) for name in target.names],
            width=len(data.names),
            names=data.names,
            missing=list(data.missing),
            labels=target.labels,
            options=data.options,
        )
        # The estimator was given the classes' numbers, and always a column for each target.
        settings, classes = model.estimator["settings"], target.classes
        if classes and [str(own).lower() for own in classes] == ["false", "true"]:
            classes = [False, True]  # as pandas reads them
        if isinstance(weights := getattr(self.estimator, "class_weight", None), dict):
            by_class = dict(zip(classes or (), weights.values(), strict=True))
            settings |= arguments.to_json({"class_weight": by_class})
        model.estimator |= {"flat": True, "notes": data.notes}
        assessment = dataclasses.replace(model.assessment, scores=scores)
        if data.time is not None and assessment.intervals:
            # The fit's own folds are at random. Later rows may well be further off.
            for own, latest in zip(
                assessment.intervals, self.evaluations[0].scores["model"], strict=True
            ):
                own.size = max(own.size, latest["mae"] or 0.0)
        saved: TableModel = dataclasses.replace(
            model,
            origin=origin,
            targets=target.names,
            classes=classes,
            assessment=assessment,
        )
        return saved


def study(data: Dataset, linear: bool, refit: bool, **settings: Any) -> Study:
    """Fit a table. With `refit`, the estimator ends up fitted on all its rows."""
    kind = DenseClassifier if data.target.classes else DenseRegressor
    estimator = kind((), **settings) if linear else kind(**settings)
    chosen = _splits(data, np.random.default_rng(settings["random_state"]))
    # Held-out rows are bound to hold new labels and later dates.
    with warnings.catch_warnings(action="ignore", category=DualfitWarning):
        evaluations = [
            _evaluate(estimator, data, split, not refit and split is chosen[-1]) for split in chosen
        ]
    if refit or not evaluations:
        _fit(estimator, data, np.ones(len(data.target.y)), trial=False)
    return Study(data, linear, estimator, evaluations)


def _splits(data: Dataset, random: np.random.Generator) -> list[Split]:
    """Return the user's splits, or one at random; and then any that the table calls for."""
    table, y = data.inputs, data.target.y
    chosen = []
    if data.time is not None:
        chosen.append(splits.by_time(data.columns[data.time]))
    if data.group is not None:
        chosen.append(splits.by_group(data.columns[data.group], y, len(table.columns), random))
    if not chosen:
        split = splits.at_random(table, y, random)
        if split is None:
            return []
        chosen.append(split)
    if data.time is None and (dates := splits.likely_time(table)):
        chosen.append(splits.by_time(dates))
    others = (own for own in data.columns.values() if own.name not in data.target.names)
    if data.group is None and (groups := splits.likely_group(others)):
        chosen.append(splits.by_group(groups, y, len(table.columns), random))
    return chosen


def _fit(estimator: Any, data: Dataset, weights: Array, trial: bool) -> Any:
    y, groups = data.target.y, None
    if data.group is not None:
        groups = splits.group_numbers(data.columns[data.group])
    return estimator.fit(
        dataclasses.replace(data.inputs, trial=trial),
        y[:, 0].astype(int) if data.target.classes else y,
        weights,
        groups,
    )


def _evaluate(estimator: Any, data: Dataset, split: Split, is_last: bool) -> Evaluation:
    """If it `is_last`, the last fold's model is the one that is reported on."""
    target, held = data.target, np.flatnonzero(split.folds != NOT_HELD)
    rivals = {"model": estimator}
    if estimator.hidden:
        rivals["linear"] = clone(estimator).set_params(hidden=())
    outcomes = target.outcomes
    predicted = {name: np.empty(outcomes[held].shape) for name in (*rivals, "constant")}
    folds = np.unique(split.folds[held])
    for fold in folds:
        seen, own = split.folds != fold, split.folds[held] == fold
        unseen = data.inputs.take(held[own])
        for name, rival in rivals.items():
            is_kept = is_last and fold == folds[-1] and rival is estimator
            _fit(rival, data, seen.astype(float), not is_kept)  # a row with no weight plays no part
            predicted[name][own] = (rival.predict_proba if target.classes else rival.predict)(
                unseen
            )
        predicted["constant"][own] = np.average(outcomes[seen], 0, split.weights[seen])
    predicted.setdefault("linear", predicted["model"])
    return _scored(
        split,
        held,
        predicted,
        target.y[held],
        bool(target.classes),
        getattr(estimator, "threshold", None),
    )


def _scored(
    split: Split,
    held: Array,
    predicted: dict[str, Array],
    y: Array,
    classifies: bool,
    threshold: float | None,
) -> Evaluation:
    weights, blocks = split.weights[held], split.blocks(held)
    classification = functools.partial(scores.classification, threshold=threshold)
    measure: scores.Measure = classification if classifies else scores.regression

    def by_target(name: str) -> list[tuple[Array, Array]]:
        if classifies:
            return [(y[:, 0].astype(int), predicted[name])]
        return list(zip(y.T, predicted[name].T, strict=True))

    found = {
        name: [scores.score(measure, *pair, weights) for pair in by_target(name)]
        for name in ("model", "linear", "constant")
    }
    margins = [
        scores.margins(measure, *pair, weights, blocks, threshold) for pair in by_target("model")
    ]
    result = Evaluation(split, held, predicted["model"], found, margins)
    if classifies:
        found["constant"][0]["auc"] = None  # it ranks nothing, but differs a little by fold
        rates = functools.partial(scores.by_class, threshold=threshold)
        (pair,) = by_target("model")
        result.by_class = scores.score(rates, *pair, weights)
        result.class_margins = scores.margins(rates, *pair, weights, blocks, threshold)
    return result
