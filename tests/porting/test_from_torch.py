"""A module that comes from torch predicts the same, and trains on as it would have."""

import copy
import dataclasses
import random

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional as F
from torch.nn.utils.parametrizations import spectral_norm

import dualfit
import stock_torch
from dualfit import SettingError, from_torch
from dualfit.graph.trees import leaves
from helpers import gap, regression
from torch_modules import EXAMPLES, Net, mlp, weights, with_penalty

pytestmark = pytest.mark.needs("torch")


def made(name):
    torch.manual_seed(0)
    example = EXAMPLES[name]
    module = example.make().double()
    loss = with_penalty(module) if example.loss is with_penalty else example.loss
    return module, loss, *example.data()


def predictions(module, x):
    return leaves(stock_torch.predict(module, x))


@pytest.mark.parametrize("name", EXAMPLES)
def test_a_module_trains_on_as_it_would_have(name, on):
    module, loss, x, y = made(name)
    optimizer = torch.optim.SGD(module.parameters(), 0.02, 0.9, weight_decay=0.01)
    epoch = [(np.arange(0, 7), []), (np.arange(7, 12), [])]
    stock_torch.train(module, optimizer, loss, x, y, epoch)
    model = from_torch(module, optimizer, loss, example=x, backend=on["backend"])
    model = model.to(device=on["device"])
    assert gap(leaves(model.predict(x)), predictions(module, x)) < 1e-12
    history = model.fit(x, y, 7, 3, shuffle=False).history["loss"]
    losses = stock_torch.train(module, optimizer, loss, x, y, epoch * 3)
    assert gap([history], [np.reshape(losses, (3, 2)) @ [7 / 12, 5 / 12]]) < 1e-10
    assert gap(leaves(model.predict(x)), predictions(module, x)) < 1e-10


@pytest.mark.parametrize("name", EXAMPLES)
def test_it_is_saved_without_torchs_code_and_goes_back(name):
    module, loss, x, y = made(name)
    model = from_torch(module, torch.optim.Adam(module.parameters()), loss, example=x)
    before = model.evaluate(x, y)
    model.save("model.dualfit")
    loaded = dualfit.load("model.dualfit")
    assert loaded.evaluate(x, y) == pytest.approx(before, rel=1e-12)
    assert gap(predictions(loaded.to_torch(), x), predictions(module, x)) < 1e-12


@pytest.mark.needs("tensorflow")
@pytest.mark.parametrize("name", ["unet", "stacked", "transformer", "arithmetic", "by_mode"])
@pytest.mark.filterwarnings("ignore:Keras has one bias")
def test_it_goes_on_to_keras(name):
    module, _, x, _ = made(name)
    wanted = predictions(module, x)
    theirs = from_torch(module.float(), example=x).to_keras()
    assert gap([theirs(x[0]).numpy()], wanted) < 1e-5


def test_transposes_cancel_between_convolutions_and_a_chain_is_a_sequential():
    module = nn.Sequential(
        *(nn.Conv2d(3, 4, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2), nn.BatchNorm2d(4)),
        *(nn.Dropout(0.2), nn.Conv2d(4, 2, 2), nn.Flatten(), nn.Linear(8, 1)),
    )
    model = from_torch(module, example=torch.zeros(1, 3, 6, 6))
    assert " ".join(type(layer).__name__ for layer in model.layers) == (
        "Permute Conv2D MaxPooling2D BatchNormalization Dropout Conv2D Permute Flatten Dense"
    )
    assert (model.layers[1].padding, model.layers[1].activation) == ("same", "relu")


def test_arguments_by_name_outputs_by_name_and_a_loss_for_each():
    class Named(nn.Module):
        def __init__(self):
            super().__init__()
            self.a, self.b = mlp(), mlp(2)

        def forward(self, right, left):
            return {"value": self.a(left), "label": self.b(left - right)}

    module, (x, y) = Named().double(), regression()
    given, wanted = {"right": x, "left": x**2}, {"value": y, "label": (y > 0) * 1}
    losses = {"value": nn.L1Loss(), "label": nn.CrossEntropyLoss()}
    model = from_torch(module, None, losses, example=given)
    outputs = module(torch.tensor(x), torch.tensor(x**2))
    total = sum(losses[k](outputs[k].squeeze(), torch.tensor(wanted[k])) for k in losses)
    assert model.evaluate(given, wanted, return_dict=True)["loss"] == pytest.approx(total.item())
    with pytest.raises(SettingError, match=r"by the names \['label', 'value'\]"):
        from_torch(module, None, {"value": nn.L1Loss(), "lable": nn.NLLLoss()}, example=given)


