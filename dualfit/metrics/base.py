"""What all metrics share. The core computes them, once for every backend.

Each metric reduces rows to totals that carry on across windows, then totals to a value. Arrays have
a leading axis of sets, which are epochs or members, so that many are scored in one pass.
"""

import dataclasses
import functools
import math
from typing import Any, ClassVar, NamedTuple

import numpy as np

from dualfit import initializers, ops
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Shape, Text
from dualfit.graph.description import Description, snake_case
from dualfit.graph.tensors import Value
from dualfit.graph.variables import Variable
from dualfit.losses import Loss, SparseCategoricalCrossentropy


class Scored(NamedTuple):
    """What a metric knows of the output that it scores."""

    loss: Loss | None
    head: str | None  # the final sigmoid or softmax, if backends give the logits behind it
    shape: Shape  # of a row of the output
    target_shape: Shape

    @property
    def width(self) -> int:
        """The length of the output's last axis."""
        return self.shape[-1] if self.shape else 1

    @property
    def has_labels(self) -> bool:
        """Whether there is one target for all the values along the output's last axis."""
        return self.width > 1 and math.prod(self.target_shape) * self.width == math.prod(self.shape)

    @property
    def logits(self) -> bool:
        """Whether the model's own outputs are logits."""
        return bool(self.loss and self.loss.settings.get("from_logits"))


@dataclasses.dataclass
class Sample:
    """Targets and a backend's outputs for them, in the order of their batches.

    Both are (sets, rows, width), where the rows take in any axes between. `y` may have one set.
    """

    y: Array
    raw: Array
    scored: Scored
    origin: Array  # a typical target, from which squares are measured to keep their digits
    batch: int

    @functools.cached_property
    def outputs(self) -> Array:
        """What `predict` would give."""
        if self.scored.head == "softmax":
            powers = np.exp(self.raw - self.raw.max(-1, keepdims=True))
            shares: Array = powers / powers.sum(-1, keepdims=True)
            return shares
        return sigmoid(self.raw) if self.scored.head else self.raw

    @functools.cached_property
    def errors(self) -> Array:
        """Outputs less targets, in float64."""
        errors: Array = np.subtract(self.outputs, self.y, dtype=np.float64)
        return errors

    def positive(self, threshold: float | None) -> Array:
        """Return which outputs mean yes. The default threshold is a probability of one half."""
        usual = 0.0 if self.scored.logits else 0.5
        return self.outputs > (usual if threshold is None else threshold)


def sigmoid(logits: Array) -> Array:
    """Turn logits into probabilities."""
    with np.errstate(over="ignore"):
        probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities


def mean_totals(values: Array) -> Array:
    """Return each set's sum and count."""
    flat = values.reshape(len(values), -1)
    return np.stack([flat.sum(-1, np.float64), np.full(len(flat), flat.shape[1])], -1)


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, taking 0 where there is nothing to divide by."""
    quotient: Array = np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)
    return quotient


class Metric(Description, abstract=True):
    """A number reported beside the loss. As in Keras, it ignores sample and class weights.

    For your own, give `compile` a function of targets and outputs, whose values are averaged. Or
    extend this: make its state with `add_weight` in `__init__`, and write
    `update_state(self, y_true, y_pred, sample_weight=None)` and `result(self)` with `dualfit.ops`.
    """

    name: Text | None = None

    _extensible = True
    better: ClassVar[str | None] = "max"  # or "min"; None if that is not known

    def __post_init__(self) -> None:
        self._variables: list[Variable] = []

    @property
    def label(self) -> str:
        """The name under which it is reported."""
        return self.name or snake_case(type(self).__name__)

    # For users' own metrics.

    @checks.strict
    def add_weight(
        self, shape: Any = (), initializer: Any = None, dtype: Any = None, name: str | None = None
    ) -> Variable:
        """Make a part of the metric's state. Whatever its `dtype`, it is held in float64."""
        variable = Variable(initializers.get(initializer or "zeros"), shape, None, False, name=name)
        variable.settle("float64")
        self.variables.append(variable)
        return variable

    @checks.strict
    def add_variable(
        self, shape: Any, initializer: Any, dtype: Any = None, *, name: str | None = None
    ) -> Variable:
        """The same as `add_weight`."""
        return self.add_weight(shape, initializer, dtype, name)

    @property
    def variables(self) -> list[Variable]:
        """The state that `add_weight` made."""
        if "_variables" not in vars(self):
            raise SettingError(f"{type(self).__name__}'s __init__ must call super().__init__().")
        return self._variables

    def update_state(self, y_true: Value, y_pred: Value, sample_weight: Value = None) -> None:
        """Count a batch, by assigning to the state."""
        raise self._not_by_hand("update_state")

    def result(self) -> Value:
        """Return the value of the metric from its state."""
        raise self._not_by_hand("result")

    def reset_state(self) -> None:
        """Set the state to zero, as at the start of each epoch."""
        for variable in self.variables:
            variable.assign(ops.zeros(variable.shape))

    def _not_by_hand(self, method: str) -> SettingError:
        if self._ordinary:
            return SettingError(f"{type(self).__name__} needs a method {method}.")
        return SettingError(f"{type(self).__name__} works only in compile; use model.evaluate.")

    # How the core computes one.

    def check(self, scored: Scored, binary: bool) -> None:
        """Refuse targets that the metric makes no sense of. `binary`: all are 0 or 1."""
        alike = math.prod(scored.target_shape) == math.prod(scored.shape)
        labels = isinstance(scored.loss, SparseCategoricalCrossentropy)
        if labels or not (alike or scored.has_labels):
            raise SettingError(
                f"The metric {self.label!r} needs a target for each output, but these are class "
                "labels or of another shape. Use 'accuracy', or one-hot targets from "
                "utils.to_categorical."
            )

    def needs_batches(self, scored: Scored) -> bool:
        """Whether its value depends on how rows are cut into batches."""
        return False

    def accumulate(self, totals: Any, sample: Sample) -> Any:
        """Carry totals on over some more rows. They are None at first."""
        return self.totals(sample) if totals is None else totals + self.totals(sample)

    def totals(self, sample: Sample) -> Array:
        """Reduce rows to totals."""
        raise NotImplementedError

    def from_totals(self, totals: Any) -> Array:
        """Turn totals into a value for each set."""
        return ratio(totals[:, 0], totals[:, 1])
