"""Running an export in onnxruntime beside its model, on made-up rows."""

import numpy as np
import onnxruntime

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.porting.checking import LARGEST_GAP, largest_gap
from dualfit.tables.columns.calendar import SECONDS_A_DAY
from dualfit.tables.columns.plan import Column
from dualfit.tables.columns.values import MISSING, UNSEEN
from dualfit.tables.model import TableModel

ROWS = 64
MISSING_SHARE = 0.1


def checked_gap(model: TableModel, content: bytes) -> float:
    """Return the gap between an export's numbers and the model's, and refuse a large one."""
    random, columns = np.random.default_rng(0), model.plan.columns
    codes = [_made_up(column, random) for column in columns]
    given = {own.name: _written(own, values) for own, values in zip(columns, codes, strict=True)}
    found = onnxruntime.InferenceSession(content).run(None, given)
    wanted = model.network.predict(model.plan.expand(codes), verbose=0)
    count, is_same_class = len(model.targets), True
    if model.classes is not None:
        chosen, wanted = model.decisions(wanted)
        classes = np.array(model.classes)[chosen] if model.has_one_class_a_row else chosen
        is_same_class = np.transpose(found[:count]).tolist() == classes.tolist()
        found = found[count:]
    gap = largest_gap(found, list(wanted.T)) if is_same_class else np.inf
    if gap > LARGEST_GAP["float64"]:
        raise SettingError(
            f"The export's predictions differ from the model's by {gap:.1e} of their size, so "
            "nothing was written. This is a fault in dualfit: please report it."
        )
    return gap


def _made_up(column: Column, random: np.random.Generator) -> Array:
    """Return codes like those in the fit, with some missing ones and some new labels."""
    if column.kind == "category":
        return random.integers(UNSEEN, len(column.labels), ROWS)
    low, high = (
        (column.seen.low, column.seen.high) if column.seen else (column.fill, column.fill + 1)
    )
    values = random.uniform(low, high, ROWS)
    if column.kind != "number":
        seconds = SECONDS_A_DAY if column.kind == "date" else 3600
        values = np.round(values * seconds) / seconds
    return np.where(random.random(ROWS) < MISSING_SHARE, np.nan, values)


def _written(column: Column, codes: Array) -> Array:
    """Return some codes as the export takes them."""
    if column.kind == "number":
        return codes
    if column.kind == "category":
        words = np.array([*column.labels, "a label that is new", ""], object)
        # Where a blank is a label, nothing can be missing.
        codes[codes == MISSING] = UNSEEN if "" in column.labels else MISSING
        written: Array = words[codes]
        return written
    if column.kind == "date":
        return np.round(codes * SECONDS_A_DAY).astype("datetime64[s]").astype(str).astype(object)
    seconds = [None if np.isnan(hours) else round(hours * 3600) for hours in codes]
    clocks = ["" if s is None else f"{s // 3600}:{s // 60 % 60:02}:{s % 60:02}" for s in seconds]
    return np.array(clocks, object)
