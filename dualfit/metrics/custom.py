"""Users' own metrics, which are traced and then computed with NumPy."""

from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Self

import numpy as np

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.analysis import check_lined_up, mixes_rows
from dualfit.graph.checks import Array
from dualfit.graph.context import Trace, active_trace
from dualfit.graph.evaluation import evaluate
from dualfit.graph.graphs import Graph
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.tracing import call_users, trace_graph
from dualfit.graph.trees import leaves
from dualfit.losses import Loss
from dualfit.losses.base import function_name
from dualfit.metrics.base import Metric, Sample, Scored


class TracedMetric(Metric, ordinary=True):
    """A metric that is known by its graphs."""

    better: ClassVar[str | None] = None

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self._graphs: dict[object, Graph] = {}

    def __repr__(self) -> str:
        return self.label

    def graph(self, scored: Scored) -> Graph:
        """Return its graph for an output, from `(args, {})`."""
        key = (scored.target_shape, scored.shape)
        if key not in self._graphs:
            graph = self._trace(*(Tensor((ROWS, *shape), "float64") for shape in key))
            check_lined_up(f"The metric {self.label!r}", graph.inputs[0][-2], graph.outputs)
            self._graphs[key] = graph
        return self._graphs[key]

    def forget_traces(self) -> None:
        """Have its code traced again, as that may have changed."""
        self._graphs = {}

    def _trace(self, y_true: Tensor, y_pred: Tensor) -> Graph:
        raise NotImplementedError

    def _traced(self, function: Callable[..., Any], *args: Any) -> Graph:
        graph = trace_graph(lambda given: function(*given[0]), (args, {}), Trace("float64", _never))
        if graph.variables:
            raise SettingError(
                f"The metric {self.label!r} reads the weight {graph.variables[0].name!r}. A metric "
                "sees only targets and outputs; log a weight from a callback."
            )
        return graph

    def check(self, scored: Scored, binary: bool) -> None:
        self.graph(scored)

    def needs_batches(self, scored: Scored) -> bool:
        return True


def _never(layer: object, training: bool) -> bool:
    return False


def _sets(sample: Sample) -> Iterator[tuple[Array, Array]]:
    """Yield each set's targets and outputs, in their own shapes."""
    scored = sample.scored
    y = np.broadcast_to(sample.y, (len(sample.raw), *sample.y.shape[1:]))
    for targets, outputs in zip(y, sample.outputs, strict=True):
        yield (
            targets.reshape(-1, *scored.target_shape).astype(np.float64),
            outputs.reshape(-1, *scored.shape).astype(np.float64),
        )


def _batches(y: Array, outputs: Array, size: int) -> Iterator[tuple[Array, Array]]:
    for start in range(0, len(y), size):
        yield y[start : start + size], outputs[start : start + size]


class MeanMetricWrapper(TracedMetric):
    """A function of targets and outputs, as a metric: the mean of what it gives.

    As in Keras, a function that gives one number for a batch is averaged over the batches.
    """

    def __init__(self, fn: Callable[..., Value], name: str | None = None, **kwargs: Any) -> None:
        super().__init__(name or (fn.label if isinstance(fn, Loss) else function_name(fn)))
        self.fn, self.keywords = fn, kwargs
        if isinstance(fn, Loss) or getattr(fn, "__module__", "").startswith("dualfit.losses."):
            self.better = "min"  # type: ignore[misc]

    def _trace(self, y_true: Tensor, y_pred: Tensor) -> Graph:
        def values(*given: Tensor) -> Value:
            found = call_users(self.fn, self.fn, *given, **self.keywords)
            if len(leaves(found)) != 1 or found is None:
                raise SettingError(f"The metric {self.label!r} must return one tensor.")
            return ops.cast(found, "float32")

        return self._traced(values, y_true, y_pred)

    def needs_batches(self, scored: Scored) -> bool:
        graph = self.graph(scored)
        return mixes_rows(graph.nodes) or getattr(graph.outputs, "dims", ())[:1] != (ROWS,)

    def totals(self, sample: Sample) -> Array:
        graph, totals = self.graph(sample.scored), []
        size = sample.batch if self.needs_batches(sample.scored) else sample.raw.size
        for number, (y, outputs) in enumerate(_sets(sample)):
            found = [evaluate(graph, (batch, {})) for batch in _batches(y, outputs, size)]
            by_row = getattr(graph.outputs, "dims", ())[:1] == (ROWS,)
            values = np.concatenate(found, axis=0 if by_row else None)
            weights = np.ones(len(values))
            if sample.weights is not None and by_row:
                weights = sample.weights[number].reshape(outputs.shape[:-1] or -1)
                weights = weights.max(tuple(range(values.ndim, weights.ndim)))
            means = values.mean(tuple(range(weights.ndim, values.ndim)))
            totals.append(((means * weights).sum(), weights.sum()))
        return np.array(totals)


