"""One training step, as ordinary torch code: modules, autograd, and the optimizer's formula."""

from collections.abc import Sequence

import torch
from torch import Tensor

from dualfit.graph.recipe import Recipe
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.graph.variables import Variable
from dualfit_torch.program import Program


def weights_of(recipe: Recipe, flat: Tensor) -> dict[Variable, Tensor]:
    """Cut flat weights, of one member or several, into a tensor for each variable."""
    # `data` gives each its own count of changes. Or autograd would take a change to a running
    # statistic for a change to them all.
    return {
        p.variable: flat[..., p.span].view((*flat.shape[:-1], *p.shape)).data
        for p in recipe.parameters
    }


class Step:
    """Its parts are the work of tapes: they share `[state, gradient]`, and have members first.

    One that is for compiling takes none of the shortcuts that save calls.
    """

    def __init__(
        self, recipe: Recipe, program: Program, device: torch.device, is_for_compiling: bool = False
    ) -> None:
        self.recipe, self.program, self.device = recipe, program, device
        self.is_for_compiling = is_for_compiling
        self.clipping = (
            Program(recipe.clipping, recipe.dtype, device) if recipe.clipping.nodes else None
        )
        self.rule = Program(recipe.update(), recipe.dtype, device)
        limits = recipe.constraints
        self.constraints = Program(limits, recipe.dtype, device) if limits else None
        # With this, a step needs only the gradient of the loss, and its value can wait.
        alone = None if is_for_compiling else recipe.loss_alone
        self.loss_alone = Program(alone, recipe.dtype, device) if alone else None

    def differentiate(self, shared: list[Tensor], own: list[Tensor]) -> None:
        """From the graph's inputs and the rows' weights: the gradient, outputs and terms."""
        recipe, (state, gradient) = self.recipe, shared
        count, losses = len(leaves(recipe.graph.inputs)), len(recipe.loss_weights)
        inputs, row_weights, (*outputs, terms) = (
            own[:count],
            own[count:][:losses],
            own[count + losses :],
        )
        weights = weights_of(recipe, state[0])
        trained = [parameter for parameter in recipe.parameters if parameter.trainable]
        for parameter in trained:
            weights[parameter.variable].requires_grad_()
        results = self._forward(weights, inputs)

        total = [penalty.sum() for penalty in results["penalties"]]
        for values, own_weights, factor in zip(
            results["row_losses"], row_weights, recipe.loss_weights, strict=True
        ):
            total.append(
                _weighted_sum(values, own_weights if factor == 1 else own_weights * factor)
            )
        wanted = [weights[parameter.variable] for parameter in trained]
        found: Sequence[Tensor | None] = [None] * len(wanted)
        if differentiable := [term for term in total if term.requires_grad]:
            found = torch.autograd.grad(differentiable, wanted, allow_unused=True)

        with torch.no_grad():
            pairs = zip(found, wanted, strict=True)
            rows = [(torch.zeros_like(w) if g is None else g) for g, w in pairs]
            if self.clipping:
                rows = self.clipping({}, [row.reshape(len(gradient), -1) for row in rows])
            for parameter, values in zip(trained, rows, strict=True):
                gradient[:, parameter.span].view(values.shape).copy_(values)
            for kept, values in zip(outputs, results["outputs"], strict=True):
                kept.copy_(values)
            for number, values in enumerate(results["row_losses"] if not self.loss_alone else ()):
                terms[:, number] = (values * row_weights[number]).sum(-1)
            for penalty in results["penalties"]:
                terms[:, -1] = penalty

    def _forward(self, weights: dict[Variable, Tensor], inputs: list[Tensor]) -> Tree:
        variables = list(weights)
        inert = {parameter.variable for parameter in self.recipe.parameters if parameter.inert}

        def one_member(own_weights: list[Tensor], own_inputs: list[Tensor]) -> Tree:
            return self.program(dict(zip(variables, own_weights, strict=True)), own_inputs, inert)

        if len(inputs[0]) > 1:
            return torch.vmap(one_member)(list(weights.values()), inputs)
        results = one_member([w.squeeze(0) for w in weights.values()], [x[0] for x in inputs])
        return map_leaves(lambda values: values[None], results)

    def add_up(self, shared: list[Tensor], own: list[Tensor]) -> None:
        """From several steps' outputs, targets and rows' weights: their terms."""
        assert self.loss_alone
        count = 2 * len(self.recipe.outputs)
        given, (*row_weights, terms) = own[:count], own[count:]
        found = self.loss_alone({}, [values.flatten(0, 2) for values in given])
        for number, (losses, weights) in enumerate(zip(found, row_weights, strict=True)):
            terms[:, :, number] = (losses.view(weights.shape) * weights).sum(-1)

    def update(self, shared: list[Tensor], own: list[Tensor]) -> None:
        """From the gradient and the rates: the next state."""
        (state, gradient), (rates,) = shared, own
        parts = state.unbind()
        following = self.rule({}, [*parts, gradient, *torch.split(rates, 1, -1)])
        for part, values in zip(parts, following, strict=True):
            part.copy_(values)
        if self.constraints:
            weights = weights_of(self.recipe, state[0])
            for member in range(len(gradient)):
                limited = [weights[p.variable][member] for p in self.recipe.constrained]
                for weight, values in zip(limited, self.constraints({}, limited), strict=True):
                    weight.copy_(values)


def _weighted_sum(values: Tensor, weights: Tensor) -> Tensor:
    """Return a number whose gradient is that of `(values * weights).sum()`, for one call fewer.

    Handing the weights to autograd as `grad_outputs` would do the same, but imports SymPy.
    """
    own = values.view_as(values)
    if own.requires_grad:
        own.register_hook(lambda ones: weights)  # type: ignore[no-untyped-call]
    return own.sum()
