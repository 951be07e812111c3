"""Find a rare class, with and without class weights. Runs on Keras too: change the import."""

from sklearn.datasets import make_classification
from sklearn.model_selection import train_test_split

import dualfit as keras

keras.utils.set_random_seed(0)
x, y = make_classification(4000, 12, n_informative=6, weights=[0.95], random_state=0)
x_train, x_test, y_train, y_test = train_test_split(x, y, stratify=y, random_state=0)

rare = y_train.mean()
for label, weights in [("Unweighted", None), ("Weighted", {0: 0.5 / (1 - rare), 1: 0.5 / rare})]:
    model = keras.Sequential(
        [keras.Input((12,)), keras.layers.Dense(24, "relu"), keras.layers.Dense(1, "sigmoid")]
    )
    metrics = [keras.metrics.Precision(name="precision"), keras.metrics.Recall(name="recall")]
    model.compile(keras.optimizers.Adam(0.005), "binary_crossentropy", metrics=metrics)
    model.fit(x_train, y_train, batch_size=128, epochs=15, class_weight=weights, verbose=0)
    scores = model.evaluate(x_test, y_test, verbose=0, return_dict=True)
    print(f"{label:>10}: precision {scores['precision']:.2f}, recall {scores['recall']:.2f}")
