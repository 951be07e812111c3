"""Running the command in the tests' own process."""

import os
import signal
import sys
import warnings

import pytest

from dualfit import DualfitWarning
from dualfit.cli import main


@pytest.fixture
def run(monkeypatch, capfd):
    """Run the command in this process, and return its exit status, output and errors."""
    monkeypatch.setattr(os, "environ", os.environ.copy())

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["dualfit", *map(str, arguments)])
        with pytest.raises(SystemExit) as exit, warnings.catch_warnings():
            warnings.filterwarnings("always", category=DualfitWarning)  # as a user would see them
            main()
        return (exit.value.code or 0, *capfd.readouterr())

    handler = signal.getsignal(signal.SIGTERM)
    yield run
    signal.signal(signal.SIGTERM, handler)
