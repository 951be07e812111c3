"""`python -m dualfit`."""

from dualfit.cli import main

main()
