"""The commands and their options. What they do lives in the library."""

import json
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dualfit
from dualfit import datasets
from dualfit.display.progress import printable
from dualfit.errors import BackendError, FileError, SettingError, require
from dualfit.graph.checks import one_of
from dualfit.models.loading import open_file
from dualfit.parity import tutorials as parity
from dualfit.porting.export import FORMATS
from dualfit.porting.scripts import Options, side_files
from dualfit.saving import checkpoint
from dualfit.saving.files import check_writable
from dualfit.trainer import check_device, choose_backend, installed_backends

app = typer.Typer(
    help=dualfit.__doc__,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Device = Annotated[str, Option(help="auto, cpu, gpu or gpu:N.")]
Backend = Annotated[str | None, Option(help="torch or tensorflow.")]
Source = Annotated[Path, Argument(help="CSV, TSV, a workbook or Parquet; or - for standard input.")]
COLUMN = "A column is a name, a unique prefix or a number from 1. May repeat."
# How a file is written, for where that cannot be told from the file.
Sep = Annotated[str | None, Option(help="What parts the columns: a character, tab or space.")]
Decimal = Annotated[str | None, Option(help="The decimal mark: . or ,")]
Thousands = Annotated[str | None, Option(help="The mark between groups of digits.")]
SkipRows = Annotated[int, Option(min=0, help="Lines to pass over at the top.")]
Header = Annotated[
    bool | None, Option("--header/--no-header", help="Whether the first row is names.")
]
Encoding = Annotated[str | None, Option(help="Such as cp1252. Default: UTF-8, or as marked.")]
Sheet = Annotated[str | None, Option(help="A workbook's sheet, by name or number from 1.")]
DayFirst = Annotated[
    bool | None, Option("--day-first/--month-first", help="How to read 01/02/2024.")
]
Missing = Annotated[list[str] | None, Option(help="A further word for a missing value.")]
Threshold = Annotated[
    str | None,
    Option(help="For two classes: predict one from this probability on, as in yes=0.3."),
]
Json = Annotated[bool, Option("--json", help="Print JSON in place of the report.")]


@app.callback(invoke_without_command=True)
def _root(
    context: typer.Context,
    version: Annotated[bool, Option("--version", help="Print the version.")] = False,
) -> None:
    if version or context.invoked_subcommand is None:
        print(f"dualfit {dualfit.__version__}" if version else context.get_help())
        raise typer.Exit


@app.command("parity")
def check_parity(
    tutorials: Annotated[
        list[str] | None, Argument(help=f"Any of {', '.join(datasets.names())}. Default: all.")
    ] = None,
    backend: Annotated[
        list[str] | None, Option(help="A backend to run; may repeat. Default: all installed.")
    ] = None,
    device: Device = "auto",
    as_json: Json = False,
    plot: Annotated[Path | None, Option(help="Draw the data, lines and losses to a file.")] = None,
) -> None:
    """Train the five tutorials on every backend, and check them. Exits 1 on a fail."""
    names = [
        one_of(*datasets.names())("A tutorial", name) for name in tutorials or datasets.names()
    ]
    backends = list(dict.fromkeys(map(choose_backend, backend or installed_backends())))
    if not backends:
        raise BackendError("Neither framework is installed: run pip install torch.")
    device, plots = check_device(device), _plots(plot)
    outcomes = [parity.check(name, backends, device) for name in names]
    passed = all(outcome.passed for outcome in outcomes)
    if as_json:
        results = [outcome.as_json() for outcome in outcomes]
        _print_json({"passed": passed, "compared": len(backends) > 1, "tutorials": results})
    else:
        print(parity.report(outcomes).text())
    if plot:
        plots.save(plots.parity_figure(outcomes), plot)
    raise typer.Exit(0 if passed else 1)


@app.command()
def fit(
    file: Source,
    target: Annotated[list[str], Option("--target", "-t", help=f"What to predict. {COLUMN}")],
    linear: Annotated[bool, Option("--linear", help="Fit a line, and print its equation.")] = False,
    features: Annotated[list[str] | None, Option(help="Use only these columns.")] = None,
    drop: Annotated[list[str] | None, Option(help="Leave these columns out.")] = None,
    text: Annotated[list[str] | None, Option(help="Read these columns as categories.")] = None,
    task: Annotated[str | None, Option(help="regression or classification.")] = None,
    time: Annotated[str | None, Option(help="Score on the rows latest in this column.")] = None,
    group: Annotated[str | None, Option(help="Score on new values of this column.")] = None,
    class_weight: Annotated[
        list[str] | None, Option(help="balanced; or CLASS=WEIGHT, which may repeat.")
    ] = None,
    threshold: Threshold = None,
    effort: Annotated[float, Option(help="How long to train: 4 is about 4 times the usual.")] = 1,
    backend: Backend = None,
    device: Device = "auto",
    seed: Annotated[int, Option(min=0, max=2**32 - 1, help="For the split and the weights.")] = 0,
    output: Annotated[Path | None, Option("--output", "-o", help="Save the model.")] = None,
    plot: Annotated[Path | None, Option(help="Draw the fit to a file.")] = None,
    report: Annotated[Path | None, Option(help="Write the report as a page of HTML.")] = None,
    as_json: Json = False,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    skip_rows: SkipRows = 0,
    header: Header = None,
    encoding: Encoding = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    label: Annotated[
        list[str] | None,
        Option(help="A word, such as NA, that is a label and not a missing value."),
    ] = None,
    sheet: Sheet = None,
) -> None:
    """Fit a table, and report the error on held-out rows beside two baselines."""
    _check_outputs([file], [output, plot, report])
    if report and report.suffix.lower() not in (".html", ".htm"):
        raise FileError(f"The report is a web page, so name it {report.stem}.html.")
    if output:
        checkpoint.check_name(output)
    settings: dict[str, Any] = {
        "backend": choose_backend(backend),
        "device": check_device(device),
        "effort": effort,
        "random_state": seed,
    }
    loading, plots = _tables("reading.loading"), _plots(plot)
    page = report and require("dualfit.tables.scoring.page", "plot")
    form = loading.Format(
        sep,
        decimal,
        thousands,
        skip_rows,
        header,
        encoding,
        day_first,
        tuple(missing or ()),
        tuple(label or ()),
        sheet,
    )
    choice = loading.Choice(target, features or (), drop or (), text or (), time, group)
    data = loading.load_table(file, form, choice, task)
    settings["verbose"] = 0 if as_json else "auto"
    options, labels = _tables("reading.class_options"), data.target.labels
    for_classes = {
        "class_weight": options.read_class_weight(class_weight or (), labels),
        "threshold": options.read_threshold(threshold, labels),
    }
    settings |= for_classes if labels else {}
    refit, record = bool(output or linear or report), _tables("scoring.record")
    study = _tables("scoring.study").study(data, linear, refit, **settings)
    picture = plot and _tables("scoring.figure").figure(study, plots)
    if output:
        study.model(record.held_out_scores(study)).save(output)
    if plot:
        plots.save(picture, plot)
    if page:
        page.write(study, file.name, report)
    if as_json:
        _print_json(record.as_json(study))
        return
    print(_tables("scoring.report").as_text(study))
    saved = (
        f"Saved the model, fitted on all rows, to {output}."
        if output
        else "Pass -o FILE to save the model."
    )
    print(f"\n{printable(saved)}")
    if report:
        print(printable(f"Wrote the report to {report}."))


@app.command()
def predict(
    model: Annotated[Path, Argument(help="A file from dualfit fit -o, or from save.")],
    file: Source,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Write here, not to stdout.")
    ] = None,
    interval: Annotated[
        float | None, Option(help="Add bounds that hold the target with this chance, such as 0.9.")
    ] = None,
    threshold: Threshold = None,
    backend: Backend = None,
    sep: Sep = None,
    decimal: Decimal = None,
    thousands: Thousands = None,
    skip_rows: SkipRows = 0,
    header: Header = None,
    encoding: Encoding = None,
    day_first: DayFirst = None,
    missing: Missing = None,
    sheet: Sheet = None,
) -> None:
    """Write a table's rows as CSV, with a prediction for each. Columns are matched by name."""
    _check_outputs([model, file], [output])
    predicting = _tables("predicting")
    loaded = open_file(model, choose_backend(backend), {})
    if isinstance(loaded, dualfit.Model):
        loaded = predicting.TableModel.around(loaded)
    form = predicting.Format(
        sep,
        decimal,
        thousands,
        skip_rows,
        header,
        encoding,
        day_first,
        tuple(missing or ()),
        sheet=sheet,
    )
    predicting.predict_file(loaded, file, form, output, interval, threshold)


