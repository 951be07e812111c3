"""How far apart some runs are at each step, and the first step at which they part."""

import numpy as np

from dualfit.graph.checks import Array
from dualfit.layers import Layer

TOLERANCE = {"float64": 1e-10, "float32": 1e-5}


class Gaps:
    """Takes runs' steps in order, a stretch at a time, and keeps only two numbers for each.

    A loss gap is the spread of the step's losses over the largest loss so far, or over `floor`,
    the loss of an all-zero output, if that is larger. A weight gap is the largest spread of any
    weight over the largest weight so far. (Plain relative gaps mean nothing near zero.)
    """

    def __init__(self, model: Layer, floor: float, tolerance: float | None = None) -> None:
        self.model, self.dtype = model, model.dtype
        self.tolerance = tolerance or TOLERANCE[self.dtype]
        self.loss: list[float] = []
        self.weight: list[float] = []
        self.first_divergence: int | None = None  # a step, counted from 1
        self.layer: str | None = None  # whose weights differed most at that step, if any did
        self.place = "the loss"
        self._scales = np.array([floor, 0.0])

    def add(self, losses: Array, weights: Array) -> None:
        """Take losses of (runs, steps), and the weights after them, (runs, steps, size)."""
        with np.errstate(all="ignore"):
            apart = np.ptp(weights, 0)
            spreads = np.stack([np.ptp(losses, 0), apart.max(1)], 1)
            sizes = np.stack([np.abs(losses).max(0), np.abs(weights).max((0, 2))], 1)
            scales = np.fmax.accumulate(np.vstack([self._scales, sizes]))[1:]
            gaps = np.nan_to_num(
                np.where(spreads == 0, 0, spreads / scales), nan=np.inf, posinf=np.inf
            )
        self._scales = scales[-1]
        parted = np.flatnonzero(gaps.max(1) > self.tolerance)
        if self.first_divergence is None and len(parted):
            step = parted[0]
            self.first_divergence = len(self.loss) + int(step) + 1
            if gaps[step, 1] > self.tolerance:
                self.layer, weight = self._owner(int(apart[step].argmax()))
                self.place = f"the {weight} of layer {self.layer!r}"
        self.loss += gaps[:, 0].tolist()
        self.weight += gaps[:, 1].tolist()

    def _owner(self, position: int) -> tuple[str | None, str]:
        weights = [weight for weight in self.model.weights if not weight.is_statistic]
        ends = np.cumsum([weight.size for weight in weights])
        weight = weights[np.searchsorted(ends, position, "right")]
        layers = (x for x in self.model.all_layers() if any(w is weight for w in x.own_weights))
        return next(layers).name, weight.name

    @property
    def grew(self) -> bool:
        """Whether the runs parted by rounding that grew, rather than by a sudden difference."""
        if self.first_divergence is None:
            return False
        worst = np.maximum.accumulate(np.maximum(self.loss, self.weight))[: self.first_divergence]
        rounding = np.finfo(self.dtype).eps
        steady = len(worst) > 3 and (worst[1:] < 100 * np.maximum(worst[:-1], 10 * rounding)).all()
        return bool(steady and worst[0] < 10 * rounding)

    def verdict(self) -> str:
        """Say in a sentence or two what the gaps show."""
        step = self.first_divergence
        if step is None:
            return f"The runs agree to {self.tolerance:g} at every one of {len(self.loss):,} steps."
        if step > len(self.loss):
            return f"The runs part at step {step:,}, which only some of them take."
        gap = max(self.loss[step - 1], self.weight[step - 1])
        found = f"The runs part at step {step:,}, by {gap:.1e} in {self.place}."
        if self.grew:
            return (
                f"{found} The gap began as rounding and grew step by step, as it does in an "
                "unstable run in any framework. Compare fewer steps, or lower the learning rate."
            )
        kink = " (In float32 it can also be a relu that rounded to the other side of 0.)"
        caveat = kink if self.dtype == "float32" and step > 1 else ""
        return f"{found} The gap appears at once, so they compute different things.{caveat}"
