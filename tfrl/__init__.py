"""Reinforcement-learning trainers for TensorFlow 2 and Keras 3.

Names are imported on first use, so that `import tfrl` and `--help` do not wait for TensorFlow.
"""

import importlib
from typing import TYPE_CHECKING

from tfrl.common.version import __version__ as __version__
from tfrl.tasks import register_tasks

#: The module of each public name that needs TensorFlow.
_WITH_TENSORFLOW = {
    "Trainer": "trainer",
    "compiled": "trainer",
    "Callback": "callbacks",
    "LiveCurve": "callbacks",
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
    "XQC": "algorithms.xqc",
    "DQN": "algorithms.dqn",
    "IQL": "algorithms.iql",
    "EarlyStopping": "callbacks",
    "evaluate_policy": "run.heuristics",
    "DatasetSampler": "data.dataset_sampler",
    "Baseline": "algorithms.baselines",
    "Agent": "acting.agent",
    "Environments": "acting.environments",
    "Signature": "acting.inference",
    "Exploration": "acting.exploration",
    "ParameterNoise": "acting.parameter_noise",
    "FeatureCache": "learning.features",
    "Rollout": "data.batches",
    "Transitions": "data.batches",
    "Plan": "data.minibatches",
    "Replay": "data.replay",
    "ReplayBuffer": "data.replay",
    "ReplayFormat": "data.rings",
    "Sampling": "data.replay",
    "ReplaySampler": "data.replay_sampler",
    "Hindsight": "data.hindsight",
    "NetworkFactory": "models.factory",
    "Network": "models.networks",
    "Policy": "models.networks",
    "Critic": "models.networks",
    "Distribution": "models.heads",
    "Head": "models.heads",
    "StochasticHead": "models.heads",
    "OffPolicyHead": "models.off_policy_heads",
    "BoxHead": "models.off_policy_heads",
    "GreedyHead": "models.off_policy_heads",
    "SquashedGaussianHead": "models.off_policy_heads",
    "ValueHead": "models.value_heads",
    "ScalarValueHead": "models.value_heads",
    "CategoricalValueHead": "models.value_heads",
    "QuantileValueHead": "models.value_heads",
    "Values": "models.value_heads",
    "ValueDistribution": "ops.distributions",
    "QFunction": "models.networks",
    "Windows": "models.windows",
    "PopArt": "models.popart",
    "Random": "ops.random",
}
#: The module of each other public name.
_WITHOUT_TENSORFLOW = {
    "load": "loading",
    "setting": "config.fields",
    "Needs": "config.fields",
    "UsageError": "common.errors",
    "EnvError": "common.errors",
    "NumericalError": "common.errors",
    "Stateful": "common.stateful",
    "Scope": "common.stateful",
    "Metrics": "common.types",
    "Nested": "common.types",
    "Communicator": "distributed.communicator",
    "Task": "envs.task",
    "Trials": "envs.trials",
    "ActionNoise": "acting.noise",
    "Evaluation": "reporting.evaluation",
    "History": "reporting.history",
    "Dataset": "data.dataset",
    "FrozenPolicy": "acting.frozen_policy",
    "compare_runs": "reporting.comparison",
    "Comparison": "reporting.comparison",
    "tune_hyperparameters": "tuning.study",
    "Tuning": "tuning.study",
    "plot_runs": "reporting.plots",
}
_SUBPACKAGES = ("distributed", "ops")

