"""The catalogue of features. Each case is Keras code that runs with `k` as keras or as dualfit.

Settings are exact in float32, because stock Keras rounds them through it.
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

import dualfit
import graphs
import sequences
from dualfit.graph.randomness import noise_pool
from dualfit.graph.trees import map_leaves
from dualfit.training.fitting import prepared
from dualfit.training.options import FitOptions

ROWS, BATCH, EPOCHS = 45, 8, 4  # so the last batch is short
RATE, BETAS = 2.0**-7, {"beta_1": 0.875, "beta_2": 1 - 2.0**-10}


def hidden(*layers, out=2, last=None):
    return lambda k: [
        k.layers.Dense(6),
        *(make(k.layers) for make in layers),
        k.layers.Dense(out, last),
    ]


def tanh(layers):
    return layers.Activation("tanh")


@dataclass
class Case:
    layers: Callable = lambda k: hidden(tanh)(k)
    optimizer: Callable = lambda k: k.optimizers.Adam(RATE, **BETAS)
    loss: Callable = lambda k: "mse"
    metrics: Callable = lambda k: []
    targets: str = "numbers"
    shape: tuple = (4,)
    fit: dict = field(default_factory=dict)
    network: Callable | None = None  # makes a model that is no Sequential, in place of `layers`
    arrange: Callable = lambda x, y: (x, y)  # makes its inputs and targets
    loss_weights: object = None
    # Keras rounds the constants in gelu and in the leaky_relu function to float32.
    keras_rounds: bool = False
    # It does the same to the 0.96 in Nadam, and to the log of 2 in log_cosh.
    keras_rounds_in_fit: bool = False

    def data(self):
        random = np.random.default_rng(1)
        x = random.normal(size=(ROWS, *self.shape))
        x[0] = 0  # with zero biases, this row lands on every activation's kink
        signal = x.reshape(ROWS, -1)[:, :3] + random.normal(0, 0.5, (ROWS, 3))
        y = {
            "numbers": signal[:, :2] * 2,
            "binary": (signal[:, :1] > 0.3) * 1.0,
            "tags": (signal[:, :2] > 0) * 1.0,
            "labels": signal.argmax(1),
            "one_hot": np.eye(3)[signal.argmax(1)],
        }[self.targets]
        return self.arrange(x, y)

    def model(self, k=dualfit, **settings):
        model = (self.network or self.sequential)(k, **settings)
        metrics = self.metrics(k) or None
        model.compile(self.optimizer(k), self.loss(k), self.loss_weights, metrics)
        return model

    def sequential(self, k, **settings):
        layers = self.layers(k)
        for layer in layers:
            if isinstance(layer, k.layers.Normalization) and not layer.get_config()["mean"]:
                layer.adapt(self.data()[0] * 2 + 1)
        return k.Sequential([k.Input(self.shape), *layers], **settings)

    @property
    def arguments(self):
        return {"batch_size": BATCH, "epochs": EPOCHS, "verbose": 0, **self.fit}


def take(arrays, rows):
    return map_leaves(lambda values: None if values is None else values[rows], arrays)


def steps_of(model, x, y, **arguments):
    """Yield each step that `fit` would take: its rows, and each of its noises."""
    options = FitOptions(**arguments)
    with prepared([model.learner], x, y, options, [[]]) as (run,):
        steps = run.next_steps(options.epochs, range(run.plan.steps))
    noises = run.task.recipe.noises
    sizes = [run.plan.batch * np.prod(noise.shape) for noise in noises]
    pools = [
        noise_pool(*noise[:2], size, model.dtype) for noise, size in zip(noises, sizes, strict=True)
    ]
    for rows, size, offsets in zip(steps.rows, steps.sizes, steps.offsets, strict=True):
        each = zip(pools, offsets, noises, strict=True)
        yield rows[:size], [np.resize(pool[at:], (size, *noise.shape)) for pool, at, noise in each]


def optimizer(name, *args, **kwargs):
    return Case(optimizer=lambda k: getattr(k.optimizers, name)(*args, **kwargs))


def schedule(name, *args, momentum=0.5, **kwargs):
    def make(k):
        numbers = [np.float64(value) if isinstance(value, float) else value for value in args]
        return k.optimizers.SGD(getattr(k.optimizers.schedules, name)(*numbers, **kwargs), momentum)

    return Case(optimizer=make)


def classifier(targets, last, loss, metrics=lambda k: ["accuracy"], fit=None, **settings):
    outputs = {"binary": 1, "tags": 2}.get(targets, 3)
    return Case(
        hidden(tanh, out=outputs, last=last),
        loss=lambda k: getattr(k.losses, loss)(**settings),
        metrics=metrics,
        targets=targets,
        fit=fit or {},
    )


def activation(name, **settings):
    return Case(
        lambda k: [k.layers.Dense(6, name), k.layers.Dense(5, name), k.layers.Dense(2)], **settings
    )


def penalized(k):
    r, dense = k.regularizers, k.layers.Dense
    return [
        dense(6, "tanh", kernel_regularizer=r.L1L2(2**-8, 2**-6), bias_regularizer=r.l1(2**-7)),
        dense(2, kernel_regularizer=r.l2(2**-5)),
    ]


def frozen(k):
    L = k.layers
    return [
        L.Dense(6, "tanh", trainable=False, kernel_regularizer=k.regularizers.L2(0.5)),
        L.Dense(5),
        L.BatchNormalization(trainable=False),
        L.Dense(4, "tanh", trainable=False),
        L.Dense(2),
    ]


def nested(k):
    return [
        k.Sequential([k.layers.Dense(6, "tanh"), k.layers.Dense(3, name="code")]),
        k.layers.Dense(2),
    ]


WEIGHTS = np.random.default_rng(2).integers(0, 5, ROWS) / 2
SPARSE, ONE_HOT, BINARY = (
    "SparseCategoricalCrossentropy",
    "CategoricalCrossentropy",
    "BinaryCrossentropy",
)

CHAINS = {
    "linear": Case(lambda k: [k.layers.Dense(2)]),
    "no_bias": Case(
        lambda k: [k.layers.Dense(4, "tanh", use_bias=False), k.layers.Dense(2, use_bias=False)]
    ),
    **{name: activation(name) for name in ("relu", "tanh", "sigmoid", "softmax", "log_softmax")},
    **{name: activation(name) for name in ("silu", "elu", "selu", "softplus")},
    **{name: activation(name, keras_rounds=True) for name in ("gelu", "leaky_relu")},
    "activation_layers": Case(
        hidden(
            lambda L: L.LeakyReLU(0.25),
            lambda L: L.ELU(0.5),
            lambda L: L.ReLU(),
            lambda L: L.Softmax(),
        )
    ),
    "bounded_relu": Case(hidden(lambda L: L.ReLU(1.0, 0.125, 0.25))),
    "flatten": Case(lambda k: [k.layers.Flatten(), *hidden(tanh)(k)], shape=(2, 3)),
    "dropout": Case(
        lambda k: [k.layers.Dropout(0.125), *hidden(tanh, lambda L: L.Dropout(0.5))(k)]
    ),
    "normalization": Case(lambda k: [k.layers.Normalization(), *hidden(tanh)(k)]),
    "inner_normalization": Case(hidden(tanh, lambda L: L.Normalization(None, 0.5, 4.0))),
    "batch_norm": Case(hidden(tanh, lambda L: L.BatchNormalization(momentum=0.875))),
    "batch_norm_after_bias": Case(hidden(lambda L: L.BatchNormalization(scale=False), tanh)),
    "batch_norm_of_one_row": Case(
        hidden(tanh, lambda L: L.BatchNormalization()), fit={"batch_size": 11}
    ),
    "layer_norm": Case(
        hidden(lambda L: L.LayerNormalization(), tanh, lambda L: L.LayerNormalization(center=False))
    ),
    "penalties": Case(penalized),
    "frozen": Case(frozen, lambda k: k.optimizers.AdamW(RATE, 0.25, **BETAS)),
    "nested": Case(nested),
    "sgd": optimizer("SGD", RATE),
    "momentum": optimizer("SGD", RATE, 0.875, weight_decay=0.25),
    "nesterov": optimizer("SGD", RATE, 0.875, True),
    "amsgrad": optimizer("Adam", RATE, 0.5, 0.5, amsgrad=True),
    "adamw": optimizer("AdamW", RATE, 0.25, **BETAS),
    "rmsprop": optimizer("RMSprop", RATE),
    "rmsprop_centered": optimizer("RMSprop", RATE, 0.75, 0.5, 1e-3, True, weight_decay=0.125),
    "nadam": replace(optimizer("Nadam", RATE, **BETAS), keras_rounds_in_fit=True),
    "adamax": optimizer("Adamax", RATE, 0.75, 0.875, 2.0**-10, weight_decay=0.125),
    "adagrad": optimizer("Adagrad", 2.0**-5, 0.125, 2.0**-10),
    "adadelta": optimizer("Adadelta", 0.5, 0.875, 2.0**-14),
    "clipnorm": optimizer("SGD", 0.125, clipnorm=0.5),
    "clipvalue": optimizer("SGD", 0.125, clipvalue=0.125),
    "global_clipnorm": optimizer("SGD", 0.125, global_clipnorm=0.5),
    "exponential": schedule("ExponentialDecay", 2.0**-5, 7, 0.5),
    "staircase": schedule("ExponentialDecay", 2.0**-5, 7, 0.5, staircase=True),
    "cosine": schedule("CosineDecay", 2.0**-5, 16, 0.25),
    "restarts": schedule("CosineDecayRestarts", 2.0**-5, 4, 2.0, 0.5, 0.125),
    "inverse_time": schedule("InverseTimeDecay", 2.0**-5, 5, 0.5, staircase=True),
    "polynomial": schedule("PolynomialDecay", 2.0**-5, 9, 2.0**-8, 2.0, cycle=True),
    "piecewise": schedule("PiecewiseConstantDecay", [5, 11], [2.0**-5, 2.0**-7, 2.0**-6]),
    "warmup": schedule("CosineDecay", 0.0, 12, warmup_target=2.0**-5, warmup_steps=5),
    "mae": Case(
        loss=lambda k: "mae",
        metrics=lambda k: ["mse", "mae", k.metrics.RootMeanSquaredError(), k.metrics.R2Score()],
    ),
    "huber": Case(loss=lambda k: k.losses.Huber(0.5)),
    "summed": Case(loss=lambda k: k.losses.MeanSquaredError(reduction="sum")),
    "sample_weight": Case(metrics=lambda k: ["mae"], fit={"sample_weight": WEIGHTS}),
    "weighted_mean": Case(
        loss=lambda k: k.losses.Huber(reduction="mean_with_sample_weight"),
        fit={"sample_weight": WEIGHTS},
    ),
    "binary": classifier(
        "binary",
        "sigmoid",
        BINARY,
        lambda k: [
            "accuracy",
            k.metrics.Precision(name="p"),
            k.metrics.Recall(0.25, name="r"),
            "AUC",
            k.metrics.AUC(curve="PR", name="pr"),
        ],
    ),
    "binary_logits": classifier(
        "tags",
        None,
        BINARY,
        lambda k: [
            k.metrics.BinaryAccuracy(threshold=0.0),
            k.metrics.AUC(from_logits=True, name="auc"),
        ],
        from_logits=True,
        label_smoothing=0.25,
    ),
    "one_hot": classifier("one_hot", "softmax", ONE_HOT),
    "one_hot_logits": classifier("one_hot", None, ONE_HOT, from_logits=True, label_smoothing=0.375),
    "sparse": classifier("labels", "softmax", SPARSE),
    "sparse_logits": classifier("labels", None, SPARSE, from_logits=True),
    "class_weight": classifier("labels", "softmax", SPARSE, fit={"class_weight": {0: 0.5, 2: 3.0}}),
}
# The cases that `from_keras` and `from_torch` do not read back.
GRAPHS = {
    "rows_of_any_rank": Case(
        graphs.sequence_layers, lambda k: k.optimizers.SGD(RATE), shape=(3, 2)
    ),
    "batch_norm_of_channels": Case(graphs.channel_layers, shape=(3, 2)),
    "other_activations": Case(network=graphs.other_activations),
    "other_layers": Case(graphs.other_layers, shape=(3, 2)),
    "other_noise": Case(graphs.other_noise, shape=(3, 2)),
    "signals": Case(graphs.signal_layers, shape=(9, 2)),
    "images": Case(graphs.image_layers, shape=(7, 6, 2)),
    "plain_convnet": Case(graphs.plain_convnet, shape=(6, 5, 1)),
    "frozen_start": Case(graphs.frozen_start, shape=(4, 4, 2)),
    "volumes": Case(graphs.volume_layers, shape=(3, 4, 3, 1)),
    "global_pooling": Case(network=graphs.global_pooling, shape=(12,)),
    "recurrence": Case(sequences.recurrent_layers, shape=(4, 2)),
    "recurrent_dropout": Case(sequences.recurrent_dropout, shape=(3, 2)),
    "wrappers": Case(sequences.wrappers, shape=(12,)),
    "encoder_decoder": Case(network=sequences.encoder_decoder, shape=(5, 2)),
    "masked_words": Case(network=sequences.masked_words, shape=(5,), arrange=sequences.tokens),
    "masked_values": Case(sequences.masked_values, shape=(4, 2), arrange=sequences.padded),
    "masked_loss": Case(
        sequences.tagger,
        loss=lambda k: "sparse_categorical_crossentropy",
        metrics=lambda k: ["accuracy", "sparse_categorical_crossentropy"],
        shape=(5,),
        arrange=sequences.tags,
    ),
    "ignored_class": Case(
        network=sequences.untagged,
        loss=lambda k: k.losses.SparseCategoricalCrossentropy(ignore_class=-1),
        shape=(5,),
        arrange=lambda x, y: (x, sequences.tags(x, y)[1] - 1),
    ),
    "attention": Case(network=sequences.attention, shape=(5,), arrange=sequences.tokens),
    "attention_over_images": Case(network=sequences.attention_over_images, shape=(2, 3, 2)),
    "constrained": Case(graphs.constrained, shape=(3, 2)),
    "own_schedule": Case(optimizer=graphs.warm_up),
    "regression_losses": Case(
        keras_rounds_in_fit=True,
        network=graphs.many_heads(None, "softplus", None, None, "exponential"),
        loss=lambda k: ["mape", "msle", "log_cosh", "cosine_similarity", "poisson"],
        metrics=lambda k: [
            ["mape"],
            ["msle"],
            [k.metrics.LogCoshError()],
            ["cosine_similarity"],
            ["poisson"],
        ],
        arrange=lambda x, y: (x, [np.abs(x[:, 1:]) + 1] * 5),
    ),
    "class_losses": Case(
        network=graphs.many_heads("tanh", None, None, "softmax", "softmax", *["sigmoid"] * 3),
        loss=lambda k: [
            *("hinge", "squared_hinge", "categorical_hinge", "kl_divergence"),
            k.losses.CategoricalFocalCrossentropy(label_smoothing=0.375),
            k.losses.BinaryFocalCrossentropy(True, 0.375),
            k.losses.Dice(),
            k.losses.Tversky(0.25, 0.75),
        ],
        metrics=lambda k: [
            *(["hinge"], ["squared_hinge"], ["categorical_hinge"], ["kl_divergence"]),
            ["categorical_crossentropy"],
            ["binary_crossentropy", k.metrics.TruePositives(name="tp")],
            [k.metrics.FalsePositives(0.25, name="fp"), k.metrics.TrueNegatives(name="tn")],
            [k.metrics.FalseNegatives(name="fn")],
        ],
        targets="one_hot",
        arrange=lambda x, y: (x, [y] * 8),
    ),
    "own_functions": Case(graphs.own_functions, loss=graphs.pinball, metrics=graphs.own_metrics),
    "loss_of_the_batch": Case(loss=graphs.spread_loss),
    "embedding": Case(
        lambda k: [k.layers.Embedding(9, 3), k.layers.Flatten(), *hidden(tanh)(k)],
        arrange=lambda x, y: (np.abs(x * 3) // 1 % 9, y),
    ),
    "merges": Case(network=graphs.merges),
    "operators": Case(network=graphs.operators),
    "shared_models": Case(network=graphs.siamese, arrange=lambda x, y: ([x, x[::-1] * 2], y)),
    "subclassed": Case(network=graphs.subclassed),
    "sampling": Case(network=graphs.sampling),
    "two_heads": Case(
        network=graphs.two_heads,
        loss=lambda k: ["mse", "sparse_categorical_crossentropy"],
        loss_weights=[0.25, 2.0],
        metrics=lambda k: [["mae"], ["accuracy"]],
        arrange=lambda x, y: (x, [y, y.argmax(1)]),
    ),
    "everything": Case(
        network=graphs.everything,
        optimizer=lambda k: k.optimizers.SGD(2.0**-5, 0.5),
        loss=lambda k: {"price": graphs.pinball(k), "sold": "binary_crossentropy"},
        loss_weights={"price": 0.5, "sold": 1.5},
        metrics=lambda k: {"price": ["mae"], "sold": ["accuracy"]},
        arrange=lambda x, y: (
            {"size": x, "shop": (np.abs(x[:, :2]) * 3).astype("int32") % 7},
            {"price": y, "sold": (y[:, :1] > 0) * 1.0},
        ),
    ),
}
CASES = CHAINS | GRAPHS


def trained(name, dtype="float64"):
    case = CASES[name]
    model, (x, y) = case.model(dtype=dtype, seed=0, device="cpu"), case.data()
    model.fit(x, y, **case.arguments)
    return model, map_leaves(lambda v: v.astype(dtype) if v.dtype.kind == "f" else v, x), y


def comparable(model, weights):
    """Leave out a bias that feeds batch normalisation, the running mean after it, and keys' bias.

    The true gradient of such a bias is zero, and a stock Adam turns the rounding in it into steps.
    """
    recipe = model.learner.task(True, model.learner.target_shapes).recipe
    inert = {parameter.variable for parameter in recipe.parameters if parameter.inert}
    pairs = zip(weights, model.weights, strict=True)
    names = ("key_bias", "moving_mean") if inert else ("key_bias",)
    return [values for values, own in pairs if own not in inert and own.name not in names]


def stop_early(k, **settings):
    """A fit that its callbacks steer, as a script would write it for either library."""
    case = CASES["tanh"]
    model = case.model(k, **settings)
    model.set_weights(case.model(dualfit, dtype="float64", seed=0).get_weights())
    model.compile(k.optimizers.SGD(0.25), "mse", metrics=["mae"])
    callbacks = [
        k.callbacks.ReduceLROnPlateau(factor=0.5, patience=2, cooldown=1, min_delta=0.01),
        k.callbacks.EarlyStopping("val_mae", 0.002, 7, mode="min", restore_best_weights=True),
    ]
    arguments = {"validation_split": 0.3, "shuffle": False, "initial_epoch": 3, "verbose": 0}
    history = model.fit(*case.data(), BATCH, 200, callbacks=callbacks, **arguments)
    return {"weights": model.get_weights(), "history": history.history, "epoch": history.epoch}
