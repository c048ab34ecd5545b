"""The built-in algorithms by name, as far as they are known without TensorFlow."""

from tfrl.config import off_policy, offline, on_policy
from tfrl.config.base import Config

#: Each name that `--algo` takes, with its settings. The trainer class is `tfrl.<NAME>`.
ALGORITHMS: dict[str, type[Config]] = {
    "vpg": on_policy.VPGConfig,
    "npg": on_policy.NPGConfig,
    "trpo": on_policy.TRPOConfig,
    "ppo": on_policy.PPOConfig,
    "ddpg": off_policy.DDPGConfig,
    "cdq": off_policy.CDQConfig,
    "td3": off_policy.TD3Config,
    "sac": off_policy.SACConfig,
    "xqc": off_policy.XQCConfig,
    "dqn": off_policy.DQNConfig,
    "iql": offline.IQLConfig,
}
