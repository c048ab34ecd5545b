"""The rows of the learning table."""

import statistics
from typing import NamedTuple


class Row(NamedTuple):
    algo: str
    env: str
    steps: int
    #: The median over seeds must be at least this or, for a control, below it. A row for comparison has none.
    target: float | None
    settings: dict = {}
    episodes: int = 100
    #: `mean_return`, `success_rate`, or `episode_return` for the mean over a trial's episodes.
    score: str = "mean_return"
    control: bool = False
    workers: int = 1
    seeds: tuple = (0, 1, 2)

    def score_of(self, evaluation):
        if self.score == "episode_return":
            return statistics.fmean(evaluation.mean_episode_returns)
        return getattr(evaluation, self.score)

    def is_met(self, scores):
        if self.target is None:
            return True
        median = statistics.median(scores)
        return median < self.target if self.control else median >= self.target


ROWS = {}
for algo in ("trpo", "ppo"):
    ROWS[f"cartpole-{algo}"] = Row(algo, "CartPole-v1", 100_000, 475)
    ROWS[f"cartpole-{algo}-2workers"] = Row(algo, "CartPole-v1", 100_000, 475, workers=2)
    ROWS[f"pendulum-{algo}"] = Row(algo, "Pendulum-v1", 400_000, -200)
for algo in ("vpg", "npg", "dqn"):
    ROWS[f"cartpole-{algo}"] = Row(algo, "CartPole-v1", 300_000, 450)
for algo in ("ddpg", "cdq", "td3", "sac"):
    ROWS[f"pendulum-{algo}"] = Row(algo, "Pendulum-v1", 30_000, -200)
for sync in ("gradients", "experience"):
    ROWS[f"pendulum-ddpg-2workers-{sync}"] = Row("ddpg", "Pendulum-v1", 30_000, -200, {"sync": sync}, workers=2)
for algo in ("ddpg", "cdq"):
    scaled = {"wrappers": ["benchmarks.tasks:thousandfold_rewards"], "popart": True}
    ROWS[f"pendulum-x1000-{algo}"] = Row(algo, "Pendulum-v1", 30_000, -200_000, scaled)
for algo in ("cdq", "td3"):
    ROWS[f"invertedpendulum-{algo}"] = Row(algo, "InvertedPendulum-v5", 50_000, 950, episodes=20)

SMALL = {"hidden_sizes": [64, 64], "batch_size": 128}
ROWS["mountaincar-ddpg"] = Row(
    "ddpg", "MountainCarContinuous-v0", 100_000, 90,
    SMALL | {"action_noise": "ou", "action_noise_scale": 1.0, "lr_schedule": "linear"},
)  # fmt: skip

for algo, targets in (("trpo", (1800, 2500, 3000)), ("ppo", (2000, 2300, 2800))):
    for task, target in zip(("HalfCheetah", "Hopper", "Walker2d"), targets, strict=True):
        ROWS[f"{task.lower()}-{algo}"] = Row(algo, f"{task}-v5", 1_000_000, target, {"preset": "mujoco"}, episodes=20)
ROWS["hopper-ppo-envpool"] = ROWS["hopper-ppo"]._replace(settings={"preset": "mujoco", "env_backend": "envpool"})
for algo in ("td3", "sac"):
    ROWS[f"halfcheetah-{algo}"] = Row(algo, "HalfCheetah-v5", 200_000, 5500, {"preset": "mujoco"}, episodes=20)


class FewSteps(NamedTuple):
    """XQC's target on a task at 100k steps, and the published returns on its v4."""

    target: int
    published_sac: int
    best_published: int
    best_published_at_300k: int


