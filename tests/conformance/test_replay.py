"""The torch backend's tapes: they are replayed, and one that cannot be trusted is not."""

from unittest import mock

import pytest
import torch

from cases import CASES
from dualfit import fit_many
from dualfit.trainer import get_trainer
from dualfit_torch import kernels
from dualfit_torch.tape import Tape, staged
from helpers import gap

pytestmark = pytest.mark.needs("torch")


@pytest.fixture
def tapes(monkeypatch):
    made, start = [], Tape.__init__
    monkeypatch.setattr(Tape, "__init__", lambda t, *a, **k: (made.append(t), start(t, *a, **k))[1])
    get_trainer.cache_clear()
    yield made
    get_trainer.cache_clear()


@pytest.mark.parametrize("name", CASES)
def test_every_case_is_replayed_alone_and_in_a_stack(name, tapes):
    case = CASES[name]
    models = [case.model(backend="torch", device="cpu", seed=seed) for seed in range(4)]
    fit_many(models, *case.data(), **case.arguments)
    models[0].fit(*case.data(), **case.arguments)
    models[0].evaluate(*case.data())
    is_stacked = not models[0].learner.prediction().recipe.is_recurrent
    assert len(tapes) >= (5 if is_stacked else 3)
    assert all(tape.is_replayed for tape in tapes)


def test_a_replay_that_differs_gives_way_to_the_code_itself(tapes, monkeypatch):
    case, settings = CASES["relu"], {"backend": "torch", "seed": 0, "dtype": "float64"}
    sound, faulty = case.model(**settings), case.model(**settings)
    sound.fit(*case.data(), **case.arguments)
    get_trainer.cache_clear()
    monkeypatch.setitem(kernels._SPECIAL, "relu", lambda out, x: lambda: torch.abs(x, out=out))
    faulty.fit(*case.data(), **case.arguments)
    assert [tape.is_replayed for tape in tapes] == [True, True, True, True, False, True]
    assert gap(faulty, sound) < 1e-12


def test_code_that_branches_on_values_is_not_replayed():
    def work(shared, own):
        shared[0].add_(own[0] if own[0].sum().item() > 0 else -own[0])

    with torch.inference_mode(False):
        total, values = torch.zeros(2), staged(2, (2,), torch.float32, torch.device("cpu"))
    values.copy_(torch.tensor([[1, 2], [-3, -4]]))
    tape = Tape(work, [total], [values], row_axis=0)
    for (call,) in tape.calls:
        call()
    assert (tape.is_replayed, total.tolist()) == (False, [4, 6])


def test_so_does_a_shortcut_for_the_update(tapes, monkeypatch):
    case = CASES["relu"]
    monkeypatch.setattr("dualfit_torch.loop.fused_update", lambda *given: [list] * len(given[-1]))
    losses = case.model(backend="torch", seed=0).fit(*case.data(), **case.arguments).history["loss"]
    assert not tapes[0].is_replayed
    assert losses[-1] < 0.9 * losses[0]


def test_an_interrupted_recording_leaves_the_weights_whole(tapes, monkeypatch):
    model, (x, _) = CASES["relu"].model(backend="torch", seed=0), CASES["relu"].data()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(kernels, "bind", mock.Mock(side_effect=KeyboardInterrupt))
        model.predict(x)
    assert gap([model.predict(x)], [model.to("numpy").predict(x)]) < 1e-6
