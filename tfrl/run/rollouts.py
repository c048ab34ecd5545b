"""A run's rollouts: seeded, counted and logged, and all or nothing on every rank."""

import dataclasses
import math
from collections.abc import Callable

import numpy as np

from tfrl.acting.actors import Runtime
from tfrl.acting.behaviours import Behaviour, PolicySampling
from tfrl.acting.exploration import Explorer
from tfrl.acting.training_episodes import TrainingEpisodes
from tfrl.common.errors import UsageError
from tfrl.common.streams import Stream, derived_seed, generator
from tfrl.data.batches import Rollout
from tfrl.data.padding import pad_to, padded_length
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.models.batch_norm import BatchNormStatistics
from tfrl.ops.random import Random
from tfrl.reporting.logbook import Logbook
from tfrl.run.interrupts import Interrupts
from tfrl.run.state import RunState

#: Steps, over all environments, that start the observation statistics.
WARM_UP_STEPS = 256


@dataclasses.dataclass
class RolloutSource:
    """Collects in this rank's share of the environments."""

    state: RunState
    task: Task
    episodes: TrainingEpisodes
    runtime: Callable[[], Runtime]
    explorer: Explorer | None
    batch_norms: BatchNormStatistics
    logbook: Logbook
    interrupts: Interrupts
    communicator: Communicator
    #: Whether rollouts carry their `infos`.
    returns_infos: bool

    def __post_init__(self) -> None:
        self._agent = self.episodes.collector.agent
        self._preprocessor = self._agent.policy.preprocessor
        self.begin_iteration()

    def begin_iteration(self) -> None:
        #: This iteration's rollouts that move the statistics once its update is over.
        self._awaiting_statistics: list[Rollout] = []
        #: An iteration that has a rollout is not interrupted, since those steps would be lost.
        self._has_rollout = False

    def end_iteration(self) -> None:
        for batch in self._awaiting_statistics:
            self._preprocessor.observe(batch.observations, batch.mask, self.communicator)
            self.batch_norms.observe(batch.observations, batch.mask)
        self.begin_iteration()

    def rollout(self, steps: int, whole_episodes: bool, deterministic: bool) -> Rollout:
        """A padded rollout from the policy's own distribution. The first one begins with the warm-up."""
        remaining = steps
        if self._preprocessor.has_statistics and self.state.iterations == 0 and not self._awaiting_statistics:
            warm_up_steps = max(1, min(steps // 2, math.ceil(WARM_UP_STEPS / self.state.config.num_envs)))
            if not whole_episodes:
                remaining = max(1, steps - warm_up_steps)
            if self.state.steps == 0:  # otherwise the run was interrupted after its warm-up
                warm_up = self._sample_policy(warm_up_steps, whole_episodes, deterministic)
                self._preprocessor.observe(warm_up.observations, warm_up.mask, self.communicator)
        batch = self._sample_policy(remaining, whole_episodes, deterministic)
        self._awaiting_statistics.append(batch)
        self._has_rollout = True
        batch = batch._replace(
            observations=self._preprocessor.as_inputs(batch.observations),
            next_observations=self._preprocessor.as_inputs(batch.next_observations),
        )
        longest = int(self.communicator.max(batch.mask.shape[1]))
        return pad_to(batch, padded_length(longest, steps, self.task.time_limit))

    def explore(self, steps: int) -> Rollout:
        """A rollout with exploration, with observations in the environment's own dtypes."""
        if self.explorer is None:
            raise UsageError("explore needs a tfrl.Exploration. Return one from make_exploration().")
        exploration = self.explorer.exploration
        epsilon = 1.0 if self.state.steps < exploration.uniform_steps else exploration.epsilon(self.state.progress)
        with self.explorer.undone_on_error():
            self.explorer.begin_round(self.runtime(), self._noise_generators(), steps, epsilon)
            batch = self._collect(self.explorer, steps, whole_episodes=False)
        self._has_rollout = True
        return batch

    def _noise_generators(self) -> list[np.random.Generator]:
        """One for each environment, for the next rollout."""
        seed = self.state.config.seed
        return [generator(seed, Stream.ACTING, index, self.state.steps) for index in self.episodes.indices]

    def _sample_policy(self, steps: int, whole_episodes: bool, deterministic: bool) -> Rollout:
        actor = self.runtime().actor(len(self.episodes.indices))
        behaviour = PolicySampling(actor, self._agent.head, self._noise_generators(), steps, deterministic)
        return self._collect(behaviour, steps, whole_episodes)

    def _collect(self, behaviour: Behaviour, steps: int, whole_episodes: bool) -> Rollout:
        """Collect and count a rollout. If it fails or is interrupted on any rank, it changes nothing on all."""
        state = self.state
        communicator = self.communicator
        max_steps = steps + self.task.wait_limit if whole_episodes else steps
        before_step = (lambda: None) if self._has_rollout else self.interrupts.check
        with communicator.together(), self.interrupts.breakable():
            pending = self.episodes.collect(behaviour, steps, max_steps, state.config.seed, before_step)
        trajectory = pending.trajectory
        total_steps = int(communicator.sum(trajectory.lengths.sum()))
        self.episodes.commit(pending)
        batch = trajectory.to_rollout(self._agent)._replace(
            valid_steps=np.float32(total_steps / communicator.size),
            progress=np.float32(state.progress),
            random=Random(np.int64(derived_seed(state.config.seed, Stream.BATCH, state.steps, communicator.rank))),
            infos=trajectory.infos if self.returns_infos else None,
        )
        self.logbook.add_episodes(pending.results)
        self.logbook.add_infos(trajectory.infos, self.episodes.collector.envs.info_keys)
        state.steps += total_steps
        return batch
