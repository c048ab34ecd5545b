"""The heads of off-policy algorithms, whose stored actions are flat and on one scale."""

import math
from collections.abc import Callable, Sequence
from typing import Protocol

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.common.types import Array, Nested, Scalar, Tensors
from tfrl.config.base import Config, scheduled
from tfrl.config.optional import OptionalSettings
from tfrl.envs.bounds import centre_and_radius, is_bounded
from tfrl.envs.skills import is_skill_space
from tfrl.envs.spaces import Layout, Part
from tfrl.models.heads import ILLEGAL, Head, cross_entropy, in_range, within_box
from tfrl.ops.random import Random

#: Maps stored actions to their values [batch].
ActionValues = Callable[[tf.Tensor], tf.Tensor]
#: A cloned action at its bound counts as this far out, where a tanh still passes a gradient.
CLONED_LIMIT = 0.995
#: The log standard deviation, before the tanh, that cloning gives to SAC's policy.
CLONED_LOG_STD = -1.5


class BatchContext(Protocol):
    """What a head reads from a batch of `Transitions`."""

    @property
    def random(self) -> Random: ...
    @property
    def progress(self) -> Scalar: ...
    @property
    def action_masks(self) -> "Array | None": ...


class OffPolicyHead(Head):
    """A head that acts in two stages, so that exploration can change a proposal before it becomes an action.

    The noise for exploration is `width` columns to add to the proposal, `width` to replace it with,
    and one that is 1 where it is replaced.
    """

    #: The entries of a proposal.
    width: int

    @property
    def noise_size(self) -> int:
        return self.policy_noise_size + 2 * self.width + 1

    @property
    def stored_dtype(self) -> np.dtype:
        """One action as the replay holds it."""
        return np.dtype(("f4", (self.width,)))

    def propose(self, outputs: tf.Tensor, noise: tf.Tensor | None = None) -> tf.Tensor:
        """The proposal `[batch, width]` for a policy's outputs. `noise` is that of its own distribution."""
        raise NotImplementedError

    def finish(self, proposal: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        """The legal action that is nearest to a proposal, as the replay stores it."""
        raise NotImplementedError

    def from_environment(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        """The inverse of `for_environment`."""
        raise NotImplementedError

    def exploration_columns(self, noise: Array) -> tuple[Array, Array, Array]:
        """The noise to add to a proposal, the proposal to replace it with, and whether to. Of an array, views."""
        start = self.policy_noise_size
        middle = start + self.width
        end = middle + self.width
        return noise[..., start:middle], noise[..., middle:end], noise[..., end:]

    def act(self, outputs: tf.Tensor, noise: tf.Tensor, mask: tf.Tensor | None) -> list[tf.Tensor]:
        added, replacement, is_replaced = self.exploration_columns(noise)
        proposal = self.propose(outputs, noise[:, : self.policy_noise_size]) + added
        return [self.finish(tf.where(is_replaced > 0, replacement, proposal), mask)]

    def nest(self, action: Sequence[Array]) -> Nested:
        return action[0]


class BoxHead(OffPolicyHead):
    """The head of DDPG and its kin: actions in [-1, 1], which stand for the bounds of a Box, or of several."""

    meaning = "the action before its tanh"

    def __init__(self, layout: Layout, config: Config) -> None:
        super().__init__(layout, config)
        self.boxes = self._boxes()
        for part in self.boxes:
            if part.is_discrete:
                raise UsageError(
                    f"This algorithm needs continuous actions, and {part.name} is {part.space}. Use dqn, ppo or trpo."
                )
            if not is_bounded(part.box).all():
                raise UsageError(
                    f"This algorithm needs bounded actions, and {part.name} is {part.space}. "
                    "Give it finite bounds, set action_low and action_high, or use ppo or trpo."
                )
        self.width = sum(part.size for part in self.boxes)
        self.size = self.width
        self.squash = not OptionalSettings.of(config).invert_gradients
        self.centre, self.radius = np.concatenate([centre_and_radius(part) for part in self.boxes], -1)

    def _boxes(self) -> list[Part]:
        return self.layout.parts

    def propose(self, outputs: tf.Tensor, noise: tf.Tensor | None = None) -> tf.Tensor:
        return tf.tanh(outputs) if self.squash else outputs

    def finish(self, proposal: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        return tf.clip_by_value(proposal, -1.0, 1.0)

    def perturb(self, actions: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Stored actions moved by `noise` of the same shape."""
        return self.finish(actions + noise)

    def judged(self, outputs: tf.Tensor, critic: ActionValues, batch: BatchContext) -> tf.Tensor:
        """The value that `critic` gives the action for `outputs`, with a gradient that reaches the policy."""
        return critic(self._differentiable(outputs))

    def cloning_loss(self, outputs: tf.Tensor, action: Sequence[tf.Tensor], mask: tf.Tensor | None) -> tf.Tensor:
        """The squared error of the proposal."""
        return tf.reduce_sum(self._squared_errors(self.propose(outputs), self.from_environment(action)), -1)

    def _squared_errors(self, proposal: tf.Tensor, stored: tf.Tensor) -> tf.Tensor:
        return tf.square(proposal - tf.clip_by_value(stored, -CLONED_LIMIT, CLONED_LIMIT))

    def _differentiable(self, outputs: tf.Tensor) -> tf.Tensor:
        return tf.tanh(outputs) if self.squash else _inverting_gradients(outputs)

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        pieces = tf.split(self.centre + self.radius * action[0], [part.size for part in self.boxes], -1)
        return list(map(within_box, self.boxes, pieces))

    def from_environment(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        pieces = [tf.reshape(values, [-1, part.size]) for part, values in zip(self.boxes, action, strict=True)]
        flat = tf.concat([tf.cast(piece, tf.float32) for piece in pieces], -1)
        return (flat - self.centre) / np.where(self.radius > 0, self.radius, np.float32(1))


@tf.custom_gradient
def _inverting_gradients(actions: tf.Tensor) -> tuple[tf.Tensor, Callable[[tf.Tensor], tf.Tensor]]:
    """The identity, with a loss's gradient scaled by the room left in the direction that it pushes."""
    return tf.identity(actions), lambda gradient: gradient * tf.where(gradient < 0, 1 - actions, actions + 1) / 2


class SkillHead(BoxHead):
    """Parameterised actions: K selectors, then the parameters of all K skills.

    A stored action has a one-hot selector, and zeros for the parameters of the other skills.
    """

    meaning = "a selector for each skill, then all parameters before their tanh"

    def __init__(self, layout: Layout, config: Config) -> None:
        super().__init__(layout, config)
        self.skill_count = len(self.boxes)
        self.gumbel_count = self.skill_count
        self.width += self.skill_count
        self.size = self.width
        #: `[skill, parameter]`: 1 where the parameter belongs to the skill.
        self.ownership = np.repeat(np.eye(self.skill_count, dtype=np.float32), [part.size for part in self.boxes], 1)
        optional = OptionalSettings.of(config)
        self.temperatures = (optional.skill_temperature, optional.final_skill_temperature)

    def _boxes(self) -> list[Part]:
        return self.layout.parts[1:]

    def propose(self, outputs: tf.Tensor, noise: tf.Tensor | None = None) -> tf.Tensor:
        selectors = outputs[:, : self.skill_count] if noise is None else outputs[:, : self.skill_count] + noise
        return tf.concat([selectors, super().propose(outputs[:, self.skill_count :])], -1)

    def finish(self, proposal: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        selectors = proposal[:, : self.skill_count]
        chosen = self._one_hot(selectors if mask is None else tf.where(mask, selectors, ILLEGAL))
        return self._masked(chosen, super().finish(proposal[:, self.skill_count :]))

    def perturb(self, actions: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self._masked(actions[:, : self.skill_count], super().finish((actions + noise)[:, self.skill_count :]))

    def judged(self, outputs: tf.Tensor, critic: ActionValues, batch: BatchContext) -> tf.Tensor:
        """Straight-through Gumbel-softmax: the chosen skill's value, with the softmax's gradient.

        A selector's gradient comes from its own skill's value. The critic's slope in the selector
        would not do: it is trained only on one-hot choices, and its slope between them means nothing.
        """
        scores = outputs[:, : self.skill_count] + batch.random.gumbel([outputs.shape[0], self.skill_count])
        if batch.action_masks is not None:
            scores = tf.where(batch.action_masks, scores, ILLEGAL)
        soft = tf.nn.softmax(scores / scheduled(*self.temperatures, batch.progress))
        chosen = self._one_hot(scores) + (soft - tf.stop_gradient(soft))
        parameters = self._differentiable(outputs[:, self.skill_count :])
        one_hots = [tf.one_hot([skill] * outputs.shape[0], self.skill_count) for skill in range(self.skill_count)]
        values = tf.stack([critic(self._masked(one_hot, parameters)) for one_hot in one_hots], -1)
        return tf.reduce_sum(chosen * values, -1)

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        skill = in_range(self.layout.parts[0], tf.argmax(action[0][:, : self.skill_count], -1, tf.int32))
        return [skill, *super().for_environment([action[0][:, self.skill_count :]])]

    def from_environment(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        chosen = tf.one_hot(action[0] - self.layout.parts[0].starts[0], self.skill_count)
        return self._masked(chosen, super().from_environment(action[1:]))

    def cloning_loss(self, outputs: tf.Tensor, action: Sequence[tf.Tensor], mask: tf.Tensor | None) -> tf.Tensor:
        """The cross-entropy of the skill, and the squared error of its own parameters."""
        sizes = [self.skill_count, -1]
        selectors, parameters = tf.split(self.propose(outputs), sizes, -1)
        chosen, cloned_parameters = tf.split(self.from_environment(action), sizes, -1)
        errors = self._squared_errors(parameters, cloned_parameters) * tf.matmul(chosen, self.ownership)
        logits = selectors if mask is None else tf.where(mask, selectors, ILLEGAL)
        return cross_entropy(logits, tf.argmax(chosen, -1)) + tf.reduce_sum(errors, -1)

    def _one_hot(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(tf.argmax(scores, -1, tf.int32), self.skill_count)

    def _masked(self, chosen: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        return tf.concat([chosen, parameters * tf.matmul(chosen, self.ownership)], -1)


def deterministic_head(layout: Layout, config: Config) -> BoxHead:
    """The head of DDPG and its kin for an action space."""
    if is_skill_space(layout.space):
        return SkillHead(layout, config)
    head = BoxHead(layout, config)
    optional = OptionalSettings.of(config)
    if optional.skill_temperature != OptionalSettings.skill_temperature or optional.final_skill_temperature:
        raise UsageError(f"The skill temperatures would be ignored: {layout.space} has no skills. Remove them.")
    return head


class SquashedGaussianHead(BoxHead):
    """The head of SAC: the tanh of a Gaussian whose mean and spread both come from the network."""

    meaning = "the Gaussian means, then their log standard deviations"
    has_distribution = True

    def __init__(self, layout: Layout, config: Config) -> None:
        super().__init__(layout, config)
        self.normal_count = self.width
        self.size = 2 * self.width

    def propose(self, outputs: tf.Tensor, noise: tf.Tensor | None = None) -> tf.Tensor:
        mean, std = self._gaussian(outputs)
        return tf.tanh(mean if noise is None else mean + std * noise)

    def sample(self, outputs: tf.Tensor, random: Random) -> tuple[tf.Tensor, tf.Tensor]:
        """Reparameterised actions and their log-probabilities, which stay finite where tanh saturates."""
        mean, std = self._gaussian(outputs)
        unsquashed = mean + std * random.normal(mean.shape)
        log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
        log_probs = tfp.distributions.Normal(mean, std).log_prob(unsquashed) - log_slope
        return tf.tanh(unsquashed), tf.reduce_sum(log_probs, -1)

    def describe_distribution(self, outputs: tf.Tensor, mask: tf.Tensor | None) -> Tensors:
        """The Gaussian before its tanh."""
        mean, std = self._gaussian(outputs)
        return {"mean": mean, "std": std}

    def cloning_loss(self, outputs: tf.Tensor, action: Sequence[tf.Tensor], mask: tf.Tensor | None) -> tf.Tensor:
        """The spread becomes small enough to keep what was cloned, and stays large enough to explore."""
        spread_error = tf.reduce_mean(tf.square(outputs[:, self.width :] - CLONED_LOG_STD), -1)
        return super().cloning_loss(outputs, action, mask) + 0.1 * spread_error

    def _gaussian(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = tf.split(outputs, 2, -1)
        return mean, tf.exp(tf.clip_by_value(log_std, -10.0, 2.0))


class GreedyHead(OffPolicyHead):
    """The head of DQN: the legal action with the largest Q, stored as its index from 0."""

    meaning = "a Q for each action"
    stored_dtype = np.dtype("i4")

    def __init__(self, layout: Layout, config: Config) -> None:
        super().__init__(layout, config)
        if not isinstance(layout.space, spaces.Discrete):
            raise UsageError(
                f"This algorithm needs one Discrete action, not {layout.space}. "
                "Use sac or td3 for a Box, and ppo or trpo for anything."
            )
        self.width = int(layout.space.n)
        self.size = self.width

    def propose(self, outputs: tf.Tensor, noise: tf.Tensor | None = None) -> tf.Tensor:
        return outputs

    def finish(self, proposal: tf.Tensor, mask: tf.Tensor | None = None) -> tf.Tensor:
        lowest = np.finfo(np.float32).min
        return tf.argmax(proposal if mask is None else tf.where(mask, proposal, lowest), -1, tf.int32)

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [in_range(self.layout.parts[0], action[0])]

    def from_environment(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.cast(action[0], tf.int32) - int(self.layout.parts[0].starts[0])

    def cloning_loss(self, outputs: tf.Tensor, action: Sequence[tf.Tensor], mask: tf.Tensor | None) -> tf.Tensor:
        """The cross-entropy, with Q for logits."""
        logits = outputs if mask is None else tf.where(mask, outputs, ILLEGAL)
        return cross_entropy(logits, self.from_environment(action))
