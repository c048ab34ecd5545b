import json
import os

from tests.support.trainers import python
from tfrl.learning.schedule import schedule

# XLA reads its flags once for each process. It dumps the options of each program that it compiles.
SCRIPT = """
import glob, json, os, tfrl
from tests.support.trainers import iterate, small

def trained_depth_first(width):
    trainer, folder = small("DDPG", run_eagerly=False, hidden_sizes=[width] * 2, batch_size=64), f"dump-{width}"
    first_call = trainer._compiler._first_call

    def dumped(*arguments):
        os.environ["XLA_FLAGS"] += f" --xla_dump_to={folder}"
        return first_call(*arguments)

    trainer._compiler._first_call = dumped
    iterate(trainer)
    return list({"MEMORY_OPTIMIZED" in open(path).read() for path in glob.glob(f"{folder}/*.debug_options")})

print(json.dumps([trained_depth_first(8), trained_depth_first(256), os.environ.get("XLA_FLAGS")]))
"""


def test_only_small_networks_are_compiled_depth_first_and_no_flags_stay_in_the_environment():
    assert json.loads(python("-c", SCRIPT).stdout) == [[True], [False], None]


def test_a_users_own_flags_are_left_alone(monkeypatch):
    monkeypatch.setenv("XLA_FLAGS", "flags.txt")
    with schedule(depth_first=True):
        assert os.environ["XLA_FLAGS"] == "flags.txt"
    assert os.environ["XLA_FLAGS"] == "flags.txt"
