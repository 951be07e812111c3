"""Finding out why a port trains differently: by description first, then by running both."""

import dataclasses
import textwrap
from collections.abc import Iterator
from typing import Any

import numpy as np

from dualfit import regularizers
from dualfit.data import inputs, targets
from dualfit.data.arrays import Source
from dualfit.data.examples import Target
from dualfit.display.progress import printable
from dualfit.display.reports import Report
from dualfit.errors import DataError, SettingError
from dualfit.graph import checks
from dualfit.graph.checks import Array
from dualfit.graph.lowering import Feed
from dualfit.graph.shapes import fitted_shape
from dualfit.layers import Flatten, Normalization
from dualfit.layers.activations import nonlinearity_of
from dualfit.losses import SparseCategoricalCrossentropy
from dualfit.losses.probabilistic import Categorical
from dualfit.models.blueprint import blueprint_of
from dualfit.parity.gaps import Gaps
from dualfit.porting import structure, training
from dualfit.porting.blueprint import Blueprint, Port, keras_converter, torch_converter
from dualfit.porting.chain import Chain, parameters_of
from dualfit.porting.convert import assemble, keras_chain
from dualfit.porting.findings import KERAS_LOSS, KINDS, REBUILD, Finding
from dualfit.porting.obstacles import UnconvertibleError

BATCH = 32
UNSEEN = (
    "Not seen: your own training loop, with its zero_grad, scheduler, clipping and batches; and "
    "dropout's masks, as both copies ran without it."
)


@dataclasses.dataclass(repr=False)
class Diagnosis:
    """How a port differs from its Keras model. It prints as a report.

    `first_divergence` is the step, counted from 1, at which copies of the two parted, and `layer`
    is where; both are None if they did not.
    """

    findings: list[Finding]
    first_divergence: int | None
    layer: str | None
    notes: list[str]

    @property
    def agree(self) -> bool:
        """Whether the port is faithful."""
        return not self.findings

    def __repr__(self) -> str:
        def wrap(text: str, first: str = "") -> str:
            margin = " " * len(first)
            return textwrap.fill(
                printable(text), 100, initial_indent=first, subsequent_indent=margin
            )

        entries = [
            f"{wrap(f'[{f.kind}] {f.what}', f'{number}. ')}\n     {printable(f.fix)}"
            for number, f in enumerate(self.findings, 1)
        ]
        return "\n\n".join([self._title, *entries, "\n".join(map(wrap, self.notes))])

    def _repr_html_(self) -> str:
        rows = [(finding.kind, finding.what, finding.fix) for finding in self.findings]
        return Report(
            self._title, ("Kind", "Difference", "Fix"), rows, "lll", self.notes
        )._repr_html_()

    @property
    def _title(self) -> str:
        count = len(self.findings)
        if self.agree:
            return "The port is faithful: no differences found."
        return "1 difference:" if count == 1 else f"{count} differences, the most serious first:"


@checks.strict
def diagnose(
    keras_model: Any, module: Any, optimizer: Any, loss: Any, x: Any, y: Any, *, steps: int = 30
) -> Diagnosis:
    """Compare a compiled Keras model with its torch port, given y as the torch loop passes it.

    Their descriptions are compared; then float64 copies take `steps` steps in their own
    frameworks, from Keras's weights and on the same batches. Nothing passed in is changed.
    """
    steps = checks.count("steps", steps)
    if optimizer is None or loss is None:
        raise SettingError("diagnose needs the port's optimizer and its loss, not None.")
    keras = keras_chain(keras_model)
    if keras.loss is None or keras.optimizer is None:
        if keras.notes and keras_model.compiled:
            raise SettingError(f"diagnose cannot follow its training. {' '.join(keras.notes)}")
        raise SettingError("The Keras model is not compiled; compile it as you train it.")
    inexact = keras.notes
    keras = dataclasses.replace(keras, layers=structure.split(keras), dtype="float64", notes=[])
    try:
        port = torch_converter().inspect_port(module, optimizer, loss)
    except UnconvertibleError as error:
        cause = " ".join(f"{part}: {why}." for part, why in error.obstacles)
        finding = Finding(
            "unsupported", f"torch has what the Keras model does not. {cause}", REBUILD
        )
        return Diagnosis([finding], None, None, ["Nothing else was compared.", UNSEEN])
    torch = port.chain
    rows = _checked_rows(keras, Source("x", x), Source("y", y))
    flat = rows[1].flat

    findings = [*structure.compare_networks(keras, torch, port.links)]
    findings += training.compare_optimizers(keras, torch)
    if keras.loss and torch.loss:
        findings += training.compare_losses(keras.loss, torch.loss, keras.outputs)
    if _decay_is_penalty(keras, torch):
        findings = [f for f in findings if f.kind not in ("regularizer", "weight_decay")]
    lined_up = type(loss).__name__ == "KerasLoss" or isinstance(torch.loss, Categorical | None)
    if not lined_up and keras.outputs == 1 and flat != torch.flat_output:
        shapes = ("(rows,)", "(rows, 1)")[:: 1 if flat else -1]
        what = (
            f"y has shape {shapes[0]} but the module's output {shapes[1]}. Keras lines them up; "
            "torch broadcasts them to (rows, rows), or fails."
        )
        findings.append(Finding("target_broadcast", what, f"y = y.reshape(-1{', 1' * flat})"))

    step, layer, verdict = _run_both(keras, port, (module, optimizer, loss), rows, steps)
    if step and port.obstacle:
        what = f"The loss may differ. Keras has {keras.loss}; as for torch's, {port.obstacle}."
        findings.append(Finding("loss", what, KERAS_LOSS))
    if step and not findings:
        findings.append(Finding("unexplained", verdict, REBUILD))
    notes = [verdict, *inexact, *_caveats(port), UNSEEN]
    return Diagnosis(sorted(findings, key=lambda f: KINDS.index(f.kind)), step, layer, notes)


