"""Where a model computes."""

from dataclasses import dataclass

from dualfit.graph.checks import Array
from dualfit.graph.recipe import Recipe
from dualfit.trainer import (
    Backend,
    Block,
    Data,
    Result,
    Trainer,
    check_device,
    choose_backend,
    choose_device,
    get_trainer,
)


@dataclass(frozen=True)
class Placement:
    """A backend, and the device that was asked for."""

    backend: Backend
    device: str

    @classmethod
    def of(cls, backend: Backend | None, device: str) -> "Placement":
        """Check both. A GPU that is asked for must be there."""
        placement = cls(choose_backend(backend), check_device(device))
        choose_device(placement.backend, placement.device, 0)
        return placement

    def trainer(self, recipe: Recipe) -> Trainer:
        """Return the trainer for a recipe."""
        return get_trainer(self.backend, recipe, self.device)

    def run(self, recipe: Recipe, state: Array, data: Data, block: Block) -> Result:
        """Have the trainer for a recipe take a block's steps."""
        trainer = self.trainer(recipe)
        with trainer.lock:
            try:
                return trainer.run(state, data, block)
            except BaseException:
                get_trainer.cache_clear()  # it may have been cut off halfway through compiling
                raise
