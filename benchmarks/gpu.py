"""How long a step takes on a GPU, and from what size that beats the same machine's CPU."""

import functools

import torch

import dualfit
from contenders import Dualfit, TorchLoop
from networks import BATCH, EPOCHS, NETWORKS, STEPS, compiled, data_for
from timing import figure, heading, race, row, versus
from training import per_step
from workloads import LARGE, MEDIUM, SMALL, Work

HUGE = Work("60,000 x 784, 4096-4096, batch 256", 60_000, 784, (4096, 4096), 256, 2, 1e-4)


def has_gpu() -> bool:
    if not torch.cuda.is_available():
        print("\ntorch finds no GPU, so this table is left out.")
    return torch.cuda.is_available()


def gpu() -> None:
    if not has_gpu():
        return
    title = f"On {torch.cuda.get_device_name()}: microseconds a step"
    heading(title, ["work", "torch loop", "dualfit, torch"])
    works = [SMALL.but(epochs=15), MEDIUM.but(epochs=2), LARGE.but(epochs=6), HUGE]
    for extra in ("early stopping", "dropout", "cross-entropy"):
        works.append(MEDIUM.but(name=f"20,000 x 16, {extra}", extra=extra, epochs=2))
    for work in works:
        times = per_step(
            work, {"loop": TorchLoop(work, "cuda"), "ours": Dualfit(work, "torch", "gpu")}
        )
        row([work.name, figure(times["loop"]), versus(times["ours"], times["loop"])])
    work = works[0]
    ours = Dualfit(work, "torch", "gpu")

    def stacked() -> None:
        models = [ours.new(seed) for seed in range(64)]
        dualfit.fit_many(models, *work.training, epochs=work.epochs, verbose=0)

    loop, together = race({"loop": TorchLoop(work, "cuda").fit, "ours": stacked}).values()
    loop, together = loop / work.steps * 1e6, together / 64 / work.steps * 1e6
    row(["fit_many, 64 of 2,000 x 8, for each", figure(loop), versus(together, loop)])


def two_layers(width: int, layers, x):
    return layers.Dense(width, "relu")(layers.Dense(width, "relu")(x))


def crossover() -> None:
    if not has_gpu():
        return
    heading("Microseconds a step, batch 32", ["network", "multiplications a row", "CPU", "GPU"])
    widths = (32, 64, 128, 256, 512)
    dense = {f"16 inputs, {n}-{n}": ((16,), functools.partial(two_layers, n)) for n in widths}
    for label, (shape, network) in (dense | NETWORKS).items():
        x, y = data_for(shape, network)
        models = {own: compiled(dualfit, shape, network, device=own) for own in ("cpu", "gpu")}
        epochs = 2 if label in NETWORKS else EPOCHS
        fits = {
            own: functools.partial(model.fit, x, y, BATCH, epochs, verbose=0)
            for own, model in models.items()
        }
        cpu, gpu = (value / (STEPS * epochs) * 1e6 for value in race(fits, 3).values())
        products = models["cpu"].learner.prediction().recipe.products
        row([label, f"{products:,}", figure(cpu), versus(gpu, cpu)])
