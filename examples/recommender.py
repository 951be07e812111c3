"""Learn viewers' tastes from their ratings of films. Runs on Keras too: change the import."""

import numpy as np

import dualfit as keras

VIEWERS, FILMS, RATINGS = 200, 100, 8000

# Three hidden tastes decide each rating, with some noise.
keras.utils.set_random_seed(0)
tastes, traits = np.random.normal(size=(VIEWERS, 3)), np.random.normal(size=(FILMS, 3))
viewers, films = np.divmod(np.random.choice(VIEWERS * FILMS, RATINGS, replace=False), FILMS)
stars = 3 + 0.5 * (tastes[viewers] * traits[films]).sum(1) + np.random.normal(0, 0.3, RATINGS)


def vector_of(ids, count):
    table = keras.layers.Embedding(count, 8, embeddings_regularizer=keras.regularizers.L2(1e-4))
    return keras.layers.Flatten()(table(ids))


viewer, film = keras.Input((1,), dtype="int32"), keras.Input((1,), dtype="int32")
match = keras.layers.Dot(axes=1)([vector_of(viewer, VIEWERS), vector_of(film, FILMS)])
model = keras.Model([viewer, film], match + stars[:7000].mean().item())
model.compile(keras.optimizers.Adam(0.02), "mse", metrics=[keras.metrics.RootMeanSquaredError()])
model.fit([viewers[:7000], films[:7000]], stars[:7000], batch_size=128, epochs=10, verbose=2)

unseen = np.setdiff1d(np.arange(FILMS), films[viewers == 0])
guesses = model.predict([np.zeros_like(unseen), unseen], verbose=0)[:, 0]
print("Films for viewer 0:", unseen[np.argsort(-guesses)[:5]])
print(f"Error of guessing the mean: {stars[7000:].std():.3f}")
error = model.evaluate([viewers[7000:], films[7000:]], stars[7000:], verbose=0)[1]
print(f"Error of the model: {error:.3f}")
