import json
import os

import pytest

from tests.support.trainers import python
from tfrl.distributed.startup import is_tested_release
from tfrl.learning.schedule import schedule

# XLA reads its flags once for each process. It dumps the options of each program that it compiles.
SCRIPT = """
import glob, json, os, tfrl
from tests.support.trainers import iterate, small
tfrl.DDPG
import tensorflow as tf

def depth_first(folder):
    return "MEMORY_OPTIMIZED" in open(min(glob.glob(f"{folder}/*.debug_options"))).read()

def trained_depth_first(width):
    trainer, folder = small("DDPG", run_eagerly=False, hidden_sizes=[width] * 2, batch_size=64), f"dump-{width}"
    first_call = trainer._compiler._first_call

    def dumped(*arguments):
        os.environ["XLA_FLAGS"] += f" --xla_dump_to={folder}"
        return first_call(*arguments)

    trainer._compiler._first_call = dumped
    iterate(trainer)
    return depth_first(folder)

found = [trained_depth_first(256), trained_depth_first(8), os.environ.get("XLA_FLAGS")]
os.environ["XLA_FLAGS"] = "--xla_dump_to=own"
tf.function(tf.sin, jit_compile=True)(tf.ones(3))
print(json.dumps([*found, depth_first("own")]))
"""


@pytest.mark.skipif(not is_tested_release(), reason="the schedule is set only in TensorFlow 2.22")
def test_only_small_networks_are_compiled_depth_first_and_the_users_own_functions_are_not():
    assert json.loads(python("-c", SCRIPT).stdout) == [False, True, None, False]


def test_a_users_own_flags_are_left_alone(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "flags.txt")
    with schedule(depth_first=True):
        assert os.environ["XLA_FLAGS"] == "flags.txt"
    assert os.environ["XLA_FLAGS"] == "flags.txt"
