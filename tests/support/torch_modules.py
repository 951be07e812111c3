"""Modules as torch's users write them, each with its data and its loss."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import weight_norm


class Net(nn.Module):
    """A module with some parts, whose forward is a function of itself and its inputs."""

    def __init__(self, forward, **parts):
        super().__init__()
        self.run = forward
        for name, part in parts.items():
            setattr(self, name, part)

    def forward(self, *inputs):
        return self.run(self, *inputs)


class Example(NamedTuple):
    make: Any
    inputs: tuple  # the shape of each one's rows; or (shape, limit) for indices
    targets: Any = (1,)  # likewise; a list for several
    loss: Any = F.mse_loss

    def data(self, rows=12):
        random = np.random.default_rng(0)

        def drawn(spec):
            if spec and isinstance(spec[0], tuple):
                return random.integers(spec[1], size=(rows, *spec[0]))
            return random.normal(size=(rows, *spec))

        several = isinstance(self.targets, list)
        y = list(map(drawn, self.targets)) if several else drawn(self.targets)
        return list(map(drawn, self.inputs)), y


def labels(classes, *shape):
    return shape, classes


def lenet(m, x):
    x = F.max_pool2d(F.relu(m.a(x)), 2)
    x = F.relu(F.avg_pool2d(m.b(x), 2))
    return F.log_softmax(m.out(x.view(x.size(0), -1)), dim=1)


class Block(nn.Module):
    def __init__(self, before, after, stride):
        super().__init__()
        self.a = nn.Conv2d(before, after, 3, stride, 1, bias=False)
        self.b = nn.Conv2d(after, after, 3, padding=1, bias=False)
        self.norm_a, self.norm_b = nn.BatchNorm2d(after), nn.BatchNorm2d(after)
        self.skip, self.relu = nn.Conv2d(before, after, 1, stride), nn.ReLU(inplace=True)

    def forward(self, x):
        y = self.norm_b(self.b(self.relu(self.norm_a(self.a(x)))))
        y += self.skip(x)
        return self.relu(y)


def unet(m, x):
    near = F.silu(m.down(x))
    far = m.middle(F.max_pool2d(near, 2))
    up = m.up(far) + F.interpolate(far, scale_factor=2, mode="bilinear")
    return m.out(torch.cat([near, up], 1))


def excited(m, x):
    x = m.mix(F.hardswish(m.norm(m.apart(F.pad(x, (0, 1, 0, 1))))))
    gate = torch.sigmoid(m.gate(x.mean((2, 3))))
    return m.out(F.adaptive_avg_pool2d(x * gate[:, :, None, None], 2).flatten(1))


def stacked(m, x):
    start = torch.zeros(4, x.size(0), 4, dtype=x.dtype)
    _, (h, c) = m.rnn(x, (start, start))
    return m.out(torch.cat((h[-2, :, :], h[-1], c[0]), dim=1))


def steps_first(m, words):
    outputs, h = m.rnn(m.words(words.t()))
    return m.out(outputs[-1] + h.squeeze(0)).squeeze()


def encoder_decoder(m, x, before):
    _, state = m.encoder(x)
    return m.out(m.decoder(before, state)[0])


def by_cell(m, x):
    h, outputs = x.new_zeros(len(x), 4), []
    for step in x.unbind(1):
        outputs.append(h := m.cell(step, h))
    return m.out(torch.stack(outputs, 1).max(1).values)


def transformer(m, words):
    x = m.words(words) * math.sqrt(4) + m.places(torch.arange(words.shape[1]))
    x = torch.cat([m.token.expand(x.shape[0], -1, -1), x], dim=1)
    return m.out(m.encoder(x)[:, 0])


def masked(m, words):
    is_padding, x = words == 0, m.words(words)
    is_padding = is_padding & (torch.arange(5) > 0)
    later = nn.Transformer.generate_square_subsequent_mask(5, dtype=x.dtype)
    return m.out(m.encoder(x, later, is_padding).mean(1))


def own_attention(m, x):
    rows, steps, _ = x.shape
    q, k, v = m.qkv(x).reshape(rows, steps, 3, 2, 2).permute(2, 0, 3, 1, 4)
    scores = (q @ k.transpose(-2, -1) / 2**0.5).masked_fill(m.later == 0, float("-inf"))
    mixed = scores.softmax(-1) @ v + F.scaled_dot_product_attention(q, k, v, is_causal=True)
    return m.out(
        F.gelu(mixed.transpose(1, 2).contiguous().view(rows, steps, 4), approximate="tanh")
    )


def two_heads(m, image, numbers):
    x = torch.tanh(m.join(torch.cat([m.image(image).amax((2, 3)), numbers[:, 1:]], -1)))
    return m.value(x), m.label(x)


def with_penalty(m):
    return lambda out, y: F.l1_loss(out, y) + 0.01 * sum(p.square().sum() for p in m.parameters())


def pinball(outputs, y):
    levels, errors = torch.tensor([0.1, 0.5, 0.9], dtype=outputs.dtype), y - outputs
    return torch.max(levels * errors, (levels - 1) * errors).mean()


def variational(outputs, y):
    mended, mean, log_variance = outputs
    divergence = -0.5 * torch.sum(1 + log_variance - mean.pow(2) - log_variance.exp())
    return (F.mse_loss(mended, y, reduction="sum") + divergence) / y.size(0)


def mlp(outputs=1):
    return nn.Sequential(nn.Linear(3, 5), nn.Tanh(), nn.Linear(5, outputs))


def weights(*values):
    return torch.tensor(values, dtype=torch.float64)


def encoder(**settings):
    layer = nn.TransformerEncoderLayer(4, 2, 6, 0.0, batch_first=True, **settings)
    return nn.TransformerEncoder(layer, 2, enable_nested_tensor=False)


def frames(m, x):
    rows, steps = x.shape[:2]
    seen = F.max_pool2d(m.norm(m.conv(x.reshape(rows * steps, *x.shape[2:]))).relu(), 2)
    return m.out(m.rnn(seen.reshape(rows, steps, -1))[0][:, -1])


def written_in_steps(m, x):
    outputs, h = (
        torch.zeros(len(x), 4, 3, dtype=x.dtype),
        next(m.parameters()).data.new_zeros(len(x), 2),
    )
    for step in range(4):
        h = m.cell(x[:, step], h)
        outputs[:, step, 1:] = h
    outputs[..., ::2, 0] = 0.5
    outputs[outputs < -0.3] = -0.3
    return outputs


class Closed(nn.Module):
    """It names itself in a lambda, and keeps a result for its user to look at."""

    def __init__(self):
        super().__init__()
        self.fc, self.norm = nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2)
        self.block = lambda x: self.norm(self.fc(x)) * (2 if self.training else 1)

    def forward(self, x):
        self.rows, self.hidden = len(x), self.block(x)
        return self.hidden.sum(1, keepdim=True)


def padded_encoder(m, words):
    x = m.encoder(m.words(words), src_key_padding_mask=torch.arange(5) >= words[:, :1] + 1)
    return m.out(x[:, 0])


def tied_maximum():
    module = Net(
        lambda m, x: m.fc(x).max(1, keepdim=True)[0] + m.fc(x).std(1, keepdim=True),
        fc=nn.Linear(3, 4),
    )
    nn.init.zeros_(module.fc.weight), nn.init.ones_(module.fc.bias)
    return module


EXAMPLES = {
    "frames": Example(
        lambda: Net(
            frames,
            conv=nn.Conv2d(1, 2, 2, bias=False),
            norm=nn.BatchNorm2d(2),
            rnn=nn.GRU(8, 2, batch_first=True),
            out=nn.Linear(2, 1),
        ),
        [(3, 1, 5, 5)],
    ),
    "written_in_steps": Example(
        lambda: Net(written_in_steps, cell=nn.GRUCell(3, 2)), [(4, 3)], (4, 3)
    ),
    "shared_norm": Example(
        lambda: Net(
            lambda m, a, b: F.cosine_similarity(m.body(a), m.body(b)),
            body=nn.Sequential(nn.BatchNorm1d(3), nn.Linear(3, 2)),
        ),
        [(3,), (3,)],
        (),
    ),
    "closed": Example(Closed, [(3,)]),
    "padded_encoder": Example(
        lambda: Net(
            padded_encoder,
            words=nn.Embedding(5, 4),
            encoder=nn.TransformerEncoder(
                nn.TransformerEncoderLayer(4, 2, 3, 0, batch_first=True), 1
            ),
            out=nn.Linear(4, 1),
        ),
        [labels(5, 5)],
    ),
    "tied_maximum": Example(tied_maximum, [(3,)]),
    "pixel_shuffle": Example(
        lambda: nn.Sequential(nn.Conv2d(1, 8, 2), nn.PixelShuffle(2)), [(1, 3, 4)], (2, 4, 6)
    ),
    "flat_targets": Example(
        lambda: Net(
            lambda m, a, b: F.pairwise_distance(m.body(a), m.body(b))[:, None], body=mlp(2)
        ),
        [(3,), (3,)],
        (),
        lambda out, y: (out - y.unsqueeze(1)).square().mean() + (out.squeeze() - y).abs().mean(),
    ),
    "lenet": Example(
        lambda: Net(
            lenet, a=nn.Conv2d(2, 3, 3, padding="same"), b=nn.Conv2d(3, 4, 2), out=nn.Linear(8, 3)
        ),
        [(2, 10, 6)],
        labels(3),
        F.nll_loss,
    ),
    "resnet": Example(
        lambda: nn.Sequential(
            *(nn.MaxPool2d(3, 2, 1), Block(3, 4, 2), nn.AdaptiveAvgPool2d(1)),
            *(nn.Flatten(), nn.Linear(4, 3)),
        ),
        [(3, 8, 8)],
        labels(3),
        nn.CrossEntropyLoss(),
    ),
    "unet": Example(
        lambda: Net(
            unet,
            down=nn.Conv2d(1, 2, 3, padding=1, padding_mode="reflect"),
            middle=nn.Conv2d(2, 4, 3, padding=2, dilation=2),
            up=nn.ConvTranspose2d(4, 4, 3, 2, 1, 1),
            out=nn.Conv2d(6, 3, 1),
        ),
        [(1, 6, 4)],
        labels(3, 6, 4),
        nn.CrossEntropyLoss(),
    ),
    "excited": Example(
        lambda: Net(
            excited,
            apart=nn.Conv2d(2, 4, 3, 2, groups=2),
            norm=nn.GroupNorm(2, 4),
            mix=nn.Conv2d(4, 4, 1, groups=2),
            gate=nn.Linear(4, 4),
            out=nn.Linear(16, 1),
        ),
        [(2, 6, 6)],
    ),
    "signal": Example(
        lambda: Net(
            lambda m, x: m.out(m.pool(m.slope(m.conv(x.permute(0, 2, 1)))).transpose(1, 2)),
            conv=nn.Conv1d(3, 4, 2, padding=1),
            slope=nn.PReLU(4),
            pool=nn.MaxPool1d(2, ceil_mode=True),
            out=nn.Linear(4, 1),
        ),
        [(6, 3)],
        (4, 1),
    ),
    "stacked": Example(
        lambda: Net(
            stacked,
            rnn=nn.LSTM(3, 4, 2, batch_first=True, bidirectional=True),
            out=nn.Linear(12, 1),
        ),
        [(5, 3)],
    ),
    "steps_first": Example(
        lambda: Net(
            steps_first, words=nn.Embedding(7, 3, 0), rnn=nn.GRU(3, 4), out=nn.Linear(4, 1)
        ),
        [labels(7, 5)],
        (),
    ),
    "encoder_decoder": Example(
        lambda: Net(
            encoder_decoder,
            encoder=nn.RNN(3, 4, 2, batch_first=True),
            decoder=nn.RNN(2, 4, 2, nonlinearity="relu", batch_first=True),
            out=nn.Linear(4, 2),
        ),
        [(5, 3), (3, 2)],
        (3, 2),
    ),
    "by_cell": Example(lambda: Net(by_cell, cell=nn.GRUCell(3, 4), out=nn.Linear(4, 1)), [(3, 3)]),
    "transformer": Example(
        lambda: Net(
            transformer,
            words=nn.Embedding(7, 4),
            places=nn.Embedding(5, 4),
            token=nn.Parameter(torch.randn(1, 1, 4)),
            encoder=encoder(),
            out=nn.Linear(4, 1),
        ),
        [labels(7, 5)],
    ),
    "masked": Example(
        lambda: Net(
            masked, words=nn.Embedding(3, 4), encoder=encoder(norm_first=True), out=nn.Linear(4, 1)
        ),
        [labels(3, 5)],
    ),
    "own_attention": Example(
        lambda: Net(
            own_attention,
            qkv=nn.Linear(3, 12),
            later=nn.Buffer(torch.ones(5, 5).tril()),
            out=nn.Linear(4, 3),
        ),
        [(5, 3)],
        labels(3, 5),
        lambda outputs, y: F.cross_entropy(outputs.view(-1, 3), y.view(-1), ignore_index=0),
    ),
    "tied": Example(
        lambda: Net(
            lambda m, x: F.linear(m.words(x).sum(1), m.words.weight), words=nn.Embedding(5, 3)
        ),
        [labels(5, 2)],
        labels(5),
        nn.CrossEntropyLoss(weights(1, 2, 3, 1, 0.5), label_smoothing=0.1),
    ),
    "arithmetic": Example(
        lambda: Net(
            lambda m, x: 1 - m.body(F.normalize((x - m.mean) / 2).clamp(-0.5, 0.7)) * m.scale**2,
            body=mlp(2),
            mean=nn.Buffer(torch.tensor([0.1, 0.2, 0.3])),
            scale=nn.Parameter(torch.tensor(1.5)),
        ),
        [(3,)],
        (2,),
        nn.SmoothL1Loss(beta=0.3),
    ),
    "siamese": Example(
        lambda: Net(lambda m, a, b: (m.body(a) - m.body(b)).norm(dim=1), body=mlp(2)),
        [(3,), (3,)],
        (),
        lambda distance, y: (y.sigmoid() * distance**2 + F.relu(1 - distance)).mean(),
    ),
    "two_heads": Example(
        lambda: Net(
            two_heads,
            image=nn.Conv2d(1, 2, 2),
            join=nn.Linear(4, 5),
            value=nn.Linear(5, 1),
            label=nn.Linear(5, 3),
        ),
        [(1, 4, 4), (3,)],
        [(1,), labels(3)],
        lambda out, y: F.mse_loss(out[0], y[0]) + 0.5 * F.cross_entropy(out[1], y[1]),
    ),
    "variational": Example(
        lambda: Net(
            lambda m, x: (m.back(m.mean(x)), m.mean(x), m.spread(x)),
            mean=nn.Linear(3, 2),
            spread=nn.Linear(3, 2),
            back=nn.Linear(2, 3),
        ),
        [(3,)],
        (3,),
        variational,
    ),
    "by_mode": Example(
        lambda: Net(lambda m, x: m.body(x) * 2 if m.training else m.body(x).relu(), body=mlp()),
        [(3,)],
    ),
    "weight_norm": Example(lambda: weight_norm(nn.Linear(3, 1)), [(3,)]),
    "quantiles": Example(lambda: mlp(3), [(3,)], (1,), pinball),
    "penalty": Example(
        lambda: Net(
            lambda m, x: m.out(m.rnn(x)[0][:, -1]),
            rnn=nn.GRU(3, 2, batch_first=True),
            out=nn.Linear(2, 1),
        ),
        [(4, 3)],
        loss=with_penalty,
    ),
}
