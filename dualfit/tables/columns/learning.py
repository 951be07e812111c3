"""Making the column plan from the rows of a fit."""

import enum

import numpy as np

from dualfit.errors import DataError
from dualfit.graph.checks import Array
from dualfit.tables.columns.changes import Seen
from dualfit.tables.columns.kinds import LARGEST
from dualfit.tables.columns.plan import CYCLES, Column, ColumnPlan
from dualfit.tables.columns.values import MISSING, Table, Values

MAX_INPUTS = 2**15
QUANTILE_ROWS = 20_000  # more would hardly move a quantile
# How far networks, and a line, are trusted beyond a column's range, in multiples of that range.
NETWORK_MARGIN, LINE_MARGIN = 0.5, 2
TAIL_MARGIN = 0.5  # likewise, of a long tail once it is compressed
SKEWED = 2.5  # the upper half of a column's bulk is this many times as wide as the lower
LONG_TAIL = 2  # its furthest value is this many times the bulk's width from the middle
FEW_LEVELS = 5  # too few for a network to learn noise from
ALL_LEVELS = 10  # with no more, networks get an input for each label
# Otherwise, for each with this share of the rows, and effects for the rest. A long table asks more.
LABEL_SHARE, LONG_TABLE_SHARE, LONG_TABLE = 0.002, 0.01, 100_000
LABEL_ROWS = 6  # at least; the rarer labels must recur, or nothing shows what an effect is worth
MIN_LINE_LEVELS, MAX_LINE_LEVELS = 32, 256  # a line gets an input for each, up to so many
LINE_CELLS = 2**25  # as far as they fit in this many values

_CALENDAR = {"year": "day of the year", "week": "weekday", "day": "hour"}
_MAX_SINH = 300  # which float64 holds
_ABOVE = 1 + 1e-6  # keeps rounding, and so a column's units, from deciding a tie


class Purpose(enum.Enum):
    """What the inputs are for."""

    NETWORKS = enum.auto()
    LOGISTIC = enum.auto()
    LINE = enum.auto()
    GROWING_LINE = enum.auto()  # which partial_fit will add rows to


def learn(
    table: Table, rows: Array, weights: Array, y: Array, classes: int | None, purpose: Purpose
) -> ColumnPlan:
    """Make the plan from some distinct rows of a table, which are in no order.

    The effects of many labels are left at zero, for the fit to fill in.
    """
    plan = ColumnPlan([], table.width, table.left_out)
    for position, whole in table.columns.items():
        values = whole.take(rows)
        column = Column(
            values.name, position, values.kind, style=values.style, spellings=values.spellings
        )
        if values.kind == "category":
            if _learn_labels(column, values, weights, y[:, 0], purpose):
                outputs = (classes or y.shape[1]) if column.others else 0
                column.effects = np.zeros((column.size, outputs))
        else:
            _learn_numbers(column, values, purpose)
        plan.columns.append(column)
    check_size(plan)
    return plan


def check_size(plan: ColumnPlan) -> None:
    """Refuse a plan that gives too many inputs."""
    if (count := len(plan.inputs())) > MAX_INPUTS:
        widest = max(plan.columns, key=lambda column: len(column.categories))
        most = f" {widest.name!r} gives {len(widest.categories):,}." if widest.categories else ""
        raise DataError(
            f"The table gives {count:,} inputs, past the limit of {MAX_INPUTS:,}; leave some "
            f"columns out.{most}"
        )


def _learn_numbers(column: Column, values: Values, purpose: Purpose) -> None:
    present, squash = values.data[~values.missing], None
    column.flag_missing = 0 < len(present) < len(values.data)
    if len(present):
        column.fill = float(np.median(_sample(present)))
        squash = _squash(present, column.fill) if column.kind == "number" else None
    column.seen = seen = describe_numbers(values, squash, purpose is Purpose.NETWORKS)
    if purpose is Purpose.NETWORKS and len(present):
        column.squash, column.limits = squash, [seen.far_low, seen.far_high]
        column.cycles = _cycles(column.kind, _sample(present), seen.high - seen.low)
        if column.kind == "date":
            column.calendar = [_CALENDAR[cycle] for cycle in column.cycles]


