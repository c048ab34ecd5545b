"""Measurements that each need a fresh process.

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
    imported_mb = resident_mb()
    trainer = trainer_class(Wide, log_every=0, **QUIET | settings)
    is_off_policy = isinstance(trainer, tfrl.OffPolicyTrainer)
    if is_off_policy:
        fill(trainer, trainer.config.buffer_size)
    for _ in range(40 if is_off_policy else 6):
        history = trainer.train(more_steps=1)
    seconds = np.add(history["time/collect"], history["time/update"])
    steady_seconds = np.median(seconds[2:])  # the first iterations compile
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return {"ms": round(1000 * steady_seconds, 1), "added_mb": round(peak_mb - imported_mb)}


def growth(algorithm, steps, settings):
    """Memory after `steps` and after ten times as many, with logs, evaluations and checkpoints."""
    milestones = [steps, 10 * steps]
    sizes = []

    class Gauge(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            if milestones and trainer.steps >= milestones[0]:
                milestones.pop(0)
                sizes.append(round(resident_mb()))

    with tempfile.TemporaryDirectory() as folder:
        intervals = {"eval_every": steps // 2, "checkpoint_every": steps // 2, "eval_episodes": 2}
        trainer = getattr(tfrl, algorithm)(run_dir=folder, verbose=0, **intervals | settings)
        trainer.train(10 * steps, callbacks=[Gauge()])
    return {"steps": steps, "mb": sizes}


def image_replay(steps=20_000, shape=(84, 84, 3)):
    """A full replay of images and its checkpoint, as multiples of the raw observations."""
    settings = {"buffer_size": steps, "env_kwargs": {"shape": shape, "dtype": "uint8"}, "hidden_sizes": [8]}
    trainer = tfrl.DDPG(Wide, image_model="small", train_freq=200, **QUIET | settings)
    trainer.collect()
    before = resident_mb()
    fill(trainer, steps)
    memory = (resident_mb() - before) * 2**20
    raw = len(trainer.replay) * np.prod(shape)
    with tempfile.TemporaryDirectory() as folder:
        trainer.save(folder)
        stored = sum(path.stat().st_size for path in Path(folder).rglob("*.npz"))
    return {"memory": round(memory / raw, 3), "checkpoint": round(stored / raw, 3)}


def sampling(env, her):
    """Milliseconds to draw a round of 50 minibatches from 1e5 and from 1e6 transitions, in turn."""
    trainers = {size: tfrl.DDPG(env, buffer_size=size, her=her, train_freq=1000, **QUIET) for size in (10**5, 10**6)}
    times = {size: [] for size in trainers}
    rng = np.random.default_rng(0)
    for size, trainer in trainers.items():
        fill(trainer, size)
    for _ in range(15):
        for size, trainer in trainers.items():
            for _ in range(5):  # the later ones find the small replay in the cache
                began = time.perf_counter()
                trainer.replay.sample(50 * trainer.config.batch_size, rng)
                times[size].append(time.perf_counter() - began)
    return {str(size): round(1000 * np.median(each), 3) for size, each in times.items()}


def priorities(algorithm, env):
    """Milliseconds for a round's sampling and updates at 1e6 steps, plain and with 3-step returns and priorities."""
    options = {"plain": {}, "prioritized": {"n_step": 3, "prioritized_replay": True}}
    settings = QUIET | {"learning_starts": 0, "overlap_updates": False}
    trainers = {name: getattr(tfrl, algorithm)(env, **settings | each) for name, each in options.items()}
    times = {name: [] for name in trainers}
    for trainer in trainers.values():
        fill(trainer, 10**6)
    for _ in range(60):
        for name, trainer in trainers.items():
            rollout = trainer.collect()
            began = time.perf_counter()
            trainer.update(rollout)
            times[name].append(time.perf_counter() - began)
    return {name: round(1000 * np.median(each), 2) for name, each in times.items()}


def saving():
    """Seconds to write a checkpoint with a full replay of 1e6 HalfCheetah steps."""
    trainer = tfrl.TD3("HalfCheetah-v5", train_freq=1000, **QUIET)
    fill(trainer, 10**6)
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        trainer.save(folder)
        return {"seconds": round(time.perf_counter() - began, 2)}


def gradient_step():
    """Microseconds for a step on so small a minibatch that nearly all of it is overhead, and for an all-reduce."""
    trainer = tfrl.PPO("Hopper-v5", batch_size=16, update_epochs=4, critic_epochs=4, **QUIET)
    history = trainer.train(5 * 2048)
    steps_per_update = (4 + 4) * 2048 // 16
    step_seconds = np.median(history["time/update"][1:]) / steps_per_update

    gradient = np.zeros(5000, np.float32)
    repeats = 2000
    began = time.perf_counter()
    for _ in range(repeats):
        trainer.communicator.sum(gradient)
    all_reduce_seconds = (time.perf_counter() - began) / repeats
    return {"step": round(1e6 * step_seconds), "all_reduce": round(1e6 * all_reduce_seconds)}


if __name__ == "__main__":
    function_name, *arguments = sys.argv[1:]
    result = globals()[function_name](*map(json.loads, arguments))
    if tfrl.distributed.world().rank == 0:
        print(json.dumps(result))
