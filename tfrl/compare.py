"""Tabulate runs. Those that differ only in their seed become one row, with a bootstrap interval of their mean."""

import json

from tfrl.cli.parser import Parser, named_numbers
from tfrl.cli.running import run_command
from tfrl.reporting.comparison import compare_runs


def main(arguments: list[str]) -> None:
    parser = Parser("compare", __doc__)
    parser.add_argument("runs", metavar="RUN", nargs="+", help="A run folder, or a folder with runs below it.")
    parser.add_argument("--metric", metavar="COLUMN", help="Its last value is a run's score. Unset: eval/mean_return.")
    parser.add_argument("--baselines", metavar="NAME=X", nargs="+", default=[], help="More rows.")
    parser.add_argument("--labels", metavar="TEXT", nargs="+", help="A name for each RUN, or for each row.")
    parser.add_argument("--json", action="store_true", help="Print the rows as a JSON list.")
    options = parser.parse_all(arguments)
    rows = compare_runs(options.runs, options.metric, baselines=named_numbers(options.baselines), labels=options.labels)
    print(json.dumps(rows) if options.json else rows)


if __name__ == "__main__":
    run_command(main)
