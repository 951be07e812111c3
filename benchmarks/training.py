"""How long fits take: warm, with extras, on other shapes, and many at once."""

import itertools
import statistics

from contenders import JAX, OURS, PEERS, Dualfit, ScikitLearn, enter
from timing import figure, heading, race, row, versus
from workloads import EXTRAS, LARGE, MEDIUM, PIXELS, SMALL, TINY, WIDE, Work

OTHERS = ("scikit-learn", "torch loop", "Keras, tuned")  # for what the JAX loop does not have
# Shapes and activations near the standard ones, which no choice in the code was made on.
NEIGHBOURS = (
    Work("4,000 x 10, 36-28 tanh, batch 28", 4000, 10, (36, 28), 28, 40, activation="tanh"),
    Work("18,000 x 19, 60-76 gelu, batch 36", 18_000, 19, (60, 76), 36, 10, activation="gelu"),
    Work("40,000 x 700, 150 elu, batch 24", 40_000, 700, (150,), 24, 2, activation="elu"),
    Work("2,500 x 1,777, 40-20 silu, batch 48", 2500, 1777, (40, 20), 48, 30, activation="silu"),
    Work("90,000 x 75, 220-280 selu, batch 450", 90_000, 75, (220, 280), 450, 3, activation="selu"),
)


def per_step(work: Work, contenders: dict) -> dict[str, float]:
    """Return each contender's microseconds a step, having checked that all reach a similar loss."""
    losses = {}
    runs = {n: lambda n=n, c=c: losses.update({n: c.fit()}) for n, c in contenders.items()}
    seconds = race(runs)
    usual = statistics.median(losses.values())
    for name, loss in losses.items():
        if not usual / 2 - 0.05 < loss < 2 * usual + 0.05:
            raise SystemExit(f"{name} ended at another loss on {work}: {losses}")
    return {name: value / work.steps * 1e6 for name, value in seconds.items()}


def against_fastest(label: str, work: Work, peers) -> None:
    times = per_step(work, enter(work, [*peers, *OURS]))
    fastest = min(times.keys() - OURS.keys(), key=times.get)
    row(
        [
            label,
            f"{figure(times[fastest])} ({fastest})",
            *(versus(times[n], times[fastest]) for n in OURS),
        ]
    )


def fits() -> None:
    heading("Warm fits: microseconds a step (times JAX at its best)", ["work", *JAX, *OURS])
    short = SMALL.but(name="2,000 x 8, 32-32, only 252 steps", epochs=4)
    for work in (SMALL, MEDIUM, PIXELS, WIDE, LARGE, *NEIGHBOURS, TINY, short):
        times = per_step(work, enter(work, [*JAX, *OURS]))
        best = min(times[name] for name in JAX)
        row([work.name, *(figure(times[n]) for n in JAX), *(versus(times[n], best) for n in OURS)])


def peers() -> None:
    names = [name for name in PEERS if name not in JAX]
    heading("Other peers: microseconds a step (times the fastest)", ["work", *names, *OURS])
    for work in (TINY.but(epochs=100), SMALL.but(epochs=60), LARGE):
        times = per_step(work, enter(work, [*names, *OURS]))
        best = min(times[name] for name in names)
        row(
            [work.name, *(figure(times[n]) for n in names), *(versus(times[n], best) for n in OURS)]
        )


def products() -> None:
    """Time the large workload beside nothing but its matrix products, in torch."""
    import torch

    widths, calls = (LARGE.features, *LARGE.hidden, 1), []
    for number, (inputs, units) in enumerate(itertools.pairwise(widths)):
        x, w, y = (
            torch.randn(s) for s in ((LARGE.batch, inputs), (inputs, units), (LARGE.batch, units))
        )
        pairs = [(x, w), (x.T, y), (y, w.T)][: 3 if number else 2]
        calls += [(left, right, left @ right) for left, right in pairs]

    def multiply() -> None:
        for _, (left, right, out) in itertools.product(range(LARGE.steps), calls):
            torch.mm(left, right, out=out)

    times = race({"products": multiply, "fit": Dualfit(LARGE, "torch").fit})
    heading("The large workload on torch: microseconds a step", ["products alone", "fit", "share"])
    cells = [figure(value / LARGE.steps * 1e6) for value in times.values()]
    row([*cells, f"{times['products'] / times['fit']:.0%}"])


def extras() -> None:
    heading("With one extra: microseconds a step", ["work", "fastest peer", *OURS])
    for work, extra in itertools.product((SMALL.but(epochs=60), LARGE), EXTRAS):
        names = JAX if extra in ("dropout", "cross-entropy") else OTHERS
        against_fastest(f"{work.name.split(', ')[0]}, {extra}", work.but(extra=extra), names)


def shapes() -> None:
    heading("Other shapes: microseconds a step", ["2,000 x 8, 32-32, but", "fastest peer", *OURS])
    for label, changes in {
        "1 feature": {"features": 1},
        "batch 1": {"batch": 1, "epochs": 4},
        "the whole set a step": {"batch": 2000, "epochs": 1000},
        "no hidden layer": {"hidden": (), "rate": 0.01, "epochs": 200},
        "12 layers": {"hidden": (32,) * 11},
        "float64": {"dtype": "float64", "epochs": 20},
        "200,000 rows": {"rows": 200_000, "epochs": 1},
    }.items():
        names = ("scikit-learn", "torch loop") if label == "float64" else JAX
        against_fastest(label, SMALL.but(**changes), names)


def many() -> None:
    from dualfit import fit_many

    heading(
        "fit_many: microseconds a model and step",
        [
            "work",
            "scikit-learn loop",
            *(f"{n}: {how}" for n in OURS for how in ("a loop", "fit_many")),
        ],
    )
    for count, work in (
        (64, SMALL.but(epochs=10)),
        (4, SMALL.but(epochs=30)),
        (16, MEDIUM.but(epochs=1)),
    ):
        runs = {"scikit-learn": lambda n=count, w=work: [ScikitLearn(w).fit() for _ in range(n)]}
        for name, ours in enter(work, OURS).items():
            arguments = {"batch_size": work.batch, "epochs": work.epochs, "verbose": 0}

            def loop(ours=ours, count=count, arguments=arguments):
                return [
                    ours.new(seed).fit(*ours.work.training, **arguments) for seed in range(count)
                ]

            def stacked(ours=ours, count=count, arguments=arguments):
                return fit_many(
                    [ours.new(seed) for seed in range(count)], *ours.work.training, **arguments
                )

            runs |= {f"{name} loop": loop, name: stacked}
        peer, *times = (value / count / work.steps * 1e6 for value in race(runs).values())
        row([f"{count} of {work.name}", figure(peer), *(versus(value, peer) for value in times)])
