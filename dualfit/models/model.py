"""Sequential: the model that users hold."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

from dualfit import losses, optimizers
from dualfit.callbacks.base import Callback, check_callbacks
from dualfit.callbacks.history import History
from dualfit.display.progress import Verbose, check_verbose, format_logs, in_notebook
from dualfit.errors import SettingError, nearest, require
from dualfit.graph import checks
from dualfit.graph.blueprint import Blueprint
from dualfit.graph.checks import Array, strict
from dualfit.graph.description import serialize
from dualfit.layers.base import Layer, checked_weights
from dualfit.metrics.base import get_all, metric_names
from dualfit.models import records
from dualfit.models.line import Line, line_of
from dualfit.models.summary import summarize
from dualfit.porting.export import export
from dualfit.saving import checkpoint
from dualfit.saving.files import PathLike, check_path, replacing
from dualfit.trainer import Backend, backend_module, backend_name
from dualfit.training import inference
from dualfit.training.learner import Learner
from dualfit.training.loop import train
from dualfit.training.options import FitOptions, check_batch_size
from dualfit.training.preparation import Preparation
from dualfit.training.run import Run


class Sequential(Learner):
    """A dense network, described once and trained on any backend.

    `backend` is a name or a Trainer class; by default the one from `set_backend`, then
    `DUALFIT_BACKEND`, then `"torch"`. `device` is `"auto"`, `"cpu"`, `"gpu"` or `"gpu:1"`. `seed`
    fixes the start weights, the row order and dropout; without one, one is drawn and kept in
    `model.seed`. The input width comes from `Input`, from the first layer's `input_shape` or
    `input_dim`, or from the first data.
    """

    def __repr__(self) -> str:
        return (
            f"Sequential({self.layers!r}, backend={backend_name(self.backend)!r}, seed={self.seed})"
        )

    @strict
    def compile(self, optimizer: Any = "rmsprop", loss: Any = None, *, metrics: Any = ()) -> None:
        """Choose the optimizer, the loss and the metrics, each as an object or Keras's name.

        The weights stay. A new optimizer starts afresh.
        """
        if loss is None:
            raise SettingError("compile needs a loss, such as loss='mse'.")
        self._set_training(optimizers.get(optimizer), losses.get(loss), get_all(metrics))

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
    ) -> History:
        """Train on lists, arrays, memory maps, DataFrames or tensors. A second call carries on.

        `validation_split` holds out the last rows, before any shuffling. `verbose="auto"` shows a
        bar on a terminal or in a notebook once the run is long enough to need one; 1 always shows
        it, and 2 prints a line an epoch. After Ctrl-C or any error, the model is as its last
        whole epoch left it, with the epochs so far in `model.history`. A run that blows up raises
        `DivergenceError` and goes back to its last good weights.
        """
        options = FitOptions(
            *(batch_size, epochs, verbose, validation_split, validation_data),
            *(shuffle, class_weight, sample_weight, initial_epoch),
        )
        hooks = check_callbacks(callbacks)
        run = Run(self, Preparation(x, y, options).parts(self), options, hooks)
        train([run], options.verbose)
        if run.history.error:
            raise run.history.error
        return run.history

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
        earlier, as_dict = self.history, checks.flag("return_dict", return_dict)
        try:
            history = self.fit(
                x, y, 2**62, verbose=0, class_weight=class_weight, sample_weight=sample_weight
            )
        finally:
            self.history = earlier
        return _as_keras_would({name: v[0] for name, v in history.history.items()}, as_dict)

    @strict
    def evaluate(
        self,
        x: Any,
        y: Any = None,
        batch_size: int | None = None,
        verbose: Verbose = "auto",
        sample_weight: Any = None,
        *,
        return_dict: bool = False,
    ) -> Any:
        """Return the loss, or a list of it and the metrics. `verbose` 1 or 2 also prints them."""
        options = FitOptions(batch_size, verbose=verbose, sample_weight=sample_weight)
        as_dict = checks.flag("return_dict", return_dict)
        part, _ = Preparation(x, y, options).whole(self)
        if not self.built:
            self.build((None, *part.examples.x.shape))
        recipe = self.recipe()
        scores = inference.score(
            self.trainer(recipe), recipe, self._weights, part, options.batch_size, self.metrics
        )
        logs = {name: float(values[0]) for name, values in scores.items()}
        if options.verbose in (1, 2):
            print(format_logs(logs))
        return _as_keras_would(logs, as_dict)

    @strict
    def predict(self, x: Any, batch_size: int | None = None, verbose: Verbose = "auto") -> Array:
        """Return the outputs as a NumPy array, a row for each row of x.

        Rows go through in windows that suit the device, so `batch_size` has nothing to change.
        """
        check_batch_size(batch_size)
        return inference.predict(self, x, check_verbose(verbose))

    @strict
    def __call__(self, x: Any, training: bool | None = False) -> Array:
        """Predict."""
        if training:
            raise SettingError("A direct call only predicts; to train, use fit or train_on_batch.")
        return inference.predict(self, x, 0)

    def predict_on_batch(self, x: Any) -> Array:
        """Predict."""
        return self(x)

    @strict
    def test_on_batch(
        self, x: Any, y: Any = None, sample_weight: Any = None, return_dict: bool = False
    ) -> Any:
        """Evaluate, on all the rows as one batch."""
        return self.evaluate(x, y, 2**62, 0, sample_weight, return_dict=return_dict)

    @property
    def metrics_names(self) -> list[str]:
        """The names of what `evaluate` returns, in order."""
        return metric_names(self.metrics)

    @property
    def input_shape(self) -> tuple[int | None, ...]:
        """The shape of the input, with None for the number of rows."""
        return (None, *self.network.input_shape)

    @property
    def output_shape(self) -> tuple[int | None, ...]:
        """The shape of the output, with None for the number of rows."""
        return (None, *self.network.shapes[-1])

    def get_layer(self, name: str | None = None, index: int | None = None) -> Layer | Learner:
        """Return a layer by its name or by its place."""
        layers = self.layers
        if name is None and isinstance(index, int) and -len(layers) <= index < len(layers):
            return layers[index]
        if name is None or index is not None:
            raise SettingError(f"get_layer takes a name, or an index below {len(layers)}.")
        named = {str(layer.name): layer for layer in layers}
        if not isinstance(name, str) or name not in named:
            raise SettingError(f"The model has no layer named {name!r}. {nearest(name, named)}")
        return named[name]

    def get_weights(self) -> list[Array]:
        """Return copies of all the weights, in Keras's order. Kernels are (inputs, units)."""
        return [value for layer in self.flat_layers() for value in layer.get_weights()]

    @property
    def weights(self) -> list[Array]:
        """Copies of all the weights."""
        return self.get_weights()

    @property
    def trainable_weights(self) -> list[Array]:
        """Copies of the weights that training changes by their gradient."""
        flat = self.state.values[0]
        return [
            flat[p.span].reshape(p.shape).copy() for p in self.network.parameters if p.trainable
        ]

    def set_weights(self, weights: Sequence[Any]) -> None:
        """Replace all the weights. The optimizer keeps its state."""
        remaining = iter(checked_weights("The model", weights, self.get_weights()))
        for layer in self.flat_layers():
            if count := len(layer._values + layer._statistics):
                layer._assign([next(remaining) for _ in range(count)])

    def count_params(self) -> int:
        """Count the numbers in all the weights."""
        return sum(layer.count_params() for layer in self.network.layers)

    def line(self) -> Line:
        """Return the slope and intercept of a model with no curve, in the data's own units."""
        return line_of(self.network, self.state.values[0])

    @strict
    def summary(self, *, print_fn: Callable[[str], object] | None = None) -> None:
        """Print the layers, their output shapes and their sizes."""
        report = summarize(self)
        if print_fn is None and in_notebook():
            require("IPython.display", "dev").display(report)
        elif print_fn is None or callable(print_fn):
            (print_fn or print)(report.text())
        else:
            raise checks.refuse("print_fn", "a function that takes text", print_fn)

    def plot(self, x: Any, y: Any, ax: Any = None) -> Any:
        """Draw the fit on some data, and return the matplotlib axes.

        One feature gives the data and the curve. More give a pair of axes: predicted against
        actual, and the residuals.
        """
        return require("dualfit.display.plots", "plot").plot_fit(self, x, y, ax)

    @strict
    def to(self, backend: Backend | None = None, device: str | None = None) -> Self:
        """Return a copy, with its optimizer's state, on another backend or device."""
        moved = copy.deepcopy(self)
        moved._place(
            self.backend if backend is None else backend, self._device if device is None else device
        )
        return moved

    def get_config(self) -> dict[str, Any]:
        """Return the layers, seed and dtype in a form that JSON can hold."""
        return records.describe(self)

    @classmethod
    def from_config(cls, config: dict[str, Any], *, backend: Backend | None = None) -> Self:
        """Build an untrained model from the result of `get_config`."""
        return records.assemble(cls, config, backend)

    @strict
    def save(self, filepath: PathLike) -> None:
        """Write the model and its optimizer's state to one file, atomically. `load` opens it.

        A name that ends in .keras gets a real Keras file, which needs the tensorflow extra.
        """
        path = check_path("filepath", filepath)
        if path.suffix == ".keras":
            with replacing(path) as draft:
                self.to_keras().save(draft)
        else:
            checkpoint.write(path, records.record(self))

    @strict
    def save_weights(self, filepath: PathLike) -> None:
        """Write a file for `load_weights`: Keras's own, if the name ends in .weights.h5."""
        path = check_path("filepath", filepath)
        if path.name.endswith(".weights.h5"):
            with replacing(path) as draft:
                _converter("tensorflow").write_weights(self._weights_alone(), draft)
        else:
            self.save(path)

    @strict
    def load_weights(self, filepath: PathLike) -> None:
        """Take the weights, and nothing else, from a file of `save` or `save_weights`."""
        path = check_path("filepath", filepath)
        if path.name.endswith((".weights.h5", ".keras")):
            weights = _converter("tensorflow").read_weights(self._weights_alone(), path)
        else:
            with records.blaming(path):
                saved = records.restore(Sequential, checkpoint.read(path), self.backend)
            weights = saved.get_weights()
            if not self.built:
                trial = copy.deepcopy(self)  # a file that does not fit must not settle the width
                trial.build(saved.input_shape)
                trial.set_weights(weights)
                self.build(saved.input_shape)
        self.set_weights(weights)

    def to_keras(self) -> Any:
        """Return a compiled `keras.Sequential` with the same weights and optimizer state."""
        return _converter("tensorflow").build(self.blueprint())

    def to_torch(self) -> Any:
        """Return a `torch.nn.Sequential` with the same weights. Call its `eval()` to predict."""
        return _converter("torch").build(self.blueprint())

    def to_torch_optimizer(self, module: Any) -> Any:
        """Return a `torch.optim` optimizer that updates a module as `fit` updates this model.

        The module is the result of `to_torch`, or a port with the same weights in the same order.
        """
        self._require("optimizer")
        return _converter("torch").build_optimizer(self.blueprint(), module)

    def to_torch_loss(self, module: Any) -> Any:
        """Return `loss(outputs, targets)` for such a module, penalties included."""
        self._require("loss")
        return _converter("torch").build_loss(self.blueprint(), module)

    @strict
    def export(self, filepath: PathLike, format: str | None = None) -> None:
        """Write the model for use without dualfit.

        `"torch"` and `"keras"` give a Python script, with the weights in a file beside it.
        `"onnx"`, the default for a name that ends in .onnx, gives an ONNX file.
        """
        export(self.blueprint(), check_path("filepath", filepath), format, self.columns)

    def blueprint(self) -> Blueprint:
        """Return the model as the plain descriptions that converters take."""
        whole = self._weights_alone()
        whole.name, whole.loss, whole.optimizer = self.name, self.loss, self.optimizer
        whole.metrics = [serialize(metric.replace(name=metric._key)) for metric in self.metrics]
        whole.slots, whole.step = self.state.values[1:], self.state.step
        return whole

    def _weights_alone(self) -> Blueprint:
        return Blueprint(self.flat_layers(), self.network.input_shape, self.dtype)


def _converter(backend: str) -> Any:
    return backend_module(backend, "convert")


def _as_keras_would(logs: dict[str, float], as_dict: bool) -> Any:
    return logs if as_dict else list(logs.values()) if len(logs) > 1 else logs["loss"]
