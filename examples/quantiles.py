"""Predict a range for each row by quantile regression. Runs on Keras too: change the import."""

import numpy as np

import dualfit as keras

keras.utils.set_random_seed(0)
random = np.random.default_rng(0)
x = random.uniform(0, 3, (4000, 1))
y = np.sin(2 * x) + random.normal(0, 0.1 + x / 5)  # noisier to the right


class Pinball(keras.losses.Loss):
    """Smallest where a share `quantile` of the targets lies below the output."""

    def __init__(self, quantile):
        super().__init__()
        self.quantile = quantile

    def call(self, y_true, y_pred):
        error = y_true - y_pred
        return keras.ops.maximum(self.quantile * error, (self.quantile - 1) * error)


QUANTILES = {"low": 0.1, "median": 0.5, "high": 0.9}
inputs = keras.Input((1,))
hidden = keras.layers.Dense(32, activation="tanh")(inputs)
model = keras.Model(inputs, {name: keras.layers.Dense(1, name=name)(hidden) for name in QUANTILES})
model.compile(keras.optimizers.Adam(0.01), {name: Pinball(q) for name, q in QUANTILES.items()})
model.fit(x[:3000], dict.fromkeys(QUANTILES, y[:3000]), epochs=30, verbose=0)

found = model.predict(x[3000:], verbose=0)
inside = (found["low"] <= y[3000:]) & (y[3000:] <= found["high"])
print(f"Share of new rows within their 80% range: {inside.mean():.2f}")
