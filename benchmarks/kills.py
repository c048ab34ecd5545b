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

KILLS, ROUND = 50, 130
COMMAND = (
    f"-m tfrl.train --algo ddpg --hidden-sizes 16 --batch-size 16 --train-freq {ROUND} --gradient-steps 10 --popart "
    f"--action-noise ou --learning-starts 0 --checkpoint-every {ROUND} --log-every {ROUND} --eval-every 5000 "
    f"--eval-episodes 1 --total-steps {12 * KILLS * ROUND} --no-jit-compile --verbose 0 --resume-if-exists --run-dir"
).split()


def start(run):
    return subprocess.Popen([sys.executable, *COMMAND, str(run.path)], stdout=subprocess.DEVNULL)


def kill_once(run, in_a_save, rng):
    """Let the run write a new checkpoint, then kill it. Returns whether a save was under way."""

    def saving():
        return any(run.checkpoint_folder.glob(".step-*.partial"))

    def wait_for(condition):
        while not condition():
            assert process.poll() is None, "the run ended before it could be killed"
            time.sleep(0.0005)

    before, process = run.checkpoints()[-1:], start(run)
    wait_for(lambda: run.checkpoints()[-1:] > before and not saving())
    wait_for(saving) if in_a_save else time.sleep(rng.uniform(0, 0.06))
    process.kill()
    assert process.wait() == -signal.SIGKILL
    return saving()


def measure():
    rng = random.Random(0)
    with tempfile.TemporaryDirectory() as folder:
        broken, whole = (RunFolder(Path(folder, name)) for name in ("broken", "whole"))
        during_saves = sum(kill_once(broken, number % 2, rng) for number in range(KILLS))
        for run in (broken, whole):
            assert start(run).wait() == 0
        np.testing.assert_equal(
            *(read_checkpoint(run.checkpoints()[-1], ["model", "replay"]) for run in (broken, whole))
        )
        logs = [np.genfromtxt(run.path / "progress.csv", delimiter=",", names=True) for run in (broken, whole)]
    untimed = [name for name in logs[1].dtype.names if not name.startswith("time")]
    np.testing.assert_equal(*([log[name] for name in untimed] for log in logs))
    assert during_saves >= 10
    return {"kills": KILLS, "during_saves": during_saves, "identical": True}


if __name__ == "__main__":
    results.command("kills", __doc__, {"ddpg": measure})
