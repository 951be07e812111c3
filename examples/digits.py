"""Read 8 by 8 images of digits. Runs on Keras too: change the import."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import dualfit as keras

keras.utils.set_random_seed(0)
digits = load_digits()
images, one_hot = digits.images / 16, keras.utils.to_categorical(digits.target, 10)
x_train, x_test, y_train, y_test = train_test_split(images, one_hot, random_state=0)

model = keras.Sequential(
    [
        keras.Input((8, 8)),
        keras.layers.Flatten(),
        keras.layers.Dense(128, activation="relu"),
        keras.layers.Dropout(0.3),
        keras.layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.Adam(0.005), "categorical_crossentropy", metrics=["accuracy"])
model.fit(x_train, y_train, epochs=12, validation_split=0.1, verbose=2)

print("Read as:", model.predict(x_test[:12], verbose=0).argmax(axis=1))
print("Truly:  ", y_test[:12].argmax(axis=1))
print(f"Test accuracy: {model.evaluate(x_test, y_test, verbose=0)[1]:.3f}")
