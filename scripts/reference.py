"""Prints docs/api.md, made from the docstrings."""

import inspect
from collections.abc import Iterator
from typing import Any

import dualfit
from dualfit.porting.findings import Finding
from dualfit.tables.model import TableModel

MODULES = ["layers", "losses", "metrics", "optimizers", "optimizers.schedules", "callbacks"]
MODULES += ["initializers", "regularizers", "utils", "datasets"]
SECTIONS = {
    "Models": [
        "Sequential",
        "load",
        "set_backend",
        "History",
        "Line",
        "fit_many",
        "compare",
        "Comparison",
    ],
    "Porting": ["from_keras", "from_torch", "copy_weights", "diagnose", "Diagnosis", Finding],
    "Tables": ["DenseRegressor", "DenseClassifier", TableModel],
    "Errors": [
        "DualfitError",
        "DataError",
        "SettingError",
        "DivergenceError",
        "BackendError",
        "FileError",
        "DualfitWarning",
    ],
}
# Methods that are for backends and the fit loop, not for users.
INNER = {
    "blueprint",
    "recipe",
    "trainer",
    "network",
    "state",
    "flat_layers",
    "function",
    "truncate",
}
INNER |= {"output_shape", "weight_specs", "moments", "rates", "slots", "coupled", "claim", "steer"}
INNER |= {
    "draw",
    "formula",
    "check",
    "totals",
    "result",
    "factors",
    "select",
    "around",
    "from_json",
}
INNER |= {"given", "members", "set_model", "set_params"}


def signature(name: str, thing: Any, inherited: frozenset[str] = frozenset()) -> str:
    """Return a call's form without annotations, or the settings that its whole family shares."""
    if isinstance(thing, property) or (inspect.isclass(thing) and issubclass(thing, Exception)):
        return name
    kept = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(thing).parameters.values()
        if p.name not in ("self", "cls") and not (p.kind is p.KEYWORD_ONLY and p.name in inherited)
    ]
    return f"{name}{inspect.Signature(kept)}".replace("=<factory>", "=...")


def entry(thing: Any, family: Any = None) -> Iterator[str]:
    shared = frozenset(getattr(family, "_fields", ())) if family is not thing else frozenset()
    yield f"### {thing.__name__}\n\n`{signature(thing.__name__, thing, shared)}`\n"
    yield f"{inspect.getdoc(thing)}\n"
    if not inspect.isclass(thing):
        return
    owners = [
        thing,
        *(base for base in thing.__mro__ if base.__name__ in ("Learner", "_DenseEstimator")),
    ]
    methods = [
        f"- `{signature(name, member)}`: {' '.join(member.__doc__.split())}"
        for owner in owners
        for name in vars(owner)
        if name[0] != "_" and name not in INNER and not name.endswith("_request")
        if inspect.isroutine(member := getattr(thing, name)) or isinstance(member, property)
        if member.__doc__
    ]
    if methods:
        yield "\n".join(methods) + "\n"


def reference() -> str:
    lines = ["# API reference\n", "Made from the docstrings by `make reference`.\n"]
    for title, things in SECTIONS.items():
        lines.append(f"## {title}\n")
        for thing in things:
            lines += entry(getattr(dualfit, thing) if isinstance(thing, str) else thing)
    for name in MODULES:
        module = __import__(f"dualfit.{name}", fromlist=["__all__"])
        things = [t for n in module.__all__ if callable(t := getattr(module, n)) and n != "History"]
        classes = [t for t in things if inspect.isclass(t)]
        family = max(
            classes, key=lambda base: sum(issubclass(c, base) for c in classes), default=None
        )
        lines.append(f"## dualfit.{name}\n")
        for thing in sorted(things, key=lambda t: t is not family):
            lines += entry(thing, family)
    return "\n".join(lines)


if __name__ == "__main__":
    print(reference(), end="")
