"""Reading action masks."""

from typing import Any

import numpy as np

from tfrl.config.errors import UsageError
from tfrl.envs.spaces import Layout


class MaskReader:
    """Turns the masks of one action space into flat boolean vectors, and checks them."""

    def __init__(self, actions: Layout) -> None:
        self.size = actions.mask_size
        if not self.size:
            raise UsageError(f"action_masks needs discrete actions, and these are {actions.space}. Turn it off.")
        self._actions = actions
        counts = np.concatenate([part.counts for part in actions.parts if part.is_discrete])
        self._offsets = np.cumsum(counts) - counts

    def read(self, env: Any, info: dict[str, Any], final: bool = False) -> np.ndarray:
        """The environment's mask now. After a `final` step nothing need be legal, and then all is."""
        if "action_mask" in info:
            mask = self.flat(info["action_mask"])
        elif env.has_wrapper_attr("action_masks"):
            mask = self.flat(env.get_wrapper_attr("action_masks")())
        elif final:
            return np.ones(self.size, bool)
        else:
            raise UsageError(
                "action_masks is on, but the environment gave no mask. Put one in info['action_mask'] "
                "at each reset and step, or add an action_masks() method."
            )
        if final and not self._has_choices(mask):
            return np.ones(self.size, bool)
        return self.checked(mask)

    def flat(self, mask: Any, batch: tuple[int, ...] = ()) -> np.ndarray:
        """A mask that is flat already, or nested as the space is, as `[*batch, size]`."""
        if isinstance(mask, dict):
            mask = [part.pick(mask) for part in self._actions.parts if part.is_discrete]
        if not batch:
            mask = np.concatenate([np.ravel(piece) for piece in _pieces(mask)])
        elif isinstance(mask, tuple | list) and np.ndim(mask[0]) > 1:
            mask = np.concatenate(mask, -1)
        mask = np.asarray(mask)
        if mask.shape != (*batch, self.size):
            raise UsageError(
                f"The action mask has shape {mask.shape}, and {self._actions.space} needs {(*batch, self.size)}: "
                "one entry for each value of each discrete choice."
            )
        return mask.astype(bool)

    def checked(self, mask: np.ndarray) -> np.ndarray:
        if not self._has_choices(mask):
            raise UsageError("The action mask leaves no legal action. Allow at least one, or end the episode.")
        return mask

    def _has_choices(self, mask: np.ndarray) -> bool:
        return bool(np.logical_or.reduceat(mask, self._offsets, -1).all())


def _pieces(mask: Any) -> list[Any]:
    if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
        return [piece for inner in mask if inner is not None for piece in _pieces(inner)]
    return [mask]
