"""Writing a model as a Keras script that needs no dualfit."""

from typing import Any

from dualfit.graph.blueprint import Blueprint
from dualfit.graph.code import script, source
from dualfit_tensorflow.convert.build import compile_call, model_call

_DOCSTRING = """A dense network for Keras, with its weights in the file beside this one.

model = load()
model.predict(x)
"""
_IMPORTS = ("from pathlib import Path", "", "import keras", "import numpy as np")
_BODY = '''\
def build_model() -> keras.Sequential:
    """Return the model, untrained."""
{model}
    return model


def load() -> keras.Sequential:
    """Return the model as it was saved."""
    model = build_model()
{optimizer}    model.load_weights(Path(__file__).with_name(WEIGHTS))
    return model


if __name__ == "__main__":
    load().summary()
'''


def write_script(blueprint: Blueprint, constants: dict[str, Any]) -> str:
    """Return the script. `constants` go at its top, and name the file of weights."""
    lines = [source(model_call(blueprint), 4, "model = ")]
    docstring, optimizer = _DOCSTRING, ""
    if call := compile_call(blueprint):
        lines.append(source(call, 4))
        docstring += "model.fit(x, y, epochs=10)  # carries on, optimizer state included\n"
        if any(parameter.trainable for parameter in blueprint.network.parameters):
            optimizer = "    model.optimizer.build(model.trainable_variables)\n"
    body = _BODY.format(model="\n".join(lines), optimizer=optimizer)
    return script(docstring, _IMPORTS, (), constants, body)
