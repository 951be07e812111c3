"""torch's attention: its module as a MultiHeadAttention, and its bare function in ops."""

from collections.abc import Callable
from typing import Any

import numpy as np

from dualfit import layers, ops
from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.lowering import op_name
from dualfit.graph.operations import dims_of, kind_of
from dualfit.graph.shapes import ROWS
from dualfit.graph.tensors import Tensor, Value
from dualfit.graph.trees import Tree
from dualfit.layers import masks
from dualfit.porting.readings import Source
from dualfit_torch.reading.context import Context, Sources, source


def _multi_head(
    c: Context,
    query: Any,
    key: Any,
    value: Any,
    width: int,
    heads: int,
    packed: Any,
    packed_bias: Any,
    key_token: Any,
    value_token: Any,
    add_zero_attn: bool,
    dropout: float,
    output_weight: Any,
    output_bias: Any,
    training: bool = True,
    key_padding_mask: Any = None,
    need_weights: bool = True,
    attn_mask: Any = None,
    average_attn_weights: bool = True,
    **others: Any,
) -> Tree:
    extras = (key_token, value_token, others.get("static_k"), others.get("static_v"))
    if add_zero_attn or any(extra is not None for extra in extras):
        raise SettingError("dualfit's attention has no add_bias_kv, add_zero_attn or static keys")
    apart = [others.get(f"{letter}_proj_weight") for letter in "qkv"]
    c.require_own(packed, packed_bias, output_weight, output_bias, *apart)
    settings: dict[str, Any] = {
        "dropout": dropout if training else 0.0,
        "use_bias": packed_bias is not None,
    }
    sources = _sources(heads, packed, apart, packed_bias, output_weight, output_bias)
    layer = c.layer(layers.MultiHeadAttention(heads, width // heads, **settings), sources)

    tensors = [c.tensor(x) for x in (query, value, key)]
    if any(x.ndim != 3 for x in tensors):
        raise SettingError("it needs an axis of rows, one of steps and one of features")
    if dims_of(tensors[0])[0] == ROWS:  # the function always has the steps first
        c.partial.append(layer(*tensors))
        was_first = getattr(c.step.module, "batch_first", False)
        cause = "the sequence that it attends along is the rows of a batch"
        raise c.slip("batch_first", cause, "batch_first", not was_first)
    allowed = None if attn_mask is None else _allowed(c.tensor(attn_mask))
    if allowed is not None and allowed.ndim != 2:
        raise SettingError("dualfit takes one attn_mask for all rows and heads")
    allowed = None if allowed is None else allowed[None]
    if key_padding_mask is not None:
        real = _allowed(c.tensor(key_padding_mask))[:, None]
        allowed = real if allowed is None else ops.logical_and(allowed, real)
    keywords = {} if allowed is None else {"attention_mask": c.symbolic(allowed)}
    rows_first = [c.views.transposed(x, (1, 0, 2)) for x in tensors]
    if not need_weights:
        return c.views.transposed(layer(*rows_first, **keywords), (1, 0, 2))
    output, scores = layer(*rows_first, **keywords, return_attention_scores=True)
    scores = ops.mean(scores, 1) if average_attn_weights else scores
    return c.views.transposed(output, (1, 0, 2)), scores


def _sources(
    heads: int, packed: Any, apart: list[Any], packed_bias: Any, output: Any, output_bias: Any
) -> Sources:
    def part(place: int, parts: int) -> Callable[[Array], Array]:
        def arrange(values: Array) -> Array:
            own = np.split(values, parts)[place].T
            return own.reshape(*own.shape[:-1], heads, -1)

        return arrange

    found: dict[str, Source | None] = {}
    for place, name in enumerate(("query", "key", "value")):
        own = source(packed, part(place, 3)) or source(apart[place], part(0, 1))
        found |= {f"{name}_kernel": own, f"{name}_bias": source(packed_bias, part(place, 3))}
    found["output_kernel"] = source(output, lambda w: w.T.reshape(heads, -1, len(w)))
    return found | {"output_bias": source(output_bias)}


def _allowed(mask: Value) -> Value:
    """Return where attention may go. A mask of torch's is true, or minus infinity, elsewhere."""
    if kind_of(mask) == "bool":
        return ops.logical_not(mask)
    values = [mask]
    if isinstance(mask, Tensor) and mask.node and op_name(mask.node) == "where":
        values = [_repeated_values(own) for own in mask.node.args[1:]]
    if any(isinstance(own, Tensor) or not np.isin(own, (0, -np.inf)).all() for own in values):
        raise SettingError("dualfit adds no numbers to the scores; make its mask boolean")
    return ops.equal(mask, 0)


def _repeated_values(x: Value) -> Value:
    is_repeated = isinstance(x, Tensor) and x.node and op_name(x.node) == "broadcast_to"
    return x.node.args[0] if is_repeated else x


def _scaled_dot_product(
    c: Context,
    query: Any,
    key: Any,
    value: Any,
    attn_mask: Any = None,
    dropout_p: float = 0.0,
    is_causal: bool = False,
    scale: float | None = None,
) -> Value:
    query, key, value, mask = map(c.tensor, (query, key, value, attn_mask))
    scores = ops.matmul(query, ops.swapaxes(key, -1, -2)) * (scale or query.shape[-1] ** -0.5)
    if is_causal:
        mask = np.tri(*scores.shape[-2:], dtype=bool)
    if mask is not None and kind_of(mask) != "bool":
        scores, mask = scores + mask, None
    weights = masks.softmax(scores, mask, -1)
    weights = weights if mask is None else ops.where(mask, weights, 0.0)
    if dropout_p and not c.training:
        c.slip("dropout_in_eval", "it also drops in eval", "dropout_p", "p * self.training")
    return ops.matmul(c.plain(layers.Dropout(dropout_p), weights) if dropout_p else weights, value)


STEPS: dict[str, Callable[..., Tree]] = {
    "multi_head_attention_forward": _multi_head,
    "scaled_dot_product_attention": _scaled_dot_product,
}
