"""Classify tumours, save the model and open it again. Runs on Keras too: change the import."""

import tempfile
from pathlib import Path

from sklearn.datasets import load_breast_cancer
from sklearn.model_selection import train_test_split

import dualfit as keras

keras.utils.set_random_seed(0)
x_train, x_test, y_train, y_test = train_test_split(
    *load_breast_cancer(return_X_y=True), random_state=0
)

scaling = keras.layers.Normalization()
scaling.adapt(x_train)
model = keras.Sequential([keras.Input((30,)), scaling])
model.add(keras.layers.Dense(16))
model.add(keras.layers.BatchNormalization(momentum=0.9))
model.add(keras.layers.ReLU())
model.add(keras.layers.Dense(1, activation="sigmoid"))
model.compile(keras.optimizers.RMSprop(0.005), "binary_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, epochs=15, verbose=0)

with tempfile.TemporaryDirectory() as folder:
    # Both libraries write a real Keras file for this name. "tumours.dualfit" needs no TensorFlow.
    path = Path(folder, "tumours.keras")
    model.save(path)
    restored = keras.models.load_model(path)

change = abs(restored.predict(x_test, verbose=0) - model.predict(x_test, verbose=0)).max()
_, accuracy = restored.evaluate(x_test, y_test, verbose=0)
print(f"Saving changed predictions by {change:.0e}. Test accuracy: {accuracy:.3f}")