@app.command()
def export(
    model: Annotated[
        Path, Argument(help="A saved model: dualfit's, or Keras's .keras, .h5 or JSON.")
    ],
    output: Annotated[Path, Option("--output", "-o", help="A .py script, or an .onnx file.")],
    to: Annotated[str | None, Option(help="torch, keras or onnx. Not needed for .onnx.")] = None,
    weights: Annotated[Path | None, Option(help="The weights that go with a JSON file.")] = None,
    training: Annotated[
        bool, Option("--training", help="For torch: add the optimizer, the loss and a loop.")
    ] = False,
    channels_first: Annotated[
        bool, Option("--channels-first", help="For torch: take and return its layout.")
    ] = False,
) -> None:
    """Write a model for use without dualfit: a script with its weights beside it, or ONNX."""
    if to is None and output.suffix != ".onnx":
        raise SettingError(f"Pass --to, with one of {', '.join(FORMATS)}.")
    to = one_of(*FORMATS)("--to", to or "onnx")
    is_script = to != "onnx" and output.name
    files = [output, *(side_files(output, to, Options(training=training)) if is_script else [])]
    _check_outputs([model, weights or model], files)
    source = dualfit.from_keras(model, weights=weights) if weights else dualfit.load(model)
    gap = source.export(output, to, training=training, channels_first=channels_first)
    print(printable(f"Wrote {' and '.join(map(str, files))}."))
    if gap is None:
        print("It runs, but its predictions are random, so they were not compared.")
    else:
        print(f"On made-up rows, the largest gap from the model's predictions is {gap:.1e}.")


def _check_outputs(inputs: Sequence[Path], outputs: Sequence[Path | None]) -> None:
    """Refuse, before any work, to write where it would fail or would destroy an input."""
    taken = [Path("/dev/stdin") if str(path) == "-" else path for path in inputs]
    for path in filter(None, outputs):
        check_writable(path)
        for other in taken:
            both = path.exists() and other.exists()
            if path.samefile(other) if both else path.resolve() == other.resolve():
                raise FileError(
                    f"Writing {str(path)!r} would overwrite {str(other)!r}; pick another name."
                )
        taken.append(path)


def _tables(module: str) -> Any:
    return require(f"dualfit.tables.{module}", "tables")


def _plots(path: Path | None) -> Any:
    """Return the plots module if a picture is wanted, having checked that it can be saved."""
    if path is None:
        return None
    plots = require("dualfit.display.plots", "plot")
    plots.check_picture(path)
    return plots


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
