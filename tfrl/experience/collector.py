"""Stepping environments into rollouts, for every algorithm."""

import dataclasses
import math
import numbers
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tfrl.config.errors import NumericalError, UsageError
from tfrl.envs.make import OLD_GYM
from tfrl.envs.rewards import as_float
from tfrl.envs.trials import step_limit
from tfrl.experience.agent import Agent
from tfrl.experience.batches import Rollout
from tfrl.experience.episodes import LOG_LIMIT, EpisodeLog, Outcome
from tfrl.experience.stepping import Senses, each_action, success_of
from tfrl.messages import notice
from tfrl.streams import Stream, derived_seed


class Behaviour(Protocol):
    """How actions are chosen while collecting."""

    def __call__(self, inputs: list[np.ndarray], time: int) -> list[np.ndarray]:
        """Add noise to the inputs and run an actor."""

    def episode_began(self, row: int) -> None: ...


@dataclasses.dataclass
class Draft:
    """A rollout as it is collected. The collector changes only when a draft is committed."""

    logs: list[EpisodeLog]
    memory: np.ndarray
    rewards: list[list[float]]
    infos: list[list[dict[str, Any]]]
    #: When each environment's current episode began, or 0 if that was before this rollout.
    began: list[int]
    seen: list[list[np.ndarray]] = dataclasses.field(default_factory=list)
    chosen: list[list[np.ndarray]] = dataclasses.field(default_factory=list)
    #: Each episode's end: row, time, terminated, truncated, and the final observation's arrays.
    ends: list[tuple[int, int, bool, bool, list[np.ndarray]]] = dataclasses.field(default_factory=list)
    outcomes: list[Outcome] = dataclasses.field(default_factory=list)


