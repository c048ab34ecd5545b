"""Measure one library's steady steps per second on one workload. The peers' Python runs this file too.

    python benchmarks/workloads.py WORKLOAD tfrl|sb3|sbx|env THREADS

Every library gets the same networks, and the same number and size of gradient steps, with no early stop.
"""

import json
import statistics
import sys
import tempfile
import time

SECONDS = 5
ON_POLICY = {
    "trpo": {"env": "HalfCheetah-v5", "envs": 8, "steps": 256, "batch": 128},
    "ppo": {"env": "HalfCheetah-v5", "envs": 8, "steps": 256, "batch": 64},
    "ppo-1env": {"env": "CartPole-v1", "envs": 1, "steps": 2048, "batch": 64},
    "ppo-lstm": {"env": "CartPole-v1", "envs": 8, "steps": 128, "batch": 256},
}
OFF_POLICY = {
    "ddpg": {"env": "Pendulum-v1", "envs": 1, "steps": 50, "batch": 128, "width": 64},
    "td3": {"env": "HalfCheetah-v5", "envs": 1, "steps": 50, "batch": 256, "width": 256},
}
WORKLOADS = ON_POLICY | OFF_POLICY
LEARNING_STARTS = 200


class Stopwatch:
    """After a warm-up that takes in all compilation, times whole iterations once for each line of input."""

    def __init__(self, warm_steps):
        self.warm_steps, self.began, self.done = warm_steps, None, False

    def finished(self, steps):
        elapsed = self.began and time.perf_counter() - self.began[1]
        if not self.done and (elapsed > SECONDS if self.began else steps >= self.warm_steps):
            print("rate", (steps - self.began[0]) / elapsed if self.began else 0, flush=True)
            self.done = sys.stdin.readline() != "go\n"
            self.began = steps, time.perf_counter()
        return self.done


def run_trainer(algorithm, watch, **settings):
    import tfrl

    class Clock(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            trainer.stop_training = trainer.communicator.rank == 0 and watch.finished(trainer.steps)

    with tempfile.TemporaryDirectory() as folder:
        trainer = getattr(tfrl, algorithm)(run_dir=folder, eval_every=0, verbose=0, **settings)
        history = trainer.train(10**9, callbacks=[Clock()])
    if trainer.communicator.rank == 0:
        steps = history["steps"][-1] - history["steps"][-2]
        seconds = {part: statistics.median(history[f"time/{part}"]) for part in ("collect", "update")}
        print("split", json.dumps({part: round(1e6 * each / steps, 1) for part, each in seconds.items()}))


def run_tfrl(name, work, watch):
    settings = {"env": work["env"], "num_envs": work["envs"], "batch_size": work["batch"]}
    if name in ON_POLICY:
        settings |= {"rollout_steps": work["steps"], "critic_epochs": 10, "hidden_sizes": (64, 64)}
        settings |= {"cg_iters": 10} if name == "trpo" else {"update_epochs": 10, "target_kl": None}
        settings |= {"sequence_model": "lstm", "sequence_units": 64} if name == "ppo-lstm" else {}
    else:
        settings |= {"train_freq": 50, "gradient_steps": 50, "hidden_sizes": [work["width"]] * 2}
        settings |= {"learning_starts": LEARNING_STARTS}
    run_trainer(name.split("-")[0].upper(), watch, **settings)


def peer_model(library, name, work):
    import numpy as np
    import sb3_contrib
    import stable_baselines3
    from stable_baselines3.common.env_util import make_vec_env
    from stable_baselines3.common.noise import NormalActionNoise

    home = __import__("sbx") if library == "sbx" else stable_baselines3
    env = make_vec_env(work["env"], work["envs"], seed=0)
    options = {"batch_size": work["batch"], "seed": 0}
    if name in OFF_POLICY:
        size = env.action_space.shape
        options |= {"train_freq": 50, "gradient_steps": 50, "learning_starts": LEARNING_STARTS}
        options |= {"action_noise": NormalActionNoise(np.zeros(size), np.full(size, 0.1))}
        options |= {"policy_kwargs": {"net_arch": [work["width"]] * 2}}
        return getattr(home, name.upper())("MlpPolicy", env, **options)
    options |= {"n_steps": work["steps"], "policy_kwargs": {"net_arch": [64, 64]}}
    if name == "trpo":
        return sb3_contrib.TRPO("MlpPolicy", env, **options | {"cg_max_steps": 10, "n_critic_updates": 10})
    if name == "ppo-lstm":
        options["policy_kwargs"]["lstm_hidden_size"] = 64
        return sb3_contrib.RecurrentPPO("MlpLstmPolicy", env, n_epochs=10, **options)
    return home.PPO("MlpPolicy", env, n_epochs=10, **options)


def run_peer(library, name, work, watch):
    from stable_baselines3.common.callbacks import BaseCallback

    class Clock(BaseCallback):
        def _on_rollout_start(self):
            watch.finished(self.model.num_timesteps)

        def _on_step(self):
            return not watch.done

    peer_model(library, name, work).learn(10**9, Clock())


def run_bare(work, watch):
    """The environment alone, on one core, with random actions drawn beforehand."""
    import gymnasium

    env = gymnasium.make(work["env"], disable_env_checker=True)
    env.reset(seed=0)
    actions, steps = [env.action_space.sample() for _ in range(1000)], 0
    actions = [action.tolist() if action.ndim == 0 else action for action in actions]
    while not watch.finished(steps):
        for action in actions:
            if any(env.step(action)[2:4]):
                env.reset()
        steps += len(actions)


if __name__ == "__main__":
    name, library, threads = sys.argv[1:]
    work = WORKLOADS[name]
    watch = Stopwatch(2 * work["envs"] * work["steps"] if name in ON_POLICY else 2 * LEARNING_STARTS)
    if library == "tfrl":
        run_tfrl(name, work, watch)
    elif library == "env":
        run_bare(work, watch)
    else:
        if library == "sb3":
            __import__("torch").set_num_threads(int(threads))
        run_peer(library, name, work, watch)
