"""Choosing, among the layers of one shape, which of a port's stands for which of a model's."""

import collections
import re
from collections.abc import Hashable, Iterator

from dualfit.porting.holders import Holder


def matchings(sources: list[Holder], targets: list[Holder]) -> Iterator[dict[Holder, Holder]]:
    """Yield each match of sources to targets that the graphs leave open, the likeliest first."""
    evidence = _Evidence(sources, targets)
    untried: collections.deque[list[int]] = collections.deque([[]])
    while untried:
        choices = untried.popleft()
        partners, ties = _matched(sources, targets, evidence, choices)
        yield partners
        for place in range(len(choices), len(ties)):
            start = choices + [0] * (place - len(choices))
            untried.extend([*start, other] for other in range(1, ties[place]))


def _matched(
    sources: list[Holder], targets: list[Holder], evidence: "_Evidence", choices: list[int]
) -> tuple[dict[Holder, Holder], list[int]]:
    """Return a target for each source that has one, and the size of each tie on the way.

    `choices` settles the first ties. The rest go by the order of the calls.
    """
    waiting: dict[Hashable, list[Holder]] = collections.defaultdict(list)
    for target in sorted(targets, key=lambda holder: holder.rank):
        waiting[target.kind, target.shape].append(target)
    partners: dict[Holder, Holder] = {}
    ties, chosen = [], iter(choices)
    # A source in its right place chooses before one that the port lacks, or has elsewhere.
    for must_fit in (True, False):
        for source in sorted(sources, key=lambda holder: (holder.depth, holder.rank)):
            candidates = waiting[source.kind, source.shape]
            fitting = [own for own in candidates if not must_fit or _place(own) == _place(source)]
            if source in partners or not fitting:
                continue
            scores = {own: evidence.likeness(source, own, partners) for own in fitting}
            most = max(scores.values())
            best = [own for own in fitting if scores[own] == most]
            ties.append(len(best))
            partners[source] = best[next(chosen, 0)]
            candidates.remove(partners[source])
    return partners, ties


def _place(holder: Holder) -> Hashable:
    return holder.inputs, holder.depth


class _Evidence:
    """What tells like layers apart. A use that only one side ever makes tells nothing."""

    def __init__(self, sources: list[Holder], targets: list[Holder]) -> None:
        each = [frozenset[Hashable]().union(*(x.uses for x in own)) for own in (sources, targets)]
        self.uses = each[0] & each[1]
        holders = [*sources, *targets]
        self.shapes = _downstream(holders, frozenset())
        self.shared = _downstream(holders, self.uses)
        names = [sorted(str(x.layer.name) for x in own) for own in (sources, targets)]
        self.has_same_names = names[0] == names[1]

    def likeness(
        self, source: Holder, target: Holder, partners: dict[Holder, Holder]
    ) -> tuple[int, ...]:
        """Score a pair, by the surest signs first."""
        name = str(source.layer.name)
        # Numbers, as in "dense_1", say only which was made first.
        is_name_telling = self.has_same_names or not re.search(r"\d$", name)
        return (
            {partners.get(own) for own in source.before} == target.before,
            source.inputs == target.inputs,
            _window(source) == _window(target),
            self.shapes[source] == self.shapes[target],
            self.shared[source] == self.shared[target],
            -len((source.uses ^ target.uses) & self.uses),
            is_name_telling and name == target.layer.name,
        )


def _window(holder: Holder) -> object:
    settings = holder.layer.settings
    return [settings.get(name) for name in ("strides", "dilation_rate", "go_backwards")]


def _downstream(holders: list[Holder], uses: frozenset[Hashable]) -> dict[Holder, int]:
    """Number holders so that two are equal if all that follows them is, going by some uses."""
    numbers: dict[Holder, int] = {}
    known: dict[Hashable, int] = {}
    for holder in reversed(holders):
        following = frozenset(numbers.get(own) for own in holder.after)
        key = holder.kind, holder.shape, holder.uses & uses, following
        numbers[holder] = known.setdefault(key, len(known))
    return numbers
