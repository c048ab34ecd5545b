import keras
import pytest
import tensorflow as tf

from tfrl import Communicator
from tfrl.config.base import Config
from tfrl.learning.inventory import Inventory
from tfrl.learning.learner import Learner
from tfrl.reporting.recorder import Recorder
from tfrl.reporting.totals import logged_values


@pytest.mark.parametrize("run_eagerly", [False, True])
@pytest.mark.parametrize(("max_grad_norm", "expected"), [(None, [2.7, 3.6]), (1.0, [2.94, 3.92])])
def test_a_step_is_clipped_applied_and_recorded_under_its_optimizers_name(run_eagerly, max_grad_norm, expected):
    position = tf.Variable([3.0, 4.0])
    optimizer = keras.optimizers.SGD(0.1)
    inventory = Inventory({"position": position, "model_optimizer": optimizer})
    inventory.scan()
    recorder = Recorder()
    config = Config(max_grad_norm=max_grad_norm, run_eagerly=run_eagerly)
    learner = Learner(config, inventory, Communicator(), recorder)

    def step():
        learner.minimize(lambda: tf.reduce_sum(position**2) / 2, [position], optimizer)

    learner.compiler.call(step, (), {})
    learner.finish_update(steps=0)
    assert position.numpy() == pytest.approx(expected)
    norm = {"model_grad_norm": 5} if max_grad_norm else {}
    assert logged_values(recorder.totals) == {"model_loss": 12.5} | norm
