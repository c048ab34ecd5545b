"""Train one library until its last 20 training episodes average a return. The peers' Python runs this too.

    python benchmarks/racer.py TASK tfrl|sb3-1|sb3-2|sbx SEED BUDGET

SB3's number is its threads. This prints the steps taken, or null if the budget ran out.
"""

import collections
import json
import os
import sys

import gymnasium

#: Each task's algorithm, environment, return and budget. All libraries get tfrl's defaults.
TASKS = {
    "cartpole": ("PPO", "CartPole-v1", 475, 300_000),
    "pendulum": ("SAC", "Pendulum-v1", -200, 30_000),
    "hopper": ("PPO", "Hopper-v5", 2000, 1_000_000),
}
PEER_SETTINGS = {
    "PPO": {
        "n_steps": 256, "batch_size": 512, "learning_rate": 1e-3,
        "policy_kwargs": {"log_std_init": -0.5, "ortho_init": True},
    },
    "SAC": {
        "train_freq": 50, "gradient_steps": 50, "batch_size": 128, "learning_rate": 1e-3, "learning_starts": 1000,
        "ent_coef": "auto_0.2", "policy_kwargs": {"net_arch": [128, 128]},
    },
}  # fmt: skip


class FinishLine(gymnasium.Wrapper):
    """Watches all copies of the environment alike for every library, and ends the process."""

    returns, steps, total = collections.deque(maxlen=20), 0, 0.0

    def step(self, action):
        result = self.env.step(action)
        self.total += result[1]
        FinishLine.steps += 1
        if result[2] or result[3]:
            self.returns.append(self.total)
            self.total = 0.0
            if len(self.returns) == 20 and sum(self.returns) / 20 >= goal:
                print(json.dumps(self.steps), flush=True)
                os._exit(0)
        return result


if __name__ == "__main__":
    task, library, seed, budget = *sys.argv[1:3], *map(int, sys.argv[3:])
    algorithm, env, goal, _ = TASKS[task]
    if library == "tfrl":
        import tfrl

        getattr(tfrl, algorithm)(env, wrappers=[FinishLine], seed=seed, eval_every=0, verbose=0).train(budget)
    else:
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.vec_env import VecNormalize

        if library != "sbx":
            __import__("torch").set_num_threads(int(library[-1]))
        home = __import__("sbx" if library == "sbx" else "stable_baselines3")
        envs = make_vec_env(env, 8 if algorithm == "PPO" else 1, seed=seed, wrapper_class=FinishLine)
        envs = VecNormalize(envs, norm_reward=algorithm == "PPO")  # in place of PopArt
        getattr(home, algorithm)("MlpPolicy", envs, seed=seed, **PEER_SETTINGS[algorithm]).learn(budget)
    print("null")
