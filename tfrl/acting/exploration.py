"""Exploration: action noise, uniform actions and parameter noise, each independent for every environment."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from tfrl.acting.actors import Actor, Runtime
from tfrl.acting.behaviours import NoiseSource
from tfrl.acting.noise import ActionNoise
from tfrl.acting.parameter_noise import ParameterNoise
from tfrl.common.errors import UsageError
from tfrl.common.plain_data import find_unsaved, load_plain_state, plain_state, warn_of_unsaved
from tfrl.common.stateful import Stateless
from tfrl.common.types import Arrays, State
from tfrl.models.heads import Head
from tfrl.models.off_policy_heads import OffPolicyHead

#: Stands for the seed of a perturbation that has not been drawn yet.
_NO_SEED = -1


@dataclasses.dataclass(frozen=True)
class Exploration(Stateless):
    """How a policy explores. Return one from `Trainer.make_exploration`, and collect with `Trainer.explore`.

        tfrl.Exploration(epsilon=lambda progress: max(0.05, 1 - 10 * progress))

    tfrl keeps and checkpoints each environment's own noise. `predict` and `evaluate` explore in the same way
    with `deterministic=False`.
    """

    #: The chance of a uniform action, given the share of `total_steps` that is spent.
    epsilon: Callable[[float], float] = lambda progress: 0.0
    #: The steps at the start of training in which every action is uniform.
    uniform_steps: int = 0
    #: The standard deviation of Gaussian noise on actions that span -1 to 1.
    gaussian_std: float = 0.0
    #: Other noise on actions, in place of the Gaussian. Each environment gets a copy.
    action_noise: ActionNoise | None = None
    parameter_noise: ParameterNoise | None = None

    def check_suits(self, head: Head) -> None:
        """Refuse a head that has no proposal for exploration to change."""
        if not isinstance(head, OffPolicyHead):
            raise UsageError(
                f"make_exploration needs an off-policy head, not a {type(head).__name__}. "
                "Set Head to tfrl.BoxHead, tfrl.SquashedGaussianHead or tfrl.GreedyHead."
            )

    def forget_traces(self) -> None:
        """Trace the policy again at its next use."""
        if self.parameter_noise is not None:
            self.parameter_noise.forget_traces()

    def is_random(self, progress: float) -> bool:
        """Whether any of this changes actions at this point of the run."""
        has_noise = self.action_noise is not None or self.parameter_noise is not None
        return bool(has_noise or self.gaussian_std or self.epsilon(progress))


class Explorer:
    """The `Behaviour` of an `Exploration`, with its state in each of `rows` environments."""

    def __init__(self, exploration: Exploration, head: OffPolicyHead, rows: int) -> None:
        self.exploration = exploration
        self._head = head
        self._parameter_noise = exploration.parameter_noise
        noise = exploration.action_noise
        self._action_noises = [] if noise is None else [copy.deepcopy(noise) for _ in range(rows)]
        #: The seed of each environment's perturbation of the weights.
        self._perturbation_seeds = [_NO_SEED] * rows
        #: One for all rows or, with parameter noise, one for each.
        self._actors: list[Actor] = []
        self._runtime: Runtime | None = None

    def begin_round(self, runtime: Runtime, rngs: list[np.random.Generator], steps: int, epsilon: float) -> None:
        """Prepare for `steps` with the current weights. `epsilon` is the chance of a uniform action."""
        self._draw_noise(rngs, steps, epsilon)
        if self._parameter_noise is None:
            self._actors = [runtime.actor(len(rngs))]
            return
        if runtime is not self._runtime:
            self._actors = [runtime.new_actor(1) for _ in rngs]
            self._runtime = runtime
        self._weights = runtime.current_weights()
        for row in range(len(rngs)):
            self._load_perturbed_weights(row, self._parameter_noise)

    def act(self, inputs: Arrays, time: int) -> Arrays:
        inputs = [*inputs, self._noise_at(time)]
        if len(self._actors) == 1:
            return self._actors[0](inputs)
        by_row = [actor([array[row : row + 1] for array in inputs]) for row, actor in enumerate(self._actors)]
        return [np.concatenate(arrays) for arrays in zip(*by_row, strict=True)]

    def episode_began(self, row: int) -> None:
        if self._action_noises:
            self._action_noises[row].reset()
        if self._parameter_noise is not None:
            self._perturbation_seeds[row] = _NO_SEED
            self._load_perturbed_weights(row, self._parameter_noise)

    def noise_for_one_step(self, observations: Arrays, rng: np.random.Generator, epsilon: float) -> np.ndarray:
        """The noise of a step outside training, for an actor whose weights are not perturbed."""
        self._draw_noise([rng] * len(self._perturbation_seeds), 1, epsilon)
        noise = self._noise_at(0)
        if self._parameter_noise is not None:
            self._added_noise[0] += self._parameter_noise.proposal_shift(observations, rng)
        return noise

    @contextlib.contextmanager
    def undone_on_error(self) -> Iterator[None]:
        """A round that is not finished leaves the noise as it was."""
        action_noises = copy.deepcopy(self._action_noises) if self._action_noises else []
        perturbation_seeds = list(self._perturbation_seeds)
        try:
            yield
        except BaseException:
            self._action_noises = action_noises
            self._perturbation_seeds = perturbation_seeds
            raise

    def warn_of_unsaved(self) -> None:
        if self._action_noises:
            warn_of_unsaved("action_noise", find_unsaved(vars(self._action_noises[0])))

    def state(self) -> list[State]:
        return [
            {"seed": seed, "noise": plain_state(vars(self._action_noises[row])) if self._action_noises else {}}
            for row, seed in enumerate(self._perturbation_seeds)
        ]

    def load_state(self, states: list[State]) -> None:
        for row, state in enumerate(states):
            self._perturbation_seeds[row] = state["seed"]
            if self._action_noises:
                load_plain_state(vars(self._action_noises[row]), state["noise"])

    def _draw_noise(self, rngs: list[np.random.Generator], steps: int, epsilon: float) -> None:
        """Draw all noise that has no state, as `[time, row, column]`."""
        head = self._head
        self._rngs = rngs
        self._noise = np.stack([head.draw(rng, steps) for rng in rngs], 1)
        self._added_noise, replacement, is_replaced = head.exploration_columns(self._noise)
        if epsilon:
            uniform = np.stack([rng.random((steps, head.width + 1)) for rng in rngs], 1)
            uniform_action, chance = np.split(uniform, [head.width], -1)
            replacement[:] = 2 * uniform_action - 1
            is_replaced[:] = chance < epsilon
        if std := self.exploration.gaussian_std:
            self._added_noise[:] = np.stack([rng.normal(0.0, std, (steps, head.width)) for rng in rngs], 1)

    def _noise_at(self, time: int) -> np.ndarray:
        for row, action_noise in enumerate(self._action_noises):
            self._added_noise[time, row] = action_noise(self._rngs[row], self._head.width)
        return self._noise[time]

    def _load_perturbed_weights(self, row: int, parameter_noise: ParameterNoise) -> None:
        if self._perturbation_seeds[row] == _NO_SEED:
            self._perturbation_seeds[row] = int(self._rngs[row].integers(2**62))
        self._actors[row].load(parameter_noise.perturbed(self._weights, self._perturbation_seeds[row]))


def exploring_noise(
    exploration: Exploration, head: OffPolicyHead, rng: np.random.Generator, progress: Callable[[], float]
) -> NoiseSource:
    """Exploration outside training. Noise with a state, such as OU's, runs on while the batch size stays the same."""
    explorer_for_size: dict[int, Explorer] = {}

    def draw(observations: Arrays) -> np.ndarray:
        rows = len(observations[0])
        if rows not in explorer_for_size:
            explorer_for_size.clear()
            explorer_for_size[rows] = Explorer(exploration, head, rows)
        return explorer_for_size[rows].noise_for_one_step(observations, rng, exploration.epsilon(progress()))

    return draw