class StatefulMetric(TracedMetric):
    """A metric that has a state, as two functions: `update(state, y_true, y_pred)` and
    `finish(state)`.
    """

    def __init__(
        self,
        name: str,
        start: list[Array],
        update: Callable[..., list[Value]],
        finish: Callable[..., Value],
    ) -> None:
        super().__init__(name)
        self.start, self.update, self.finish = start, update, finish
        self.fn = getattr(update, "metric", None)  # the user's object, whose attributes are watched
        self.forget_traces()
        if getattr(self.final_graph.outputs, "size", None) == 1:
            return
        if not isinstance(self.final_graph.outputs, Tensor) or set(
            self.final_graph.outputs.dims
        ) - {1}:
            raise SettingError(
                f"The result of the metric {name!r} must be one number, computed from its weights."
            )

    @classmethod
    def around(cls, metric: Metric) -> Self:
        """Return the two functions that a user's subclass of Metric comes to."""
        return cls(metric.label, _start(metric), _Update(metric), _Finish(metric))

    def forget_traces(self) -> None:
        super().forget_traces()
        self.final_graph = self._traced(self.finish, self._state())

    def _state(self) -> list[Tensor]:
        return [Tensor(values.shape, "float64") for values in self.start]

    def _trace(self, y_true: Tensor, y_pred: Tensor) -> Graph:
        return self._traced(self.update, self._state(), y_true, y_pred)

    def accumulate(self, totals: Any, sample: Sample) -> Any:
        graph, states = self.graph(sample.scored), []
        for number, (y, outputs) in enumerate(_sets(sample)):
            state = self.start if totals is None else totals[number]
            for batch in _batches(y, outputs, sample.batch):
                state = evaluate(graph, ((state, *batch), {}))
            states.append(state)
        return states

    def from_totals(self, totals: Any) -> Array:
        values = [evaluate(self.final_graph, ((state,), {})) for state in totals]
        return np.array(values, np.float64).reshape(len(totals))


def _start(metric: Metric) -> list[Array]:
    metric.reset_state()
    return [variable.numpy() for variable in metric.variables]


class _WithState:
    """Calls a user's method with symbolic tensors in place of the metric's variables."""

    def __init__(self, metric: Metric) -> None:
        self.metric = metric

    def _call(self, method: Callable[..., Any], state: list[Tensor], *args: Any) -> Any:
        trace, variables = active_trace(), self.metric.variables
        assert trace
        trace.updates.update(zip(variables, state, strict=True))
        result = call_users(self.metric, method, *args)
        result = None if result is None else ops.convert_to_tensor(result)
        return result, [trace.updates.pop(variable) for variable in variables]


class _Update(_WithState):
    def __call__(self, state: list[Tensor], y_true: Tensor, y_pred: Tensor) -> Any:
        before = dict(vars(self.metric))
        _, state = self._call(self.metric.update_state, state, y_true, y_pred)
        for name, value in vars(self.metric).items():
            if before.get(name) is not value:
                raise SettingError(
                    f"update_state of {self.metric.label!r} sets self.{name}, but it is traced "
                    "once, not run for each batch. Make that with add_weight, and assign to it."
                )
        return state


class _Finish(_WithState):
    def __call__(self, state: list[Tensor]) -> Any:
        return self._call(self.metric.result, state)[0]
