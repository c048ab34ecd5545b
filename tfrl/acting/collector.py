"""Stepping environments into rollouts, for every algorithm."""

import dataclasses
from collections.abc import Callable, Sequence
from typing import Any, Protocol

import numpy as np

from tfrl.acting.agent import Agent
from tfrl.acting.episodes import LOG_LIMIT, EpisodeLog, LoggedSteps, Outcome, checksums, outcome_of
from tfrl.common.errors import NumericalError, UsageError
from tfrl.common.messages import notice
from tfrl.common.streams import Stream, derived_seed, separate_global_generators
from tfrl.data.batches import Rollout
from tfrl.envs.make import OLD_GYM
from tfrl.envs.observations import BadObservation, ObservationBuffer, check_choices, each_action
from tfrl.envs.rewards import as_float
from tfrl.envs.scores import Scorekeeper, numeric
from tfrl.envs.spaces import fits_float32
from tfrl.envs.trials import is_trial_space, step_limit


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
    #: Every key that an `info` has had, numeric or not.
    info_keys: set[object] = dataclasses.field(default_factory=set)
    #: Once all steps are taken: `seen` as `[environment, time, ...]`, with the present observation at the end.
    observations: list[np.ndarray] = dataclasses.field(default_factory=list)


class Collector:
    """Some environments, each seeded by its global index, with their episodes in progress."""

    def __init__(
        self, agent: Agent, envs: Sequence[Any], indices: range, seed: int, keep_infos: bool, restores: bool
    ) -> None:
        self.agent, self.envs, self.indices, self.seed = agent, envs, indices, seed
        self._keep_infos, self._restores = keep_infos, restores
        self._is_trial = is_trial_space(agent.observations.space)
        self._scorekeepers = [Scorekeeper(env) for env in envs]
        self._buffer = ObservationBuffer(agent, len(envs))
        self._logs = [EpisodeLog(derived_seed(seed, Stream.ENVIRONMENT, index)) for index in indices]
        for row, (env, log) in enumerate(zip(envs, self._logs, strict=True)):
            self._buffer.reset(row, env, log.seed)
        self._shown = self._buffer.copy()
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
        draft.observations = self._by_environment([*draft.seen, self._buffer.arrays])
        finals = [np.array(arrays) for arrays in zip(*(end[-1] for end in draft.ends), strict=True)]
        rewards = np.concatenate(draft.rewards)
        if not all(_is_finite(array) for array in (rewards, *draft.observations, *finals)):
            self._check_finite(draft.observations, draft)
        for arrays in (draft.observations, finals):
            check_choices(self.agent.observations.parts, arrays)
        return draft

    def _run(self, draft: Draft, behaviour: Behaviour, steps: int, limit: int, check: Callable[[], None]) -> None:
        buffer, write_plain, layout = self._buffer, self._buffer.write_plain, self.agent.actions
        remembers, keep_infos = bool(self.agent.state_size), self._keep_infos
        dtypes = self.agent.input_dtypes
        casts = dtypes != [array.dtype for array in buffer.arrays]
        active = [(row, env, env.step, draft.rewards[row].append) for row, env in enumerate(self.envs)]
        for time in range(limit):
            check()
            observations = buffer.copy()
            draft.seen.append(observations)
            inputs = list(map(np.ndarray.astype, observations, dtypes)) if casts else observations[:]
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
                try:
                    if write_plain is None:
                        buffer.write(row, observation, env, info, terminated or truncated)
                    else:
                        write_plain(row, observation)
                except BadObservation as error:
                    raise error.at(f"At {self._place(draft, row, time)}, environment {self.indices[row]}") from None
                if keep_infos:
                    draft.infos[row].append(_numeric(info))
                    draft.info_keys.update(info or ())
                if terminated or truncated:
                    draft.ends.append((row, time, bool(terminated), bool(truncated), buffer.row(row)))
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
        scorekeeper = self._scorekeepers[row]
        outcome = outcome_of(scorekeeper, info, log.total_with(rewards), log.length + len(rewards), self._is_trial)
        draft.logs[row] = EpisodeLog(generator=_bits(env).state)
        draft.began[row] = len(draft.rewards[row])
        draft.memory[row] = 0
        self._buffer.reset(row, env)
        if not scorekeeper.game_continues():
            draft.outcomes.append(outcome)

    def commit(self, draft: Draft) -> Rollout:
        """Make the draft's steps the past, and return them."""
        seen, chosen = draft.observations, self._by_environment(draft.chosen)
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

        # A step's place in its episode is its distance from the latest start.
        earlier = -np.array([[log.length] for log in self._logs])
        starts = np.concatenate([earlier, np.where((terminated | truncated)[:, :-1], times[1:], earlier)], 1)
        episode_steps = (times - np.maximum.accumulate(starts, 1)).astype(np.int32)

        agent, first_memory, sent = self.agent, self._memory, len(self.agent.actions.parts)
        for row, (log, began, length) in enumerate(zip(draft.logs, draft.began, lengths, strict=True)):
            steps = (row, slice(began, length))
            log.extend([x[steps] for x in seen], [x[steps] for x in chosen[:sent]], draft.rewards[row][began:])
            if not log.length:
                draft.memory[row] = 0  # it has been idle since its episode ended
        self._logs, self._shown, self._memory, self.astray = draft.logs, self._buffer.copy(), draft.memory, set()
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
        self._logs[row], self._memory[row] = EpisodeLog.from_state(state["log"]), state["memory"]
        for array, shown in zip(self._shown, state["shown"], strict=True):
            array[row] = shown
        self.astray.add(row)

    def _catch_up(self, behaviour: Behaviour) -> None:
        if not self.astray:
            return
        with separate_global_generators():  # these steps have had their draws already
            lost = [row for row in sorted(self.astray) if not (self._restores and self._replay(row))]
        for row in lost:
            log = self._logs[row]
            history = log.length + _checksum(self._shown, row)
            self._logs[row] = EpisodeLog(derived_seed(self.seed, Stream.ENVIRONMENT, self.indices[row], history))
            self._buffer.reset(row, self.envs[row], self._logs[row].seed)
            self._memory[row] = 0
            behaviour.episode_began(row)
        self._shown = self._buffer.copy()
        if lost and self._restores:
            notice(
                f"{len(lost)} of the episodes in progress could not be restored by replaying their actions. "
                "They count as cut by a time limit, and new ones start, so the run goes on but not bit for bit."
            )

    def _replay(self, row: int) -> bool:
        """Repeat an episode's reset and actions while all matches the log, and say whether it did to the end."""
        log, env = self._logs[row], self.envs[row]
        if log.length > LOG_LIMIT or (log.length and not log.pieces):
            return False
        if log.generator is not None:
            _bits(env).state = log.generator
        self._buffer.reset(row, env, log.seed)
        logged = LoggedSteps.joined(log.pieces) if log.pieces else None
        steps = zip(each_action(self.agent.actions, logged.actions), *logged[1:], strict=True) if logged else ()
        for action, checksum, logged_reward in steps:
            if checksum >= 0 and checksum != _checksum(self._buffer.arrays, row):
                return False
            try:
                observation, reward, terminated, truncated, info = env.step(action)
            except Exception:  # an environment that has gone another way may refuse the logged action
                return False
            if terminated or truncated or abs(as_float(reward) - logged_reward) > 1e-9:
                return False
            self._buffer.write(row, observation, env, info)
        pairs = zip(self._buffer.arrays, self._shown, self.agent.input_dtypes, strict=True)
        return all(
            np.array_equal(np.asarray(now[row], dtype), np.asarray(then[row], dtype)) for now, then, dtype in pairs
        )

    @staticmethod
    def _by_environment(steps: list[list[np.ndarray]]) -> list[np.ndarray]:
        return [np.array(arrays).swapaxes(0, 1) for arrays in zip(*steps, strict=True)]

    def _check_finite(self, seen: list[np.ndarray], draft: Draft) -> None:
        """Raise for the first NaN or infinity that an environment gave."""
        names = [part.name for part in self.agent.observations.parts]
        faults = [
            (int(time) - 1, int(row), name)
            for name, array in zip(names, seen, strict=False)
            for row, time, *_ in np.argwhere(~fits_float32(array))
        ]
        faults += [
            (time, row, name)
            for row, time, _, _, final in draft.ends
            for name, array in zip(names, final, strict=False)
            if not _is_finite(array)
        ]
        for row, rewards in enumerate(draft.rewards):
            faults += [(int(time), row, "reward") for time in np.flatnonzero(~fits_float32(np.array(rewards)))]
        if faults:
            time, row, name = min(faults, key=lambda fault: fault[:2])
            raise NumericalError(
                f"Environment {self.indices[row]} gave NaN or infinity in its {name} at "
                f"{self._place(draft, row, time)}. Nothing was learned from it."
            )

    def _place(self, draft: Draft, row: int, time: int) -> str:
        """When a step of the draft was taken, in words."""
        earlier_ends = [end for end_row, end, *_ in draft.ends if end_row == row and end < time]
        step = time - earlier_ends[-1] if earlier_ends else self._logs[row].length + time + 1
        return f"step {step} of an episode (step {time + 1} of this rollout)"


def _checksum(arrays: list[np.ndarray], row: int) -> int:
    """That of one environment's observation."""
    return int(checksums([array[row, None] for array in arrays])[0])


def _is_finite(array: np.ndarray) -> bool:
    return array.dtype.kind != "f" or bool(fits_float32(array).all())


def _bits(env: Any) -> np.random.BitGenerator:
    """What is behind `np_random`, which in environments ported from gym is often a RandomState."""
    return getattr(env.np_random, "bit_generator", None) or env.np_random._bit_generator


def _numeric(info: dict[str, Any] | None) -> dict[str, Any]:
    """The numbers and numeric arrays in `info`, as copies."""
    copies = {key: value if type(value) in (bool, float) else numeric(value) for key, value in (info or {}).items()}
    return {key: value for key, value in copies.items() if value is not None}
