"""Finding each of a model's weights in another model of the same network, such as a port."""

import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

from dualfit.errors import SettingError
from dualfit.graph.checks import Array
from dualfit.graph.context import Trace
from dualfit.graph.graphs import Graph
from dualfit.graph.tracing import trace_graph
from dualfit.graph.variables import Variable
from dualfit.porting.holders import Holder, Holders, holders_of
from dualfit.porting.matching import matchings
from dualfit.porting.readings import Reading
from dualfit.porting.trials import predict_alike

# What a layer acts as if it had, when it lacks a weight.
NEUTRAL = {"gamma": 1.0, "beta": 0.0, "bias": 0.0}
NEUTRAL |= {f"{name}_bias": 0.0 for name in ("query", "key", "value", "output")}
MAX_SHOWN = 5
MAX_TRIALS = 24


class Pair(NamedTuple):
    """Two groups of weights that stand for each other."""

    source: Holder
    target: Holder

    def carried(self, role: str, values: Array) -> Array:
        """Return one of the source's weights, or an array like it, in the target's layout."""
        common = self.source.to_common(role, values)
        wanted = self.target.weights[role]
        if common.size == 2 * wanted.size:  # torch's two biases are added up
            common = common.sum(0)
        elif 2 * common.size == wanted.size:
            common = np.stack([common, np.zeros_like(common)])
        return self.target.from_common(role, common)

    def values(self, read: Callable[[Variable], Array]) -> Iterator[tuple[Variable, Array]]:
        """Yield each of the target's weights, with the values that make it act as the source."""
        for role, weight in self.target.weights.items():
            if role in self.source.weights:
                yield weight, self.carried(role, read(self.source.weights[role]))
            else:
                yield weight, np.full(weight.shape, NEUTRAL[role])

    def lost(self) -> list[str]:
        """List the source's weights that matter, and that the target has no place for."""
        extra = self.source.weights.keys() - self.target.weights.keys()
        return [
            own for own in sorted(extra) if (self.source.weights[own].array != NEUTRAL[own]).any()
        ]


class Pairing(NamedTuple):
    """The pairs between two models, and what is left over on each side."""

    pairs: list[Pair]
    only_in_source: list[Holder]
    only_in_target: list[Holder]
    is_doubtful: bool = False  # if the graphs left it open, and the two then predict differently

    @property
    def is_whole(self) -> bool:
        """Whether nothing is left over."""
        return not (self.only_in_source or self.only_in_target)

    def reversed(self) -> "Pairing":
        """Return it from the target to the source."""
        pairs = [Pair(target, source) for source, target in self.pairs]
        return Pairing(pairs, self.only_in_target, self.only_in_source)

    def values(self, read: Callable[[Variable], Array] = Variable.numpy) -> dict[Variable, Array]:
        """Return the values for the target's weights, from what `read` gives for the source's."""
        return dict(found for pair in self.pairs for found in pair.values(read))

    def require_whole(self, source: str, target: str) -> None:
        """Refuse models that do not have the same weights. The arguments say what to call them."""
        sides = ((source, target, self.only_in_source), (target, source, self.only_in_target))
        problems = [
            f"The {own} has {', '.join(map(str, left[:MAX_SHOWN]))}"
            f"{' and more' * (len(left) > MAX_SHOWN)}, which the {other} lacks."
            for own, other, left in sides
            if left
        ]
        if problems:
            raise SettingError(
                f"{' '.join(problems)} Give both the same layers, of the same sizes."
            )


def pairing(source: Holders, target: Holders) -> Pairing:
    """Pair groups of the same kind and shape, by their places in the graph.

    Where those leave a choice, it is the one with which the two predict alike.
    """
    ways = itertools.islice(matchings(source.groups, target.groups), MAX_TRIALS)
    trials = [_of(source.groups, target.groups, partners) for partners in ways]
    is_sure = len(trials) == 1 and not (source.is_order_lost or target.is_order_lost)
    if is_sure or not trials[0].is_whole:
        return trials[0]
    alike = (own for own in trials if predict_alike(source.graph, target.graph, own.values()))
    return next(alike, trials[0]._replace(is_doubtful=True))


def _of(sources: list[Holder], targets: list[Holder], partners: dict[Holder, Holder]) -> Pairing:
    taken = set(partners.values())
    return Pairing(
        [Pair(source, partners[source]) for source in sources if source in partners],
        [source for source in sources if source not in partners],
        [target for target in targets if target not in taken],
    )


def holders_in(reading: Reading, other: Graph | None = None) -> Holders:
    """Find the groups of a torch module's weights. `other` is the graph that it is a port of."""
    graph = trace_graph(reading.graph, reading.graph.inputs, Trace(reading.dtype))
    layers = (part for layer in reading.layers for part in layer.all_layers())
    moved = reading.moved_outputs(other.outputs) if other else ()
    return holders_of(graph, layers, moved).learning()
