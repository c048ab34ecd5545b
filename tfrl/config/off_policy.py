"""Settings of the off-policy algorithms."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Literal

from tfrl.common.errors import UsageError
from tfrl.config.base import BUILT_IN_NETWORK, MEMORY, Activation, CriticConfig, scheduled
from tfrl.config.fields import Needs, setting, unused
from tfrl.config.limits import MAX_BATCH_STEPS, MAX_REPEATS, MAX_WIDTH, check_batch_steps
from tfrl.config.optional import OptionalSettings

BUILT_IN_CRITIC = Needs("the built-in critic", lambda config: config.critic is None)
HER = Needs("her", lambda config: config.her)
PRIORITIES = Needs("prioritized_replay", lambda config: config.prioritized_replay)
MUNCHAUSEN = Needs("munchausen", lambda config: config.munchausen)
QUANTILES = Needs("value_head=quantile", lambda config: config.value_head == "quantile")
ValueHeadName = Literal["scalar", "categorical", "quantile"]
#: With memory, a minibatch has this many windows unless `batch_size` is given.
USUAL_WINDOWS = 8
#: The most steps that a target or a window can span.
MAX_SPAN = 100_000


@dataclass(frozen=True)
class OffPolicyConfig(CriticConfig):
    """Settings of DDPG, CDQ, TD3, SAC, XQC and DQN."""

    quick_task: ClassVar[str | None] = "Pendulum-v1"
    dense_init: ClassVar[Literal["orthogonal", "uniform"]] = "uniform"
    #: Updates per collected step while `gradient_steps` is unset.
    updates_per_step: ClassVar[float] = 1.0

    total_steps: int = 30_000
    num_envs: int = 1
    hidden_sizes: tuple[int, ...] = (128, 128)
    activation: Activation = "relu"
    observation_clip: float | None = 5.0
    popart_rate: float = 1e-3
    log_every: int = 1000

    buffer_size: int = setting(1_000_000, "Observations that the replay holds, over all workers.", low=2)
    replay_buffer: object = setting(None, "Your own replay: a class like tfrl.ReplayBuffer, or an instance.")
    dataset: object = setting(None, "Fill the replay with this dataset first: an .npz file or a Minari id.")
    learning_starts: int = setting(
        1000, "Steps before the first update, in which an untrained policy acts uniformly. With a dataset: 0.", low=0
    )
    cloning_steps: int | None = setting(
        20_000, "Steps after pretraining over which a pull toward the cloned policy fades. Unset: all.", low=0
    )
    train_freq: int = setting(50, "Steps of each environment in a round.", low=1, high=MAX_BATCH_STEPS)
    whole_episodes: bool = setting(False, "Update only between episodes, for a system that cannot pause in one.")
    overlap_updates: bool = setting(
        True,
        "Collect each round during the update before it, with the weights from before that update. "
        "It does not apply with whole_episodes, param_noise or several MPI ranks.",
    )
    gradient_steps: int | None = setting(
        None,
        "Updates in a round. Unset: one per collected step (xqc: two, dqn: a quarter), or half that with memory.",
        low=1,
        high=MAX_REPEATS,
    )
    batch_size: int = setting(
        128, "Transitions in a minibatch, over all workers. With memory: 8 windows.", low=1, high=MAX_BATCH_STEPS
    )
    n_step: int = setting(1, "Rewards that a target sums before it bootstraps.", low=1, high=MAX_SPAN)
    prioritized_replay: bool = setting(False, "Replay steps more often the larger their error was.")
    priority_exponent: float = setting(0.6, "The power of the error in a priority.", low=0, high=1, needs=PRIORITIES)
    importance_exponent: float = setting(
        0.4, "How far importance weights undo the priorities at first. It rises to 1.", low=0, high=1, needs=PRIORITIES
    )
    tau: float = setting(0.005, "How far targets move toward their networks. With memory: twice this.", above=0, high=1)
    target_update: Literal["step", "round"] = setting("step", "Move targets with each policy update, or once a round.")
    policy_delay: int = setting(
        1, "Critic updates for each update of the policy and the targets.", low=1, high=MAX_REPEATS
    )
    value_head: ValueHeadName = setting("scalar", "What a critic predicts: the mean return, or its distribution.")
    atoms: int = setting(
        101,
        "The returns to which a categorical head gives probabilities.",
        low=2,
        high=MAX_WIDTH,
        needs=Needs("value_head=categorical", lambda config: config.value_head == "categorical"),
    )
    quantiles: int = setting(
        25,
        "The quantiles of each critic.",
        low=2,
        high=MAX_WIDTH,
        needs=QUANTILES,
    )
    dropped_quantiles: int | None = setting(
        None,
        "Pool the critics' quantiles in a target, and drop this many of the largest for each critic. "
        "Unset: follow pessimism.",
        low=0,
        needs=QUANTILES,
    )
    pessimism: float | None = setting(
        1.0,
        "Where several critics disagree, 1 takes the least and 0 their mean. "
        "Unset: 0 until an episode terminates, and then 1.",
        low=0,
        high=1,
        needs=Needs("dropped_quantiles=none", lambda config: config.dropped_quantiles is None),
    )
    scale_returns: bool = setting(
        False, "Learn values in units of the spread of discounted returns. A categorical head turns this on."
    )
    clip_targets: bool = setting(False, "Clip targets to the returns that the rewards seen so far allow.")
    target_range: tuple[float, float] | None = setting(
        None, "Clip targets to this range of scaled returns. An end can be inf or -inf.", infinite=True
    )
    policy_l2: float = setting(
        0.0,
        "Weight of the L2 penalty on the policy's hidden kernels.",
        low=0,
        needs=Needs("the built-in policy", lambda config: config.policy is None),
    )
    critic_l2: float = setting(
        0.0, "Weight of the L2 penalty on the critic's hidden kernels.", low=0, needs=BUILT_IN_CRITIC
    )
    critic_sizes: tuple[int, ...] | None = setting(
        None, "Widths of the critics' hidden layers. Unset: hidden_sizes.", low=1, high=MAX_WIDTH, needs=BUILT_IN_CRITIC
    )
    action_layer: int = setting(0, "Hidden layers of the critic before the action joins.", low=0, needs=BUILT_IN_CRITIC)
    output_init: float | None = setting(
        None, "Start output weights uniform within this size.", above=0, needs=BUILT_IN_NETWORK
    )

    sequence_length: int = setting(
        32, "Consecutive steps in each window that a memory learns from.", low=1, high=MAX_SPAN, needs=MEMORY
    )
    burn_in: int = setting(
        8, "Steps before a window that only refresh its stored memory.", low=0, high=MAX_SPAN, needs=MEMORY
    )
    memory_lr_fraction: float = setting(
        1.0, "The memory's learning rate, as a share of the rest of its network's.", low=0, high=1, needs=MEMORY
    )

    action_noise: object = setting(
        "gaussian", "Noise added to actions, or your own tfrl.ActionNoise.", names=("gaussian", "ou", "none")
    )
    action_noise_scale: float = setting(
        0.1,
        "The noise's sigma, where actions span -1 to 1.",
        low=0,
        needs=Needs("action_noise=gaussian or ou", lambda config: config.action_noise in ("gaussian", "ou")),
    )
    epsilon: float = setting(0.0, "The chance of a uniform action.", low=0, high=1)
    final_epsilon: float | None = setting(None, "Move epsilon linearly to this value.", low=0, high=1)
    epsilon_fraction: float = setting(
        0.2,
        "The share of total_steps over which epsilon moves.",
        above=0,
        high=1,
        needs=Needs("final_epsilon", lambda config: config.final_epsilon is not None),
    )
    param_noise: float | None = setting(None, "Perturb the policy's weights, enough to move actions this far.", above=0)

    her: bool = setting(False, "Hindsight experience replay.")
    her_k: int = setting(4, "Relabelled transitions for each real one.", low=1, needs=HER)
    her_strategy: Literal["future", "final", "episode"] = setting("future", "Where new goals come from.", needs=HER)
    sync: Literal["gradients", "experience"] = setting(
        "gradients", "What workers share: gradients, or experience with one learner."
    )

    @classmethod
    def dependent_defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        defaults = super().dependent_defaults(settings)
        if settings.get("value_head") == "categorical":
            defaults["scale_returns"] = True
        if settings.get("sequence_model") is not None:
            defaults["batch_size"] = USUAL_WINDOWS * settings.get("sequence_length", cls.sequence_length)
            if settings.get("gradient_steps") is None:
                defaults["tau"] = 2 * cls.tau  # for half as many updates
        return defaults

    @property
    def has_memory(self) -> bool:
        """Whether the networks have memory, so that a minibatch is made of windows."""
        return self.sequence_model is not None

    @property
    def has_weights(self) -> bool:
        """Whether the transitions of a minibatch can count unequally."""
        return self.prioritized_replay or self.has_memory

    def updates_per_round(self, agents: int = 1) -> int:
        """`gradient_steps`, with its unset value decided, for environments that each have this many `agents`."""
        per_step = self.updates_per_step / 2 if self.has_memory else self.updates_per_step
        return self.gradient_steps or max(1, round(self.train_freq * self.num_envs * agents * per_step))

    def epsilon_at(self, progress: float) -> float:
        """The chance of a uniform action once `progress` of the budget is spent."""
        return float(scheduled(self.epsilon, self.final_epsilon, min(1.0, progress / self.epsilon_fraction)))

    def check(self) -> None:
        super().check()
        check_batch_steps("num_envs × train_freq", self.num_envs * self.train_freq)
        if self.clip_targets and self.gamma == 1:
            raise UsageError("clip_targets has no bound at gamma=1. Give target_range instead.")
        if self.target_range and self.target_range[0] >= self.target_range[1]:
            raise UsageError(f"target_range must be a low and then a high, not {self.target_range}.")
        critic_sizes = self.hidden_sizes if self.critic_sizes is None else self.critic_sizes
        if self.critic is None and self.action_layer > max(len(critic_sizes) - 1, 0):
            raise UsageError("action_layer must leave a hidden layer after the action joins. Lower it, or add a layer.")
        self._check_value_head()
        if self.has_memory:
            self._check_memory()

    def _check_value_head(self) -> None:
        if self.value_head == "categorical" and not self.scale_returns:
            raise UsageError("A categorical head gets its range from scale_returns. Leave that on.")
        if self.scale_returns and self.popart:
            cause = "A categorical head" if self.value_head == "categorical" else "scale_returns"
            raise UsageError(f"{cause} already sets the critics' scale. Turn popart off.")
        if self.popart_clip and self.value_head != "scalar":
            raise UsageError("popart_clip bounds single values, not quantiles. Give target_range instead.")
        if self.value_head == "quantile" and (self.dropped_quantiles or 0) >= self.quantiles:
            raise UsageError(f"dropped_quantiles must leave some of the {self.quantiles} quantiles. Lower it.")

    def _check_memory(self) -> None:
        if self.batch_size % self.sequence_length:
            raise UsageError(
                f"With memory a minibatch is made of windows of sequence_length={self.sequence_length} steps. "
                f"Make batch_size a multiple of that, not {self.batch_size}."
            )
        if self.critic is not None:
            raise UsageError("Your own critic is complete, so it cannot get a sequence_model. Pass it as encoder.")
        if self.her:
            raise UsageError("A stored memory has seen the real goal, so her cannot replace it. Turn one of them off.")
        if self.param_noise:
            raise UsageError("param_noise cannot be adapted for a policy with memory. Use action_noise or epsilon.")


@dataclass(frozen=True)
class DDPGConfig(OffPolicyConfig):
    """Settings of DDPG."""

    preactivation_penalty: float = setting(0.0, "Weight of the policy's squared output before its tanh.", low=0)
    saturation_penalty: float = setting(
        0.1,
        "Weight of the square of that output's excess over ±3, where the tanh passes almost no gradient.",
        low=0,
        needs=Needs("a tanh, which invert_gradients removes", lambda config: not config.invert_gradients),
    )
    invert_gradients: bool = setting(False, "Bound actions by scaling their gradients, with no tanh.")
    skill_temperature: float = setting(
        OptionalSettings.skill_temperature, "Temperature of the Gumbel-softmax over skills.", above=0
    )
    final_skill_temperature: float | None = setting(None, "Move that temperature linearly to this value.", above=0)


@dataclass(frozen=True)
class CDQConfig(DDPGConfig):
    """Settings of CDQ."""


@dataclass(frozen=True)
class TD3Config(CDQConfig):
    """Settings of TD3."""

    policy_delay: int = 2
    target_noise: float = setting(0.2, "Sigma of the noise on the target's action.", low=0)
    target_noise_clip: float = setting(0.5, "Clip that noise to this size.", low=0)


@dataclass(frozen=True)
class SACConfig(OffPolicyConfig):
    """Settings of SAC."""

    action_noise: object = "none"
    clip_targets: bool = setting(False, needs=unused("rewards do not bound SAC's targets, so give target_range"))
    initial_temperature: float = setting(0.2, "The entropy weight at the start. With scale_returns: 0.01.", above=0)
    target_entropy: float | None = setting(None, "The entropy to hold. Unset: minus the number of action values.")

    @classmethod
    def dependent_defaults(cls, settings: Mapping[str, Any]) -> dict[str, Any]:
        defaults = super().dependent_defaults(settings)
        if {**defaults, **settings}.get("scale_returns"):  # a whole return is then about 1
            defaults["initial_temperature"] = 0.01
        return defaults


@dataclass(frozen=True)
class XQCConfig(SACConfig):
    """Settings of XQC."""

    updates_per_step: ClassVar[float] = 2.0

    #: A round is then a whole number of the policy's delays, which compiles to a quicker loop.
    train_freq: int = 48
    batch_size: int = 64
    hidden_sizes: tuple[int, ...] = (128, 128)
    critic_sizes: tuple[int, ...] | None = (128, 128, 128)
    value_head: ValueHeadName = "categorical"
    scale_returns: bool = True
    initial_temperature: float = 0.01
    atoms: int = 51
    n_step: int = 2
    pessimism: float | None = None
    policy_delay: int = 3
    tau: float = 0.04
    learning_rate: float = 1e-3
    lr_schedule: Literal["constant", "linear", "cosine"] = "linear"
    final_lr_fraction: float = 0.05
    batch_norm: bool = setting(True, "Put BatchNorm before each hidden activation.", needs=BUILT_IN_NETWORK)
    weight_norm: bool = setting(True, "Keep each unit's incoming weights at norm 1.", needs=BUILT_IN_NETWORK)
    popart: bool = setting(False, needs=unused("XQC's critics have the scale of scale_returns"))
    output_init: float | None = setting(None, needs=Needs("weight_norm=False", lambda config: not config.weight_norm))
    sequence_model: object = setting(
        None, needs=unused("XQC's batch statistics do not suit windows of steps, so use sac")
    )

    def check(self) -> None:
        super().check()
        if self.batch_norm and self.layer_norm:
            raise UsageError("layer_norm takes the place of batch_norm. Turn one of them off.")


_NO_POLICY = unused("DQN's only network is its critic")


@dataclass(frozen=True)
class DQNConfig(OffPolicyConfig):
    """Settings of DQN."""

    quick_task: ClassVar[str | None] = "CartPole-v1"
    updates_per_step: ClassVar[float] = 0.25

    total_steps: int = 300_000
    train_freq: int = 64
    cloning_steps: int | None = None
    lr_schedule: Literal["constant", "linear", "cosine"] = "linear"
    tau: float = 0.01
    max_grad_norm: float | None = 10.0
    epsilon: float = 1.0
    final_epsilon: float | None = 0.05
    duelling: bool = setting(False, "Split Q into a value and advantages.", needs=BUILT_IN_CRITIC)
    munchausen: bool = setting(False, "Add the policy's scaled log-probability to rewards, and bootstrap softly.")
    munchausen_temperature: float = setting(
        0.03, "The temperature of that policy's softmax, in units of scaled reward.", above=0, needs=MUNCHAUSEN
    )
    munchausen_weight: float = setting(0.9, "The weight of that log-probability.", low=0, high=1, needs=MUNCHAUSEN)
    critic_sizes: tuple[int, ...] | None = setting(None, needs=unused("DQN has one network, so use hidden_sizes"))
    policy: object = setting(None, needs=_NO_POLICY)
    policy_l2: float = setting(0.0, needs=_NO_POLICY)
    critic_keys: tuple[str, ...] = setting((), needs=unused("DQN acts by its critic"))
    action_layer: int = setting(0, needs=unused("DQN's critic takes no action"))
    action_noise: object = setting("none", needs=unused("DQN's actions are discrete, so use epsilon"))
    critic_learning_rate: float | None = setting(None, needs=unused("DQN has one network, so use learning_rate"))

    @property
    def builds_a_network(self) -> bool:
        return self.critic is None

    def check(self) -> None:
        super().check()
        if self.munchausen and self.clip_targets:
            raise UsageError("Rewards do not bound Munchausen's targets. Give target_range in place of clip_targets.")
        if self.munchausen and self.dropped_quantiles is not None:
            raise UsageError("Munchausen's target mixes the quantiles of all actions. Remove dropped_quantiles.")
