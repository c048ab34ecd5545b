"""Finished rows, kept as JSON under results/, and running a measurement in a process of its own."""

import json
import os
import subprocess
import sys
from pathlib import Path

import filelock

FOLDER = Path(__file__).parent / "results"
QUIET = {"TF_CPP_MIN_LOG_LEVEL": "3", "PYTHONWARNINGS": "ignore"}
ONE_THREAD = {"TF_NUM_INTRAOP_THREADS": "1", "TF_NUM_INTEROP_THREADS": "1", "OMP_NUM_THREADS": "1"}


def read(table):
    path = FOLDER / f"{table}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def keep(table, row, result):
    """Store one row. Other processes may be storing others."""
    with filelock.FileLock(FOLDER / ".lock"):
        rows = sorted((read(table) | {row: result}).items())
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in rows)
        (FOLDER / f"{table}.json").write_text(f"{{\n{lines}\n}}\n")


def measure(*command, python=sys.executable, launcher=(), env=None):
    """Run Python, and return the JSON on the last line of its output."""
    done = subprocess.run(
        [*launcher, python, *map(str, command)],
        capture_output=True,
        text=True,
        env=os.environ | QUIET | (env or {}),
        cwd=FOLDER.parents[1],
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def mpiexec(ranks):
    return [str(Path(sys.executable).with_name("mpiexec")), "-n", str(ranks)] if ranks > 1 else []
