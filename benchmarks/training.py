"""How long fits take: warm, with extras, on other shapes, many at once, and on a GPU."""

import itertools
import statistics

from contenders import OURS, PEERS, Dualfit, ScikitLearn, TorchLoop, enter
from timing import figure, heading, race, row, versus
from workloads import EXTRAS, LARGE, MEDIUM, SMALL, STANDARD, Work

# The peers that are ever the fastest. The table of warm fits shows how far behind the rest are.
QUICK = ("scikit-learn", "torch loop", "Keras, tuned")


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
    heading("Warm fits: microseconds a step (times the fastest peer)", ["work", *PEERS, *OURS])
    short = SMALL.but(name="2,000 x 8, 32-32, only 252 steps", epochs=4)
    for work in (*STANDARD, short):
        contenders = enter(work, [*PEERS, *OURS])
        times = per_step(work, contenders)
        best = min(times[name] for name in PEERS)
        row(
            [work.name, *(figure(times[n]) for n in PEERS), *(versus(times[n], best) for n in OURS)]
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
    heading("With one extra: microseconds a step", ["work", "fastest peer that has it", *OURS])
    for work, extra in itertools.product(STANDARD, EXTRAS):
        if work.hidden or extra != "dropout":
            peers = QUICK if work.hidden else QUICK[:2]
            against_fastest(f"{work.name.split(', ')[0]}, {extra}", work.but(extra=extra), peers)


def shapes() -> None:
    heading("Other shapes: microseconds a step", ["2,000 x 8, 32-32, but", "fastest peer", *OURS])
    for label, changes in {
        "1 feature": {"features": 1},
        "2,000 features": {"features": 2000, "epochs": 6},
        "batch 1": {"batch": 1, "epochs": 1},
        "the whole set a step": {"batch": 2000, "epochs": 300},
        "no hidden layer": {"hidden": (), "rate": 0.01},
        "12 layers": {"hidden": (32,) * 11},
        "float64": {"dtype": "float64"},
        "200,000 rows": {"rows": 200_000, "epochs": 1},
    }.items():
        quick = QUICK[:2] if label in ("float64", "the whole set a step") else QUICK
        against_fastest(label, SMALL.but(**changes), quick)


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
        (64, SMALL.but(epochs=5)),
        (4, SMALL),
        (16, MEDIUM.but(epochs=1)),
        (4, LARGE),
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


def gpu() -> None:
    import torch

    from dualfit import fit_many

    if not torch.cuda.is_available():
        print("\ntorch finds no GPU, so the GPU table is left out.")
        return
    title = f"On {torch.cuda.get_device_name()}: microseconds a step"
    heading(title, ["work", "torch loop", "dualfit, torch"])
    middle = LARGE.but(name="100,000 x 64, 256-256, batch 128", batch=128, epochs=1)
    works = [SMALL, MEDIUM, middle, LARGE.but(epochs=6)]
    works += [MEDIUM.but(name=f"20,000 x 16, {extra}", extra=extra) for extra in EXTRAS]
    for work in works:
        times = per_step(
            work, {"loop": TorchLoop(work, "cuda"), "ours": Dualfit(work, "torch", "gpu")}
        )
        row([work.name, figure(times["loop"]), versus(times["ours"], times["loop"])])
    ours, arguments = Dualfit(SMALL, "torch", "gpu"), {"epochs": SMALL.epochs, "verbose": 0}
    stacked = lambda: fit_many([ours.new(n) for n in range(64)], *SMALL.training, **arguments)  # noqa: E731
    loop, together = race({"loop": TorchLoop(SMALL, "cuda").fit, "ours": stacked}).values()
    loop, together = loop / SMALL.steps * 1e6, together / 64 / SMALL.steps * 1e6
    row(["fit_many, 64 of 2,000 x 8, for each", figure(loop), versus(together, loop)])