@pytest.mark.parametrize(
    "loss",
    [
        nn.BCEWithLogitsLoss(pos_weight=weights(1, 2, 3), reduction="sum"),
        lambda out, y: F.binary_cross_entropy(out.sigmoid(), y, weights(1, 2, 3)),
        lambda out, y: F.kl_div(out.log_softmax(1), y, reduction="batchmean"),
        lambda out, y: F.huber_loss(out, y, delta=0.2, reduction="none").sum(1).mean(),
        lambda out, y: F.mse_loss(out, y).sqrt(),
        lambda out, y: F.cross_entropy(out, y, label_smoothing=0.2) * 2,
        nn.PoissonNLLLoss(),
    ],
)
def test_a_loss_in_torchs_functions(loss):
    module, x = mlp(3).double(), regression()[0]
    y = np.abs(x) / np.abs(x).sum(1, keepdims=True)
    model = from_torch(module, torch.optim.SGD(module.parameters(), 0.1), loss)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    wanted = stock_torch.train(module, optimizer, loss, x, y, [(np.arange(len(x)), [])] * 2)
    assert [model.train_on_batch(x, y) for _ in wanted] == pytest.approx(wanted, rel=1e-10)


@pytest.mark.parametrize(
    "noisy",
    [lambda y: y + torch.randn_like(y) * 2, lambda y: torch.distributions.Normal(y, 2.0).rsample()],
)
def test_noise_is_drawn_anew_for_each_row(noisy):
    module = around(noisy)
    found = from_torch(module).predict(np.zeros((2000, 3)))
    assert found.std(0) == pytest.approx([2, 2, 2], rel=0.1)


def test_a_path_that_is_dropped_at_random_is_dropped_in_training_alone():
    def forward(m, x):
        kept = x.new_empty(len(x), 1).bernoulli_(0.75) if m.training else 0.75
        return m.fc(x) * 0 + kept

    model = from_torch(Net(forward, fc=nn.Linear(3, 1)))
    found = np.asarray(model(np.zeros((4000, 3)), training=True))
    assert set(found.ravel()) == {0, 1} and found.mean() == pytest.approx(0.75, abs=0.03)
    assert set(model.predict(np.zeros((9, 3))).ravel()) == {0.75}


def test_the_module_is_left_as_it_was():
    module, *_, x, _ = made("closed")
    before = copy.deepcopy(module.state_dict())
    from_torch(module, None, lambda out, y: (out - y).abs().mean(), example=x)
    assert all(torch.equal(before[key], value) for key, value in module.state_dict().items())
    assert not hasattr(module, "hidden")
    module.block = [module.block][0].__call__  # a way to the original that no copy can mend
    with pytest.raises(SettingError, match="other than through self"):
        from_torch(module, example=x)


def test_a_loss_that_reads_what_the_forward_left_is_refused():
    module, *_, x, _ = made("closed")
    module.hidden = torch.zeros(1)
    with pytest.raises(SettingError, match="left on the module; return that"):
        from_torch(module, None, lambda out, y: F.mse_loss(out, y) + module.hidden.sum(), example=x)
    assert module.hidden.tolist() == [0]


def test_a_loss_that_cannot_be_hashed():
    @dataclasses.dataclass
    class Scaled:
        by: float

        def __call__(self, outputs, targets):
            return F.l1_loss(outputs, targets) * self.by

    module, (x, y) = mlp().double(), regression()
    once = from_torch(module, None, nn.L1Loss()).evaluate(x, y)
    assert from_torch(module, None, Scaled(3.0)).evaluate(x, y) == pytest.approx(3 * once)


