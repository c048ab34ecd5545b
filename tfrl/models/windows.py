"""Replayed stretches of episodes, from which a network with memory can recall each step's past."""

from collections.abc import Callable
from typing import NamedTuple

from tfrl.common.types import Array, Nested


class Windows(NamedTuple):
    """What stands for a batch of observations where networks have memory. Pass it to a network as you would those.

    The network's outputs have a row for each entry of `positions`, window after window.
    """

    #: Consecutive steps of one episode as `[window, time, ...]`, and then padding.
    observations: Nested
    actions: Array
    #: The times that this batch stands for, `[window, n]`.
    positions: Array
    #: The memories before the burn-in, as the agent had them, `[window, n]`.
    state: Array
    #: The steps before those, which only refresh the memory, and how many of them are not padding.
    burn_in_observations: Nested = None
    burn_in_actions: "Array | None" = None
    burn_in_lengths: "Array | None" = None

    def map_observations(self, function: Callable[[Nested], Nested]) -> "Windows":
        """The windows with `function` applied to their observations, and to those of any burn-in."""
        burn_in = None if self.burn_in_observations is None else function(self.burn_in_observations)
        return self._replace(observations=function(self.observations), burn_in_observations=burn_in)
