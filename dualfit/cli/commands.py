"""The commands and their options. What they do lives in the library."""

import json
from pathlib import Path
from typing import Annotated, Any

import typer
from typer import Argument, Option

import dualfit
from dualfit import datasets, parity
from dualfit.errors import BackendError, require
from dualfit.spec.checks import one_of
from dualfit.trainer import choose_backend, installed_backends

app = typer.Typer(
    help=dualfit.__doc__,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Device = Annotated[str, Option(help="auto, cpu, gpu or gpu:N.")]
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
    plots = _plots(plot)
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


def _plots(path: Path | None) -> Any:
    """Return the plots module if a picture is wanted, having checked that it can be saved."""
    if path is None:
        return None
    plots = require("dualfit.plots", "plot")
    plots.check_picture(path)
    return plots


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2, allow_nan=False))
