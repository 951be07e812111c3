"""Compiling a recorded training step to machine code, for long fits in float32 on a CPU.

Nothing here knows of layers. A step goes through these modules in turn:

    table      each of the tape's calls becomes loop nests (see `nests` and `building`)
    fusion     neighbouring nests become one
    tasks      each nest gets its `tiling`, and copies of any operands that lie badly for that
    codegen    each distinct nest becomes a function in LLVM's language
    machine    LLVM compiles those
    scheduling they get their memory, and their order on one thread or several

`steps` says what a whole step is, `checking` holds the result to torch, and `compiling` does all of
that. What comes of it is a `schedule`, which the `cache` keeps. `loop` gives the trainer's blocks
to `jobs`, which have the `driver` run it. That needs no torch.
"""

import os

from dualfit.graph.recipe import Recipe
from dualfit.trainer import Outlook

# Past these, a step is large products and little else, at which torch's own libraries are best.
MAX_PARAMETERS = 2**22
MAX_PRODUCTS = 2**28
# Even with the code in the cache, loading LLVM takes a while.
MIN_SECONDS_SAVED = 0.12
MIN_STEPS = 400


class NotCompilableError(Exception):
    """A step has something that the table lacks."""


def is_worthwhile(recipe: Recipe, batch: int, outlook: Outlook) -> bool:
    """Whether to compile. It rests on the plan alone, so a program repeats its results exactly."""
    if outlook.stock_kernels or recipe.dtype != "float32":
        return False
    products = batch * recipe.products
    if recipe.size > MAX_PARAMETERS or products > MAX_PRODUCTS or outlook.steps < MIN_STEPS:
        return False
    on_calls = 5e-6 * len(recipe.widths) + 2e-10 * batch * sum(recipe.widths)
    on_the_update, on_products = 1e-9 * recipe.size, 1e-11 * products
    saved = on_calls + on_the_update + on_products  # roughly, in seconds a step
    if outlook.longest_block:
        saved -= 1e-4 / outlook.longest_block  # each block is slower to start
    is_repaid = outlook.steps * saved >= MIN_SECONDS_SAVED
    return is_repaid and os.environ.get("DUALFIT_FAST") != "0"
