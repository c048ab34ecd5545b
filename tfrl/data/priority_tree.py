"""Drawing slots in proportion to their priorities, many at once."""

import math

import numpy as np

from tfrl.common.large_arrays import sparse_zeros

#: The children of each node. With NumPy, a few wide levels are several times quicker than a binary tree's twenty.
BRANCHES = 16
#: The top level, which is searched as a whole, has at most this many nodes.
MAX_ROOTS = 4096


class PriorityTree:
    """Sums and maxima are computed afresh from a node's children, so they depend on nothing but the priorities."""

    def __init__(self, size: int) -> None:
        depth = max(0, math.ceil(math.log(size / MAX_ROOTS, BRANCHES)))
        roots = math.ceil(size / BRANCHES**depth)
        #: The levels, from the priorities up.
        self._sums = [sparse_zeros(roots * BRANCHES**height, np.dtype("f8")) for height in range(depth, -1, -1)]
        self._maxima = [self._sums[0], *(sparse_zeros(len(level), level.dtype) for level in self._sums[1:])]

    @property
    def largest(self) -> float:
        return float(self._maxima[-1].max())

    def set(self, slots: np.ndarray, priorities: np.ndarray) -> None:
        self._sums[0][slots] = priorities
        nodes = slots
        for level in range(1, len(self._sums)):
            nodes = nodes // BRANCHES
            if len(nodes) > len(self._sums[level]):  # many are the same
                nodes = np.unique(nodes)
            self._sums[level][nodes] = _children(self._sums[level - 1], nodes).sum(0)
            self._maxima[level][nodes] = _children(self._maxima[level - 1], nodes).max(0)

    def draw(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Independent slots. None has a priority of 0."""
        cumulative = self._sums[-1].cumsum()
        shares = np.sort(rng.random(count))  # in order, they are found sooner
        nodes = np.searchsorted(cumulative, shares * cumulative[-1], "right")
        for level in reversed(self._sums[:-1]):
            cumulative = _children(level, nodes)
            for child in range(1, BRANCHES):  # five times quicker than `cumsum(0)`
                cumulative[child] += cumulative[child - 1]
            nodes = nodes * BRANCHES + (cumulative <= rng.random(count) * cumulative[-1]).sum(0)
        return rng.permutation(nodes)


def _children(level: np.ndarray, parents: np.ndarray) -> np.ndarray:
    """`[child, parent]`. NumPy reduces a first axis much faster than a short last one."""
    return np.ascontiguousarray(level.reshape(-1, BRANCHES).take(parents, 0).T)
