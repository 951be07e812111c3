"""Learn to turn Celsius into Fahrenheit from seven pairs: with one unit, then with nine."""

import matplotlib.pyplot as plt
import numpy as np

from dualfit import Adam, Dense, Sequential, datasets

data = datasets.load("celsius")
celsius, fahrenheit = data.x, data.y

layer = Dense(1, input_shape=[1])
model = Sequential([layer], seed=0)
model.compile(optimizer=Adam(0.1), loss="Mean_Squared_Error")
history = model.fit(celsius, fahrenheit, epochs=500, verbose=False)

print("The layer's kernel and bias:", layer.get_weights())
print(f"200 C is {model.predict([200]).item():.1f} F; the formula gives 392.")

# 500 epochs leave the intercept short of 32. A second fit carries on from there.
model.fit(celsius, fahrenheit, epochs=2500, verbose=False)
print("After 3,000 epochs:", model.line())

# More linear layers are still a line, though no single weight is its slope any more.
deeper = Sequential([Dense(4), Dense(4), Dense(1)], seed=0)
deeper.compile(optimizer=Adam(0.1), loss="mse")
deeper.fit(celsius, fahrenheit, epochs=500, verbose=False)
unseen = np.arange(10, 101, 10)
print("Three layers:", deeper.line())
print(f"Their squared error on 10 to 100 C: {deeper.evaluate(unseen, 1.8 * unseen + 32):.3f}")

history.plot()
plt.show()
