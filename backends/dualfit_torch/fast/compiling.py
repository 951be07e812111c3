"""From a recipe to a checked schedule. No model's weights or data come into it."""

import torch

from dualfit.graph.recipe import Recipe
from dualfit_torch.devices import CPU, execute
from dualfit_torch.fast import NotCompilableError, checking
from dualfit_torch.fast.schedule import Schedule
from dualfit_torch.fast.scheduling import schedule_for
from dualfit_torch.fast.steps import nests_of
from dualfit_torch.program import Program
from dualfit_torch.staging import Staging
from dualfit_torch.step import Step


def compile_step(recipe: Recipe, batch: int, size: int) -> Schedule:
    """Compile a step that computes on `size` of a batch's rows."""
    with torch.inference_mode(False):
        program = Program(recipe.graph, recipe.dtype, CPU)
        program.unroll_recurrence()
        step = Step(recipe, program, CPU, is_for_compiling=True)
    return execute(CPU, 0, _recorded_and_compiled, step, batch, size)


def _recorded_and_compiled(step: Step, batch: int, size: int) -> Schedule:
    staging = Staging(step.recipe, CPU, 1, batch, 1)
    update = staging.record_update(step)
    checking.stage_made_up(staging, size, seed=1)  # other values than it will be checked on
    gradient = staging.record_gradient(step, size)
    schedule = schedule_for(*nests_of(staging, gradient, update))
    if not checking.agrees(schedule, staging, [*gradient.calls[0], *update.calls[0]], size):
        raise NotCompilableError("a step whose compiled form gives other results")
    return schedule
