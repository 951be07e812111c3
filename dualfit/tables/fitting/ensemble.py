"""Training small networks of one style as a stack, one on each fold."""

import itertools
import math
from typing import Any, NamedTuple, Self

import numpy as np

from dualfit import ops
from dualfit.errors import DivergenceError
from dualfit.graph.checks import Array
from dualfit.graph.tensors import Value
from dualfit.layers import Dense, Dropout, Input, Layer
from dualfit.losses import Loss
from dualfit.models import Sequential
from dualfit.optimizers import AdamW
from dualfit.optimizers.schedules import CosineDecay
from dualfit.tables.fitting.encoding import Encoding
from dualfit.tables.fitting.job import Job, Settings, Weights
from dualfit.tables.fitting.rows import Folds, folds_of
from dualfit.trainer import round_up
from dualfit.training.many import fit_many

FOLDS = 4
BATCH_PER_ROOT = 2.1  # a batch is about this times the root of the rows
MIN_BATCH, MAX_BATCH = 16, 1024
USUAL_ROWS, USUAL_STEPS, STEPS_POWER, MAX_STEPS = 800, 600, 0.4, 4000
LEAST_BATCHES = 20  # in an epoch, so that few steps are short ones
USUAL_WIDTH = 64  # wider layers sum more inputs, so each weight should move less
DROPOUT, WEIGHT_DECAY, BETA_2 = 0.1, 0.01, 0.99
WARMUP, START_RATE = 0.1, 0.05  # as shares of the steps, and of the peak rate
MIN_INPUTS = 32  # they are padded to a round number, so that many tables share compiled code
MAX_GROUPS = 128  # with more columns, each input is penalised by itself
WINDOW = 2**18  # values encoded at a time


class Style(NamedTuple):
    """How some networks train."""

    rate: float  # at its peak
    sharpness: float  # of the activation: 1 is SiLU, and more is nearer to ReLU
    penalty: float  # on each column's weights, times the root of the rows
    bin_penalty: float = 1  # how many times more the weights of bins count in that


class Duration(NamedTuple):
    """How long networks train. One rule serves every table, by its size."""

    batch: int
    rows: int  # in an epoch; a small table is repeated
    epochs: int

    @classmethod
    def of(cls, rows: int, settings: Settings) -> Self:
        """Choose for a fold. Given `epochs`, each is one pass over the rows."""
        batch = 2 ** round(math.log2(BATCH_PER_ROOT * rows**0.5))
        batch = int(np.clip(batch, MIN_BATCH, MAX_BATCH))
        if settings.epochs:
            return cls(batch, rows, settings.epochs)
        steps = min(MAX_STEPS, USUAL_STEPS * (rows / USUAL_ROWS) ** STEPS_POWER)
        steps *= min(settings.effort, settings.effort**0.5)  # past 1, half goes to more folds
        rows *= max(1, round(LEAST_BATCHES * batch / rows))
        return cls(batch, rows, max(1, round(steps * batch / rows)))


class Network(Layer):
    """Dense layers, with a group penalty that lets all of a useless column's weights fade together.

    What differs between tables and styles is in frozen weights, so it needs no code of its own.
    """

    def __init__(self, hidden: tuple[int, ...], outputs: int, is_grouped: bool) -> None:
        super().__init__()
        self.hidden, self.is_grouped = [Dense(units) for units in hidden], is_grouped
        self.dropout, self.last = Dropout(DROPOUT), Dense(outputs, kernel_initializer="zeros")

    def build(self, input_shape: Any) -> None:
        groups = (MAX_GROUPS,) if self.is_grouped else ()
        self.penalties = self.add_weight((*groups, input_shape[-1]), "zeros", trainable=False)
        self.sharpness = self.add_weight((1,), "ones", trainable=False)

    def call(self, inputs: Value, training: bool | None = None) -> Value:
        x = inputs
        for layer in self.hidden:
            x = layer(x)
            x = self.dropout(x * ops.sigmoid(self.sharpness * x), training=training)
        squares = ops.square(self.penalties) * ops.sum(ops.square(self.hidden[0].kernel), axis=1)
        squares = ops.sum(squares, axis=1) if self.is_grouped else squares
        self.add_loss(ops.sum(ops.sqrt(squares + 1e-8)))  # whose slope must be finite at 0
        return self.last(x)

    def plain_weights(self, inputs: int) -> Weights:
        """Return the weights with which plain SiLU layers do the same, on the inputs unpadded."""
        sharpness = float(self.sharpness.numpy()[0])
        layers = (layer.get_weights() for layer in (*self.hidden, self.last))
        weights = [own.astype(float) for own in itertools.chain(*layers)]
        weights[0] = weights[0][:inputs] * sharpness
        weights[1:-1:2] = [bias * sharpness for bias in weights[1:-1:2]]
        weights[-2] /= sharpness
        return weights


