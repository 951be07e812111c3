"""Model: what users hold."""

import copy
import inspect
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, Self

import numpy as np

from dualfit import optimizers
from dualfit.callbacks.base import Callback, check_callbacks
from dualfit.callbacks.history import History
from dualfit.callbacks.terminate import tolerates_divergence
from dualfit.data.arrays import is_stream
from dualfit.display.progress import Verbose, check_verbose, format_logs, in_notebook, prints
from dualfit.errors import SettingError, require, warn
from dualfit.graph import checks
from dualfit.graph.checks import strict
from dualfit.graph.context import active_trace
from dualfit.graph.tensors import EagerTensor
from dualfit.graph.tracing import is_tensor, is_users
from dualfit.graph.trees import Tree, leaves
from dualfit.graph.unsupported import OWN_STEP
from dualfit.graph.variables import Variable
from dualfit.layers.augmentation import Augmentation
from dualfit.layers.base import MAX_LAYERS, Layer, in_training
from dualfit.layers.pipelines import mappable
from dualfit.layers.preprocessing import Rescaling
from dualfit.metrics import Metric
from dualfit.models.definitions import may_add_loss
from dualfit.models.exchange import Exchangeable
from dualfit.models.line import Line, line_of
from dualfit.models.network import Network
from dualfit.models.summary import summarize
from dualfit.optimizers import Optimizer
from dualfit.trainer import Backend, backend_name
from dualfit.training import evaluation, inference
from dualfit.training.fitting import prepared
from dualfit.training.hooks import Hooks
from dualfit.training.learner import Learner
from dualfit.training.loop import train
from dualfit.training.objective import Objective
from dualfit.training.options import FitOptions, check_batch_size, check_steps
from dualfit.training.placement import Placement
from dualfit.training.single import train_on_batch

_NOT_OVERRIDDEN = (
    "fit",
    "train_step",
    "test_step",
    "predict_step",
    "compute_loss",
    "compute_metrics",
)
_ALL_ROWS = 2**62


