"""Matching what users pass, as lists or dicts, to a model's several inputs or outputs."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from dualfit.errors import DataError, DualfitError, nearest
from dualfit.graph.trees import Tree, leaves, refill


class Ends(NamedTuple):
    """A model's inputs, or its outputs: how they are grouped, and what each is called."""

    tree: Tree
    names: Sequence[str]  # in the order of the tree's leaves
    noun: str  # "input" or "output"
    are_named: bool = True  # false if the names are only numbers

    def arrange(
        self, label: str, value: Any, optional: bool = False, error: type[DualfitError] = DataError
    ) -> list[Any]:
        """Return a value for each end, from a list in their order or a dict by their names.

        If `optional`, a dict may leave some out, which get None.
        """
        names = self.names
        if isinstance(value, Mapping):
            unknown = [key for key in value if key not in names]
            missing = [name for name in names if name not in value]
            if (
                (unknown or missing)
                and isinstance(self.tree, dict)
                and value.keys() == self.tree.keys()
            ):
                return leaves(dict(value))  # the ends are nested more deeply
            if unknown and (optional or missing):
                advice = nearest(unknown[0], names)
                raise error(
                    f"{label} has {unknown[0]!r}, but no {self.noun} has that name. {advice}"
                )
            if missing and not optional:
                raise error(
                    f"{label} lacks the {self.noun} {missing[0]!r}; it needs {list(names)}."
                )
            return [value.get(name) for name in names]
        if len(names) == 1:
            return [value[0] if self._wraps_one(value) else value]
        if not isinstance(value, list | tuple) or len(value) != len(names):
            raise error(
                f"The model has {len(names)} {self.noun}s, so {label} must be a list with an entry "
                f"for each of {list(names)}, or a dict by those names."
            )
        return list(value)

    def _wraps_one(self, value: Any) -> bool:
        """Tell a list that holds the one end's array from a list of one row."""
        if not isinstance(value, list | tuple) or len(value) != 1:
            return False
        (tensor,) = leaves(self.tree)
        rank = len(getattr(value[0], "shape", ()))
        return rank >= tensor.ndim or (rank > 0 and isinstance(self.tree, list | tuple))

    def grouped(self, values: list[Any]) -> Tree:
        """Return a value for each end, grouped as they are. A lone one comes out of its list."""
        is_lone = len(values) == 1 and not isinstance(self.tree, dict)
        return values[0] if is_lone else refill(self.tree, values)

    def labelled(self, label: str, value: Any, optional: bool = False) -> list[tuple[str, Any]]:
        """Return each end's array, with what a message calls it."""
        each = zip(self.names, self.arrange(label, value, optional), strict=True)
        return [(f"{label}[{name!r}]" if len(self.names) > 1 else label, own) for name, own in each]
