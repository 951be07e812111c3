"""The work that every contender is given: networks under Adam, by default relu and float32."""

import dataclasses
import functools

import numpy as np


@dataclasses.dataclass(frozen=True)
class Work:
    name: str
    rows: int
    features: int
    hidden: tuple[int, ...]
    batch: int
    epochs: int
    rate: float = 0.001
    extra: str = ""  # one of EXTRAS
    dtype: str = "float32"
    activation: str = "relu"  # only JAX, Keras and dualfit are given any other

    @property
    def steps(self) -> int:
        return self.epochs * -(-self.rows // self.batch)

    @property
    def outputs(self) -> int:
        return 3 if self.extra == "cross-entropy" else 1

    @property
    def validates(self) -> bool:
        return self.extra in ("validation", "early stopping")

    @property
    def held(self) -> int:
        """How many more rows there are for validation."""
        return max(2, self.rows // 4) if self.validates else 0

    @functools.cached_property
    def everything(self) -> tuple[np.ndarray, np.ndarray]:
        random = np.random.default_rng(0)
        x = random.normal(size=(self.rows + self.held, self.features))
        y = x @ random.normal(size=self.features) / self.features**0.5
        if self.hidden:
            y += np.sin(2 * x[:, 0]) + random.normal(0, 0.3, len(x))
        if self.outputs > 1:
            return x.astype(self.dtype), np.digitize(y, np.quantile(y, [1 / 3, 2 / 3]))
        return x.astype(self.dtype), y.astype(self.dtype)

    @property
    def training(self) -> tuple[np.ndarray, np.ndarray]:
        return self.everything[0][: self.rows], self.everything[1][: self.rows]

    @property
    def validation(self) -> tuple[np.ndarray, np.ndarray] | None:
        return tuple(values[self.rows :] for values in self.everything) if self.held else None

    def but(self, **changes: object) -> "Work":
        return dataclasses.replace(self, **changes)


TINY = Work("7 x 1, no hidden layer", 7, 1, (), 7, 500, 0.05)
SMALL = Work("2,000 x 8, 32-32, batch 32", 2000, 8, (32, 32), 32, 100)
MEDIUM = Work("20,000 x 16, 64-64, batch 32", 20_000, 16, (64, 64), 32, 10)
PIXELS = Work("60,000 x 784, 128, batch 32", 60_000, 784, (128,), 32, 2)
WIDE = Work("2,000 x 2,000, 32-32, batch 32", 2000, 2000, (32, 32), 32, 30)
LARGE = Work("100,000 x 64, 256-256, batch 512", 100_000, 64, (256, 256), 512, 3)
EXTRAS = ("validation", "early stopping", "dropout", "metrics", "cross-entropy")
DROPOUT = 0.1
