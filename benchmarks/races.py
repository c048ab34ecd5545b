"""Seconds from the start of a process to a given return, beside SBX, which is the faster peer for PPO and SAC."""

import functools
import sys
import time

from benchmarks import peers, results
from benchmarks.racer import TASKS


def race(task):
    """For each library, the seconds and steps of each seed."""
    finishes = {"tfrl": [], "sbx": []}
    for seed in range(3 if task == "cartpole" else 1):
        for library, python in (("tfrl", sys.executable), ("sbx", peers.python())):
            began = time.perf_counter()
            steps = results.measure("benchmarks/racer.py", task, library, seed, python=python)
            finishes[library].append([round(time.perf_counter() - began, 1), steps])
    return finishes


if __name__ == "__main__":
    results.command("races", __doc__, {task: functools.partial(race, task) for task in TASKS})
