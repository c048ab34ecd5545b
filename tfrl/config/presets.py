"""Named recipes. Each holds values for the config classes that it suits.

`with_her` holds values that apply only if the user turns on `her`.
`steps_per_iteration` is a total over environments, which becomes `rollout_steps` or `train_freq`.
"""

from collections.abc import Mapping
from typing import Any

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.off_policy import DDPGConfig, DQNConfig, OffPolicyConfig, SACConfig, TD3Config, XQCConfig
from tfrl.config.on_policy import NPGConfig, OnPolicyConfig, PPOConfig, TRPOConfig

PRESETS: dict[str, dict[type, dict[str, Any]]] = {
    "spinningup": {
        OnPolicyConfig: {
            "steps_per_iteration": 4000, "batch_size": 0, "gamma": 0.99, "gae_lambda": 0.97,
            "learning_rate": 3e-4, "critic_learning_rate": 1e-3, "critic_epochs": 80, "max_grad_norm": None,
            "hidden_sizes": (64, 64), "activation": "tanh", "initial_log_std": -0.5, "popart": False,
            "normalize_observations": False, "value_target": "reward_to_go", "lr_schedule": "constant",
            "max_episode_steps": 1000, "keep_time_limit": True,
        },
        PPOConfig: {"clip_range": 0.2, "update_epochs": 80, "target_kl": 0.01},
        NPGConfig: {"target_kl": 0.01, "cg_damping": 0.1, "cg_iters": 10},
        TRPOConfig: {"backtrack_iters": 10, "backtrack_coeff": 0.8},
    },
    "garage": {
        OnPolicyConfig: {
            "steps_per_iteration": 5000, "whole_episodes": True, "max_episode_steps": 500, "keep_time_limit": True,
            "gae_lambda": 1.0, "baseline": "linear", "value_target": "reward_to_go", "popart": False,
            "normalize_observations": False,
        },
        DDPGConfig: {
            "steps_per_iteration": 100, "gradient_steps": 50, "batch_size": 64, "tau": 0.01,
            "buffer_size": 1_000_000, "learning_starts": 10_000, "action_noise": "ou", "action_noise_scale": 0.3,
            "saturation_penalty": 0.0, "learning_rate": 1e-4, "critic_learning_rate": 1e-3,
            "normalize_observations": False, "her_k": 4,
            "with_her": {"target_update": "round", "clip_targets": True},
        },
    },
    "baselines": {
        DDPGConfig: {
            "gamma": 0.99, "tau": 0.001, "batch_size": 128, "learning_rate": 1e-4, "critic_learning_rate": 1e-3,
            "hidden_sizes": (64, 64), "activation": "relu", "layer_norm": True, "action_layer": 1,
            "output_init": 0.003, "preactivation_penalty": 1.0, "saturation_penalty": 0.0, "clip_targets": True,
        },
    },
    "her": {
        OffPolicyConfig: {"her": True, "gamma": 0.95, "tau": 0.01},
        DDPGConfig: {
            "clip_targets": True, "preactivation_penalty": 0.05, "saturation_penalty": 0.0,
            "action_noise_scale": 0.2, "epsilon": 0.3,
        },
        DQNConfig: {"clip_targets": True},
    },
    "mujoco": {
        OnPolicyConfig: {"total_steps": 1_000_000, "env_workers": "auto"},
        # At a discount of 0.99, a Hopper that runs fast and falls halfway is worth as much as one that stays up.
        PPOConfig: {
            "gamma": 0.995, "learning_rate": 3e-4, "critic_learning_rate": 1e-3, "lr_schedule": "linear",
            "batch_size": 256,
        },
        NPGConfig: {"cg_iters": 25, "critic_epochs": 20, "batch_size": 128},
        TD3Config: {"total_steps": 1_000_000, "learning_starts": 10_000, "env_workers": "auto"},
        SACConfig: {"total_steps": 1_000_000, "learning_starts": 10_000, "env_workers": "auto"},
        XQCConfig: {"total_steps": 100_000, "learning_starts": 5000, "env_workers": 0},
    },
    "rainbow": {
        DQNConfig: {
            "duelling": True, "n_step": 3, "prioritized_replay": True, "priority_exponent": 0.5,
            "value_head": "categorical",
        },
    },
    "tqc": {
        SACConfig: {"value_head": "quantile", "quantiles": 25, "dropped_quantiles": 2},
    },
    "rl2": {
        OnPolicyConfig: {
            "total_steps": 3_000_000, "sequence_model": "gru", "sequence_units": 64, "hidden_sizes": (64,),
            "encoder_sizes": (32,), "activation": "relu", "keyed_memory": True, "final_ent_coef": 0.0,
            "num_envs": 256, "rollout_steps": 1, "whole_episodes": True, "batch_size": 1280, "gae_lambda": 0.3,
            "ent_coef": 0.02, "critic_epochs": 3, "learning_rate": 2e-3, "lr_schedule": "linear",
            "eval_episodes": 1000,
        },
        PPOConfig: {"update_epochs": 2, "share_network": True, "vf_coef": 1.0},
    },
    "rl2-original": {
        OnPolicyConfig: {
            "total_steps": 12_500_000, "sequence_model": "gru", "sequence_units": 256, "hidden_sizes": (),
            "encoder_sizes": (), "keyed_memory": False, "share_network": False, "num_envs": 2500, "rollout_steps": 1,
            "whole_episodes": True, "batch_size": 0, "gae_lambda": 0.3, "ent_coef": 0.01, "learning_rate": 3e-4,
            "critic_learning_rate": 1e-3, "critic_epochs": 80, "max_grad_norm": None, "popart": False,
            "normalize_observations": False, "value_target": "reward_to_go", "eval_episodes": 1000,
        },
        PPOConfig: {"update_epochs": 1000, "target_kl": 0.01},
    },
    "rl2-pixels": {
        OnPolicyConfig: {
            "total_steps": 500_000, "image_size": (30, 40), "image_model": "small", "sequence_model": "gru",
            "sequence_units": 256, "hidden_sizes": (), "episodes_per_trial": 2, "num_envs": 8,
            "whole_episodes": False, "rollout_steps": 64, "batch_size": 256, "ent_coef": 0.01,
            "learning_rate": 5e-4, "lr_schedule": "linear", "critic_epochs": 3, "env_workers": "auto",
        },
        # Adam moves all 1,280 weights into a unit alike, which saturates the GRU within a few thousand steps.
        PPOConfig: {"share_network": True, "update_epochs": 3, "optimizer": "sgd", "learning_rate": 0.3},
    },
}  # fmt: skip


