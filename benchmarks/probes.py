"""Measurements of memory and growth that each need a fresh process.

python -m benchmarks.probes FUNCTION [JSON ARGUMENTS]
"""

import json
import resource
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import psutil

import tfrl
from benchmarks.tasks import Wide

QUIET = {"verbose": 0, "eval_every": 0}


def resident_mb():
    return psutil.Process().memory_info().rss / 2**20


def fill(trainer, steps):
    """Store one real round again and again, which is much quicker than collecting."""
    rollout = trainer.collect()
    for _ in range(steps // rollout.rewards.size):
        trainer.replay.add(rollout)


def cost(algorithm, settings):
    """Seconds an iteration and the most memory beyond TensorFlow's import, with any replay full."""
    trainer_class = getattr(tfrl, algorithm)
    imported = resident_mb()
    trainer = trainer_class(Wide, log_every=0, **QUIET | settings)
    if algorithm == "DDPG":
        fill(trainer, trainer.config.buffer_size)
    for _ in range(40 if algorithm == "DDPG" else 6):
        history = trainer.train(more_steps=1)
    seconds = np.median(np.add(history["time/collect"], history["time/update"])[2:])
    return {
        "ms": round(1000 * seconds, 1),
        "added_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024 - imported),
    }


def growth(algorithm, steps, settings):
    """Memory after `steps` and after ten times as many, with logs, evaluations and checkpoints."""
    sizes = []

    class Gauge(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            if trainer.steps >= steps * 10 ** len(sizes):
                sizes.append(round(resident_mb()))

    with tempfile.TemporaryDirectory() as folder:
        every = {"eval_every": steps // 2, "checkpoint_every": steps // 2, "eval_episodes": 2}
        trainer = getattr(tfrl, algorithm)(run_dir=folder, verbose=0, **every | settings)
        trainer.train(10 * steps, callbacks=[Gauge()])
    return {"steps": steps, "mb": sizes}


def image_replay(steps=20_000, shape=(84, 84, 3)):
    """A full replay of images and its checkpoint, as multiples of the raw observations."""
    settings = {"buffer_size": steps, "env_kwargs": {"shape": shape, "dtype": "uint8"}, "hidden_sizes": [8]}
    trainer = tfrl.DDPG(Wide, image_model="small", train_freq=200, **QUIET | settings)
    trainer.collect()
    before = resident_mb()
    fill(trainer, steps)
    memory, raw = (resident_mb() - before) * 2**20, len(trainer.replay) * np.prod(shape)
    with tempfile.TemporaryDirectory() as folder:
        trainer.save(folder)
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*.npz"))
    return {"memory": round(memory / raw, 3), "checkpoint": round(stored / raw, 3)}


def sampling(env, her):
    """Milliseconds to draw a round of 50 minibatches from 1e5 and from 1e6 transitions, in turn."""
    trainers = {size: tfrl.DDPG(env, buffer_size=size, her=her, train_freq=1000, **QUIET) for size in (10**5, 10**6)}
    times, rng = {size: [] for size in trainers}, np.random.default_rng(0)
    for size, trainer in trainers.items():
        fill(trainer, size)
    for _ in range(15):
        for size, trainer in trainers.items():
            for _ in range(5):  # the later ones find the small replay in the cache
                began = time.perf_counter()
                trainer._replaying.sample(rng, 50)
                times[size].append(time.perf_counter() - began)
    return {str(size): round(1000 * np.median(each), 3) for size, each in times.items()}


def saving():
    """Seconds to write a checkpoint with a full replay of 1e6 HalfCheetah steps."""
    trainer = tfrl.TD3("HalfCheetah-v5", train_freq=1000, **QUIET)
    fill(trainer, 10**6)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        trainer.save(folder)
        return {"seconds": round(time.perf_counter() - began, 2)}


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*map(json.loads, sys.argv[2:]))))
