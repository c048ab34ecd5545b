"""Runs that must resume bit for bit. As a command, this loads the stopped ones and finishes them."""

import sys

import tfrl

ON = {"num_envs": 2, "rollout_steps": 12, "batch_size": 8, "critic_epochs": 2, "lr_schedule": "linear"}
OFF = {"num_envs": 2, "train_freq": 12, "gradient_steps": 25, "batch_size": 8, "learning_starts": 30, "log_every": 0}
BITS = {"env": "tfrl/BitFlipping-v0", "env_kwargs": {"bits": 5, "continuous": True}}
REPLAY_OPTIONS = {"n_step": 3, "prioritized_replay": True, "value_head": "categorical", "atoms": 11}
CASES = {
    "ppo": ("PPO", ON | {"env": "CartPole-v1", "update_epochs": 2}),
    "trpo-mujoco": ("TRPO", ON | {"env": "Hopper-v5"}),
    "ppo-trials": (
        "PPO",
        ON | {"env": "tfrl/TabularMDP-v0", "sequence_model": "gru", "episodes_per_trial": 5, "whole_episodes": False},
    ),
    "vpg-seeded-trials": (
        "VPG",
        {
            "env": "CartPole-v1",
            "rollout_steps": 3,
            "num_envs": 8,
            "baseline": "linear",
            "sequence_model": "gru",
            "episodes_per_trial": 2,
            "whole_episodes": False,
            "jit_compile": False,
        },
    ),
    "cdq": (
        "CDQ",
        OFF | {"env": "Pendulum-v1", "popart": True, "param_noise": 0.2, "action_noise": "ou", "clip_targets": True},
    ),
    "ppo-lstm": ("PPO", ON | {"env": "CartPole-v1", "update_epochs": 2, "sequence_model": "lstm", "sequence_units": 4}),
    "ppo-images": ("PPO", ON | {"env": "tests.support.envs:Camera", "update_epochs": 2}),
    "xqc": ("XQC", OFF | {"env": "Pendulum-v1", "critic_sizes": (8,), "gradient_steps": 24}),
    "dqn-memory": (
        "DQN",
        OFF | {"env": "CartPole-v1", "preset": "rainbow", "sequence_model": "gru", "sequence_length": 4, "burn_in": 2},
    ),
    "dqn-images": ("DQN", OFF | {"env": "tests.support.envs:Camera", "gradient_steps": 3, "buffer_size": 100}),
    "ddpg-her": ("DDPG", OFF | BITS | {"her": True, "buffer_size": 100} | REPLAY_OPTIONS),
}


def make(case, run_dir):
    algorithm, settings = CASES[case]
    shared = {"total_steps": 240, "hidden_sizes": (8,), "eval_every": 72, "eval_episodes": 2, "verbose": 0}
    return getattr(tfrl, algorithm)(run_dir=run_dir, final_export=False, **shared | settings)


if __name__ == "__main__":
    for run in sys.argv[1:]:
        tfrl.load(run, trust=True).train()
