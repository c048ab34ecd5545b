"""How a command starts TensorFlow quietly, and how it ends."""

import argparse
import gc
import os
import sys
import time
import warnings
from collections.abc import Callable
from typing import Any, NoReturn

from tfrl.common.errors import NumericalError, UsageError, WriteError, suggestion
from tfrl.common.messages import native_stderr_muted
from tfrl.common.streams import GlobalGenerators
from tfrl.distributed import startup as backend
from tfrl.distributed.communicator import world
from tfrl.distributed.launch import launched_rank, run_alone
from tfrl.loading import check_may_open, load
from tfrl.run.folder import RunFolder


class Parser(argparse.ArgumentParser):
    """Reports a mistake in one line, with the nearest flag."""

    def __init__(self, command: str, description: str | None, **options: Any) -> None:
        formatter = argparse.RawDescriptionHelpFormatter
        super().__init__(
            f"python -m tfrl.{command}",
            description=description,
            formatter_class=formatter,
            allow_abbrev=False,
            **options,
        )

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")

    def parse_all(self, arguments: list[str]) -> argparse.Namespace:
        options, extra = self.parse_known_args(arguments)
        if extra:
            raise self.unknown(extra[0].partition("=")[0])
        return options

    def add_trust(self) -> None:
        self.add_argument("--trust", action="store_true", help="Import and run the code that the run's files name.")

    def unknown(self, word: str) -> UsageError:
        if not word.startswith("-"):
            return UsageError(f"{word!r} belongs to no flag. See {self.prog} --help.")
        return UsageError(f"There is no flag {word}.{suggestion(word, self._option_string_actions)}")


def start_tensorflow() -> None:
    """Import TensorFlow without its start-up notices."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    world()
    with native_stderr_muted(), warnings.catch_warnings():
        backend.start()
    gc.freeze()


def open_for_inference(run: str, trust: bool, best: bool) -> Any:
    """The networks of a stored run, in a process that needs no MPI."""
    run_alone()
    stored = RunFolder(run).read_config()
    check_may_open(stored, run, trust)
    start_tensorflow()
    GlobalGenerators.own(stored.settings["seed"])
    return load(run, trust=trust, inference_only=True, best=best)


def run_command(main: Callable[[list[str]], None]) -> NoReturn:
    """Run a command. A user's mistake ends it with status 2 and no traceback."""
    try:
        main(sys.argv[1:])
    except UsageError as error:
        _fail(f"error: {error}", 2)
    except (NumericalError, WriteError) as error:
        _fail(f"error: {error}", 1)
    except MemoryError as error:
        _fail(f"error: Out of memory. {error} Lower num_envs, the rollout's length or batch_size.", 1)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _fail(message: str, status: int) -> NoReturn:
    if world.cache_info().currsize and world().size > 1:
        world().abort(message, status, shared=True)  # type: ignore[attr-defined]
    try:
        rank = launched_rank()
    except UsageError:  # the error may be that the launcher cannot be asked
        rank = 0
    if rank:
        time.sleep(1)  # a launcher ends all ranks when one fails, and rank 0 has yet to say why
    else:
        print(message, file=sys.stderr)
    sys.exit(status)
