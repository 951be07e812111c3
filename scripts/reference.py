"""Prints docs/api.md, made from the docstrings."""

import inspect
from collections.abc import Iterator
from typing import Any

import dualfit
from dualfit.porting.findings import Finding

MODULES = ["layers", "activations", "losses", "metrics", "optimizers", "optimizers.schedules"]
MODULES += [
    "callbacks",
    "initializers",
    "regularizers",
    "constraints",
    "random",
    "saving",
    "utils",
    "datasets",
]
SECTIONS = {
    "Models": [
        "Model",
        "Sequential",
        "Variable",
        "load",
        "set_backend",
        "History",
        "Line",
        "fit_many",
        "compare",
        "Comparison",
    ],
    "Porting": ["from_keras", "from_torch", "copy_weights", "diagnose", "Diagnosis", Finding],
    "Tables": ["DenseRegressor", "DenseClassifier"],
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
INNER = """
    crops each rank window plain has_two_biases
    accumulate acts_in_training all_layers around array build_for build_from_data check
    check_build_shape check_input checked claim clip_norms compiled_settings coupled draw
    effect_on_shift ends ensure_inputs formula class_labels from_json from_totals given graph
    has_inputs has_statistics hold hold_flat_slots hold_weights
    index_limit is_copy_of is_drawn label members
    mixes_rows name_in_model needs_batches note_call output_dims own_weights rates restart restore
    row_shape run_call runs_users_code scaling select set_model set_params set_slots settle shift
    slots slots_of start_values steer step sublayers take_ends take_graph take_named_ends
    take_ownership take_weight totals truncate type_name unbuilt_on_error unchanged_on_error update
    values operate compute_dtype variable_dtype variables trainable_variables
    non_trainable_variables nonlinearity refresh forget_traces
    takes_mask has_own_mask_rule forget_losses own_functions open_lengths spelled_out outputs_like
    has_native_form masked portable slot_start rate_count at has_hook batch_interval undraw
    momentum_decay momentum_product follow catch_up counted
"""
BASES = ("Exchangeable", "Network", "_DenseEstimator")  # whose methods are listed with their heir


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
    shared = (
        frozenset(getattr(family, "setting_fields", ())) if family is not thing else frozenset()
    )
    yield f"### {thing.__name__}\n\n`{signature(thing.__name__, thing, shared)}`\n"
    yield f"{inspect.getdoc(thing)}\n"
    if not inspect.isclass(thing):
        return
    inherits = thing is not dualfit.Sequential
    owners = [thing, *(base for base in thing.__mro__ if inherits and base.__name__ in BASES)]
    methods = [
        f"- `{signature(name, member)}`: {' '.join(member.__doc__.split())}"
        for owner in owners
        for name in vars(owner)
        if name[0] != "_" and name not in INNER.split() and not name.endswith("_request")
        if inspect.isroutine(member := getattr(thing, name)) or isinstance(member, property)
        if member.__doc__
    ]
    if methods:
        yield "\n".join(methods) + "\n"


def ops() -> Iterator[str]:
    """List the ops: in a line each if they have more to say than their names do."""
    every = {name: getattr(dualfit.ops, name) for name in dualfit.ops.__all__}
    plain = [f"`{name}`" for name, op in every.items() if not inspect.isfunction(op)]
    yield f"## dualfit.ops\n\n{inspect.getdoc(dualfit.ops)}\n"
    yield f"On each value of one tensor or two: {', '.join(plain)}.\n"
    for name, op in every.items():
        if inspect.isfunction(op):
            yield f"- `{signature(name, op)}`: {op.__doc__}"
    yield ""


def reference() -> str:
    lines = ["# API reference\n", "Made from the docstrings by `make reference`.\n"]
    for title, things in SECTIONS.items():
        lines.append(f"## {title}\n")
        for thing in things:
            lines += entry(getattr(dualfit, thing) if isinstance(thing, str) else thing)
    for name in MODULES:
        module = __import__(f"dualfit.{name}", fromlist=["__all__"])
        things = [
            t
            for n in module.__all__
            if callable(t := getattr(module, n)) and n not in ("History", "swish", "hard_swish")
        ]
        classes = [t for t in things if inspect.isclass(t)]
        family = max(
            classes, key=lambda base: sum(issubclass(c, base) for c in classes), default=None
        )
        lines.append(f"## dualfit.{name}\n")
        for thing in sorted(things, key=lambda t: t is not family):
            lines += entry(thing, family)
    return "\n".join([*lines, *ops()])


if __name__ == "__main__":
    print(reference(), end="")
