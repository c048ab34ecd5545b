"""Plot learning curves. Runs that differ only in their seed become one line, in a band from least to greatest."""

from tfrl.cli.parser import Parser, named_numbers
from tfrl.cli.running import run_command


def main(arguments: list[str]) -> None:
    parser = Parser("plot", __doc__)
    parser.add_argument("runs", metavar="RUN", nargs="+", help="A run folder, or a folder with runs below it.")
    parser.add_argument("--out", metavar="FILE", required=True, help="The image to write: .png, .svg or .pdf.")
    parser.add_argument(
        "--y", metavar="COLUMN", action="append", help="A column of progress.csv. Repeat it for more panels."
    )
    parser.add_argument(
        "--baselines", metavar="NAME=X", nargs="+", default=[], help="Dashed lines, in any panels of returns."
    )
    parser.add_argument("--labels", metavar="TEXT", nargs="+", help="A name for each RUN, or for each line.")
    parser.add_argument("--x", type=str.lower, choices=("steps", "time"), default="steps")
    parser.add_argument(
        "--smooth", metavar="N", default=1, help="Average each point with the rows before it, N in all."
    )
    options = parser.parse_all(arguments)
    from tfrl.reporting.plots import plot_runs  # --help does not wait for Matplotlib

    baselines = named_numbers(options.baselines)
    plot_runs(
        options.runs,
        options.y or "episode/mean_return",
        options.x,
        options.smooth,
        options.out,
        baselines=baselines,
        labels=options.labels,
    )
    print(f"Wrote {options.out}")


if __name__ == "__main__":
    run_command(main)