class Ensemble:
    """A job's rows, encoded and dealt into folds."""

    def __init__(self, job: Job, encoding: Encoding, y: Array) -> None:
        self.job, self.encoding, self.inputs = job, encoding, len(encoding.sources)
        count = round(FOLDS * max(1, job.settings.effort) ** 0.5)
        self.folds: Folds = folds_of(job.rows, y[:, 0], count, job.random("folds"))
        self.z = np.zeros((len(y), max(MIN_INPUTS, round_up(self.inputs))), np.float32)
        size = max(1, WINDOW // self.inputs)
        for start in range(0, len(y), size):
            rows = slice(start, start + size)
            self.z[rows, : self.inputs] = encoding(job.scaled(job.x[rows]))

    def train(self, style: Style, y: Array, outputs: int, loss: Loss) -> list[Weights]:
        """Return each fold's network. None stops early: the blend allows for one that overfits."""
        job, settings = self.job, self.job.settings
        duration = Duration.of(max(map(len, self.folds[0])), settings)
        random = job.random(f"networks {style.sharpness}")
        members = [self._member(style, outputs, random) for _ in self.folds[0]]
        peak = style.rate * min(1, USUAL_WIDTH / max(settings.hidden)) ** 0.5
        peak = settings.learning_rate or peak
        steps = duration.epochs * -(-duration.rows // duration.batch)
        warmup = int(WARMUP * steps)
        rate = CosineDecay(
            START_RATE * peak, steps - warmup, warmup_target=peak, warmup_steps=warmup
        )
        for model, _ in members:
            model.compile(AdamW(rate, WEIGHT_DECAY, beta_2=BETA_2), loss)
        # Tempered, or a few much-copied rows would be all that the networks learn.
        weights = job.rows.tempered.astype(np.float32)
        histories = fit_many(
            [model for model, _ in members],
            self.z,
            y.astype(np.float32),
            rows=[np.resize(rows, duration.rows) for rows in self.folds[0]],  # so that they stack
            sample_weight=None if (weights == 1).all() else weights,
            batch_size=duration.batch,
            epochs=duration.epochs,
            verbose=settings.verbose,
        )
        if any(history.error for history in histories):
            raise DivergenceError("Training diverged. Lower learning_rate, or leave it at None.")
        return [network.plain_weights(self.inputs) for _, network in members]

    def _member(
        self, style: Style, outputs: int, random: np.random.Generator
    ) -> tuple[Sequential, Network]:
        settings, width = self.job.settings, self.z.shape[1]
        groups = np.unique(self.job.owners[self.encoding.sources], return_inverse=True)[1]
        network = Network(settings.hidden, outputs, bool(groups.max() < MAX_GROUPS))
        seed = int(random.integers(2**31))
        model = Sequential([Input((width,)), network], seed=seed, **settings.placement)

        penalties, inputs = np.zeros(network.penalties.shape), np.arange(self.inputs)
        places = (groups, inputs) if network.is_grouped else inputs
        factors = np.where(inputs < len(self.encoding.clipped), 1, style.bin_penalty)
        penalties[places] = factors * style.penalty / len(self.z) ** 0.5
        network.penalties.assign(penalties)
        network.sharpness.assign([style.sharpness])
        # Indicators and bins vary little, so the usual scale would start the units too quiet.
        variance = max(1, self.z[:1000].var(0, float).sum())
        kernel = np.zeros((width, settings.hidden[0]))
        kernel[inputs] = random.normal(0, variance**-0.5, (self.inputs, settings.hidden[0]))
        network.hidden[0].kernel.assign(kernel)
        return model, network
