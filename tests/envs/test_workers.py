"""Worker processes change no result, and their failures lose no work."""

import functools
import gc
import multiprocessing
import os
import signal
import subprocess
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil
import pytest

import tfrl
from tests.support.envs import Line
from tests.support.simulators import Faulty, Wander
from tests.support.trainers import command_line, environment, everything, iterate, small, untimed
from tfrl.envs.workers import advice, placement
from tfrl.envs.workers.messages import Channel
from tfrl.envs.workers.placement import Placement, StepCost, choose_placement

UNEVEN = functools.partial(Wander, delay=0.002)
CASES = {
    "memory": ("PPO", {"sequence_model": "gru", "sequence_units": 3, "whole_episodes": False}),
    "whole episodes": ("TRPO", {"whole_episodes": True}),
    "noise with a state": ("DDPG", {"action_noise": "ou", "param_noise": 0.1}),
    "overlap": ("SAC", {"run_eagerly": False}),
}


def is_gone(pid, patience=10):
    deadline = time.monotonic() + patience
    while psutil.pid_exists(pid) and psutil.Process(pid).status() != psutil.STATUS_ZOMBIE:
        if time.monotonic() > deadline:
            return False
        time.sleep(0.02)
    return True


def worker_ids(envs):
    return [process["id"] for process in envs.call("process")]


def faulty(fault, at, times=1, victim=1):
    Path("faults").mkdir()
    for number in range(times):
        Path(f"faults/{number}").touch()
    return functools.partial(Faulty, fault=fault, at=at, faults=Path("faults").absolute(), victim=victim)


@pytest.mark.parametrize("case", CASES)
def test_any_number_of_workers_gives_the_same_run_also_across_a_resume(case):
    algorithm, settings = CASES[case]
    settings = settings | {"num_envs": 4, "eval_every": 64, "eval_episodes": 3, "log_info": ["distance"]}
    alone = small(algorithm, UNEVEN, **settings)
    iterate(alone, 4)
    iterate(small(algorithm, UNEVEN, env_workers=3, run_dir="run", **settings), 2)
    resumed = small(algorithm, UNEVEN, env_workers=1, run_dir="run", resume_if_exists=True, **settings)
    iterate(resumed, 2)
    assert len(set(worker_ids(resumed.envs)) - {os.getpid()}) == 1
    np.testing.assert_array_equal(everything(resumed), everything(alone))
    np.testing.assert_equal(untimed(resumed.history), untimed(alone.history))


def test_a_share_that_is_stepped_beside_a_worker_gives_the_same_run(monkeypatch):
    monkeypatch.setattr("tfrl.envs.factory.choose_placement", lambda *_: Placement(1, steps_here=True))
    trainers = [small("PPO", Wander, num_envs=3, env_workers=workers) for workers in (0, "auto")]
    for trainer in trainers:
        iterate(trainer, 2)
    first, *others = worker_ids(trainers[1].envs)
    assert first == os.getpid() and os.getpid() not in others
    np.testing.assert_array_equal(*map(everything, trainers))
    assert len({str(trainer.evaluate(5, deterministic=False).returns) for trainer in trainers}) == 1


def test_a_quick_environment_does_not_wait_for_a_slow_one():
    class Timed(Wander):
        def step(self, action):
            time.sleep(0.05 * self.index)
            self.last_step = time.time()
            return super().step(action)

    trainer = small("PPO", lambda index: Timed(index), env_workers=2, normalize_observations=False)
    trainer.collect()
    quick, slow = trainer.envs.get_attr("last_step")
    assert slow - quick > 0.2  # in lock-step it would be 0.05


def test_workers_take_a_notebooks_class_and_id_and_know_neither_tensorflow_nor_a_launcher(monkeypatch):
    class Local(Wander):
        pass

    monkeypatch.setitem(gymnasium.registry, "Pendulum-v1", gymnasium.envs.registration.EnvSpec("Pendulum-v1", Local))
    trainer = small("PPO", "Pendulum-v1", env_workers=1)
    monkeypatch.setenv("PMI_SIZE", "2")
    for envs in (trainer.envs, trainer.eval_envs):
        process = envs.call("process")[0]
        assert process["id"] != os.getpid() and not process["has_tensorflow"] and "PMI_SIZE" not in process["variables"]


