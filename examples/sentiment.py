"""Tell praise from blame where "not" turns the meaning. Runs on Keras too: change the import."""

import random

import numpy as np

import dualfit as keras

PRAISE, BLAME = ["good", "fresh", "tasty", "warm"], ["bad", "stale", "bland", "cold"]
OPENINGS = ["", "honestly", "we thought", "if I am not mistaken"]


def review():
    is_praise, is_turned = random.random() < 0.5, random.random() < 0.5
    dish = random.choice(["soup", "bread", "apple pie"])
    word = random.choice(PRAISE if is_praise != is_turned else BLAME)
    return f"{random.choice(OPENINGS)} the {dish} was {'not' * is_turned} {word}", is_praise


keras.utils.set_random_seed(0)
texts, labels = zip(*(review() for _ in range(1000)), strict=True)

# Words become numbers before the fit. Short reviews are padded with 0, which the model masks.
vectorize = keras.layers.TextVectorization(output_sequence_length=12)
vectorize.adapt(list(texts[:800]))
x, y = np.array(vectorize(list(texts))), np.array(labels, "float32")

model = keras.Sequential(
    [
        keras.Input((None,), dtype="int32"),
        keras.layers.Embedding(vectorize.vocabulary_size(), 8, mask_zero=True),
        keras.layers.GRU(16),
        keras.layers.Dense(1, activation="sigmoid"),
    ]
)
model.compile(keras.optimizers.Adam(0.02), "binary_crossentropy", metrics=["accuracy"])
model.fit(x[:800], y[:800], epochs=12, verbose=2)

for text in ("the soup was not cold", "if I am not mistaken the soup was cold"):
    print(f"{model.predict(vectorize([text]), verbose=0)[0, 0]:.2f} for: {text}")
print(f"Test accuracy: {model.evaluate(x[800:], y[800:], verbose=0)[1]:.3f}")
