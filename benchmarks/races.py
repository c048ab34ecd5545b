"""Seconds from the start of a process to a given return, beside SB3 and SBX. Run it on an idle machine."""

import functools
import sys
import time

from benchmarks import peers, results
from benchmarks.racer import TASKS


def run(task, library, seed, budget):
    """The seconds, and the steps if it finished."""
    python = sys.executable if library == "tfrl" else peers.python()
    began = time.perf_counter()
    steps = results.measure("benchmarks/racer.py", task, library, seed, budget, python=python)
    return round(time.perf_counter() - began, 1), steps


@functools.cache
def quicker_sb3(task):
    """Whichever of 1 and 2 threads is quicker over the race's first steps."""
    steps = 20_000 if TASKS[task][0] == "PPO" else 2000
    return min(("sb3-1", "sb3-2"), key=lambda library: run(task, library, 0, steps)[0])


def race(task, seed):
    libraries = {"tfrl": "tfrl", "sb3": quicker_sb3(task), "sbx": "sbx"}
    return {name: run(task, library, seed, TASKS[task][-1]) for name, library in libraries.items()}


if __name__ == "__main__":
    rows = {f"{task}/{seed}": functools.partial(race, task, seed) for task in TASKS for seed in range(3)}
    results.command("races", __doc__, rows)
