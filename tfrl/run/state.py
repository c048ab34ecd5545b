"""Where a run is."""

import dataclasses
import math

from tfrl.common.types import State
from tfrl.config.base import Config


@dataclasses.dataclass
class RunState:
    """It is the same on all ranks. Only this package changes it."""

    #: Its `total_steps` changes with a new budget, and its `seed` with a restored checkpoint.
    config: Config
    #: Environment steps and updates so far, over all ranks.
    steps: int = 0
    iterations: int = 0
    #: The best value of `best_metric` so far, negated if the least is best.
    best_return: float = -math.inf
    #: The share of their initial values to which `lr_schedule` has brought the learning rates.
    rate_factor: float = 1.0
    #: Whether the policy came from `init_from` or `pretrain`, and so is worth following from the first step.
    starts_trained: bool = False

    @property
    def progress(self) -> float:
        """The share of `total_steps` that is spent."""
        return self.steps / self.config.total_steps

    @property
    def exploration_progress(self) -> float:
        """A policy that starts trained explores as it would at the end of a run."""
        return max(self.progress, 1.0) if self.starts_trained else self.progress

    def state(self) -> State:
        return {name: value for name, value in vars(self).items() if name != "config"}

    def load_state(self, state: State) -> None:
        for name in self.state():
            setattr(self, name, state.get(name, getattr(RunState, name)))
