"""Showing progress: a one-line bar, and lines for epochs."""

import functools
import numbers
import shutil
import sys
import time
from collections.abc import Callable, Mapping
from typing import Any, Self

import numpy as np

from dualfit.graph.checks import refuse

Verbose = str | int

PATIENCE = 1.0  # seconds before the bar appears, unless it is all that verbose=1 has to show
REFRESH = 0.1
BAR_WIDTH = 24
EPOCHS_SHOWN = 12  # by verbose="auto"


def check_verbose(value: Any) -> Verbose:
    """Check a `verbose` argument."""
    if not isinstance(value, (int, str, numbers.Integral)) or value not in ("auto", 0, 1, 2):
        raise refuse(
            "verbose", "'auto', 0 (silent), 1 (a line an epoch, and a bar) or 2 (no bar)", value
        )
    return value if isinstance(value, str) else int(value)


def printable(text: object) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def format_logs(logs: Mapping[str, float]) -> str:
    """Put an epoch's results on one line. A metric with a value for each class shows their mean."""
    return " - ".join(f"{printable(name)}: {np.mean(value):.4g}" for name, value in logs.items())


class Bar:
    """A line redrawn with a carriage return, which terminals and notebooks both understand.

    Where output goes to a file or a pipe, `verbose=1` writes only the last state. A bar that
    does not `stay` leaves nothing behind.
    """

    def __init__(self, verbose: Verbose, stay: bool = True) -> None:
        self.verbose, self.stay = verbose, stay
        self._started = time.monotonic()
        self._due = self._started + (0 if verbose == 1 and stay else PATIENCE)
        self._latest: tuple[float, int, str, Mapping[str, float]] | None = None
        self._drawn = 0  # characters on the screen

    def __enter__(self) -> Self:
        return self

    def show(self, done: float, total: int, unit: str, logs: Mapping[str, float] = {}) -> None:
        """Note how far the work is, and redraw if it is time to."""
        self._latest = (done, total, unit, logs)
        if self.verbose in ("auto", 1) and time.monotonic() >= self._due and done < total:
            self._due = time.monotonic() + REFRESH
            if _interactive():
                self._draw(finished=False)

    def __exit__(self, *exception: object) -> None:
        if not self.stay:
            self.wipe()
        elif self._latest and (self._drawn or self.verbose == 1):
            self._draw(finished=True)

    def wipe(self) -> None:
        """Take the bar off the screen, to make way for a line."""
        if self._drawn:
            print("\r" + " " * self._drawn, end="\r", flush=True)
            self._drawn = 0

    def _draw(self, finished: bool) -> None:
        assert self._latest
        done, total, unit, logs = self._latest
        spent, filled = time.monotonic() - self._started, int(BAR_WIDTH * done / total)
        left = spent * (total - done) / max(done, 1e-9)
        clock = f"{spent:.1f}s" if finished else f"{left // 60:.0f}:{int(left % 60):02} left"
        line = f"{unit} {int(done):,}/{total:,} [{'=' * filled:{BAR_WIDTH}}] {clock}"
        line = f"{line} - {format_logs(logs)}" if logs else line
        if not finished and not in_notebook():  # a line that wraps cannot be redrawn
            line = line[: shutil.get_terminal_size().columns - 1]
        start = "\r" if self._drawn or not finished else ""
        print(start + line.ljust(self._drawn), end="\n" if finished else "", flush=True)
        self._drawn = len(line)


class EpochLines:
    """Prints a fit's epochs: all of them, or with "auto" on a screen, a dozen spread over it."""

    def __init__(self, verbose: Verbose, epochs: range) -> None:
        self.verbose, self.epochs = verbose, epochs
        self.label = ""  # starts each line, where several models train together
        self.bar: Bar | None = None
        self._next, self._shown = epochs.start, 0

    @property
    def are_wanted(self) -> bool:
        """Whether any will be printed. Several models together get them only with verbose=2."""
        return self.verbose == 2 if self.label else prints(self.verbose)

    def show(self, last: int, logs_of: Callable[[int], Mapping[str, float]]) -> None:
        """Print those that are due, up to an epoch."""
        if self.are_wanted:
            due = self._dozen if self.verbose == "auto" else range(self._next, last + 1)
            self._print([epoch for epoch in due if self._next <= epoch <= last], logs_of)

    def finish(self, last: int, logs_of: Callable[[int], Mapping[str, float]]) -> None:
        """Make up the dozen for a fit that has ended early."""
        if self.are_wanted and self._next <= last:
            since = range(max(self.epochs.start, self._next - 1), last + 1)
            chosen = _spread(since, max(2, EPOCHS_SHOWN - self._shown + 1))
            self._print([epoch for epoch in chosen if epoch >= self._next], logs_of)

    @functools.cached_property
    def _dozen(self) -> list[int]:
        return _spread(self.epochs, EPOCHS_SHOWN)

    def _print(self, epochs: list[int], logs_of: Callable[[int], Mapping[str, float]]) -> None:
        total = self.epochs.stop
        for epoch in epochs:
            if self.bar:
                self.bar.wipe()
            number = f"{epoch + 1:>{len(str(total))}}" if self.verbose == "auto" else epoch + 1
            print(f"{self.label}Epoch {number}/{total} - {format_logs(logs_of(epoch))}", flush=True)
            self._next, self._shown = epoch + 1, self._shown + 1


def _spread(epochs: range, count: int) -> list[int]:
    """Choose some evenly, with the first and the last among them."""
    return sorted({epochs[n * (len(epochs) - 1) // (count - 1)] for n in range(count)})


def prints(verbose: Verbose) -> bool:
    """Whether results are to be printed. With "auto" they are on a screen, but not in a log."""
    return _interactive() if verbose == "auto" else bool(verbose)


def in_notebook() -> bool:
    """Whether printed text goes to a Jupyter cell."""
    return type(sys.stdout).__module__.startswith("ipykernel")


def _interactive() -> bool:
    return sys.stdout is not None and (in_notebook() or sys.stdout.isatty())
