"""However a run ends, its last finished iteration is kept."""

import errno
import fcntl
import json
import multiprocessing
import os
import shutil
import signal
import socket
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
from gymnasium.spaces import Box

import tfrl
from tests.support.envs import Counter, Noise
from tests.support.trainers import command_line, environment, everything, iterate, python, small
from tfrl.run import interrupts, lock
from tfrl.run.folder import RunFolder


def at_step(count, happen):
    """An environment in which, at one step, `happen()` is called and gives the reward."""

    class Eventful(Counter):
        def step(self, action):
            observation, reward, *rest = super().step(action)
            return observation, happen() if len(self.received) == count else reward, *rest

    return Eventful


def saved_steps():
    return [int(path.stem[5:]) for path in RunFolder("run").checkpoints()]


@pytest.mark.parametrize("algorithm", ["VPG", "DDPG"])
def test_a_nan_reward_leaves_a_checkpoint_from_which_the_run_continues_exactly(algorithm):
    settings = {"action_noise": "ou"} if algorithm == "DDPG" else {}
    with pytest.raises(tfrl.NumericalError, match="reward"):
        small(algorithm, at_step(20, lambda: np.nan), run_dir="run", **settings).train(64)
    assert saved_steps() == [32]
    resumed, unbroken = (
        small(algorithm, lambda: Counter(), **settings).restore("run"),
        small(algorithm, Counter, **settings),
    )
    resumed.train(64), unbroken.train(64)
    np.testing.assert_array_equal(everything(resumed), everything(unbroken))


def test_a_failed_write_of_the_best_policy_leaves_a_checkpoint():
    Path("run").mkdir()
    trainer = small("VPG", run_dir="run", eval_every=32)
    Path("run/checkpoints/best.npz").mkdir(parents=True)
    with pytest.raises(OSError, match="Cannot write .*best.npz"):
        trainer.train(64)
    assert saved_steps() == [32]


def test_a_hangup_saves_and_stops_unless_it_is_ignored():
    hang_up = at_step(20, lambda: os.kill(os.getpid(), signal.SIGHUP) or 0.0)
    previous = signal.signal(signal.SIGHUP, signal.SIG_DFL)
    try:
        with pytest.raises(SystemExit, match="129"):
            small("VPG", hang_up, run_dir="run").train(64)
        signal.signal(signal.SIGHUP, signal.SIG_IGN)
        assert small("VPG", hang_up).train(64)["steps"][-1] == 64 and saved_steps() == [48]
    finally:
        signal.signal(signal.SIGHUP, previous)


@pytest.mark.parametrize("algorithm", ["VPG", "DDPG"])
def test_ctrl_c_breaks_off_an_environment_that_hangs_and_retries(algorithm, monkeypatch):
    def hang():
        os.kill(os.getpid(), signal.SIGINT)
        for _ in range(3):
            try:
                time.sleep(10)
            except Exception:
                continue

    monkeypatch.setattr(interrupts, "HANG_SECONDS", 0.2)
    began = time.monotonic()
    with pytest.raises(KeyboardInterrupt):
        small(algorithm, at_step(20, hang), run_dir="run").train(64)
    assert saved_steps() == [32] and time.monotonic() - began < 10


