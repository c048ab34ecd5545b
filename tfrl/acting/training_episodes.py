"""The episodes in progress in training. They survive a rollout that fails, and a resume."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np

from tfrl.acting.behaviours import Behaviour, RowGenerators
from tfrl.acting.collector import Collector
from tfrl.acting.trajectory import Trajectory
from tfrl.common.messages import notice
from tfrl.common.plain_data import load_plain_state, plain_state
from tfrl.common.stateful import Scope
from tfrl.common.streams import Stream, derived_seed, generator, separate_global_generators
from tfrl.common.types import State
from tfrl.envs.episode_log import MAX_LOGGED_STEPS, AttributeChange, EpisodeLog, EpisodeStart, LoggedSteps, row_checksum
from tfrl.envs.group import Events
from tfrl.envs.kinds import Kind


class TrainingEpisodes:
    """Collects rollouts, which count only once they are committed. Each environment is seeded by its global index."""

    #: How its state is divided among ranks.
    scope: Scope

    def __init__(self, collector: Collector, seed: int) -> None:
        self.collector = collector
        self._envs = collector.envs
        self._first_seeds = [derived_seed(seed, Stream.ENVIRONMENT, index) for index in self._envs.indices]
        self._envs.begin(dict(enumerate(self._first_seeds)))
        self._is_in_sync = True

    def collect(
        self,
        behaviour: Behaviour,
        steps: int,
        max_steps: int,
        seed: int,
        steps_done: int,
        before_step: Callable[[], None],
    ) -> Trajectory:
        """As `Collector.collect`, from the last commit. The run's `seed` and `steps_done` seed any new episodes."""
        if not self._is_in_sync:
            cut_rows = self._restore(seed, steps_done)
            behaviour.episodes_ended(cut_rows, 0, Events(was_restarted=True))
        self.mark_out_of_sync()
        return self.collector.collect(behaviour, steps, max_steps, before_step)

    def commit(self, trajectory: Trajectory) -> None:
        self._is_in_sync = True

    def mark_out_of_sync(self) -> None:
        """Say that the environments are about to be stepped, or used for something else."""
        self._is_in_sync = False

    def set_attributes(self, values: Sequence[Mapping[str, object]]) -> dict[int, dict[str, object]]:
        """As `EnvBatch.set_attributes`, and so that a resume repeats it."""
        return self._envs.set_attributes(values)

    def noise_generators(self, seed: int, steps_done: int) -> RowGenerators:
        """Those for the next rollout."""
        raise NotImplementedError

    def state(self) -> State:
        raise NotImplementedError

    def load_state(self, state: State) -> None:
        """Continue stored episodes. The environments are brought back to them before the next rollout."""
        raise NotImplementedError

    def _restore(self, seed: int, steps_done: int) -> np.ndarray:
        """Bring the environments back to the last commit. Returns the rows that had to begin new episodes instead."""
        raise NotImplementedError


