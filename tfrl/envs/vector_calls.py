"""Calling a vector environment: checking what it returns, and writing its observations into arrays."""

from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from tfrl.common.errors import UsageError
from tfrl.common.types import Arrays, Info, Nested
from tfrl.envs.kinds import AUTORESET_MODES, autoreset_mode, is_made_of_copies
from tfrl.envs.local import reset_arguments
from tfrl.envs.observations import BadObservation, ObservationWriter
from tfrl.envs.task import Task

_STEP_RESULTS = ("observations", "rewards", "terminations", "truncations", "info")


class VectorCalls:
    def __init__(self, env: VectorEnv, task: Task, observations: Arrays) -> None:
        self.mode = autoreset_mode(env)
        self._env = env
        self._task = task
        self._observations = observations
        self._writer = ObservationWriter(task, observations)
        self._no_rows = np.zeros(env.num_envs, bool)
        self._has_checked_partial_reset = False

    def reset(self, seeds: list[int] | None, options: Info | None) -> None:
        """Reset every row. Most vector environments take one seed, so they get the first."""
        seed: Any = seeds if seeds is None or is_made_of_copies(self._env) else seeds[0]
        results = self._env.reset(**reset_arguments(seed, options))
        observations, info = _unpacked(results, "reset", ("observations", "info"))
        self._write(observations, info, self._no_rows, "reset")
        is_mask_from_method = self._task.has_masks and self._task.mask_path is None and "action_mask" not in info
        if self.mode is AutoresetMode.SAME_STEP and is_mask_from_method:
            raise UsageError(
                "In a vector environment that resets in the same step, action_masks() cannot give the mask of a "
                "final observation. Put the mask in info['action_mask'] or in the observation."
            )

    def reset_rows(self, mask: np.ndarray) -> None:
        options = _WatchedOptions(reset_mask=mask.copy())
        observations, info = self._env.reset(options=options)
        if not (self._has_checked_partial_reset or mask.all()):
            self._has_checked_partial_reset = True
            if not options.was_read and self._has_changed(observations, info, np.flatnonzero(~mask)):
                raise UsageError(
                    "The vector environment's reset ignored options['reset_mask'], and reset the other rows too. "
                    "Reset only the rows where that is true, and return the observations of all."
                )
        self._write(observations, info, self._no_rows, "reset", np.flatnonzero(mask))

    def step(self, actions: Nested, only_resets: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray, Info]:
        """Step every row. Returns the rewards, terminations, truncations and `info`."""
        observations, rewards, terminated, truncated, info = _unpacked(self._env.step(actions), "step", _STEP_RESULTS)
        rewards = self._column("rewards", rewards, float)
        terminated = self._column("terminations", terminated, bool)
        truncated = self._column("truncations", truncated, bool)
        done = terminated | truncated
        if not isinstance(info, dict):
            raise UsageError(f"A vector environment's info must be a dict of arrays, not a {type(info).__name__}.")
        if self.mode is not AutoresetMode.SAME_STEP and "final_obs" in info:
            raise UsageError(
                f"The vector environment declares {self.mode}, but it gives info['final_obs'], as one does that "
                "resets in the same step. Declare AutoresetMode.SAME_STEP."
            )
        if (done & only_resets).any():
            raise UsageError(
                "The vector environment declares AutoresetMode.NEXT_STEP, but a row ended again in the step that "
                f"should only have reset it. {AUTORESET_MODES}"
            )
        self._write(observations, info, self._no_rows if self.mode is AutoresetMode.SAME_STEP else done, "step")
        return rewards, terminated, truncated, info

    def write_final_observations(self, arrays: Arrays, rows: np.ndarray, has_reset: np.ndarray, info: Info) -> None:
        """Replace, in the `arrays` of some `rows`, the new episodes' observations by those of the ended ones."""
        if "final_obs" not in info:
            raise UsageError(
                "A vector environment that resets in the same step must give the last observations of the "
                "episodes that end as info['final_obs']. Add that."
            )
        try:
            finals = self._writer.read_rows(info["final_obs"], info.get("final_info", {}), rows[has_reset[rows]])
        except BadObservation as error:
            raise error.at("In info['final_obs'], the vector environment") from None
        for array, final in zip(arrays, finals, strict=True):
            array[has_reset[rows]] = final

    def _has_changed(self, observations: Nested, info: Info, rows: np.ndarray) -> bool:
        before = [array[rows] for array in self._observations]
        self._write(observations, info, ~self._no_rows, "reset", rows)
        has_changed = False
        for array, earlier in zip(self._observations, before, strict=True):
            has_changed |= not np.array_equal(array[rows], earlier)
            array[rows] = earlier
        return has_changed

    def _column(self, name: str, values: object, dtype: type) -> np.ndarray:
        size = self._env.num_envs
        array: np.ndarray = np.array(values, dtype)
        if array.size != size:
            raise UsageError(f"The vector environment's {name} have shape {array.shape}, and must have ({size},).")
        return array.reshape(size)

    def _write(
        self, observations: Nested, info: Info, is_final: np.ndarray, method: str, rows: np.ndarray | None = None
    ) -> None:
        try:
            self._writer.write_batch(observations, self._env, info, is_final, rows)
        except BadObservation as error:
            raise UsageError(
                f"The vector environment's {method} gave {error}. Return all rows, each in single_observation_space."
            ) from None


class _WatchedOptions(dict[str, np.ndarray]):
    """Notes whether it was read. Changed observations alone would not show a reset, since they can be noisy."""

    was_read = False

    def __getitem__(self, key: str) -> np.ndarray:
        self.was_read = True
        return super().__getitem__(key)

    def get(self, key: str, default: Any = None) -> Any:
        self.was_read = True
        return super().get(key, default)

    def pop(self, key: str, *default: Any) -> Any:
        self.was_read = True
        return super().pop(key, *default)


def _unpacked(results: object, method: str, names: tuple[str, ...]) -> tuple[Any, ...]:
    if not isinstance(results, tuple | list) or len(results) != len(names):
        raise UsageError(f"A vector environment's {method} must return ({', '.join(names)}).")
    return tuple(results)
