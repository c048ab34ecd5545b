"""The batches that hooks receive."""

import functools
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np
import tensorflow as tf

from tfrl import ops
from tfrl.common.errors import UsageError
from tfrl.common.variables import outside_the_trace

BatchT = TypeVar("BatchT", "Rollout", "Transitions")


class Random:
    """Randomness for losses. Every call gives new numbers, which repeat with the run's seed."""

    def __init__(self, seed: Any, calls: Any = 0) -> None:
        self._seed, self._calls = seed, calls
        self._graph = None if tf.executing_eagerly() else tf.compat.v1.get_default_graph()
        self._counter: tf.Variable | None = None

    def normal(self, shape: Sequence[int]) -> tf.Tensor:
        return _draw(tf.random.stateless_normal, _static(shape))(self._next())

    def uniform(self, shape: Sequence[int]) -> tf.Tensor:
        """Uniform on [0, 1)."""
        return _draw(tf.random.stateless_uniform, _static(shape))(self._next())

    def gumbel(self, shape: Sequence[int]) -> tf.Tensor:
        return -tf.math.log(-tf.math.log(self.uniform(shape) + 1e-20))

    def __copy__(self) -> "Random":
        """A source that will give the same numbers as this one."""
        return Random(self._seed, self._calls if self._counter is None else self._counter.read_value())

    def split(self) -> Any:
        """The seed of another source, whose numbers differ from this one's."""
        self._calls += 1
        return self._seed ^ np.int64(self._calls << 40)

    def _next(self) -> tf.Tensor:
        if self._counter is None and self._graph not in (None, tf.compat.v1.get_default_graph()):
            self._count_in_variable()
        if self._counter is not None:
            return tf.stack([self._seed, self._counter.assign_add(1)])
        self._calls += 1
        return tf.stack([self._seed, tf.convert_to_tensor(self._calls, tf.int64)])

    def _count_in_variable(self) -> None:
        """A draw in an inner graph may be in a loop's body, which is traced once and runs many times."""
        assert self._graph is not None
        with outside_the_trace():
            self._counter = tf.Variable(0, trainable=False, dtype=tf.int64)
        self._graph.add_to_collection("tfrl_counters", self._counter)  # the trace keeps it alive
        with self._graph.as_default():
            self._counter.assign(self._calls)


def _static(shape: Any) -> tuple[int, ...]:
    sizes = tf.get_static_value(shape) if tf.is_tensor(shape) else shape
    return tuple(int(tf.get_static_value(size)) for size in sizes)


@functools.lru_cache(maxsize=32)
def _draw(distribution: Callable[..., tf.Tensor], shape: tuple[int, ...]) -> Callable[[tf.Tensor], tf.Tensor]:
    # Always through XLA, whose numbers differ from eager ones, so that run_eagerly changes nothing.
    return tf.function(lambda seed: distribution(shape, seed, alg="philox"), jit_compile=True, autograph=False)


class Rollout(NamedTuple):
    """Steps as `[environment, time, ...]`, with episodes end to end and padding at the tail."""

    #: Raw, and nested as the space is.
    observations: Any
    #: As the policy chose them: discrete ones from 0, and Gaussian ones unclipped.
    actions: Any
    rewards: Any
    #: At an episode's end, its true final observation.
    next_observations: Any
    terminated: Any
    truncated: Any
    #: False for padding.
    mask: Any
    #: How many steps of the episode came before each one.
    episode_steps: Any
    #: The memory's state before the first step, `[environment, n]`.
    state: Any = None
    action_masks: Any = None
    next_action_masks: Any = None
    #: The number of valid steps, averaged over ranks.
    count: Any = None
    #: The share of `total_steps` that was spent before this batch.
    progress: Any = None
    random: Any = None
    #: Free for `process_batch`: a dict of `[environment, time, ...]` tensors, which reach the losses.
    extras: Any = None
    #: For hindsight, each environment's list of numeric `info` dicts.
    infos: Any = None
    # These are filled in before the losses run, from the networks as they were when they acted.
    parameters: Any = None
    log_probs: Any = None
    values: Any = None
    advantages: Any = None
    returns: Any = None

    @property
    def starts(self) -> Any:
        """True at the first step of an episode."""
        return self.episode_steps == 0

    def mean(self, values: Any) -> tf.Tensor:
        """The mean over valid steps. Under MPI, the average of the ranks' results is the global mean."""
        values = tf.convert_to_tensor(values)
        if tuple(values.shape[:2]) != tuple(self.mask.shape):
            raise UsageError(f"batch.mean takes a value for each step, {tuple(self.mask.shape)}, not {values.shape}.")
        per_step = np.float32(values.shape[2:].num_elements())
        return ops.masked_sum(tf.cast(values, tf.float32), self.mask) / (self.count * per_step)


