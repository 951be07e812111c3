"""The trace that is under way, if any: what users' code adds nodes to."""

import contextlib
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from dualfit.errors import SettingError
from dualfit.graph.trees import Tree

MAX_NODES = 20_000


class UserCall(NamedTuple):
    """A call of some of the user's own code."""

    function: Any
    args: tuple[Tree, ...]
    kwargs: dict[str, Tree]


@dataclass
class Trace:
    """While one is active, variables are symbolic too, and every float has its `dtype`."""

    dtype: str
    # Whether a built-in layer stays a node, given it and its `training`, or becomes its formula.
    keeps: Callable[[Any, bool], bool] = lambda layer, training: True
    # If this is a list, a call of any layer stays one node, as it was written, and is noted here.
    layer_nodes: list[Any] | None = None
    is_exported: bool = False  # whether its graph must serve every length of an open axis
    losses: list[Any] = field(default_factory=list)  # from add_loss
    updates: dict[Any, Any] = field(default_factory=dict)  # new values, by variable
    user_calls: list[UserCall] = field(default_factory=list)
    steps: int = 0

    def count_step(self) -> None:
        """Count a call of an op or a layer, and refuse a trace that has run away."""
        self.steps += 1
        if self.steps > MAX_NODES:
            raise SettingError(
                f"The model makes more than {MAX_NODES:,} calls of layers and ops. Replace Python "
                "loops with ops on whole axes."
            )


_active: ContextVar[Trace | None] = ContextVar("trace", default=None)
active_trace = _active.get


@contextlib.contextmanager
def activated(trace: Trace | None) -> Iterator[None]:
    """Make a trace the active one for a while; or with None, suspend it."""
    token = _active.set(trace)
    try:
        yield
    finally:
        _active.reset(token)
