"""Nothing is left out of the catalogues of cases, and every signature means what Keras's does."""

import importlib
import inspect

import pytest

import dualfit
from cases import CASES
from dualfit.graph.lowering import op_name
from dualfit.graph.operations import Op
from dualfit.graph.tensors import OPS
from dualfit.graph.trees import leaves
from dualfit.layers.augmentation import Augmentation
from dualfit.ops.nn import Deferred
from op_cases import OP_CASES, model_of
from spatial_cases import sweep


def parts_of(case):
    model = case.model(seed=0)
    return [*model.all_layers(), *leaves(model.loss), model.optimizer]


@pytest.mark.parametrize("family", [dualfit.Layer, dualfit.Loss, dualfit.optimizers.Optimizer])
def test_every_layer_loss_and_optimizer_has_a_case(family):
    used = {type(part) for case in CASES.values() for part in parts_of(case)}
    # Stock Keras cannot train these in float64, so test_spatial holds them to it in float32.
    used |= {getattr(dualfit.layers, name) for name, _ in sweep(3) if name.endswith("Pooling3D")}
    # Nor can it be given their random numbers, so test_augmentation holds these to it.
    used |= set(Augmentation.members())
    assert len(family.members()) >= 4
    assert [kind for kind in family.members() if kind not in used] == []


def test_every_op_has_a_case():
    assert {name.partition("/")[0] for name in OP_CASES} == set(dualfit.ops.__all__)


def test_every_primitive_is_reached_by_a_case():
    reached = set()
    for model in (model_of(OP_CASES), *(case.model(seed=0) for case in CASES.values())):
        recipe = model.learner.task(True, model.learner.usual_target_shapes()).recipe
        reached |= set(map(op_name, [*recipe.graph.nodes, *recipe.update().nodes]))
        reached |= {op_name(noise.node) for noise in recipe.graph.inputs["noise"]}
    primitives = {name for name, op in OPS.items() if isinstance(op, Op)}
    assert {name for name in primitives - reached if not isinstance(OPS[name], Deferred)} == set()


def counterparts():
    """Yield each public function, class and method that Keras has too."""
    modules = "activations callbacks initializers layers losses metrics models ops optimizers"
    for name in (*modules.split(), "optimizers.schedules", "random", "regularizers", "utils"):
        ours, theirs = (importlib.import_module(f"{top}.{name}") for top in ("dualfit", "keras"))
        for public in ours.__all__:
            if callable(own := getattr(ours, public)) and hasattr(theirs, public):
                yield f"{name}.{public}", own, getattr(theirs, public)
    for method, own in inspect.getmembers(dualfit.Model, inspect.isfunction):
        if method[0] != "_" and callable(theirs := getattr(theirs_model(), method, None)):
            yield f"Model.{method}", own, theirs


def theirs_model():
    return importlib.import_module("keras").Model


def positional(function):
    parameters = inspect.signature(function.__init__ if inspect.isclass(function) else function)
    return [p.name for p in parameters.parameters.values() if p.kind is p.POSITIONAL_OR_KEYWORD]


@pytest.mark.needs("tensorflow")
def test_an_argument_in_a_place_means_what_it_does_in_keras():
    pairs = {name: (positional(ours), positional(theirs)) for name, ours, theirs in counterparts()}
    assert len(pairs) > 200
    differing = {
        name: (ours, theirs)
        for name, (ours, theirs) in pairs.items()
        if any(mine != other for mine, other in zip(ours, theirs, strict=False))
    }
    # Keras's base class alone takes a dtype first; subclasses pass it their name by keyword.
    assert list(differing) == ["metrics.Metric"]
