"""A catalogue of planted faults: each is found, alone and in pairs, and its advice mends it."""

import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F

import dualfit
from cases import CASES
from dualfit import copy_weights, diagnose
from dualfit.porting.findings import KINDS
from helpers import identical, regression

pytestmark = pytest.mark.needs("torch", "tensorflow")


def faithful(task="numbers", **optimizer):
    """A Keras model and a port written by hand, as the names that advice is written in."""
    import keras
    from keras import layers

    keras.utils.set_random_seed(0)
    torch.manual_seed(0)
    units, last, loss, criterion = {
        "numbers": (1, None, "mse", nn.MSELoss()),
        "binary": (1, "sigmoid", "binary_crossentropy", nn.BCEWithLogitsLoss()),
        "labels": (3, "softmax", "sparse_categorical_crossentropy", nn.CrossEntropyLoss()),
    }[task]
    keras_model = keras.Sequential(
        [
            keras.Input((8,)),
            layers.Dense(8, "relu", name="first"),
            layers.BatchNormalization(name="norm"),
            layers.Dropout(0.2),
            layers.Dense(16, "tanh", name="second"),
            layers.Dense(units, last, name="last"),
        ]
    )
    keras_model.compile(keras.optimizers.SGD(0.01, 0.9, **optimizer), loss)
    module = nn.Sequential(
        *(nn.Linear(8, 8), nn.ReLU(), nn.BatchNorm1d(8, 1e-3, 0.01), nn.Dropout(0.2)),
        *(nn.Linear(8, 16), nn.Tanh(), nn.Linear(16, units)),
    )
    copy_weights(keras_model, module)
    x, y = regression(100, 8)
    y = {
        "numbers": y[:, None],
        "binary": (y[:, None] > 0) * 1.0,
        "labels": np.digitize(y, [-0.5, 0.5]),
    }[task]
    names = {"keras": keras, "torch": torch, "nn": nn, "dualfit": dualfit}
    parts = {"keras_model": keras_model, "module": module, "loss": criterion, "x": x, "y": y}
    return names | parts | {"optimizer": torch.optim.SGD(module.parameters(), 0.01, 0.9)}


def examine(port):
    return diagnose(
        *(port[name] for name in ("keras_model", "module", "optimizer", "loss", "x", "y")), steps=4
    )


def both(ours, theirs):
    theirs = theirs.replace("(P", "(module.parameters()")
    return f"keras_model.compile(keras.optimizers.{ours}, 'mse'); optimizer = torch.optim.{theirs}"


