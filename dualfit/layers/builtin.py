"""The base of built-in layers, which a backend computes with its framework's own."""

from typing import Any, ClassVar

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.checks import Array, Shape
from dualfit.graph.context import Trace, activated, active_trace
from dualfit.graph.operations import KINDS, as_symbolic, kind_of
from dualfit.graph.shapes import Dims, OpenShape, check_axes, has_rows
from dualfit.graph.tensors import Node, Tensor, Value
from dualfit.graph.tracing import is_tensor, is_users
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable
from dualfit.layers.base import Layer, in_training


class BuiltIn(Layer, abstract=True):
    """A layer that is one node in a traced graph.

    A subclass has its settings, `build` if it has weights, and a `formula` in ops. The formula
    gives its shape rule, its result on arrays and its ONNX form. The rest here is for the few
    layers that the core needs to know more of.
    """

    takes_list: ClassVar[bool] = False
    input_kind: ClassVar[str | None] = "float"  # what inputs are cast to; None keeps their own
    only_reshapes: ClassVar[bool] = False
    needs_lengths: ClassVar[bool] = False  # whether its formula needs each to be known
    is_recurrent: ClassVar[bool] = False  # if so its activations are within it
    is_random: ClassVar[bool] = False  # if so a backend gets its formula, with the core's noise

    def formula(self, inputs: Tree, training: bool) -> Value:
        """Compute the layer, short of any activation."""
        raise NotImplementedError

    def spelled_out(self, inputs: Tree, training: bool, **extras: Tree) -> Value:
        """Apply its formula, where no framework's layer is to stand for it."""
        if self.needs_lengths and None in inputs.shape[1:]:
            raise SettingError(
                f"Here {self.label.lower()} is written out in ops, which needs every length of "
                f"shape {inputs.shape} but the rows. Make a model with a fixed Input, and give it "
                "these weights."
            )
        return self.formula(inputs, training, **extras)

    def has_native_form(self, inputs: Tree) -> bool:
        """Whether a framework's layer can stand for it. A subclass is the user's own code."""
        return not is_users(self)

    def acts_in_training(self) -> bool:
        """Whether `training` changes what it does."""
        return False

    def check_input(self, shape: Tree) -> None:
        """Refuse input of a shape that the layer cannot take."""

    def outputs_like(self, inputs: Tree, dtype: str) -> Tree:
        """Return a new tensor for its output, or for each."""
        return Tensor(self.output_dims(inputs), dtype)

    def output_dims(self, inputs: Tree) -> Dims:
        """Return the shape of the output for symbolic inputs."""
        with activated(Trace("float32")):
            dims: Dims = self.formula(inputs, False).dims
        return dims

    def mixes_rows(self, training: bool) -> bool:
        """Whether a row's result depends on the other rows of its batch."""
        return False

    def index_limit(self) -> int | None:
        """If its inputs are indices, return how many there can be."""
        return None

    def scaling(self, shape: Shape) -> tuple[Array, Array] | None:
        """If it only standardises, return the mean and the divisor for each value of a row."""
        return None

    def shift(self) -> Variable | None:
        """Return the weight that it adds to each feature last, if any."""
        return None

    def effect_on_shift(self, rank: int, training: bool) -> str | None:
        """Say if a constant added to each input feature `"vanishes"`, or `"stays"` a constant."""
        return None

    def call(self, inputs: Tree, training: bool | None = None) -> Value:
        training = in_training() if training is None else training
        return Native(self)(self._checked_inputs(inputs), training=training)

    def _checked_inputs(self, inputs: Tree) -> Tree:
        listed = isinstance(inputs, list | tuple)
        if listed != self.takes_list or not all(hasattr(x, "shape") for x in leaves(inputs)):
            wanted = "a list of tensors: layer([a, b])" if self.takes_list else "one tensor"
            raise SettingError(f"{self.label} is called on {wanted}.")
        inputs = list(inputs) if listed else inputs
        self.check_input(map_leaves(lambda x: tuple(x.shape), inputs))
        kind = self.input_kind or max(map(kind_of, leaves(inputs)), key=KINDS.index)
        dtype = self.dtype if kind == "float" and not active_trace() else kind
        inputs = map_leaves(lambda x: x if kind_of(x) == kind else ops.cast(x, dtype), inputs)
        # Even constants are symbolic in a trace, so that tracing computes nothing large.
        return map_leaves(as_symbolic, inputs) if active_trace() else inputs

    def _add_weight(self, name: str, shape: Shape, stem: str | None = None) -> Variable:
        """Make a weight by the settings whose names begin with a stem: by default, its name."""
        start, penalty, limit = (
            self.settings.get(f"{stem or name}_{kind}")
            for kind in ("initializer", "regularizer", "constraint")
        )
        return self.add_weight(shape, start, regularizer=penalty, constraint=limit, name=name)

    def _require_lengths(self, shape: OpenShape, axes: Any) -> Shape:
        """Return the lengths of the axes that its weights span, which must stay as they were."""
        if len(shape) < 2:
            raise SettingError(
                f"{self.label} takes rows with an axis of features, but gets shape {shape}. For "
                "one feature, use the shape (rows, 1)."
            )
        lengths = tuple(shape[axis] for axis in sorted(check_axes(axes, len(shape))))
        if 0 in check_axes(axes, len(shape)):
            raise SettingError(f"{self.label} cannot work along the rows of shape {shape}.")
        if None in lengths:
            raise SettingError(
                f"{self.label} has a weight for each feature, but in shape {shape} their number is "
                "open. Give Input a fixed length, or reduce that axis with global pooling."
            )
        if self.built and self.build_shape:
            before = self.build_shape
            had = tuple(before[axis] for axis in sorted(check_axes(axes, len(before))))
            if had != lengths:
                old, new = (" by ".join(map(str, sizes)) for sizes in (had, lengths))
                raise SettingError(
                    f"{self.label} has weights for {old} inputs, but would get {new} here. Use a "
                    "new layer."
                )
        return tuple(length for length in lengths if length)


class Native:
    """What a node of a traced graph applies for a built-in layer: all of it but its activation."""

    def __init__(self, layer: BuiltIn) -> None:
        self.layer = layer

    @property
    def own_weights(self) -> list[Variable]:
        """The layer's."""
        return self.layer.own_weights

    def __call__(self, inputs: Tree, *, training: bool, **extras: Tree) -> Tree:
        layer, trace, parts = self.layer, active_trace(), leaves([inputs, extras])
        training = training and layer.acts_in_training()  # it may have been frozen since
        # The frameworks' layers expect rows first.
        usual = all(is_tensor(x) and has_rows(x.dims) for x in parts)
        if not (trace and usual and layer.has_native_form(inputs) and trace.keeps(layer, training)):
            return layer.spelled_out(inputs, training, **extras)
        trace.count_step()
        keeps_kind = layer.input_kind is None and kind_of(parts[0]) != "float"
        outputs = layer.outputs_like(inputs, parts[0].dtype if keeps_kind else trace.dtype)
        Node(self, (inputs,), {"training": training, **extras}, outputs)
        return outputs
