"""How time and memory grow with the work, with the steps, and with the replay."""

import json

from benchmarks import results
from benchmarks.processes import json_from

OFF_POLICY = {"learning_starts": 0, "buffer_size": 100_000, "train_freq": 200, "gradient_steps": 50}
SMALL = {"hidden_sizes": [16], "batch_size": 16, "buffer_size": 5000, "train_freq": 200, "gradient_steps": 20}


def probe(function, *arguments):
    return lambda: json_from("-m", "benchmarks.probes", function, *map(json.dumps, arguments))


ROWS = {
    "cost-ppo": probe("cost", "PPO", {}),
    "cost-ppo-envs-x10": probe("cost", "PPO", {"num_envs": 80}),
    "cost-ppo-rollout-x10": probe("cost", "PPO", {"rollout_steps": 2560}),
    "cost-ppo-observation-x10": probe("cost", "PPO", {"env_kwargs": {"shape": [160]}}),
    "cost-ddpg": probe("cost", "DDPG", OFF_POLICY),
    "cost-ddpg-buffer-x10": probe("cost", "DDPG", OFF_POLICY | {"buffer_size": 1_000_000}),
    "growth-ppo": probe("growth", "PPO", 50_000, {"env": "CartPole-v1"}),
    "growth-ddpg": probe("growth", "DDPG", 20_000, SMALL),
    "image-replay": probe("image_replay"),
    "sampling": probe("sampling", "HalfCheetah-v5", False),
    "sampling-her": probe("sampling", "FetchReach-v4", True),
    "priorities-sac": probe("priorities", "SAC", "HalfCheetah-v5"),
    "priorities-dqn": probe("priorities", "DQN", "CartPole-v1"),
    "saving": probe("saving"),
}

if __name__ == "__main__":
    results.measure_rows("scaling", __doc__, ROWS)
