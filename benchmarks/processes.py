"""Running a measurement in a process of its own, and several in turn."""

import contextlib
import json
import os
import signal
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

ROOT = Path(__file__).parents[1]
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore"}
ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "OMP_NUM_THREADS": "1"}


def mpiexec(ranks):
    """The words that start a command on this many ranks."""
    return [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)] if ranks > 1 else []


def json_from(*arguments, python=sys.executable, ranks=1, variables=None, timeout=None):
    """Run Python, and return the JSON on the last line of its output."""
    command = [*mpiexec(ranks), python, *map(str, arguments)]
    variables = os.environ | QUIET | (variables or {})
    done = subprocess.run(command, capture_output=True, text=True, env=variables, cwd=ROOT, timeout=timeout)
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


class Usage(NamedTuple):
    seconds: float
    peak_mb: float


def whole_process(*arguments, python=sys.executable, status=0, check=None):
    """Run Python in an empty folder, from start to exit. `check(folder)` then sees what it left there."""
    with tempfile.TemporaryDirectory() as folder:
        began = time.perf_counter()
        process = subprocess.Popen(
            [python, *arguments], cwd=folder, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        )
        _, wait_status, resources = os.wait4(process.pid, 0)
        seconds = time.perf_counter() - began
        assert os.waitstatus_to_exitcode(wait_status) == status, arguments
        if check is not None:
            check(Path(folder))
    return Usage(seconds, resources.ru_maxrss / 1024)


def medians(measurements, repeats=3):
    """Call each function in turn, `repeats` times over, and take each one's median."""
    rounds = [{name: measure() for name, measure in measurements.items()} for _ in range(repeats)]
    exact = {name: statistics.median(each[name] for each in rounds) for name in measurements}
    return {name: float(f"{median:.4g}") for name, median in exact.items()}


class Contender:
    """A process with a `Stopwatch`. Between its turns it is paused, since its threads or ranks might spin."""

    def __init__(self, command):
        self._command = command
        self._process = subprocess.Popen(
            command,
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            text=True,
            env=os.environ | QUIET,
            cwd=ROOT,
        )

    def wait_for_rate(self):
        for line in self._process.stdout:
            if line.startswith("rate "):
                self._signal(signal.SIGSTOP)
                return float(line.removeprefix("rate "))
        raise RuntimeError(f"This failed; run it alone to see why: {self._command}")

    def take_turn(self):
        self._send("go")
        return self.wait_for_rate()

    def stop(self):
        """End the process. Returns its microseconds a step in collecting and in updating, if it reports them."""
        with contextlib.suppress(OSError, psutil.Error):  # it has failed
            self._send("stop")
        lines = [line for line in self._process.stdout if line.startswith("split ")]
        self._process.wait()
        return json.loads(lines[0].removeprefix("split ")) if lines else None

    def _send(self, word):
        self._signal(signal.SIGCONT)
        print(word, file=self._process.stdin, flush=True)

    def _signal(self, number):
        process = psutil.Process(self._process.pid)
        for member in (process, *process.children(recursive=True)):
            member.send_signal(number)


def rates_in_turn(commands, repeats=3):
    """Each command's steady steps per second. All warm up and wait, and then each runs alone, `repeats` times."""
    contenders = {name: Contender(command) for name, command in commands.items()}
    try:
        for contender in contenders.values():
            contender.wait_for_rate()  # the end of its warm-up
        rates = medians({name: contender.take_turn for name, contender in contenders.items()}, repeats)
    finally:
        splits = {name: contender.stop() for name, contender in contenders.items()}
    return rates | {f"{name}-split": split for name, split in splits.items() if split is not None}
