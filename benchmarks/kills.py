"""Kill a run with SIGKILL 50 times, every other time during a save, and compare it with an unbroken run."""

import random
import signal
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np

from benchmarks import results
from tfrl.run.checkpoint_file import read_checkpoint
from tfrl.run.folder import RunFolder

KILLS = 50
#: The steps of a round, after each of which the run logs a row and saves.
ROUND = 130
COMMAND = (
    f"-m tfrl.train --algo ddpg --hidden-sizes 16 --batch-size 16 --train-freq {ROUND} --gradient-steps 10 --popart "
    f"--action-noise ou --learning-starts 0 --checkpoint-every {ROUND} --log-every {ROUND} --eval-every 5000 "
    f"--eval-episodes 1 --total-steps {12 * KILLS * ROUND} --no-jit-compile --verbose 0 --resume-if-exists --run-dir"
).split()


def start(run):
    return subprocess.Popen([sys.executable, *COMMAND, str(run.path)], stdout=subprocess.DEVNULL)


def kill_once(run, during_a_save, rng):
    """Let the run write a new checkpoint, then kill it. Returns whether a save was under way."""

    def is_saving():
        return any(run.checkpoint_folder.glob(".step-*.partial"))

    def wait_until(condition):
        while not condition():
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.0005)

    earlier = set(run.checkpoints())
    process = start(run)
    wait_until(lambda: set(run.checkpoints()) - earlier and not is_saving())
    if during_a_save:
        wait_until(is_saving)
    else:
        time.sleep(rng.uniform(0, 0.06))
    process.kill()
    assert process.wait() == -signal.SIGKILL
    return is_saving()


def final_state(run):
    """The weights, the replay and the log without its timings."""
    sections = read_checkpoint(run.checkpoints()[-1], ["weights", "replay"]).sections
    log = np.genfromtxt(run.path / "progress.csv", delimiter=",", names=True)
    columns = {name: log[name] for name in log.dtype.names if not name.startswith("time")}
    return sections["weights"], sections["replay"], columns


def measure():
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        killed = RunFolder(Path(folder, "killed"))
        unbroken = RunFolder(Path(folder, "unbroken"))
        hit_a_save = [kill_once(killed, during_a_save=number % 2 == 1, rng=rng) for number in range(KILLS)]
        for run in (killed, unbroken):
            assert start(run).wait() == 0
        np.testing.assert_equal(final_state(killed), final_state(unbroken))
    during_saves = hit_a_save.count(True)
    assert during_saves >= 10
    return {"kills": KILLS, "during_saves": during_saves, "identical": True}


if __name__ == "__main__":
    results.measure_rows("kills", __doc__, {"ddpg": measure})
