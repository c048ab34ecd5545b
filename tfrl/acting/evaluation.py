"""Running whole episodes to measure a policy."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.acting.actors import Actor
from tfrl.acting.agent import Agent
from tfrl.acting.behaviours import NoiseSource
from tfrl.acting.episodes import Outcome, outcome_of, summarize
from tfrl.common.errors import NumericalError
from tfrl.common.messages import notice
from tfrl.envs.observations import BadObservation, ObservationBuffer, check_choices, each_action
from tfrl.envs.rewards import as_float
from tfrl.envs.scores import Scorekeeper
from tfrl.envs.trials import is_trial_space, step_limit


@dataclasses.dataclass(frozen=True, repr=False)
class Evaluation:
    """The results of some episodes, or of some trials."""

    mean_return: float
    std_return: float
    returns: list[float]
    lengths: list[int]
    #: `None` where the environment reports no success.
    success_rate: float | None
    #: For trials, the mean return of the first episode, of the second, and so on.
    mean_episode_returns: list[float] | None
    #: How many of the episodes had not ended when evaluation stopped waiting for them.
    cut_episodes: int = 0

    @classmethod
    def of(cls, outcomes: list[Outcome]) -> "Evaluation":
        figures = {name: float(value) for name, value in summarize(outcomes).items()}
        by_episode = [value for name, value in figures.items() if name.startswith("mean_return_")]
        returns, lengths = [outcome.total_reward for outcome in outcomes], [outcome.length for outcome in outcomes]
        return cls(
            figures["mean_return"],
            figures["std_return"],
            returns,
            lengths,
            figures.get("success_rate"),
            by_episode or None,
            sum(outcome.cut for outcome in outcomes),
        )

    def __repr__(self) -> str:
        success = "" if self.success_rate is None else f", success rate {self.success_rate:.2f}"
        cut = f", {self.cut_episodes} cut short" if self.cut_episodes else ""
        unit = ("trial" if self.mean_episode_returns else "episode") + "s" * (len(self.returns) != 1)
        return (
            f"Mean return {self.mean_return:.2f} ± {self.std_return:.2f} over {len(self.returns)} {unit}{success}{cut}"
        )


@dataclasses.dataclass
class _Episode:
    """An evaluation episode in progress."""

    number: int
    #: Maps the agent's inputs for one row to its noise. `None` stands for no noise.
    noise: NoiseSource | None
    total_reward: float = 0.0
    length: int = 0


def run_episodes(
    agent: Agent,
    actor: Actor,
    envs: Sequence[Any],
    seeds: Sequence[int],
    make_noise: Callable[[np.random.Generator], NoiseSource] | None,
    each_step: Callable[[], Any] = lambda: None,
) -> list[Outcome]:
    """One episode for each seed, shared among `envs`. Every episode counts, so short ones get no extra weight."""
    buffer = ObservationBuffer(agent, len(envs))
    scorekeepers = [Scorekeeper(env) for env in envs]
    limit = step_limit(envs[0])
    is_trial = is_trial_space(agent.observations.space)
    dtypes = agent.input_dtypes
    memory = np.zeros((len(envs), agent.state_size), np.float32)
    noise = np.zeros((len(envs), agent.head.noise_size), np.float32)
    waiting = iter(enumerate(seeds))
    running: dict[int, _Episode] = {}
    outcomes: dict[int, Outcome] = {}

    def start(row: int) -> None:
        running.pop(row, None)
        if (entry := next(waiting, None)) is not None:
            number, seed = entry
            buffer.reset(row, envs[row], seed)
            memory[row] = 0
            running[row] = _Episode(number, make_noise(np.random.default_rng([seed, 1])) if make_noise else None)

    def end(row: int, info: dict[str, Any], cut: bool) -> None:
        """Record the episode and start the next, unless only a life was lost."""
        episode, scorekeeper = running[row], scorekeepers[row]
        if not np.isfinite(episode.total_reward):
            raise NumericalError(
                f"An evaluation environment gave a reward of NaN or infinity by step {episode.length}."
            )
        outcome = outcome_of(scorekeeper, info, episode.total_reward, episode.length, is_trial, cut)
        if episode.length < limit and scorekeeper.game_may_continue(info):
            buffer.reset(row, envs[row])
            memory[row] = 0
            if scorekeeper.game_continues():
                return
        outcomes[episode.number] = outcome
        start(row)

    for row in range(len(envs)):
        start(row)
    while running:
        each_step()
        inputs = list(map(np.ndarray.astype, buffer.arrays, dtypes))
        check_choices(buffer.parts, inputs)
        for part, array in zip(buffer.parts, inputs, strict=False):
            if part.is_float and not np.isfinite(array).all():
                step = running[int(np.argwhere(~np.isfinite(array))[0, 0])].length
                raise NumericalError(
                    f"An evaluation environment gave NaN or infinity in its {part.name} at step {step}."
                )
        for row, episode in running.items():
            if episode.noise is not None:
                noise[row] = episode.noise([array[row, None] for array in inputs])
        outputs = actor([*inputs, *([memory] if agent.state_size else []), noise])
        if agent.state_size:
            memory = outputs[-1]
        actions = each_action(agent.actions, outputs)
        for row, episode in list(running.items()):
            observation, reward, terminated, truncated, info = envs[row].step(actions[row])
            episode.total_reward += as_float(reward)
            episode.length += 1
            if terminated or truncated or episode.length >= limit:
                end(row, info, cut=not (terminated or truncated))
                continue
            try:
                buffer.write(row, observation, envs[row], info)
            except BadObservation as error:
                raise error.at(f"At step {episode.length} of an episode, an evaluation environment") from None
    if cut := sum(outcome.cut for outcome in outcomes.values()):
        notice(f"Evaluation stopped {cut} episodes at its limit of {limit:,} steps. Set max_episode_steps for another.")
    return [outcomes[number] for number in range(len(seeds))]
