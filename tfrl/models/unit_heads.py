"""The heads of off-policy algorithms, whose stored actions are flat and on one scale."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tensorflow as tf
import tensorflow_probability as tfp
from gymnasium import spaces

from tfrl.common.errors import UsageError
from tfrl.config.base import scheduled
from tfrl.config.fields import settings_of
from tfrl.config.off_policy import DDPGConfig
from tfrl.envs.spaces import Layout, centre_and_radius, is_bounded
from tfrl.models.heads import ILLEGAL, Head, in_range, within_box
from tfrl.tasks.skills import is_skill_space

#: Maps stored actions to values [batch].
Critic = Callable[[tf.Tensor], tf.Tensor]
_TEMPERATURES = {n: settings_of(DDPGConfig)[n].default for n in ("skill_temperature", "final_skill_temperature")}


class UnitHead(Head):
    """Acts in two stages, so that exploration can change a proposal before it becomes an action.

    The noise for exploration is `width` columns to add to the proposal, `width` to replace it with,
    and one that is 1 where it is replaced.
    """

    #: The entries of a proposal.
    width: int

    @property
    def noise_size(self) -> int:
        return self.randomness + 2 * self.width + 1

    @property
    def stored_dtype(self) -> np.dtype:
        """One action as the replay holds it."""
        return np.dtype(("f4", (self.width,)))

    def propose(self, outputs: tf.Tensor, noise: Any = None) -> tf.Tensor:
        raise NotImplementedError

    def finish(self, proposal: tf.Tensor, mask: Any = None) -> tf.Tensor:
        raise NotImplementedError

    def from_environment(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        """The inverse of `for_environment`."""
        raise NotImplementedError

    def act(self, outputs: tf.Tensor, noise: tf.Tensor, mask: Any) -> list[tf.Tensor]:
        added, uniform, replace = tf.split(noise[:, self.randomness :], [self.width, self.width, 1], -1)
        proposal = self.propose(outputs, noise[:, : self.randomness]) + added
        return [self.finish(tf.where(replace > 0, uniform, proposal), mask)]

    def nest(self, action: Sequence[Any]) -> Any:
        return action[0]


class BoxHead(UnitHead):
    """Actions in [-1, 1], which stand for the bounds of a Box, or of several."""

    meaning = "the action before its tanh"

    def __init__(self, layout: Layout, config: Any) -> None:
        super().__init__(layout, config)
        self.boxes = self._boxes()
        for part in self.boxes:
            if part.is_discrete:
                raise UsageError(
                    f"This algorithm needs continuous actions, and {part.name} is {part.space}. Use dqn, ppo or trpo."
                )
            if not is_bounded(part.space).all():
                raise UsageError(
                    f"This algorithm needs bounded actions, and {part.name} is {part.space}. "
                    "Give it finite bounds, set action_low and action_high, or use ppo or trpo."
                )
        self.size = self.width = sum(part.size for part in self.boxes)
        self.squash = not getattr(config, "invert_gradients", False)
        self.centre, self.radius = np.concatenate([centre_and_radius(part) for part in self.boxes], -1)

    def _boxes(self) -> list[Any]:
        return self.layout.parts

    def propose(self, outputs: tf.Tensor, noise: Any = None) -> tf.Tensor:
        return tf.tanh(outputs) if self.squash else outputs

    def finish(self, proposal: tf.Tensor, mask: Any = None) -> tf.Tensor:
        return tf.clip_by_value(proposal, -1.0, 1.0)

    def perturb(self, actions: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        """Stored actions moved by `noise` of the same shape."""
        return self.finish(actions + noise)

    def judged(self, outputs: tf.Tensor, critic: Critic, batch: Any) -> tf.Tensor:
        """What `critic` makes of the action for `outputs`, with a gradient that reaches the policy."""
        return critic(self._differentiable(outputs))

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
def _inverting_gradients(actions: tf.Tensor) -> Any:
    """The identity, with a loss's gradient scaled by the room left in the direction that it pushes."""
    return tf.identity(actions), lambda g: g * tf.where(g < 0, 1 - actions, actions + 1) / 2


