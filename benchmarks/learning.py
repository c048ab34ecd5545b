"""Train the rows of the learning table, and print it. Finished runs are kept and not repeated.

    python -m benchmarks.learning                      every row
    python -m benchmarks.learning 'cartpole-*' --again
    python -m benchmarks.learning hopper-ppo --seeds 10 11 --set '{"gamma": 0.995}'

With --set or seeds from 10 on, the runs are for tuning, and are not kept.
"""

import concurrent.futures
import gc
import json
import sys
import time

import numpy as np

from benchmarks import results, tables
from benchmarks.learning_rows import ROWS
from benchmarks.processes import ONE_THREAD, json_from
from tfrl.distributed import world
from tfrl.loading import find_trainer_class

CURVE_POINTS = 25
FIRST_TUNING_SEED = 10


def train(name, seed, changes):
    """Train one seed in this process. Rank 0 evaluates the final policy, and returns the result."""
    row = ROWS[name]
    trainer_class = find_trainer_class(row.algo)
    gc.freeze()  # as the train command does
    began = time.monotonic()
    settings = {"total_steps": row.steps, "seed": seed, "verbose": 0, "eval_every": 0} | row.settings | changes
    with trainer_class(row.env, **settings) as trainer:
        history = trainer.train()
        seconds = time.monotonic() - began
        if trainer.communicator.rank > 0:
            return None
        score = row.score_of(trainer.evaluate(row.episodes))
    return {"score": round(float(score), 3), "seconds": round(seconds), "curve": short_curve(history)}


def short_curve(history):
    """A few points of `[steps, mean return]`."""
    steps = np.array(history["steps"])
    returns = np.array(history["episode/mean_return"])
    pieces = np.array_split(np.flatnonzero(~np.isnan(returns)), CURVE_POINTS)
    return [[int(steps[piece[-1]]), float(f"{returns[piece].mean():.4g}")] for piece in pieces if len(piece)]


def train_in_new_process(name, seeds, changes):
    """Train some seeds of a row, one after another."""
    arguments = ["-m", "benchmarks.learning", name, "--here", "--seeds", *seeds, "--set", json.dumps(changes)]
    runs = json_from(*arguments, ranks=ROWS[name].workers, variables=ONE_THREAD)
    for seed, run in zip(seeds, runs, strict=True):
        if not changes and seed < FIRST_TUNING_SEED:
            results.keep("learning", f"{name}/{seed}", run)
        curve = " ".join(f"{mean_return:g}" for _, mean_return in run["curve"][1::3])
        print(f"{name} seed {seed} {changes or ''}: {run['score']:g} in {run['seconds']} s ({curve})", flush=True)


def main():
    parser = results.row_parser(__doc__, ROWS)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--set", type=json.loads, default={}, help="Settings to change, as JSON.")
    parser.add_argument("--jobs", type=int, default=2, help="Runs at once, on one thread each.")
    parser.add_argument("--here", action="store_true", help="Train in this process, and print the results as JSON.")
    options = parser.parse_args()
    names = results.selected_rows(options)
    if options.here:
        runs = [train(name, seed, options.set) for name in names for seed in options.seeds or ROWS[name].seeds]
        if world().rank == 0:
            print(json.dumps(runs))
        return

    finished = {} if options.again or options.set else results.read("learning")
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        jobs = []
        for name in names:
            if seeds := [seed for seed in options.seeds or ROWS[name].seeds if f"{name}/{seed}" not in finished]:
                jobs.append(pool.submit(train_in_new_process, name, seeds, options.set))
        for job in jobs:
            job.result()
    if not options.seeds and not options.set:
        print(tables.learning(names))
        all_met = all(ROWS[name].is_met(tables.by_seed(name, "score")) for name in names)
        sys.exit(0 if all_met else 1)


if __name__ == "__main__":
    main()
