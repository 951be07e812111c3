"""The training loop for one shape of step: stage several steps' inputs, then replay each."""

import numpy as np
import torch
from torch import Tensor

from dualfit.graph.randomness import dropout_pool
from dualfit.graph.recipe import Recipe
from dualfit.trainer import Block, Result
from dualfit_torch import losses
from dualfit_torch.layers import Pass
from dualfit_torch.optimizers import Update
from dualfit_torch.tape import Tape

# Staging costs about as much as one small step, so it is shared by up to this many.
MAX_SLOTS = 32


class Loop:
    """The buffers and the recorded step for a stack of some members and batch size."""

    def __init__(self, recipe: Recipe, like: Tensor, members: int, batch: int) -> None:
        network = recipe.network
        assert recipe.loss and recipe.optimizer
        self.loss, self.like = recipe.loss, like
        self.state = like.new_zeros(1 + len(recipe.slots), members, network.size)
        gradient = like.new_zeros(members, 1, network.size)
        tape = Tape(like, members, batch, _slots(recipe, members * batch, like.is_cuda))

        self.forward = Pass(tape, self.state[0].unsqueeze(1), gradient)
        self.x, self.outputs, backwards = self.forward.record(recipe.stages, network.inputs)
        self.y, self.gains = tape.staged(network.outputs), tape.staged(1)
        dy = tape.buffer(network.outputs)
        self.factor = losses.record_gradient(tape, self.loss, self.outputs, self.y, dy)
        tape.add(Tensor.mul_, dy, self.gains)
        trained = [n for n, s in enumerate(recipe.stages) if s.trainable and s.parameters]
        for number in reversed(range(min(trained, default=len(backwards)), len(backwards))):
            dy = backwards[number](dy, number > trained[0])
        self.update = Update(tape, network, recipe.optimizer, self.state, gradient)
        self.tape = tape

        # Row n of each of these is the mask that starts at offset n of the pool.
        self.pools = []
        for rate, mask in self.forward.masks:
            size = batch * mask.shape[-1]
            pool = like.new_tensor(dropout_pool(rate, size, recipe.dtype))
            self.pools.append(pool.unfold(0, size, 1))

    def run(self, state: Tensor, x: Tensor, y: Tensor, block: Block) -> Result:
        """Take a block's steps. On a GPU nothing waits for the device until the end."""
        rows, shares, sizes, rates, offsets = (
            torch.from_numpy(values).to(self.like.device)
            for values in (block.rows, block.shares, block.sizes, block.rates, block.offsets)
        )
        gains, rates = (shares * self.factor).unsqueeze(-1), rates.unsqueeze(2)
        states = self.like.new_empty(len(block.marks), *self.state.shape)
        marked = dict(zip((block.marks - 1).tolist(), states.unbind(), strict=True))
        step_losses = torch.empty_like(sizes)
        outputs = shares.new_empty(*rows.shape, self.y.shape[-1]) if block.keep_outputs else None

        self.state.copy_(state)
        for start in range(0, len(rows), self.tape.slots):
            count = min(self.tape.slots, len(rows) - start)
            part = slice(start, start + count)
            targets = losses.dense_targets(self.loss, _gather(y, rows[part]), self.y.shape[-1])
            self.x[:count] = _gather(x, rows[part])
            self.y[:count] = targets
            self.gains[:count] = gains[part]
            self.update.rates[:count] = rates[part]
            self._stage_extras(count, sizes, offsets, part)

            for slot in range(count):
                self.tape.play(slot)
                if start + slot in marked:
                    marked[start + slot].copy_(self.state)

            made = self.outputs[:count]
            weighted = losses.row_losses(self.loss, made, targets).mul_(shares[part])
            torch.sum(weighted, -1, out=step_losses[part])
            for penalty in self.update.penalties:
                step_losses[part] += penalty[:count, :, 0, 0]
            if outputs is not None:
                outputs[part] = made
        kept = None if outputs is None else outputs.numpy(force=True)
        return Result(states.numpy(force=True), step_losses.numpy(force=True), kept)

    def _stage_extras(self, count: int, sizes: Tensor, offsets: Tensor, part: slice) -> None:
        """Stage what only dropout and batch normalisation need."""
        for number, ((_, mask), pool) in enumerate(
            zip(self.forward.masks, self.pools, strict=True)
        ):
            mask[:count] = _gather(pool, offsets[part, :, number]).view(count, *mask.shape[1:])
        if (evenly := self.forward.evenly) is not None:
            size = sizes[part].unsqueeze(-1)
            real = torch.arange(evenly.shape[2], device=size.device) < size
            evenly[:count, :, :, 0] = real / size


def _gather(table: Tensor, rows: Tensor) -> Tensor:
    return table.index_select(0, rows.reshape(-1)).view(*rows.shape, -1)


def _slots(recipe: Recipe, rows: int, gpu: bool) -> int:
    """Choose how many steps to stage: on a CPU, few enough to stay in its cache."""
    network = recipe.network
    widths = [stage.inputs for stage in recipe.stages if stage.layer in recipe.dropouts]
    # Outputs weigh more, so that torch never splits one step's sum of losses among its threads.
    values = rows * (network.inputs + sum(widths) + 8 * network.outputs)
    return int(np.clip((2**24 if gpu else 2**18) // values, 1, MAX_SLOTS))
