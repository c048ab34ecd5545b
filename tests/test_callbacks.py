"""Users' own columns, the best policy that a column picks, and stopping early."""

import csv
from pathlib import Path

import numpy as np
import pytest

import tfrl
from tests.support.trainers import iterate, small

NO_EXPORT = {"run_dir": "run", "final_export": False}


class Logs(tfrl.Callback):
    def __init__(self, *values):
        self.values = values

    def on_iteration_end(self, trainer, metrics):
        trainer.log({"val/profit": self.values[trainer.iterations - 1]})


def logged(column):
    return [row[column] for row in csv.DictReader(Path("run/progress.csv").read_text().splitlines())]


@pytest.mark.parametrize(("mode", "best_steps"), [("max", 32), ("min", 48)])
def test_a_callbacks_column_joins_its_row_and_can_pick_the_best_policy(mode, best_steps):
    trainer = small("PPO", best_metric="val/profit", best_mode=mode, **NO_EXPORT)
    assert trainer.train(64, callbacks=[Logs(2, 5, -1, 3)])["val/profit"] == [2, 5, -1, 3]
    assert logged("val/profit") == ["2.0", "5.0", "-1.0", "3.0"]
    assert tfrl.load("run", best=True, trust=True).steps == best_steps


def test_a_column_that_is_logged_after_training_is_kept():
    trainer = small("PPO", **NO_EXPORT)
    iterate(trainer, 2)
    trainer.log({"test profit": 7})
    assert logged("test profit") == ["", "7.0"]
    np.testing.assert_equal(iterate(tfrl.load("run", trust=True))["test profit"], [np.nan, 7, np.nan])


def test_another_best_metric_on_resuming_picks_afresh(capsys):
    small("PPO", best_metric="val/profit", **NO_EXPORT).train(16, callbacks=[Logs(1e9)])
    iterate(tfrl.load("run", trust=True, best_metric="episode/mean_length"))
    assert tfrl.load("run", best=True, trust=True).steps == 32
    assert "best_metric has changed" in capsys.readouterr().err


@pytest.mark.parametrize("name", ["=1+1", "@sum", "-x", "", "a,b", "steps", "eval/mean_return", 3])
def test_a_column_cannot_be_a_formula_or_one_of_tfrls(name):
    with pytest.raises(tfrl.UsageError):
        small("PPO").log({name: 1})


def test_a_column_that_nothing_logs_is_refused_or_else_reported(capsys):
    trainer = small("PPO", best_metric="val/prophet")
    with pytest.raises(tfrl.UsageError, match="never logged"):
        trainer.train(16)
    with pytest.raises(tfrl.UsageError, match="eval_every is 0"):
        trainer.train(16, callbacks=[tfrl.EarlyStopping(target=1)])
    trainer.train(16, callbacks=[Logs(1)])
    assert "Did you mean val/profit" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "iterations"),
    [
        ({"target": 4}, 2),
        ({"patience": 2}, 4),
        ({"patience": 3}, 8),
        ({"patience": 3, "min_delta": 1}, 5),
        ({"target": 0, "mode": "min"}, 6),
    ],
)
def test_early_stopping_sees_the_columns_of_later_callbacks_and_counts_across_calls(options, iterations):
    callbacks = [tfrl.EarlyStopping("val/profit", **options), Logs(1, 4, 3, 4, 4.5, 0, 0, 0, 0)]
    trainer = small("PPO")
    trainer.train(48, callbacks=callbacks)
    if not trainer.stop_training:
        trainer.train(144, callbacks=callbacks)
    assert trainer.iterations == iterations
