"""How users reach a trainer's environments."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tfrl.common.errors import UsageError
from tfrl.common.messages import notice
from tfrl.common.plain_data import plain_state
from tfrl.envs.batch import EnvBatch
from tfrl.envs.kinds import Kind

#: Sets attributes of each environment, and returns the earlier values of those that existed.
AttributeSetter = Callable[[Sequence[Mapping[str, object]]], Mapping[int, Mapping[str, object]]]


class Environments:
    """`trainer.envs` or `trainer.eval_envs`, wherever they run. Under MPI they are this rank's.

        trainer.envs.set_attr("difficulty", 2)
        trainer.envs.call("load_level", "forest")

    A vector environment of your own is one object, so it gives one result, and gets a value as it is.
    """

    def __init__(self, batch: EnvBatch, set_attributes: AttributeSetter, is_checkpointed: bool) -> None:
        self._batch = batch
        self._set_attributes = set_attributes
        self._is_checkpointed = is_checkpointed

    @property
    def num_envs(self) -> int:
        """How many there are."""
        return len(self._batch.indices)

    def call(self, name: str, *args: object, **kwargs: object) -> tuple[Any, ...]:
        """Call a method of each environment or of its wrappers. No checkpoint holds what that changes."""
        return self._batch.call(name, args, kwargs)

    def get_attr(self, name: str) -> tuple[Any, ...]:
        """An attribute of each environment. As in Gymnasium, a method is called."""
        return self.call(name)

    def set_attr(self, name: str, value: object) -> None:
        """Set an attribute of every environment to `value` or, from a list or a tuple, each to its own."""
        is_new = name not in self._batch.attributes[0]
        is_plain = bool(plain_state({name: value}))
        if self._batch.task.kind is Kind.VECTOR:
            values = [value]
        elif not isinstance(value, list | tuple):
            values = [value] * self.num_envs
        elif len(value) == self.num_envs:
            values = list(value)
        else:
            raise UsageError(
                f"set_attr takes a list as a value for each of {self.num_envs} environments, and this one has "
                f"{len(value)}. To give them all the same list, pass [value] * envs.num_envs."
            )
        # Each gets its own copy of data, as it would in a worker.
        earlier = self._set_attributes([{name: copy.deepcopy(each) if is_plain else each} for each in values])
        if is_new and 0 in earlier and name not in earlier[0]:
            notice(
                f"set_attr: the environment had no attribute {name!r}. If that is a typing mistake, it has no effect."
            )
        if is_new and self._is_checkpointed and not is_plain:
            notice(
                f"Checkpoints leave out the environments' {name}, a {type(value).__name__}. Set it again on resuming."
            )
