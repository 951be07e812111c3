"""The order of rows in each epoch: a function of the seed, the epoch and the number of rows."""

import numpy as np

from dualfit.graph.checks import Array
from dualfit.graph.randomness import generator

# Few rows: one generator shuffles as many epochs as hold this many, since making one is slow.
GROUP = 2**13
# Many rows: runs of neighbours are dealt into pools at random, and each pool is shuffled by
# itself. So memory stays bounded, and a memory map is read from few pages at a time.
POOL, RUN = 2**20, 2**8


class Shuffle:
    """The row orders of one model."""

    def __init__(self, seed: int, rows: int) -> None:
        self.seed, self.rows = seed, rows
        self._group = max(1, GROUP // rows)
        runs = rows // RUN
        pools = -(-rows // POOL)
        self._edges = np.arange(pools + 1) * runs // pools * RUN
        self._edges[-1] = rows
        self._last: tuple[tuple[int, int], Array] | None = None

    def positions(self, epochs: range, start: int, stop: int) -> Array:
        """Return (epochs, stop - start): a stretch of each epoch's order."""
        size, edges = self._group, self._edges
        pools = range(np.searchsorted(edges, start, "right") - 1, np.searchsorted(edges, stop))
        lines = []
        for group in range(epochs.start // size, (epochs.stop - 1) // size + 1):
            wanted = slice(max(0, epochs.start - group * size), epochs.stop - group * size)
            stretches = [
                self._pool(group, pool)[wanted, max(0, start - edges[pool]) : stop - edges[pool]]
                for pool in pools
            ]
            lines.append(stretches[0] if len(pools) == 1 else np.concatenate(stretches, 1))
        return np.concatenate(lines)

    def _pool(self, group: int, pool: int) -> Array:
        """Return one pool's rows, shuffled for each epoch of a group."""
        if self._last is None or self._last[0] != (group, pool):
            start, stop = self._edges[pool : pool + 2]
            rows = np.arange(start, stop)
            if len(self._edges) > 2:
                runs = generator(self.seed, "runs", group).permutation(self.rows // RUN)
                dealt = runs[start // RUN : stop // RUN, None] * RUN + np.arange(RUN)
                rows[: dealt.size] = dealt.ravel()  # any rows past the last whole run stay
            orders = np.tile(rows, (self._group, 1))
            generator(self.seed, "shuffle", group, pool).permuted(orders, axis=1, out=orders)
            self._last = ((group, pool), orders)
        return self._last[1]
