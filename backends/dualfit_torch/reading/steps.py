"""Running torch code, and noting each call that it makes on what comes from its arguments."""

import contextlib
from collections.abc import Callable, Collection, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from dualfit.graph.checks import Array, Shape
from dualfit.graph.trees import Tree, leaves, map_leaves
from dualfit.porting.obstacles import unconvertible
from dualfit_torch import standalone

ROW_COUNTS = (3, 5)

# These tell of a tensor, or make another like it, without reading its values.
_BLIND = (
    "shape size dim ndim ndimension numel nelement len dtype device layout is_cuda is_cpu is_meta "
    "is_nested is_sparse is_floating_point is_complex is_contiguous requires_grad stride data_ptr "
    "repr format hash grad_fn is_leaf zeros_like ones_like full_like empty_like new_zeros new_ones "
    "new_full new_empty new_tensor new use_cudnn_rnn_flatten_weight cudnn_is_acceptable"
)
# These replace a tensor's values by random ones, so what it held does not matter.
_FILLS = ("bernoulli_", "uniform_", "normal_", "random_", "exponential_")
_DRAWS = "rand randn rand_like randn_like randint randint_like randperm bernoulli normal poisson"
_RANDOM = (*_FILLS, *_DRAWS.split(), "multinomial", "dropout")
# torch has functions of these names too, with other arguments than those in torch.nn.functional.
_TWO_FORMS = ("batch_norm", "instance_norm", "group_norm", "embedding", "dropout", "layer_norm")


@dataclass(frozen=True)
class Made:
    """An argument of the code, or a result of one of its steps."""

    number: int
    shape: Shape
    dtype: str


@dataclass(frozen=True)
class Held:
    """One of the module's parameters."""

    path: str


@dataclass(frozen=True, eq=False)
class Fixed:
    """A tensor that owes nothing to the arguments or the parameters. A buffer has a path."""

    values: Array
    path: str | None = None


@dataclass(frozen=True)
class Untraceable:
    """A tensor that cannot be followed."""

    cause: str


UNHELD = Untraceable(
    "it has a weight, but the module does not hold it, so no optimizer trains it and no checkpoint "
    "has it. Make it in __init__, and keep a list of layers in an nn.ModuleList"
)
_UNSEEN_WRITE = Untraceable(
    "it changes a weight, or changes a tensor behind autograd's back; compute a new tensor, and to "
    "pass the gradient straight through, write x + (changed - x).detach()"
)
_CHANGED_THROUGH_A_VIEW = Untraceable(
    "it reads a tensor that was changed in place through another view of it; write that change as "
    "an assignment, such as x = x + y or x[:, 0] = x[:, 0] + y"
)
_LEFT_BY_FORWARD = Untraceable(
    "it reads a tensor that the forward left on the module; return that as one more output"
)


@dataclass
class Step:
    """One call of a function, of a tensor's method, or of one of dualfit's own modules."""

    name: str
    args: tuple[Tree, ...]
    kwargs: dict[str, Tree]
    outputs: Tree
    path: str  # of the innermost module that made it
    module: nn.Module | None  # that module, if it is a stock one that does nothing else
    has_gradient: bool
    is_training: bool  # that module's mode at the time


@dataclass
class Run:
    """All that one call did."""

    inputs: Tree
    steps: list[Step] = field(default_factory=list)
    outputs: Tree = None
    results: Tree = None  # the outputs' values
    own_gradients: list[str] = field(default_factory=list)  # the autograd Functions that it used


Runs = tuple[Run, Run]  # of the same code, with each of the ROW_COUNTS


