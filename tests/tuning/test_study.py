import os
import signal
import subprocess
import time
from pathlib import Path

import optuna
import psutil
import pytest
from optuna.trial import TrialState

import tfrl
from tests.support.simulators import Shop
from tests.support.trainers import command_line, environment
from tfrl.cli.train_arguments import parse_train_arguments

TINY = {
    "num_envs": 1,
    "rollout_steps": 3,
    "total_steps": 30,
    "eval_episodes": 1,
    "baseline": "zero",
    "run_eagerly": True,
}


def test_a_study_prunes_poor_trials_and_outlives_errors_and_crashes(monkeypatch, capsys):
    def make(price):
        if price == "crash":
            os.kill(os.getpid(), signal.SIGKILL)
        return Shop(price)

    def in_order(study, trial, name, distribution):
        return distribution.choices[trial.number]

    monkeypatch.setattr(optuna.samplers.TPESampler, "sample_relative", lambda *_: {})
    monkeypatch.setattr(optuna.samplers.TPESampler, "sample_independent", staticmethod(in_order))
    search = {"env_kwargs": [{"price": price} for price in (5, 9, "crash", 7, None, 8, 6, 1)]}
    tuning = tfrl.tune_hyperparameters("vpg", make, run_dir="a?b", trials=8, search=search, **TINY)
    states = [trial.state.name for trial in tuning.study.trials]
    assert states == ["COMPLETE", "COMPLETE", "FAIL", "COMPLETE", "FAIL", "COMPLETE", "COMPLETE", "PRUNED"]
    assert (tuning.best_settings, tuning.best_score) == ({"env_kwargs": {"price": 9}}, 27)
    assert tfrl.load("a?b/trial-007", env=make).steps == 9 and tfrl.load(tuning.best_run, env=make).steps == 30
    errors = capsys.readouterr().err
    assert "was killed by SIGKILL" in errors and "self.reward = price - fee" in errors
    assert parse_train_arguments(["--config", "a?b/best.toml"], None).settings["env"] == "<give env again>"
    with pytest.raises(tfrl.UsageError, match="total_steps is 30 in the study"):
        tfrl.tune_hyperparameters("vpg", make, run_dir="a?b", search=search, **TINY | {"total_steps": 60})


def test_a_killed_study_resumes_and_its_best_settings_repeat_the_best_trial():
    Path("search.toml").write_text(
        "\ufeffLearning-Rate = {low = 1e-2, high = 1, log = true}\r\nhidden_sizes = [[2], [3, 3]]"
    )
    settings = TINY | {"total_steps": 600, "rollout_steps": 60}
    flags = [f"--{name}={value}" for name, value in settings.items() if value is not True]
    arguments = ["--algo=vpg", "--run-eagerly", "--search=search.toml", "--trials=4", "--run-dir=study", *flags]
    with subprocess.Popen(command_line("-m", "tfrl", "tune", *arguments), env=environment()) as study:
        while not Path("study/trial-001").exists() and study.poll() is None:
            time.sleep(0.01)
        children = psutil.Process(study.pid).children()
        study.kill()
    assert children and not psutil.wait_procs(children, 5)[1] or all(each.status() == "zombie" for each in children)

    tuning = tfrl.tune_hyperparameters("vpg", run_dir="study", trials=4, search="search.toml", **settings)
    trials = tuning.study.trials
    assert [trial.state for trial in trials] == [TrialState.COMPLETE, TrialState.FAIL, *[TrialState.COMPLETE] * 3]
    assert trials[2].params == trials[1].params and len({trial.params["learning_rate"] for trial in trials}) == 4
    parsed = parse_train_arguments(["--config", "study/best.toml"], None)
    again = tfrl.VPG(**parsed.settings)
    again.train()
    assert (parsed.algo, again.evaluate().mean_return) == ("vpg", tuning.best_score)
