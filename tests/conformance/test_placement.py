"""What can be checked of the GPU path without a GPU, on tensors with a device but no data."""

import itertools

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import dualfit_torch
from cases import CASES
from dualfit import fit_many
from dualfit.training.inference import NoiseSource

TRANSFERS = ("_to_copy", "to", "copy_")


class Watch(TorchDispatchMode):
    """Notes each call: as computing on the device, mixing devices, or fetching from the device."""

    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        tensors = [t for t in tree_leaves((args, kwargs)) if isinstance(t, torch.Tensor)]
        places = {tensor.device.type for tensor in tensors if tensor.ndim}
        targets = [
            value for value in tree_leaves((args, kwargs)) if isinstance(value, torch.device)
        ]
        if places == {"meta"} and torch.device("cpu") in targets:
            self.seen.append("fetch")
            return torch.ones(args[0].shape, dtype=args[0].dtype)
        if "meta" in places and func.overloadpacket.__name__ not in TRANSFERS and not func.is_view:
            self.seen.append("compute" if len(places) == 1 else f"{func} mixes devices")
        return func(*args, **kwargs)


@pytest.mark.needs("torch")
@pytest.mark.parametrize("name", CASES)
def test_a_block_stays_on_the_device_until_its_end(name):
    blocks = []

    class Elsewhere(dualfit_torch.Trainer):
        def __init__(self, recipe, device):
            super().__init__(recipe, "meta")

        def run(self, state, data, block):
            with Watch() as watch:
                result = super().run(state, data, block)
                noise = NoiseSource(self.recipe, 0, 0)
                self.forward(state[0], noise.added_to(data))
            blocks.append([step for step, _ in itertools.groupby(watch.seen)])
            return result

    case = CASES[name]
    models = [case.model(backend=Elsewhere, device="cpu", seed=seed) for seed in range(4)]
    fit_many(models, *case.data(), **case.arguments | {"epochs": 2})
    stacks = 4 if models[0].learner.prediction().recipe.is_recurrent else 1
    assert blocks == [["compute", "fetch", "compute", "fetch"]] * stacks  # the block, then forward
