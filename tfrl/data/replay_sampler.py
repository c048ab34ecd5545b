"""A trainer's use of its replay: sizing it, sharing it among ranks, and drawing a round from it."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import tensorflow as tf

from tfrl.acting.agent import Agent
from tfrl.common.errors import UsageError
from tfrl.config.code import find
from tfrl.data.batches import Rollout, Transitions, map_steps
from tfrl.data.hindsight import Hindsight
from tfrl.data.replay import ReplayBuffer, ReplayFormat, regroup
from tfrl.distributed.communicator import Communicator
from tfrl.distributed.machine import memory_limit
from tfrl.envs.limits import time_limit

#: A round whose samples are larger than this, as with images, is split into several calls.
CALL_BYTES = 64 * 2**20


class Replaying:
    """Under `sync="gradients"` each rank keeps its own environments' rings. Otherwise rank 0 keeps all."""

    def __init__(self, config: Any, agent: Agent, env: Any, communicator: Communicator, learners: Communicator) -> None:
        self._config, self._agent, self._communicator = config, agent, communicator
        self._central = learners is not communicator
        self._capacity = config.buffer_size // config.num_envs
        if config.batch_size < learners.size:
            raise UsageError(f"{learners.size} workers cannot share batch_size={config.batch_size}. Raise it.")
        self._batch_size = len(learners.share(config.batch_size))
        self._weight = self._batch_size * learners.size / config.batch_size
        self.learns = communicator.rank == 0 or not self._central

        hindsight = self._hindsight = Hindsight(env, config.her_k, config.her_strategy) if config.her else None
        format = ReplayFormat(
            agent.observations, agent.head.stored_dtype, agent.actions.mask_size * agent.masked, config.her
        )
        self._record_bytes = format.record.itemsize
        rings = config.num_envs if self._central else len(communicator.share(config.num_envs))
        self.buffer: Any = ReplayBuffer if config.replay_buffer is None else find(config.replay_buffer, "replay_buffer")
        self._episode_bound = time_limit(env)
        self._is_built_in = isinstance(self.buffer, type) and issubclass(self.buffer, ReplayBuffer)
        if self._is_built_in:
            self._check_holds_an_episode()
        self.check_memory(config.total_steps)
        if not self.learns:
            self.buffer = None
        elif isinstance(self.buffer, type) or not hasattr(self.buffer, "sample"):
            self.buffer = self.buffer(format, rings, self._capacity, hindsight)
        elif config.her:
            raise UsageError("A replay_buffer that is already made cannot be given her's relabelling. Pass its class.")
        if self.learns and (
            lacks := [m for m in ("add", "sample", "state", "load_state") if not hasattr(self.buffer, m)]
        ):
            raise UsageError(f"Your replay_buffer has no {' or '.join(lacks)}. See tfrl.ReplayBuffer.")

    def check(self, rollout: Rollout) -> None:
        """Refuse a rollout that relabelling would contradict."""
        if self._hindsight is not None:
            with self._communicator.together():
                self._hindsight.check(rollout)

    def add(self, rollout: Rollout) -> None:
        if self._central and self._communicator.size > 1:
            shares = self._communicator.gather(rollout._replace(random=None))
            if not self.learns:
                return
            arrays = [share._replace(infos=None, count=None, progress=None) for share in shares]
            rollout = tf.nest.map_structure(lambda *x: None if x[0] is None else np.concatenate(x), *arrays)
            rollout = rollout._replace(infos=[row for share in shares for row in share.infos or ()])
        self.buffer.add(rollout)

    def sample(self, rng: np.random.Generator, minibatches: int = 1) -> Transitions:
        """This rank's share of some minibatches, end to end, in the dtypes that networks take."""
        batch = self.buffer.sample(minibatches * self._batch_size, rng)
        as_inputs = self._agent.policy.preprocessor.as_inputs
        observations = {name: as_inputs(getattr(batch, name)) for name in ("observations", "next_observations")}
        return map_steps(np.ascontiguousarray, batch._replace(weight=self._weight, **observations))

    def round(self, rng: np.random.Generator) -> Iterator[Transitions]:
        """The samples of one round as `[update, batch, ...]`, usually in one piece."""
        updates = self._config.updates_per_round
        most = max(1, CALL_BYTES // (2 * self._record_bytes * self._config.batch_size))
        piece = next(size for size in range(min(most, updates), 0, -1) if updates % size == 0)
        for _ in range(updates // piece):
            yield map_steps(lambda x: x.reshape(piece, self._batch_size, *x.shape[1:]), self.sample(rng, piece))

    def share_out(self, rings: list[Any]) -> list[list[Any]]:
        """Stored rings, divided among the ranks of this job."""
        config, ranks = self._config, range(self._communicator.size)
        if config.replay_buffer is None and len(rings) != config.num_envs:
            rings = regroup(rings, config.num_envs, self._capacity)
        if self._central:
            return [[] if rank else rings for rank in ranks]
        return [[rings[index] for index in self._communicator.share(len(rings), rank)] for rank in ranks]

    def check_memory(self, total_steps: int) -> None:
        """Refuse a budget whose replay would not fit on one machine, since rank 0 gathers it to save it."""
        config = self._config
        records = min(config.buffer_size, total_steps + total_steps // (self._episode_bound or total_steps))
        needed, available = records * self._record_bytes, memory_limit()
        if self._is_built_in and needed > available:
            raise UsageError(
                f"A replay of buffer_size={config.buffer_size:,} needs {needed / 1e9:,.1f} GB for {total_steps:,} "
                f"steps, and this process can have {available / 1e9:,.1f} GB of memory. "
                f"Lower buffer_size to {available // self._record_bytes // 2:,} or so."
            )

    def _check_holds_an_episode(self) -> None:
        config, episode = self._config, self._episode_bound
        least = ((episode or 1) + 1) * config.num_envs
        if config.buffer_size < least:
            raise UsageError(
                f"buffer_size={config.buffer_size:,} cannot hold an episode of {episode or 1:,} steps and its final "
                f"observation for each of {config.num_envs} environments. Raise it to at least {least:,}."
            )
