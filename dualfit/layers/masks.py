"""Masks, which say of each step of a sequence whether it is real or only padding.

A mask has a tensor's leading axes, and goes beside it from layer to layer. Ops drop it.
"""

from typing import Any

import numpy as np

from dualfit import ops
from dualfit.graph.context import active_trace
from dualfit.graph.tensors import EagerTensor, Value, mask_of, set_mask
from dualfit.graph.trees import Tree, leaves, map_leaves, refill

_FAR_BELOW = -1e9  # any score, yet finite, so that a row of them gives no NaN


def of(tensors: Tree) -> Tree:
    """Return the mask of each of some tensors; or None, if none has any."""
    found = map_leaves(mask_of, tensors)
    return found if any(mask is not None for mask in leaves(found)) else None


def attached(outputs: Tree, masks: Tree, inputs: Tree) -> Tree:
    """Return a layer's outputs with some masks, but leave those that have one already."""
    if masks is None:
        return outputs
    each, given = leaves(outputs), {id(x) for x in leaves(inputs)}
    for place, mask in enumerate(leaves(masks)[: len(each)]):
        output = each[place]
        if mask is None or mask_of(output) is not None:
            continue
        if isinstance(output, np.ndarray):
            output = output.view(EagerTensor)
        elif id(output) in given and active_trace():  # which other layers may be reading
            output = ops.broadcast_to(output, ops.shape(output))
        set_mask(output, ops.cast(mask, "bool"))
        each[place] = output
    return refill(outputs, each)


def kept(new: Value, old: Value) -> Value:
    """Return a tensor that was cast or converted from another, with that one's mask."""
    return attached(new, mask_of(old), ())


def dropped(x: Value) -> Value:
    """Return a tensor without a mask, for when an op that changed nothing gave its input back."""
    return x if mask_of(x) is None else ops.broadcast_to(x, ops.shape(x))


def broadcastable(mask: Value, x: Value) -> Value:
    """Return a mask that broadcasts against its tensor."""
    return ops.expand_dims(ops.cast(mask, "bool"), list(range(ops.ndim(mask), x.ndim)))


def filled(x: Value, mask: Value, fill: Value) -> Value:
    """Return a tensor with other values at its masked steps."""
    return x if mask is None else ops.where(broadcastable(mask, x), x, fill)


def softmax(x: Value, mask: Value, axis: Any) -> Value:
    """Return a softmax among the values that a mask keeps. If it keeps none, all share alike."""
    return ops.softmax(x if mask is None else ops.where(mask, x, _FAR_BELOW), axis)
