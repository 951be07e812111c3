"""A variational autoencoder of handwritten digits. Runs on Keras too: change the import."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import dualfit as keras

layers, ops = keras.layers, keras.ops
keras.utils.set_random_seed(0)
x_train, x_test = train_test_split(load_digits().data / 16, random_state=0)
PIXELS, CODE = 64, 4


class Sampling(layers.Layer):
    """Draws a code from the encoder's distribution, and pays for its distance from the prior."""

    def __init__(self):
        super().__init__()
        self.seeds = keras.random.SeedGenerator(1)

    def call(self, inputs):
        mean, log_variance = inputs
        divergence = ops.square(mean) + ops.exp(log_variance) - log_variance - 1
        self.add_loss(ops.mean(ops.sum(divergence, axis=1)) / 2)
        noise = keras.random.normal(ops.shape(mean), seed=self.seeds)
        return mean + ops.exp(log_variance / 2) * noise


def reconstruction(y_true, y_pred):
    return ops.sum(ops.binary_crossentropy(y_true, y_pred), axis=1)


image = keras.Input((PIXELS,), name="image")
hidden = layers.Dense(64, activation="relu")(image)
mean, log_variance = (layers.Dense(CODE, name=name)(hidden) for name in ("mean", "log_variance"))
decoder = keras.Sequential(
    [layers.Dense(64, activation="relu"), layers.Dense(PIXELS, activation="sigmoid")],
    name="decoder",
)
model = keras.Model(image, decoder(Sampling()([mean, log_variance])))
model.compile(optimizer=keras.optimizers.Adam(0.005), loss=reconstruction)
model.summary()
model.fit(x_train, x_train, epochs=40, verbose=0)

encoder = keras.Model(image, mean)  # which shares the trained layers
rebuilt = decoder.predict(encoder.predict(x_test, verbose=0), verbose=0)
explained = 1 - ((rebuilt - x_test) ** 2).mean() / x_test.var(axis=0).mean()
print(f"Share of the test images' variance that {CODE} numbers explain: {explained:.2f}")