class SkillHead(BoxHead):
    """Parameterised actions: K selectors, then the parameters of all K skills.

    A stored action has a one-hot selector, and zeros for the parameters of the other skills.
    """

    meaning = "a selector for each skill, then all parameters before their tanh"

    def __init__(self, layout: Layout, config: Any) -> None:
        super().__init__(layout, config)
        self.skills = self.gumbels = len(self.boxes)
        self.size = self.width = self.skills + self.width
        self.owners = np.repeat(np.eye(self.skills, dtype=np.float32), [part.size for part in self.boxes], 1)
        self.temperatures = _temperatures(config)

    def _boxes(self) -> list[Any]:
        return self.layout.parts[1:]

    def propose(self, outputs: tf.Tensor, noise: Any = None) -> tf.Tensor:
        selectors = outputs[:, : self.skills] if noise is None else outputs[:, : self.skills] + noise
        return tf.concat([selectors, super().propose(outputs[:, self.skills :])], -1)

    def finish(self, proposal: tf.Tensor, mask: Any = None) -> tf.Tensor:
        selectors = proposal[:, : self.skills]
        chosen = self._one_hot(selectors if mask is None else tf.where(mask, selectors, ILLEGAL))
        return self._masked(chosen, super().finish(proposal[:, self.skills :]))

    def perturb(self, actions: tf.Tensor, noise: tf.Tensor) -> tf.Tensor:
        return self._masked(actions[:, : self.skills], super().finish((actions + noise)[:, self.skills :]))

    def judged(self, outputs: tf.Tensor, critic: Critic, batch: Any) -> tf.Tensor:
        """Straight-through Gumbel-softmax: the chosen skill's value, with the softmax's gradient.

        A selector's gradient comes from its own skill's value. The critic's slope in the selector
        would not do: it is trained only at one-hot corners, and its slope there means nothing.
        """
        scores = outputs[:, : self.skills] + batch.random.gumbel([outputs.shape[0], self.skills])
        if batch.action_masks is not None:
            scores = tf.where(batch.action_masks, scores, ILLEGAL)
        soft = tf.nn.softmax(scores / scheduled(*self.temperatures, batch.progress))
        chosen = self._one_hot(scores) + (soft - tf.stop_gradient(soft))
        parameters = self._differentiable(outputs[:, self.skills :])
        corners = [tf.one_hot([skill] * outputs.shape[0], self.skills) for skill in range(self.skills)]
        values = tf.stack([critic(self._masked(corner, parameters)) for corner in corners], -1)
        return tf.reduce_sum(chosen * values, -1)

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        skill = in_range(self.layout.parts[0], tf.argmax(action[0][:, : self.skills], -1, tf.int32))
        return [skill, *super().for_environment([action[0][:, self.skills :]])]

    def from_environment(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        chosen = tf.one_hot(action[0] - self.layout.parts[0].starts[0], self.skills)
        return self._masked(chosen, super().from_environment(action[1:]))

    def _one_hot(self, scores: tf.Tensor) -> tf.Tensor:
        return tf.one_hot(tf.argmax(scores, -1, tf.int32), self.skills)

    def _masked(self, chosen: tf.Tensor, parameters: tf.Tensor) -> tf.Tensor:
        return tf.concat([chosen, parameters * tf.matmul(chosen, self.owners)], -1)


def _temperatures(config: Any) -> tuple[float, float | None]:
    """The first and the final one. An algorithm without these settings gets their defaults."""
    first, last = (getattr(config, name, default) for name, default in _TEMPERATURES.items())
    return first, last


def deterministic_head(layout: Layout, config: Any) -> BoxHead:
    """The head of DDPG and its kin for an action space."""
    if is_skill_space(layout.space):
        return SkillHead(layout, config)
    head = BoxHead(layout, config)
    if _temperatures(config) != tuple(_TEMPERATURES.values()):
        raise UsageError(f"The skill temperatures would be ignored: {layout.space} has no skills. Remove them.")
    return head


class SquashedGaussianHead(BoxHead):
    """The tanh of a Gaussian whose mean and spread both come from the network."""

    meaning = "the Gaussian means, then their log standard deviations"

    def __init__(self, layout: Layout, config: Any) -> None:
        super().__init__(layout, config)
        self.normals, self.size = self.width, 2 * self.width

    def propose(self, outputs: tf.Tensor, noise: Any = None) -> tf.Tensor:
        mean, std = self._gaussian(outputs)
        return tf.tanh(mean if noise is None else mean + std * noise)

    def sample(self, outputs: tf.Tensor, random: Any) -> tuple[tf.Tensor, tf.Tensor]:
        """Reparameterised actions and their log-probabilities, which stay finite where tanh saturates."""
        mean, std = self._gaussian(outputs)
        unsquashed = mean + std * random.normal(mean.shape)
        log_slope = 2 * (math.log(2) - unsquashed - tf.nn.softplus(-2 * unsquashed))
        log_probs = tfp.distributions.Normal(mean, std).log_prob(unsquashed) - log_slope
        return tf.tanh(unsquashed), tf.reduce_sum(log_probs, -1)

    def _gaussian(self, outputs: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        mean, log_std = tf.split(outputs, 2, -1)
        return mean, tf.exp(tf.clip_by_value(log_std, -10.0, 2.0))


class GreedyHead(UnitHead):
    """The legal action with the largest Q, stored as its index from 0."""

    meaning = "a Q for each action"
    stored_dtype = np.dtype("i4")

    def __init__(self, layout: Layout, config: Any) -> None:
        super().__init__(layout, config)
        if not isinstance(layout.space, spaces.Discrete):
            raise UsageError(
                f"This algorithm needs one Discrete action, not {layout.space}. "
                "Use sac or td3 for a Box, and ppo or trpo for anything."
            )
        self.size = self.width = int(layout.space.n)

    def propose(self, outputs: tf.Tensor, noise: Any = None) -> tf.Tensor:
        return outputs

    def finish(self, proposal: tf.Tensor, mask: Any = None) -> tf.Tensor:
        lowest = np.finfo(np.float32).min
        return tf.argmax(proposal if mask is None else tf.where(mask, proposal, lowest), -1, tf.int32)

    def for_environment(self, action: Sequence[tf.Tensor]) -> list[tf.Tensor]:
        return [in_range(self.layout.parts[0], action[0])]

    def from_environment(self, action: Sequence[tf.Tensor]) -> tf.Tensor:
        return tf.cast(action[0] - self.layout.parts[0].starts[0], tf.int32)
