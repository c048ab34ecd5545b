"""The speed of what a project does around training: acting on one observation, and a trial of a study."""

import subprocess
import sys
import tempfile
import time
from pathlib import Path

from benchmarks import peers, results
from benchmarks.processes import json_from, medians, whole_process
from tfrl.reporting.curves import read_run

TIME_CALLS = """
import timeit, gymnasium
observation, _ = gymnasium.make("{env}").reset(seed=0)
predict(observation)
print(1e6 * timeit.timeit(lambda: predict(observation), number=5000) / 5000)
"""
ACTORS = {
    "actor": "import tfrl; predict = tfrl.PPO('{env}').actor()",
    "predict": "import tfrl; predict = tfrl.PPO('{env}').predict",
    "sb3": "import functools, torch, stable_baselines3 as sb3; torch.set_num_threads(1)\n"
    "predict = functools.partial(sb3.PPO('MlpPolicy', '{env}').predict, deterministic=True)",
}
TRIAL_FLAGS = ("--algo", "ppo", "--total-steps", "20000")
TRIALS = 13


def one_observation(env):
    """Microseconds a call."""

    def timer(name):
        python = peers.python() if name == "sb3" else sys.executable
        return lambda: json_from("-c", (ACTORS[name] + TIME_CALLS).format(env=env), python=python)

    return medians({name: timer(name) for name in ACTORS})


def training_seconds(run):
    """The time of its iterations and evaluations, with the first, which compiles, counted as one of the others."""
    elapsed = read_run(run).columns["time/elapsed"]
    return (elapsed[-1] - elapsed[0]) * len(elapsed) / max(len(elapsed) - 1, 1)


def trial_overhead():
    """Seconds outside training: for the train command, and for each trial of a study after its first."""

    def cold_start():
        inside = []
        usage = whole_process(
            "-m",
            "tfrl.train",
            *TRIAL_FLAGS,
            "--run-dir=run",
            check=lambda at: inside.append(training_seconds(at / "run")),
        )
        return usage.seconds - inside[0]

    cold = medians({"cold": cold_start})
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "tfrl.tune", *TRIAL_FLAGS, f"--trials={TRIALS}", f"--run-dir={folder}"]
        endings = []
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as study:
            for line in study.stdout:
                if " trial " in line:
                    endings.append(time.perf_counter())
        inside = sum(map(training_seconds, sorted(Path(folder).glob("trial-*"))[1:]))
    return cold | {"trial": round((endings[-1] - endings[0] - inside) / (TRIALS - 1), 2)}


ROWS = {
    "actor-cartpole": lambda: one_observation("CartPole-v1"),
    "actor-halfcheetah": lambda: one_observation("HalfCheetah-v5"),
    "trial": trial_overhead,
}

if __name__ == "__main__":
    results.measure_rows("projects", __doc__, ROWS)
