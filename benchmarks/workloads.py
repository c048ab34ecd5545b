"""The workloads of the speed table. Each library gets the same networks and gradient steps, with no early stop."""

from typing import NamedTuple

#: TRPO's iterations of conjugate gradient.
CG_ITERATIONS = 10
LEARNING_STARTS = 200


class Workload(NamedTuple):
    algorithm: str
    env: str
    num_envs: int
    #: The steps of each environment in an iteration. An off-policy algorithm then makes as many updates.
    steps: int
    batch_size: int
    #: Of both hidden layers, and of any LSTM.
    width: int = 64
    has_lstm: bool = False
    #: An on-policy algorithm's passes over a rollout.
    passes: int = 10
    #: tfrl's way of stepping the environments.
    env_workers: int | str = 0
    env_backend: str = "gymnasium"
    #: The peers' ways, of which the faster counts: `serial`, `processes` or `vector`.
    peer_stepping: tuple = ("serial",)

    @property
    def is_on_policy(self):
        return self.algorithm in ("PPO", "TRPO")

    @property
    def is_in_sbx(self):
        return self.algorithm != "TRPO" and not self.has_lstm

    @property
    def warm_up_steps(self):
        return 2 * (self.num_envs * self.steps if self.is_on_policy else LEARNING_STARTS)


HEAVY = {"env_workers": "auto", "peer_stepping": ("serial", "processes")}
WAITING = {"env_workers": "auto", "peer_stepping": ("processes",)}
BATCHED = {"env_backend": "vector", "peer_stepping": ("vector",)}
WORKLOADS = {
    "slow": Workload("PPO", "benchmarks.tasks:Slow-v0", num_envs=16, steps=128, batch_size=64, **WAITING),
    "uneven": Workload("PPO", "benchmarks.tasks:Uneven-v0", num_envs=16, steps=128, batch_size=64, **WAITING),
    "batched": Workload("PPO", "CartPole-v1", num_envs=1024, steps=32, batch_size=4096, passes=2, **BATCHED),
    "trpo": Workload("TRPO", "HalfCheetah-v5", num_envs=8, steps=256, batch_size=128, **HEAVY),
    "ppo": Workload("PPO", "HalfCheetah-v5", num_envs=8, steps=256, batch_size=64, **HEAVY),
    "ppo-1env": Workload("PPO", "CartPole-v1", num_envs=1, steps=2048, batch_size=64),
    "ppo-lstm": Workload("PPO", "CartPole-v1", num_envs=8, steps=128, batch_size=256, has_lstm=True),
    "ddpg": Workload("DDPG", "Pendulum-v1", num_envs=1, steps=50, batch_size=128),
    "td3": Workload("TD3", "HalfCheetah-v5", num_envs=1, steps=50, batch_size=256, width=256),
}
