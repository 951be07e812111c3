"""Drawing boxes in ranks, with arrows between them."""

import collections
import itertools
from collections.abc import Hashable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.patches import FancyArrowPatch, FancyBboxPatch
from matplotlib.path import Path

from dualfit.display.plots import plain_text
from dualfit.graph.checks import Array

# In inches.
LETTER, LINE, PADDING, GAP = 0.078, 0.18, 0.1, 0.35
FONT_SIZE = 9


class Box(NamedTuple):
    """Some lines of text, of which the first is the title, and the boxes that lead to them."""

    lines: Sequence[str]
    sources: Sequence[str]
    is_shaded: bool


def draw(boxes: Mapping[str, Box], downwards: bool) -> Figure:
    """Draw boxes, listed so that most come after their sources."""
    boxes = {
        name: box._replace(lines=list(map(plain_text, box.lines))) for name, box in boxes.items()
    }
    ranks, routes = _ranks_and_routes(boxes)
    # Sizes and places are (across, along) the flow, until they are drawn.
    turn = slice(None) if downwards else slice(None, None, -1)
    sizes: dict[Hashable, Array] = collections.defaultdict(lambda: np.zeros(2))
    sizes |= {name: _size(box)[turn] for name, box in boxes.items()}
    places = _places(ranks, routes, sizes)
    low = np.min([places[key] - sizes[key] / 2 for key in places], 0) - GAP / 2
    high = np.max([places[key] + sizes[key] / 2 for key in places], 0) + GAP / 2
    figure = Figure(tuple((high - low)[turn]))
    axes = figure.add_axes((0, 0, 1, 1))
    axes.set(xlim=(low[turn][0], high[turn][0]), ylim=(high[turn][1], low[turn][1]))
    axes.set_axis_off()
    for route in routes:
        _draw_arrow(axes, _curve(route, ranks, places, sizes)[:, turn])
    for name, box in boxes.items():
        _draw_box(axes, box, places[name][turn])
    return figure


def _ranks_and_routes(boxes: Mapping[str, Box]) -> tuple[dict[Hashable, int], list[list[Hashable]]]:
    """Rank each box after its sources. An arrow gets a place of its own in each rank it passes."""
    ranks: dict[Hashable, int] = {}
    for name, box in boxes.items():
        ranks[name] = 1 + max(
            (ranks[source] for source in box.sources if source in ranks), default=-1
        )
    for name in [name for name, box in boxes.items() if not box.sources]:  # next to their first use
        ranks[name] = (
            min((ranks[n] for n, box in boxes.items() if name in box.sources), default=1) - 1
        )
    routes: list[list[Hashable]] = []
    for name, box in boxes.items():
        for source in (source for source in box.sources if source != name):
            step = 1 if ranks[source] < ranks[name] else -1  # back, to a layer that is used again
            passed = {(source, name, n): n for n in range(ranks[source] + step, ranks[name], step)}
            ranks.update(passed.items())
            routes.append([source, *passed, name])
    return ranks, routes


def _places(
    ranks: dict[Hashable, int], routes: list[list[Hashable]], sizes: Mapping[Hashable, Array]
) -> dict[Hashable, Array]:
    """Put each item as near its neighbours as the others of its rank allow."""
    rows, neighbours = collections.defaultdict(list), collections.defaultdict(list)
    for key in ranks:
        rows[ranks[key]].append(key)
    for a, b in (pair for route in routes for pair in itertools.pairwise(route)):
        neighbours[a, ranks[b] - ranks[a]].append(b)
        neighbours[b, ranks[a] - ranks[b]].append(a)
    across: dict[Hashable, float] = collections.defaultdict(float)
    for side in (-1, 1, -1):  # follow the sources, then the uses, then the sources again
        for rank in sorted(rows, reverse=side > 0):
            wish = {k: np.mean([across[n] for n in neighbours[k, side] or [k]]) for k in rows[rank]}
            row, edge = sorted(rows[rank], key=lambda key: (wish[key], across[key])), -np.inf
            for key in row:
                across[key] = float(max(wish[key], edge + sizes[key][0] / 2))
                edge = across[key] + sizes[key][0] / 2 + GAP
            shift = np.mean([wish[key] - across[key] for key in row])
            across |= {key: across[key] + shift for key in row}
    places, along = {}, 0.0
    for rank in sorted(rows):
        depth = max(sizes[key][1] for key in rows[rank])
        for key in rows[rank]:
            places[key] = np.array([across[key], along + depth / 2])
            sizes[key][1] = sizes[key][1] or depth  # an arrow runs straight past the boxes
        along += depth + GAP
    return places


def _size(box: Box) -> Array:
    width, height = max(map(len, box.lines)) * LETTER, len(box.lines) * LINE
    return np.array([width + 2 * PADDING, height + 2 * PADDING])


def _curve(
    route: list[Hashable],
    ranks: Mapping[Hashable, int],
    places: Mapping[Hashable, Array],
    sizes: Mapping[Hashable, Array],
) -> Array:
    """Return the control points of cubic curves: straight through each rank, and bent between."""
    forward = np.array([0, 1 if ranks[route[0]] < ranks[route[-1]] else -1])
    ends = [places[key] + side * forward * sizes[key][1] / 2 for key in route for side in (-1, 1)]
    points = [ends[1]]
    for start, end in itertools.pairwise(ends[1:-1]):
        reach = forward * abs(end[1] - start[1]) / 2
        points += [start + reach, end - reach, end]
    return np.array(points)


def _draw_arrow(axes: Axes, points: Array) -> None:
    path = Path(points, [Path.MOVETO, *[Path.CURVE4] * (len(points) - 1)])
    axes.add_patch(FancyArrowPatch(path=path, arrowstyle="-|>", mutation_scale=10, color="0.35"))


def _draw_box(axes: Axes, box: Box, centre: Array) -> None:
    size = _size(box)
    (left, top), style = centre - size / 2, "round,pad=0,rounding_size=0.06"
    color = "#dbe9f6" if box.is_shaded else "white"
    axes.add_patch(FancyBboxPatch((left, top), size[0], size[1], style, fc=color, ec="0.35"))
    for number, line in enumerate(box.lines):
        axes.text(
            *(centre[0], top + PADDING + (number + 0.5) * LINE, line),
            ha="center",
            va="center",
            family="monospace",
            size=FONT_SIZE,
            weight="normal" if number else "bold",
        )
