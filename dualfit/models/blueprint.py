"""Handing a model to the converters."""

from dualfit.models.definitions import definitions_of, is_code, scoring_task
from dualfit.models.network import Network
from dualfit.porting.blueprint import Blueprint, Output
from dualfit.training.learner import Learner


def blueprint_of(learner: Learner, compiled: bool = True) -> Blueprint:
    """Return a model as the converters take it; unless `compiled`, without what trains it."""
    model, layers = learner.model, learner.derived.structure.layers
    task = scoring_task(learner) if compiled and learner.objective else None
    networks = [x for x in layers if isinstance(x, Network) and not is_code(x)]
    blueprint = Blueprint(
        model,
        model.dtype,
        learner.inputs,
        learner.outputs,
        {network: network.graph for network in networks if network.graph},
        {network: network.layers for network in networks if network.is_sequential},
        definitions_of(learner, [task] if task else []),
    )
    if not compiled:
        return blueprint
    blueprint.is_compiled = task is not None
    blueprint.optimizer = learner.optimizer and learner.optimizer.portable()
    blueprint.parameters = learner.prediction().recipe.parameters
    if task:
        blueprint.heads = [
            Output(head.output, head.loss, head.loss_weight, list(head.metrics.values()), scored)
            for head, scored in zip(task.heads, task.scored, strict=True)
        ]
    if task and learner.optimizer:
        shapes = [scored.target_shape for scored in task.scored]
        blueprint.parameters = learner.task(True, shapes).recipe.parameters
    else:  # nothing says which weights the loss is connected to
        blueprint.parameters = [
            p._replace(trainable=p.variable.trainable) for p in blueprint.parameters
        ]
    return blueprint
