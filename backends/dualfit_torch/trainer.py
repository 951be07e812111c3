"""The Trainer for PyTorch, which chooses between compiled steps and replay.

It imports neither until it is needed. Importing torch takes longer than most fits do, and a fit
whose compiled steps are in the cache has no use for it.
"""

import functools
from typing import TYPE_CHECKING

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.trainer import Block, Data, Forward, Outlook, Result, Trainer, backend_module
from dualfit_torch import fast

if TYPE_CHECKING:
    from dualfit_torch.fast.loop import CompiledLoop


class TorchTrainer(Trainer):
    """Compiles the steps of a long fit on a CPU, if it can. Everything else is replayed."""

    name = "torch"

    def __init__(self, recipe: Recipe, device: str) -> None:
        super().__init__(recipe, device)
        self._compiled_loop = functools.lru_cache(4)(functools.partial(_compiled_loop, recipe))

    @classmethod
    def devices(cls) -> list[str]:
        return _replay_class().devices()

    def run(self, state: Array, data: Data, block: Block) -> Result:
        compiled = self._compiled(block.rows.shape[-1], block.outlook)
        if compiled and (result := compiled.run(state, data, block)):
            return result
        return self._replay.run(state, data, block)

    def forward(self, weights: Array, data: Data) -> Forward:
        return self._replay.forward(weights, data)

    def has_a_thread_for_each(self, batch: int, outlook: Outlook) -> bool:
        return self._compiled(batch, outlook) is not None

    def _compiled(self, batch: int, outlook: Outlook) -> "CompiledLoop | None":
        is_wanted = self.device == "cpu" and fast.is_worthwhile(self.recipe, batch, outlook)
        return self._compiled_loop(batch) if is_wanted else None

    @functools.cached_property
    def _replay(self) -> Trainer:
        return _replay_class()(self.recipe, self.device)


def _replay_class() -> type[Trainer]:
    found: type[Trainer] = backend_module("torch", "replay").ReplayTrainer
    return found


def _compiled_loop(recipe: Recipe, batch: int) -> "CompiledLoop | None":
    try:
        from dualfit_torch.fast.loop import CompiledLoop  # only now, as it loads LLVM
    except (ImportError, OSError):  # the extra is missing, or its library does not load here
        return None
    return CompiledLoop(recipe, batch)
