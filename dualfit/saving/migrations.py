"""Bringing a file of an earlier format version up to the present one.

It works on JSON and arrays alone, so that it does not depend on today's classes.
"""

import json
from typing import Any

import numpy as np

from dualfit.graph.checks import Array
from dualfit.saving.checkpoint import MAX_NESTING, TABLE_PLAN, Checkpoint

_WEIGHTS = ("kernel", "bias", "gamma", "beta", "moving_mean", "moving_variance")
_WITH_WEIGHTS = ("Dense", "BatchNormalization", "LayerNormalization")
# Version 1 scaled a column that varied at all as if its variance were at least this.
_LEAST_VARIANCE = 1e-14
_SLOTS = {"momentum": "momentum", "centered": "average_gradient", "amsgrad": "velocity_hat"}


def upgrade(checkpoint: Checkpoint) -> Checkpoint:
    """Return a checkpoint in the present format."""
    if checkpoint.metadata["format_version"] == 1:
        checkpoint = _from_version_1(checkpoint)
    return _plan_moved(checkpoint) if "plan" in checkpoint.metadata.get("table", ()) else checkpoint


def _plan_moved(checkpoint: Checkpoint) -> Checkpoint:
    """Move a column plan from the metadata to a tensor, and each column's style into it."""
    table = dict(checkpoint.metadata["table"])
    plan, styles = table.pop("plan"), table.pop("styles")
    columns = [column | {"style": styles.get(column["name"], {})} for column in plan["columns"]]
    content = np.frombuffer(json.dumps(plan | {"columns": columns}).encode(), np.uint8)
    return Checkpoint(
        checkpoint.metadata | {"table": table}, checkpoint.tensors | {TABLE_PLAN: content}
    )


def upgrade_config(config: Any) -> Any:
    """Return the result of a model's `get_config` in the present format."""
    return _config(config)[0] if isinstance(config, dict) and "input_shape" in config else config


def _config(old: dict[str, Any]) -> tuple[dict[str, Any], list[int]]:
    """Flatten nested chains into a list of entries. Also return the entry of each plain layer."""
    entries: list[dict[str, Any]] = []
    plain: list[int] = []
    with_weights = 0

    def add(kind: str, config: dict[str, Any], depth: int) -> int:
        nonlocal with_weights
        number = len(entries)
        entry: dict[str, Any] = {"class_name": kind, "config": {**config}}
        entries.append(entry)
        if kind != "Sequential":
            plain.append(number)
            if kind == "Normalization" and config.get("variance") is not None:
                entry["config"]["variance"] = _floored(np.asarray(config["variance"])).tolist()
            if kind in _WITH_WEIGHTS and (
                kind != "LayerNormalization" or _scales_or_shifts(config)
            ):
                entry["origin"], with_weights = [None, with_weights], with_weights + 1
            return number
        if depth > MAX_NESTING or config.keys() != {
            "name",
            "seed",
            "dtype",
            "input_shape",
            "layers",
        }:
            raise ValueError(f"a model's config is not whole, or is nested over {MAX_NESTING} deep")
        shape = config["input_shape"]
        entry["config"], entry["seed"] = {"name": config["name"]}, config["seed"]
        entry["input"] = shape and {"input": [[{"rows": 1}, *shape], "float", None]}
        entry["layers"] = [add(x["class_name"], x["config"], depth + 1) for x in config["layers"]]
        return number

    add("Sequential", old, 0)
    return {
        "name": old["name"],
        "seed": old["seed"],
        "dtype": old["dtype"],
        "layers": entries,
    }, plain


def _scales_or_shifts(config: dict[str, Any]) -> bool:
    return bool(config.get("scale", True) or config.get("center", True))


def _floored(variance: Array) -> Array:
    return np.where(variance > 0, np.maximum(variance, _LEAST_VARIANCE), variance)


def _from_version_1(checkpoint: Checkpoint) -> Checkpoint:
    old, tensors = checkpoint.metadata, dict(checkpoint.tensors)
    config, numbers = _config(old["model"])
    moved: dict[str, Array] = {}
    weights: dict[str, Array] = {}  # in the order of the flat slots
    for before, number in enumerate(numbers):
        for name in (*_WEIGHTS, "mean", "variance", "count"):
            if (values := tensors.pop(f"layers.{before}.{name}", None)) is None:
                continue
            values = _floored(values) if name == "variance" else values
            moved[f"layers.{number}.{name}"] = values.astype(float) if name == "count" else values
            if name in _WEIGHTS:
                weights[f"{number}.{name}"] = values

    if names := _slot_names(old["optimizer"]):
        flat, start = np.stack([tensors.pop(f"optimizer.{name}") for name in names]), 0
        for name, values in weights.items():
            own = flat[:, start : start + values.size]
            moved[f"optimizer.{name}"] = own.reshape(len(names), *values.shape)
            start += values.size
        if flat.shape != (len(names), start):
            raise ValueError("the optimizer's slots do not fit the weights")

    objective = old["loss"] and {
        "loss": {"part": old["loss"]},
        "loss_weights": None,
        "metrics": [{"part": metric} for metric in old["metrics"]],
    }
    columns = {
        key: {"0": old[key]} if old[key] is not None else {}
        for key in ("columns", "target_columns")
    }
    kept = {key: old[key] for key in ("optimizer", "step", "epoch")}
    kept |= {"format_version": 2} | ({"table": old["table"]} if "table" in old else {})
    metadata = {"model": config, "objective": objective, "target_shapes": None, **columns, **kept}
    return Checkpoint(
        metadata, {f"{name} (of version 1)": v for name, v in tensors.items()} | moved
    )


def _slot_names(optimizer: dict[str, Any] | None) -> list[str]:
    if optimizer is None:
        return []
    kind, config = optimizer["class_name"], optimizer["config"]
    always = {
        "Adam": ["momentum", "velocity"],
        "AdamW": ["momentum", "velocity"],
        "RMSprop": ["velocity"],
    }
    return always.get(kind, []) + [slot for setting, slot in _SLOTS.items() if config.get(setting)]
