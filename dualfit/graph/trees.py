"""Lists, tuples and dicts of things, nested to any depth: how inputs and outputs are grouped."""

from collections.abc import Callable, Iterable
from typing import Any

type Tree = Any

_BRANCHING = (list, tuple, dict)


def leaves(tree: Tree) -> list[Any]:
    """List what a tree holds. As in Keras, a dict's entries come in the order of their keys."""
    if isinstance(tree, dict):
        return [leaf for key in sorted(tree) for leaf in leaves(tree[key])]
    if isinstance(tree, _BRANCHING):
        found = []
        for branch in tree:
            if isinstance(branch, _BRANCHING):
                found += leaves(branch)
            else:
                found.append(branch)
        return found
    return [tree]


def map_leaves(function: Callable[[Any], Any], tree: Tree) -> Tree:
    """Return a tree of the same form, with a function applied to each leaf in turn."""
    if isinstance(tree, dict):
        mapped = {key: map_leaves(function, tree[key]) for key in sorted(tree)}
        return {key: mapped[key] for key in tree}
    if isinstance(tree, list):
        return [map_leaves(function, branch) for branch in tree]
    if isinstance(tree, tuple):
        return tuple([map_leaves(function, branch) for branch in tree])
    return function(tree)


def refill(tree: Tree, values: Iterable[Any]) -> Tree:
    """Return a tree of the same form that holds other leaves."""
    remaining = iter(values)
    return map_leaves(lambda _: next(remaining), tree)
