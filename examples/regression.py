"""Predict diabetes from unscaled measurements. Runs on Keras too: change the import."""

from sklearn.datasets import load_diabetes
from sklearn.model_selection import train_test_split

import dualfit as keras

keras.utils.set_random_seed(0)
x, y = load_diabetes(return_X_y=True, scaled=False)
x_train, x_test, y_train, y_test = train_test_split(x, y, random_state=0)

scaling = keras.layers.Normalization()
scaling.adapt(x_train)
model = keras.Sequential(
    [
        keras.Input((x.shape[1],)),
        scaling,
        keras.layers.Dense(32, activation="relu", kernel_regularizer=keras.regularizers.L2(0.1)),
        keras.layers.Dense(1),
    ]
)
model.compile(optimizer=keras.optimizers.Adam(0.05), loss="mse", metrics=["mae"])
model.summary()

stop = keras.callbacks.EarlyStopping(patience=8, restore_best_weights=True)
history = model.fit(x_train, y_train, epochs=100, validation_split=0.2, callbacks=[stop], verbose=0)
_, error = model.evaluate(x_test, y_test, verbose=0)
print(f"Stopped after {len(history.epoch)} epochs. Test error: {error:.1f}")
