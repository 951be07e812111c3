"""Data as batches: each kind of source gives what its arrays would, and what stock Keras does."""

import itertools
import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose

import dualfit
from cases import BATCH, CASES, take
from dualfit import DataError, Dense, DualfitWarning, Input, Sequential, SettingError, layers
from dualfit.graph.trees import leaves
from helpers import gap, identical, regression, small_model

NUMPY = {"backend": "numpy"}
X, Y = regression()


def batches_of(*arrays, size=8):
    rows = len(leaves(arrays)[0])
    return [take(arrays, slice(start, start + size)) for start in range(0, rows, size)]


class Indexed:
    """What dualfit needs of a PyDataset."""

    def __init__(self, batches):
        self.batches, self.events = batches, []

    def __len__(self):
        return len(self.batches)

    def __getitem__(self, place):
        self.events.append(place)
        return self.batches[place]

    def on_epoch_end(self):
        self.events.append("end")


def source_of(kind, x, y):
    if kind == "tf.data":
        import tensorflow as tf

        return tf.data.Dataset.from_tensor_slices((x, y)).batch(8), {}
    if kind == "DataLoader":
        import torch

        rows = torch.utils.data.TensorDataset(torch.tensor(x), torch.tensor(y))
        return torch.utils.data.DataLoader(rows, 8), {}
    if kind == "PyDataset":
        import keras

        class Rows(Indexed, keras.utils.PyDataset):
            pass

        return Rows(batches_of(x, y)), {}
    return itertools.cycle(batches_of(x, y)), {"steps": 7}


@pytest.mark.needs("torch", "tensorflow")
@pytest.mark.parametrize("kind", ["tf.data", "DataLoader", "PyDataset", "generator"])
def test_each_kind_of_source_gives_what_its_arrays_would(kind, on):
    extra = (layers.BatchNormalization(), layers.Dropout(0.25))
    plain = small_model(*extra, metrics=["mae"], **on)
    streamed = plain.to()
    (source, steps), (held, _) = source_of(kind, X, Y), source_of(kind, X + 1, Y)
    expected = plain.fit(X, Y, 8, 3, shuffle=False, validation_data=(X + 1, Y)).history
    counts = dict.fromkeys(["steps_per_epoch", "validation_steps"], steps.get("steps"))
    history = streamed.fit(source, epochs=3, shuffle=False, validation_data=held, **counts)
    assert identical(streamed, plain)
    assert history.params["steps"] == 7
    assert history.history == {
        name: pytest.approx(own, rel=1e-12) for name, own in expected.items()
    }
    assert streamed.evaluate(source, **steps) == pytest.approx(plain.evaluate(X, Y), rel=1e-12)
    assert_allclose(streamed.predict(source, **steps), plain.predict(X), rtol=1e-12)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", [name for name, case in CASES.items() if case.network][::3])
def test_graphs_take_batches_however_many_are_joined(name, monkeypatch):
    monkeypatch.setattr("dualfit.data.streams.MAX_JOINED", 2)
    case = CASES[name]
    x, y = case.data()
    plain, streamed = (case.model(backend="torch", seed=0, dtype="float64") for _ in range(2))
    weights = case.fit.get("sample_weight")
    expected = plain.fit(x, y, BATCH, 2, shuffle=False, sample_weight=weights).history
    source = Indexed(batches_of(x, y, weights, size=BATCH))
    found = streamed.fit(source, epochs=2, shuffle=False).history
    assert gap(streamed, plain) < 1e-12
    assert found == {name: pytest.approx(own, rel=1e-10) for name, own in expected.items()}


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize(("kind", "steps"), [("tf.data", 3), ("tf.data", 9), ("arrays", 4)])
def test_steps_per_epoch_reads_the_batches_that_keras_does(kind, steps):
    model = small_model(optimizer=dualfit.SGD(2.0**-4), dtype="float32", **NUMPY)
    theirs, histories = model.to_keras(), []
    data = (X, Y, 8) if kind == "arrays" else source_of(kind, X, Y)[:1]
    for each in (model, theirs):
        with pytest.warns(UserWarning, match="ran out of data"):
            histories.append(
                each.fit(*data, epochs=5, steps_per_epoch=steps, shuffle=False, verbose=0)
            )
    assert model.optimizer.iterations == int(theirs.optimizer.iterations)
    assert gap(model, theirs.get_weights()) < 1e-5
    assert_allclose(*(each.history["loss"] for each in histories), rtol=1e-5)


