"""How a part tells checkpoints about its state."""

import enum
import inspect
from typing import Protocol, TypeGuard

from tfrl.common.types import State


class Stateful(Protocol):
    """An object that checkpoints can hold. Any attribute of a trainer with these two methods is saved."""

    def state(self) -> State:
        """Everything that changes in training: numbers, text and NumPy arrays, in lists and dicts."""

    def load_state(self, state: State, /) -> None:
        """Continue from what `state` returned."""


class Scope(enum.Enum):
    """How a part's state is divided among MPI ranks. See `Trainer.register_state`."""

    #: The same on every rank. Rank 0's state is saved, and every rank loads it.
    SHARED = enum.auto()
    #: Each rank has its own. If a run resumes with more ranks, the new ones load those of the first.
    PER_RANK = enum.auto()
    #: A list with an entry for each of this rank's environments, or each of their agents. It follows them to any rank.
    PER_ENVIRONMENT = enum.auto()


class Stateless:
    """Marks a part that holds nothing that a checkpoint needs, so that tfrl does not warn of leaving it out."""


def is_stateful(value: object) -> TypeGuard[Stateful]:
    has_methods = all(callable(getattr(value, name, None)) for name in ("state", "load_state"))
    return has_methods and not inspect.isclass(value)
