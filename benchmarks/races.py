"""Seconds from the start of a process to a given return, beside SB3 and SBX. Run it on an idle machine."""

import functools
import sys
import time

from benchmarks import peers, results
from benchmarks.racer import TASKS


def race(task, seed):
    """Each library's seconds and steps."""
    finishes = {}
    for library, python in (("tfrl", sys.executable), ("sb3", peers.python()), ("sbx", peers.python())):
        began = time.perf_counter()
        steps = results.measure("benchmarks/racer.py", task, library, seed, python=python)
        finishes[library] = [round(time.perf_counter() - began, 1), steps]
    return finishes


if __name__ == "__main__":
    rows = {f"{task}/{seed}": functools.partial(race, task, seed) for task in TASKS for seed in range(3)}
    results.command("races", __doc__, rows)
