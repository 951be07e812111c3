"""Letting a fit that blows up end quietly."""

from collections.abc import Iterable

from dualfit.callbacks.base import Callback
from dualfit.graph import checks


class TerminateOnNaN(Callback):
    """End a fit that blows up with a warning, in place of `DivergenceError`.

    The history keeps the epochs that went wrong, to be plotted, and `history.error` says why. The
    model goes back to its last good weights. With `raise_error`, it is an error after all.
    """

    @checks.strict
    def __init__(self, raise_error: bool = False) -> None:
        self.raise_error = checks.flag("raise_error", raise_error)


def tolerates_divergence(callbacks: Iterable[Callback]) -> bool:
    """Whether a blow-up is to be shown, and not raised."""
    return any(isinstance(each, TerminateOnNaN) and not each.raise_error for each in callbacks)
