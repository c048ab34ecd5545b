"""How actions are chosen while collecting: from the policy's distribution, or with exploration."""

import contextlib
import copy
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from tfrl.acting.actors import Actor, Arrays, Runtime
from tfrl.acting.noise import ActionNoise, OrnsteinUhlenbeckNoise
from tfrl.acting.parameter_noise import ParameterNoise
from tfrl.common.errors import UsageError
from tfrl.common.plain_data import load_plain_state, name_unsaved, plain_state, unsaved
from tfrl.config.code import find
from tfrl.models.heads import Head
from tfrl.models.unit_heads import UnitHead

Generators = list[np.random.Generator]
#: Maps a batch of observations, as the list of their parts, to the noise that the agent acts with.
NoiseSource = Callable[[Arrays], np.ndarray]


def policy_noise(head: Head, rng: np.random.Generator) -> NoiseSource:
    """Samples from the policy's own distribution."""
    return lambda observations: head.draw(rng, len(observations[0]))


class Sampling:
    """Samples the policy, with each environment's noise from its own stream."""

    def __init__(self, actor: Actor, head: Head, rngs: Generators, steps: int, deterministic: bool = False) -> None:
        self._actor, self._head, self._rngs = actor, head, rngs
        self._block, self._deterministic = max(steps, 32), deterministic

    def __call__(self, inputs: Arrays, time: int) -> Arrays:
        if time % self._block == 0:
            self._noise = np.stack([self._head.draw(rng, self._block) for rng in self._rngs], 1)
            self._noise *= not self._deterministic
        inputs.append(self._noise[time % self._block])
        return self._actor(inputs)

    def episode_began(self, row: int) -> None:
        pass


class Exploration:
    """Action noise, uniform actions and parameter noise, each independent for every environment."""

    def __init__(self, config: Any, head: UnitHead, rows: int, parameter_noise: ParameterNoise | None) -> None:
        self._head, self._parameter_noise = head, parameter_noise
        noise = _action_noise(config)
        #: Gaussian noise has no state, so a whole round of it is drawn at once.
        self._sigma = config.action_noise_scale if config.action_noise == "gaussian" else 0.0
        self._noises = [copy.deepcopy(noise) for _ in range(rows)] if noise else []
        #: The seed of each environment's perturbation of the weights, or -1 before its first.
        self._seeds = [-1] * rows
        self._actors: list[Actor] = []
        self._runtime: Runtime | None = None

    def begin(self, runtime: Runtime, rngs: Generators, steps: int, epsilon: float) -> None:
        """Prepare a round of `steps`, in which `epsilon` is the chance of a uniform action."""
        self._draw(rngs, steps, epsilon)
        if self._parameter_noise is None:
            self._actors = [runtime.actor(len(rngs))]
            return
        if runtime is not self._runtime:
            self._actors = [runtime.new_actor(1) for _ in rngs]
            self._runtime = runtime
        self._weights = runtime.values()
        for row in range(len(rngs)):
            self._perturb(row)

    def __call__(self, inputs: Arrays, time: int) -> Arrays:
        inputs.append(self._noise_at(time))
        if len(self._actors) == 1:
            return self._actors[0](inputs)
        each = [actor([array[row : row + 1] for array in inputs]) for row, actor in enumerate(self._actors)]
        return [np.concatenate(arrays) for arrays in zip(*each, strict=True)]

    def episode_began(self, row: int) -> None:
        if self._noises:
            self._noises[row].reset()
        if self._parameter_noise is not None:
            self._seeds[row] = -1
            self._perturb(row)

    def noise_for(self, observations: Arrays, rng: np.random.Generator, epsilon: float) -> np.ndarray:
        """The noise of one step outside training, for an actor whose weights are not perturbed."""
        self._draw([rng] * len(self._seeds), 1, epsilon)
        noise = self._noise_at(0)
        if self._parameter_noise is not None:
            self._added[0] += self._parameter_noise.proposal_shift(observations, rng)
        return noise

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """A round that is not finished leaves the noise as it was."""
        before = copy.deepcopy((self._noises, self._seeds)) if self._noises or self._parameter_noise else None
        try:
            yield
        except BaseException:
            if before is not None:
                self._noises, self._seeds = before
            raise

    def name_unsaved(self) -> None:
        if self._noises:
            name_unsaved("action_noise", unsaved(vars(self._noises[0])))

    def state(self, row: int) -> dict[str, Any]:
        return {"seed": self._seeds[row], "noise": plain_state(vars(self._noises[row])) if self._noises else {}}

    def load_state(self, row: int, state: dict[str, Any]) -> None:
        self._seeds[row] = state["seed"]
        if self._noises:
            load_plain_state(self._noises[row], state["noise"])

    def _draw(self, rngs: Generators, steps: int, epsilon: float) -> None:
        head, self._rngs = self._head, rngs
        self._noise = np.stack([head.draw(rng, steps) for rng in rngs], 1)
        self._added = self._noise[..., head.randomness : head.randomness + head.width]
        if epsilon:
            chances = np.stack([rng.random((steps, head.width + 1)) for rng in rngs], 1)
            self._noise[..., -head.width - 1 : -1] = 2 * chances[..., :-1] - 1
            self._noise[..., -1] = chances[..., -1] < epsilon
        if self._sigma:
            self._added[:] = np.stack([rng.normal(0.0, self._sigma, (steps, head.width)) for rng in rngs], 1)

    def _noise_at(self, time: int) -> np.ndarray:
        for row, noise in enumerate(self._noises):
            self._added[time, row] = noise(self._rngs[row], self._head.width)
        return self._noise[time]

    def _perturb(self, row: int) -> None:
        assert self._parameter_noise is not None
        if self._seeds[row] < 0:
            self._seeds[row] = int(self._rngs[row].integers(2**62))
        self._actors[row].load(self._parameter_noise.perturbed(self._weights, self._seeds[row]))


def _action_noise(config: Any) -> ActionNoise | None:
    """The noise that is drawn step by step, if any."""
    if config.action_noise in ("none", "gaussian", None):
        return None
    if config.action_noise == "ou":
        return OrnsteinUhlenbeckNoise(config.action_noise_scale)
    noise = find(config.action_noise, "action_noise")
    noise = noise() if isinstance(noise, type) else noise
    if not isinstance(noise, ActionNoise):
        raise UsageError(f"action_noise must be gaussian, ou, none or a tfrl.ActionNoise, not {noise!r}.")
    return noise
