"""Train one library on one workload, in turns. The peers' Python runs this too.

python -m benchmarks.contenders WORKLOAD tfrl|sb3-1|sb3-2|sbx|bare
"""

import sys

import gymnasium
import numpy as np

from benchmarks import peers
from benchmarks.stopwatch import Stopwatch, time_tfrl
from benchmarks.workloads import CG_ITERATIONS, LEARNING_STARTS, PASSES, WORKLOADS


def tfrl_settings(workload):
    settings = {
        "env": workload.env,
        "num_envs": workload.num_envs,
        "batch_size": workload.batch_size,
        "hidden_sizes": [workload.width] * 2,
    }
    if not workload.is_on_policy:
        rounds = {"train_freq": workload.steps, "gradient_steps": workload.steps}
        return settings | rounds | {"learning_starts": LEARNING_STARTS}
    settings |= {"rollout_steps": workload.steps, "critic_epochs": PASSES}
    if workload.has_lstm:
        settings |= {"sequence_model": "lstm", "sequence_units": workload.width}
    if workload.algorithm == "TRPO":
        return settings | {"cg_iters": CG_ITERATIONS}
    return settings | {"update_epochs": PASSES, "target_kl": None}


def peer_model(library, workload):
    import sb3_contrib
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    package = peers.import_library(library)
    env = make_vec_env(workload.env, workload.num_envs, seed=0)
    policy_kwargs = {"net_arch": [workload.width] * 2}
    options = {"batch_size": workload.batch_size, "seed": 0, "policy_kwargs": policy_kwargs}
    if not workload.is_on_policy:
        shape = env.action_space.shape
        return getattr(package, workload.algorithm)(
            "MlpPolicy",
            env,
            train_freq=workload.steps,
            gradient_steps=workload.steps,
            learning_starts=LEARNING_STARTS,
            action_noise=NormalActionNoise(np.zeros(shape), np.full(shape, 0.1)),
            **options,
        )
    options["n_steps"] = workload.steps
    if workload.algorithm == "TRPO":
        return sb3_contrib.TRPO("MlpPolicy", env, cg_max_steps=CG_ITERATIONS, n_critic_updates=PASSES, **options)
    if workload.has_lstm:
        policy_kwargs["lstm_hidden_size"] = workload.width
        return sb3_contrib.RecurrentPPO("MlpLstmPolicy", env, n_epochs=PASSES, **options)
    return package.PPO("MlpPolicy", env, n_epochs=PASSES, **options)


def time_peer(library, workload, stopwatch):
    from stable_baselines3.common.callbacks import BaseCallback

    class Timer(BaseCallback):
        def _on_rollout_start(self):
            stopwatch.should_stop(self.model.num_timesteps)

        def _on_step(self):
            return not stopwatch.is_stopped

    peer_model(library, workload).learn(10**9, Timer())


def time_bare_environment(workload, stopwatch):
    """The environment alone, on one core, with random actions drawn beforehand."""
    env = gymnasium.make(workload.env, disable_env_checker=True)
    env.reset(seed=0)
    actions = [env.action_space.sample() for _ in range(1000)]
    if isinstance(env.action_space, gymnasium.spaces.Discrete):
        actions = list(map(int, actions))
    steps = 0
    while not stopwatch.should_stop(steps):
        for action in actions:
            _, _, terminated, truncated, _ = env.step(action)
            if terminated or truncated:
                env.reset()
        steps += len(actions)


def main(name, library):
    workload = WORKLOADS[name]
    stopwatch = Stopwatch(workload.warm_up_steps)
    if library == "tfrl":
        time_tfrl(workload.algorithm, stopwatch, **tfrl_settings(workload))
    elif library == "bare":
        time_bare_environment(workload, stopwatch)
    else:
        time_peer(library, workload, stopwatch)


if __name__ == "__main__":
    main(*sys.argv[1:])
