"""Users' arrays and frames, and the checks on them."""

from dualfit.graph import unsupported

__getattr__ = unsupported.explain(__name__)
