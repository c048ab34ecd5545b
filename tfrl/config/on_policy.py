"""Settings of the on-policy algorithms."""

from dataclasses import dataclass
from typing import Literal

from tfrl.common.errors import UsageError
from tfrl.config.base import TRIALS, CriticConfig
from tfrl.config.fields import Needs, setting
from tfrl.config.limits import MAX_BATCH_STEPS, MAX_REPEATS, check_batch_steps
from tfrl.config.optional import OptionalSettings

CRITIC = Needs("baseline=network", lambda config: config.baseline == "network")
SEPARATE_CRITIC = Needs(
    "a critic network of its own (baseline=network, and no share_network)",
    lambda config: config.baseline == "network" and not config.share_network,
)


@dataclass(frozen=True)
class OnPolicyConfig(CriticConfig):
    """Settings of VPG, NPG, TRPO and PPO."""

    rollout_steps: int = setting(256, "Steps of each environment in an iteration.", low=1, high=MAX_BATCH_STEPS)
    whole_episodes: bool | None = setting(
        None, "Run on past rollout_steps until each episode ends. Unset: with episodes_per_trial or SNAIL."
    )
    keep_episodes: bool = setting(False, "Save every rollout under episodes/ in the run folder.")
    batch_size: int = setting(
        256, "Steps in a minibatch, over all workers; 0 is the whole rollout.", low=0, high=MAX_BATCH_STEPS
    )
    gae_lambda: float = setting(0.95, "The lambda of generalised advantage estimation.", low=0, high=1)
    value_target: Literal["gae", "reward_to_go"] = setting(
        "gae", "What the baseline learns: advantage plus value, or the discounted rewards."
    )
    baseline: object = setting(
        "network", "What estimates values, or your own object.", names=("network", "linear", "zero")
    )
    normalize_advantage: bool = setting(True, "Standardise advantages over the rollout.")
    positive_advantage: bool = setting(False, "Subtract the least advantage from all.")
    ent_coef: float = setting(0.0, "Weight of the entropy bonus.", low=0)
    final_ent_coef: float | None = setting(None, "Move that weight linearly to this value.", low=0)
    initial_log_std: float = setting(
        OptionalSettings.initial_log_std,
        "The starting log standard deviation of Gaussian actions, where they span -1 to 1.",
    )
    critic_epochs: int = setting(
        10, "Passes of the critic over each rollout.", low=0, high=MAX_REPEATS, needs=SEPARATE_CRITIC
    )
    critic_optimizer: object = setting(None, needs=SEPARATE_CRITIC)
    critic_learning_rate: float | None = setting(
        None,
        needs=Needs(
            f"{SEPARATE_CRITIC.words} and an optimizer given by name",
            lambda config: (
                SEPARATE_CRITIC.holds(config) and isinstance(config.critic_optimizer or config.optimizer, str)
            ),
        ),
    )
    share_network: bool = setting(False, "One network under both policy and critic, with one joint loss.")
    vf_coef: float = setting(
        0.5,
        "Weight of the critic in the joint loss.",
        low=0,
        needs=Needs("share_network", lambda config: config.share_network),
    )
    popart: bool = setting(True, needs=CRITIC)
    critic: object = setting(None, needs=CRITIC)

    sequence_model: object = setting(None, names=("gru", "lstm", "snail"))
    sequence_units: int = setting(
        64,
        "Units of the GRU or LSTM. SNAIL's filters and keys are a quarter of this.",
        needs=Needs(
            "sequence_model=gru, lstm or snail", lambda config: config.sequence_model in ("gru", "lstm", "snail")
        ),
    )
    keyed_memory: bool = setting(
        False,
        "File each step's outcome in the memory under a key of the observation that it came from.",
        needs=Needs(
            "trials, and sequence_model=gru or lstm",
            lambda config: config.episodes_per_trial and config.sequence_model in ("gru", "lstm"),
        ),
    )
    action_embedding: object = setting(
        None, "Embed the previous action: a size to learn, or a fixed matrix. Unset: one-hot.", needs=TRIALS
    )

    @property
    def builds_a_network(self) -> bool:
        return self.policy is None or (self.critic is None and self.baseline == "network")

    @property
    def finishes_episodes(self) -> bool:
        """`whole_episodes`, with its unset value decided."""
        if self.whole_episodes is None:
            return bool(self.episodes_per_trial) or self.sequence_model == "snail"
        return self.whole_episodes

    def check(self) -> None:
        super().check()
        check_batch_steps("num_envs × rollout_steps", self.num_envs * self.rollout_steps)
        if self.sequence_model == "snail" and not self.finishes_episodes:
            raise UsageError("SNAIL learns from whole episodes. Leave whole_episodes unset, or turn it on.")
        if self.share_network and (self.policy is not None or self.critic is not None):
            raise UsageError("share_network cannot join your own policy or critic. Pass the shared part as encoder.")
        if self.critic_keys and self.share_network:
            raise UsageError("With share_network the policy would see the critic_keys too. Turn one of them off.")
        if self.critic_keys and self.baseline == "zero":
            raise UsageError("critic_keys would be ignored: a baseline of zero sees nothing. Remove one of them.")
        if self.share_network and self.baseline != "network":
            raise UsageError("share_network needs a critic to share with. Set baseline to network.")


