"""Writing a model for tables for use without dualfit."""

from dualfit.errors import require, warn
from dualfit.models.blueprint import blueprint_of
from dualfit.porting import export as models
from dualfit.saving.files import PathLike, check_path, check_writable, replacing
from dualfit.tables.model import TableModel


def export(
    model: TableModel,
    filepath: PathLike,
    format: str | None,
    training: bool = False,
    channels_first: bool = False,
) -> float | None:
    """Write ONNX that takes the raw columns, or a script that takes the prepared ones."""
    path = check_path("filepath", filepath)
    if models.checked_format(path, format, training, channels_first) == "onnx":
        check_writable(path)
        graph = require("dualfit.tables.onnx.graph", "onnx").to_onnx(model)
        content = graph.SerializeToString()
        gap: float = require("dualfit.tables.onnx.checking", "onnx").checked_gap(model, content)
        with replacing(path) as draft:
            draft.write_bytes(content)
        return gap
    names, blueprint = (
        [item.name for item in model.plan.inputs()],
        blueprint_of(model.network.learner),
    )
    found = models.export(blueprint, path, format, names, training, channels_first)
    if names != [column.name for column in model.plan.columns]:
        warn(
            "A script takes prepared columns, not the table's own. It lists the formula of each, "
            "and model.prepare(table) computes them. ONNX takes the raw columns."
        )
    return found
