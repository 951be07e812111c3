"""Writing a model for use without dualfit: as a script with its weights, or as ONNX."""

import contextlib
import functools
import shutil
import tempfile
from collections.abc import Sequence
from pathlib import Path

import safetensors

from dualfit.errors import FileError, SettingError, require, warn
from dualfit.graph import checks
from dualfit.porting.blueprint import Blueprint, Converter, keras_converter, torch_converter
from dualfit.porting.checking import checked_gap
from dualfit.porting.scripts import MARK, Options, side_files
from dualfit.saving.files import check_writable, replacing

FORMATS = ("torch", "keras", "onnx")
_IMPORTED = ("torch", "keras", "numpy", "tensorflow", "safetensors", "pathlib", "typing")


def export(
    blueprint: Blueprint,
    path: Path,
    format: str | None,
    columns: Sequence[str] | None,
    training: bool = False,
    channels_first: bool = False,
) -> float | None:
    """Write a model, once its export has run and agreed with it. `columns` names its inputs.

    Return the gap between their predictions; or None, if those are random.
    """
    format = checked_format(path, format, training, channels_first)
    options = Options(
        {"COLUMNS": list(columns)} if columns else {}, bool(training), bool(channels_first)
    )
    check_writable(path)
    if format != "onnx":
        return _export_script(blueprint, path, format, options)
    onnx = require("dualfit.porting.onnx_graph", "onnx")
    graph = onnx.to_onnx(blueprint, columns)
    gap = checked_gap(blueprint, functools.partial(onnx.run, graph))
    for note in blueprint.lost_digits():
        warn(note)
    with replacing(path) as draft:
        draft.write_bytes(graph.SerializeToString())
    return gap


def checked_format(path: Path, format: str | None, training: bool, channels_first: bool) -> str:
    """Return the format, having checked that it has the options."""
    if format is None and path.suffix != ".onnx":
        raise SettingError(f"Say which format to export to: {', '.join(FORMATS)}.")
    format = checks.one_of(*FORMATS)("format", "onnx" if format is None else format)
    if checks.flag("channels_first", channels_first) and format != "torch":
        raise SettingError(f"An export to {format} has no channels_first; leave that out.")
    if checks.flag("training", training) and format == "onnx":
        raise SettingError("An export to onnx has no training; leave that out.")
    return format


def _export_script(blueprint: Blueprint, path: Path, format: str, options: Options) -> float | None:
    if path.suffix != ".py":
        raise SettingError(f"A {format} export is a Python script, so name it {path.stem}.py.")
    if path.stem in _IMPORTED:
        raise SettingError(f"A script named {path.name} would import itself; pick another name.")
    beside = side_files(path, format, options)
    for file in beside:
        if file.exists() and not _is_from_export(file, path):
            raise FileError(
                f"The script's weights would overwrite {str(file)!r}, which is not from an export "
                f"to {path.name}. Move it, or pick another name."
            )
    converter: Converter = torch_converter() if format == "torch" else keras_converter()
    # All are written before any takes its place, so a failure leaves the old ones matched.
    with contextlib.ExitStack() as stack:
        drafts = {file.name: stack.enter_context(replacing(file)) for file in (path, *beside)}
        trial = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.name)
        converter.write_script(blueprint, trial, options)
        run = functools.partial(converter.run_script, blueprint, trial, options)
        gap = checked_gap(blueprint, run, with_padding=format == "torch")
        for name, draft in drafts.items():
            shutil.copyfile(trial.with_name(name), draft)
    return gap


def _is_from_export(weights: Path, script: Path) -> bool:
    """Whether an earlier export of a script wrote a file of weights."""
    if not (script.is_file() and weights.is_file()):
        return False
    if weights.suffix == ".h5":
        named = (line for line in script.read_bytes().splitlines() if line.startswith(b"WEIGHTS ="))
        return any(line[:-1].endswith(b".h5") for line in named)
    try:
        with safetensors.safe_open(weights, "numpy") as file:
            return bool(file.metadata() == MARK)
    except safetensors.SafetensorError:
        return False
