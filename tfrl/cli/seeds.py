"""Training several seeds, each in a process and a subfolder of its own."""

import concurrent.futures
import signal
import subprocess
import sys
from pathlib import Path
from types import FrameType

from tfrl.distributed.machine import core_count
from tfrl.run.interrupts import stop_signals


def train_seeds(arguments: list[str], seeds: list[int], run_dir: Path, workers: int) -> int:
    """Run the train command for each seed, as many at once as there are cores for. Returns the worst status."""
    children: list[subprocess.Popen[str]] = []
    signals: list[int] = []

    def train(seed: int) -> int:
        if signals:
            return 128 + signals[0]
        own_flags = ["--seed", str(seed), "--run-dir", str(run_dir / f"seed-{seed}")]
        command = [sys.executable, "-m", "tfrl.train", *arguments, *own_flags]
        with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as child:
            children.append(child)
            for line in child.stdout or ():
                print(f"seed {seed}: {line}", end="", flush=True)
        was_killed = child.returncode < 0
        return 128 - child.returncode if was_killed else child.returncode

    def forward_signal(number: int, _: FrameType | None) -> None:
        signals.append(number)
        for child in children:
            child.send_signal(number)

    for number in stop_signals():
        signal.signal(number, forward_signal)
    with concurrent.futures.ThreadPoolExecutor(max(1, core_count() // workers)) as pool:
        return max(pool.map(train, seeds))