def test_ctrl_c_breaks_off_an_evaluation_that_hangs_in_a_callback(monkeypatch):
    class Evaluating(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            hanging.append(True), trainer.evaluate(1)

    def step(self, action):
        if hanging:
            os.kill(os.getpid(), signal.SIGINT), time.sleep(30)
        return Counter.step(self, action)

    hanging = []
    monkeypatch.setattr(interrupts, "HANG_SECONDS", 0.2)
    with pytest.raises(KeyboardInterrupt):
        small("VPG", type("Hangs", (Counter,), {"step": step}), run_dir="run").train(64, callbacks=[Evaluating()])
    assert saved_steps() == [16]


def test_sigterm_saves_and_stops_a_run_whose_environment_hangs_in_native_code():
    Path("stuck.py").write_text(
        "import ctypes, pathlib\nfrom tests.support.envs import Counter\n"
        "class Stuck(Counter):\n"
        "    def step(self, action):\n"
        "        if len(self.received) == 20:\n"
        "            pathlib.Path('hanging').touch()\n"
        "            mutex = ctypes.create_string_buffer(64)\n"
        "            for _ in range(2): ctypes.CDLL(None).pthread_mutex_lock(mutex)\n"
        "        return super().step(action)\n"
    )
    flags = "--algo vpg --env stuck:Stuck --num-envs 2 --rollout-steps 8 --run-eagerly --baseline zero --run-dir run"
    with subprocess.Popen(command_line("-m", "tfrl.train", *flags.split()), env=environment()) as job:
        while job.poll() is None and not Path("hanging").exists():
            time.sleep(0.1)
        job.terminate()
        try:
            assert job.wait(10) == 128 + signal.SIGTERM
        finally:
            job.kill()
    assert saved_steps() == [32]


def test_a_simulator_that_an_environment_forks_ends_at_sigterm():
    def fork():
        child = multiprocessing.get_context("fork").Process(target=time.sleep, args=[30])
        child.start()
        time.sleep(0.5)
        child.terminate()
        child.join(5)
        statuses.append(child.exitcode)
        child.kill()
        return 0.0

    statuses = []
    assert small("VPG", at_step(4, fork), num_envs=1).train(16)["steps"] == [8, 16]
    assert statuses == [-signal.SIGTERM]


def test_two_trainers_in_threads_repeat_with_their_seeds_and_leave_stderr_open(capfd):
    def train(seed):
        trainer = small("VPG", seed=seed, eval_every=16, eval_episodes=1)
        iterate(trainer, 2)
        results[seed].append(everything(trainer))

    results = {0: [], 1: []}
    threads = [threading.Thread(target=train, args=[seed]) for seed in (0, 1, 0, 1)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    for seed, runs in results.items():
        train(seed)
        np.testing.assert_array_equal(runs[:2], [runs[2]] * 2)
    os.write(2, b"still here")
    assert "still here" in capfd.readouterr().err


def test_a_run_whose_checkpoints_were_deleted_is_refused_and_keeps_its_log():
    with pytest.raises(ZeroDivisionError):
        small("VPG", at_step(20, lambda: 1 / 0), run_dir="run").train(64)
    log = Path("run/progress.csv").read_text()
    shutil.rmtree("run/checkpoints")
    with pytest.raises(tfrl.UsageError, match="checkpoints are gone"):
        small("VPG", lambda: Counter(), run_dir="run", resume_if_exists=True)
    assert Path("run/progress.csv").read_text() == log


def test_a_run_killed_before_its_first_checkpoint_starts_again_beside_its_old_log():
    small("VPG", run_dir="run")
    Path("run/progress.csv").write_text("steps\n16\n")
    assert small("VPG", run_dir="run", resume_if_exists=True).train(16)["steps"] == [16]
    assert Path("run/progress-attempt-1.csv").read_text() == "steps\n16\n"


@pytest.mark.parametrize("folder", ["sweep[lr=0.1]/run", "back\\slash*?/run"])
def test_any_legal_path_works(folder):
    trainer = small("VPG", run_dir=folder)
    iterate(trainer), trainer.export(f"{folder}/lite", "litert")
    shutil.copytree(f"{folder}/policy", "copy")
    model = tf.saved_model.load("copy")
    action = model.signatures["serving_default"](observation=tf.ones((1, 3)))["action"][0]
    np.testing.assert_allclose(action, tfrl.load(folder, env=Noise).predict(np.ones(3))[0], atol=1e-6)


def test_stray_files_in_a_runs_export_are_kept_and_a_damaged_export_is_written_again():
    trainer = small("VPG", run_dir="run")
    iterate(trainer)
    for name in (".DS_Store", "notes.txt"):
        Path("run/policy", name).write_text("mine")
    iterate(trainer)
    note, model = Path("run/policy/assets.extra/tfrl.json"), Path("run/policy/saved_model.pb")
    assert json.loads(note.read_text())["steps"] == 32 and Path("run/policy/notes.txt").read_text() == "mine"
    for damaged in (model, note):
        damaged.write_bytes(damaged.read_bytes()[:50])
        tfrl.load("run", env=Noise).train(32)
        assert json.loads(note.read_text())["steps"] == 32 and tf.saved_model.load("run/policy").signatures


@pytest.mark.parametrize("code", [errno.ENOLCK, errno.ENOSYS], ids=errno.errorcode.get)
def test_without_flock_a_run_trains_and_a_lock_left_elsewhere_names_its_holder_and_file(code, monkeypatch):
    def flock(*_):
        raise OSError(code, os.strerror(code))

    monkeypatch.setattr(fcntl, "flock", flock)
    assert iterate(small("VPG", "CartPole-v1", run_dir="run"))["steps"] == [16]
    with lock.locked(Path("run").absolute(), "run"), pytest.raises(tfrl.UsageError) as refusal:
        tfrl.load("run")
    assert f"process {os.getpid()} on {socket.gethostname()} holds {Path('run/.lock').absolute()}" in str(refusal.value)
    assert iterate(tfrl.load("run"))["steps"] == [16, 32]


def test_a_users_replay_is_saved_and_a_callable_object_is_named_before_training(capsys):
    class Tally:
        def __call__(self):
            pass

    class Mine(tfrl.DDPG):
        def build(self):
            self.tally, self.activation, self.buffers = Tally(), tf.nn.relu, {}

        def update(self, batch):
            self.buffers["best"].add(batch)

    def make():
        trainer = small(Mine)
        trainer.buffers["best"] = tfrl.ReplayBuffer(trainer.replay.format, 2, 50)
        return trainer

    first = make()
    (line,) = capsys.readouterr().err.splitlines()
    assert "leave out self.tally, a Tally" in line
    iterate(first), first.save("snapshot")
    assert len(make().restore("snapshot").buffers["best"]) == 16


RESTORE = """
import re, sys, tfrl
from gymnasium.spaces import Box
from tests.support.envs import Noise
from tests.support.trainers import small
def memory(kind): return 1024 * int(re.search(kind + r":\\s*(\\d+)", open("/proc/self/status").read())[1])
trainer = small("DDPG", lambda: Noise(Box(-1, 1, (2500,))), buffer_size=30_003, num_envs=sys.argv[1])
before = memory("VmRSS")
rings = [ring["records"] for ring in trainer.restore("snapshot").replay.state()]
if trainer.communicator.rank == trainer.communicator.size - 1:
    print((memory("VmHWM") - before) / sum(ring.nbytes for ring in rings), min(ring["reward"].min() for ring in rings))
"""


@pytest.mark.parametrize(("num_envs", "ranks"), [(2, 1), (3, 1), (2, 2)], ids=["alone", "regrouped", "second rank"])
def test_restoring_a_replay_takes_little_more_memory_than_the_replay(num_envs, ranks):
    trainer = small("DDPG", lambda: Noise(Box(-1, 1, (2500,))), buffer_size=30_003)
    records = np.ones(15_000, trainer.replay.format.record)
    trainer.replay.load_state([{"records": records, "written": 15_000, "infos": {}}] * 2)
    trainer.save("snapshot")
    peak, least_reward = map(float, python("-c", RESTORE, num_envs, ranks=ranks).stdout.split())
    assert 0.9 < peak < 1.2 and least_reward == 1