class LoggedEpisodes(TrainingEpisodes):
    """Restores an episode by repeating its reset and its actions. Without `may_rerun`, it starts a new one instead."""

    scope = Scope.PER_ENVIRONMENT

    def __init__(self, collector: Collector, seed: int, may_rerun: bool) -> None:
        super().__init__(collector, seed)
        self._may_rerun = may_rerun
        self._rows_per_env = self._envs.task.rows_per_env
        #: For each environment, the log of each of its rows.
        self._logs = [self._new_logs(env, EpisodeStart(seed)) for env, seed in enumerate(self._first_seeds)]
        self._note_position()

    def commit(self, trajectory: Trajectory) -> None:
        super().commit(trajectory)
        steps = trajectory.steps
        lengths = steps.mask.sum(1).tolist()
        for env in range(len(self._logs)):
            offsets = [0] * self._rows_per_env
            if latest := trajectory.starts.get(env):
                self._logs[env] = self._new_logs(env, latest.start, latest.is_paused)
                offsets = latest.offsets.tolist()
            for row, log, offset in zip(self._rows_of(env), self._logs[env], offsets, strict=True):
                new = (row, slice(offset, lengths[row]))
                observations = [array[new] for array in steps.observations]
                log.extend(observations, [array[new] for array in steps.env_actions], steps.rewards[new])
        self._note_position()

    def set_attributes(self, values: Sequence[Mapping[str, object]]) -> dict[int, dict[str, object]]:
        earlier = super().set_attributes(values)
        for env, logs in enumerate(self._logs):
            first_log = logs[0]
            position = sum(log.length for log in logs)
            if first_log.awaits_reset and position == 0:
                first_log.attributes.update(values[env])
                continue
            first_log.attributes = earlier.get(env, {}) | first_log.attributes
            if position <= MAX_LOGGED_STEPS * len(logs):
                first_log.changes += [AttributeChange(position, *entry) for entry in values[env].items()]
        return earlier

    def noise_generators(self, seed: int, steps_done: int) -> RowGenerators:
        rows = [row for index in self._envs.indices for row in self._rows_of(index)]
        return RowGenerators([generator(seed, Stream.ACTING, row, steps_done) for row in rows], len(rows))

    def state(self) -> list[State]:
        logs = [log for its_logs in self._logs for log in its_logs]
        return [
            {
                "log": _encode_log(log),
                "observation": [array[row, ...] for array in self._observations],
                "memory": self._memory[row],
                "episode_steps": int(self._episode_steps[row]),
                "attributes": plain_state(self._envs.attributes[row // self._rows_per_env]),
            }
            for row, log in enumerate(logs)
        ]

    def load_state(self, states: list[State]) -> None:
        attributes: list[dict[str, object]] = [{} for _ in self._logs]
        for row, state in enumerate(states):
            env, place = divmod(row, self._rows_per_env)
            self._logs[env][place] = _decode_log(state["log"])
            self._memory[row] = state["memory"]
            self._episode_steps[row] = state["episode_steps"]
            for array, stored in zip(self._observations, state["observation"], strict=True):
                array[row] = stored
            attributes[env] = _decode_values(state["attributes"])
        # Environments that the stored run did not have take the values of its first.
        stored_count = len(states) // self._rows_per_env
        attributes[stored_count:] = [attributes[0]] * (len(attributes) - stored_count)
        self._envs.restore_attributes(attributes)
        self.mark_out_of_sync()

    def _rows_of(self, env: int) -> range:
        return range(env * self._rows_per_env, (env + 1) * self._rows_per_env)

    def _new_logs(self, env: int, start: EpisodeStart, awaits_reset: bool = False) -> list[EpisodeLog]:
        first_log = EpisodeLog(start, dict(self._envs.attributes[env]), awaits_reset=awaits_reset)
        return [first_log, *(EpisodeLog(EpisodeStart()) for _ in range(self._rows_per_env - 1))]

    def _note_position(self) -> None:
        self._observations = list(map(np.ndarray.copy, self._envs.observations))
        self._memory = self.collector.memory.copy()
        self._episode_steps = self.collector.episode_steps.copy()

    def _restore(self, seed: int, steps_done: int) -> np.ndarray:
        lost = self._rerun() if self._may_rerun else list(range(len(self._logs)))
        seeds = {}
        for env in lost:
            # The new seed depends on where the episode was, so that repeated resumes do not repeat one episode.
            position = self._logs[env][0].length + row_checksum(self._observations, self._rows_of(env)[0])
            seeds[env] = derived_seed(seed, Stream.ENVIRONMENT, self._envs.indices[env], position)
            self._logs[env] = self._new_logs(env, EpisodeStart(seeds[env]))
        self._envs.begin(seeds)

        cut_rows = np.array([row for env in lost for row in self._rows_of(env)], int)
        self._memory[cut_rows] = 0
        self._episode_steps[cut_rows] = 0
        self.collector.forget_episodes()
        self.collector.memory[:] = self._memory
        self.collector.episode_steps[:] = self._episode_steps
        self._note_position()
        if lost and self._may_rerun:
            notice(
                f"{len(lost)} of the episodes in progress could not be restored by replaying their actions. "
                "They count as cut by a time limit, and new ones start, so the run continues but not bit for bit."
            )
        return cut_rows

    def _rerun(self) -> list[int]:
        """Repeat every episode. Returns the environments in which that did not lead to the stored observations."""
        envs = self._envs
        with separate_global_generators():  # these steps have had their draws already
            lost = set(envs.rerun(dict(enumerate(self._logs))))
        dtypes = self.collector.agent.input_dtypes
        for row in np.flatnonzero(envs.active_rows()).tolist():
            env = row // self._rows_per_env
            is_the_same = all(
                np.array_equal(np.asarray(repeated[row], dtype), np.asarray(stored[row], dtype))
                for repeated, stored, dtype in zip(envs.observations, self._observations, dtypes, strict=True)
            )
            if not is_the_same and any(log.length for log in self._logs[env]):
                lost.add(env)
        if lost and any(envs.attributes):  # these stopped somewhere in their episodes, with the values of that time
            envs.set_attributes([dict(values) if env in lost else {} for env, values in enumerate(envs.attributes)])
        return sorted(lost)


class VectorEpisodes(TrainingEpisodes):
    """A vector environment cannot repeat one row's episode, so all its rows start new ones."""

    scope = Scope.PER_RANK

    def noise_generators(self, seed: int, steps_done: int) -> RowGenerators:
        return RowGenerators([generator(seed, Stream.ACTING, self._envs.indices[0], steps_done)], self._envs.size)

    def state(self) -> State:
        return {"attributes": plain_state(self._envs.attributes[0])}

    def load_state(self, state: State) -> None:
        self._envs.restore_attributes([_decode_values(state["attributes"])])
        self.mark_out_of_sync()

    def _restore(self, seed: int, steps_done: int) -> np.ndarray:
        indices = self._envs.indices
        self._envs.begin(
            {env: derived_seed(seed, Stream.ENVIRONMENT, index, steps_done) for env, index in enumerate(indices)}
        )
        self.collector.forget_episodes()
        return np.arange(self._envs.size)


def training_episodes(collector: Collector, seed: int, may_rerun: bool) -> TrainingEpisodes:
    if collector.envs.task.kind is Kind.VECTOR:
        return VectorEpisodes(collector, seed)
    return LoggedEpisodes(collector, seed, may_rerun)


def _encode_log(log: EpisodeLog) -> State:
    steps = log.steps()
    return {
        **log.start._asdict(),
        "attributes": plain_state(log.attributes),
        "changes": [[position, plain_state({name: value})] for position, name, value in log.changes],
        "awaits_reset": log.awaits_reset,
        "pieces": [] if steps is None else [steps._asdict()],
        "length": log.length,
    }


def _decode_log(state: State) -> EpisodeLog:
    changes = [
        AttributeChange(position, name, value)
        for position, encoded in state["changes"]
        for name, value in _decode_values(encoded).items()
    ]
    return EpisodeLog(
        start=EpisodeStart(state["seed"], state["generator"]),
        attributes=_decode_values(state["attributes"]),
        changes=changes,
        awaits_reset=state["awaits_reset"],
        pieces=[LoggedSteps(**piece) for piece in state["pieces"]],
        length=state["length"],
    )


def _decode_values(state: State) -> dict[str, object]:
    values: dict[str, object] = {}
    load_plain_state(values, state)
    return values
