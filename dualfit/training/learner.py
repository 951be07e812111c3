"""A model as training sees it: where it computes, what it is compiled with, and its state."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from dualfit.data.examples import Examples
from dualfit.data.structure import Ends
from dualfit.data.targets import usual_shape
from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.shapes import OpenShape, known, row_shape
from dualfit.graph.trees import leaves
from dualfit.graph.variables import Variable
from dualfit.optimizers import Optimizer
from dualfit.trainer import (
    choose_device,
)
from dualfit.training.columns import Columns, Names
from dualfit.training.derived import Derived
from dualfit.training.likeness import likeness, shared_task
from dualfit.training.objective import Head, Objective
from dualfit.training.placement import Placement
from dualfit.training.state import State
from dualfit.training.tasks import Task, trace_task

if TYPE_CHECKING:
    from dualfit.models.model import Model
    from dualfit.training.divergence import Trend


class Learner:
    """Joins a model to its optimizer, its objective and its backend. It owns no weights."""

    def __init__(self, model: "Model", seed: int, placement: Placement) -> None:
        self.model, self.seed, self.placement = model, seed, placement
        self.optimizer: Optimizer | None = None
        self.objective: Objective | None = None
        self.columns = Columns()
        self.target_shapes: tuple[OpenShape, ...] | None = (
            None  # of the last data that it was given
        )
        self.epoch = 0  # how many it has had
        self.draws = 0  # predictions that have drawn noise, each of which gets its own
        self.trend: Trend | None = None  # of the last fit, in case the next one carries it on
        self.is_fitting = False
        self._derived: Derived | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_derived": None, "trend": None, "is_fitting": False}

    def move_to(self, model: "Model") -> None:
        """Serve an object that has taken over the model's attributes."""
        self.model, self._derived = model, None

    def compile(self, optimizer: Optimizer | None, objective: Objective | None) -> None:
        """Take an optimizer and an objective, or keep the old ones if these do not suit."""
        before = (self.optimizer, self.objective, self.target_shapes)
        if optimizer and self.optimizer and self.optimizer.is_copy_of(optimizer):
            optimizer = self.optimizer
        self.optimizer, self.objective, self._derived = optimizer, objective, None
        self.target_shapes = None
        try:
            self._check_objective()
        except BaseException:
            self.optimizer, self.objective, self.target_shapes = before
            self._derived = None
            raise
        if optimizer and optimizer is not before[0] and (own := optimizer.claim()) is not optimizer:
            self.optimizer, self._derived = own, None

    def _check_objective(self) -> None:
        if self.objective is None or not self.model.has_inputs:
            return
        if all(head.loss.built_in for head in self.heads if head.loss):
            self.task(self.optimizer is not None, self.usual_target_shapes())

    def require(self, *parts: str) -> None:
        """Refuse to go on without an `"optimizer"` or a `"loss"`."""
        for part in parts:
            if (self.optimizer if part == "optimizer" else self.objective) is None:
                raise SettingError(
                    f"The model has no {part}; call model.compile('adam', 'mse') first."
                )

    @property
    def derived(self) -> Derived:
        """Its structure, its packed weights, its inputs and its outputs, all up to date."""
        derived = self._derived
        if derived is None or not derived.structure.is_current():
            derived = self._derived = Derived(self.model, self.objective or Objective())
        return derived

    @property
    def device(self) -> str:
        """Where the model computes."""
        size = self.derived.structure.size if self.model.has_inputs else 0
        return choose_device(self.placement.backend, self.placement.device, size)

    @property
    def inputs(self) -> Ends:
        """The model's inputs."""
        return self.derived.inputs

    @property
    def outputs(self) -> Ends:
        """The model's outputs."""
        return self.derived.outputs

    @property
    def heads(self) -> list[Head]:
        """The outputs that take targets."""
        derived = self.derived
        if derived.heads is None:
            derived.heads = (self.objective or Objective()).heads(derived.outputs)
        return derived.heads

    @property
    def log_names(self) -> list[str]:
        """The names of the loss and the metrics, in order."""
        return (self.objective or Objective()).log_names(self.outputs, self.heads)

    def usual_target_shapes(self) -> tuple[OpenShape, ...]:
        """Return the shape of a row of each head's targets, as dualfit's own losses take them."""
        outputs = leaves(self.outputs.tree)
        return tuple([usual_shape(h.loss, row_shape(outputs[h.output].dims)) for h in self.heads])

    def note_target_shapes(self, shapes: Sequence[Shape]) -> None:
        """Remember those of some data, but for the lengths that the outputs leave open."""
        outputs = [row_shape(leaves(self.outputs.tree)[head.output].dims) for head in self.heads]
        self.target_shapes = tuple(
            tuple(None if output[n : n + 1] == (None,) else size for n, size in enumerate(shape))
            for shape, output in zip(shapes, outputs, strict=True)
        )

    def forget_targets(self) -> None:
        """Drop what it knows of the targets, as the model's outputs have changed."""
        self.target_shapes, self.columns.targets = None, {}

    def output_shapes(self, input_shapes: Sequence[Shape]) -> list[Shape]:
        """Return the shape of a row of each output."""
        outputs = (
            self.prediction(False, input_shapes).recipe.outputs
            if input_shapes
            else leaves(self.outputs.tree)
        )
        return [known(output.dims) for output in outputs]

    def prediction(
        self, training: bool = False, input_shapes: Sequence[Shape] = (), keep_losses: bool = False
    ) -> Task:
        """Return the task of computing the outputs alone: see `trace_task`."""
        structure = self.derived.structure

        def trace() -> Task:
            weights = structure.weights
            return trace_task(
                self.model, weights, training, None, input_shapes, keep_losses=keep_losses
            )

        return structure.task((training, keep_losses, *input_shapes), trace)

    def task(
        self, training: bool, target_shapes: Sequence[OpenShape], input_shapes: Sequence[Shape] = ()
    ) -> Task:
        """Return the task of training, or of scoring, on data of some shapes."""
        structure, optimizer = self.derived.structure, self.optimizer if training else None
        shapes = (tuple(input_shapes), tuple(target_shapes))

        def trace() -> Task:
            return trace_task(
                self.model, structure.weights, training, self.heads, *shapes, optimizer
            )

        def find() -> Task:
            if (alike := likeness(structure, self.heads)) is None:
                return trace()
            key = (alike, training, shapes, optimizer and optimizer.compiled_settings)
            return shared_task(key, self.heads, structure.parameters, trace)

        return structure.task((training, shapes), find)

    def task_on(self, examples: Examples, training: bool) -> Task:
        """Return the task of training, or of scoring, on some rows."""
        input_shapes = self.derived.entry.settled_shapes(examples.x)
        return self.task(training, examples.target_shapes, input_shapes)

    def weights(self) -> Array:
        """Return the flat weights, as (1, size)."""
        return self.derived.packer.weights()

    def state(self, task: Task) -> State:
        """Return the weights and the optimizer's state at present."""
        assert self.optimizer
        return self.derived.packer.state(task.recipe, self.optimizer, self.epoch)

    def is_at(self, state: State, task: Task) -> bool:
        """Whether a state is the model's at present, and a task still the one that trains it."""
        return self.derived.packer.holds(state, task.recipe)

    def known_weights(self) -> list[Variable] | None:
        """Return the model's variables, if they are known without looking through its layers."""
        derived = self._derived
        return (
            list(derived.structure.weights) if derived and derived.structure.is_current() else None
        )

    def input_columns(self, place: int) -> Names:
        """Return the names of an input's columns, if the model or one of its layers has any."""
        return self.columns.of_input(self.derived, place)

    def restore(self, state: State, task: Task) -> None:
        """Make a state, reached by a task, the model's."""
        assert self.optimizer
        self.derived.packer.unpack(state, task.recipe, self.optimizer)
        self.epoch = state.epoch
