"""Reinforcement-learning trainers for TensorFlow 2 and Keras 3.

Names are imported on first use, so that `import tfrl` and `--help` do not wait for TensorFlow.
"""

import importlib
from typing import Any

from tfrl.tasks import register_tasks

__version__ = "0.3.0"

_NEED_TENSORFLOW = {
    "Trainer": "trainer",
    "OnPolicyTrainer": "algorithms.on_policy",
    "OffPolicyTrainer": "algorithms.off_policy",
    "VPG": "algorithms.vpg",
    "NPG": "algorithms.npg",
    "TRPO": "algorithms.trpo",
    "PPO": "algorithms.ppo",
    "DDPG": "algorithms.ddpg",
    "CDQ": "algorithms.cdq",
    "TD3": "algorithms.td3",
    "SAC": "algorithms.sac",
    "DQN": "algorithms.dqn",
    "compiled": "learning.compiler",
    "Rollout": "data.batches",
    "Transitions": "data.batches",
    "BoxHead": "models.unit_heads",
    "GreedyHead": "models.unit_heads",
    "SquashedGaussianHead": "models.unit_heads",
    "ReplayBuffer": "data.replay",
}
_HOMES = _NEED_TENSORFLOW | {
    "load": "loading",
    "setting": "config.fields",
    "UsageError": "common.errors",
    "NumericalError": "common.errors",
    "ActionNoise": "acting.noise",
    "Trials": "envs.trials",
    "Callback": "reporting.callbacks",
    "LiveCurve": "reporting.plots",
    "plot_runs": "reporting.plots",
}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name in ("distributed", "ops", "models"):
        return importlib.import_module(f"tfrl.{name}")
    if name not in _HOMES:
        raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
    if name in _NEED_TENSORFLOW:
        importlib.import_module("tfrl.distributed.startup").start()
    return getattr(importlib.import_module(f"tfrl.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__


register_tasks()
