"""Exploration: action noise, uniform actions and parameter noise, each independent for every environment."""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator

import numpy as np

from tfrl.acting.actors import Actor, Runtime
from tfrl.acting.behaviours import RowGenerators, active_among
from tfrl.acting.noise import ActionNoise
from tfrl.acting.parameter_noise import ParameterNoise
from tfrl.common.errors import UsageError
from tfrl.common.plain_data import find_unsaved, load_plain_state, plain_state, warn_of_unsaved
from tfrl.common.stateful import Stateless
from tfrl.common.types import Arrays, NoiseSource, State
from tfrl.envs.group import Events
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
    """The `Behaviour` of an `Exploration`, with its state in each of some `rows`."""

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

    def begin_round(
        self, runtime: Runtime, weights: Arrays, generators: RowGenerators, steps: int, epsilon: float
    ) -> None:
        """Prepare for `steps` or more with these `weights`. `epsilon` is the chance of a uniform action."""
        self._prepare_noise(generators, steps, epsilon)
        if self._parameter_noise is None:
            self._actors = [runtime.actor(generators.rows, weights)]
            return
        if runtime is not self._runtime:
            self._actors = [runtime.new_actor(1) for _ in range(generators.rows)]
            self._runtime = runtime
        self._weights = weights
        for row in range(generators.rows):
            self._load_perturbed_weights(row, self._parameter_noise)

    def choose_noise(self, rows: slice, time: int, active: np.ndarray | None, observations: Arrays) -> None:
        index = time % len(self._block)
        if index == 0 and time > 0:
            self._draw_block(rows)
        self._noise[rows] = self._block[index, rows]
        if self._action_noises:
            for row in active_among(rows, active):
                self._added_noise[row] = self._action_noises[row](self._generators.of_row(row), self._head.width)

    def act(self, inputs: Arrays) -> Arrays:
        inputs = [*inputs, self._noise]
        if len(self._actors) == 1:
            return self._actors[0](inputs)
        by_row = [actor([array[row : row + 1] for array in inputs]) for row, actor in enumerate(self._actors)]
        return [np.concatenate(arrays) for arrays in zip(*by_row, strict=True)]

    def episodes_ended(self, rows: np.ndarray, first_env: int, events: Events) -> None:
        if self._action_noises:
            for row in rows:
                self._action_noises[row].reset()
        if self._parameter_noise is not None:
            for row in rows:
                self._perturbation_seeds[row] = _NO_SEED
                self._load_perturbed_weights(row, self._parameter_noise)

    def noise_for_one_step(self, observations: Arrays, rng: np.random.Generator, epsilon: float) -> np.ndarray:
        """The noise of a step outside training, for an actor whose weights are not perturbed."""
        rows = len(self._perturbation_seeds)
        self._prepare_noise(RowGenerators([rng], rows), 1, epsilon)
        self.choose_noise(slice(0, rows), 0, None, observations)
        if self._parameter_noise is not None:
            self._added_noise += self._parameter_noise.proposal_shift(observations, rng)
        return self._noise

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

    def _prepare_noise(self, generators: RowGenerators, steps: int, epsilon: float) -> None:
        self._generators = generators
        self._epsilon = epsilon
        self._block = np.empty((steps, generators.rows, self._head.noise_size), np.float32)
        self._draw_block(slice(0, generators.rows))
        self._noise = self._block[0].copy()
        self._added_noise, _, _ = self._head.exploration_columns(self._noise)

    def _draw_block(self, rows: slice) -> None:
        """Draw the noise that has no state, for the next steps of some rows."""
        width = self._head.width
        draw = self._generators.draw
        steps = len(self._block)
        self._block[:, rows] = draw(self._head.draw, steps, rows)
        added, replacement, is_replaced = self._head.exploration_columns(self._block[:, rows])
        if self._epsilon:
            uniform = draw(lambda rng, count: rng.random((count, width + 1)), steps, rows)
            uniform_action, chance = np.split(uniform, [width], -1)
            replacement[:] = 2 * uniform_action - 1
            is_replaced[:] = chance < self._epsilon
        if std := self.exploration.gaussian_std:
            added[:] = draw(lambda rng, count: rng.normal(0.0, std, (count, width)), steps, rows)

    def _load_perturbed_weights(self, row: int, parameter_noise: ParameterNoise) -> None:
        if self._perturbation_seeds[row] == _NO_SEED:
            self._perturbation_seeds[row] = int(self._generators.of_row(row).integers(2**62))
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
