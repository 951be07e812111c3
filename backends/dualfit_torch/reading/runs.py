"""Running a copy of a module in both modes, and noting what else that changes."""

import contextlib
import pickle
import random
import warnings
from collections.abc import Collection, Iterator
from typing import Any, NamedTuple
from unittest import mock

import numpy as np
import torch
from torch import Tensor, nn

from dualfit.graph.checks import Array
from dualfit.graph.trees import Tree, leaves, map_leaves, refill
from dualfit.porting.obstacles import Obstacle, RunError, UnconvertibleError
from dualfit_torch.reading.copies import Copier, attributes_of, first_line, results_in
from dualfit_torch.reading.steps import ROW_COUNTS, Recorder, Runs, as_array

_STATES = (int, float, np.number, random.Random, np.random.Generator, np.random.RandomState)
# Code may treat a large batch otherwise. It is tried on one, as far as that costs little.
_MANY_ROWS, _MANY_VALUES = 128, 2**17


class Observed(NamedTuple):
    """What a module did."""

    training: Runs
    inference: Runs
    changed: list[str]  # the paths of the tensors that it changed
    left: dict[tuple[str, str], Any]  # the results that it left on its parts, by path and name
    obstacles: list[Obstacle]
    sample: tuple[Tree, Tree]  # some rows, and what it predicts for them


def tensors_of(module: nn.Module) -> dict[str, Tensor]:
    """Return a module's parameters and buffers, by path."""
    return dict([*module.named_parameters(), *module.named_buffers()])


def _rows_of(example: Tree, run: int) -> Tree:
    """Return the rows of an example for one of the two runs: other ones, as far as it has them."""
    start = sum(ROW_COUNTS[:run])
    return map_leaves(lambda x: x[np.arange(start, start + ROW_COUNTS[run]) % len(x)], example)


def observe(
    module: nn.Module, example: Tree, dtype: str, moved: Collection[int], keeps_modes: bool
) -> Observed:
    """Run a copy of a module twice in eval, and twice in training."""
    twin = _runnable_copy(module)
    paths = {id(x): path for path, x in tensors_of(twin).items()}
    recorder = Recorder(paths, out_of_bounds=set(map(id, tensors_of(module).values())))
    recorder.follow(twin)
    if not (keeps_modes and twin.training):
        twin.train()
    modes = {part: part.training for part in twin.modules()}

    def arguments(run: int) -> Tree:
        return _arguments(_rows_of(example, run), twin, dtype, moved)

    def runs() -> Runs:
        return recorder.run(twin, *arguments(0)), recorder.run(twin, *arguments(1))

    obstacles: list[Obstacle] = []
    count = np.clip(_MANY_VALUES // sum(x[0].size for x in leaves(example)), 2, _MANY_ROWS)
    many = map_leaves(lambda x: x[np.arange(count) % len(x)], example)
    try:
        with _apart(obstacles):
            twin.eval()
            inference, states = runs(), _states_of(twin)
            results = recorder.run(twin, *_arguments(many, twin, dtype, moved)).results
            for part, mode in modes.items():
                part.training = mode
            training = runs()
    except UnconvertibleError:
        raise
    except Exception as error:
        shapes = [tuple(x.shape) for x in leaves(arguments(0))]
        raise RunError(
            f"The module fails on input of shape {', '.join(map(str, shapes))}: "
            f"{first_line(error)}. Its forward must take any number of rows, along axis 0."
        ) from error

    for path, value in _states_of(twin).items():
        if states.get(path, value) != value:
            why = "the forward changes it from call to call, which dualfit cannot follow; fix it"
            obstacles.append(Obstacle(f"attribute {path!r}", why))
    before, after = tensors_of(module), tensors_of(twin)
    changed = [path for path in before if not _is_same(before[path], after.get(path))]
    left = {key: own for key, own in attributes_of(twin) if list(results_in(own))}
    return Observed(training, inference, changed, left, obstacles, (many, results))


def _runnable_copy(module: nn.Module) -> nn.Module:
    twin = Copier(module).module
    for part in twin.modules():
        if isinstance(part, nn.TransformerEncoder):
            part.use_nested_tensor = False  # it would look at the mask's values, for a shortcut
    return twin


def _arguments(example: Tree, like: nn.Module, dtype: str, moved: Collection[int]) -> Tree:
    """Return `(args, kwargs)` of tensors for a module, from arrays."""
    device = next((x.device for x in tensors_of(like).values()), "cpu")

    def tensor(place: int, x: Array) -> Tensor:
        x = np.moveaxis(x, -1, 1) if place in moved else x
        # With one channel a moved tensor counts as contiguous, yet a `view` of its results fails.
        flat = torch.tensor(x.ravel().astype(dtype if x.dtype.kind == "f" else x.dtype))
        return flat.to(device).view(x.shape)

    given = refill(example, [tensor(place, x) for place, x in enumerate(leaves(example))])
    return ((), given) if isinstance(given, dict) else (tuple(given), {})


@contextlib.contextmanager
def _apart(obstacles: list[Obstacle]) -> Iterator[None]:
    """Leave the user's random numbers as they were, and note any use of Python's or NumPy's."""
    pythons, numpys = random.getstate(), np.random.get_state()
    with (
        torch.random.fork_rng([]),
        torch.inference_mode(False),
        warnings.catch_warnings(action="ignore"),
        # Or a distribution would read its arguments' values, to check them.
        mock.patch.object(torch.distributions.Distribution, "_validate_args", False),
    ):
        yield
    if random.getstate() != pythons or not _is_numpys_state(numpys):
        random.setstate(pythons)
        np.random.set_state(numpys)
        why = "it draws from Python's or NumPy's random; use torch.rand, with torch.where to choose"
        obstacles.append(Obstacle("the forward", why))


def _states_of(module: nn.Module) -> dict[str, bytes]:
    """Return the numbers and the random generators that a module keeps in plain attributes."""
    found = {}
    for key, value in attributes_of(module):
        parts = value.values() if isinstance(value, dict) else [value]
        if kept := [part for part in parts if isinstance(part, _STATES)]:
            found[".".join(filter(None, key))] = pickle.dumps(kept)
    return found


def _is_same(first: Tensor, second: Tensor | None) -> bool:
    return second is not None and np.array_equal(as_array(first), as_array(second), True)


def _is_numpys_state(state: Any) -> bool:
    present: Any = np.random.get_state()
    return all(np.array_equal(a, b) for a, b in zip(present, state, strict=True))
