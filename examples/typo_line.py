"""Fit y = 3x - 7 from data with one wrong value, and see what that value costs.

The tutorial printed 67.998 for x = 25, but its last y is 7 where the line gives 8. Its data cannot
give that number; the corrected data does, once converged.
"""

from dualfit import Dense, Sequential, datasets

for label, corrected, epochs in [
    ("as printed", False, 500),
    ("corrected", True, 500),
    ("converged", True, 5000),
]:
    data = datasets.load("typo_line", corrected=corrected)
    model = Sequential([Dense(1, input_shape=[1])], seed=0)
    model.compile(optimizer="sgd", loss="mean_squared_error")
    model.fit(data.x, data.y, epochs=epochs)
    loss, prediction = model.evaluate(data.x, data.y), model.predict([25.0]).item()
    print(f"{label:>10}: loss {loss:.4f}, and {prediction:.2f} at x = 25")