FEW_STEPS = {
    "HalfCheetah": FewSteps(7500, 6156, 9815, 11481),
    "Hopper": FewSteps(2200, 1103, 2828, 3674),
    "Walker2d": FewSteps(2800, 690, 3914, 6050),
    "Ant": FewSteps(2200, 747, 4176, 6200),
    "Humanoid": FewSteps(1800, 632, 6138, 10570),
}
#: Ant as it was in the version of the published results.
PUBLISHED_ANT = {"include_cfrc_ext_in_observation": False, "contact_cost_weight": 0}
#: The parts of XQC that add almost nothing to an update's time.
CHEAP_PARTS = {"n_step": 2, "pessimism": None, "lr_schedule": "linear"}
#: What is compared with XQC on the same tasks, from the same uniform steps.
RIVALS = {
    "td3": ("td3", {}),
    "td3-parts": ("td3", CHEAP_PARTS),
    "sac": ("sac", {}),
    "sac-parts": ("sac", CHEAP_PARTS),
    "tqc": ("sac", {"preset": "tqc"}),
}
for task, few_steps in FEW_STEPS.items():
    shared = {"learning_starts": 5000, "env_workers": 0, "env_kwargs": PUBLISHED_ANT if task == "Ant" else {}}
    row = Row("xqc", f"{task}-v5", 100_000, few_steps.target, shared, episodes=20)
    compared = row._replace(target=None, seeds=(0,))
    ROWS[f"{task.lower()}-xqc-100k"] = row
    ROWS[f"{task.lower()}-xqc-300k"] = compared._replace(steps=300_000)
    for name, (algo, settings) in RIVALS.items():
        ROWS[f"{task.lower()}-{name}-100k"] = compared._replace(algo=algo, settings=shared | settings)
ROWS["pendulum-tqc"] = Row("sac", "Pendulum-v1", 30_000, -200, {"preset": "tqc"})
ROWS["pendulum-xqc"] = Row("xqc", "Pendulum-v1", 30_000, -200)
ROWS["cartpole-rainbow"] = Row("dqn", "CartPole-v1", 300_000, 450, {"preset": "rainbow"})
ROWS["cartpole-munchausen"] = Row("dqn", "CartPole-v1", 300_000, 450, {"munchausen": True})

velocity = {"wrappers": ["benchmarks.tasks:only_velocity"]}
ROWS["velocity-sac-gru"] = Row("sac", "Pendulum-v1", 50_000, -250, velocity | {"sequence_model": "gru"})
ROWS["velocity-sac-no-memory"] = Row("sac", "Pendulum-v1", 50_000, -500, velocity, control=True)
hidden = {"wrappers": ["benchmarks.tasks:hide_velocities"]}
ROWS["hidden-dqn-gru"] = Row("dqn", "CartPole-v1", 300_000, 400, hidden | {"sequence_model": "gru"})

ROWS["fetchreach-ddpg"] = Row("ddpg", "FetchReach-v4", 20_000, 0.95, SMALL | {"preset": "her"}, score="success_rate")
for algo in ("ddpg", "dqn"):
    bits = {"preset": "her", "env_kwargs": {"continuous": algo == "ddpg"}, "batch_size": 128, "hidden_sizes": [256]}
    bits |= {"train_freq": 100, "gradient_steps": 25}
    ROWS[f"bits-{algo}"] = Row(algo, "tfrl/BitFlipping-v0", 200_000, 0.9, bits, score="success_rate")
    ROWS[f"bits-{algo}-no-her"] = ROWS[f"bits-{algo}"]._replace(
        settings=bits | {"her": False}, target=0.2, control=True
    )
ROWS["skills-cdq"] = Row(
    "cdq", "tfrl/Skills-v0", 200_000, 0.9,
    SMALL | {"gradient_steps": 10, "preactivation_penalty": 0.01, "gamma": 0.95, "lr_schedule": "linear"},
    score="success_rate",
)  # fmt: skip

