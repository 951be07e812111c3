"""Warning when the rows to predict are unlike those that the model was fitted on."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dualfit.errors import warn
from dualfit.graph.checks import Array
from dualfit.tables.columns.labels import match_labels
from dualfit.tables.columns.names import counted, listed, shown
from dualfit.tables.columns.numbers import MULTIPLIERS
from dualfit.tables.columns.values import MISSING, UNSEEN, Style, Values
from dualfit.tables.columns.values import written as write_value

MAX_SENTENCES = 10  # in one warning
BY_CHANCE = 1e-3  # a change likelier than this to be chance is not mentioned
SHIFTED = 0.8  # the share of unusual numbers at which a column has moved as a whole
ENOUGH_ROWS = 10  # to tell that it has
MANY_VALUES, SLIVER = 20, 20  # so many, in a range this much narrower, have moved too


@dataclass(frozen=True)
class Seen:
    """What a column looked like in the fit."""

    missing: float  # the share of rows
    rare: float = 0.0  # the share whose label no other row had
    low: float = 0.0
    high: float = 0.0
    usual_low: float = 0.0  # all but the outer hundredths lay between these
    usual_high: float = 0.0
    far_low: float = 0.0  # and beyond these a model is only guessing
    far_high: float = 0.0

    def joined(self, other: "Seen") -> "Seen":
        """Return the ranges that take in those of some more rows."""
        if 1 in (self.missing, other.missing):
            own = other if self.missing == 1 else self
            return dataclasses.replace(own, missing=(self.missing + other.missing) / 2)
        return Seen(
            max(self.missing, other.missing),
            self.rare,
            *(min(self.low, other.low), max(self.high, other.high)),
            *(min(self.usual_low, other.usual_low), max(self.usual_high, other.usual_high)),
            *(min(self.far_low, other.far_low), max(self.far_high, other.far_high)),
        )


def warn_of(sentences: Sequence[str]) -> None:
    """Give some sentences as one warning."""
    if sentences:
        more = len(sentences) - MAX_SENTENCES
        warn(" ".join(sentences[:MAX_SENTENCES]) + (f" And {more:,} more." if more > 0 else ""))


def style_changes(values: Values, earlier: Style) -> list[str]:
    """Say how a column is written otherwise than in the fit, where that may change its meaning."""
    name, style, found = f"Column {values.name!r}", values.style, []
    if values.missing.all():
        return []
    if style.unit != earlier.unit and {style.unit, earlier.unit} & {"%", *MULTIPLIERS}:
        now, then = (f"in {own.unit}" if own.unit else "bare numbers" for own in (style, earlier))
        found.append(f"{name} is {now}, but was {then} in the fit. 50% is read as 0.5, 5k as 5.")
    if style.zoned != earlier.zoned:
        found.append(
            f"{name} has {'a' if style.zoned else 'no'} time zone, unlike in the fit. Times "
            "without one are taken as UTC."
        )
    if {style.date_format[:2], earlier.date_format[:2]} == {"%d", "%m"}:
        first = "day" if style.date_format.startswith("%d") else "month"
        found.append(f"{name} is read with the {first} first, unlike in the fit.")
    return found


def changes(
    values: Values, codes: Array, seen: Seen, known: Sequence[str], limited: bool
) -> list[str]:
    """Say how a column differs from the fit. If `limited`, far numbers are brought nearer."""
    name, found = f"Column {values.name!r}", []
    missing = int(np.sum(codes == MISSING if values.kind == "category" else np.isnan(codes)))
    if _is_surprising(missing, len(codes), seen.missing):
        before = f"{seen.missing:.1%} were" if seen.missing else "none was"
        found.append(
            f"{name} is missing in {missing:,} of {len(codes):,} rows; in the fit {before}."
        )
    if values.kind == "category":
        return found + _label_changes(name, values, codes, seen, known)
    return found + _number_changes(name, values, seen, limited)


def _is_surprising(count: int, rows: int, expected: float) -> bool:
    """Whether something is well above its expected share of the rows, and hardly by chance."""
    twice, halfway_to_all = 2 * expected, (1 + expected) / 2
    if not count or count / rows <= min(twice, halfway_to_all):
        return False
    from scipy.stats import binom  # here, as few predictions need it

    return bool(binom.sf(count - 1, rows, expected) < BY_CHANCE)


def _label_changes(
    name: str, values: Values, codes: Array, seen: Seen, known: Sequence[str]
) -> list[str]:
    unseen, found = codes == UNSEEN, []
    # Where many labels occurred once, new ones are only to be expected.
    if _is_surprising(int(unseen.sum()), len(codes), seen.rare) or unseen.all():
        labels = [values.labels[code] for code in np.unique(values.data[unseen])]
        found.append(
            f"{name} holds {listed(labels)}, in {counted(unseen.sum(), 'row')}, but the model "
            f"knows only {listed(known)}."
        )
    if doubtful := match_labels(values.labels, known)[1]:
        label, taken_for = doubtful[0]
        found.append(f"{name} holds {shown(label)}, which is read as {shown(taken_for)}.")
    return found


def _number_changes(name: str, values: Values, seen: Seen, limited: bool) -> list[str]:
    def written(value: float) -> str:
        return write_value(values.kind, value)

    data = values.data
    far = (data < seen.far_low) | (data > seen.far_high)
    shifted = values.kind != "date" and _has_moved(data, seen)  # later dates are to be expected
    if limited and not (shifted or far.any()) and seen.low >= 0 and (data < 0).any():
        return [
            f"{name} goes down to {written(np.nanmin(data))}, but was never negative in the fit."
        ]
    if seen.missing == 1 or not (shifted or far.any()):
        return []
    span = f"{written(seen.low)} to {written(seen.high)}"
    if shifted:
        middle = written(float(np.nanmedian(data)))
        return [f"{name} is around {middle}, unlike most of the fit's {span}; check its unit."]
    furthest = data[far][np.abs(data[far] - seen.low).argmax()]
    used = f"; it counts as {written(np.clip(furthest, seen.far_low, seen.far_high))}"
    return [
        f"{name} lies far outside the fit's {span} in {counted(far.sum(), 'row')}, as far as "
        f"{written(furthest)}{used if limited else ''}."
    ]


def _has_moved(data: Array, seen: Seen) -> bool:
    """Whether a column as a whole lies elsewhere than in the fit."""
    present = np.count_nonzero(~np.isnan(data))
    if present < ENOUGH_ROWS:
        return False
    unusual = np.count_nonzero((data < seen.usual_low) | (data > seen.usual_high))
    return bool(unusual >= SHIFTED * present) or _has_shrunk(data, seen)


def _has_shrunk(data: Array, seen: Seen) -> bool:
    """Whether many different numbers lie in a sliver of the usual range, as in a larger unit."""
    span = np.fmax.reduce(data) - np.fmin.reduce(data)
    narrow = SLIVER * span < seen.usual_high - seen.usual_low
    return bool(narrow and len(np.unique(data)) >= MANY_VALUES)
