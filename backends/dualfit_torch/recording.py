"""Recording the kernel calls that some torch code makes. It rests on torch's internals.

`TorchDispatchMode` sees each call after autograd has had its say, so the backward pass is there
too, as ordinary calls.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from dualfit.graph.trees import leaves, map_leaves

_NOT_REPLAYABLE = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
_NOT_REPLAYABLE |= {torch.Tag.nondeterministic_seeded}


class NotReplayableError(Exception):
    """The calls that some code makes depend on the values that it is given."""


@dataclass(frozen=True)
class View:
    """A tensor, as a place in some memory."""

    storage: torch.UntypedStorage
    dtype: torch.dtype
    offset: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]

    @classmethod
    def of(cls, tensor: Tensor) -> "View":
        """Return where a tensor is at present."""
        place = (int(tensor.storage_offset()), tuple(tensor.shape), tensor.stride())
        return cls(tensor.untyped_storage(), tensor.dtype, *place)

    def tensor(self) -> Tensor:
        """Return a new tensor on the same memory, which shares no history with any other."""
        empty = torch.empty(0, dtype=self.dtype, device=self.storage.device)
        return empty.set_(self.storage, self.offset, self.shape, self.strides)

    @property
    def layout(self) -> tuple[tuple[int, int], ...]:
        """The length and the stride of each axis that is longer than 1."""
        return tuple([axis for axis in zip(self.shape, self.strides, strict=True) if axis[0] > 1])

    @property
    def end(self) -> int:
        """The place after its last value."""
        return self.offset + 1 + sum((length - 1) * stride for length, stride in self.layout)

    def overlaps(self, other: "View") -> bool:
        """Whether the two may have values in common."""
        return self.storage is other.storage and self.offset < other.end and other.offset < self.end


class Kernel(NamedTuple):
    """One call. Its tensors are Views."""

    op: Any
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    results: list[View | None]  # the new tensors that it returns
    changes: list[View]  # the arguments that it writes to

    @property
    def name(self) -> str:
        """The operator's name, without its overload."""
        return str(self.op.overloadpacket.__name__)

    @property
    def reads(self) -> list[View]:
        """The tensor arguments whose values it needs."""
        if self.name.startswith("new_") or self.name.endswith("_like"):
            return []
        return [leaf for leaf in leaves((self.args, self.kwargs)) if isinstance(leaf, View)]

    @property
    def writes(self) -> list[View]:
        """All that it writes to."""
        return [*filter(None, self.results), *self.changes]

    def moved(self, move: Callable[[View], View]) -> "Kernel":
        """Return the same call on other memory."""
        parts = (self.args, self.kwargs, self.results, self.changes)
        return Kernel(self.op, *map_leaves(lambda x: move(x) if isinstance(x, View) else x, parts))


class _Recorder(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.kernels: list[Kernel] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or the first call imports torch._dynamo, which takes a second

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if _NOT_REPLAYABLE.intersection(func.tags):
            raise NotReplayableError(str(func))
        returned = func(*args, **kwargs)
        if func.is_view or torch.Tag.inplace_view in func.tags:
            return returned  # later calls have the new view as an argument
        args, kwargs = map_leaves(
            lambda x: View.of(x) if isinstance(x, Tensor) else x, (args, kwargs)
        )
        kernel = Kernel(func, args, kwargs, [], list(_changed(func, args, kwargs)))
        given = {view.storage for view in kernel.reads}
        for result in leaves(returned):
            new = isinstance(result, Tensor) and result.untyped_storage() not in given
            kernel.results.append(View.of(result) if new else None)
        if kernel.writes:
            self.kernels.append(kernel)
        return returned


def _changed(op: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[View]:
    for place, argument in enumerate(op._schema.arguments):
        if argument.alias_info and argument.alias_info.is_write:
            yield from leaves(args[place] if place < len(args) else kwargs[argument.name])


def record(work: Callable[[], object]) -> list[Kernel]:
    """Do some work, and return the kernel calls that it made."""
    with _Recorder() as recorder:
        work()
    kernels: list[Kernel] = recorder.kernels
    return kernels


def writing_form(op: Any) -> tuple[Any, list[str]] | None:
    """Find the overload of an operator that writes into given tensors, and their keywords."""
    taken = [(argument.name, str(argument.type)) for argument in op._schema.arguments]
    for name in op.overloadpacket.overloads():
        overload = getattr(op.overloadpacket, name)
        arguments = overload._schema.arguments
        outs = [argument.name for argument in arguments if argument.is_out]
        only_copies = torch.Tag.generated in overload.tags
        if (
            outs
            and not only_copies
            and [(a.name, str(a.type)) for a in arguments if not a.is_out] == taken
        ):
            return overload._op, outs
    return None
