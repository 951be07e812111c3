"""Fit a line to noisy points, one point a step, reporting as it goes."""

import matplotlib.pyplot as plt

from dualfit import LambdaCallback, datasets

tutorial = datasets.load("noisy_line")
x, y = tutorial.x, tutorial.y
model = tutorial.model()


def report(epoch, logs):
    if epoch % 20 == 0:
        cost = model.evaluate(x, y) / 2  # the tutorial halves the mean squared error
        slope, intercept = model.line()
        print(f"epoch {epoch:2}: cost {cost:8.3f}, slope {slope:.4f}, intercept {intercept:.4f}")


model.fit(
    x, y, batch_size=1, epochs=100, shuffle=False, callbacks=[LambdaCallback(on_epoch_end=report)]
)

# At this rate the slope is found, but the intercept has barely left its start.
print("Trained:      ", model.line())
print("Least squares:", tutorial.least_squares())

model.plot(x, y)
plt.show()
