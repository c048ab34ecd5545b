"""Learning from logged steps: cloning an expert on CartPole, and IQL against cloning on Hopper."""

import functools
import math
import tempfile
from pathlib import Path

import tfrl
from benchmarks import results

SEEDS = (0, 1, 2)
#: The seed of the runs that make the datasets.
TEACHER_SEED = 100
#: SAC counts as half trained on Hopper once it evaluates to this.
HALF_TRAINED = 1500
HOPPER_REPLAY = Path(tempfile.gettempdir(), "tfrl-hopper-replay.npz")


@functools.cache
def cartpole_expert():
    expert = tfrl.PPO("CartPole-v1", seed=TEACHER_SEED, verbose=0)
    expert.train(100_000)
    return expert.record_dataset(50)


def cloning(algorithm, seed):
    """The return after cloning, and the least in the evaluations of 20,000 more steps."""
    trainer = algorithm("CartPole-v1", seed=seed, verbose=0, eval_every=2000, eval_episodes=20)
    trainer.pretrain(cartpole_expert())
    cloned = trainer.evaluate(100).mean_return
    later = [value for value in trainer.train(20_000)["eval/mean_return"] if not math.isnan(value)]
    return {"data": cartpole_expert().returns.mean(), "cloned": cloned, "least": min(later)}


def hopper_replay():
    if not HOPPER_REPLAY.exists():
        teacher = tfrl.SAC("Hopper-v5", preset="mujoco", seed=TEACHER_SEED, verbose=0, eval_every=10_000)
        teacher.train(callbacks=[tfrl.EarlyStopping(target=HALF_TRAINED)])
        teacher.replay_dataset().save(HOPPER_REPLAY)
    return tfrl.Dataset.load(HOPPER_REPLAY)


def iql(seed):
    """Both get the same policy network."""
    dataset = hopper_replay()
    cloned, learned = (tfrl.IQL("Hopper-v5", dataset=dataset, seed=seed, verbose=0, eval_every=0) for _ in range(2))
    cloned.pretrain(dataset, epochs=50)
    learned.train(200_000)
    returns = {"cloned": cloned.evaluate(20).mean_return, "iql": learned.evaluate(20).mean_return}
    return {"steps": len(dataset), "data": dataset.returns.mean()} | returns


ROWS = {f"cloning-ppo/{seed}": functools.partial(cloning, tfrl.PPO, seed) for seed in SEEDS}
ROWS |= {f"iql/{seed}": functools.partial(iql, seed) for seed in SEEDS}

if __name__ == "__main__":
    results.measure_rows("offline", __doc__, ROWS)
