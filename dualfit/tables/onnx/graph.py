"""The whole graph: read each column, prepare it, apply the network, and label the results."""

from typing import Any

import numpy as np
import onnx
from onnx import helper

from dualfit import ops
from dualfit.errors import SettingError
from dualfit.graph.tensors import Value
from dualfit.models.blueprint import blueprint_of
from dualfit.porting import onnx_graph
from dualfit.porting.onnx_ops import Nodes, element_type
from dualfit.tables.columns.kinds import codes_for_missing
from dualfit.tables.columns.names import unique_names
from dualfit.tables.columns.plan import Column, features
from dualfit.tables.model import TableModel
from dualfit.tables.onnx import text

OPSETS = {"": 20, "ai.onnx.ml": 2}  # the first that can split text


def to_onnx(model: TableModel) -> onnx.ModelProto:
    """Return a graph with an input of shape (rows,) for each column that the model uses."""
    g, columns = Nodes("float64"), model.plan.columns
    names = [column.name for column in columns]
    if not all(names):
        raise SettingError("An input of ONNX needs a name; give every column one, and fit again.")
    prepared = g("Concat", *(_prepared(g, own, model.origin.missing) for own in columns), axis=1)
    network = onnx_graph.trace(blueprint_of(model.network.learner))
    (found,) = onnx_graph.add_graph(g, network, [prepared])

    results, outputs = _results(g, model, found), []
    for name, (value, dtype) in zip(
        unique_names([*names, *results])[len(names) :], results.values(), strict=True
    ):
        g.nodes.append(helper.make_node("Identity", [value], [name]))
        outputs.append(_end(name, dtype))
    inputs = [_end(own.name, "float64" if own.kind == "number" else "object") for own in columns]
    metadata: dict[str, Any] = {"columns": {own.name: own.kind for own in columns}}
    metadata |= {"targets": model.targets, "classes": model.classes}
    return onnx_graph.model_of(g, inputs, outputs, OPSETS, metadata)


def _prepared(g: Nodes, column: Column, missing: list[str]) -> str:
    """Return the (rows, inputs) that one column gives."""
    x, dtype = column.name, "float64"
    if column.kind == "category":
        x, dtype = text.label_codes(g, x, column, missing), "int64"
    elif column.kind != "number":
        x = (text.days if column.kind == "date" else text.hours)(g, x, missing)
    if column.kind == "number":
        for code in codes_for_missing(missing):
            x = g("Where", g("Equal", x, code), np.nan, x)

    def formula(codes: Value) -> Value:
        made = [ops.cast(item.values, "float64") for item in features(column, codes, ops)]
        return ops.stack(made, axis=1) if made else ops.cast(codes[:, None][:, :0], "float64")

    found: str = text.computed(g, formula, [x], [dtype])
    return found


def _results(g: Nodes, model: TableModel, found: str) -> dict[str, tuple[str, str]]:
    """Return each output's value and dtype, under the names that `dualfit predict` gives them."""
    count = model.network.output_shape[-1]
    each = [g("Gather", found, np.array(place), axis=1) for place in range(count)]
    names = model.output_names("prediction")
    if model.classes is None:
        return {name: (value, "float64") for name, value in zip(names, each, strict=True)}

    def says_yes(chance: str) -> str:
        if model.threshold is None:
            return g.cast(g("Greater", chance, 0.5), "int64")
        return g.cast(g("GreaterOrEqual", chance, model.threshold), "int64")

    if not model.has_one_class_a_row:
        results = {name: (says_yes(own), "int64") for name, own in zip(names, each, strict=True)}
    else:
        if len(model.classes) == 1:
            each = [g("Add", *each)]
        if len(each) == 2:
            chosen = says_yes(each[1])
        else:
            chosen = g("ArgMax", g("Slice", found, [0], [len(each)], [1]), axis=1, keepdims=0)
        classes = np.array(model.classes)
        classes = classes.astype(object) if classes.dtype.kind == "U" else classes
        results = {names[0]: (g("Gather", classes, chosen), classes.dtype.name)}
    pairs = zip(model.probability_names(), each, strict=True)
    return results | {name: (value, "float64") for name, value in pairs}


def _end(name: str, dtype: str) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, element_type(dtype), ["rows"])