class Collector:
    """Some environments, each seeded by its global index, with their episodes in progress."""

    def __init__(
        self, agent: Agent, envs: Sequence[Any], indices: range, seed: int, own_dtypes: bool, keep_infos: bool
    ) -> None:
        self.agent, self.envs, self.indices, self.seed = agent, envs, indices, seed
        self._own_dtypes, self._keep_infos = own_dtypes, keep_infos
        self._senses = Senses(agent, len(envs), own_dtypes)
        self._logs = [EpisodeLog(derived_seed(seed, Stream.ENVIRONMENT, index)) for index in indices]
        for row, (env, log) in enumerate(zip(envs, self._logs, strict=True)):
            self._senses.reset(row, env, log.seed)
        self._shown = [array.copy() for array in self._senses.arrays]
        self._memory = np.zeros((len(envs), agent.state_size), np.float32)
        #: Rows whose environment may have moved on from its log.
        self.astray: set[int] = set()

    def draft(self, behaviour: Behaviour, steps: int, whole_episodes: bool, check: Callable[[], None]) -> Draft:
        """Take `steps` in each environment and, for `whole_episodes`, go on until each episode ends."""
        self._catch_up(behaviour)
        rows = range(len(self.envs))
        self.astray = set(rows)
        draft = Draft(list(self._logs), self._memory, [[] for _ in rows], [[] for _ in rows], [0 for _ in rows])
        try:
            self._run(draft, behaviour, steps, steps + step_limit(self.envs[0]) if whole_episodes else steps, check)
        except Exception as error:
            self._check_finite(self._by_environment(draft.seen), draft)  # a NaN may be why it failed
            if isinstance(error, ValueError) and "(expected 5, got 4)" in str(error):
                raise UsageError(OLD_GYM) from None
            raise
        return draft

    def _run(self, draft: Draft, behaviour: Behaviour, steps: int, limit: int, check: Callable[[], None]) -> None:
        senses, plain, layout = self._senses, self._senses.plain, self.agent.actions
        remembers, keep_infos = bool(self.agent.state_size), self._keep_infos
        active = [(row, env, env.step, draft.rewards[row].append) for row, env in enumerate(self.envs)]
        for time in range(limit):
            check()
            inputs = senses.inputs()
            draft.seen.append([array.copy() for array in senses.arrays] if self._own_dtypes else inputs[:])
            if remembers:
                inputs.append(draft.memory)
            outputs = behaviour(inputs, time)
            if remembers:
                draft.memory = outputs.pop()
            draft.chosen.append(outputs)
            actions, finished = each_action(layout, outputs), []
            for row, env, step, keep_reward in active:
                observation, reward, terminated, truncated, info = step(actions[row])
                keep_reward(reward if type(reward) is float else as_float(reward))
                if plain is None:
                    senses.write(row, observation, env, info, terminated or truncated)
                else:
                    plain[row] = observation
                if keep_infos:
                    draft.infos[row].append(_numeric(info))
                if terminated or truncated:
                    draft.ends.append((row, time, bool(terminated), bool(truncated), senses.row(row)))
                    self._next_episode(draft, row, info)
                    behaviour.episode_began(row)
                    finished.append(row)
            if finished and time + 1 >= steps:
                done = set(finished)
                active = [entry for entry in active if entry[0] not in done]
                if not active:
                    return

    def _next_episode(self, draft: Draft, row: int, info: dict[str, Any]) -> None:
        log, rewards, env = draft.logs[row], draft.rewards[row][draft.began[row] :], self.envs[row]
        returns = tuple(info.get("episode_returns", ()))
        draft.outcomes.append(Outcome(log.total_with(rewards), log.length + len(rewards), success_of(info), returns))
        draft.logs[row] = EpisodeLog(generator=_bits(env).state)
        draft.began[row] = len(draft.rewards[row])
        draft.memory[row] = 0
        self._senses.reset(row, env)

    def commit(self, draft: Draft) -> Rollout:
        """Make the draft's steps the past, and return them."""
        shown = [array.copy() for array in self._senses.arrays]
        seen, chosen = self._by_environment([*draft.seen, shown]), self._by_environment(draft.chosen)
        lengths = np.array([len(rewards) for rewards in draft.rewards])
        times = np.arange(len(draft.seen))
        mask = times < lengths[:, None]
        rewards = np.zeros(mask.shape, np.float32)
        rewards[mask] = np.concatenate(draft.rewards)
        now, following = [array[:, :-1] for array in seen], [array[:, 1:].copy() for array in seen]
        terminated, truncated = np.zeros_like(mask), np.zeros_like(mask)
        if draft.ends:
            rows, ends, terminations, truncations, finals = zip(*draft.ends, strict=True)
            terminated[rows, ends], truncated[rows, ends] = terminations, truncations
            for array, final in zip(following, zip(*finals, strict=True), strict=True):
                array[rows, ends] = final
        if not all(np.isfinite(array).all() for array in (rewards, *seen, *following) if array.dtype.kind == "f"):
            self._check_finite(seen, draft)
        for part, array in zip(self.agent.observations.parts, seen, strict=False):
            if part.is_one_hot and not part.holds(array):
                raise UsageError(
                    f"The environment gave a value of {part.name} outside {part.space}. Widen observation_space."
                )

        # A step's place in its episode is its distance from the latest start.
        earlier = -np.array([[log.length] for log in self._logs])
        starts = np.concatenate([earlier, np.where((terminated | truncated)[:, :-1], times[1:], earlier)], 1)
        episode_steps = (times - np.maximum.accumulate(starts, 1)).astype(np.int32)

        agent, first_memory, sent = self.agent, self._memory, len(self.agent.actions.parts)
        for row, (log, began, length) in enumerate(zip(draft.logs, draft.began, lengths, strict=True)):
            log.extend([part[row, began:length] for part in chosen[:sent]], draft.rewards[row][began:])
            if not log.length:
                draft.memory[row] = 0  # it has been idle since its episode ended
        self._logs, self._shown, self._memory, self.astray = draft.logs, shown, draft.memory, set()
        return Rollout(
            observations=agent.observations.join(now),
            actions=agent.head.nest(chosen[sent:]),
            rewards=rewards,
            next_observations=agent.observations.join(following),
            terminated=terminated,
            truncated=truncated,
            mask=mask,
            episode_steps=episode_steps,
            state=first_memory if agent.state_size else None,
            action_masks=now[-1] if agent.masked else None,
            next_action_masks=following[-1] if agent.masked else None,
        )

    def state(self) -> list[dict[str, Any]]:
        """For each environment, all that restores its episode."""
        return [
            {"log": log.state(), "shown": [array[row, ...] for array in self._shown], "memory": self._memory[row]}
            for row, log in enumerate(self._logs)
        ]

    def load_state(self, row: int, state: dict[str, Any]) -> None:
        """Take on a stored episode. The environment catches up before the next rollout."""
        self._logs[row], self._memory[row] = EpisodeLog(**state["log"]), state["memory"]
        for array, shown in zip(self._shown, state["shown"], strict=True):
            array[row] = shown
        self.astray.add(row)

    def _catch_up(self, behaviour: Behaviour) -> None:
        lost = [row for row in sorted(self.astray) if not self._replay(row)]
        for row in lost:
            log = self._logs[row]
            history = int(abs(log.total_reward) * 1e6 + log.length + np.abs(self._shown[0][row]).sum() * 1e6)
            self._logs[row] = EpisodeLog(derived_seed(self.seed, Stream.ENVIRONMENT, self.indices[row], history))
            self._senses.reset(row, self.envs[row], self._logs[row].seed)
            self._memory[row] = 0
            behaviour.episode_began(row)
        if lost:
            self._shown = [array.copy() for array in self._senses.arrays]
            notice(
                f"{len(lost)} of the episodes in progress could not be restored by replaying their actions. "
                "They count as cut by a time limit, and new ones start, so the run goes on but not bit for bit."
            )

    def _replay(self, row: int) -> bool:
        """Repeat an episode's reset and actions, and say whether that led to the same place."""
        log, env = self._logs[row], self.envs[row]
        if log.length > LOG_LIMIT:
            return False
        if log.generator is not None:
            _bits(env).state = log.generator
        self._senses.reset(row, env, log.seed)
        total, astray = 0.0, False
        for action in each_action(self.agent.actions, log.joined_actions()) if log.length else ():
            try:
                observation, reward, terminated, truncated, info = env.step(action)
            except Exception:  # an environment that has gone another way may refuse the logged action
                return False
            if terminated or truncated:
                return False
            total += as_float(reward)
            self._senses.write(row, observation, env, info)
        for now, before in zip(self._senses.arrays, self._shown, strict=True):
            astray |= not np.array_equal(now[row], before[row])
        return not astray and math.isclose(total, log.total_reward, abs_tol=1e-9)

    @staticmethod
    def _by_environment(steps: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.array(arrays).swapaxes(0, 1) for arrays in zip(*steps, strict=True)]

    def _check_finite(self, seen: list[np.ndarray], draft: Draft) -> None:
        """Raise for the first NaN or infinity that an environment gave."""
        names = [part.name for part in self.agent.observations.parts]
        faults = [
            (int(time) - 1, int(row), name)
            for name, array in zip(names, seen, strict=False)
            for row, time, *_ in np.argwhere(~np.isfinite(array))
        ]
        faults += [
            (time, row, name)
            for row, time, _, _, final in draft.ends
            for name, array in zip(names, final, strict=False)
            if not np.isfinite(array).all()
        ]
        for row, rewards in enumerate(draft.rewards):
            faults += [
                (int(time), row, "reward") for time in np.flatnonzero(~np.isfinite(np.array(rewards, np.float32)))
            ]
        if faults:
            time, row, name = min(faults, key=lambda fault: fault[:2])
            earlier_ends = [end for end_row, end, *_ in draft.ends if end_row == row and end < time]
            step = time - earlier_ends[-1] if earlier_ends else self._logs[row].length + time + 1
            raise NumericalError(
                f"Environment {self.indices[row]} gave NaN or infinity in its {name} at step {step} of an "
                f"episode (step {time + 1} of this rollout). Nothing was learned from it."
            )


def _bits(env: Any) -> np.random.BitGenerator:
    """What is behind `np_random`, which in environments ported from gym is often a RandomState."""
    return getattr(env.np_random, "bit_generator", None) or env.np_random._bit_generator


def _numeric(info: dict[str, Any]) -> dict[str, Any]:
    return {
        key: value.copy() if isinstance(value, np.ndarray) else value
        for key, value in info.items()
        if isinstance(value, numbers.Real | np.bool_) or (isinstance(value, np.ndarray) and value.dtype.kind in "biuf")
    }
