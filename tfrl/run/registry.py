"""The one way in which state is saved. Each part is registered with a scope, and becomes a section of a checkpoint."""

from collections.abc import Iterable
from typing import NamedTuple, Protocol, runtime_checkable

from tfrl.common.errors import UsageError
from tfrl.common.stateful import Scope, Stateful
from tfrl.common.types import State
from tfrl.distributed.communicator import Communicator

#: The states of some parts, by their names.
Sections = dict[str, State]
#: The members of a checkpoint that are no parts.
_RESERVED_NAMES = ("format", "manifest")


class StateMismatch(Exception):
    """A stored state is from other networks. The message says what differs."""


@runtime_checkable
class ChecksState(Protocol):
    """A part that can tell whether a state fits before any part has loaded its own."""

    def check_state(self, state: State, /) -> None:
        """Raise `StateMismatch` unless `load_state` would succeed."""


@runtime_checkable
class SplitsByRank(Protocol):
    """A per-environment part whose entries do not simply follow their environments."""

    def split_by_rank(self, entries: list[State], /) -> list[list[State]]:
        """For each rank, what it is to load from all ranks' stored entries."""


class _Entry(NamedTuple):
    part: Stateful
    scope: Scope
    for_inference: bool


class StateRegistry:
    def __init__(self, communicator: Communicator, num_envs: int, rows_per_env: int = 1) -> None:
        self._communicator = communicator
        self._num_envs = num_envs
        self._rows_per_env = rows_per_env
        self._entries: dict[str, _Entry] = {}

    def add(self, name: str, part: Stateful, scope: Scope, for_inference: bool = False) -> None:
        """Register a part. One that is needed `for_inference` is also in `best.npz`, and must be shared."""
        if name in self._entries or name in _RESERVED_NAMES or not name.isidentifier():
            raise UsageError(f"State cannot be registered as {name!r}. Give it a name of its own, in one word.")
        if for_inference and scope is not Scope.SHARED:
            raise UsageError(f"{name} is needed for inference, so its scope must be tfrl.Scope.SHARED.")
        self._entries[name] = _Entry(part, scope, for_inference)

    def holds(self, value: object) -> bool:
        return any(entry.part is value for entry in self._entries.values())

    def names(self, inference_only: bool) -> list[str]:
        return [name for name, entry in self._entries.items() if entry.for_inference or not inference_only]

    def capture_for_inference(self) -> Sections:
        """The parts that inference needs. No other rank takes part in this."""
        return {name: self._entries[name].part.state() for name in self.names(inference_only=True)}

    def capture(self) -> Sections:
        """Every rank calls this. Rank 0 gets the state of them all, and the others get nothing."""
        sections = {name: entry.part.state() for name, entry in self._entries.items()}
        divided = [name for name, entry in self._entries.items() if entry.scope is not Scope.SHARED]
        by_rank = self._communicator.gather({name: sections[name] for name in divided})
        if self._communicator.rank > 0:
            return {}
        for name in divided:
            states = [theirs[name] for theirs in by_rank]
            if self._entries[name].scope is Scope.PER_ENVIRONMENT:
                states = [entry for entries in states for entry in entries]
            sections[name] = states
        return sections

    def split_by_rank(self, sections: Sections, names: Iterable[str]) -> list[Sections]:
        """For each rank, what it is to load from the sections with these `names`."""
        by_name = {name: self._shares(self._entries[name], sections[name]) for name in names}
        return [{name: shares[rank] for name, shares in by_name.items()} for rank in range(self._communicator.size)]

    def load(self, sections: Sections) -> None:
        """Load this rank's share. Nothing is loaded unless every part that can check its state accepts it."""
        for name, state in sections.items():
            if isinstance(part := self._entries[name].part, ChecksState):
                part.check_state(state)
        for name, state in sections.items():
            self._entries[name].part.load_state(state)

    def _shares(self, entry: _Entry, section: State) -> list[State]:
        ranks = range(self._communicator.size)
        if entry.scope is Scope.SHARED:
            return [section for _ in ranks]
        if entry.scope is Scope.PER_RANK:
            return [section[rank % len(section)] for rank in ranks]
        if isinstance(entry.part, SplitsByRank):
            return entry.part.split_by_rank(section)
        # Environments that the stored run did not have get no entry.
        indices = [self._communicator.share(self._num_envs, rank) for rank in ranks]
        return [section[own.start * self._rows_per_env : own.stop * self._rows_per_env] for own in indices]
