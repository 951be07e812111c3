"""Read 8 by 8 images of digits with convolutions. Runs on Keras too: change the import."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import dualfit as keras

keras.utils.set_random_seed(0)
digits = load_digits()
images = digits.images[..., None]  # a last axis for the one channel
x_train, x_test, y_train, y_test = train_test_split(images, digits.target, random_state=0)

model = keras.Sequential(
    [
        keras.Input((8, 8, 1)),
        keras.layers.Rescaling(1 / 16),
        keras.layers.Conv2D(16, 3, padding="same", activation="relu"),
        keras.layers.MaxPooling2D(),
        keras.layers.Conv2D(32, 3, activation="relu"),
        keras.layers.Flatten(),
        keras.layers.Dropout(0.2),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.summary()
model.compile(keras.optimizers.Adam(0.01), "sparse_categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, epochs=10, validation_split=0.1, verbose=2)

print(f"Test accuracy: {model.evaluate(x_test, y_test, verbose=0)[1]:.3f}")
