"""A model's methods for leaving the process or the library: files, pickles and conversion."""

import copy
import json
from typing import Any, Self, SupportsIndex

from dualfit import saving
from dualfit.graph import checks
from dualfit.graph.checks import strict
from dualfit.graph.tracing import is_users
from dualfit.layers import Layer
from dualfit.models import describing
from dualfit.models.blueprint import blueprint_of
from dualfit.models.network import Network
from dualfit.porting.blueprint import keras_converter, torch_converter
from dualfit.porting.export import export
from dualfit.saving import checkpoint, keras_files, keras_weights
from dualfit.saving.files import PathLike, check_path, replacing
from dualfit.trainer import Backend
from dualfit.training.learner import Learner


class Exchangeable(Network):
    """The part of `Model` that writes it out and converts it."""

    learner: Learner

    def get_config(self) -> dict[str, Any]:
        """Return the layers, seed and dtype as JSON can hold them; your own code as traced."""
        if is_users(self) and not self.has_inputs:  # a subclass that adds to it, as in Keras
            return Layer.get_config(self)
        return describing.describe(self.learner)

    def to_json(self, **options: Any) -> str:
        """Return `get_config` as text, for `model_from_json`. `options` go to `json.dumps`."""
        return json.dumps(describing.describe(self.learner), **options)

    @classmethod
    def from_config(
        cls, config: Any, custom_objects: Any = None, *, backend: Backend | None = None
    ) -> Any:
        """Build an untrained model from the result of `get_config`, with that model's seed.

        It needs no `custom_objects`. For other start weights, use `clone_model`.
        """
        from dualfit.models.loading import from_config  # which builds on this class

        checks.custom_objects(custom_objects)
        return from_config(config, backend)

    @strict
    def save(self, filepath: PathLike) -> None:
        """Write the model and its optimizer's state to one file, atomically. `load` opens it.

        Your own layers, losses and the like are saved as they were traced, so the file opens
        without their code. A name that ends in .keras or .h5 gets a real Keras file, which needs
        the tensorflow extra.
        """
        path = check_path("filepath", filepath)
        self.ensure_inputs()
        if not checkpoint.is_keras_name(path):
            checkpoint.write(path, describing.record(self.learner))
            return
        own = checkpoint.to_bytes(describing.record(self.learner))
        with replacing(path) as draft:
            if path.suffix == ".keras":
                self.to_keras().save(draft)
                checkpoint.embed(draft, own)
            else:
                extras = {checkpoint.EMBEDDED: own}
                draft.write_bytes(keras_converter().to_hdf5(blueprint_of(self.learner), extras))

    @strict
    def save_weights(self, filepath: PathLike) -> None:
        """Write a file for `load_weights`: Keras's own, if the name ends in .weights.h5."""
        path = check_path("filepath", filepath)
        if path.name.endswith(".weights.h5"):
            with replacing(path) as draft:
                keras_converter().write_weights(blueprint_of(self.learner, compiled=False), draft)
        else:
            self.save(path)

    @strict
    def load_weights(
        self, filepath: PathLike, skip_mismatch: bool = False, *, by_name: bool = False
    ) -> None:
        """Take the weights, and nothing else, from a file of dualfit's or of Keras's.

        For Keras's: `skip_mismatch` leaves alone the weights that do not fit; and in its older .h5
        files, `by_name` takes just the layers whose names match.
        """
        from dualfit.models.loading import load_own  # which builds on this class

        path = check_path("filepath", filepath)
        skip, by_name = checks.flag("skip_mismatch", skip_mismatch), checks.flag("by_name", by_name)
        saved = (
            None if (skip or by_name) and checkpoint.is_keras_name(path) else load_own(path, None)
        )
        if saved is None:
            self.ensure_inputs()
            with keras_files.opened(path) as file:
                self.hold_weights(keras_weights.read_weights(file, self, by_name, skip))
            return
        with self.unbuilt_on_error():  # a file that does not fit must not settle the width
            if not self.has_inputs:
                self.build_for(saved.input)
            self.set_weights(saved.get_weights())

    def __reduce_ex__(self, protocol: SupportsIndex) -> tuple[Any, ...]:
        """A pickle carries the model's file, and so opens in every later release."""
        content, placement = (
            checkpoint.to_bytes(describing.record(self.learner)),
            self.learner.placement,
        )
        notes = {} if is_users(self) else self._own_attributes()
        state = notes | {"history": vars(self)["history"]}
        return saving.unpickle, (content, placement.backend, placement.device), state

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        twin = memo[id(self)] = object.__new__(type(self))
        vars(twin).update(copy.deepcopy(self.__getstate__(), memo))
        return twin

    def to_keras(self) -> Any:
        """Return a compiled Keras model with the same weights and optimizer state."""
        return keras_converter().build(blueprint_of(self.learner))

    @strict
    def to_torch(self, *, channels_first: bool = False) -> Any:
        """Return a torch module with the same weights. Call its `eval()` to predict.

        It takes the same arrays as the model; or with `channels_first`, images and signals have
        their channels on axis 1, in its outputs too. A chain becomes an `nn.Sequential`. Any other
        takes an argument for each input, in the order of `model.inputs` or by name, and returns
        outputs grouped as the model's are.
        """
        channels_first = checks.flag("channels_first", channels_first)
        return torch_converter().build(blueprint_of(self.learner), channels_first)

    def to_torch_optimizer(self, module: Any) -> Any:
        """Return a `torch.optim` optimizer that updates a module as `fit` updates this model.

        The module is the result of `to_torch`, or a port that `copy_weights` takes.
        """
        self.learner.require("optimizer")
        return torch_converter().build_optimizer(blueprint_of(self.learner), module)

    def to_torch_loss(self, module: Any) -> Any:
        """Return `loss(outputs, targets)` for such a module, with penalties and added losses."""
        self.learner.require("loss")
        return torch_converter().build_loss(blueprint_of(self.learner), module)

    @strict
    def export(
        self,
        filepath: PathLike,
        format: str | None = None,
        *,
        training: bool = False,
        channels_first: bool = False,
    ) -> float | None:
        """Write the model for use without dualfit, once the export has run and agreed with it.

        `"torch"` and `"keras"` give a Python script, with the weights in a file beside it.
        `"onnx"`, the default for a name that ends in .onnx, gives an ONNX file. For torch,
        `training` adds the optimizer, the loss and a loop, and `channels_first` is as in
        `to_torch`. It returns the gap between the two's predictions, or None if those are random.
        """
        path, columns = check_path("filepath", filepath), self.learner.input_columns(0)
        return export(blueprint_of(self.learner), path, format, columns, training, channels_first)
