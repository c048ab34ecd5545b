"""A trainer's policy at work in its environments: counted rollouts, and evaluation episodes."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from tfrl.envs.limits import time_limit
from tfrl.experience.actors import Runtime
from tfrl.experience.agent import Agent
from tfrl.experience.batches import Random, Rollout, bucket, padded
from tfrl.experience.behaviours import Sampling
from tfrl.experience.collector import Behaviour, Collector
from tfrl.experience.episodes import Outcome
from tfrl.experience.evaluation import run_episodes
from tfrl.interrupts import Abandoned, Interrupts
from tfrl.streams import Stream, derived_seed, generator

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

    @functools.cached_property
    def runtime(self) -> Runtime:
        return Runtime(self._agent)

    def start(self, own_dtypes: bool, keep_infos: bool) -> None:
        """Make and reset the environments for training."""
        config, envs = self._trainer.config, self._pool.for_training(len(self.indices))
        self._keep_infos, reads_infos = keep_infos, keep_infos or bool(config.log_info)
        self.collector = Collector(self._agent, envs, self.indices, config.seed, own_dtypes, reads_infos)

    def streams(self) -> list[np.random.Generator]:
        """Each environment's noise for the next rollout."""
        trainer = self._trainer
        return [generator(trainer.config.seed, Stream.ACTING, index, trainer.steps) for index in self.indices]

    def rollout(self, steps: int, whole_episodes: bool, deterministic: bool) -> Rollout:
        """A padded rollout from the policy's own distribution. The first begins with the warm-up."""

        def gather(length: int) -> Rollout:
            actor = self.runtime.actor(len(self.indices))
            behaviour = Sampling(actor, self._agent.head, self.streams(), length, deterministic)
            # Giving up an iteration's second rollout would lose its first.
            check = (lambda: None) if self.unobserved else self.interrupts.check
            return self.gather(behaviour, length, whole_episodes, check)

        trainer, preprocessor, remaining = self._trainer, self._agent.policy.preprocessor, steps
        if preprocessor.normalizer is not None and trainer.iterations == 0 and not self.unobserved:
            warm_up = max(1, min(steps // 2, -(-WARM_UP_STEPS // trainer.config.num_envs)))
            remaining = steps if whole_episodes else max(1, steps - warm_up)
            if trainer.steps == 0:
                first = gather(warm_up)
                preprocessor.observe(first.observations, first.mask, self._communicator)
        batch = gather(remaining)
        self.unobserved.append(batch)
        return padded(batch, self.padded_length(int(self._communicator.max(batch.mask.shape[1])), steps))

    def gather(
        self, behaviour: Behaviour, steps: int, whole_episodes: bool = False, check: Callable[[], None] = lambda: None
    ) -> Rollout:
        """Collect and count a rollout, unless `check` makes any rank give it up."""
        trainer, draft = self._trainer, None
        with contextlib.suppress(Abandoned):
            draft = self.collector.draft(behaviour, steps, whole_episodes, check)
        taken = sum(map(len, draft.rewards)) if draft else 0
        total, abandoned = self._communicator.sum(np.array([taken, draft is None])).tolist()
        if abandoned or draft is None:
            raise Abandoned
        batch = self.collector.commit(draft)._replace(
            count=np.float32(total / self._communicator.size),
            progress=np.float32(trainer.steps / trainer.config.total_steps),
            random=Random(
                np.int64(derived_seed(trainer.config.seed, Stream.BATCH, trainer.steps, self._communicator.rank))
            ),
            infos=draft.infos if self._keep_infos else None,
        )
        trainer._logbook.add(draft.outcomes, draft.infos)
        trainer.steps += total
        return batch

    def padded_length(self, length: int, steps: int) -> int:
        """One of a few lengths, and none beyond what the time limit allows."""
        limit = time_limit(self._pool.first)
        return max(length, min(bucket(length, steps), steps - 1 + limit) if limit else bucket(length, steps))

    def episodes(
        self,
        numbers: range,
        seed: int,
        stream: Stream,
        deterministic: bool,
        each_step: Callable[[], None] = lambda: None,
        env: Any = None,
    ) -> list[Outcome]:
        """Evaluate the episodes with these numbers, in `env` if one is given."""
        if not numbers:
            return []
        training = 0 if self._trainer.inference_only else len(self.indices)
        # Many copies make many short episodes quick, and few keep heavy environments cheap.
        most = 8 if any(part.is_image for part in self._agent.observations.parts) else 256
        copies = min(len(numbers), max(self._trainer.config.num_envs, 5, min(len(numbers) // 20, most)))
        envs = [env] if env is not None else self._pool.for_evaluation(copies, training)
        if self._pool.is_single and training:
            self.collector.astray.add(0)
        seeds = [derived_seed(seed, stream, number) for number in numbers]
        return run_episodes(self._agent, self.runtime.actor(len(envs)), envs, seeds, deterministic, each_step)