FAULTS = {  # what to do to a faithful port, and what must then be found
    "no relu": ("module[1] = nn.Identity()", "missing_activation"),
    "another activation": ("module[5] = nn.Sigmoid()", "different_activation"),
    "last activation": ("module.append(nn.ReLU())", "extra_activation"),
    "transposed": ("module[0].weight.data = module[0].weight.data.T.clone()", "transposed_weights"),
    "other weights": ("module[4].weight.data[0, 0] += 0.5", "different_weights"),
    "torch's start": ("module[6].reset_parameters()", "start_distribution"),
    "rate": ("optimizer.param_groups[0]['lr'] = 0.001", "learning_rate"),
    "momentum": ("optimizer.param_groups[0]['momentum'] = 0.0", "momentum"),
    "decay": ("optimizer.param_groups[0]['weight_decay'] = 0.01", "weight_decay"),
    "sum": ("loss.reduction = 'sum'", "loss_reduction"),
    "flat target": ("y = y[:, 0]", "target_broadcast"),
    "norm momentum": ("module[2].momentum = 0.99", "batchnorm_momentum"),
    "norm epsilon": ("module[2].eps = 1e-5", "batchnorm_epsilon"),
    "dropout": ("module[3].p = 0.8", "dropout_rate"),
    "eval": ("module.eval()", "eval_mode"),
}
ALONE = FAULTS | {
    "no norm": (
        "module[2] = nn.Identity(); optimizer = torch.optim.SGD(module.parameters(), 0.01, 0.9)",
        "missing_layer",
    ),
    "more layers": ("module.insert(5, nn.LayerNorm(16, elementwise_affine=False))", "extra_layer"),
    "no dropout": ("del module[3]", "dropout_rate"),
    "frozen": ("module[0].requires_grad_(False)", "frozen_layer"),
    "another loss": ("loss = nn.L1Loss()", "loss"),
    "own loss": ("loss = lambda a, b: (a - b).square().mean() / 2", "loss"),
    "another optimizer": (both("Adam(0.01)", "SGD(P, 0.01)"), "optimizer"),
    "adam": (both("Adam()", "Adam(P)"), "optimizer_epsilon"),
    "adam, same number": (both("Adam()", "Adam(P, eps=1e-7)"), "optimizer_epsilon"),
    "betas": (both("Adam(beta_2=0.99)", "Adam(P)"), "optimizer_setting optimizer_epsilon"),
    "rmsprop": (
        both("RMSprop()", "RMSprop(P)"),
        "learning_rate optimizer_setting optimizer_epsilon",
    ),
    "adamw": (both("AdamW()", "AdamW(P)"), "weight_decay optimizer_epsilon"),
    "coupled": (
        both("Adam(weight_decay=0.1)", "Adam(P, weight_decay=0.1)"),
        "weight_decay optimizer_epsilon",
    ),
    "clipping": (both("SGD(clipnorm=0.1)", "SGD(P, 0.01)"), "clipping"),
    "schedule": (
        both("SGD(keras.optimizers.schedules.CosineDecay(0.01, 5))", "SGD(P, 0.01)"),
        "schedule",
    ),
    "penalty": (
        "keras_model.layers[0].kernel.regularizer = keras.regularizers.L2(0.1)",
        "regularizer",
    ),
    "warm": (
        "keras_model.fit(x, y, verbose=0); dualfit.copy_weights(keras_model, module)",
        "optimizer_state",
    ),
}


def assert_found_and_mended(port, *faults):
    for change, _ in faults:
        exec(change, port)
    result = examine(port)
    kinds = [finding.kind for finding in result.findings]
    assert set(kinds) == {kind for _, expected in faults for kind in expected.split()}, result
    assert not result.agree
    assert kinds == sorted(kinds, key=KINDS.index)
    for finding in result.findings:
        assert finding.fix in finding.message
        assert finding.fix in str(result)
        exec(finding.fix, port)
        if "make the optimizer again" in finding.fix:
            port["optimizer"] = torch.optim.SGD(port["module"].parameters(), 0.01, 0.9)
    mended = examine(port)
    assert (mended.agree, mended.first_divergence) == (True, None), mended
    return result


@pytest.mark.parametrize("name", ALONE)
def test_a_fault_alone(name):
    result = assert_found_and_mended(faithful(), ALONE[name])
    unseen_in_the_run = ("transposed", "other weights", "torch's start", "dropout", "no dropout")
    assert (result.first_divergence is None) == (name in unseen_in_the_run)


# Each fault with those one and five places on, which pairs it with four others.
@pytest.mark.parametrize(
    "pair",
    [
        p
        for step in (1, 5)
        for p in zip(FAULTS, itertools.islice(itertools.cycle(FAULTS), step, None), strict=False)
    ],
    ids=" + ".join,
)
def test_faults_in_pairs(pair):
    assert_found_and_mended(faithful(), *(FAULTS[name] for name in pair))


@pytest.mark.parametrize(("task", "name"), [("labels", "Softmax(1)"), ("binary", "Sigmoid()")])
def test_a_squash_applied_twice(task, name):
    assert_found_and_mended(
        faithful(task), (f"module.append(nn.{name})", f"double_{name[:7].lower()}")
    )


