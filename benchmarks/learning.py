"""Train the rows of the learning table, and print it. Finished runs are kept and not repeated.

    python -m benchmarks.learning                      every row
    python -m benchmarks.learning 'cartpole-*' --again
    python -m benchmarks.learning hopper-ppo --seeds 10 11 --set '{"gamma": 0.995}'

With --set or seeds from 10 on, the runs are for tuning, and are not kept.
"""

import argparse
import concurrent.futures
import gc
import json
import sys
import time

from benchmarks import results, tables
from benchmarks.learning_rows import ROWS

CURVE_POINTS = 25


def train(name, seed, changes):
    """Train one seed in this process, and evaluate its final policy."""
    import numpy as np

    import tfrl

    tfrl.Trainer  # noqa: B018 (starts TensorFlow before the clock does)
    from tfrl.loading import trainer_class

    gc.freeze()  # as the train command does
    row = ROWS[name]
    began = time.monotonic()
    settings = {"total_steps": row.steps, "seed": seed, "verbose": 0, "eval_every": 0} | row.settings | changes
    with trainer_class(row.algo)(row.env, **settings) as trainer:
        history = trainer.train()
        seconds = time.monotonic() - began
        if trainer.communicator.rank:
            return None
        result = trainer.evaluate(row.episodes)
    figure = np.mean(result.mean_episode_returns) if row.figure == "episode_return" else getattr(result, row.figure)
    steps, returns = np.array(history["steps"]), np.array(history["episode/mean_return"])
    pieces = np.array_split(np.flatnonzero(~np.isnan(returns)), CURVE_POINTS)
    curve = [[int(steps[piece[-1]]), float(f"{returns[piece].mean():.4g}")] for piece in pieces if len(piece)]
    return {"figure": round(float(figure), 3), "seconds": round(seconds), "curve": curve}


def run(name, seeds, changes):
    """Train some seeds of a row, one after another in one new process."""
    command = ("-m", "benchmarks.learning", "--one", name, "--seeds", *seeds, "--set", json.dumps(changes))
    outcomes = results.measure(*command, launcher=results.mpiexec(ROWS[name].workers), env=results.ONE_THREAD)
    for seed, result in zip(seeds, outcomes, strict=True):
        if not changes and seed < 10:
            results.keep("learning", f"{name}/{seed}", result)
        shape = " ".join(f"{value:g}" for _, value in result["curve"][1::3])
        print(
            f"{name} seed {seed} {changes or ''}: {result['figure']:g} in {result['seconds']} s ({shape})", flush=True
        )


def main():
    parser = results.parser_for(__doc__, ROWS)
    parser.add_argument("--seeds", type=int, nargs="+")
    parser.add_argument("--set", type=json.loads, default={}, help="Settings to change, as JSON.")
    parser.add_argument("--jobs", type=int, default=2, help="Runs at once, on one thread each.")
    parser.add_argument("--one", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.one:
        outcomes = [train(options.one, seed, options.set) for seed in options.seeds]
        return print(json.dumps(outcomes)) if all(outcomes) else None
    names = results.chosen(options)
    kept = {} if options.again or options.set else results.read("learning")
    runs = {name: [s for s in options.seeds or ROWS[name].seeds if f"{name}/{s}" not in kept] for name in names}
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        list(pool.map(lambda name: run(name, runs[name], options.set), filter(runs.get, runs)))
    if not options.seeds and not options.set:
        print(tables.learning(names))
        sys.exit(not all(ROWS[name].is_met(tables.figures(name)) for name in names))


if __name__ == "__main__":
    main()
