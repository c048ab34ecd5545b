"""A run's rollouts: seeded, counted and logged, and all or nothing on every rank."""

import dataclasses
import math
import time
from collections.abc import Callable

import numpy as np

from tfrl.acting.actors import Runtime
from tfrl.acting.behaviours import Behaviour, PolicySampling, RowGenerators
from tfrl.acting.exploration import Explorer
from tfrl.acting.training_episodes import TrainingEpisodes
from tfrl.common.errors import UsageError
from tfrl.common.streams import Stream, derived_seed
from tfrl.common.types import Arrays
from tfrl.data.batches import Rollout
from tfrl.data.padding import pad_to, padded_length
from tfrl.distributed.communicator import Communicator
from tfrl.envs.task import Task
from tfrl.envs.workers.advice import WorkerAdvice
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
    #: `None` where workers are in use or cannot be.
    worker_advice: WorkerAdvice | None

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
            rows = self.state.config.num_envs * self.task.rows_per_env
            warm_up_steps = max(1, min(steps // 2, math.ceil(WARM_UP_STEPS / rows)))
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
        return self._padded(batch, steps)

    def explore(self, steps: int, whole_episodes: bool, weights: Arrays | None) -> Rollout:
        """A padded rollout with exploration, with observations in the environment's own dtypes."""
        if self.explorer is None:
            raise UsageError("explore needs a tfrl.Exploration. Return one from make_exploration().")
        exploration = self.explorer.exploration
        is_uniform = self.state.steps < exploration.uniform_steps and not self.state.starts_trained
        epsilon = 1.0 if is_uniform else exploration.epsilon(self.state.exploration_progress)
        runtime = self.runtime()
        with self.explorer.undone_on_error():
            weights = self._agent.current_weights() if weights is None else weights
            self.explorer.begin_round(runtime, weights, self._noise_generators(), steps, epsilon)
            batch = self._collect(self.explorer, steps, whole_episodes)
        self._has_rollout = True
        return self._padded(batch, steps)

    def _padded(self, batch: Rollout, steps: int) -> Rollout:
        """To one of a few lengths, which is the same on all ranks."""
        longest = int(self.communicator.max(batch.mask.shape[1]))
        return pad_to(batch, padded_length(longest, steps, self.task.time_limit))

    def _noise_generators(self) -> RowGenerators:
        return self.episodes.noise_generators(self.state.config.seed, self.state.steps)

    def _sample_policy(self, steps: int, whole_episodes: bool, deterministic: bool) -> Rollout:
        generators = self._noise_generators()
        actor = self.runtime().actor(generators.rows)
        return self._collect(
            PolicySampling(actor, self._agent.head, generators, steps, deterministic), steps, whole_episodes
        )

    def _collect(self, behaviour: Behaviour, steps: int, whole_episodes: bool) -> Rollout:
        """Collect and count a rollout. If it fails or is interrupted on any rank, it changes nothing on all."""
        state = self.state
        seed = state.config.seed
        communicator = self.communicator
        max_steps = steps + self.task.wait_limit if whole_episodes else steps
        before_step = (lambda: None) if self._has_rollout else self.interrupts.check
        began = time.monotonic()
        with communicator.together(), self.interrupts.breakable():
            trajectory = self.episodes.collect(behaviour, steps, max_steps, seed, state.steps, before_step)
        own_steps = int(np.count_nonzero(trajectory.steps.mask))
        total_steps = int(communicator.sum(own_steps))
        self.episodes.commit(trajectory)
        batch = trajectory.to_rollout(self._agent)._replace(
            valid_steps=np.float32(total_steps / communicator.size),
            progress=np.float32(state.progress),
            random=Random(np.int64(derived_seed(seed, Stream.BATCH, state.steps, communicator.rank))),
            infos=trajectory.infos if self.returns_infos else None,
        )
        self.logbook.add_episodes(trajectory.results)
        self.logbook.add_infos(trajectory.infos, trajectory.info_keys)
        if self.worker_advice is not None:
            self.worker_advice.note(own_steps, time.monotonic() - began)
        state.steps += total_steps
        return batch
