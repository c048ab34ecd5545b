"""What the ranks of a test do. Run as `mpiexec -n N python ranks.py FUNCTION`."""

import functools
import os
import signal
import sys

import numpy as np
import psutil

import tfrl
from tests.support.envs import SKILLS, Counter, Line, Noise
from tests.support.simulators import NumpyCorridors, Shop, Wander
from tests.support.trainers import StopAt, everything, flat, inventory, iterate, small
from tfrl.distributed import world

CORES = os.sched_getaffinity(os.getppid())
RANK = world().rank
COMPILED = {"run_eagerly": False}
#: Plain graphs compile in half the time, and make the same calls to MPI.
GRAPH = COMPILED | {"jit_compile": False}


def same_everywhere(array):
    return len(set(world().gather_all(array.tobytes()))) == 1


def full_batch_updates():
    """One iteration with plain SGD, which does not hide a gradient's scale as Adam does."""
    shared = {"num_envs": 4, "batch_size": 0, "optimizer": "sgd", "whole_episodes": True, "rollout_steps": 6}
    trials = {"sequence_model": "gru", "sequence_units": 3, "episodes_per_trial": 2, "positive_advantage": True}
    graph, xla = (GRAPH, COMPILED) if world().size == 2 else ({}, {})  # compiling takes most of the time
    trainers = {
        "ppo": small("PPO", learning_rate=0.1, update_epochs=2, **shared | graph),
        "trpo": small("TRPO", cg_iters=4, **shared | xla),
        "recurrent": small("PPO", learning_rate=0.1, **shared | trials),
    }
    results = {}
    for name, trainer in trainers.items():
        history = iterate(trainer)
        results[name] = everything(trainer)
        results[f"{name}-log"] = [history[column][0] for column in ("steps", "episode/std_return", "train/kl")]
    trainer = small("TRPO", **shared)
    batch, variables = trainer.collect(), trainer.policy_variables
    batch = batch._replace(parameters=trainer.parameters(batch))
    results["gradient"] = trainer.gradient(
        lambda: batch.mean(trainer.distribution(batch).log_prob(batch.actions)), variables
    )[1]
    results["fisher"] = trainer.fisher_product(batch, np.ones(len(flat(variables)), np.float32))
    if RANK == 0:
        np.savez(f"{world().size}.npz", **results)


def ranks_stay_identical():
    from gymnasium.spaces import Discrete

    from examples.curiosity import CuriousPPO

    noisy = {"popart": True, "param_noise": 0.1, "clip_targets": True, "gradient_steps": 25, "batch_size": 7}
    trainers = [
        small("CDQ", **noisy | COMPILED),
        small("DDPG", Line, her=True),
        small("DDPG", Line, her=True, sync="experience", popart=True, param_noise=0.1),
        small("TD3", lambda: Noise(action_space=SKILLS), num_envs=3),
        small("SAC", popart=True, preset="tqc", sequence_model="gru", sequence_length=2, burn_in=1, batch_size=6),
        small("XQC", critic_sizes=(4,), policy_delay=1, prioritized_replay=True, **GRAPH),
        small("DDPG", Line, her=True, sync="experience", n_step=3, prioritized_replay=True, value_head="categorical"),
        small("DQN", lambda: Noise(action_space=Discrete(3), masked=True), action_masks=True),
        small("VPG", baseline="linear"),
        small("PPO", sequence_model="gru", sequence_units=2, batch_size=8),  # fewer rows in a minibatch than ranks
        small(CuriousPPO, batch_size=5, whole_episodes=True, **COMPILED),
    ]
    for trainer in trainers:
        before = flat(inventory(trainer).variables.values())
        iterate(trainer, 2)
        after = flat(inventory(trainer).variables.values())
        assert same_everywhere(after) and (after != before).any(), trainer
        assert not same_everywhere(trainer.collect().rewards + trainer.rng.random())
    central = trainers[2]
    assert (central.replay is None) if RANK else len(central.replay) == 32


