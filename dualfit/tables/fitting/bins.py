"""Where to cut a standardised column: at its quantiles, and around ranges where the target jumps.

Quantile bins let a network bend. They are too coarse for a sharp threshold, or for a holiday among
the days of the year, so a range that stands out gets a bin of its own.
"""

import heapq
import itertools
from collections.abc import Sequence

import numpy as np

from dualfit.graph.checks import Array
from dualfit.tables.fitting.effects import sums_by_code

OPEN_END = (1e30, 2e30)  # the last corners of a bin that never falls
SAME = 1e-7  # values nearer than this many deviations are one
MAX_RANGES = 48
MIN_SCORE = 14  # a chi-square that the best of a column's ranges seldom reaches by chance
ONE_SIDED = 1.25  # a threshold is one of fewer candidates, so the same score means more
MIN_ROWS = 5  # within a range, and outside it
FINE_BINS, CALENDAR_BINS, ROWS_A_BIN = 64, 366, 8


def quantile_bins(values: Array, count: int) -> list[tuple[float, float]]:
    """Return the ends of up to `count` bins, which hold about as many rows each."""
    return list(itertools.pairwise(_edges(values, count)[0].tolist()))


def _edges(values: Array, count: int) -> tuple[Array, Array]:
    """Return some distinct values from the least to the greatest, and the next value after each."""
    ordered = np.sort(values)
    starts = np.flatnonzero(np.diff(ordered, prepend=-np.inf) > SAME)
    chosen = np.arange(len(starts))
    if len(starts) > count + 1:
        rows = np.linspace(0, len(values) - 1, count + 1)
        chosen = np.unique(np.searchsorted(starts, rows, "right") - 1)
    return ordered[starts[chosen]], ordered[starts[np.minimum(chosen + 1, len(starts) - 1)]]


def significant_ranges(
    x: Array, calendars: Sequence[bool], residuals: Array, weights: Array
) -> list[tuple[int, Array]]:
    """Return the column and the corners of each range that explains residuals, the best first."""
    residuals = residuals - np.average(residuals, 0, weights)
    columns = [_Candidates(*pair, weights) for pair in zip(x.T, calendars, strict=True)]
    queue = [(-own.best(residuals)[0], number) for number, own in enumerate(columns)]
    heapq.heapify(queue)
    found: list[tuple[int, Array]] = []
    while len(found) < MAX_RANGES and -queue[0][0] >= MIN_SCORE:
        earlier, number = queue[0]
        score, start, stop = columns[number].best(residuals)
        heapq.heapreplace(queue, (-score, number))
        if score < -earlier:  # another range has explained some of it since
            continue
        codes = columns[number].codes
        inside = (codes >= start) & (codes < stop)
        centred = inside - np.average(inside, 0, weights)
        slopes = (weights * centred) @ residuals / (weights @ centred**2)
        residuals = residuals - np.outer(centred, slopes)
        found.append((number, columns[number].corners(start, stop)))
    return found


class _Candidates:
    """One column in fine bins. A range is a run of those."""

    def __init__(self, values: Array, is_calendar: bool, weights: Array) -> None:
        count = CALENDAR_BINS if is_calendar else min(FINE_BINS, 1 + len(values) // ROWS_A_BIN)
        self.edges, self.following = _edges(values, count)
        self.codes = np.searchsorted((self.edges + self.following)[:-1] / 2, values)
        self.is_calendar, self.weights = is_calendar, weights

    def best(self, residuals: Array) -> tuple[float, int, int]:
        """Return the highest score, and the start and the stop of its run."""
        weighted = residuals * self.weights[:, None]
        rows = self._running(self.weights[:, None])[:, 0]
        squares = self._running((weighted * residuals).sum(1, keepdims=True))[:, 0]
        sums, total = self._running(weighted), rows[-1]
        # Each of these is by start and stop.
        inside, own_squares = rows - rows[:, None], squares - squares[:, None]
        lengths = np.square(sums).sum(1)
        pulls = lengths + lengths[:, None] - 2 * sums @ sums.T
        allowed = (inside >= MIN_ROWS) & (inside <= total - MIN_ROWS)
        allowed[0] = False  # the rest of the column says the same
        if not allowed.any() or not squares[-1]:
            return 0.0, 0, 0
        inside = np.where(allowed, inside, total / 2)
        outside, noise = total - inside, squares[-1] / total
        if not self.is_calendar:  # as in Welch's test; or a few outliers would pass for a range
            within = (own_squares - pulls / inside) / (inside - 1)
            without = (squares[-1] - own_squares - pulls / outside) / (outside - 1)
            noise = np.maximum(noise, (within * outside + without * inside) / total)
        scores = allowed * pulls * total / (inside * outside * noise)
        scores[:, -1] *= ONE_SIDED
        start, stop = np.unravel_index(scores.argmax(), scores.shape)
        return float(scores[start, stop]), int(start), int(stop)

    def corners(self, start: int, stop: int) -> Array:
        """Return those of a run. It rises and falls between neighbouring values."""
        rise = self.edges[start - 1], self.following[start - 1]
        is_open = stop == len(self.edges)
        fall = OPEN_END if is_open else (self.edges[stop - 1], self.following[stop - 1])
        return np.array([*rise, *fall])

    def _running(self, values: Array) -> Array:
        """Return the sums of the rows before each bin, and last of them all."""
        return sums_by_code(self.codes + 1, values, len(self.edges) + 1).cumsum(0)
