"""Running copies of a Keras model and its port side by side, from Keras's weights."""

from typing import NamedTuple

import numpy as np

from dualfit.errors import BackendError, DataError, SettingError
from dualfit.graph.checks import Array
from dualfit.graph.trees import refill
from dualfit.graph.variables import Variable
from dualfit.layers import Normalization
from dualfit.layers.activations import nonlinearity_of
from dualfit.losses.probabilistic import Crossentropy
from dualfit.parity.gaps import Gaps
from dualfit.porting.blueprint import keras_converter, torch_converter
from dualfit.porting.diagnosis.port import Port
from dualfit.porting.diagnosis.predicting import Difference, first_difference

ROUNDED = 1e-6  # the gap that float64 copies may inherit from float32's constants
IN_FLOAT32 = 2e-5


class Verdict(NamedTuple):
    """The step and the layer at which the copies part, and a sentence that says so."""

    step: int | None
    layer: str | None
    text: str
    predicts_alike: bool | None = True  # None if that is not known
    has_same_loss: bool = True


def run_both(port: Port, steps: int) -> Verdict:
    """Compare the predictions; and if those agree, some steps of training."""
    if port.predicts_at_random:
        return Verdict(
            None, None, "They were not run side by side, as they predict at random.", None
        )
    try:
        if found := _first_difference(port):
            return Verdict(
                1, found.layer, f"From the same weights, the runs part at step 1, {found}.", False
            )
        if why := _why_not_trained(port):
            return Verdict(None, None, f"They predict alike. Training was not run, as {why}.")
        gaps = _train(port, steps)
    except BackendError as error:
        return Verdict(None, None, f"They predict alike. Training was not run: {error}")
    except (SettingError, DataError) as error:
        return Verdict(1, None, f"The two cannot be run side by side. {str(error).rstrip('.')}.")
    if gaps.grew:
        return Verdict(None, None, gaps.verdict())
    text = f"From the same weights, t{gaps.verdict()[1:]}"
    return Verdict(gaps.first_divergence, gaps.layer, text, True, gaps.loss[0] <= gaps.tolerance)


def _why_not_trained(port: Port) -> str | None:
    if port.keras_obstacles:
        return "the Keras model has parts that dualfit cannot copy"
    if not port.pairing.is_whole:
        return "some of their weights could not be matched"
    return "it draws random numbers besides dropout's" if port.has_other_noise else None


def _first_difference(port: Port) -> Difference | None:
    keras, x = keras_converter(), refill(port.keras.inputs.tree, port.data.inputs())
    try:
        ours = None if port.keras_obstacles else keras.results(port.keras, x)
    except BackendError:
        ours = None
    tolerance = ROUNDED if ours else IN_FLOAT32
    ours = ours or keras.results(port.keras_model, x)
    theirs = torch_converter().results(
        port.module, port.start, port.data.torch_inputs(port.reading.moved)
    )
    classified = {head.place for head in port.keras.heads if isinstance(head.loss, Crossentropy)}
    return first_difference(ours, theirs, classified, tolerance)


def _train(port: Port, steps: int) -> Gaps:
    gaps, back = Gaps(port.keras.model, 0.0, _tolerance(port)), port.pairing.reversed()
    weights = [weight for weight in port.keras.model.weights if not weight.is_statistic]
    ignored, same_loss = _not_compared(port), not port.decay_is_penalty
    batches = port.data.for_torch(steps, port.reading.moved)
    torch_steps = torch_converter().trace(port.parts, port.start, batches)
    keras_steps = keras_converter().trace(port.keras, port.data.for_keras(steps))
    for (torch_loss, arrays), (keras_loss, ours) in zip(torch_steps, keras_steps, strict=True):
        taken = {weight: source.take(arrays) for weight, source in port.reading.sources.items()}
        theirs = back.values(taken.__getitem__)
        flat: list[Array] = [
            np.concatenate([side.get(w, ours[w]) * (w not in ignored) for w in weights], axis=None)
            for side in (ours, theirs)
        ]
        gaps.add(np.array([[keras_loss], [torch_loss]]) * same_loss, np.stack(flat)[:, None])
        if gaps.first_divergence:
            break
    return gaps


def _tolerance(port: Port) -> float | None:
    """Allow for float32's rounding where the float64 copies have inherited it."""
    layers = port.keras.model.all_layers()
    functions = {found.name for found in map(nonlinearity_of, layers) if found}
    is_rounded = functions & {"gelu", "leaky_relu", "softplus"}
    is_rounded |= {"Rescaling", "UpSampling2D", "MultiHeadAttention"} & {
        own.type_name for own in layers
    }
    has_penalty = any(layer.activity_regularizer for layer in layers)
    operands = (operand for node in port.reading.graph.nodes for operand in node.operands)
    has_constants = any(isinstance(operand, np.ndarray) for operand in operands)
    carried = port.keras.step or has_constants or any(isinstance(x, Normalization) for x in layers)
    inherits = carried and port.reading.dtype == "float32"
    return ROUNDED if is_rounded or has_penalty or inherits else None


def _not_compared(port: Port) -> set[Variable]:
    """Return the weights that even a faithful port may not match."""
    # Adam turns the rounding in an inert bias into steps, and the running mean follows it.
    inert = {parameter.variable for parameter in port.keras.parameters if parameter.inert}
    names = {"key_bias", *(["moving_mean"] if inert else [])}
    names |= {"moving_variance"} if port.has_unbiased_variance else set()
    return inert | {weight for weight in port.keras.model.weights if weight.name in names}