class Model(Exchangeable):
    """A network, described once and trained on any backend.

    Make one from symbolic tensors, `Model(inputs, outputs)`, where each is a tensor, a list or a
    dict. Or extend this class as you would `Layer`, with layers as attributes and a method `call`.

    `backend` is a name or a Trainer class; by default the one from `set_backend`, then
    `DUALFIT_BACKEND`, then `"torch"`. `device` is `"auto"`, `"cpu"`, `"gpu"` or `"gpu:1"`. `seed`
    fixes the start weights, the row order and all noise; without one, one is drawn and kept in
    `model.seed`. `dtype` is `"float32"`, unless its inputs or shared layers are in `"float64"`.
    """

    def __init_subclass__(cls, **options: bool) -> None:
        super().__init_subclass__(**options)
        for name in _NOT_OVERRIDDEN if is_users(cls) else ():
            if name in vars(cls):
                raise SettingError(f"{cls.__name__} overrides {name}, but {OWN_STEP}")

    @strict
    def __init__(
        self,
        inputs: Tree = None,
        outputs: Tree = None,
        *,
        name: str | None = None,
        trainable: bool = True,
        backend: Backend | None = None,
        seed: int | None = None,
        dtype: Any = None,
        device: str = "auto",
    ) -> None:
        Network.__init__(self, name, trainable, seed, dtype)
        self.learner = Learner(self, self.ownership.seed, Placement.of(backend, device))
        self.history: History | None = None
        self.stop_training = self.stop_evaluating = self.stop_predicting = False
        if inputs is not None or outputs is not None:
            self._connect_graph(inputs, outputs)

    def __repr__(self) -> str:
        settings = f"name={self.name!r}, backend={backend_name(self.backend)!r}, seed={self.seed}"
        return f"{type(self).__name__}({len(self.layers)} layers, {settings})"

    @property
    def backend(self) -> Backend:
        """The backend's name, or its Trainer class. `to` gives a model on another."""
        return self.learner.placement.backend

    @property
    def device(self) -> str:
        """Where the model computes: "cpu" or a numbered GPU. Finding out may load the framework."""
        return self.learner.device

    @property
    def seed(self) -> int:
        """What its start weights, its row order and its noise follow from."""
        return self.learner.seed

    @seed.setter
    def seed(self, seed: int | None) -> None:
        if seed is not None:
            self.learner.seed = self.ownership.seed = checks.index("seed", seed)

    @property
    def weights(self) -> list[Variable]:
        """All its variables, in Keras's order. There are none until it is built."""
        return self.learner.known_weights() or super().weights

    variables = weights

    def count_params(self) -> int:
        """Count the numbers in all the weights."""
        self.ensure_inputs()
        return super().count_params()

    # Compiling.

    @strict
    def compile(
        self,
        optimizer: Any = "rmsprop",
        loss: Any = None,
        loss_weights: Any = None,
        metrics: Any = None,
        *,
        run_eagerly: bool = False,
        steps_per_execution: int = 1,
        jit_compile: bool | str = "auto",
    ) -> None:
        """Choose the optimizer, the loss and the metrics: each an object, a function or a name.

        For several outputs, give one for all, a list, or a dict by their names. The loss may be
        left out if layers call `add_loss`. The weights stay. A new optimizer starts afresh.

        The last three are Keras's hints on speed, which dualfit decides for itself.
        """
        checks.flag("run_eagerly", run_eagerly)
        checks.count("steps_per_execution", steps_per_execution)
        checks.flag_or_auto("jit_compile", jit_compile)
        self._compile(optimizers.get(optimizer), Objective.of(loss, loss_weights, metrics))

    def _compile(self, optimizer: Optimizer | None, objective: Objective | None) -> None:
        if objective and objective.loss is None and not any(map(may_add_loss, self.all_layers())):
            raise SettingError("compile needs a loss, such as loss='mse'.")
        self.learner.compile(optimizer, objective)

    @property
    def optimizer(self) -> Optimizer | None:
        """What `compile` was given. Assigning another is the same as compiling with it."""
        return self.learner.optimizer

    @optimizer.setter
    def optimizer(self, optimizer: Any) -> None:
        chosen = None if optimizer is None else optimizers.get(optimizer)
        self._compile(chosen, self.learner.objective)

    @property
    def loss(self) -> Tree:
        """The loss, or that of each output. Assigning another is the same as compiling with it."""
        return self.learner.objective and self.learner.objective.loss

    @loss.setter
    def loss(self, loss: Any) -> None:
        old = self.learner.objective or Objective()
        self._compile(self.optimizer, Objective.of(loss, old.loss_weights, old.metrics))

    @property
    def metrics(self) -> list[Metric]:
        """The metrics of all the outputs. Assigning others is the same as compiling with them."""
        objective = self.learner.objective or Objective()
        return [metric for metric in leaves(objective.metrics) if metric is not None]

    @metrics.setter
    def metrics(self, metrics: Any) -> None:
        self.learner.require("loss")
        old = self.learner.objective or Objective()
        self._compile(self.optimizer, Objective.of(old.loss, old.loss_weights, metrics))

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns, in order."""
        if not self.has_inputs:
            return ["loss", *(metric.label for metric in self.metrics)]
        return self.learner.log_names

    # Training and predicting.

    @strict
    def fit(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = 32,
        epochs: int = 1,
        verbose: Verbose = "auto",
        callbacks: Sequence[Callback] | None = None,
        validation_split: float = 0.0,
        validation_data: Any = None,
        shuffle: bool = True,
        class_weight: Mapping[int, float] | None = None,
        sample_weight: Any = None,
        initial_epoch: int = 0,
        steps_per_epoch: int | None = None,
        validation_steps: int | None = None,
        validation_batch_size: int | None = None,
        validation_freq: int | Collection[int] = 1,
    ) -> History:
        """Train on lists, arrays, memory maps, DataFrames or tensors. A second call carries on.

        For several inputs or outputs, `x`, `y` and `sample_weight` are lists, or dicts by name.
        `x` and `validation_data` may also give batches of `(x, y)`: a `tf.data.Dataset`, a torch
        `DataLoader`, a `PyDataset` or a generator. `validation_split` holds out the last rows,
        before any shuffling.

        On a screen, `verbose="auto"` prints a dozen epochs spread over the run, and shows a bar if
        that is long; elsewhere it is silent. 1 prints every epoch, and so does 2, with no bar.

        After Ctrl-C or any error, the model is as its last whole epoch left it, with the epochs so
        far in `model.history`. A run that blows up raises `DivergenceError` and goes back to its
        last good weights.
        """
        options = FitOptions(
            *(batch_size, epochs, verbose, validation_split, validation_data),
            *(shuffle, class_weight, sample_weight, initial_epoch, steps_per_epoch),
            *(validation_steps, validation_batch_size, validation_freq),
        )
        return self._fit(x, y, options, check_callbacks(callbacks), aside=self.learner.is_fitting)

    def _fit(
        self, x: Any, y: Any, options: FitOptions, callbacks: list[Callback], aside: bool
    ) -> History:
        """Fit. One done `aside` leaves the history and the stop of any other fit as they were."""
        before = (self.history, self.stop_training)
        try:
            with prepared([self.learner], x, y, options, [callbacks]) as runs:
                train(runs, options.verbose)
        finally:
            if aside:
                self.history, self.stop_training = before
        history = runs[0].journal.history
        if history.error:
            if not tolerates_divergence(callbacks):
                raise history.error
            warn(str(history.error))
        return history

    @strict
    def train_on_batch(
        self,
        x: Any,
        y: Any = None,
        sample_weight: Any = None,
        class_weight: Mapping[int, float] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Take one step on all the rows given. Return what `evaluate` would, from before it."""
        as_dict = checks.flag("return_dict", return_dict)
        options = FitOptions(
            _ALL_ROWS, 1, 0, class_weight=class_weight, sample_weight=sample_weight
        )
        logs = train_on_batch(self.learner, x, y, options)
        return _as_keras_would({name: logs[name] for name in self.learner.log_names}, as_dict)

    @strict
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Verbose = "auto",
        sample_weight: Any = None,
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss, or a list of it and the metrics. On a screen, it also prints them.

        It takes the data that `fit` does. `steps` is how many batches to read, if not all.
        """
        options = FitOptions(batch_size, verbose=verbose, sample_weight=sample_weight)
        as_dict = checks.flag("return_dict", return_dict)
        hooks = Hooks(self.learner, check_callbacks(callbacks))
        logs = evaluation.evaluate(self.learner, x, y, options, check_steps("steps", steps), hooks)
        if prints(options.verbose):
            print(format_logs(logs))
        return _as_keras_would(logs, as_dict)

    @strict
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Evaluate, on all the rows as one batch."""
        return self.evaluate(x, y, _ALL_ROWS, 0, sample_weight, return_dict=return_dict)

    @strict
    def predict(
        self,
        x: Any,
        batch_size: int | None = None,
        verbose: Verbose = "auto",
        steps: int | None = None,
        callbacks: Sequence[Callback] | None = None,
    ) -> Any:
        """Return the outputs as NumPy arrays, a row for each row of x, grouped as the model's are.

        Rows go through in windows that suit the device, so `batch_size` matters only to code that
        mixes the rows of a batch. From a source of batches, any targets are passed over.
        """
        batch, verbose = check_batch_size(batch_size), check_verbose(verbose)
        if steps is None and callbacks is None and not is_stream(x):
            return self._predict(x, batch, verbose)
        steps, hooks = check_steps("steps", steps), Hooks(self.learner, check_callbacks(callbacks))
        with self.unbuilt_on_error():
            outputs = evaluation.predict(self.learner, x, batch, verbose, steps, hooks)
        return self.learner.outputs.grouped(outputs)

    def predict_on_batch(self, x: Any) -> Any:
        """Predict, on all the rows as one batch."""
        return self._predict(x, _ALL_ROWS, 0)

    def _predict(self, x: Any, batch: int, verbose: Verbose) -> Tree:
        learner = self.learner
        may_be_known = type(x) is np.ndarray and verbose != 1 and self.has_inputs
        if may_be_known and (outputs := inference.predict_again(learner, x)):
            return learner.outputs.grouped(outputs)
        found = self._prediction(x, batch, verbose, training=False, keep_losses=False)
        return learner.outputs.grouped(found.outputs)

    def _prediction(
        self, x: Any, batch: int, verbose: Verbose, training: bool, keep_losses: bool
    ) -> inference.Prediction:
        with self.unbuilt_on_error():
            return inference.predict(self.learner, x, batch, verbose, training, keep_losses)

    @mappable
    def __call__(self, *args: Any, **kwargs: Any) -> Tree:
        """On arrays, return the outputs; with `training=True`, as a training step computes them.

        That changes nothing in the model. On symbolic tensors, it is a layer like any other.
        """
        self._check_initialized()
        args, training = (args[:1], args[1]) if self._takes_training_second(args) else (args, None)
        training = kwargs.get("training", training)
        plain = len(args) == 1 and kwargs.keys() <= {"training"}
        if not plain or active_trace() or _holds_tensor(args[0]):
            return super().__call__(*args, **kwargs | {"training": training})
        mode = self._trains_unasked() if training is None else checks.flag("training", training)
        outputs, losses = self._prediction(args[0], _ALL_ROWS, 0, mode, keep_losses=True)
        if losses or self.last_losses:
            self.forget_losses()
            self.last_losses = tuple(np.array(loss).view(EagerTensor) for loss in losses)
        return self.learner.outputs.grouped([values.view(EagerTensor) for values in outputs])

    def _trains_unasked(self) -> bool:
        """Whether a call that does not say is one in training, as `call`'s default may be."""
        own = inspect.signature(self.call).parameters.get("training") if is_users(self) else None
        if in_training() or (own is not None and own.default is True):
            return True
        return self.is_sequential and _only_augments(self.layers)

    def _takes_training_second(self, args: tuple[Any, ...]) -> bool:
        return len(args) == 2 and isinstance(args[1], bool | None) and not is_users(self)

    # Looking at it.

    def line(self) -> Line:
        """Return the slope and intercept of a model with no curve, in the data's own units."""
        self.ensure_inputs()
        return line_of(self)

    @strict
    def summary(
        self,
        line_length: int | None = None,
        positions: Sequence[float] | None = None,
        print_fn: Callable[[str], object] | None = None,
        expand_nested: bool = False,
        show_trainable: bool = False,
        layer_range: Sequence[str] | None = None,
    ) -> None:
        """Print the layers, their output shapes, their sizes and, in a graph, their sources.

        `layer_range` names the first and the last layer to list. Columns are as wide as their
        contents, within `line_length`, so `positions` has no effect.
        """
        if positions is not None and checks.finite_array("positions", positions).ndim != 1:
            raise checks.refuse("positions", "a list of numbers", positions)
        width = 100 if line_length is None else checks.whole(20)("line_length", line_length)
        expand = checks.flag("expand_nested", expand_nested)
        report = summarize(self, expand, checks.flag("show_trainable", show_trainable), layer_range)
        if print_fn is None and in_notebook():
            require("IPython.display", "dev").display(report)
        elif print_fn is None or callable(print_fn):
            (print_fn or print)(report.text(width))
        else:
            raise checks.refuse("print_fn", "a function that takes text", print_fn)

    def plot(self, x: Any, y: Any, ax: Any = None) -> Any:
        """Draw the fit on some data, and return the matplotlib axes.

        A classifier of two features gives its decision boundary, and any other its confusion
        matrix. Otherwise one feature gives the data and the curve, and more give a pair of axes:
        predicted against actual, and the residuals.
        """
        return require("dualfit.models.plotting", "plot").plot_fit(self, x, y, ax)

    @strict
    def to(self, backend: Backend | None = None, device: str | None = None) -> Self:
        """Return a copy, with its optimizer's state, on another backend or device."""
        old = self.learner.placement
        placement = Placement.of(
            old.backend if backend is None else backend, old.device if device is None else device
        )
        moved = copy.deepcopy(self)
        moved.learner.placement = placement
        return moved


def _only_augments(layers: list[Layer]) -> bool:
    kinds = {
        isinstance(layer, Augmentation) for layer in layers if not isinstance(layer, Rescaling)
    }
    return kinds == {True}


def _holds_tensor(inputs: Any) -> bool:
    """Whether some inputs are symbolic. A long list is one of rows, and is not searched."""
    if isinstance(inputs, list | tuple) and len(inputs) > MAX_LAYERS:
        return False
    return any(map(is_tensor, leaves(inputs)))


def _as_keras_would(logs: dict[str, float], as_dict: bool) -> Any:
    return logs if as_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]