class Recorder(TorchFunctionMode):
    """Records calls of some code. `paths` names the parameters and the buffers, by their ids.

    The tensors whose ids are `out_of_bounds` are the user's own, which no call may reach.
    """

    def __init__(self, paths: Mapping[int, str], out_of_bounds: Collection[int] = ()) -> None:
        super().__init__()
        self._paths, self._out_of_bounds = paths, out_of_bounds
        self._unseen: set[torch.UntypedStorage] = set()  # where autograd would miss a change
        self._made: dict[int, tuple[Tensor, Made, int]] = {}  # with the tensor's version then
        self._earlier: dict[int, Any] = {}  # the same, of past runs
        self._run, self._count = Run(None), 0
        self._within: list[tuple[str, nn.Module | None]] = []
        self._is_paused = False

    def run(self, function: Callable[..., Tree], args: Tree, kwargs: Tree = None) -> Run:
        """Call some code, and return what it did."""
        self._earlier |= self._made
        self._made, self._count, self._within, self._is_paused = {}, 0, [("", None)], False
        self._run = run = Run(map_leaves(self._note, (args, kwargs or {})))
        with torch.enable_grad(), self:
            results = function(*args, **kwargs or {})
        run.outputs = map_leaves(self._operand, results)
        run.results = map_leaves(lambda x: as_array(x) if isinstance(x, Tensor) else x, results)
        run.own_gradients = _own_gradients(results)
        return run

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs, name = kwargs or {}, _name_of(func)
        tensors = [x for x in leaves((args, kwargs)) if isinstance(x, Tensor)]
        # `x.new_full(shape, weight)` is blind only to x.
        reads = name.startswith("new") and any(map(self._is_followed, tensors[1:]))
        is_blind = name in _BLIND.split() and not reads
        if not is_blind and any(id(x) in self._out_of_bounds for x in tensors):
            why = "it reaches the module's weights other than through self; use self"
            raise unconvertible("the forward", why)
        matters = name in _RANDOM or any(map(self._is_followed, tensors))
        if self._is_paused or is_blind or not matters:
            return func(*args, **kwargs)
        operands = map_leaves(self._operand, (args[1:] if name in _FILLS else args, kwargs))
        versions = [x._version for x in tensors[:1]]
        result = func(*args, **kwargs)
        if name in ("data", "detach") and args[0].requires_grad:
            self._unseen.add(args[0].untyped_storage())
        if versions != [x._version for x in tensors[:1]] and self._is_unseen(tensors[0]):
            operands = (_UNSEEN_WRITE, *operands[0][1:]), operands[1]
        self._add(name, operands, args[0] if name == "setitem" else result)
        return result

    def _is_unseen(self, written: Tensor) -> bool:
        """Whether autograd takes no account of a change to a tensor that matters to it."""
        if written.requires_grad:
            return not torch.is_grad_enabled()
        return written.untyped_storage() in self._unseen

    def _add(self, name: str, operands: Tree, result: Tree) -> None:
        args, kwargs = operands
        outputs, (path, module) = map_leaves(self._note, result), self._within[-1]
        modes = torch.is_grad_enabled(), module is not None and module.training
        self._run.steps.append(Step(name, args, kwargs, outputs, path, module, *modes))

    def _is_followed(self, x: Tensor) -> bool:
        return id(x) in self._made or id(x) in self._earlier or isinstance(x, nn.Parameter)

    def _note(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        self._count += 1
        made = Made(self._count, tuple(x.shape), str(x.dtype).removeprefix("torch."))
        if not isinstance(x, nn.Parameter):  # which a cast that changes nothing returns itself
            self._made[id(x)] = (x, made, x._version)
        return made

    def _operand(self, x: Any) -> Any:
        if not isinstance(x, Tensor):
            return x
        if id(x) in self._made:
            _, made, version = self._made[id(x)]
            return made if x._version == version else _CHANGED_THROUGH_A_VIEW
        if id(x) in self._earlier:
            return Untraceable("it reads a tensor kept from an earlier call; pass that as an input")
        if not x.is_leaf:
            return _CHANGED_THROUGH_A_VIEW if x._version else _LEFT_BY_FORWARD
        if not isinstance(x, nn.Parameter):
            return Fixed(as_array(x), self._paths.get(id(x)))
        if id(x) in self._paths:
            return Held(self._paths[id(x)])
        return UNHELD

    def follow(self, root: nn.Module) -> None:
        """Note which of a module's parts makes each call. This changes them, so give it a copy."""
        for path, module in root.named_modules():
            self._follow(path, module)

    def _follow(self, path: str, module: nn.Module) -> None:
        is_ours = type(module).__module__ == standalone.__name__
        is_whole = isinstance(module, nn.MultiheadAttention) or not [*module.children()]
        is_stock = type(module).__module__.startswith("torch.nn.") and is_whole
        forward = module.forward

        def followed(*args: Any, **kwargs: Any) -> Any:
            if self._is_paused:
                return forward(*args, **kwargs)
            self._within.append((path, module if is_ours or is_stock else None))
            if is_ours:  # one step, as it stands for one of dualfit's layers
                with self._paused():
                    held = module.state_dict(keep_vars=True)
                    operands = map_leaves(self._operand, (args, kwargs | {"held": held}))
                    self._add(type(module).__name__, operands, result := forward(*args, **kwargs))
            else:
                result = forward(*args, **kwargs)
            self._within.pop()
            return result

        module.forward = followed

    @contextlib.contextmanager
    def _paused(self) -> Iterator[None]:
        self._is_paused = True
        yield
        self._is_paused = False


def as_array(tensor: Tensor) -> Array:
    """Return a copy of a tensor's values."""
    return np.array(tensor.numpy(force=True))


def _name_of(func: Any) -> str:
    """Return one name for a function, its method, its operator and its form that works in place."""
    if func.__name__ in _FILLS:
        return str(func.__name__)
    name = str(func.__self__.__name__ if func.__name__ == "__get__" else func.__name__).strip("_")
    is_other_form = name in _TWO_FORMS and func is not getattr(functional, name)
    return f"torch.{name}" if is_other_form else name


def _own_gradients(results: Tree) -> list[str]:
    waiting = [x.grad_fn for x in leaves(results) if isinstance(x, Tensor)]
    seen = set()
    while waiting:
        if (node := waiting.pop()) is not None and node not in seen:
            seen.add(node)
            waiting += [before for before, _ in node.next_functions]
    own = (node for node in seen if isinstance(node, torch.autograd.function.BackwardCFunction))
    return sorted({type(node).__name__.removesuffix("Backward") for node in own})
