"""Small trainers, and ways to look inside and to run them."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np

import tfrl
from tests.support.envs import Noise
from tfrl.learning.inventory import Inventory

ROOT = Path(__file__).parents[2]


def small(algorithm, env=Noise, **settings):
    """A trainer whose iteration takes a moment. It runs eagerly unless told otherwise."""
    algorithm = getattr(tfrl, algorithm) if isinstance(algorithm, str) else algorithm
    base = {"verbose": 0, "eval_every": 0, "hidden_sizes": (4,), "run_eagerly": True, "num_envs": 2}
    if issubclass(algorithm, tfrl.OnPolicyTrainer):
        base |= {"rollout_steps": 8}
        if settings.get("baseline", "network") == "network" and not settings.get("share_network"):
            base |= {"critic_epochs": 1}
        base |= {"update_epochs": 1} if issubclass(algorithm, tfrl.PPO) else {}
    elif issubclass(algorithm, tfrl.OffPolicyTrainer):
        base |= {"train_freq": 8, "gradient_steps": 1, "learning_starts": 0, "batch_size": 8, "log_every": 0}
        base |= {"buffer_size": 1000}
    has_own_policy = "policy" in settings or algorithm is tfrl.DQN
    if has_own_policy and ("critic" in settings or "baseline" in settings):
        del base["hidden_sizes"]
    return algorithm(env, **base | settings)


def iterate(trainer, iterations=1, **options):
    for _ in range(iterations):
        history = trainer.train(more_steps=1, **options)
    return history


def flat(variables):
    return np.concatenate([np.ravel(variable.numpy()) for variable in variables]).astype(np.float64)


def inventory(trainer):
    found = Inventory(vars(trainer))
    found.scan()
    return found


def all_variables(trainer):
    """All weights, statistics and optimizer slots."""
    found = inventory(trainer)
    slots = [variable for optimizer in found.optimizers.values() for variable in optimizer.variables]
    return [*found.variables.values(), *slots]


def everything(trainer):
    return flat(all_variables(trainer))


def training_envs(trainer):
    return trainer._rollouts.episodes.collector.envs.groups[0].envs


def untimed(history):
    return {name: values for name, values in history.items() if not name.startswith("time/")}


class StopAt(tfrl.Callback):
    def __init__(self, iterations):
        self.iterations = iterations

    def on_iteration_end(self, trainer, metrics):
        trainer.stop_training = trainer.iterations >= self.iterations


def command_line(*arguments, ranks=1):
    launcher = [Path(sys.executable).with_name("mpiexec"), "-n", ranks] if ranks > 1 else []
    return [str(word) for word in (*launcher, sys.executable, *arguments)]


def environment(**changes):
    """The variables of a user's shell, with the tests importable."""
    own = {name: value for name, value in os.environ.items() if name != "TF_CPP_MIN_LOG_LEVEL"}
    return own | {"PYTHONPATH": str(ROOT)} | changes


def python(*arguments, ranks=1, status=0, timeout=300, **variables):
    done = subprocess.run(
        command_line(*arguments, ranks=ranks),
        capture_output=True,
        text=True,
        env=environment(**variables),
        timeout=timeout,
    )
    assert done.returncode == status or (status is None and done.returncode != 0), done.stdout + done.stderr
    return done
