"""Lowering a tape's calls to loop nests, by a table of ATen's names."""

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import torch

from dualfit.graph.checks import Array
from dualfit.graph.trees import map_leaves
from dualfit_torch.fast import NotCompilableError
from dualfit_torch.fast.building import Builder
from dualfit_torch.fast.expressions import value
from dualfit_torch.fast.pointwise import POINTWISE
from dualfit_torch.fast.structured import STRUCTURED
from dualfit_torch.fast.windows import WINDOWS
from dualfit_torch.recording import Kernel, View

_OTHERS = STRUCTURED | WINDOWS


def lower(
    b: Builder, kernels: Sequence[Kernel], declared: Collection[torch.UntypedStorage]
) -> None:
    """Add the nests for some calls. Memory that is not `declared` yet is a result, or constant.

    A call with arguments that its row does not take raises whatever Python does.
    """
    results = {view.storage for kernel in kernels for view in kernel.results if view}
    memory: dict[torch.UntypedStorage, Array] = {}

    def as_array(view: Any) -> Any:
        if not isinstance(view, View):
            return view
        if 0 in view.shape:
            return None
        if view.storage not in memory:
            whole = View(view.storage, torch.uint8, 0, (view.storage.nbytes(),), (1,))
            memory[view.storage] = whole.tensor().numpy()
            if view.storage not in declared:
                role = "temporary" if view.storage in results else "constant"
                b.declare(memory[view.storage], role)
        size = view.dtype.itemsize
        dtype, strides = str(view.dtype).removeprefix("torch."), [s * size for s in view.strides]
        return np.ndarray(view.shape, dtype, memory[view.storage], view.offset * size, strides)

    for kernel in kernels:
        parts = (kernel.args, kernel.kwargs, kernel.changes or kernel.results)
        _lower_call(b, kernel.name.removesuffix("_"), *map_leaves(as_array, parts))


def _lower_call(b: Builder, name: str, args: Any, kwargs: Any, results: list[Any]) -> None:
    if name in POINTWISE:
        args = [value(x) if isinstance(x, np.ndarray) else x for x in args]
        b.assign(results[0], POINTWISE[name](*args, **kwargs))
    elif name in _OTHERS:
        _OTHERS[name](b, *results, *args, **kwargs)
    else:
        raise NotCompilableError(f"the call {name}")
