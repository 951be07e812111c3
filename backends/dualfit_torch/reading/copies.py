"""Copies of a user's module that can be run without touching it."""

import copy
import types
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn

from dualfit.porting.obstacles import unconvertible


class Copier:
    """Copies a module, and then whatever refers to it: its optimizer, its loss, their hooks."""

    def __init__(self, module: nn.Module) -> None:
        # deepcopy refuses a tensor with a history, such as attention's scores from the last call.
        self._memo: dict[int, Any] = {
            id(x): x.detach().clone()
            for _, value in attributes_of(module)
            for x in results_in(value)
        }
        try:
            self.module: nn.Module = self.copy(module)
        except Exception as error:
            raise unconvertible(
                "the module", f"it cannot be copied ({first_line(error)})"
            ) from error
        for part in self.module.modules():
            for holder in (vars(part), part._forward_hooks, part._forward_pre_hooks):
                holder.update({key: self._rebound(value) for key, value in holder.items()})

    def copy(self, value: Any) -> Any:
        """Return a copy that refers to the module's copy."""
        with torch.inference_mode(False):
            return self._rebound(copy.deepcopy(value, self._memo))

    def _rebound(self, function: Any) -> Any:
        """deepcopy shares functions, so a lambda that names `self` would run the original."""
        if not isinstance(function, types.FunctionType):
            return function
        cells = tuple(map(self._cell, function.__closure__ or ()))
        names = self._replaced(function.__globals__)
        found = types.FunctionType(function.__code__, names, None, function.__defaults__, cells)
        found.__kwdefaults__ = function.__kwdefaults__
        return found

    def _cell(self, cell: types.CellType) -> types.CellType:
        try:
            return types.CellType(self._replaced(cell.cell_contents))
        except ValueError:  # the variable has no value yet
            return cell

    def _replaced(self, value: Any) -> Any:
        if type(value) is dict:
            return {key: self._copy_of_part(own) for key, own in value.items()}
        return self._copy_of_part(value)

    def _copy_of_part(self, value: Any) -> Any:
        return self._memo.get(id(value), value) if isinstance(value, nn.Module | Tensor) else value


def attributes_of(module: nn.Module) -> Iterator[tuple[tuple[str, str], Any]]:
    """Yield the plain attributes of each of a module's parts, by the part's path and their name."""
    usual = vars(nn.Module())
    for path, part in module.named_modules():
        yield from (((path, name), own) for name, own in vars(part).items() if name not in usual)


def results_in(value: object) -> Iterator[Tensor]:
    """Yield the tensors with a history that an attribute holds."""
    if isinstance(value, Tensor) and not value.is_leaf:
        yield value
    elif isinstance(value, list | tuple | dict):
        for part in value.values() if isinstance(value, dict) else value:
            yield from results_in(part)


def first_line(error: Exception) -> str:
    """Return the start of what one of torch's errors says."""
    return (str(error).strip().splitlines() or [type(error).__name__])[0][:200].rstrip(".")
