"""Where a model computes."""

from dataclasses import dataclass

from dualfit.graph.recipe import Recipe
from dualfit.trainer import (
    Backend,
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
