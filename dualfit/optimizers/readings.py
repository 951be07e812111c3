"""An optimizer's numbers, with the methods that Keras programs call on its variables."""

from collections.abc import Callable
from typing import Any, Self


class Iterations(int):
    """A count that also has `numpy()`."""

    def numpy(self) -> int:
        """Return it as a plain number."""
        return int(self)


class LearningRate(float):
    """The rate as it was when it was read, which also has `numpy()` and `assign(rate)`."""

    assign: Callable[[Any], None]

    def __new__(cls, rate: float, assign: Callable[[Any], None]) -> Self:
        reading = super().__new__(cls, rate)
        reading.assign = assign
        return reading

    def __reduce__(self) -> tuple[Any, ...]:
        return float, (float(self),)

    def numpy(self) -> float:
        """Return it as a plain number."""
        return float(self)