def test_what_is_frozen_or_in_eval_mode_stays_so():
    module = nn.Sequential(nn.Linear(3, 4), nn.BatchNorm1d(4), nn.Dropout(), nn.Linear(4, 1))
    module, (x, y) = module.double(), regression()
    module[1].eval(), module[2].eval(), module[3].bias.requires_grad_(False)
    optimizer = torch.optim.SGD(module.parameters(), 0.1)
    model = from_torch(module, optimizer, nn.MSELoss())
    model.train_on_batch(x, y)
    F.mse_loss(module(torch.tensor(x))[:, 0], torch.tensor(y)).backward()
    optimizer.step()
    assert gap([model.predict(x)], predictions(module, x)) < 1e-12


def test_a_change_that_no_step_shows_is_caught_by_the_check():
    module = Net(
        lambda m, x: F.batch_norm(x, m.a, m.b, training=True),
        a=nn.Buffer(torch.zeros(3)),
        b=nn.Buffer(torch.ones(3)),
    )
    with pytest.raises(SettingError, match="made again"):
        from_torch(module, example=regression()[0])


class Digits(nn.Module):
    def __init__(self):
        super().__init__()
        self.fc1, self.unused = nn.Linear(6, 8, bias=False), nn.Linear(1, 1)
        self.body = nn.Sequential(
            nn.BatchNorm1d(8), nn.Sequential(nn.Linear(8, 5), nn.LayerNorm(5))
        )
        self.fc2 = nn.Linear(5, 3)

    def forward(self, x):
        x = self.body(self.fc1(x.view(x.size(0), -1)))
        return F.log_softmax(self.fc2(F.leaky_relu(x, 0.1).tanh()), dim=1)


class Flat(nn.Module):
    def __init__(self, last=lambda x: x.squeeze(-1)):
        super().__init__()
        self.a, self.b, self.last = nn.Linear(6, 4), nn.Linear(4, 1), last

    def forward(self, x):
        return self.last(torch.sigmoid(self.b(F.elu(self.a(torch.flatten(x, 1))))))


PORTS = {
    "log_softmax": (
        Digits,
        nn.NLLLoss(),
        lambda p: torch.optim.Adam(p, 0.003, weight_decay=0.01),
        np.int64,
    ),
    "smoothed": (
        Digits,
        nn.CrossEntropyLoss(label_smoothing=0.1),
        lambda p: torch.optim.AdamW(p, amsgrad=True),
        np.int64,
    ),
    "squeeze": (
        Flat,
        F.binary_cross_entropy,
        lambda p: torch.optim.SGD(p, 0.05, 0.9, nesterov=True),
        float,
    ),
    "summed": (
        lambda: Flat(lambda x: x.view(-1)),
        nn.MSELoss(reduction="sum"),
        lambda p: torch.optim.RMSprop(p, 0.002, momentum=0.5),
        float,
    ),
}


@pytest.mark.parametrize("name", PORTS)
def test_two_hundred_steps_after_from_torch_are_torchs_own(name, on):
    make, loss, optimize, kind = PORTS[name]
    torch.manual_seed(0)
    module, (x, y) = make().double(), regression(40, 6)
    if make is Digits:
        module.body[0].bias.requires_grad_(False)  # with LayerNorm after it, it is as good as none
    x, y = x.reshape(40, 2, 3), (y > 0).astype(kind)
    optimizer, epoch = (
        optimize(module.parameters()),
        [(np.arange(n, n + 10), []) for n in range(0, 40, 10)],
    )
    stock_torch.train(module, optimizer, loss, x, y, epoch * 3)
    before = copy.deepcopy(module.state_dict())
    ours = from_torch(module, optimizer, loss, backend=on["backend"]).to(device=on["device"])
    assert gap([ours.predict(x)], [stock_torch.predict(module, x)]) < 1e-12
    history = ours.fit(x, y, 10, 50, shuffle=False).history["loss"]
    assert all(torch.equal(before[key], value) for key, value in module.state_dict().items())
    losses = stock_torch.train(module, optimizer, loss, x, y, epoch * 50)
    assert gap([history], [np.reshape(losses, (50, 4)).mean(1)]) < 1e-10
    assert gap([ours.predict(x)], [stock_torch.predict(module, x)]) < 1e-10


def test_a_module_of_many_outputs_summed_goes_there_and_back():
    module, (x, y) = nn.Linear(3, 3).double(), regression()
    ours = from_torch(module, torch.optim.SGD(module.parameters()), nn.L1Loss(reduction="sum"))
    expected = F.l1_loss(module(torch.tensor(x)), torch.tensor(x * 2), reduction="sum").item()
    assert ours.evaluate(x, x * 2, batch_size=len(y)) == pytest.approx(expected)
    again = ours.to_torch()
    assert ours.to_torch_loss(again)(
        again(torch.tensor(x)), torch.tensor(x * 2)
    ).item() == pytest.approx(expected)


