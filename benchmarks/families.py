"""How long a step takes for images and sequences, and with data that comes in batches."""

import warnings

import keras
import tensorflow as tf
import torch

import dualfit
import jax_peer
from networks import BATCH, EPOCHS, NETWORKS, STEPS, compiled, data_for, dense, images
from timing import figure, heading, race, row, versus

BACKENDS = {"dualfit, torch": "torch", "dualfit, TensorFlow": "tensorflow"}
PEERS = ("Keras", "torch loop", "JAX")


def report(label, fits, columns=PEERS):
    """Print a row, from a function for each peer's ways, as (peer, way), and for each backend."""
    times = {name: value / (STEPS * EPOCHS) * 1e6 for name, value in race(fits, 3).items()}
    peers = {}
    for name in sorted(times.keys() - BACKENDS.keys(), key=times.get):
        peers.setdefault(name[0], times[name])
    cells = [figure(peers.get(name)) for name in columns]
    row([label, *cells, *(versus(times[name], min(peers.values())) for name in BACKENDS)])


def torch_loop(module, batches):
    optimizer = torch.optim.Adam(module.parameters(), fused=True)

    def run():
        for _ in range(EPOCHS):
            for x, y in batches:
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(module(x)[:, 0], y).backward()
                optimizer.step()

    return run


def fit(model, *data, **arguments):
    return lambda: model.fit(*data, epochs=EPOCHS, verbose=0, **arguments)


def layers() -> None:
    warnings.filterwarnings("ignore", ".*destroy the mask")  # Keras says so of its own LSTM
    heading("Microseconds a step (times the fastest peer)", ["network", *PEERS, *BACKENDS])
    for label, (shape, network) in NETWORKS.items():
        x, y = data_for(shape, network)
        cached = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH).cache()
        fits = {}
        for xla in (False, True):
            hints = {"jit_compile": xla, "steps_per_execution": STEPS}
            fits["Keras", xla] = fit(compiled(keras, shape, network, hints), cached, shuffle=False)
        pairs = list(zip(*(torch.tensor(values).split(BATCH) for values in (x, y)), strict=True))
        fits["torch loop", 0] = torch_loop(
            compiled(dualfit, shape, network).to_torch().train(), pairs
        )
        for number, way in enumerate(jax_peer.ways_for(label)):
            for setting in [{"in_python": True}] if network is images else [{}, {"flatten": True}]:
                peer = jax_peer.with_head(way, x, y, BATCH, EPOCHS, **setting)
                fits["JAX", number, *setting] = peer.fit
        for name, backend in BACKENDS.items():
            fits[name] = fit(compiled(dualfit, shape, network, backend=backend), x, y, BATCH)
        report(label, fits)


class Slices(keras.utils.PyDataset):
    def __init__(self, x, y):
        super().__init__()
        self.x, self.y = x, y

    def __len__(self):
        return STEPS

    def __getitem__(self, place):
        rows = slice(place * BATCH, (place + 1) * BATCH)
        return self.x[rows], self.y[rows]


def batches() -> None:
    heading("Microseconds a step (times the fastest peer)", ["source", *PEERS[:2], *BACKENDS])
    x, y = data_for((16,), dense)
    tensors = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
    cached = tf.data.Dataset.from_tensor_slices((x, y)).batch(BATCH).cache()
    sources = {
        "tf.data": cached,
        "DataLoader": torch.utils.data.DataLoader(tensors, BATCH),
        "PyDataset": Slices(x, y),
        "tf.data, and a hook for batches": cached,
    }
    for label, source in sources.items():
        fits = {}
        for name, k in {"Keras": keras, **dict.fromkeys(BACKENDS, dualfit)}.items():
            hook = k.callbacks.LambdaCallback(on_train_batch_end=lambda batch, logs: None)
            hooks = [hook] if "hook" in label else []
            hints = {"jit_compile": True, "steps_per_execution": 1 if hooks else STEPS}
            settings = {"backend": BACKENDS[name]} if k is dualfit else {}
            model = compiled(k, (16,), dense, hints, **settings)
            key = name if k is dualfit else (name, 0)
            fits[key] = fit(model, source, shuffle=False, callbacks=hooks)
        if label == "DataLoader":
            fits["torch loop", 0] = torch_loop(compiled(dualfit, (16,), dense).to_torch(), source)
        report(label, fits, PEERS[:2])
