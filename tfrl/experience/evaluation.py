"""Running whole episodes to measure a policy."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from tfrl.config.errors import NumericalError
from tfrl.envs.limits import time_limit
from tfrl.envs.rewards import as_float
from tfrl.envs.trials import step_limit
from tfrl.experience.actors import Actor
from tfrl.experience.agent import Agent
from tfrl.experience.episodes import Outcome, summarize
from tfrl.experience.stepping import Senses, each_action, success_of
from tfrl.messages import notice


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
        )

    def __repr__(self) -> str:
        success = "" if self.success_rate is None else f", success rate {self.success_rate:.2f}"
        unit = ("trial" if self.mean_episode_returns else "episode") + "s" * (len(self.returns) != 1)
        return f"Mean return {self.mean_return:.2f} ± {self.std_return:.2f} over {len(self.returns)} {unit}{success}"


def run_episodes(
    agent: Agent,
    actor: Actor,
    envs: Sequence[Any],
    seeds: Sequence[int],
    deterministic: bool,
    each_step: Callable[[], Any] = lambda: None,
) -> list[Outcome]:
    """One episode for each seed, shared among `envs`. Every episode counts, so short ones get no extra weight."""
    senses, limit = Senses(agent, len(envs)), step_limit(envs[0])
    memory = np.zeros((len(envs), agent.state_size), np.float32)
    noise = np.zeros((len(envs), agent.head.noise_size), np.float32)
    waiting = iter(enumerate(seeds))
    running: dict[int, list[Any]] = {}  # by row: the episode's number, return, length and noise stream
    outcomes: dict[int, Outcome] = {}
    cut = 0

    def start(row: int) -> None:
        running.pop(row, None)
        if (entry := next(waiting, None)) is not None:
            senses.reset(row, envs[row], entry[1])
            memory[row] = 0
            running[row] = [entry[0], 0.0, 0, None if deterministic else np.random.default_rng([entry[1], 1])]

    for row in range(len(envs)):
        start(row)
    while running:
        each_step()
        for part, array in zip(senses.parts, senses.arrays, strict=False):
            if part.is_float and not np.isfinite(array).all():
                step = running[int(np.argwhere(~np.isfinite(array))[0, 0])][2]
                raise NumericalError(
                    f"An evaluation environment gave NaN or infinity in its {part.name} at step {step}."
                )
        if not deterministic:
            for row, episode in running.items():
                noise[row] = agent.head.draw(episode[3], 1)
        outputs = actor([*senses.inputs(), *([memory] if agent.state_size else []), noise])
        if agent.state_size:
            memory = outputs[-1]
        actions = each_action(agent.actions, outputs)
        for row, episode in list(running.items()):
            observation, reward, terminated, truncated, info = envs[row].step(actions[row])
            episode[1] += as_float(reward)
            episode[2] += 1
            if not (terminated or truncated or episode[2] >= limit):
                senses.write(row, observation, envs[row], info)
                continue
            if not np.isfinite(episode[1]):
                raise NumericalError(
                    f"An evaluation environment gave a reward of NaN or infinity by step {episode[2]}."
                )
            cut += not (terminated or truncated)
            outcomes[episode[0]] = Outcome(
                episode[1], episode[2], success_of(info), tuple(info.get("episode_returns", ()))
            )
            start(row)
    if cut and not time_limit(envs[0]):
        notice(f"Evaluation stopped {cut} episodes at its limit of {limit:,} steps. Set max_episode_steps for another.")
    return [outcomes[number] for number in range(len(seeds))]
