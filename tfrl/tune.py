"""Search for good settings with Optuna. The same command continues a study.

  python -m tfrl.tune --algo ppo --env Pendulum-v1 --total-steps 1e5 --trials 30 --run-dir study
  python -m tfrl.train --config study/best.toml

A setting that you give is the same in all trials. With --algo, --help lists them.
"""

import shlex
import signal
import sys
from pathlib import Path
from typing import Any

from tfrl.cli.algorithm_flags import add_algorithm_arguments, settings_in_config_file, settings_in_flags
from tfrl.cli.parser import Parser
from tfrl.cli.running import run_command
from tfrl.common.errors import UsageError
from tfrl.tuning.study import tune_hyperparameters


def main(arguments: list[str]) -> None:
    options, setting_flags = _parser(add_help=False).parse_some(arguments)
    settings: dict[str, Any] = settings_in_config_file(options)
    _, from_flags = settings_in_flags(_parser(add_help=True), setting_flags, options.algo)
    settings |= from_flags
    if options.algo is None or "run_dir" not in settings:
        raise UsageError("Give --algo, and the study's folder as --run-dir. See python -m tfrl.tune --help.")
    run_dir = str(settings.pop("run_dir"))
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        tuning = tune_hyperparameters(
            options.algo,
            run_dir=run_dir,
            trials=options.trials,
            search=options.search,
            jobs=options.jobs,
            preset=options.preset,
            callbacks=options.callbacks or (),
            trust=options.trust,
            **settings,
        )
    except (KeyboardInterrupt, SystemExit):
        print("Stopped. To continue the study, run the same command again.", file=sys.stderr)
        raise
    command = shlex.join(["python", "-m", "tfrl.train", f"--config={Path(run_dir, 'best.toml')}"])
    print(f"{tuning}\nTo train with those settings, run:\n  {command}")


def _parser(add_help: bool) -> Parser:
    parser = Parser("tune", __doc__, "%(prog)s --algo NAME --run-dir STUDY [--trials N] [settings]", add_help)
    add_algorithm_arguments(parser)
    parser.add_argument("--trials", metavar="N", default=30, help="How many, with those of earlier calls. [30]")
    parser.add_argument("--search", metavar="FILE", help="A TOML file of what to vary. Unset: the algorithm's usual.")
    parser.add_argument("--jobs", metavar="N", default=1, help="Trials at once. [1]")
    return parser


if __name__ == "__main__":
    run_command(main)
