"""Warning when the rows to predict are unlike those that the model was fitted on."""

import dataclasses
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dualfit.errors import warn
from dualfit.graph.checks import Array
from dualfit.tables.columns.labels import match_labels
from dualfit.tables.columns.names import counted, listed, shown
from dualfit.tables.columns.values import MISSING, UNSEEN, Values
from dualfit.tables.columns.values import written as write_value

MAX_SENTENCES = 10  # in one warning
BY_CHANCE = 1e-3  # a change likelier than this to be chance is not mentioned
SHIFTED = 0.8  # the share of unusual numbers at which a column has moved as a whole
ENOUGH_ROWS = 10  # to tell that it has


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
        pairs = ((name, value, getattr(other, name)) for name, value in vars(self).items())
        return Seen(**{name: (min if "low" in name else max)(a, b) for name, a, b in pairs})


def warn_of(sentences: Sequence[str]) -> None:
    """Give some sentences as one warning."""
    if sentences:
        more = len(sentences) - MAX_SENTENCES
        warn(" ".join(sentences[:MAX_SENTENCES]) + (f" And {more:,} more." if more > 0 else ""))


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
    if not count or count / rows <= min(2 * expected, (1 + expected) / 2):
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
    for label, taken_for in match_labels(values.labels, known)[1][:1]:
        found.append(f"{name} holds {shown(label)}, which is read as {shown(taken_for)}.")
    return found


def _number_changes(name: str, values: Values, seen: Seen, limited: bool) -> list[str]:
    def written(value: float) -> str:
        return write_value(values.kind, value)

    data = values.data
    far = (data < seen.far_low) | (data > seen.far_high)
    present = np.count_nonzero(~np.isnan(data))
    unusual = np.count_nonzero((data < seen.usual_low) | (data > seen.usual_high))
    # Later dates are what a model is for.
    shifted = values.kind != "date" and present >= ENOUGH_ROWS and unusual >= SHIFTED * present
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