def test_names_the_step_and_the_layer_where_runs_part():
    port = faithful()
    port["module"][1] = nn.ELU()
    result = examine(port)
    assert (result.first_divergence, result.layer) == (1, "first")
    port = faithful()
    port["optimizer"].param_groups[0]["momentum"] = 0.8
    assert examine(port).first_divergence == 2
    port["module"][4], port["module"][6] = nn.Linear(8, 5), nn.Linear(5, 1)
    port["optimizer"] = torch.optim.SGD(port["module"].parameters(), 0.01, 0.9)
    result = examine(port)
    assert [finding.kind for finding in result.findings] == ["different_layer"] * 2
    assert "Linear(8, 16)" in result.findings[0].message
    assert "in_features=8, out_features=5" in result.findings[0].message


class ByHand(nn.Module):
    def __init__(self, parts):
        super().__init__()
        self.a, _, self.norm, _, self.b, _, self.c = parts

    def forward(self, x):
        x = F.dropout(self.norm(F.relu(self.a(x))), 0.2, self.training)
        return F.log_softmax(self.c(self.b(x).tanh()), -1)


@pytest.mark.parametrize("task", ["numbers", "binary", "labels"])
def test_a_faithful_port_raises_no_alarm_and_is_left_as_it_was(task):
    port = faithful(task)
    if task == "labels":
        port |= {"module": ByHand(port["module"]), "loss": F.nll_loss}
    elif task == "binary":
        port |= {"module": port["module"].append(nn.Sigmoid()), "loss": nn.BCELoss()}
    weights, state = port["keras_model"].get_weights(), copy.deepcopy(port["module"].state_dict())
    result = examine(port)
    assert (result.agree, result.findings, result.first_divergence) == (True, [], None), result
    assert all(word in str(result) for word in ("zero_grad", "scheduler", "batches"))
    assert identical(port["keras_model"].get_weights(), weights)
    assert all(torch.equal(state[key], value) for key, value in port["module"].state_dict().items())
    assert not port["optimizer"].state
    assert all(weight.grad is None for weight in port["module"].parameters())


@pytest.mark.parametrize(
    "name",
    [
        "gelu",
        "selu",
        "flatten",
        "normalization",
        "batch_norm_after_bias",
        "frozen",
        "penalties",
        "warmup",
        "rmsprop_centered",
        "clipnorm",
        "one_hot_logits",
        "binary",
        "summed",
    ],
)
def test_dualfits_own_ports_are_faithful(name):
    case = CASES[name]
    model, (x, y) = case.model(seed=0, device="cpu"), case.data()
    model.fit(x, y)
    module = model.to_torch()
    result = diagnose(
        model.to_keras(),
        module,
        model.to_torch_optimizer(module),
        model.to_torch_loss(module),
        x,
        y,
        steps=6,
    )
    assert result.agree, result


def test_other_ways_to_say_the_same_thing_raise_no_alarm():
    import keras

    class Port(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.drop, self.b = nn.Linear(3, 4), nn.Dropout(0.3), nn.Linear(4, 1)

        def forward(self, x):
            return self.b(self.drop(self.a(x.float())).relu())[:, 0]

    l2 = {"kernel_regularizer": "l2", "bias_regularizer": "l2"}
    layers = [
        keras.layers.Dense(4, "relu", **l2),
        keras.layers.Dropout(0.3),
        keras.layers.Dense(1, **l2),
    ]
    theirs, module = keras.Sequential([keras.Input((3,)), *layers]), Port()
    theirs.compile(keras.optimizers.SGD(0.01, 0.9), "mse")
    copy_weights(theirs, module)
    optimizer = torch.optim.SGD(module.parameters(), 0.01, 0.9, weight_decay=0.02)
    result = diagnose(theirs, module, optimizer, nn.MSELoss(), *regression(), steps=5)
    assert result.agree, result


def test_what_cannot_be_described_is_a_finding():
    result = assert_found_and_mended(faithful(), ("module[5] = nn.Softshrink()", "unsupported"))
    assert result.layer == result.findings[0].layer == "second"
    assert "Softshrink" in result.findings[0].message


def test_an_optimizer_that_dualfit_lacks_is_named():
    port = faithful()
    port["keras_model"].compile("lion", "mse")
    with pytest.raises(dualfit.SettingError, match="has no Lion"):
        examine(port)