def test_steps_on_arrays_are_their_first_batches():
    model = small_model(**NUMPY)
    assert model.evaluate(X, Y, 8, steps=2) == model.evaluate(X[:16], Y[:16])
    assert identical([model.predict(X, 8, steps=2)], [model.predict(X[:16])])
    history = model.fit(
        X, Y, 8, validation_data=(X, Y), validation_steps=2, validation_batch_size=4
    )
    assert history.history["val_loss"] == [model.evaluate(X[:8], Y[:8])]


def test_batches_of_several_lengths(on):
    def model():
        built = Sequential([layers.GRU(3), Dense(1)], **on)
        built.compile("adam", "mse")
        return built

    random = np.random.default_rng(0)
    batches = [(random.normal(size=(4, n, 2)), random.normal(size=4)) for n in (3, 3, 5, 3)]
    streamed, by_hand = model(), model()
    history = streamed.fit(
        Indexed(batches), epochs=2, shuffle=False, validation_data=Indexed(batches)
    )
    for batch in batches * 2:
        by_hand.train_on_batch(*batch)
    assert gap(streamed, by_hand) < 1e-12
    each = [by_hand.test_on_batch(*batch) for batch in batches]
    assert history.history["val_loss"][-1] == pytest.approx(np.mean(each))
    assert model().fit(*batches[0], validation_data=batches[2]).epoch == [0]


def test_a_source_is_read_no_further_than_it_is_used():
    source, model = Indexed(batches_of(X, Y, size=20)), small_model(**NUMPY)
    stop = dualfit.LambdaCallback(on_epoch_end=lambda n, _: setattr(model, "stop_training", n == 1))
    model.fit(source, epochs=9, shuffle=False, callbacks=[stop])
    assert source.events == [0, 0, 1, 2, "end", 0, 1, 2, "end"]
    endless = iter(batches_of(X, Y))
    model.fit(endless, epochs=2, steps_per_epoch=2)
    assert len(list(endless)) == 3


def test_a_pydatasets_batches_are_shuffled_by_the_seed_and_carry_on():
    sources = [Indexed(batches_of(X, Y)) for _ in range(2)]
    whole, parts = small_model(**NUMPY), small_model(**NUMPY)
    whole.fit(sources[0], epochs=2)
    parts.fit(sources[1]), parts.fit(sources[1])
    first, second = sources[0].events[1:8], sources[0].events[9:16]
    assert sorted(first) == sorted(second) == [*range(7)]
    assert first != second
    assert identical(whole, parts)


def test_a_source_may_reuse_its_buffer():
    def reusing():
        x, y = np.empty((10, 3)), np.empty(10)
        for x[:], y[:] in batches_of(X, Y, size=10):
            yield x, y

    model = small_model(**NUMPY)
    assert model.evaluate(reusing()) == pytest.approx(model.evaluate(X, Y), rel=1e-12)


@pytest.mark.needs("pandas")
def test_frames_in_batches_are_matched_by_name():
    import pandas as pd

    frame, model = pd.DataFrame(X, columns=list("abc")), small_model(**NUMPY)
    model.fit(frame, Y)
    pieces = iter([frame[:25], frame[25:][list("cab")]])
    assert_allclose(model.predict(pieces), model.predict(frame), rtol=1e-12)


def test_memory_is_bounded(monkeypatch):
    monkeypatch.setattr("dualfit.data.streams.MAX_JOINED_VALUES", 2**16)
    model = Sequential([Input((512,)), Dense(1)], dtype="float64", **NUMPY)
    model.compile("sgd", "mse", metrics=["mae"])
    tracemalloc.start()
    model.fit((np.zeros((64, 512)), np.zeros(64)) for _ in range(400))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 400 * 64 * 512 * 8 / 20


