"""Writing a model as a Keras script that needs no dualfit."""

import runpy
from pathlib import Path

import numpy as np

from dualfit.graph.checks import Array
from dualfit.graph.trees import leaves, refill
from dualfit.porting.blueprint import Blueprint
from dualfit.porting.code import Assign, listing
from dualfit.porting.scripts import Options, helpers_in, script, side_files
from dualfit_tensorflow import standalone
from dualfit_tensorflow.convert.build import leaving_random_alone
from dualfit_tensorflow.convert.files import write_weights
from dualfit_tensorflow.convert.model import ModelWriter
from dualfit_tensorflow.convert.objective import compile_call

_DOCSTRING = """A network for Keras, with its weights in the file beside this one.

model = load()
model.predict(x)
"""
_IMPORTS = (
    "from pathlib import Path",
    "from typing import Any",
    "",
    "import keras",
    "import numpy as np",
    "from keras import ops",
)
_BODY = '''\
def build_model() -> keras.Model:
    """Return the model, untrained."""
{model}
    return model


def load() -> keras.Model:
    """Return the model as it was saved."""
    model = build_model()
{optimizer}    model.load_weights(Path(__file__).with_name(WEIGHTS))
    return model


if __name__ == "__main__":
    load().summary()
'''


def write_script(blueprint: Blueprint, path: Path, options: Options) -> None:
    """Write a script, and beside it its weights. A compiled model always comes compiled."""
    (weights,) = side_files(path, "keras", options)
    write_weights(blueprint, weights)
    writer = ModelWriter(blueprint)
    ending, docstring, optimizer = writer.build_calls(), _DOCSTRING, ""
    if call := compile_call(writer):
        ending.append(Assign(None, call))
        docstring += "model.fit(x, y, epochs=10)  # carries on, optimizer state included\n"
        if blueprint.trained:
            optimizer = "    model.optimizer.build(model.trainable_variables)\n"
    gap = "" if isinstance(writer.body[0], Assign) else "\n"  # before a def or a class
    body = _BODY.format(model=gap + listing([*writer.body, *ending], 4), optimizer=optimizer)
    constants = {"WEIGHTS": weights.name, **options.constants}
    path.write_text(script(docstring, _IMPORTS, helpers_in(standalone), constants, body), "utf-8")


def run_script(
    blueprint: Blueprint, path: Path, options: Options, inputs: list[Array]
) -> list[Array]:
    """Return what a script's model predicts."""
    with leaving_random_alone():
        model = runpy.run_path(str(path))["load"]()
    return [np.asarray(y) for y in leaves(model(refill(blueprint.inputs.tree, inputs)))]
