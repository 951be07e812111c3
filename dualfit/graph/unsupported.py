"""Errors for the parts of Keras that dualfit leaves out, which say what to do instead."""

import dis
import re
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from dualfit.errors import LEFT_OUT, DualfitError, callers_frame, nearest

OWN_STEP = (
    "dualfit takes the training steps itself. Put an extra term in the loss with add_loss in call; "
    "for a loop of your own, carry on from model.to_keras() or model.to_torch()."
)
_ADVICE = {
    r"data\.Dataset": "Use tf.data.Dataset itself; fit takes it as it is.",
    r"layers\.(RNN|.*Cell|ConvLSTM.*|.*Attention|AlphaDropout|EinsumDense)": LEFT_OUT,
    "mixed_precision": "dualfit has no mixed precision; leave it out.",
    "applications": "dualfit has no pretrained weights; predict features with Keras's model.",
    r"ops\.(while_loop|fori_loop|scan)": "Write a Python loop of a fixed length; it is unrolled.",
    r"ops\.(grad|custom_gradient)|GradientTape": f"Gradients are automatic. {OWN_STEP}",
    r"backend\.[a-z].*": "For arithmetic, use dualfit.ops.",
    r"optimizers\.(Adafactor|Ftrl|Lion|Lamb|Muon)": "Use AdamW, or another in dualfit.optimizers.",
}


class MissingAttribute(DualfitError, AttributeError):
    """A name of Keras's that is not there."""


class MissingImport(DualfitError, ImportError):
    """The same, in a `from ... import`, which would throw an AttributeError's message away."""


def missing(name: str, message: str) -> DualfitError:
    """Return the error for a name that is not there, such that `hasattr` is False."""
    frame, _ = callers_frame()
    if frame and dis.opname[frame.f_code.co_code[frame.f_lasti]] == "IMPORT_FROM":
        return MissingImport(message)
    # Given the name alone, Python offers no look-alike, which would mean something else.
    return MissingAttribute(message, name=name)


def explain(module: str) -> Callable[[str], Any]:
    """Return a `__getattr__` for one of the public modules."""

    def refuse(name: str) -> NoReturn:
        path = f"{module}.{name}"
        for pattern, advice in _ADVICE.items():
            if re.fullmatch(rf"dualfit\.({pattern})", path):
                raise missing(name, f"There is no {path}. {advice}")
        message = f"module {module!r} has no attribute {name!r}"
        if not name.startswith("_"):
            message += f". {nearest(name, getattr(sys.modules[module], '__all__', ()))}"
        raise AttributeError(message, name=name)

    return refuse
