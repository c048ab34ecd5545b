"""Finished rows, kept as JSON under results/, and the command line that selects rows to measure."""

import argparse
import fnmatch
import json
from pathlib import Path

import filelock

FOLDER = Path(__file__).parent / "results"


def read(table):
    path = FOLDER / f"{table}.json"
    return json.loads(path.read_text()) if path.exists() else {}


def keep(table, row, result):
    """Store one row. Other processes may be storing others."""
    with filelock.FileLock(FOLDER / ".lock"):
        rows = sorted((read(table) | {row: result}).items())
        lines = ",\n".join(f"  {json.dumps(name)}: {json.dumps(value)}" for name, value in rows)
        (FOLDER / f"{table}.json").write_text(f"{{\n{lines}\n}}\n")


def row_parser(description, rows):
    """A command line that selects some of a table's `rows`."""

    def matching(pattern):
        names = fnmatch.filter(rows, pattern)
        if not names:
            parser.error(f"there is no row {pattern}")
        return names

    parser = argparse.ArgumentParser(description=description, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("rows", nargs="*", type=matching, default=[rows], help=f"Names or patterns: {' '.join(rows)}")
    parser.add_argument("--again", action="store_true", help="Measure finished rows again.")
    return parser


def selected_rows(options):
    return list(dict.fromkeys(name for names in options.rows for name in names))


def measure_rows(table, description, rows):
    """The main function of a table whose `rows` map names to functions that measure them."""
    options = row_parser(description, rows).parse_args()
    for name in selected_rows(options):
        if options.again or name not in read(table):
            keep(table, name, rows[name]())
        print(name, json.dumps(read(table)[name]), flush=True)