if TYPE_CHECKING:  # the same names, for editors
    from tfrl import distributed as distributed
    from tfrl import ops as ops
    from tfrl.acting.agent import Agent as Agent
    from tfrl.acting.environments import Environments as Environments
    from tfrl.acting.exploration import Exploration as Exploration
    from tfrl.acting.frozen_policy import FrozenPolicy as FrozenPolicy
    from tfrl.acting.inference import Signature as Signature
    from tfrl.acting.noise import ActionNoise as ActionNoise
    from tfrl.acting.parameter_noise import ParameterNoise as ParameterNoise
    from tfrl.algorithms.baselines import Baseline as Baseline
    from tfrl.algorithms.cdq import CDQ as CDQ
    from tfrl.algorithms.ddpg import DDPG as DDPG
    from tfrl.algorithms.dqn import DQN as DQN
    from tfrl.algorithms.iql import IQL as IQL
    from tfrl.algorithms.npg import NPG as NPG
    from tfrl.algorithms.off_policy import OffPolicyTrainer as OffPolicyTrainer
    from tfrl.algorithms.on_policy import OnPolicyTrainer as OnPolicyTrainer
    from tfrl.algorithms.ppo import PPO as PPO
    from tfrl.algorithms.sac import SAC as SAC
    from tfrl.algorithms.td3 import TD3 as TD3
    from tfrl.algorithms.trpo import TRPO as TRPO
    from tfrl.algorithms.vpg import VPG as VPG
    from tfrl.algorithms.xqc import XQC as XQC
    from tfrl.callbacks import Callback as Callback
    from tfrl.callbacks import EarlyStopping as EarlyStopping
    from tfrl.callbacks import LiveCurve as LiveCurve
    from tfrl.common.errors import EnvError as EnvError
    from tfrl.common.errors import NumericalError as NumericalError
    from tfrl.common.errors import UsageError as UsageError
    from tfrl.common.stateful import Scope as Scope
    from tfrl.common.stateful import Stateful as Stateful
    from tfrl.common.types import Metrics as Metrics
    from tfrl.common.types import Nested as Nested
    from tfrl.config.fields import Needs as Needs
    from tfrl.config.fields import setting as setting
    from tfrl.data.batches import Rollout as Rollout
    from tfrl.data.batches import Transitions as Transitions
    from tfrl.data.dataset import Dataset as Dataset
    from tfrl.data.dataset_sampler import DatasetSampler as DatasetSampler
    from tfrl.data.hindsight import Hindsight as Hindsight
    from tfrl.data.minibatches import Plan as Plan
    from tfrl.data.replay import Replay as Replay
    from tfrl.data.replay import ReplayBuffer as ReplayBuffer
    from tfrl.data.replay import Sampling as Sampling
    from tfrl.data.replay_sampler import ReplaySampler as ReplaySampler
    from tfrl.data.rings import ReplayFormat as ReplayFormat
    from tfrl.distributed.communicator import Communicator as Communicator
    from tfrl.envs.task import Task as Task
    from tfrl.envs.trials import Trials as Trials
    from tfrl.learning.features import FeatureCache as FeatureCache
    from tfrl.loading import load as load
    from tfrl.models.factory import NetworkFactory as NetworkFactory
    from tfrl.models.heads import Distribution as Distribution
    from tfrl.models.heads import Head as Head
    from tfrl.models.heads import StochasticHead as StochasticHead
    from tfrl.models.networks import Critic as Critic
    from tfrl.models.networks import Network as Network
    from tfrl.models.networks import Policy as Policy
    from tfrl.models.networks import QFunction as QFunction
    from tfrl.models.off_policy_heads import BoxHead as BoxHead
    from tfrl.models.off_policy_heads import GreedyHead as GreedyHead
    from tfrl.models.off_policy_heads import OffPolicyHead as OffPolicyHead
    from tfrl.models.off_policy_heads import SquashedGaussianHead as SquashedGaussianHead
    from tfrl.models.popart import PopArt as PopArt
    from tfrl.models.value_heads import CategoricalValueHead as CategoricalValueHead
    from tfrl.models.value_heads import QuantileValueHead as QuantileValueHead
    from tfrl.models.value_heads import ScalarValueHead as ScalarValueHead
    from tfrl.models.value_heads import ValueHead as ValueHead
    from tfrl.models.value_heads import Values as Values
    from tfrl.models.windows import Windows as Windows
    from tfrl.ops.distributions import ValueDistribution as ValueDistribution
    from tfrl.ops.random import Random as Random
    from tfrl.reporting.comparison import Comparison as Comparison
    from tfrl.reporting.comparison import compare_runs as compare_runs
    from tfrl.reporting.evaluation import Evaluation as Evaluation
    from tfrl.reporting.history import History as History
    from tfrl.reporting.plots import plot_runs as plot_runs
    from tfrl.run.heuristics import evaluate_policy as evaluate_policy
    from tfrl.trainer import Trainer as Trainer
    from tfrl.trainer import compiled as compiled
    from tfrl.tuning.study import Tuning as Tuning
    from tfrl.tuning.study import tune_hyperparameters as tune_hyperparameters
else:
    __all__ = sorted(_WITH_TENSORFLOW | _WITHOUT_TENSORFLOW)

    def __getattr__(name: str) -> object:
        if name in _SUBPACKAGES:
            return importlib.import_module(f"tfrl.{name}")
        if name in _WITH_TENSORFLOW:
            importlib.import_module("tfrl.distributed.startup").start_tensorflow()
        module = _WITH_TENSORFLOW.get(name) or _WITHOUT_TENSORFLOW.get(name)
        if module is None:
            raise AttributeError(f"module 'tfrl' has no attribute {name!r}")
        return getattr(importlib.import_module(f"tfrl.{module}"), name)

    def __dir__() -> list[str]:
        return sorted([*__all__, *_SUBPACKAGES])


register_tasks()
