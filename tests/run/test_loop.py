"""The loop, driving an algorithm that is only a few functions."""

from unittest import mock

import pytest

from tfrl import Communicator
from tfrl.config.base import Config
from tfrl.learning.inventory import Inventory
from tfrl.reporting.events import Callbacks
from tfrl.reporting.logbook import Logbook
from tfrl.run.checkpoints import Checkpoints
from tfrl.run.folder import RunFolder
from tfrl.run.interrupts import Interrupts
from tfrl.run.loop import Algorithm, Run
from tfrl.run.state import RunState


def make_run(saved_steps, fail_in=None, **settings):
    """A run of 10 steps an iteration, whose `collect` or `update` can fail in the fourth."""
    state = RunState(Config(eval_every=0, **settings))

    def maybe_fail(phase):
        if phase == fail_in and state.iterations == 3:
            raise ZeroDivisionError

    def collect():
        maybe_fail("collect")
        state.steps += 10

    checkpoints = mock.create_autospec(Checkpoints, instance=True, trainer_class=Run)
    checkpoints.save.side_effect = lambda folder: saved_steps.append(state.steps)
    return Run(
        algorithm=Algorithm(
            collect=collect,
            update=lambda batch: maybe_fail("update"),
            finish_update=lambda: None,
            row_metrics=lambda: {"iterations": state.iterations},
            wants_to_stop=lambda: False,
            export=lambda folder: None,
        ),
        budget=65,
        state=state,
        folder=RunFolder("run"),
        logbook=Logbook(Communicator(), info_keys=()),
        logs=[],
        callbacks=Callbacks([], None),
        evaluate=None,
        videos=None,
        checkpoints=checkpoints,
        inventory=Inventory({}),
        interrupts=Interrupts(),
        communicator=Communicator(),
    )


def test_rows_and_checkpoints_come_when_their_intervals_pass_and_at_the_end():
    saved_steps = []
    run = make_run(saved_steps, log_every=25, checkpoint_every=40)
    run.train()
    assert run.logbook.history["steps"] == [30, 50, 70]
    assert run.logbook.history["train/iterations"] == [3, 5, 7]
    assert saved_steps == [40, 70]


@pytest.mark.parametrize(("phase", "expected"), [("collect", [30]), ("update", [])])
def test_a_failure_saves_the_run_unless_it_leaves_an_update_half_done(phase, expected):
    saved_steps = []
    with pytest.raises(ZeroDivisionError):
        make_run(saved_steps, fail_in=phase).train()
    assert saved_steps == expected
