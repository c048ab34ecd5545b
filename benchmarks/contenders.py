"""Train one library on one workload, in turns. The peers' Python runs this too.

python -m benchmarks.contenders WORKLOAD tfrl
python -m benchmarks.contenders WORKLOAD sb3-1|sb3-2|sbx serial|processes|vector
"""

import sys

import numpy as np

from benchmarks import peers
from benchmarks.stopwatch import Stopwatch, time_tfrl
from benchmarks.workloads import CG_ITERATIONS, LEARNING_STARTS, WORKLOADS


def tfrl_settings(workload):
    settings = {
        "env": workload.env,
        "env_backend": workload.env_backend,
        "env_workers": workload.env_workers,
        "num_envs": workload.num_envs,
        "batch_size": workload.batch_size,
        "hidden_sizes": [workload.width] * 2,
    }
    if not workload.is_on_policy:
        rounds = {"train_freq": workload.steps, "gradient_steps": workload.steps}
        return settings | rounds | {"learning_starts": LEARNING_STARTS}
    settings |= {"rollout_steps": workload.steps, "critic_epochs": workload.passes}
    if workload.has_lstm:
        settings |= {"sequence_model": "lstm", "sequence_units": workload.width}
    if workload.algorithm == "TRPO":
        return settings | {"cg_iters": CG_ITERATIONS}
    return settings | {"update_epochs": workload.passes, "target_kl": None}


def peer_model(library, workload, stepping):
    import sb3_contrib
    from stable_baselines3.common.noise import NormalActionNoise

    from benchmarks import peer_envs

    env = peer_envs.make(workload, stepping)  # before the library starts threads, since this may fork
    package = peers.import_library(library)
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
        return sb3_contrib.TRPO(
            "MlpPolicy", env, cg_max_steps=CG_ITERATIONS, n_critic_updates=workload.passes, **options
        )
    if workload.has_lstm:
        policy_kwargs["lstm_hidden_size"] = workload.width
        return sb3_contrib.RecurrentPPO("MlpLstmPolicy", env, n_epochs=workload.passes, **options)
    return package.PPO("MlpPolicy", env, n_epochs=workload.passes, **options)


def time_peer(library, workload, stepping, stopwatch):
    from stable_baselines3.common.callbacks import BaseCallback

    class Timer(BaseCallback):
        def _on_rollout_start(self):
            stopwatch.should_stop(self.model.num_timesteps)

        def _on_step(self):
            return not stopwatch.is_stopped

    peer_model(library, workload, stepping).learn(10**9, Timer())


def main(name, library, stepping="serial"):
    workload = WORKLOADS[name]
    stopwatch = Stopwatch(workload.warm_up_steps)
    if library == "tfrl":
        time_tfrl(workload.algorithm, stopwatch, **tfrl_settings(workload))
    else:
        time_peer(library, workload, stepping, stopwatch)


if __name__ == "__main__":
    main(*sys.argv[1:])