def describe_numbers(values: Values, squash: list[float] | None, networks: bool) -> Seen:
    """Return the ranges of a column of numbers, dates or times."""
    present = values.data[~values.missing]
    if not len(present):
        return Seen(missing=1.0)
    low, high = float(present.min()), float(present.max())
    ordered = np.sort(_sample(present))
    outer = len(ordered) // 100
    usual = float(ordered[outer]), float(ordered[-1 - outer])
    missing = 1 - len(present) / len(values.data)
    far = _far_limits(low, high, squash, NETWORK_MARGIN if networks else LINE_MARGIN)
    return Seen(missing, 0.0, low, high, *usual, *far)


def _sample(numbers: Array) -> Array:
    return numbers[:: 1 + len(numbers) // QUANTILE_ROWS]


def _squash(numbers: Array, middle: float) -> list[float] | None:
    """Return a centre and a scale that compress a long tail, which networks learn badly from."""
    lowest, highest, sample = float(numbers.min()), float(numbers.max()), _sample(numbers)
    if ((sample == lowest) | (sample == highest)).all():
        return None
    low, high = np.quantile(sample, [0.1, 0.9]).tolist()
    if middle > lowest and high - middle > SKEWED * _ABOVE * (middle - low):
        return [lowest, (middle - lowest) / 2]
    bulk = (high - low) or float(np.abs(sample - middle).mean())
    if bulk and max(highest - middle, middle - lowest) > LONG_TAIL * _ABOVE * bulk:
        return [middle, bulk / 2]
    return None


def _far_limits(
    lowest: float, highest: float, squash: list[float] | None, margin: float
) -> list[float]:
    """Widen a range by a margin. A long tail may well go further, so it gets more."""
    ends, outwards = np.array([lowest, highest]), np.array([-margin, margin])
    far = ends + outwards * (highest - lowest)
    if squash:
        centre, scale = squash
        squashed = np.arcsinh((ends - centre) / scale)
        tails = centre + scale * np.sinh(
            np.clip(squashed * (1 + TAIL_MARGIN), -_MAX_SINH, _MAX_SINH)
        )
        far = np.array([min(far[0], tails[0]), max(far[1], tails[1])])
    limits: list[float] = far.clip(-LARGEST, LARGEST).tolist()
    return limits


def _cycles(kind: str, sample: Array, span: float) -> list[str]:
    if kind == "time":
        return ["clock"] if CYCLES["clock"] / 2 < span <= CYCLES["clock"] else []
    cycles = ("year", "week", "day") if kind == "date" else ()
    return [name for name in cycles if span > 2 * CYCLES[name] and np.ptp(sample % CYCLES[name])]


def _learn_labels(
    column: Column, values: Values, weights: Array, y: Array, purpose: Purpose
) -> bool:
    """Choose the labels that get an input. Return whether the column has many."""
    levels, codes = len(values.labels), values.data - MISSING
    counts, totals = (np.bincount(codes, w, levels + 1)[1:] for w in (None, weights))
    column.seen = Seen(float(values.missing.mean()), float(np.sum(counts == 1) / len(codes)))
    column.flag_missing = bool(levels and column.seen.missing)
    if purpose is Purpose.NETWORKS:
        many = levels > FEW_LEVELS
        share = max(LABEL_SHARE, LONG_TABLE_SHARE * min(1, len(codes) / LONG_TABLE))
        chosen = (counts >= max(LABEL_ROWS, share * len(codes))) | (levels <= ALL_LEVELS)
    else:
        room = np.clip(LINE_CELLS // len(codes), MIN_LINE_LEVELS, MAX_LINE_LEVELS)
        many = levels > room and purpose is not Purpose.GROWING_LINE
        chosen = np.full(levels, not many)
        column.flag_missing &= not many
        if purpose is not Purpose.LOGISTIC and levels > 1 and not many:
            # With an intercept, the commonest label needs no input. Its name must not decide a tie.
            means = np.bincount(codes, weights * y, levels + 1)[1:] / totals
            chosen[np.where(totals * _ABOVE >= totals.max(), means, np.inf).argmin()] = False
    column.categories = [label for label, own in zip(values.labels, chosen, strict=True) if own]
    column.others = [label for label, own in zip(values.labels, chosen, strict=True) if not own]
    return bool(many)
