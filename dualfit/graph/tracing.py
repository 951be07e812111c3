"""Running users' code on symbolic tensors, to turn it into a graph."""

import inspect
import linecache
import re
import traceback
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from dualfit.errors import DualfitError, SettingError, TracingError
from dualfit.graph.context import Trace, UserCall, activated, active_trace
from dualfit.graph.graphs import Graph
from dualfit.graph.keras_objects import is_keras
from dualfit.graph.operations import kind_of
from dualfit.graph.tensors import OPS, Tensor, Value, set_mask
from dualfit.graph.trees import Tree, leaves, map_leaves

_FRAMEWORKS = ("keras", "tensorflow", "torch", "numpy", "jax", "scipy")
_FRAMEWORK_CALL = r"\b(?:tf|tensorflow|keras|K|torch|F|np|numpy|math)[.\w]*\.(\w+)\("
# What the frameworks call some ops, less any "reduce_" in front.
_SPELLINGS = {"concat": "concatenate", "cat": "concatenate", "pow": "power", "gather": "take"}
_SPELLINGS |= {"clip_by_value": "clip", "clamp": "clip", "l2_normalize": "normalize"}
_SPELLINGS |= {"constant": "array", "variance": "var", "unsqueeze": "expand_dims"}


def trace_graph(function: Callable[[Tree], Tree], inputs: Tree, trace: Trace) -> Graph:
    """Return the graph of a function, on new tensors like those in a tree."""
    inputs = map_leaves(lambda leaf: leaf.like(trace.dtype) if is_tensor(leaf) else leaf, inputs)
    if trace.layer_nodes is None:  # nothing in the graph could compute a mask that came with them
        for tensor in filter(is_tensor, leaves(inputs)):
            set_mask(tensor, None)
    with activated(trace):
        outputs = function(inputs)
    return Graph(inputs, outputs, trace.losses, trace.updates, trace.layer_nodes or ())


def is_tensor(value: Value) -> bool:
    """Whether something is a symbolic tensor."""
    return isinstance(value, Tensor)


def is_users(function: object) -> bool:
    """Whether a function or an object comes from outside dualfit.

    The models for tables count as such: they write their layers as any user would.
    """
    module = str(getattr(function, "__module__", ""))
    return not module.startswith("dualfit.") or module.startswith("dualfit.tables.")


def is_own_function(value: object) -> bool:
    """Whether something is to be called, and traced, as it is: no class, nor Keras's own."""
    return callable(value) and not isinstance(value, type) and not is_keras(value)


def key_of(code: object) -> Hashable:
    """Return what tells a piece of the user's code from others, even a method of an object."""
    return (id(code.__self__), code.__name__) if inspect.ismethod(code) else id(code)


def call_users(owner: object, function: Callable[..., Tree], /, *args: Any, **kwargs: Any) -> Tree:
    """Call the user's code, which belongs to `owner`. If it cannot be traced, name the line."""
    trace = active_trace()
    if trace is None:
        return function(*args, **kwargs)
    trace.user_calls.append(UserCall(owner, args, kwargs))
    try:
        return function(*args, **kwargs)
    except Exception as error:
        if explained := _explain(error, owner):
            raise explained from error
        raise


def _explain(error: Exception, owner: object) -> SettingError | None:
    """Restate an error that comes of giving a symbolic tensor to what needs values."""
    frames = list(traceback.walk_tb(error.__traceback__))[1:]
    packages = [frame.f_globals.get("__name__", "").partition(".")[0] for frame, _ in frames]
    if isinstance(error, TracingError):
        problem, cure = error.problem, error.cure
    elif not isinstance(error, DualfitError) and any(name in _FRAMEWORKS for name in packages):
        problem, cure = "a framework was given a symbolic tensor", None
    else:
        return None
    own = [place for place, name in enumerate(packages) if name not in (*_FRAMEWORKS, "dualfit")]
    if not own:
        name = getattr(owner, "__name__", type(owner).__name__)
        return SettingError(f"{name} cannot be traced: {problem}. {cure or _advice([name])}")
    frame, number = frames[own[-1]]
    line = linecache.getline(frame.f_code.co_filename, number, frame.f_globals).strip()
    inner = [inner.f_code.co_name for inner, _ in frames[own[-1] + 1 :]]
    written = re.findall(_FRAMEWORK_CALL, line)
    return SettingError(
        f"{frame.f_code.co_qualname} cannot be traced: {problem}, at line {number} of "
        f"{frame.f_code.co_filename}{f' ({line})' if line else ''}. "
        f"{cure or _advice(written or inner)}"
    )


def _advice(names: Sequence[str]) -> str:
    plain = [name.removeprefix("reduce_").removesuffix("_v2") for name in names]
    ops = [op for name in plain if (op := _SPELLINGS.get(name, name)) in OPS]
    if not ops:
        return "Write it with dualfit.ops, which has the names of keras.ops."
    return f"Use {' and '.join(f'dualfit.ops.{op}' for op in dict.fromkeys(ops))}."


def signature_of(tree: Tree) -> Tree:
    """Return what tracing depends on in some arguments: shapes, kinds and plain values."""
    return map_leaves(lambda v: f"{kind_of(v)}{v.dims}" if is_tensor(v) else v, tree)


class Traced:
    """Code that was traced and saved, standing in for it where the code itself is absent.

    It has a graph for each form of arguments that the code was called with. Each graph's inputs
    are `(args, kwargs)`.
    """

    def __init__(self, name: str, graphs: Sequence[Graph]) -> None:
        self.__name__, self.graphs = name, graphs

    def __repr__(self) -> str:
        return f"<traced {self.__name__}>"

    def __call__(self, *args: Tree, **kwargs: Tree) -> Tree:
        for graph in self.graphs:
            if _fits(graph.inputs, (args, kwargs)):
                return graph((args, kwargs))
        shapes = [[t.shape for t in leaves(graph.inputs) if is_tensor(t)] for graph in self.graphs]
        given = [value.shape for value in leaves((args, kwargs)) if hasattr(value, "shape")]
        raise SettingError(
            f"{self.__name__} came from a file, which holds it as it was traced: for shapes "
            f"{shapes[0] if shapes else 'none'}, not {given}. Pass those shapes, or make it again "
            "from its code."
        )


class TracedScore(Traced):
    """A loss or a metric. Its last two arguments are targets, flat or a column, and outputs."""

    def __call__(self, *args: Tree, **kwargs: Tree) -> Tree:
        *state, targets, outputs = args
        shape, saved = tuple(targets.shape[1:]), [g.inputs[0][-2].shape[1:] for g in self.graphs]
        for other in saved if shape not in saved else ():
            if other == (*shape, 1) or shape == (*other, 1):
                targets = OPS["reshape"](targets, shape=(-1, *other))
        return super().__call__(*state, targets, outputs, **kwargs)


def _fits(wanted: Tree, given: Tree) -> bool:
    if isinstance(wanted, list | tuple):
        alike = isinstance(given, list | tuple) and len(given) == len(wanted)
        return alike and all(map(_fits, wanted, given))
    if isinstance(wanted, dict):
        alike = isinstance(given, dict) and given.keys() == wanted.keys()
        return alike and all(_fits(wanted[key], given[key]) for key in wanted)
    if not is_tensor(wanted):
        return not hasattr(given, "shape") and bool(wanted == given)
    if not hasattr(given, "shape") or len(given.shape) != wanted.ndim:
        return False
    same_kind = kind_of(given)[:3] == kind_of(wanted)[:3]
    lengths = zip(wanted.shape, given.shape, strict=True)
    return same_kind and all(length in (None, other) for length, other in lengths)