def test_a_generator_that_is_used_up_ends_the_fit():
    model = small_model(**NUMPY)
    with pytest.warns(DualfitWarning, match="ends after 1 epochs.*only once"):
        assert model.fit(iter(batches_of(X, Y)), epochs=3).epoch == [0]
    with pytest.warns(DualfitWarning, match="goes on without validation"):
        history = model.fit(X, Y, epochs=3, validation_data=iter(batches_of(X, Y))).history
    assert [len(values) for values in history.values()] == [3, 1]


def test_a_bad_batch_is_named_and_the_last_whole_epoch_is_kept(monkeypatch):
    monkeypatch.setattr("dualfit.data.streams.MAX_JOINED", 2)
    model, sound = small_model(**NUMPY), small_model(**NUMPY)
    good = batches_of(X, Y)[:4]
    with pytest.raises(DataError, match=r"from number 2 on: x holds NaN .* row 8"):
        model.fit(iter([*good, *good[:3], (X[:8] * np.nan, Y[:8])]), epochs=2, steps_per_epoch=4)
    sound.fit(iter(good))
    assert identical(model, sound)
    assert model.history.epoch == [0]


def test_a_stream_that_blows_up_goes_back():
    model = small_model(optimizer=dualfit.SGD(50), **NUMPY)
    start = model.get_weights()
    with pytest.raises(dualfit.DivergenceError, match="learning rate"):
        model.fit(Indexed(batches_of(X, Y)), epochs=20)
    assert identical(model, start)


@pytest.mark.needs("torch", "tensorflow")
def test_mistakes_with_sources():
    import tensorflow as tf
    import torch

    model, rows = small_model(**NUMPY), tf.data.Dataset.from_tensor_slices((X, Y))
    for arguments, message in [
        ({"x": rows}, r"batch them, as with dataset\.batch"),
        ({"x": rows.batch(8).repeat()}, "repeats for ever.*steps_per_epoch"),
        ({"x": rows.batch(64, drop_remainder=True)}, "gives no batches"),
        ({"x": rows.batch(8), "y": Y}, "no y beside it"),
        ({"x": rows.batch(8), "validation_split": 0.2}, "second source"),
        ({"x": iter([X])}, "y is missing"),
        ({"x": iter([(X, Y[:9])])}, r"shapes \[\(50, 3\), \(9,\)\]"),
        ({"x": iter([(X, X, X, Y)])}, "4 parts"),
        ({"x": torch.utils.data.TensorDataset(torch.tensor(X))}, "pass DataLoader"),
    ]:
        with pytest.raises((DataError, SettingError), match=message):
            model.fit(**arguments)
    with pytest.raises(SettingError, match="Several models"):
        dualfit.fit_many([model], rows.batch(8))
    assert model.optimizer.iterations == 0


@pytest.mark.needs("tensorflow")
def test_normalization_adapts_to_batches():
    import tensorflow as tf

    rows = tf.data.Dataset.from_tensor_slices(X)
    for source in (rows, rows.batch(7), iter(batches_of(X, Y))):
        scaling = layers.Normalization()
        scaling.adapt(source)
        assert_allclose([scaling.mean, scaling.variance], [X.mean(0), X.var(0)], rtol=1e-12)


def test_class_weights_reach_batches(on):
    plain = Sequential([Input((3,)), Dense(1, "sigmoid")], **on)
    plain.compile("sgd", "binary_crossentropy")
    streamed, weights = plain.to(), {0: 1, 1: 3}
    plain.fit(X, Y > 0, 8, shuffle=False, class_weight=weights)
    streamed.fit(iter(batches_of(X, Y > 0)), class_weight=weights)
    assert identical(streamed, plain)


@pytest.mark.needs("tensorflow")
def test_layers_work_within_a_datasets_map():
    import tensorflow as tf

    scaling, rows = layers.Normalization(), tf.data.Dataset.from_tensor_slices(X).batch(8)
    scaling.adapt(X)
    for layer in (layers.Rescaling(0.5), scaling, Sequential([scaling, layers.RepeatVector(2)])):
        mapped = rows.map(lambda x, layer=layer: layer(x))
        assert tuple(mapped.element_spec.shape) == (None, *layer(X).shape[1:])
        assert_allclose(np.concatenate(list(mapped)), layer(X), rtol=1e-6)
