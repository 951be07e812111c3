"""The `dualfit` command."""

import atexit
import gc
import os
import signal
import sys
import warnings
from typing import Any, NoReturn

import typer

from dualfit.cli.commands import app
from dualfit.display.progress import printable
from dualfit.errors import DualfitError


def main() -> NoReturn:
    """Run the command. An error is a line on standard error, and exit status 2."""
    # The process is ours, so TensorFlow's start-up chatter can be turned off.
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("TF_ENABLE_ONEDNN_OPTS", "0")  # its notice ignores the log level
    # Most of a small job is importing, which leaves no garbage but makes Python look for it often;
    # and at the exit, Python would look through all of that once more.
    gc.set_threshold(200_000)
    atexit.register(gc.freeze)
    warnings.showwarning = _show_warning
    for stream in (sys.stdout, sys.stderr):
        stream.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    # As an exit, a request to stop unwinds the stack, and takes any half-written file with it.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        status = app(standalone_mode=False)
        sys.stdout.flush()
    except DualfitError as error:
        _fail(error)
    except OSError as error:  # the library reports those of files as its own errors
        # What is left in the buffer would fail again when Python exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        if isinstance(error, BrokenPipeError):
            sys.exit(1)
        _fail(f"Could not write to {error.filename or 'standard output'}: {error.strerror}.")
    except typer.TyperException as error:
        _fail(f"{error.format_message()} See dualfit --help.")
    sys.exit(status)


def _fail(message: object) -> NoReturn:
    print(f"dualfit: {printable(message)}", file=sys.stderr)
    sys.exit(2)


def _show_warning(message: Warning | str, *details: Any, **more: Any) -> None:
    print(f"dualfit: warning: {printable(message)}", file=sys.stderr)
