"""Reading a module's forward as a plain chain of layers, with torch.fx."""

import copy
import operator
from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import fx, nn
from torch.nn import functional

from dualfit.graph.checks import refuse
from dualfit.porting.obstacles import UnconvertibleError, unconvertible
from dualfit_torch import standalone


class Link(NamedTuple):
    """One step of a chain. For a function there is a module made to stand in for it."""

    name: str  # a submodule's path, or a function's name
    module: nn.Module
    real: bool


class Reshape(nn.Module):
    """Stands in for view, reshape, flatten and squeeze. `sizes` has None for the rows."""

    def __init__(self, *sizes: int | None, squeeze: bool = False) -> None:
        super().__init__()
        self.sizes, self.squeeze = sizes, squeeze


def _flatten(start_dim: int = 0, end_dim: int = -1) -> nn.Module:
    return Reshape(-1) if start_dim == 0 else nn.Flatten(start_dim, end_dim)


def _view(*sizes: Any, shape: Any = None) -> nn.Module:
    given = shape or (sizes[0] if isinstance(sizes[0], list | tuple) else sizes)
    return Reshape(*(None if isinstance(size, fx.Node) else size for size in given))


def _dropout(p: float = 0.5, training: bool = True, inplace: bool = False) -> nn.Module:
    return nn.Dropout(p).train(training)


# What to make of a function or a tensor's method, given its arguments after the first.
_STAND_INS: dict[str, Callable[..., nn.Module]] = {
    "relu": nn.ReLU,
    "relu6": nn.ReLU6,
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "gelu": nn.GELU,
    "silu": nn.SiLU,
    "elu": nn.ELU,
    "selu": nn.SELU,
    "leaky_relu": nn.LeakyReLU,
    "softplus": nn.Softplus,
    "softmax": lambda dim=None, **_: nn.Softmax(dim),
    "log_softmax": lambda dim=None, **_: nn.LogSoftmax(dim),
    "dropout": _dropout,
    "flatten": _flatten,
    "view": _view,
    "reshape": _view,
    "squeeze": lambda dim=-1: Reshape(squeeze=True) if dim in (-1, 1) else nn.Identity(),
    "contiguous": nn.Identity,
    "float": nn.Identity,
    "double": nn.Identity,
}


class _Tracer(fx.Tracer):
    def is_leaf_module(self, m: nn.Module, module_qualified_name: str) -> bool:
        ours = type(m).__module__ == standalone.__name__
        return ours or super().is_leaf_module(m, module_qualified_name)

    def call_module(self, m: nn.Module, forward: Callable[..., Any], args: Any, kwargs: Any) -> Any:
        if any(m is known for known in self.root.modules()):
            return super().call_module(m, forward, args, kwargs)
        if m.state_dict():
            raise unconvertible(
                f"layer {type(m).__name__}({m.extra_repr()[:60]})",
                "the module does not hold it, so no optimizer trains it and no checkpoint has it. "
                "Make it in __init__, and keep a list of layers in an nn.ModuleList",
            )
        return forward(*args, **kwargs)  # one made on the spot, such as nn.ReLU()(x)


def chain(module: Any) -> list[Link]:
    """Return a module's links in order. The real ones are the module's own submodules."""
    if not isinstance(module, nn.Module) or isinstance(module, torch.jit.ScriptModule):
        raise refuse("module", "a torch.nn.Module that is not scripted", module)
    for name, part in module.named_modules():
        if any(map(nn.parameter.is_lazy, part.parameters(recurse=False))):
            why = "it is lazy and has no weights yet; call the module on a batch first"
            raise unconvertible(f"layer {name!r}", why)
        if part._forward_hooks or part._forward_pre_hooks or hasattr(part, "parametrizations"):
            raise unconvertible(f"layer {name!r}", "it has hooks or parametrizations")
    if _Tracer().is_leaf_module(module, ""):
        return [Link("", module, True)]
    training, predicting = _links(module, True), _links(module, False)
    if [link.name for link in training] != [link.name for link in predicting]:
        raise unconvertible(type(module).__name__, "its forward differs between train and eval")
    for taught, used in zip(training, predicting, strict=True):
        if isinstance(used.module, nn.Dropout) and not used.real:
            if used.module.training:
                raise unconvertible(
                    repr(used.name), "it also drops in eval; pass training=self.training"
                )
            assert isinstance(taught.module, nn.Dropout)
            taught.module.p *= taught.module.training
            taught.module.train(module.training)
    return training


def _links(module: nn.Module, training: bool) -> list[Link]:
    try:
        # Tracing runs the user's code, so it gets a copy; the copy shares the weights.
        shared = {id(tensor): tensor for tensor in module.parameters()}
        graph = _Tracer().trace(copy.deepcopy(module, shared).train(training))
    except UnconvertibleError:
        raise
    except Exception as error:
        why = f"torch.fx cannot trace its forward ({' '.join(str(error).split())[:200]})"
        raise unconvertible(type(module).__name__, why) from error
    links, (last, *nodes) = [], graph.nodes
    row_counts: set[fx.Node] = set()  # x.size(0) and x.shape[0], which view may use
    for node in nodes:
        name = getattr(node.target, "__name__", str(node.target))
        measures = name == "size" or (node.target is getattr and node.args[1] == "shape")
        if (measures and node.op != "call_module") or (
            node.target is operator.getitem and node.args[0] in row_counts
        ):
            row_counts.add(node)
            continue
        sources = [source for source in node.all_input_nodes if source not in row_counts]
        if sources != [last] or node.args[:1] != (last,):
            what = "forward's result" if node.op == "output" else repr(name)
            raise unconvertible(what, "forward is not a plain chain here")
        if node.op == "call_module":
            links.append(Link(name, module.get_submodule(name), True))
        elif node.op != "output":
            links.append(Link(node.name, _stand_in(node, name.rstrip("_")), False))
        last = node
    return links


def _stand_in(node: fx.Node, name: str) -> nn.Module:
    if node.target is operator.getitem and node.args[1] in ((slice(None), 0), (..., 0)):
        return Reshape(-1)  # which is only allowed for a single output
    homes = (torch, functional)
    stock = node.op == "call_method" or any(
        node.target is getattr(home, spelling, None)
        for home in homes
        for spelling in (name, f"{name}_")
    )
    try:
        if stock and name in _STAND_INS:
            return _STAND_INS[name](*node.args[1:], **node.kwargs)
    except (TypeError, ValueError) as error:
        raise unconvertible(repr(node.name), f"its arguments are not supported ({error})") from None
    raise unconvertible(repr(node.name), f"dualfit has no {name}")
