"""Speed beside Stable-Baselines3 and SBX, in turn, as medians of 3. Run it on an idle machine."""

import contextlib
import csv
import functools
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import psutil

from benchmarks import peers, results
from benchmarks.workloads import WORKLOADS

PEER_TRPO = """
import sys, torch
from sb3_contrib import TRPO
from stable_baselines3.common.env_util import make_vec_env
torch.set_num_threads(int(sys.argv[1]))
TRPO("MlpPolicy", make_vec_env("CartPole-v1", 8), n_steps=256).learn(100_000)
"""
#: Takes an algorithm, and its settings as JSON.
STEADY = """
import json, sys
from benchmarks.workloads import Stopwatch, run_trainer
run_trainer(sys.argv[1], Stopwatch(3 * 2048), **json.loads(sys.argv[2]))
"""
SYNCHRONISED_STEP = """
import json, time, numpy as np, tfrl
trainer = tfrl.PPO("Hopper-v5", verbose=0, eval_every=0, batch_size=16, update_epochs=4, critic_epochs=4)
history, communicator = trainer.train(5 * 2048), trainer.communicator
gradient, began = np.zeros(5000, np.float32), time.perf_counter()
for _ in range(2000):
    communicator.sum(gradient)
reduce = (time.perf_counter() - began) / 2000
if communicator.rank == 0:
    print(json.dumps([1e6 * np.median(history["time/update"][1:]) / 1024, 1e6 * reduce]))
"""


def in_turn(commands):
    """Steady steps per second. All contenders warm up and wait, and then each runs alone, three times over."""
    options = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "env": os.environ | results.QUIET}
    processes = {
        name: subprocess.Popen(command, stderr=subprocess.DEVNULL, **options) for name, command in commands.items()
    }

    def signal_all(name, number):
        """A contender that waits is stopped, since its threads or ranks might spin."""
        process = psutil.Process(processes[name].pid)
        for member in (process, *process.children(recursive=True)):
            member.send_signal(number)

    def tell(name, word):
        signal_all(name, signal.SIGCONT)
        print(word, file=processes[name].stdin, flush=True)

    def rate(name, go=True):
        if go:
            tell(name, "go")
        for line in processes[name].stdout:
            if line.startswith("rate "):
                signal_all(name, signal.SIGSTOP)
                return float(line.split()[1])
        raise RuntimeError(f"This failed; run it alone to see why: {commands[name]}")

    try:
        for name in processes:
            rate(name, go=False)
        rates = results.medians({name: functools.partial(rate, name) for name in processes})
    finally:
        for name in processes:
            with contextlib.suppress(OSError, psutil.Error):  # it has failed
                tell(name, "stop")
    for name, process in processes.items():
        for line in process.stdout:
            if line.startswith("split "):  # microseconds a step in collecting and in updating
                rates[f"{name}-split"] = json.loads(line.removeprefix("split "))
        process.wait()
    return rates


def workload(name):
    ours, theirs = ([python, "benchmarks/workloads.py", name] for python in (sys.executable, peers.python()))
    commands = {"tfrl": [*ours, "tfrl", "0"], "bare": [*ours, "env", "0"]}
    if WORKLOADS[name]["envs"] > 1:
        commands["tfrl-2"] = [*results.mpiexec(2), *commands["tfrl"]]
    commands |= {f"sb3-{threads}": [*theirs, "sb3", threads] for threads in "12"}
    return in_turn(commands | ({} if name in ("trpo", "ppo-lstm") else {"sbx": [*theirs, "sbx", "0"]}))


def whole_process(*command, python=sys.executable, status=0, check=lambda folder: None):
    """Seconds from start to exit, and peak memory in MB. `check` then sees what it left in its folder."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        process = subprocess.Popen([python, *command], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
        _, ending, usage = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        assert os.waitstatus_to_exitcode(ending) == status, command
        check(Path(folder))
        return seconds, usage.ru_maxrss / 1024


def solved_and_exported(folder):
    (run,) = folder.glob("runs/*")
    *_, last = csv.DictReader((run / "progress.csv").read_text().splitlines())
    assert float(last["eval/mean_return"]) >= 475 and (run / "policy/saved_model.pb").exists()


def default_command():
    memory = []

    def ours():
        seconds, peak = whole_process("-m", "tfrl.train", "--algo", "trpo", check=solved_and_exported)
        memory.append(round(peak))
        return seconds

    def theirs(threads):
        return whole_process("-c", PEER_TRPO, threads, python=peers.python())[0]

    threads = min("12", key=theirs)
    return results.medians({"tfrl": ours, "peer": lambda: theirs(threads)}) | {"peak_mb": max(memory)}


def quick_answers():
    return results.medians(
        {
            "help": lambda: whole_process("-m", "tfrl.train", "--help")[0],
            "mistake": lambda: whole_process("-m", "tfrl.train", "--algo", "ppo", "--gama", "1", status=2)[0],
        }
    )


def steady(algorithm, ranks=1, **settings):
    return [*results.mpiexec(ranks), sys.executable, "-c", STEADY, algorithm, json.dumps(settings)]


def two_workers(algorithm):
    return in_turn({str(ranks): steady(algorithm, ranks, env="Hopper-v5") for ranks in (1, 2)})


def synchronised_step():
    """Microseconds for a gradient step on so small a minibatch that nearly all of it is overhead."""
    alone, _ = results.measure("-c", SYNCHRONISED_STEP)
    together, reduce = results.measure("-c", SYNCHRONISED_STEP, launcher=results.mpiexec(2))
    return {"alone": round(alone), "two_ranks": round(together), "all_reduce": round(reduce)}


def long_time_limit():
    """Recurrent PPO on whole episodes of about 22 steps, with a time limit of 25 and of 250."""
    settings = {"sequence_model": "gru", "whole_episodes": True, "learning_rate": 0}
    return in_turn({str(limit): steady("PPO", max_episode_steps=limit, **settings) for limit in (25, 250)})


ROWS = {name: functools.partial(workload, name) for name in WORKLOADS} | {
    "default-command": default_command,
    "quick-answers": quick_answers,
    "workers-trpo": lambda: two_workers("TRPO"),
    "workers-ppo": lambda: two_workers("PPO"),
    "synchronised-step": synchronised_step,
    "long-time-limit": long_time_limit,
}

if __name__ == "__main__":
    results.command("speed", __doc__, ROWS)