class Reversed(torch.autograd.Function):
    forward = staticmethod(lambda context, x: x.clone())
    backward = staticmethod(lambda context, gradient: -gradient)


def around(forward):
    return Net(lambda m, x: forward(m.fc(x)), fc=nn.Linear(3, 3))


def chain(*modules):
    return nn.Sequential(nn.Linear(3, 3), *modules)


def written_through_a_view(y):
    y[:, :1].mul_(2)
    return y


def remembering(m, x):
    m.last = m.fc(x) + getattr(m, "last", torch.zeros(1, 3)).detach().mean(0)
    return m.last


def clamping_a_weight(m, x):
    m.fc.weight.data.clamp_(-9, 9)
    return m.fc(x)


def clamping_unseen(y):
    with torch.no_grad():
        y.clamp_(-9, 9)
    return y


def counting(m, x):
    m.calls += 1
    return m.fc(x)


@pytest.mark.parametrize(
    ("module", "message"),
    [
        (chain(nn.Sequential(nn.Softshrink())), "layer '1.0'.*Softshrink"),
        (chain(nn.Softshrink(), nn.RReLU()), "(?s)2 parts.*Softshrink.*RReLU"),
        (chain(nn.Softmax(0)), "layer '1'.*dim=0.*pass dim=1"),
        (chain(nn.BatchNorm1d(3, momentum=None)), "layer '1'.*momentum"),
        (chain().half(), "float32"),
        (nn.Sequential(spectral_norm(nn.Linear(3, 3))), "layer '0.parametrizations"),
        (around(lambda y: y.view(-1)), "'view'.*each row"),
        (around(lambda y: F.dropout(y, 0.5)), "also drops in eval; pass training=self.training"),
        (around(lambda y: y if y.sum() > 0 else -y), "torch.where"),
        (around(lambda y: y * y.max().item()), "'item'"),
        (around(lambda y: torch.stack(list(y))), "whole batches"),
        (around(lambda y: y + torch.tensor(np.random.default_rng().random(3))), "randn_like"),
        (around(lambda y: y / len(y) ** 0.5), "in one call"),
        (around(Reversed.apply), "'Reversed'.*backward of its own"),
        (around(written_through_a_view), "in place through another view"),
        (Net(remembering, fc=nn.Linear(3, 3)), "earlier call"),
        (Net(counting, fc=nn.Linear(3, 3), calls=nn.Buffer(torch.zeros(1))), "'calls'.*changes it"),
        (Net(counting, fc=nn.Linear(3, 3), calls=0), "attribute 'calls'.*from call to call"),
        (Net(clamping_a_weight, fc=nn.Linear(3, 3)), "'clamp'.*changes a weight"),
        (around(clamping_unseen), "behind autograd's back"),
        (around(lambda y: y + y.data.clamp_(-9, 9)), "behind autograd's back"),
        (around(lambda y: y if random.random() < 2 else -y), "Python's or NumPy's random"),
        (around(lambda y: y if np.random.rand() < 2 else -y), "Python's or NumPy's random"),
        (around(lambda y: y.roll(0, 1) * torch.randint(1, 2, (1,))), "'randint'.*draws only"),
        (around(lambda y: y + torch.arange(len(y))[:, None]), "differs from call to call"),
        (around(lambda y: y[:, 0] * torch.arange(len(y))), "only to index"),
        (Net(lambda m, x: m.w * 1, w=nn.Parameter(torch.ones(3)), fc=nn.Linear(3, 3)), "each row"),
        (Net(lambda m, x: m.w, w=nn.Parameter(torch.ones(3)), fc=nn.Linear(3, 3)), "each row"),
        (
            Net(lambda m, x: m.fc(x) * (m.g.random() < 2), fc=nn.Linear(3, 3), g=random.Random(0)),
            "'g'",
        ),
        (around(lambda y: y * (2 if len(y) > 8 else 1)), "any number of rows alike"),
        (around(lambda y: y + y.new_tensor(y)), "new_tensor"),
        (nn.Conv1d(1, 1, 1), "example=x"),
        ("model.pt", "torch.nn.Module"),
    ],
)
def test_what_torch_has_beyond_this_is_refused_by_name(module, message):
    with pytest.raises(SettingError, match=message):
        from_torch(module)


