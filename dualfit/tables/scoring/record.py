"""A study as JSON."""

import functools
from typing import Any

import numpy as np

from dualfit.tables.fitting import scores
from dualfit.tables.scoring.equations import equations
from dualfit.tables.scoring.study import Evaluation, Study

_FURTHER = {"time": "latest", "group": "new_groups"}


def as_json(study: Study) -> dict[str, Any]:
    """Return everything that the report says."""
    data, target = study.data, study.data.target
    result = {
        "rows": len(target.y),
        "task": target.task,
        "targets": target.names,
        "classes": target.classes,
        "features": [values.name for values in data.inputs.columns.values()],
        "types": {values.name: values.kind for values in data.inputs.columns.values()},
        "left_out": data.inputs.left_out,
        "notes": data.notes,
        "importances": study.importances,
        "threshold": study.threshold,
        "held_out_rows": 0,
        "metrics": {},
        "baselines": {},
    }
    result |= held_out_scores(study) or {}
    if study.linear:
        lines = equations(study)
        result["coefficients"] = {name: line.slopes for name, line in lines.items()}
        result["intercept"] = {name: line.intercept for name, line in lines.items()}
        if len(lines) == 1:
            ((result["coefficients"], result["intercept"]),) = lines.values()
        result["collinear"] = getattr(study.estimator, "collinear_", [])
    return result


def held_out_scores(study: Study) -> dict[str, Any] | None:
    """Return the scores under each split, if there is any."""
    if not study.evaluations:
        return None
    main, *further = study.evaluations
    others = {_FURTHER[own.split.kind]: _evaluation(study, own) for own in further}
    return _evaluation(study, main) | others


def _evaluation(study: Study, evaluation: Evaluation) -> dict[str, Any]:
    target, split = study.data.target, evaluation.split
    by_target = functools.partial(scores.by_target, target.names)
    result = {
        "split": {"kind": split.kind, "column": split.column and split.column.name},
        "held_out_rows": len(evaluation.held),
        "metrics": by_target(evaluation.scores["model"]),
        "uncertainty": by_target(evaluation.margins),
        "baselines": {name: by_target(evaluation.scores[name]) for name in ("linear", "constant")},
    }
    if target.labels:
        rates = ("precision", "recall")
        result["per_class"] = {
            label: {
                "rows": int(np.sum(target.y[evaluation.held] == number)),
                **{rate: evaluation.by_class[f"{rate} {number}"] for rate in rates},
                "uncertainty": {
                    rate: evaluation.class_margins[f"{rate} {number}"] for rate in rates
                },
            }
            for number, label in enumerate(target.labels)
        }
    return result
