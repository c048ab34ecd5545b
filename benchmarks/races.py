"""Seconds from the start of a process to a given return, beside SB3 and SBX. Run it on an idle machine."""

import functools
import subprocess
import sys
import time
from typing import NamedTuple

from benchmarks import peers, results
from benchmarks.processes import json_from
from benchmarks.racer import OPEN_RACES, RACES

#: In an open race, the peer is stopped at this multiple of tfrl's time.
PATIENCE = 5


class Finish(NamedTuple):
    seconds: float
    #: `None` if the budget or the time ran out.
    steps: int | None


def run(name, library, seed, budget, timeout=None):
    python = sys.executable if library == "tfrl" else peers.python()
    began = time.perf_counter()
    try:
        steps = json_from("-m", "benchmarks.racer", name, library, seed, budget, python=python, timeout=timeout)
    except subprocess.TimeoutExpired:
        steps = None
    return Finish(round(time.perf_counter() - began, 1), steps)


@functools.cache
def quicker_sb3(name):
    """Whichever of 1 and 2 threads is quicker over the race's first steps."""
    steps = 20_000 if RACES[name].algorithm == "PPO" else 2000
    return min(peers.SB3, key=lambda library: run(name, library, seed=0, budget=steps).seconds)


def run_all(name, seed):
    libraries = {"tfrl": "tfrl", "sb3": quicker_sb3(name), "sbx": "sbx"}
    return {label: run(name, library, seed, RACES[name].budget) for label, library in libraries.items()}


def run_open(name, seed):
    ours = run(name, "tfrl", seed, OPEN_RACES[name].budget)
    return {"tfrl": ours, "sbx": run(name, "sbx", seed, budget=10**7, timeout=PATIENCE * ours.seconds)}


if __name__ == "__main__":
    rows = {f"{name}/{seed}": functools.partial(run_all, name, seed) for name in RACES for seed in range(3)}
    rows |= {f"{name}/{seed}": functools.partial(run_open, name, seed) for name in OPEN_RACES for seed in range(3)}
    results.measure_rows("races", __doc__, rows)