#: Algorithms that are presets of others here.
AS_PRESETS = {"tqc": "sac", "rainbow": "dqn"}


def preset_values(names: str, config_class: type, given: Mapping[str, object]) -> dict[str, Any]:
    """The settings of presets such as `mujoco,tqc` for one algorithm, given the user's own. Later ones override."""
    recipes = [_values_of(name, config_class, given) for name in names.split(",")]
    return {setting: value for recipe in recipes for setting, value in recipe.items()}


def _values_of(name: str, config_class: type, given: Mapping[str, object]) -> dict[str, Any]:
    key = str(name).strip().lower().replace("_", "-")
    if key not in PRESETS:
        raise UsageError(f"There is no preset {name!r}.{suggestion(key, PRESETS)}")
    parts = [PRESETS[key][ancestor] for ancestor in reversed(config_class.__mro__) if ancestor in PRESETS[key]]
    if not parts:
        suited = [other for other, recipe in PRESETS.items() if issubclass(config_class, tuple(recipe))]
        advice = f"Its presets are {', '.join(suited)}." if suited else "It has no presets."
        if key in AS_PRESETS:
            advice = f"It is for {AS_PRESETS[key]}. {advice}"
        raise UsageError(f"The preset {key} has no values for this algorithm. {advice}")
    values = {setting: value for part in parts for setting, value in part.items()}
    with_her = values.pop("with_her", {})
    return values | with_her if given.get("her") else values
