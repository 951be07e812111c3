"""Forecast a daily cycle six hours ahead with an LSTM. Runs on Keras too: change the import."""

import numpy as np

import dualfit as keras

WINDOW, AHEAD = 24, 6

keras.utils.set_random_seed(0)
hours = np.arange(24 * 70)
cycles = np.sin(2 * np.pi * hours / 24) + 0.5 * np.sin(2 * np.pi * hours / (24 * 7))
series = cycles + np.random.normal(0, 0.1, len(hours))

# Each row is a day of readings. The last fortnight is held out, as the future would be.
windows = np.lib.stride_tricks.sliding_window_view(series[:-AHEAD], WINDOW)[..., None]
later = series[WINDOW + AHEAD - 1 :]
split = len(windows) - 24 * 14

model = keras.Sequential([keras.Input((WINDOW, 1)), keras.layers.LSTM(16), keras.layers.Dense(1)])
model.compile(keras.optimizers.Adam(0.01), "mse", metrics=["mae"])
stop = keras.callbacks.EarlyStopping(patience=3, restore_best_weights=True)
model.fit(
    windows[:split], later[:split], epochs=15, validation_split=0.1, callbacks=[stop], verbose=2
)

yesterday = windows[split:, AHEAD - 1, 0]
print(f"Error of repeating yesterday: {np.abs(yesterday - later[split:]).mean():.3f}")
print(f"Error of the model: {model.evaluate(windows[split:], later[split:], verbose=0)[1]:.3f}")