WITH_MEMORY = {
    "ppo": {"num_envs": 64, "rollout_steps": 32, "batch_size": 512, "lr_schedule": "linear", "update_epochs": 4},
    "trpo": {
        "num_envs": 32, "rollout_steps": 128, "batch_size": 1024, "cg_iters": 10, "final_target_kl": 0,
        "ent_coef": 0.005,
    },
}  # fmt: skip
for algo, settings in WITH_MEMORY.items():
    hidden = {"wrappers": ["benchmarks.tasks:hide_velocities"]}
    ROWS[f"hidden-{algo}-no-memory"] = Row(algo, "CartPole-v1", 500_000, 100, hidden, control=True)
    hidden = hidden | {"sequence_units": 32, "hidden_sizes": [32], "critic_epochs": 4, "learning_rate": 2e-3} | settings
    for memory in ("gru", "lstm"):
        ROWS[f"hidden-{algo}-{memory}"] = Row(algo, "CartPole-v1", 500_000, 450, hidden | {"sequence_model": memory})

ROWS["vizdoom-ppo"] = Row(
    "ppo", "VizdoomBasic-v1", 500_000, 60,
    {"preset": "rl2-pixels", "env_kwargs": {"frame_skip": 4}},
    episodes=50, score="episode_return", seeds=(0,),
)  # fmt: skip
for memory, steps in (("gru", 3_000_000), ("snail", 1_000_000)):
    trials = {"preset": "rl2", "episodes_per_trial": 10, "sequence_model": memory}
    ROWS[f"bandit10-{memory}"] = Row("ppo", "tfrl/BernoulliBandit-v0", steps, 6.55, trials, episodes=10_000)
ROWS["bandit100-gru"] = Row(
    "ppo", "tfrl/BernoulliBandit-v0", 6_000_000, 76.0, {"preset": "rl2", "episodes_per_trial": 100}, episodes=10_000
)
ROWS["mdp-gru"] = Row(
    "ppo",
    "tfrl/TabularMDP-v0",
    3_000_000,
    135,
    {"preset": "rl2", "episodes_per_trial": 10, "gamma": 0.7, "num_envs": 64, "batch_size": 600},
    episodes=10_000,
)
for name, steps in (("bandit100-gru", 15_000_000), ("mdp-gru", 20_000_000)):
    ROWS[f"{name}-long"] = ROWS[name]._replace(steps=steps, seeds=(0,))

# The target is a quarter less cost than the 26.1 of uniform actions, over 1,000 episodes.
ROWS["simple-spread-ppo"] = Row(
    "ppo", "mpe2.simple_spread_v4:parallel_env", 1_000_000, -19.6, {"gamma": 0.9}, episodes=1000
)
ROWS["mountaincar-curiosity"] = Row("examples.curiosity:CuriousPPO", "MountainCar-v0", 1_000_000, -199)
ROWS["cartpole-scratch"] = Row("examples.reinforce:Reinforce", "CartPole-v1", 300_000, 400)

#: What others report for the same task. docs/benchmarks.md gives the sources.
PUBLISHED = {
    "cartpole-trpo": "500", "cartpole-ppo": "500", "pendulum-trpo": "−175", "pendulum-ppo": "−175",
    "pendulum-ddpg": "−152", "pendulum-td3": "−152", "pendulum-sac": "−152", "mountaincar-ddpg": "93.5 at 300k",
    "halfcheetah-trpo": "1,803", "hopper-trpo": "3,372", "walker2d-trpo": "4,502",
    "halfcheetah-ppo": "5,819", "hopper-ppo": "2,410", "walker2d-ppo": "3,479",
    "halfcheetah-td3": "9,656 at 1M", "halfcheetah-sac": "9,535 at 1M", "fetchreach-ddpg": "1.0",
    "hidden-ppo-lstm": "500", "bandit10-gru": "6.7", "bandit10-snail": "6.6", "bandit100-gru": "78.7",
    "mdp-gru": "156.2", "bandit100-gru-long": "78.7", "mdp-gru-long": "156.2",
}  # fmt: skip
