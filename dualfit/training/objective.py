"""What `compile` chose: a loss, a weight and some metrics for each of a model's outputs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from dualfit import losses, metrics
from dualfit.data.structure import Ends
from dualfit.errors import SettingError
from dualfit.graph import checks
from dualfit.graph.description import is_built_in
from dualfit.graph.tracing import is_users
from dualfit.graph.trees import Tree
from dualfit.losses import Loss
from dualfit.metrics import Metric
from dualfit.metrics.custom import StatefulMetric


class Head(NamedTuple):
    """An output that takes targets, for a loss or for metrics."""

    output: int  # which of the model's
    loss: Loss | None
    loss_weight: float
    loss_name: str | None  # under which its loss is logged, if there are several
    metrics: dict[str, Metric]  # by the name that each is logged under

    @property
    def has_own_code(self) -> bool:
        """Whether its loss or any of its metrics is the user's."""
        return not all(is_built_in(part) for part in (self.loss, *self.metrics.values()) if part)


@dataclass(frozen=True)
class Objective:
    """The arguments of `compile`, checked. Each is one for all outputs, a list, or a dict."""

    loss: Tree = None
    loss_weights: Tree = None
    metrics: Tree = ()

    @classmethod
    def of(cls, loss: Any, loss_weights: Any, given_metrics: Any) -> "Objective":
        """Check the arguments, as far as that can be done without knowing the outputs."""
        if isinstance(loss, list | tuple) and len(loss) == 1:
            (loss,) = loss
        if not isinstance(given_metrics, list | tuple | Mapping | None):
            raise checks.refuse("metrics", "a list, such as ['mae']", given_metrics)
        return cls(
            _each(_loss, loss), _each(_weight, loss_weights), _each(_metric, given_metrics or [])
        )

    def heads(self, outputs: Ends) -> list[Head]:
        """Match the losses and the metrics to a model's outputs, and name them as Keras does."""
        each_loss = _spread("loss", self.loss, outputs)
        weights = self._weights(outputs, each_loss)
        several = sum(loss is not None for loss in each_loss) > 1
        named = len(outputs.names) > 1 and outputs.are_named
        taken = {"loss"}
        heads = []
        for place, (loss, own) in enumerate(zip(each_loss, self._metrics(outputs), strict=True)):
            name, prefix = None, f"{outputs.names[place]}_" if named else ""
            if loss and several:
                name = _unique(prefix[:-1] or loss.label, "_loss", taken)
            if len({metric.label for metric in own}) < len(own):
                twice = max((metric.label for metric in own), key=[m.label for m in own].count)
                raise SettingError(f"Two metrics are named {twice!r}; give one a name=.")
            logged = {_unique(prefix + metric.label, "", taken): metric for metric in own}
            if loss or logged:
                heads.append(Head(place, loss, weights[place], name, logged))
        return heads

    def _weights(self, outputs: Ends, each_loss: list[Loss | None]) -> list[float]:
        given = self.loss_weights
        if isinstance(given, list) and len(given) == 1 == len(each_loss):
            (given,) = given
        return [1.0 if each is None else each for each in _spread("loss_weights", given, outputs)]

    def _metrics(self, outputs: Ends) -> list[list[Metric]]:
        given = self.metrics
        if len(outputs.names) == 1 and not isinstance(given, dict):
            return [_flat(given)]
        if not given:
            return [[] for _ in outputs.names]
        return [_flat(own) for own in outputs.arrange("metrics", given, True, SettingError)]

    def log_names(self, outputs: Ends, heads: list[Head]) -> list[str]:
        """List what is logged, in the order of Keras's `evaluate`."""
        ordered = heads
        if isinstance(self.loss, dict) and isinstance(outputs.tree, dict):
            keys = [*self.loss, *outputs.names]
            ordered = sorted(heads, key=lambda head: keys.index(outputs.names[head.output]))
        each_loss = [head.loss_name for head in ordered if head.loss_name]
        scores = [name for head in heads for name in head.metrics]
        prefixed = len(outputs.names) > 1 and outputs.are_named  # Keras sorts those
        return ["loss", *each_loss, *(sorted(scores) if prefixed else scores)]


def _is_config(value: Any) -> bool:
    return isinstance(value, Mapping) and value.keys() == {"class_name", "config"}


def _each(check: Any, given: Any) -> Tree:
    """Check each entry of a list or a dict. Any of them may be None."""
    if isinstance(given, Mapping) and not _is_config(given):
        return {checks.text("An output's name", k): _each(check, v) for k, v in given.items()}
    if isinstance(given, list | tuple):
        return [_each(check, value) for value in given]
    return None if given is None else check(given)


def _loss(value: Any) -> Loss:
    loss = losses.get(value)
    if loss.settings.get("reduction") == "none":
        raise SettingError("A loss with reduction='none' gives no one number to train on; drop it.")
    return loss


def _weight(value: Any) -> float:
    return checks.real("Each of loss_weights", value)


def _metric(value: Any) -> Metric:
    metric = metrics.get(value)
    return StatefulMetric.around(metric) if is_users(metric) else metric


def _spread(label: str, given: Tree, outputs: Ends) -> list[Any]:
    if not isinstance(given, list | dict):
        return [given] * len(outputs.names)
    each = outputs.arrange(label, given, True, SettingError)
    if any(isinstance(own, list | dict) for own in each):
        count = len(outputs.names)
        raise SettingError(f"{label} must have one entry for each of the model's {count} outputs.")
    return each


def _flat(given: Tree) -> list[Metric]:
    if isinstance(given, list | dict):
        parts: Iterable[Tree] = given.values() if isinstance(given, dict) else given
        return [metric for part in parts for metric in _flat(part)]
    return [] if given is None else [given]


def _unique(stem: str, ending: str, taken: set[str]) -> str:
    numbered = (f"{stem}{f'_{n}' if n else ''}{ending}" for n in range(len(taken) + 1))
    name = next(name for name in numbered if name not in taken)
    taken.add(name)
    return name
