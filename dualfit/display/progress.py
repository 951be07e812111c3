"""Showing progress: a one-line bar, or a line for each epoch."""

import numbers
import shutil
import sys
import time
from collections.abc import Mapping
from typing import Any, Self

import numpy as np

from dualfit.graph.checks import refuse

Verbose = str | int

PATIENCE = 1.0  # seconds before verbose="auto" shows the bar
REFRESH = 0.1
BAR_WIDTH = 24


def check_verbose(value: Any) -> Verbose:
    """Check a `verbose` argument."""
    if not isinstance(value, str | numbers.Integral) or value not in ("auto", 0, 1, 2):
        raise refuse("verbose", "'auto', 0 (silent), 1 (a bar) or 2 (a line an epoch)", value)
    return value if isinstance(value, str) else int(value)


def printable(text: object) -> str:
    """Spell out control characters, so that a user's text cannot steer the terminal."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(text))


def format_logs(logs: Mapping[str, float]) -> str:
    """Put an epoch's results on one line. A metric with a value for each class shows their mean."""
    return " - ".join(f"{printable(name)}: {np.mean(value):.4g}" for name, value in logs.items())


class Bar:
    """A line redrawn with a carriage return, which terminals and notebooks both understand.

    Where output goes to a file or a pipe, `verbose=1` writes only the last state.
    """

    def __init__(self, verbose: Verbose) -> None:
        self.verbose = verbose
        self._started = time.monotonic()
        self._due = self._started + (PATIENCE if verbose == "auto" else 0)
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
        if self._latest and (self._drawn or self.verbose == 1):
            self._draw(finished=True)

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


def in_notebook() -> bool:
    """Whether printed text goes to a Jupyter cell."""
    return type(sys.stdout).__module__.startswith("ipykernel")


def _interactive() -> bool:
    return sys.stdout is not None and (in_notebook() or sys.stdout.isatty())
