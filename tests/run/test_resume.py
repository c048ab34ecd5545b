import csv
import os
import signal
import threading
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

import tfrl
from tests.support.envs import Counter, Line
from tests.support.resume_cases import CASES, make
from tests.support.trainers import StopAt, everything, iterate, python, small, training_envs, untimed
from tfrl.envs import episode_log


def logged(run):
    with open(f"{run}/progress.csv") as file:
        return [untimed(row) for row in csv.DictReader(file)]


@pytest.mark.timeout(900)
def test_five_iterations_and_five_more_in_a_new_process_equal_ten():
    trainers = {case: make(case, f"{case}-whole") for case in CASES}
    for case, trainer in trainers.items():
        trainer.train(callbacks=[StopAt(5)])
        os.system(f"cp -r {case}-whole {case}")
        trainer.train()
    assert "could not be restored" not in python("-m", "tests.support.resume_cases", *CASES).stderr
    for case, trainer in trainers.items():
        np.testing.assert_array_equal(everything(tfrl.load(case, trust=True)), everything(trainer), case)
        assert logged(case) == logged(f"{case}-whole") and len(logged(case)) == 10, case


def test_rows_past_the_checkpoint_are_not_repeated():
    class Crash(tfrl.Callback):
        def on_iteration_end(self, trainer, metrics):
            if trainer.iterations == 5:
                raise tfrl.NumericalError  # ends the run with no checkpoint, as a kill would

    settings = {"run_dir": "run", "checkpoint_every": 48, "total_steps": 112, "resume_if_exists": True}
    with pytest.raises(tfrl.NumericalError):
        small("PPO", **settings).train(callbacks=[Crash()])
    resumed = small("PPO", **settings)
    assert resumed.steps == 48
    resumed.train()
    events = EventAccumulator("run/tensorboard").Reload().Scalars("train/kl")
    assert [int(row["steps"]) for row in logged("run")] == [event.step for event in events] == list(range(16, 113, 16))


@pytest.mark.parametrize("delay", [0, 0.06], ids=["finishes its iteration", "gives up a slow rollout"])
def test_an_interrupt_is_prompt_and_leaves_the_trainer_whole(delay):
    pause = []

    class Interrupting(gymnasium.Wrapper):
        def step(self, action):
            if pause == [0]:
                os.kill(os.getpid(), signal.SIGINT)
            if pause:
                pause[0] -= 1
                time.sleep(delay * (pause[0] < 0))
            return super().step(action)

    settings = {"wrappers": [Interrupting], "rollout_steps": 100, "total_steps": 600}
    plain, broken = (small("PPO", "CartPole-v1", **settings), small("PPO", "CartPole-v1", run_dir="run", **settings))
    plain.train()
    pause.append(230)
    with pytest.raises(KeyboardInterrupt):
        broken.train()
    assert broken.steps == (200 if delay else 400) and (not delay or pause[0] > -30)
    pause.clear()
    for trainer in (small("PPO", "CartPole-v1", **settings).restore("run"), broken):
        np.testing.assert_equal(untimed(trainer.train()), untimed(plain.history))
        np.testing.assert_array_equal(everything(trainer), everything(plain))


def test_an_environments_exception_keeps_its_traceback_and_loses_no_training():
    class Breaks(Counter):
        def step(self, action):
            return super().step(action) if len(self.received) < 20 else 1 / 0

    with pytest.raises(ZeroDivisionError):
        small("PPO", Breaks, run_dir="run").train(100)
    assert small("PPO", Breaks).restore("run").steps == 32


def test_training_works_outside_the_main_thread():
    trainer = small("PPO")
    thread = threading.Thread(target=iterate, args=[trainer])
    thread.start(), thread.join()
    assert trainer.steps == 16


def test_an_episode_that_cannot_be_replayed_is_cut_as_by_a_time_limit(capsys):
    settings = {"her": True, "num_envs": 1}
    first = small("DDPG", Line, **settings)
    iterate(first)
    first.save("snapshot")
    second = small("DDPG", Line, **settings).restore("snapshot")
    training_envs(second)[0].episode = 50
    iterate(second)
    assert "could not be restored" in capsys.readouterr().err
    batch = second.replay.sample(2000, np.random.default_rng(0))
    start, goal = batch.observations["achieved_goal"][:, 0], batch.observations["desired_goal"][:, 0]
    assert set(goal[start == 201]) == {-5, 202} and not batch.terminated[(start == 201) & (goal == -5)].any()
    assert (batch.next_observations["achieved_goal"][:, 0] == start + 1).all()


def test_the_log_of_an_endless_episode_is_capped(monkeypatch, capsys):
    monkeypatch.setattr(episode_log, "MAX_LOGGED_STEPS", 10)
    trainer = small("PPO", lambda: Counter((-1,)))
    iterate(trainer, 2)
    assert not trainer._rollouts.episodes.state()[0]["log"]["pieces"]
    trainer.save("snapshot")
    iterate(trainer.restore("snapshot"))
    assert "could not be restored" in capsys.readouterr().err


def test_a_finished_run_that_lost_its_export_gets_it_again():
    small("PPO", run_dir="run").train(16)
    Path("run/policy").rename("elsewhere")
    assert tfrl.load("run", trust=True).train()["steps"] == [16]
    assert Path("run/policy/saved_model.pb").exists()