@pytest.mark.parametrize("workers", [0, 2])
def test_each_copy_gets_an_index_of_its_own(workers):
    trainer = small("PPO", Wander, num_envs=3, eval_episodes=2, env_workers=workers)
    assert trainer.envs.get_attr("index") == (0, 1, 2) and trainer.eval_envs.get_attr("index") == (3, 4)


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        ("killed", "was lost: its worker process was killed by SIGKILL"),
        ("hangs", "took longer than env_timeout=1 seconds"),
        ("raises", r"(?s:raised an exception.*simulators.py.*in raises.*ZeroDivisionError: the gearbox is jammed)"),
    ],
)
def test_a_failure_ends_the_run_with_its_cause_and_a_checkpoint_that_continues_exactly(fault, cause):
    env = faulty(fault, at=20, victim=3)
    settings = {"num_envs": 4, "run_dir": "run", "env_workers": 2, "env_timeout": 1}
    trainer = small("PPO", env, **settings)
    with pytest.raises(tfrl.EnvError, match=f"Environment 3 {cause}"):
        trainer.train(128)
    resumed = small("PPO", env, resume_if_exists=True, **settings | {"env_workers": 0, "env_timeout": None})
    assert resumed.steps == 64
    resumed.train(128)
    unharmed = small("PPO", Wander, num_envs=4)
    unharmed.train(128)
    np.testing.assert_array_equal(everything(resumed), everything(unharmed))


@pytest.mark.parametrize("fault", ["killed", "hangs", "raises"])
def test_a_restart_truncates_the_cut_episode_and_the_failed_step_is_no_data(fault, capsys):
    settings = {"env_workers": 2, "env_timeout": 1, "env_restarts": 1, "normalize_observations": False}
    trainer = small("PPO", faulty(fault, at=3, times=2), rollout_steps=4, **settings)
    trainer.envs.set_attr("wind", 0.5)
    batch = trainer.collect()
    assert batch.mask.all() and trainer.steps == 8
    assert list(batch.truncated[1, :3]) == [False, True, False] and list(batch.episode_steps[1, :3]) == [0, 1, 0]
    assert not batch.terminated[1].any()
    assert trainer.envs.get_attr("wind") == (0.5, 0.5) and "restart 1 of 1" in capsys.readouterr().err
    with pytest.raises(tfrl.EnvError, match="(?s)Environment 1.*env_restarts=1 allows no further"):
        trainer.collect()


def test_a_worker_that_dies_between_whole_episodes_starts_again_even_if_that_fails_once():
    def make(index):
        if Path("port in use").exists():
            Path("port in use").unlink()
            raise OSError
        return Wander(index)

    trainer = small("DDPG", make, env_workers=2, env_restarts=2, whole_episodes=True, train_freq=1)
    iterate(trainer)
    Path("port in use").touch()
    os.kill(worker_ids(trainer.envs)[1], signal.SIGKILL)
    batch = trainer.collect()
    assert (batch.terminated | batch.truncated).sum(1).tolist() == [1, 1] and not Path("port in use").exists()


def test_an_evaluation_repeats_the_episode_that_a_restart_cut():
    restarted = small("PPO", faulty("killed", at=2, victim=3), env_workers=2, env_restarts=1)
    expected = small("PPO", Wander).evaluate(6, deterministic=False)
    assert restarted.evaluate(6, deterministic=False).returns == expected.returns
    assert not any(Path("faults").iterdir())


def test_an_evaluation_in_a_worker_repeats_though_it_draws_from_the_global_generator():
    def make():
        return gymnasium.wrappers.TransformReward(Wander(), lambda _: np.random.rand())

    trainer = small("PPO", make, env_workers=1)
    assert trainer.evaluate(2).returns == trainer.evaluate(2).returns != trainer.evaluate(2, seed=1).returns


def test_hindsight_computes_rewards_with_an_open_copy_that_has_its_own_index():
    made_here = []

    class Closing(Line):
        def __init__(self, index):
            super().__init__()
            self.index = index
            made_here.append(index)

        def close(self):
            self.index = None

        def compute_reward(self, *arguments):
            assert self.index is not None
            return super().compute_reward(*arguments)

    trainer = small("DDPG", Closing, her=True, env_workers=1, eval_episodes=1)
    iterate(trainer)
    assert (trainer.envs.get_attr("index"), made_here, trainer.eval_envs.get_attr("index")) == ((0, 1), [2], (3,))


