"""Writing a model for use without dualfit: as a script with its weights, or as ONNX."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dualfit.errors import FileError, SettingError, require, warn
from dualfit.graph.checks import one_of
from dualfit.porting.blueprint import Blueprint, Converter, keras_converter, torch_converter
from dualfit.saving.files import check_writable, replacing

FORMATS = ("torch", "keras", "onnx")


def export(
    blueprint: Blueprint, path: Path, format: str | None, columns: Sequence[str] | None
) -> None:
    """Write a model. `columns` names its inputs."""
    if format is None and path.suffix != ".onnx":
        raise SettingError(f"Say which format to export to: {', '.join(FORMATS)}.")
    format = one_of(*FORMATS)("format", "onnx" if format is None else format)
    check_writable(path)
    if format == "onnx":
        graph = require("dualfit.porting.onnx_graph", "onnx").to_onnx(blueprint, columns)
        for note in blueprint.lost_digits():
            warn(note)
        with replacing(path) as draft:
            draft.write_bytes(graph.SerializeToString())
        return
    if path.suffix != ".py":
        raise SettingError(f"A {format} export is a Python script, so name it {path.stem}.py.")
    if path.stem in ("torch", "keras", "numpy", "tensorflow"):
        raise SettingError(f"A script named {path.name} would import itself; pick another name.")
    weights = weights_path(path, format)
    if weights.exists() and not _loads(path, weights):
        raise FileError(
            f"The script's weights would overwrite {str(weights)!r}, which is not from an export "
            f"to {path.name}. Move it, or pick another name."
        )
    converter: Converter = torch_converter() if format == "torch" else keras_converter()
    constants: dict[str, Any] = {"WEIGHTS": weights.name}
    if columns:
        constants["COLUMNS"] = list(columns)
    # Both are written before either takes its place, so a failure leaves the old pair matched.
    with replacing(path) as script_draft, replacing(weights) as weights_draft:
        script_draft.write_text(converter.write_script(blueprint, constants), "utf-8")
        converter.write_weights(blueprint, weights_draft)


def _loads(script: Path, weights: Path) -> bool:
    """Whether a script is from an earlier export, whose own those weights are."""
    lines = script.read_bytes().splitlines() if script.is_file() else []
    named = (line for line in lines if line.startswith(b"WEIGHTS = "))
    return any(line[:-1].endswith(weights.suffix.encode()) for line in named)


def weights_path(script: Path, format: str) -> Path:
    """Return where a script's weights go."""
    return script.with_name(script.stem + (".pt" if format == "torch" else ".weights.h5"))
