"""Recover y = 0.1x + 0.3 from pandas columns, watching the weights at every step."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from dualfit import SGD, Dense, LambdaCallback, Sequential, initializers

random = np.random.default_rng(0)
train, test = (pd.DataFrame({"x": random.random(100)}).eval("y = 0.1 * x + 0.3") for _ in range(2))

start = initializers.RandomUniform(0, 1)
model = Sequential([Dense(1, kernel_initializer=start, bias_initializer=start)], seed=0)
model.compile(SGD(0.7), "mse")

# With the whole table as the batch, an epoch is one step.
lines = []
record = LambdaCallback(on_epoch_end=lambda epoch, logs: lines.append(model.line()))
model.fit(train["x"], train["y"], batch_size=len(train), epochs=200, callbacks=[record])
steps = pd.DataFrame(lines, index=pd.RangeIndex(1, 201, name="step"))
print(steps.iloc[::20])

_, (left, right) = plt.subplots(1, 2, figsize=(9, 4), layout="constrained")
steps.plot(ax=left)
right.scatter(test["y"], model.predict(test["x"]), s=10)
right.set(xlabel="target", ylabel="prediction", title="100 new points")
plt.show()