def test_closing_or_dropping_a_trainer_ends_its_workers():
    closed, dropped = (small("PPO", Wander, env_workers=1) for _ in range(2))
    ids = worker_ids(closed.envs) + worker_ids(closed.eval_envs) + worker_ids(dropped.envs)
    closed.close()
    del dropped
    gc.collect()
    assert all(map(is_gone, ids))


def test_no_worker_or_simulator_outlives_a_trainer_that_is_killed():
    Path("script.py").write_text("""
import ctypes, os, subprocess, tfrl
from tests.support.simulators import Wander

class Stuck(Wander):
    def step(self, action):
        print(os.getpid(), subprocess.Popen(["sleep", "600"]).pid, flush=True)
        ctypes.PyDLL(None).sleep(600)  # native code that holds Python's lock

trainer = tfrl.PPO(Stuck, num_envs=1, env_workers=1, verbose=0)
if os.fork() == 0:  # as multiprocessing does
    os.read(0, 1)
    os._exit(0)
trainer.train()
""")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(command_line("script.py"), env=environment(), **pipes) as trainer:
        ids = [int(word) for word in trainer.stdout.readline().split()]
        trainer.send_signal(signal.SIGKILL)
        assert len(ids) == 2 and all(map(is_gone, ids))


def holding_a_lock():
    lock = threading.Lock()
    return lambda: lock and Wander()


@pytest.mark.parametrize(
    ("env", "settings", "error", "message"),
    [
        (holding_a_lock(), {"env_workers": 1}, tfrl.UsageError, "cannot be sent to a worker.*lock.*env_workers=0"),
        (Wander(), {"env_workers": 1, "num_envs": 1}, tfrl.UsageError, "already made.*Pass a function"),
        (lambda index, num_envs: Wander(), {}, tfrl.UsageError, "num_envs must make a vector environment"),
        (Wander, {"env_timeout": 1}, tfrl.UsageError, "env_timeout.*env_workers"),
        (Wander, {"env_workers": "many"}, tfrl.UsageError, "a whole number or auto"),
        (
            lambda index: Wander(1 // (index - 1)),
            {"env_workers": 1},
            tfrl.EnvError,
            "(?s)Environment 1 .*ZeroDivisionError",
        ),
    ],
)
def test_what_workers_cannot_do_is_named_before_training(env, settings, error, message):
    with pytest.raises(error, match=message):
        small("PPO", env, **settings)


@pytest.mark.parametrize(
    ("seconds", "cpu_seconds", "expected"),
    [
        (5e-6, 5e-6, Placement(0, steps_here=True)),
        (40e-6, 40e-6, Placement(3, steps_here=True)),
        (5e-3, 5e-3, Placement(4)),
        (5e-3, 1e-4, Placement(16)),
    ],
)
def test_auto_uses_no_process_for_cheap_steps_each_core_for_heavy_ones_and_more_for_waits(
    seconds, cpu_seconds, expected
):
    assert choose_placement(StepCost(seconds, cpu_seconds), env_count=16, cores=4) == expected


def test_auto_measures_a_step_that_waits():
    trainer = small(
        "PPO", functools.partial(Wander, delay=4 * placement.SLOW_STEP_SECONDS), num_envs=3, env_workers="auto"
    )
    assert len(set(worker_ids(trainer.envs)) - {os.getpid()}) == 3


@pytest.mark.parametrize(("delay", "settings", "times"), [(0.02, {}, 1), (0.02, {"env_workers": 0}, 0), (0, {}, 0)])
def test_a_run_that_workers_would_speed_up_says_so_once(delay, settings, times, monkeypatch, capsys):
    monkeypatch.setattr(advice, "JUDGE_AFTER_SECONDS", 0.1)
    trainer = small("PPO", functools.partial(Wander, delay=delay), **settings)
    for _ in range(8):
        trainer.collect()
    assert capsys.readouterr().err.count("env_workers=auto") == times


def test_spinning_backs_off_after_each_failure():
    ours, theirs = map(Channel, multiprocessing.Pipe())
    assert not any(ours.spin() for _ in range(3))  # a failure, a skip, and a second failure
    theirs.send(b"n")
    assert [ours.spin() for _ in range(4)] == [False, False, False, True]