class Transitions(NamedTuple):
    """Replayed steps as `[batch, ...]`."""

    observations: Any
    #: Flat and in [-1, 1], or for DQN an index from 0.
    actions: Any
    rewards: Any
    next_observations: Any
    terminated: Any
    action_masks: Any = None
    next_action_masks: Any = None
    progress: Any = None
    random: Any = None
    extras: Any = None
    #: What `critic_target` returned, clipped. It is filled in before the losses run.
    targets: Any = None
    #: This rank's share of the minibatch, relative to an equal one.
    weight: float = 1.0

    def mean(self, values: Any) -> tf.Tensor:
        """The mean over the batch. Under MPI, the average of the ranks' results is the global mean."""
        values, size = tf.cast(values, tf.float32), self.rewards.shape[0]
        if size > 1 and (size not in values.shape or _crosses_column_with_row(values, self)):
            raise UsageError(
                f"batch.mean takes a value for each of {size} transitions, not shape {values.shape}. "
                "Combining [batch, 1] with [batch] gives [batch, batch], so drop the last axis first."
            )
        return tf.reduce_mean(values) * self.weight


def _crosses_column_with_row(values: tf.Tensor, batch: Transitions) -> bool:
    """Whether a trace made `values` by broadcasting `[batch, 1]` against a `[batch]` that came from the batch."""
    size = batch.rewards.shape[0]
    if not tf.is_symbolic_tensor(values) or values.shape != (size, size):
        return False
    data = {id(tensor) for tensor in tf.nest.flatten(batch)}
    for square in _sources(values, lambda tensor: tensor.shape.rank == 2 and tensor.shape == (size, size)):
        by_shape = {tuple(tensor.shape): tensor for tensor in square.op.inputs if tensor.shape.rank is not None}
        if by_shape.keys() == {(size, 1), (size,)} and data & set(map(id, _sources(by_shape[size,], lambda _: True))):
            return True
    return False


def _sources(tensor: tf.Tensor, follow: Callable[[tf.Tensor], bool]) -> list[tf.Tensor]:
    """`tensor` and what a trace computed it from, as far back as `follow` holds."""
    found, pending = {id(tensor): tensor}, [tensor]
    while pending:
        inputs = [each for each in pending.pop().op.inputs if id(each) not in found and follow(each)]
        found |= {id(each): each for each in inputs}
        pending += inputs
    return list(found.values())


_PER_BATCH = ("count", "progress", "random", "infos", "weight", "state")


def map_steps(function: Callable[[Any], Any], batch: BatchT) -> BatchT:
    """Apply `function` to every array that has an entry for each step."""
    changed = {
        name: tf.nest.map_structure(function, value)
        for name, value in zip(batch._fields, batch, strict=True)
        if value is not None and name not in _PER_BATCH
    }
    return batch._replace(**changed)


def padded(rollout: Rollout, length: int) -> Rollout:
    """A NumPy rollout with padding up to `length` steps."""
    extra = length - rollout.mask.shape[1]
    return map_steps(lambda x: np.pad(x, [(0, 0), (0, extra)] + [(0, 0)] * (x.ndim - 2)), rollout) if extra else rollout


def without_junk(rollout: Rollout) -> Rollout:
    """Zeros in the padding, so that whatever was there reaches no gradient."""
    return map_steps(lambda x: x if x.dtype == tf.uint8 else ops.zero_padding(x, rollout.mask), rollout)


def bucket(size: int, base: int) -> int:
    """The least of `base` × (1, 1.5, 2, 3, 4, 6, ...) that holds `size`. Few shapes mean few compilations."""
    while size > base:
        if size <= base * 3 // 2:
            return base * 3 // 2
        base *= 2
    return base
