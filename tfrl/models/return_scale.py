"""A scale for critics that follows the discounted returns which the environment pays (Lee et al., 2025)."""

import math

import numpy as np

from tfrl.common.variables import read, write
from tfrl.distributed.communicator import Communicator
from tfrl.models.popart import PopArt

#: On this scale no return so far is larger than this.
SUPPORT = 5.0


class ReturnScale(PopArt):
    """Its `mean` is 0, and its `std` the larger of the returns' standard deviation and a fifth of their largest size.

    Unlike PopArt's, its changes leave a critic's weights alone, so its values grow as the returns do.
    """

    def __init__(self) -> None:
        super().__init__(enabled=True, rate=0.0, clip=None)
        #: The count, sum and sum of squares of all returns so far, and the largest size.
        self.totals = self.add_weight((4,), "zeros", "float64", trainable=False, autocast=False)

    def observe(self, returns: np.ndarray, largest: float, ranks: Communicator) -> None:
        """Add all ranks' discounted `returns`, and make room for values as large as `largest`."""
        totals = read(self.totals)
        count, total, squares = totals[:3] + ranks.sum(np.array([len(returns), returns.sum(), returns @ returns]))
        largest = max(totals[3], float(ranks.max(largest)))
        write(self.totals, [count, total, squares, largest])
        variance = max(squares / count - (total / count) ** 2, 0.0)
        std = max(math.sqrt(variance), largest / SUPPORT) or 1.0
        write(self.moments, [count, 0.0, std])
        write(self.affine, [0.0, std])
