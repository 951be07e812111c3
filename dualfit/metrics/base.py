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
from dualfit.errors import DataError, SettingError, TracingError
from dualfit.graph import checks
from dualfit.graph.checks import Array, Shape, Text
from dualfit.graph.context import active_trace
from dualfit.graph.description import Description, snake_case
from dualfit.graph.shapes import OpenShape, known
from dualfit.graph.tensors import EagerTensor, Value
from dualfit.graph.tracing import is_users
from dualfit.graph.variables import Variable
from dualfit.losses import Loss, SparseCategoricalCrossentropy


class Scored(NamedTuple):
    """What a metric knows of the output that it scores."""

    loss: Loss | None
    head: str | None  # the final sigmoid or softmax, if backends give the logits behind it
    shape: OpenShape  # of a row of the output; only a converter sees None in it, for any length
    target_shape: OpenShape
    is_masked: bool = False  # if so backends give the mask after the values of the last axis

    @property
    def width(self) -> int:
        """The length of the output's last axis."""
        return (self.shape[-1] or 1) if self.shape else 1

    @property
    def has_labels(self) -> bool:
        """Whether there is one target for all the values along the output's last axis."""
        targets, outputs = (math.prod(known(own)) for own in (self.target_shape, self.shape))
        return self.width > 1 and targets * self.width == outputs

    @property
    def logits(self) -> bool:
        """Whether the model's own outputs are logits."""
        return bool(self.loss and self.loss.settings.get("from_logits") and not self.head)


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
    weights: Array | None = None  # (sets, rows, 1), if rows do not all count alike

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

    def total(self, values: Array) -> Array:
        """Add up (sets, rows, width) values over the rows, each times its weight."""
        weighted = values if self.weights is None else values * self.weights
        totals: Array = weighted.sum(1, np.float64)
        return totals

    def mean_totals(self, values: Array) -> Array:
        """Return each set's sum and count, for one value or several in each row."""
        values = values.reshape(*self.raw.shape[:2], -1)
        rows = (
            np.full(len(values), values.shape[1])
            if self.weights is None
            else self.weights.sum((1, 2))
        )
        return np.stack([self.total(values).sum(-1), rows * values.shape[2]], -1)


def sigmoid(logits: Array) -> Array:
    """Turn logits into probabilities."""
    with np.errstate(over="ignore"):
        probabilities: Array = 1 / (1 + np.exp(-logits))
    return probabilities


def ratio(top: Array, bottom: Array) -> Array:
    """Divide, taking 0 where there is nothing to divide by."""
    quotient: Array = np.divide(top, bottom, out=np.zeros(np.shape(top)), where=bottom != 0)
    return quotient


def spread_weights(sample_weight: Value, shape: Shape) -> Array:
    """Return a weight for each place in a shape, from one for each place along its first axes."""
    weights = checks.finite_array("sample_weight", sample_weight)
    weights = weights[..., 0] if weights.shape[len(shape) :] == (1,) else weights
    if weights.shape != shape[: weights.ndim]:
        raise DataError(f"sample_weight has shape {weights.shape}, but must lead shape {shape}.")
    return np.broadcast_to(
        weights.reshape(weights.shape + (1,) * (len(shape) - weights.ndim)), shape
    )


class Metric(Description, abstract=True):
    """A number reported beside the loss. As in Keras, it ignores sample and class weights.

    Masked steps do not count, unless your own code reduces them away. By hand, call
    `update_state` on each batch, and then `result`.

    For your own, give `compile` a function of targets and outputs, whose values are averaged. Or
    extend this: make its state with `add_weight` in `__init__`, and write
    `update_state(self, y_true, y_pred, sample_weight=None)` and `result(self)` with `dualfit.ops`.
    """

    name: Text | None = None

    _extensible = True
    better: ClassVar[str | None] = "max"  # or "min"; None if that is not known

    def __post_init__(self) -> None:
        self._variables: list[Variable] = []
        self._totals: Any = None  # of what it was given by hand
        self._origin: Array | None = None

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
        """Count a batch."""
        self._check_by_hand("update_state")
        y, outputs = np.asarray(y_true, float), np.asarray(y_pred, float)
        sample = self._sample_of(np.atleast_1d(y), np.atleast_1d(outputs))
        if sample_weight is not None:
            sample.weights = spread_weights(
                sample_weight, (len(y), *known(sample.scored.shape)[:-1])
            )
            sample.weights = sample.weights.reshape(1, -1, 1)
        self._totals = self.accumulate(self._totals, sample)

    def _sample_of(self, y: Array, outputs: Array) -> Sample:
        scored = Scored(None, None, outputs.shape[1:], y.shape[1:])
        if len(y) != len(outputs):
            raise DataError(f"y_true has {len(y)} rows but y_pred has {len(outputs)}.")
        self.check(scored, binary=True)
        raw = outputs.reshape(1, -1, scored.width)
        y = y.reshape(1, raw.shape[1], -1)
        self._origin = y[0, 0] if self._origin is None else self._origin
        return Sample(y, raw, scored, self._origin, len(outputs))

    def result(self) -> Value:
        """Return the value of the metric, over all that it has counted."""
        self._check_by_hand("result")
        value = 0.0 if self._totals is None else self.from_totals(self._totals)[0]
        return np.array(value).view(EagerTensor)

    def reset_state(self) -> None:
        """Set the state to zero, as at the start of each epoch."""
        for variable in self.variables:
            variable.assign(ops.zeros(variable.shape))
        self._totals = self._origin = None

    def __call__(self, *args: Value, **kwargs: Value) -> Value:
        """Count a batch, and return the result so far."""
        self.update_state(*args, **kwargs)
        return self.result()

    def _check_by_hand(self, method: str) -> None:
        if is_users(self):
            raise SettingError(f"{type(self).__name__} needs a method {method}.")
        if active_trace():
            raise TracingError(
                f"{type(self).__name__} counts only arrays", "Keep the state with add_weight."
            )

    # How the core computes one.

    def check(self, scored: Scored, binary: bool) -> None:
        """Refuse targets that the metric makes no sense of. `binary`: all are 0 or 1."""
        alike = math.prod(known(scored.target_shape)) == math.prod(known(scored.shape))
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
