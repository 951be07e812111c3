"""Fit y = 3x - 2, and see what more epochs and more points do for the prediction at x = 10."""

import numpy as np

from dualfit import Dense, Sequential, datasets

tutorial = datasets.load("exact_line")
model = tutorial.model()  # starts from the weights that the tutorial happened to draw
losses = model.fit(tutorial.x, tutorial.y, epochs=500).history["loss"]
print("The first losses:", np.round(losses[:10], 4))
print("The last losses: ", np.round(losses[-5:], 4))
print(f" 6 points,   500 epochs: {model.predict([10.0]).item():.4f}")

for points, epochs in [(6, 1000), (12, 500), (12, 1000)]:
    x = np.arange(points)
    model = Sequential([Dense(1)], seed=0)
    model.compile(optimizer="sgd", loss="mean_squared_error")
    model.fit(x, 3 * x - 2, epochs=epochs)
    print(f"{points:2} points, {epochs:5,} epochs: {model.predict([10.0]).item():.4f}")
