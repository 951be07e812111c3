"""What the networks see of the standardised columns: each softly clipped, and numbers in bins."""

from typing import NamedTuple

import numpy as np

from dualfit import ops
from dualfit.graph.checks import Array
from dualfit.graph.tensors import Value
from dualfit.tables.fitting.bins import OPEN_END, quantile_bins, significant_ranges
from dualfit.tables.fitting.job import INDICATOR_DEVIATION, Job
from dualfit.tables.fitting.penalized import ridge

CLIP = 2  # which no input passes, in robust deviations
MAX_BINS, BINS_PER_ROOT = 16, 0.5  # for a column, and for the root of the rows
ALL_BINS, ALL_BIN_VALUES = 128, 2**26  # for all columns together, and times the rows
SAMPLE_ROWS, SAMPLE_VALUES = 50_000, 2**23  # that bins are chosen from
NORMAL_QUARTILES = 1.35  # the distance between them, in deviations


class Encoding(NamedTuple):
    """A bin rises from 0 to 1 between its first two corners, and falls between the other two."""

    clipped: Array  # places among the prepared columns
    scales: Array
    binned: Array  # likewise, one for each bin
    corners: Array  # (6, bins): the four, and then its least and its greatest height
    means: Array

    @property
    def sources(self) -> Array:
        """The prepared column behind each of the networks' inputs."""
        return np.concatenate([self.clipped, self.binned])

    def __call__(self, x: Value) -> Value:
        scaled = ops.take(x, self.clipped, axis=1) * self.scales
        clipped = scaled / ops.sqrt(1 + ops.square(scaled / CLIP))
        if not len(self.binned):
            return clipped
        values = ops.take(x, self.binned, axis=1)
        start, full, leave, end, least, most = self.corners
        heights = ops.minimum((values - start) / (full - start), (end - values) / (end - leave))
        return ops.concatenate(
            [clipped, ops.minimum(ops.maximum(heights, least), most) - self.means], axis=1
        )

    def with_bins(self, places: list[int], corners: list[Array], x: Array) -> "Encoding":
        """Add some bins, centred on some rows."""
        if not places:
            return self
        more = self._replace(
            binned=np.append(self.binned, places),
            corners=np.column_stack([self.corners, *corners]),
            means=np.append(self.means, np.zeros(len(places))),
        )
        return more._replace(means=more.means + np.mean(more(x)[:, len(self.clipped) :], 0))


def learn_encoding(job: Job, y: Array) -> Encoding:
    """Choose the scales and the bins. `y` is centred, with a column for each output."""
    rows, varies = len(y), job.deviation > 0
    sample = slice(min(SAMPLE_ROWS, max(1000, SAMPLE_VALUES // len(job.inputs))))
    x, y, weights = job.scaled(job.x[sample]), y[sample], job.weights[sample]  # rows have no order
    used = np.flatnonzero(varies & [item.hidden for item in job.inputs])
    scales = [_scale(x[:, place], job.inputs[place].indicator) for place in used]
    if not len(used):
        used, scales = np.zeros(1, np.intp), [0.0]
    encoding = Encoding(used, np.array(scales), np.empty(0, np.intp), np.empty((6, 0)), np.empty(0))

    numbers = [n for n in used.tolist() if job.inputs[n].binned and not _has_two_values(x[:, n])]
    if not numbers:
        return encoding
    room = min(ALL_BINS, ALL_BIN_VALUES // rows) // len(numbers)
    count = int(min(MAX_BINS, BINS_PER_ROOT * rows**0.5, room))
    places, corners = [], []
    for place in numbers if count > 1 else []:
        own = np.array([[*ends, *OPEN_END, 0, 1] for ends in quantile_bins(x[:, place], count)])
        if len(own):  # the outer bins go on for their own width, so that a curve keeps its slope
            own[0, -2], own[-1, -1] = -1, 2
        places += [place] * len(own)
        corners += list(own)
    encoding = encoding.with_bins(places, corners, x)

    if job.rows.single is None:  # a range of what never changes in a group would only name groups
        _, first, own = np.unique(job.rows.groups[sample], return_index=True, return_inverse=True)
        numbers = [n for n in numbers if (x[:, n] != x[first[own], n]).any()]
        if not numbers:
            return encoding

    # What is left after a smooth curve for each column shows where finer bins are wanted.
    z = np.asarray(encoding(x))
    y = y - np.average(y, 0, weights)
    left = y - ridge(z - np.average(z, 0, weights), y, weights / weights.mean())[1]
    calendars = [job.inputs[place].calendar for place in numbers]
    found = significant_ranges(x[:, numbers], calendars, left, weights / weights.mean())
    return encoding.with_bins(
        [numbers[n] for n, _ in found], [np.append(own, [0, 1]) for _, own in found], x
    )


def _scale(values: Array, is_indicator: bool) -> float:
    """An indicator stays as the job scaled it, so that a rare one is not magnified."""
    if is_indicator:
        return 1.0
    if _has_two_values(values):
        return 1 / max(1, INDICATOR_DEVIATION * float(np.ptp(values)))
    low, high = np.quantile(values, [0.25, 0.75])
    return 1 / max(float(high - low) / NORMAL_QUARTILES, 0.5)


def _has_two_values(values: Array) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())
