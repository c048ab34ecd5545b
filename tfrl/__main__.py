"""Reinforcement learning for TensorFlow 2 and Keras 3. Each command has its own --help.

tfrl train      Train a policy
tfrl evaluate   Measure the policy of a run
tfrl export     Write it as a SavedModel, for LiteRT, or as ONNX
tfrl plot       Draw learning curves
tfrl compare    Tabulate runs, with their seeds together
tfrl tune       Search for good settings
"""

import importlib
import os
import sys

from tfrl.cli.running import run_command
from tfrl.common.errors import UsageError, suggestion
from tfrl.common.version import __version__

COMMANDS = ("train", "evaluate", "export", "plot", "compare", "tune")


def dispatch(arguments: list[str]) -> None:
    command = arguments[0].lower() if arguments else "--help"
    if command in ("--help", "-h", "help"):
        print(__doc__, end="")
    elif command == "--version":
        print(__version__)
    elif command in COMMANDS:
        importlib.import_module(f"tfrl.{command}").main(arguments[1:])
    else:
        raise UsageError(f"There is no command {arguments[0]!r}.{suggestion(command, COMMANDS)}")


def main() -> None:
    """The console script. As under `python -m`, a user's modules are found in the current folder."""
    sys.path.insert(0, os.getcwd())
    run_command(dispatch)


if __name__ == "__main__":
    main()
