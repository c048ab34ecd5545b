"""A trainer's policy at work in its environments: counted rollouts, and evaluation episodes."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

from tfrl.acting.actors import Runtime
from tfrl.acting.agent import Agent, check_weights_are_finite
from tfrl.acting.behaviours import Exploration, Sampling
from tfrl.acting.collector import Behaviour, Collector
from tfrl.acting.episodes import Outcome
from tfrl.acting.evaluation import run_episodes
from tfrl.common.streams import GlobalGenerators, Stream, derived_seed, generator, separate_global_generators
from tfrl.data.batches import Random, Rollout, bucket, padded
from tfrl.envs.limits import time_limit
from tfrl.reporting.video import recording
from tfrl.run.interrupts import Interrupts

#: Steps, over all environments, that start the observation statistics.
WARM_UP_STEPS = 256


class Sampler:
    """Runs this rank's share of the environments."""

    def __init__(self, trainer: Any, agent: Agent) -> None:
        self._trainer, self._agent, self._pool = trainer, agent, trainer._pool
        self._communicator = trainer.communicator
        self.indices = self._communicator.share(trainer.config.num_envs)
        self.interrupts = Interrupts()
        #: This iteration's rollouts, which have yet to move the observation statistics.
        self.unobserved: list[Rollout] = []
        #: Whether this iteration has a rollout that would be lost if a later one were given up.
        self.has_rollout = False
        self._runtime: Runtime | None = None

    @property
    def runtime(self) -> Runtime:
        self._trainer._drop_stale_traces()
        if self._runtime is None:
            self._runtime = Runtime(self._agent)
        return self._runtime

    def forget_traces(self) -> None:
        self._runtime = None

    def start(self, keep_infos: bool) -> None:
        """Make and reset the environments for training."""
        config, envs = self._trainer.config, self._pool.for_training(len(self.indices))
        self._keep_infos, reads_infos = keep_infos, keep_infos or bool(config.log_info)
        self.collector = Collector(self._agent, envs, self.indices, config.seed, reads_infos, config.restore_episodes)

    def streams(self) -> list[np.random.Generator]:
        """Each environment's noise for the next rollout."""
        trainer = self._trainer
        return [generator(trainer.config.seed, Stream.ACTING, index, trainer.steps) for index in self.indices]

    def rollout(self, steps: int, whole_episodes: bool, deterministic: bool) -> Rollout:
        """A padded rollout from the policy's own distribution. The first begins with the warm-up."""

        def gather(length: int) -> Rollout:
            actor = self.runtime.actor(len(self.indices))
            behaviour = Sampling(actor, self._agent.head, self.streams(), length, deterministic)
            return self.gather(behaviour, length, whole_episodes)

        trainer, preprocessor, remaining = self._trainer, self._agent.policy.preprocessor, steps
        if preprocessor.has_statistics and trainer.iterations == 0 and not self.unobserved:
            warm_up = max(1, min(steps // 2, -(-WARM_UP_STEPS // trainer.config.num_envs)))
            remaining = steps if whole_episodes else max(1, steps - warm_up)
            if trainer.steps == 0:
                first = gather(warm_up)
                preprocessor.observe(first.observations, first.mask, self._communicator)
        batch = gather(remaining)
        self.unobserved.append(batch)
        self.has_rollout = True
        batch = batch._replace(
            observations=preprocessor.as_inputs(batch.observations),
            next_observations=preprocessor.as_inputs(batch.next_observations),
        )
        return padded(batch, self.padded_length(int(self._communicator.max(batch.mask.shape[1])), steps))

    def explore(self, exploration: Exploration, steps: int, epsilon: float) -> Rollout:
        """A rollout with exploration, in which `epsilon` is the chance of a uniform action."""
        with exploration.undone_on_error():
            exploration.begin(self.runtime, self.streams(), steps, epsilon)
            batch = self.gather(exploration, steps)
        self.has_rollout = True
        return batch

    def gather(self, behaviour: Behaviour, steps: int, whole_episodes: bool = False) -> Rollout:
        """Collect and count a rollout. If it fails or is given up on any rank, it changes nothing on all."""
        trainer = self._trainer
        check = (lambda: None) if self.has_rollout else self.interrupts.check
        with self._communicator.together(), self.interrupts.breakable():
            draft = self.collector.draft(behaviour, steps, whole_episodes, check)
        total = int(self._communicator.sum(sum(map(len, draft.rewards))))
        batch = self.collector.commit(draft)._replace(
            count=np.float32(total / self._communicator.size),
            progress=np.float32(trainer.steps / trainer.config.total_steps),
            random=Random(
                np.int64(derived_seed(trainer.config.seed, Stream.BATCH, trainer.steps, self._communicator.rank))
            ),
            infos=draft.infos if self._keep_infos else None,
        )
        trainer._logbook.add(draft.outcomes, draft.infos, draft.info_keys)
        trainer.steps += total
        return batch

    def padded_length(self, length: int, steps: int) -> int:
        """One of a few lengths, and none beyond what the time limit allows."""
        limit = time_limit(self._pool.first)
        padded_length = bucket(length, steps)
        if limit and length <= steps - 1 + limit:
            return min(padded_length, steps - 1 + limit)
        return padded_length

    def episodes(
        self,
        numbers: range,
        seed: int,
        stream: Stream,
        deterministic: bool,
        each_step: Callable[[], None] = lambda: None,
        video: Path | None = None,
    ) -> list[Outcome]:
        """Evaluate the episodes with these numbers, and record them if `video` names a file."""
        if not numbers:
            return []
        check_weights_are_finite(self._agent.networks, "the policy cannot be evaluated")
        if self._pool.is_single and not self._trainer.inference_only:
            self.collector.astray.add(0)
        seeds = [derived_seed(seed, stream, number) for number in numbers]
        runtime = self.runtime
        make_noise = None if deterministic else self._trainer._noise_source
        with separate_global_generators(seeds[0]), contextlib.ExitStack() as stack:
            if video is None:
                envs = self._pool.for_evaluation(self._copies_for(len(numbers)))
            else:
                self._pool.close_idle()
                each_step, env = stack.enter_context(recording(self._trainer.config, video))
                envs = [env]
            GlobalGenerators.seed(seeds[0])  # whether or not environments had to be made first
            if self._communicator.size == 1:  # other ranks may not be evaluating, and could not follow
                stack.enter_context(self.interrupts.breakable())
            return run_episodes(self._agent, runtime.actor(len(envs)), envs, seeds, make_noise, each_step)

    def _copies_for(self, episodes: int) -> int:
        """Many copies make many short episodes quick, and few keep heavy environments cheap."""
        config = self._trainer.config
        if config.eval_every == 0:  # the run has never needed more, and a simulator may not allow more
            return min(episodes, config.num_envs)
        most = 8 if any(part.is_image for part in self._agent.observations.parts) else 256
        return min(episodes, max(config.num_envs, 5, min(episodes // 20, most)))
