"""Finished rows, kept as JSON under results/, and running a measurement in a process of its own."""

import argparse
import fnmatch
import json
import os
import statistics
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


def parser_for(description, rows):
    """A command line that selects some of a table's `rows`."""

    def matching(pattern):
        return fnmatch.filter(rows, pattern) or parser.error(f"there is no row {pattern}")

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", type=matching, default=[rows], help=f"Names or patterns: {' '.join(rows)}")
    parser.add_argument("--again", action="store_true", help="Measure finished rows again.")
    return parser


def chosen(options):
    return list(dict.fromkeys(name for names in options.rows for name in names))


def command(table, description, rows):
    """The main function of a table whose `rows` map names to functions that measure them."""
    options = parser_for(description, rows).parse_args()
    for name in chosen(options):
        if options.again or name not in read(table):
            keep(table, name, rows[name]())
        print(name, json.dumps(read(table)[name]), flush=True)


def medians(contenders, repeats=3):
    """Call each function in turn, `repeats` times over, and take each one's median."""
    rounds = [{name: function() for name, function in contenders.items()} for _ in range(repeats)]
    return {name: float(f"{statistics.median(each[name] for each in rounds):.4g}") for name in contenders}
