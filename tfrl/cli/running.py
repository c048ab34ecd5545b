"""How a command starts TensorFlow quietly, and how it ends."""

import gc
import os
import sys
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, NoReturn

from tfrl.common.errors import EnvError, NumericalError, UsageError, WriteError
from tfrl.common.streams import GlobalGenerators
from tfrl.config.stored.encoding import is_unimportable
from tfrl.config.stored.rebuild import check_may_open
from tfrl.distributed.job import world
from tfrl.distributed.launch import launched_rank, run_alone
from tfrl.distributed.mpi import MpiCommunicator
from tfrl.distributed.startup import start_tensorflow
from tfrl.loading import load
from tfrl.run.folder import RunFolder

if TYPE_CHECKING:
    from tfrl.trainer import Trainer


def start_tensorflow_quietly() -> None:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    world()  # MPI's own errors must be seen
    start_tensorflow()
    gc.freeze()


def open_for_inference(run: str, trust: bool, best: bool, env: str | None = None) -> "Trainer":
    """The networks of a stored run, in a process that needs no MPI. `env` stands in for any that cannot be imported."""
    run_alone()
    stored = RunFolder(run).read_config()
    given: dict[str, object] = {}
    if env is not None:
        given = {"eval_env": None, "env": env} if is_unimportable(stored.settings["env"]) else {"eval_env": None}
    check_may_open(stored, run, trust, given)
    start_tensorflow_quietly()
    GlobalGenerators.own(stored.settings["seed"])
    return load(run, trust=trust, inference_only=True, best=best, algo=None, **given)


def run_command(main: Callable[[list[str]], None]) -> NoReturn:
    """Run a command. A user's mistake ends it with status 2 and no traceback."""
    try:
        main(sys.argv[1:])
    except UsageError as error:
        _fail(f"error: {error}", 2)
    except (EnvError, NumericalError, WriteError) as error:
        _fail(f"error: {error}", 1)
    except MemoryError as error:
        _fail(f"error: Out of memory. {error} Lower num_envs, the rollout's length or batch_size.", 1)
    except KeyboardInterrupt:
        sys.exit(130)
    sys.exit(0)


def _fail(message: str, status: int) -> NoReturn:
    has_joined_the_job = world.cache_info().currsize > 0
    if has_joined_the_job and isinstance(communicator := world(), MpiCommunicator):
        communicator.abort(message, status, shared=True)
    try:
        rank = launched_rank()
    except UsageError:  # the error may be that the launcher cannot be asked
        rank = 0
    if rank:
        time.sleep(1)  # a launcher ends all ranks when one fails, and rank 0 has yet to say why
    else:
        print(message, file=sys.stderr)
    sys.exit(status)