def test_a_recurrent_module_that_runs_along_the_rows_is_refused():
    module = Net(lambda m, x: m.rnn(x)[0][:, -1], rnn=nn.LSTM(3, 2))
    with pytest.raises(SettingError, match=r"layer 'rnn'.*pass batch_first=True"):
        from_torch(module, example=np.ones((2, 4, 3)))
    with pytest.raises(SettingError, match=r"fails on input of shape \(3, 4, 5\)"):
        from_torch(module, example=np.ones((2, 4, 5)))


def test_so_are_optimizers_and_losses():
    module = chain(nn.Linear(3, 1))
    groups = [{"params": module[0].parameters(), "lr": 0.1}, {"params": module[1].parameters()}]
    for optimizer, loss, message in [
        (torch.optim.Rprop(module.parameters()), None, "Rprop"),
        (torch.optim.SGD(module.parameters(), dampening=0.1), None, "dampening"),
        (torch.optim.SGD(groups), None, "parameter groups"),
        (torch.optim.SGD(chain().parameters()), None, "another module"),
        (None, lambda a, b: a - b, "one number"),
        (None, lambda a: a.sum(), r"\(outputs, targets\)"),
        (torch.optim.Rprop(module.parameters()), nn.SoftMarginLoss(), "(?s)Rprop.*soft_margin"),
    ]:
        with pytest.raises(SettingError, match=message):
            from_torch(module, optimizer, loss)
    with pytest.raises(SettingError, match="squashes the outputs twice"):
        from_torch(chain(nn.Softmax(1)), loss=nn.CrossEntropyLoss())
    with pytest.raises(SettingError, match="return those outputs as one"):
        from_torch(
            around(lambda y: (y, y.exp())), loss=lambda out, y: ((out[0] - y) / out[1]).sum()
        )


def hooked_gradient(module):
    module[0].weight.register_hook(lambda gradient: gradient * 2)


def hooked_backward(module):
    module[2].register_full_backward_hook(lambda *_: None)


def tied(module):
    module[2].weight = nn.Parameter(module[0].weight.data.T)


def unfrozen(module):
    optimizer = torch.optim.Adam(module.parameters())
    module[0].requires_grad_(False)
    module(torch.ones(1, 3)).sum().backward()
    optimizer.step()
    module[0].requires_grad_(True)
    return optimizer


def lazy(module):
    module[2] = nn.LazyLinear(3)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (hooked_gradient, "'0.weight'.*hook on its gradient"),
        (hooked_backward, "'2'.*backward hook"),
        (tied, "tied to"),
        (unfrozen, "'0.weight'.*0 of 1 steps"),
        (lazy, "'2'.*call the module"),
    ],
)
def test_state_that_the_forward_does_not_show_is_refused(change, message):
    module = nn.Sequential(nn.Linear(3, 3), nn.Tanh(), nn.Linear(3, 3))
    optimizer = change(module)
    with pytest.raises(SettingError, match=message):
        from_torch(module, optimizer)


def test_weights_side_by_side_in_one_buffer_are_not_tied():
    module = nn.Sequential(nn.Linear(3, 3), nn.Linear(3, 1))
    nn.utils.vector_to_parameters(torch.arange(16.0), module.parameters())
    assert from_torch(module).get_weights()[-1].tolist() == [15]


def test_layers_that_the_module_does_not_hold():
    class Net(nn.Module):
        def __init__(self, layers):
            super().__init__()
            self.first, self.rest = nn.Linear(3, 3), layers

        def forward(self, x):
            return self.rest[0](nn.LeakyReLU(0.2)(self.first(x))).squeeze(-1)

    with pytest.raises(SettingError, match=r"does not hold it.*ModuleList"):
        from_torch(Net([nn.Linear(3, 1)]))
    module, x = Net(nn.ModuleList([nn.Linear(3, 1)])).double(), regression()[0]
    found, wanted = from_torch(module).predict(x), module(torch.tensor(x)).detach().numpy()
    assert found.shape == wanted.shape
    assert gap([found], [wanted]) < 1e-12
