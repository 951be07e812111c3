"""Timing contenders in turn, and printing what came of it."""

import statistics
import time
from collections.abc import Callable, Sequence

ROUNDS = 5
PATIENCE = 4.0  # seconds; a contender that has had this long gets no further rounds


def race(contenders: dict[str, Callable[[], object]], rounds: int = ROUNDS) -> dict[str, float]:
    """Return each contender's median seconds, from interleaved rounds after one to warm up."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for run in contenders.values():
        run()
    for _ in range(rounds):
        for name, run in contenders.items():
            if sum(times[name]) < PATIENCE:
                time.sleep(0.15)  # or the last contender's threads would still be spinning
                started = time.perf_counter()
                run()
                times[name].append(time.perf_counter() - started)
    return {name: statistics.median(values) for name, values in times.items()}


def repeat(run: Callable[[], object], times: int) -> Callable[[], None]:
    """Return a function that calls another many times."""

    def repeated() -> None:
        for _ in range(times):
            run()

    return repeated


def figure(value: float | None) -> str:
    """Format a measurement to about three digits."""
    return "-" if value is None else f"{value:,.0f}" if value >= 100 else f"{value:.3g}"


def versus(ours: float | None, theirs: float) -> str:
    """Format our time, with how many times faster it is."""
    if ours is None:
        return "-"
    ratio = theirs / ours
    digits = 2 if ratio < 0.05 else 1 if ratio < 100 else 0
    return f"{figure(ours)} (**{ratio:,.{digits}f}x**)"


def heading(title: str, columns: Sequence[str]) -> None:
    """Start a Markdown table."""
    print(f"\n{title}\n")
    row(columns)
    row(["---", *["--:"] * (len(columns) - 1)])


def row(cells: Sequence[str]) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)