def _checked_rows(keras: Chain, x: Source, y: Source) -> tuple[Source, Source]:
    """Check the data as a fit would. It is left unscaled, as each framework scales it."""
    loss, output = keras.loss, keras.shapes[-1]
    if isinstance(loss, Categorical) and y.width == 1:  # torch takes labels for either kind
        loss = SparseCategoricalCrossentropy(loss.from_logits)
    inputs.check_rows([x, y])
    if fitted_shape(x.shape, keras.input_shape) is None:
        inputs.check_shape(x, keras.input_shape, isinstance(keras.layers[0], Flatten))
    target = Target(y, loss, output[-1], Feed(0, targets.target_shape(y, loss, output), "float64"))
    for start, window in x.windows():
        x.check_finite(start, window)
        target.read_checked(slice(start, start + len(window)))
    return x, y


def _batches(
    rows: tuple[Source, Source], steps: int, keras: Chain, for_torch: bool
) -> Iterator[tuple[Array, Array]]:
    features, wanted = rows
    size, outputs = min(BATCH, features.rows), keras.outputs
    for step in range(steps):
        chosen = np.arange(step * size, (step + 1) * size) % features.rows
        x = features.read(chosen).astype(float).reshape(size, *features.shape)
        y = wanted.read(chosen).astype(float)
        labels = isinstance(keras.loss, Categorical) and wanted.width == 1
        if labels and for_torch:
            y = y[:, 0].astype(np.int64)
        elif labels and not isinstance(keras.loss, SparseCategoricalCrossentropy):
            y = (y == np.arange(outputs)).astype(float)
        elif for_torch and wanted.flat:
            y = y[:, 0]
        yield x, y


def _run_both(
    keras: Chain, port: Port, parts: tuple[Any, Any, Any], rows: tuple[Source, Source], steps: int
) -> tuple[int | None, str | None, str]:
    """Return the step and the layer at which copies part, and a sentence that says so."""
    model = assemble(keras, None, 0)
    blueprint = blueprint_of(model.learner)
    gaps, compared = Gaps(model, 0.0, _tolerance(keras, port)), _comparable(blueprint, port)
    same_loss = not _decay_is_penalty(keras, port.chain)
    names = [layer.name for layer in keras.layers if parameters_of(layer)]
    ours = keras_converter().trace(blueprint, _batches(rows, steps, keras, False))
    theirs = torch_converter().trace(parts, keras.layers, _batches(rows, steps, keras, True))
    try:
        for step, (b, a) in enumerate(zip(theirs, ours, strict=True), 1):
            for name, left, right in zip(names, a.outputs, b.outputs, strict=True):
                gap = np.abs(left - right.reshape(left.shape)).max() / (np.abs(left).max() + 1e-300)
                if step == 1 and not gap <= gaps.tolerance:
                    where = f"by {gap:.1e} in the output of layer {name!r}"
                    return 1, name, f"From the same weights, the runs part at step 1, {where}."
            weights = np.stack([a.weights, b.weights]) * compared
            gaps.add(np.array([[a.loss], [b.loss]]) * same_loss, weights[:, None])
            if gaps.first_divergence:
                break
    except (SettingError, DataError) as error:
        return 1, None, f"The two cannot be run side by side. {str(error).partition('; pass')[0]}."
    if gaps.grew:
        return None, None, gaps.verdict()
    return gaps.first_divergence, gaps.layer, f"From the same weights, t{gaps.verdict()[1:]}"


def _decay_is_penalty(keras: Chain, torch: Chain) -> bool:
    """Whether torch's coupled decay is the gradient of Keras's L2 penalties."""
    assert keras.optimizer and torch.optimizer
    decay = torch.optimizer.weight_decay if torch.optimizer.coupled else None
    ours, theirs = (
        [regularizers.factors(w.regularizer) or (0, 0) for w in side.parameters if w.trainable]
        for side in (keras, torch)
    )
    matched = all(not l1 and not structure.differ(2 * l2, decay or -1) for l1, l2 in ours)
    return matched and not keras.optimizer.weight_decay and not any(l2 for _, l2 in theirs)


def _tolerance(keras: Chain, port: Port) -> float | None:
    """Allow for float32's rounding where the float64 copies have inherited it."""
    functions = {found.name for found in map(nonlinearity_of, keras.layers) if found}
    constants = functions & {"gelu", "leaky_relu", "softplus"}
    carried = keras.step or any(isinstance(layer, Normalization) for layer in keras.layers)
    return 1e-6 if constants or (carried and port.chain.dtype == "float32") else None


def _comparable(keras: Blueprint, port: Port) -> Array:
    """Mark the weights that a faithful port must match."""
    mask = np.ones(keras.parameters[-1].span.stop)
    inert = any(parameter.inert for parameter in keras.parameters)
    for p in keras.parameters:
        # Adam turns the rounding in an inert bias into steps, and the running mean follows it.
        noisy = p.inert or (inert and p.variable.name == "moving_mean")
        if noisy or (p.variable.name == "moving_variance" and _unbiased(port)):
            mask[p.span] = 0
    return mask


def _unbiased(port: Port) -> bool:
    return any(getattr(layer, "convention", None) == "torch" for layer in port.chain.layers)


def _caveats(port: Port) -> Iterator[str]:
    if _unbiased(port):
        yield (
            "torch's BatchNorm1d tracks the unbiased variance, n / (n - 1) of Keras's for batches "
            "of n. That leaves training alone and shifts predictions a little."
        )
    if port.hooked:
        yield "The optimizer's own step hooks were not run."
