"""Each library set up for a piece of work, as well as it can be. Imports wait until needed.

A contender has `fit()`, which trains from the start and returns the last epoch's loss, and then
`predict(x)`. Early stopping watches every epoch but is too patient to stop, so that all take the
same steps.
"""

import copy
import functools
import itertools
import warnings

from workloads import DROPOUT, Work


def keras_style(k, work: Work, **settings):
    """Build a model with `k` as keras or as dualfit."""
    layers = [k.Input((work.features,))]
    for units in work.hidden:
        layers.append(k.layers.Dense(units, work.activation))
        layers += [k.layers.Dropout(DROPOUT)] if work.extra == "dropout" else []
    last = k.layers.Dense(work.outputs, "softmax" if work.outputs > 1 else None)
    return k.Sequential([*layers, last], **settings)


def compile_model(k, model, work: Work, **settings):
    loss = "sparse_categorical_crossentropy" if work.outputs > 1 else "mse"
    metrics = ["mae"] if work.extra == "metrics" else []
    model.compile(k.optimizers.Adam(work.rate), loss, metrics=metrics, **settings)
    return model


def fit_arguments(k, work: Work) -> dict:
    stopper = k.callbacks.EarlyStopping(patience=work.epochs, restore_best_weights=True)
    return {
        "epochs": work.epochs,
        "verbose": 0,
        "validation_data": work.validation,
        "callbacks": [stopper] if work.extra == "early stopping" else [],
    }


class Dualfit:
    def __init__(self, work: Work, backend: str, device: str = "cpu") -> None:
        import dualfit

        self.k, self.work = dualfit, work
        self.settings = {"backend": backend, "device": device, "dtype": work.dtype}

    def new(self, seed: int = 0):
        model = keras_style(self.k, self.work, **self.settings, seed=seed)
        return compile_model(self.k, model, self.work)

    def fit(self) -> float:
        self.model, work = self.new(), self.work
        history = self.model.fit(*work.training, work.batch, **fit_arguments(self.k, work))
        return history.history["loss"][-1]

    def predict(self, x):
        return self.model.predict(x, verbose=0)


