"""Reading action masks."""

import functools
import itertools
import math
import operator

import gymnasium
import numpy as np
from gymnasium.vector import VectorEnv

from tfrl.common.errors import UsageError
from tfrl.common.types import Info, Nested
from tfrl.envs.kinds import get_attribute, has_attribute, is_made_of_copies
from tfrl.envs.spaces import Layout, Path

_NO_MASK = (
    "action_masks is on, but the environment gave no mask. Put one in info['action_mask'] or "
    "observation['action_mask'] at each reset and step, or add an action_masks() method."
)


class MaskReader:
    """Turns the masks of one action space into flat boolean vectors, and checks them.

    `path` leads to the mask within an observation, if it is there.
    """

    def __init__(self, actions: Layout, path: Path | None = None) -> None:
        self._path = path
        self.size = actions.mask_size
        if not self.size:
            raise UsageError(f"action_masks needs discrete actions, and these are {actions.space}. Turn it off.")
        self._actions = actions
        counts = np.concatenate([part.counts for part in actions.parts if part.is_discrete])
        #: Where each discrete choice starts and ends in a flat mask.
        self._offsets = np.cumsum(counts) - counts
        self._ends = set(np.cumsum(counts).tolist())

    def read(self, env: gymnasium.Env | None, observation: Nested, info: Info, final: bool) -> np.ndarray:
        """The environment's mask now. After a `final` step it may be missing or empty, and then everything is legal."""
        if self._path is not None:
            mask = self.flatten(self.in_observation(observation))
        elif "action_mask" in info:
            mask = self.flatten(info["action_mask"])
        elif env is not None and env.has_wrapper_attr("action_masks"):
            mask = self.flatten(env.get_wrapper_attr("action_masks")())
        elif final:
            return np.ones(self.size, bool)
        else:
            raise UsageError(_NO_MASK)
        if final and not self._has_choices(mask):
            return np.ones(self.size, bool)
        return self.checked(mask)

    def read_batch(
        self, env: VectorEnv | None, observations: Nested, info: Info, is_final: np.ndarray, rows: slice | np.ndarray
    ) -> np.ndarray:
        """As `read`, for some `rows` of a vector environment."""
        is_present = np.ones(len(is_final), bool)
        if self._path is not None:
            batch = self.in_observation(observations)
        elif "action_mask" in info:
            batch = info["action_mask"]
            is_present = info.get("_action_mask", is_present)
        elif env is not None and has_attribute(env, "action_masks"):
            batch = get_attribute(env, "action_masks")()
        elif env is not None and is_made_of_copies(env) and all(_call(env, "has_wrapper_attr", "action_masks")):
            batch = _call(env, "action_masks")
        else:
            batch = None
            is_present[:] = False

        selected = np.arange(len(is_final))[rows]
        if not (is_present | is_final)[selected].all():
            raise UsageError(_NO_MASK)
        masks = np.ones((len(is_final), self.size), bool)
        given = selected[is_present[selected]]
        if _is_by_row(batch):
            for row in given:
                masks[row] = self.flatten(batch[row])
        elif len(given):
            masks[given] = self.flatten(batch, is_final.shape)[given]
        masks[is_final & ~self._has_choices(masks)] = True
        return self.checked(masks[selected])

    def in_observation(self, observation: Nested) -> Nested:
        """The mask within an observation or a nested batch, or the masks within a list of observations."""
        assert self._path is not None
        if _is_by_row(observation):
            return [None if each is None else self.in_observation(each) for each in observation]
        try:
            return functools.reduce(operator.getitem, self._path, observation)
        except (KeyError, IndexError, TypeError):
            raise UsageError("The observation has no action_mask, though its space does.") from None

    def flatten(self, mask: Nested, batch: tuple[int, ...] = ()) -> np.ndarray:
        """A mask that is flat or nested as the space is, or a batch or a list of such, as `[*batch, size]`."""
        is_list_of_masks = batch and isinstance(mask, list) and len(mask) == batch[0] and not np.isscalar(mask[0])
        if is_list_of_masks:
            return np.array([self.flatten(row) for row in mask])
        pieces = [np.asarray(piece) for piece in self._pieces(mask)]
        if not self._fits(pieces, batch):
            shape = [piece.shape for piece in pieces] if batch else tuple(piece.size for piece in pieces)
            raise UsageError(
                f"The action mask has shape {shape}, and {self._actions.space} needs {(*batch, self.size)}: "
                "one entry for each value of each discrete choice."
            )
        joined = np.concatenate([piece.reshape(*batch, -1) for piece in pieces], -1)
        if joined.dtype != bool and np.any((joined != 0) & (joined != 1)):
            raise UsageError("The action mask must hold 1 or True for a legal action, and 0 or False for any other.")
        return joined.astype(bool)

    @property
    def membership(self) -> np.ndarray:
        """`[entry, choice]`: 1 where an entry of a flat mask belongs to a discrete choice."""
        choices = np.searchsorted(self._offsets, np.arange(self.size), "right") - 1
        return np.eye(len(self._offsets), dtype=np.float32)[choices]

    def checked(self, mask: np.ndarray) -> np.ndarray:
        if not self._has_choices(mask).all():
            raise UsageError("The action mask leaves no legal action. Allow at least one, or end the episode.")
        return mask

    def _fits(self, pieces: list[np.ndarray], batch: tuple[int, ...]) -> bool:
        """Whether the pieces have the batch's shape, each cover whole choices, and together cover all."""
        if any(piece.shape[: len(batch)] != batch for piece in pieces):
            return False
        ends = list(itertools.accumulate(math.prod(piece.shape[len(batch) :]) for piece in pieces))
        return ends[-1:] == [self.size] and set(ends) <= self._ends

    def _has_choices(self, mask: np.ndarray) -> np.ndarray:
        """Whether a mask, or each of a batch, leaves a legal value for every choice."""
        return np.asarray(np.logical_or.reduceat(mask, self._offsets, -1).all(-1))

    def _pieces(self, mask: Nested) -> list[Nested]:
        if isinstance(mask, dict):
            try:
                mask = tuple(part.pick(mask) for part in self._actions.parts if part.is_discrete)
            except (KeyError, IndexError, TypeError):
                raise UsageError(f"The action mask is not nested as {self._actions.space} is.") from None
        if isinstance(mask, tuple | list) and not all(map(np.isscalar, mask)):
            return [piece for inner in mask if inner is not None for piece in self._pieces(inner)]
        return [mask]


def _call(env: VectorEnv, name: str, *arguments: object) -> list[Nested]:
    return list(get_attribute(env, "call")(name, *arguments))


def _is_by_row(batch: Nested) -> bool:
    """Whether a batch is a list, or an array of objects, with an item for each row."""
    return isinstance(batch, list) or (isinstance(batch, np.ndarray) and batch.dtype.kind == "O")