@dataclass(frozen=True)
class VPGConfig(OnPolicyConfig):
    """Settings of VPG."""

    total_steps: int = 300_000
    learning_rate: float = 5e-3
    batch_size: int = setting(256, "Steps in a minibatch of the critic; 0 is the whole rollout.", needs=SEPARATE_CRITIC)


@dataclass(frozen=True)
class PPOConfig(OnPolicyConfig):
    """Settings of PPO."""

    batch_size: int = 512
    max_grad_norm: float | None = 0.5
    update_epochs: int = setting(10, "Passes of the policy over each rollout.", low=1, high=MAX_REPEATS)
    clip_range: float = setting(0.2, "How far the probability ratio may move from 1.", above=0)
    target_kl: float | None = setting(None, "Stop the policy's passes at 1.5 times this KL.", above=0)


@dataclass(frozen=True)
class NPGConfig(OnPolicyConfig):
    """Settings of NPG."""

    target_kl: float = setting(0.01, "The trust region: the KL of one step.", above=0)
    final_target_kl: float | None = setting(None, "Move the trust region linearly to this value.", low=0)
    cg_iters: int = setting(15, "Iterations of conjugate gradient.", low=1, high=MAX_REPEATS)
    cg_damping: float = setting(0.1, "Added to the Fisher matrix's diagonal.", low=0)
    # The policy takes no optimizer steps, so these settings reach only the critic.
    learning_rate: float = setting(
        1e-3,
        "The critic's step size.",
        needs=Needs(
            "a critic network, an optimizer by name and no critic_learning_rate (target_kl sizes the policy's step)",
            lambda config: (
                CRITIC.holds(config) and config.critic_learning_rate is None and isinstance(config.optimizer, str)
            ),
        ),
    )
    optimizer: object = setting("adam", needs=CRITIC)
    lr_schedule: Literal["constant", "linear", "cosine"] = setting("constant", needs=CRITIC)
    max_grad_norm: float | None = setting(None, needs=CRITIC)
    batch_size: int = setting(256, "Steps in a minibatch of the critic; 0 is the whole rollout.", needs=CRITIC)

    def check(self) -> None:
        super().check()
        if self.share_network:
            raise UsageError(
                "With share_network the critic's update would move the policy out of its trust region. "
                "Turn it off, or use ppo."
            )


@dataclass(frozen=True)
class TRPOConfig(NPGConfig):
    """Settings of TRPO."""

    backtrack_iters: int = setting(10, "Step sizes that the line search tries.", low=1, high=MAX_REPEATS)
    backtrack_coeff: float = setting(0.8, "Ratio of each step size to the one before.", above=0, high=1)