class Keras:
    """Tuned, it has XLA, 64 steps a call and a cached tf.data pipeline. It compiles only once."""

    def __init__(self, work: Work, tuned: bool = False) -> None:
        import keras
        import tensorflow as tf

        self.k, self.work = keras, work
        self.data = {"x": work.training[0], "y": work.training[1], "batch_size": work.batch}
        settings = {}
        if tuned:
            settings = {
                "jit_compile": True,
                "steps_per_execution": min(64, work.steps // work.epochs),
            }
            batches = tf.data.Dataset.from_tensor_slices(work.training).batch(work.batch).cache()
            self.data = {"x": batches.shuffle(10**5).prefetch(64), "shuffle": False}
        self.model = compile_model(keras, keras_style(keras, work), work, **settings)
        self.model.optimizer.build(self.model.trainable_variables)
        self.start = [(v, v.numpy()) for v in self.model.weights + self.model.optimizer.variables]

    def fit(self) -> float:
        for variable, value in self.start:
            variable.assign(value)
        arguments = fit_arguments(self.k, self.work) | {"validation_batch_size": 8192}
        return self.model.fit(**self.data, **arguments).history["loss"][-1]

    def predict(self, x):
        return self.model.predict(x, batch_size=8192, verbose=0)


class ScikitLearn:
    def __init__(self, work: Work) -> None:
        from sklearn.neural_network import MLPClassifier, MLPRegressor

        self.work = work
        self.model = (MLPClassifier if work.outputs > 1 else MLPRegressor)(
            hidden_layer_sizes=work.hidden,
            batch_size=work.batch,
            max_iter=work.epochs,
            learning_rate_init=work.rate,
            alpha=0,
            n_iter_no_change=work.epochs,
            early_stopping=work.validates,
            validation_fraction=(work.held - 0.5) / (work.rows + work.held) if work.held else 0.1,
            random_state=0,
        )

    @staticmethod
    def can(work: Work) -> bool:
        return work.extra not in ("dropout", "metrics")

    def fit(self) -> float:
        with warnings.catch_warnings(action="ignore"):  # that it has not converged
            self.model.fit(*self.work.everything)
        return self.model.loss_ * (1 if self.work.outputs > 1 else 2)  # it halves squared errors

    def predict(self, x):
        return self.model.predict(x)


def torch_module(work: Work):
    import torch
    from torch import nn

    torch.manual_seed(0)
    layers = []
    for inputs, units in itertools.pairwise((work.features, *work.hidden)):
        layers += [nn.Linear(inputs, units), nn.ReLU(inplace=True)]
        layers += [nn.Dropout(DROPOUT)] if work.extra == "dropout" else []
    last = nn.Linear((work.features, *work.hidden)[-1], work.outputs)
    module = nn.Sequential(*layers, last).to(getattr(torch, work.dtype))
    for layer in module:
        if isinstance(layer, nn.Linear):
            nn.init.xavier_uniform_(layer.weight)
            nn.init.zeros_(layer.bias)
    return module


def best_threads(work: Work):
    """Give torch one thread for small steps, which suits it better.

    Not by torch.set_num_threads, which would pin MKL's count for every later contender.
    """
    small = work.batch * max((work.features, *work.hidden)) < 2**14
    return _thread_pools().limit(limits=1 if small else None, user_api="openmp")


@functools.cache
def _thread_pools():
    import threadpoolctl

    return threadpoolctl.ThreadpoolController()


class TorchLoop:
    """Tensors on the device, no DataLoader, fused Adam, and no waiting for the loss in a step."""

    def __init__(self, work: Work, device: str = "cpu") -> None:
        import torch

        self.torch, self.work, self.device = torch, work, device

    def train_on_batch(self, x, y) -> float:
        rows, wanted = self.tensors(x, y)
        self.optimizer.zero_grad()
        loss = self.torch.nn.functional.mse_loss(self.module(rows), wanted)
        loss.backward()
        self.optimizer.step()
        return loss.item()

    def tensors(self, x, y):
        y = y if self.work.outputs > 1 else y[:, None]
        return (self.torch.as_tensor(values, device=self.device) for values in (x, y))

    def fit(self) -> float:
        torch, work = self.torch, self.work
        self.module = module = torch_module(work).to(self.device)
        self.optimizer = optimizer = torch.optim.Adam(module.parameters(), work.rate, fused=True)
        functions = torch.nn.functional
        loss = functions.cross_entropy if work.outputs > 1 else functions.mse_loss
        (x, y), best = self.tensors(*work.training), float("inf")
        held = work.validation and tuple(self.tensors(*work.validation))
        with best_threads(work):
            for _ in range(work.epochs):
                order, losses, errors = torch.randperm(len(x), device=self.device), [], []
                for rows, wanted in zip(
                    x[order].split(work.batch), y[order].split(work.batch), strict=True
                ):
                    optimizer.zero_grad()
                    value = loss(outputs := module(rows), wanted)
                    value.backward()
                    optimizer.step()
                    losses.append(value.detach())
                    if work.extra == "metrics":
                        errors.append(functions.l1_loss(outputs.detach(), wanted))
                if held:
                    with torch.no_grad():
                        score = loss(module(held[0]), held[1]).item()
                    if work.extra == "early stopping" and score < best:
                        best, self.kept = score, copy.deepcopy(module.state_dict())
        return torch.stack(losses).mean().item()

    def predict(self, x):
        with self.torch.inference_mode():
            rows = self.torch.as_tensor(x, device=self.device)
            if len(x) <= 4096:
                return self.module(rows).cpu().numpy()
            return self.torch.cat([self.module(part) for part in rows.split(4096)]).cpu().numpy()


class Skorch:
    def __init__(self, work: Work) -> None:
        self.work = work

    @staticmethod
    def can(work: Work) -> bool:
        return work.extra in ("", "dropout")

    def fit(self) -> float:
        import skorch
        import torch

        work, (x, y) = self.work, self.work.training
        self.net = skorch.NeuralNetRegressor(
            torch_module(work),
            optimizer=torch.optim.Adam,
            optimizer__fused=True,
            lr=work.rate,
            batch_size=work.batch,
            max_epochs=work.epochs,
            train_split=None,
            iterator_train__shuffle=True,
            iterator_valid__batch_size=8192,
            verbose=0,
        )
        with best_threads(work):
            return self.net.fit(x, y[:, None]).history[-1, "train_loss"]

    def predict(self, x):
        return self.net.predict(x)


def jax_scan(work: Work, flatten: bool):
    from jax_peer import Jax

    return Jax(work, flatten)


OURS = {
    "dualfit, torch": lambda work: Dualfit(work, "torch"),
    "dualfit, TensorFlow": lambda work: Dualfit(work, "tensorflow"),
}
PEERS = {
    "scikit-learn": ScikitLearn,
    "torch loop": TorchLoop,
    "skorch": Skorch,
    "Keras": Keras,
    "Keras, tuned": lambda work: Keras(work, tuned=True),
    "JAX": lambda work: jax_scan(work, False),
    "JAX, flat": lambda work: jax_scan(work, True),
}
JAX = ("JAX", "JAX, flat")


def enter(work: Work, names) -> dict:
    """Set up those of some contenders that can do a piece of work."""
    kinds = {name: (OURS | PEERS)[name] for name in names}
    return {name: kind(work) for name, kind in kinds.items() if getattr(kind, "can", bool)(work)}
