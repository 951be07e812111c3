"""Networks in Keras's words, each with a faithful port that is written by hand."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F

from torch_modules import Net


class Port(NamedTuple):
    network: Any  # from `layers` and the inputs to the outputs
    module: Any
    shapes: list  # of each input's rows, in Keras
    moved: bool = False  # whether the module takes its first input with the channels first

    def model(self, k):
        """Return it in Keras or in dualfit, with weights that are all far from their start."""
        inputs = [k.Input(shape) for shape in self.shapes]
        model = k.Model(inputs if inputs[1:] else inputs[0], self.network(k.layers, *inputs))
        random = np.random.default_rng(1)
        drawn = [random.normal(0, 0.3, weight.shape) for weight in model.weights]
        pairs = zip(model.weights, drawn, strict=True)
        model.set_weights([v**2 + 0.5 if "variance" in w.name else v for w, v in pairs])
        return model

    def rows(self, count=16):
        random = np.random.default_rng(0)
        x = [random.normal(size=(count, *shape)).astype("float32") for shape in self.shapes]
        x = [random.integers(9, size=own.shape) if own.shape[1:] == WORDS else own for own in x]
        return x if x[1:] else x[0]

    def predict(self, module, x):
        first, *rest = (torch.tensor(own) for own in (x if isinstance(x, list) else [x]))
        output = module.eval()(first.movedim(-1, 1) if self.moved else first, *rest)
        return (output.movedim(1, -1) if output.ndim == 4 else output).numpy(force=True)


WORDS = (7,)


def convnet(layers, x):
    x = layers.Conv2D(4, 3, 2, "same", name="conv")(x)
    x = layers.LeakyReLU(name="leaky")(x)
    x = layers.MaxPooling2D(name="pool")(x)
    x = layers.Dropout(0.1)(layers.Flatten()(x))
    return layers.Dense(3, "softmax", name="classes")(x)


def convnet_port():
    return nn.Sequential(
        *(nn.ZeroPad2d((0, 1, 0, 1)), nn.Conv2d(2, 4, 3, 2), nn.MaxPool2d(2), nn.LeakyReLU(0.3)),
        *(nn.Flatten(), nn.Dropout(0.1), nn.Linear(24, 3), nn.LogSoftmax(1)),
    )


def residual(layers, image, numbers):
    skip = layers.Conv2D(3, 1, name="skip")(image)
    x = layers.Conv2D(3, 1, activation="relu", name="first")(image)
    x = layers.SeparableConv2D(3, 3, padding="same", name="second")(x)
    x = layers.Add()([skip, layers.BatchNormalization(name="norm")(x)])
    x = layers.Concatenate()([layers.Dense(2, name="side")(numbers), layers.Flatten()(x)])
    return layers.Dense(1, name="out")(layers.LayerNormalization(name="last_norm")(x))


def residual_port():
    def forward(m, image, numbers):
        x = m.norm(m.mix(m.apart(F.relu(m.first(image))))) + m.skip(image)
        return m.out(m.last_norm(torch.cat([m.side(numbers), x.flatten(1)], 1)))

    return Net(
        forward,
        out=nn.Linear(29, 1),
        first=nn.Conv2d(3, 3, 1),
        skip=nn.Conv2d(3, 3, 1),
        apart=nn.Conv2d(3, 3, 3, padding=1, groups=3, bias=False),
        mix=nn.Conv2d(3, 3, 1),
        norm=nn.BatchNorm2d(3, 1e-3, 0.01),
        side=nn.Linear(2, 2),
        last_norm=nn.LayerNorm(29, 1e-3),
    )


def recurrent(layers, words):
    x = layers.Embedding(9, 3, name="words")(words)
    x = layers.Bidirectional(layers.GRU(2, return_sequences=True), name="gru")(x)
    return layers.Dense(1, name="out")(layers.LSTM(3, name="lstm")(x))


def recurrent_port():
    module = Net(
        lambda m, words: m.out(m.lstm(m.gru(m.words(words))[0])[0][:, -1]),
        words=nn.Embedding(9, 3),
        gru=nn.GRU(3, 2, batch_first=True, bidirectional=True),
        lstm=nn.LSTM(4, 3, batch_first=True),
        out=nn.Linear(3, 1),
    )
    module.lstm.bias_hh_l0.requires_grad_(False)
    return module


def generator(layers, x):
    x = layers.BatchNormalization(name="norm")(layers.Dense(24, "tanh", name="seed")(x))
    return layers.Conv2DTranspose(2, 4, 2, "same", name="up")(layers.Reshape((2, 3, 4))(x))


def generator_port():
    return nn.Sequential(
        *(nn.Linear(3, 24), nn.Tanh(), nn.BatchNorm1d(24, 1e-3, 0.01)),
        *(nn.Unflatten(1, (4, 2, 3)), nn.ConvTranspose2d(4, 2, 4, 2, 1)),
    )


def attending(layers, x):
    x = layers.Conv1D(4, 2, name="conv")(x)
    x = layers.MultiHeadAttention(2, 2, name="attention")(x, x)
    return layers.Dense(1, name="out")(layers.GlobalAveragePooling1D()(x))


def attending_port():
    def forward(m, x):
        x = m.conv(x).permute(2, 0, 1)
        return m.out(m.attention(x, x, x)[0].mean(0))

    return Net(
        forward, conv=nn.Conv1d(3, 4, 2), attention=nn.MultiheadAttention(4, 2), out=nn.Linear(4, 1)
    )


def gated(layers, x):
    """Its branches have like shapes, and the port names and writes them in other orders."""
    a, b = layers.Dense(3, "sigmoid")(x), layers.Dense(3, "tanh")(x)
    c, d = (layers.Dense(3)(layers.Dense(3, name)(x)) for name in ("relu", "tanh"))
    e, f = layers.Dense(3)(x), layers.Dense(3)(x)
    both = layers.Add()([layers.Multiply()([a, b]), c, d, layers.Subtract()([e, f])])
    return layers.Dense(1, name="out")(both)


def gated_port():
    def forward(m, x):
        less = m.f(x)
        rest = m.d2(m.d(x).tanh()) + m.c2(m.c(x).relu())
        return m.out((m.e(x) - less) + rest + m.b(x).tanh() * m.a(x).sigmoid())

    names = ("f", "e", "d2", "d", "c2", "c", "b", "a")
    return Net(forward, out=nn.Linear(3, 1), **{name: nn.Linear(3, 3) for name in names})


def digits(layers, x):
    x = layers.LayerNormalization((1, 2, 3), name="norm")(layers.Conv2D(2, 2, name="conv")(x))
    x = layers.Dense(12, name="hidden")(layers.PReLU(name="bend")(layers.Flatten()(x)))
    return layers.Reshape((2, 2, 3))(x)


def digits_port():
    def forward(m, x):
        x = m.norm(m.conv(x)).view(-1, 24)
        return m.hidden(m.bend(x)).view(-1, 3, 2, 2)

    parts = {"conv": nn.Conv2d(1, 2, 2), "norm": nn.LayerNorm((2, 3, 4), 1e-3)}
    return Net(forward, **parts, bend=nn.PReLU(24), hidden=nn.Linear(24, 12))


def conditioned(layers, noise, label):
    planes = [layers.Reshape((2, 3, 2))(layers.Dense(12)(own)) for own in (noise, label)]
    return layers.Conv2D(2, 2, name="conv")(layers.Concatenate()(planes))


def conditioned_port():
    def forward(m, noise, label):
        return m.conv(torch.cat([m.a(noise).view(-1, 2, 2, 3), m.b(label).view(-1, 2, 2, 3)], 1))

    return Net(forward, a=nn.Linear(3, 12), b=nn.Linear(3, 12), conv=nn.Conv2d(4, 2, 2))


PORTS = {
    "gated": Port(gated, gated_port, [(3,)]),
    "digits": Port(digits, digits_port, [(4, 5, 1)], True),
    "conditioned": Port(conditioned, conditioned_port, [(3,), (3,)]),
    "convnet": Port(convnet, convnet_port, [(8, 12, 2)], True),
    "residual": Port(residual, residual_port, [(3, 3, 3), (2,)], True),
    "recurrent": Port(recurrent, recurrent_port, [WORDS]),
    "generator": Port(generator, generator_port, [(3,)]),
    "attending": Port(attending, attending_port, [(5, 3)], True),
}