def other_simulators():
    from gymnasium.vector import AutoresetMode
    from mpe2 import simple_spread_v4

    in_workers, alone = (small("PPO", Wander, num_envs=4, eval_every=32, env_workers=count) for count in (2, 0))
    batched = functools.partial(NumpyCorridors, AutoresetMode.NEXT_STEP)
    others = [
        small("PPO", batched, num_envs=5),
        small("DQN", batched, num_envs=5, run_dir="batched"),
        small("PPO", simple_spread_v4.parallel_env, num_envs=3),
        small("DDPG", Wander, whole_episodes=True),
    ]
    for trainer in (in_workers, alone, *others):
        iterate(trainer, 2)
        assert same_everywhere(everything(trainer))
    np.testing.assert_array_equal(everything(in_workers), everything(alone))
    assert world().gather_all(in_workers.envs.get_attr("index")) == [(0, 1), (2, 3)]
    assert sorted(world().gather_all(others[0].envs.get_attr("num_envs"))) == [(2,), (3,)]
    resumed = small("DQN", batched, num_envs=5, run_dir="batched", resume_if_exists=True)
    assert len(resumed.replay) == len(others[1].replay) and iterate(resumed)["steps"][-1] > others[1].steps


def small_cases():
    tfrl.Trainer  # noqa: B018
    import tensorflow as tf

    from tfrl.distributed import MpiAdam, broadcast_variables
    from tfrl.models.statistics import Normalizer

    assert tf.config.threading.get_intra_op_parallelism_threads() == max(1, len(CORES) // 2)
    first, second = world().gather_all(os.sched_getaffinity(0))
    assert first | second == CORES and (len(CORES) == 1 or not first & second)

    samples, normalizer = np.float32([4] if RANK else [0, 0, 0]), Normalizer(1)
    normalizer.update(samples[:, None], world())
    assert list(normalizer.moments.numpy()[:, 0]) == [4, 1, 3]

    for xla in (False, True):
        weight, optimizer = tf.Variable([3.0 + RANK]), MpiAdam(0.1)
        broadcast_variables([weight])
        optimizer.build([weight])
        tf.function(optimizer.apply, jit_compile=xla)([tf.constant([samples.mean()])], weight=len(samples))
        np.testing.assert_allclose([weight[0], optimizer.variables[2][0]], [2.9, 0.1], rtol=1e-5)

    class Uneven(tfrl.PPO):
        def kl(self, batch):
            return tf.constant(0.1 if RANK else 0.001)

    trainer = small(
        Uneven, lambda: Counter((1000 if RANK else 3,)), whole_episodes=True, target_kl=0.01, update_epochs=5, **GRAPH
    )
    history = iterate(trainer)
    assert (history["train/policy_passes"], history["episode/max_return"]) == ([1], [500_500])

    try:
        small("PPO", seed=RANK)
    except tfrl.UsageError as error:
        assert "seed is 0 on rank 0 and 1 on rank 1" in str(error)
    else:
        raise AssertionError("different seeds were accepted")


def large_values_and_exports():
    from tfrl.distributed import mpi

    class Narrow:
        """A communicator that, like Open MPI's, refuses a message above some size."""

        def __getattr__(self, name):
            def call(data, *rest):
                assert name not in ("Isend", "Irecv", "Ibcast") or memoryview(data).nbytes <= mpi.MESSAGE_BYTES
                return getattr(real, name)(data, *rest)

            return call

    mpi.MESSAGE_BYTES, real, world()._world = 10_000, world()._world, Narrow()
    records = np.arange(30_000).view([("a", "i4"), ("b", "i4")])
    gathered = world().gather({"records": records[RANK:]})
    assert RANK or np.array_equal(gathered[1]["records"], records[1:])
    assert np.array_equal(world().scatter([records, records[5:]]), records[5 * RANK :])
    assert np.array_equal(world().broadcast(records[RANK:]), records)
    world()._world = real

    trainer = small("VPG")
    for folder in ("shared", f"only-{RANK}"):
        assert (trainer.export(folder) / "saved_model.pb").exists()


def within_xla():
    tfrl.Trainer  # noqa: B018
    import tensorflow as tf

    from tfrl.internals import xla_callback

    @tf.function(jit_compile=True)
    def collectives(value, slow):
        """Nothing joins the two, and each is ready first on one of the ranks."""
        early, late = (value + tf.reduce_sum(tf.sin(x @ x)) for x in slow)
        return world().sum(tf.fill([2, 3], late)), world().max(tf.cast(early, tf.float64)), value

    slow = [tf.zeros([size, size]) for size in ((2, 500) if RANK else (500, 2))]
    for _ in range(20):
        total, most, value = collectives(tf.constant(3.0 + RANK), slow)
        assert (total.numpy().tolist(), float(most), float(value)) == ([[7] * 3] * 2, 4, 3 + RANK)

    class BeyondXla(tfrl.VPG):
        def process_batch(self, batch):
            world().sum(tf.boolean_mask(tf.ones_like(batch.mask, tf.uint8), batch.mask))
            return batch

    # An update that cannot be one program is many kernels, as on a GPU, and gives the same weights.
    weights = []
    for algorithm in (tfrl.VPG, BeyondXla):
        before = psutil.Process().memory_info().rss
        trainer = small(algorithm, rollout_steps=100, batch_size=2, normalize_observations=False, **COMPILED)
        iterate(trainer)
        weights.append(everything(trainer))
        assert trainer._learner.compiler.is_one_program == (algorithm is tfrl.VPG) and same_everywhere(weights[-1])
        # Every XLA compilation keeps some megabytes, so one for each minibatch would show here.
        assert psutil.Process().memory_info().rss - before < 350e6
    np.testing.assert_allclose(*weights, rtol=1e-3, atol=1e-5)
    xla_callback.VERSION = (0, 0)
    assert not small("VPG", **COMPILED)._learner.compiler.is_one_program


def fail_within_xla():
    tfrl.Trainer  # noqa: B018
    import tensorflow as tf

    if RANK == 1:
        world()._wait = lambda _: 1 / 0
    tf.function(world().sum, jit_compile=True)(tf.ones(3))
    world().sum(1)


def stop_and_finish():
    """Stop both families halfway, keep a copy of each run, and finish."""
    from tests.support.resume_cases import make

    for case in ("ppo", "ddpg-her"):
        trainer = make(case, f"{case}-whole")
        trainer.train(callbacks=[StopAt(5)])
        if RANK == 0:
            os.system(f"cp -r {case}-whole {case}-stopped; cp -r {case}-whole {case}-alone")
        trainer.train()


def resume():
    for run in sys.argv[2:]:
        tfrl.load(run).train(240)


def projects():
    """Held-out evaluation, own columns, cloning, datasets and fine-tuning."""

    class LogsRank(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            trainer.log({"val/rank": RANK})

    settings = {"eval_env_kwargs": {"price": 2}, "log_info": ["cost"], "eval_every": 16, "eval_episodes": 3}
    first = small("DQN", Shop, best_metric="val/rank", run_dir="first", final_export=False, **settings)
    dataset = first.record_dataset(4, function=lambda observation: 1)
    first.pretrain(dataset, epochs=2)
    history = iterate(first, callbacks=[LogsRank()])
    assert [history[name] for name in ("eval/mean_return", "eval/info/cost", "val/rank")] == [[6], [4], [0.5]]
    assert same_everywhere(everything(first))
    for sync in ("gradients", "experience"):
        second = small("DQN", Shop, init_from="first/checkpoints/best.npz", dataset=dataset, sync=sync)
        np.testing.assert_array_equal(flat(second.policy.weights), flat(first.policy.weights))
        np.testing.assert_array_equal(second.replay_dataset().observations, dataset.observations)
    offline = small("IQL", Shop, dataset=dataset, gradient_steps=2, batch_size=5)
    assert iterate(offline)["steps"] == [2] and same_everywhere(everything(offline))


def fail():
    """Rank 1 fails while rank 0 waits for it."""
    world().sum(1)
    if RANK == 1:
        {"raise": lambda: 1 / 0, "exit": sys.exit, "kill": lambda: os.kill(os.getpid(), signal.SIGKILL)}[sys.argv[2]]()
    world().sum(1)


if __name__ == "__main__":
    globals()[sys.argv[1]]()
