"""Train a policy, evaluate it, and leave a run folder with a SavedModel.

  python -m tfrl.train --algo trpo
  python -m tfrl.train --algo ppo --env Hopper-v5 --preset mujoco --seed 0 1 2 --run-dir runs/hopper
  python -m tfrl.train --resume runs/hopper/seed-0 --total-steps 2e6

Flags override --config, which overrides --preset, which overrides the defaults shown in brackets.
With --algo, --help lists that algorithm's settings.
"""

import contextlib
import datetime
import itertools
import re
import shlex
import sys
from pathlib import Path
from typing import TYPE_CHECKING

from tfrl.cli.running import run_command, start_tensorflow_quietly
from tfrl.cli.seeds import train_seeds
from tfrl.cli.train_arguments import TrainArguments, parse_train_arguments
from tfrl.common.errors import UsageError
from tfrl.common.streams import GlobalGenerators
from tfrl.config.base import Config
from tfrl.config.stored.rebuild import check_may_open
from tfrl.config.stored.trust import untrusted_names
from tfrl.distributed.job import world
from tfrl.distributed.launch import launched_rank, launched_size, relaunch
from tfrl.loading import find_callbacks, find_trainer_class, load
from tfrl.reporting.columns import check_best_metric
from tfrl.run.folder import RunFolder
from tfrl.run.source_run import check_before_starting

if TYPE_CHECKING:
    from tfrl.trainer import Trainer


def main(arguments: list[str]) -> None:
    parsed = parse_train_arguments(arguments, __doc__)
    workers = parsed.workers or launched_size()
    if launched_size() not in (1, workers):
        raise UsageError(f"--workers {workers} contradicts the launcher's {launched_size()} ranks. Remove it.")
    # Whatever can be checked is checked before ranks are started and TensorFlow is imported.
    if parsed.resume:
        seed = _check_resume(parsed, parsed.resume)
        _launch_ranks(workers, arguments)
        trainer = _load_trainer(parsed, parsed.resume, seed)
    else:
        config = _check_new_run(parsed, workers)
        if len(parsed.seeds) > 1:
            return _train_seeds(arguments, parsed, config, workers)
        _launch_ranks(workers, arguments)
        trainer = _new_trainer(parsed, config)
    _train(trainer, parsed.callbacks, workers if workers > 1 else parsed.workers)


def _check_resume(parsed: TrainArguments, run: str) -> int:
    """Returns the run's seed."""
    if parsed.preset or parsed.resume_if_exists or "run_dir" in parsed.settings or len(parsed.seeds) > 1:
        raise UsageError(
            "--resume continues one run as it was set up, so it takes no --preset, --run-dir, "
            "--resume-if-exists or list of seeds."
        )
    stored = RunFolder(run).read_config()
    check_may_open(stored, run, parsed.trust, given=[*parsed.settings, "algo"])
    return int(stored.settings["seed"])


def _check_new_run(parsed: TrainArguments, workers: int) -> Config:
    config = check_before_starting(
        parsed.config_class, parsed.settings, parsed.preset, workers, parsed.resume_if_exists, parsed.trust
    )
    if not isinstance(config.env, str | None):
        raise UsageError(f"env must be text, not {config.env!r}.")
    check_best_metric(config, has_own_code=bool(parsed.callbacks) or ":" in parsed.algo)
    if parsed.resume_if_exists and config.run_dir is None:
        raise UsageError("--resume-if-exists needs --run-dir, so that each attempt looks in the same folder.")
    return config


def _launch_ranks(workers: int, arguments: list[str]) -> None:
    if launched_size() < workers:
        relaunch(workers, ["-m", "tfrl.train", *arguments])


def _load_trainer(parsed: TrainArguments, run: str, seed: int) -> "Trainer":
    start_tensorflow_quietly()
    GlobalGenerators.own(seed, world().rank)
    return load(run, trust=parsed.trust, algo=parsed.algo, **parsed.settings)


def _new_trainer(parsed: TrainArguments, config: Config) -> "Trainer":
    run_dir = config.run_dir or world().broadcast(_reserve_folder(parsed.algo, config))
    world().on_root(lambda: RunFolder(run_dir).check_free(parsed.resume_if_exists))
    try:
        start_tensorflow_quietly()
        trainer_class = find_trainer_class(parsed.algo)
        find_callbacks(parsed.callbacks)  # a mistake in them must not leave a run behind
        GlobalGenerators.own(config.seed, world().rank)
        settings = {**parsed.settings, "run_dir": run_dir}
        return trainer_class(
            preset=parsed.preset, resume_if_exists=parsed.resume_if_exists, trust=parsed.trust, **settings
        )
    except BaseException:
        if config.run_dir is None:
            with contextlib.suppress(OSError):  # unless it is empty
                Path(run_dir).rmdir()
        raise


def _train(trainer: "Trainer", callbacks: list[str], workers: int | None) -> None:
    run_dir = trainer.config.run_dir
    if run_dir is None:
        raise UsageError(
            "This is a snapshot, which has no logs to continue. In Python, use tfrl.load(path, run_dir=...)."
        )
    is_root = trainer.communicator.rank == 0
    try:
        trainer.train(callbacks=find_callbacks(callbacks))
    except BaseException as error:
        if is_root:
            _advise_on_resuming(error, run_dir, trainer.steps, callbacks, workers)
        if isinstance(error, SystemExit) and not error.code:
            raise RuntimeError("An environment or a hook called sys.exit before the run was finished.") from error
        raise
    with trainer.communicator.together():  # a simulator may allow no more copies than those of training
        trainer.close()
    if is_root:
        if trainer.config.env is not None:
            print(trainer.evaluate())
        export = f", and its SavedModel in {Path(run_dir, 'policy')}" if trainer.config.final_export else ""
        print(f"The run is in {run_dir}{export}")
    trainer.close()


def _advise_on_resuming(
    error: BaseException, run_dir: str, steps: int, callbacks: list[str], workers: int | None
) -> None:
    folder = RunFolder(run_dir)
    was_stopped = isinstance(error, KeyboardInterrupt | SystemExit)
    if not (was_stopped or folder.checkpoints()):
        return
    command = ["python", "-m", "tfrl.train"]
    command += [f"--resume={run_dir}"] if run_dir.startswith("-") else ["--resume", run_dir]
    if workers is not None:
        command += ["--workers", str(workers)]
    if callbacks:
        command += ["--callbacks", *callbacks]
    state = f"Stopped at step {steps:,}" if was_stopped else "The run has a checkpoint"
    with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
        if untrusted_names(folder.read_config().decoded()):
            command.append("--trust")
        advice = f"{state}. To continue, run:\n  {shlex.join(command)}"
        print(advice, file=sys.stderr if was_stopped else sys.stdout, flush=True)


def _train_seeds(arguments: list[str], parsed: TrainArguments, config: Config, workers: int) -> None:
    if launched_size() > 1:
        raise UsageError("Several seeds cannot share one MPI job. Start one job for each, or use --workers.")
    run_dir = Path(config.run_dir or _reserve_folder(parsed.algo, config))
    status = train_seeds(arguments, list(parsed.seeds), run_dir, workers)
    if status == 0:
        table = shlex.join(["python", "-m", "tfrl.compare", str(run_dir)])
        plot = shlex.join(["python", "-m", "tfrl.plot", str(run_dir), "--out", "curves.png"])
        print(f"To compare them, run:\n  {table}\n  {plot}")
        return
    was_a_mistake = status == 2
    if not was_a_mistake:
        again = shlex.join(["python", "-m", "tfrl.train", *arguments, f"--run-dir={run_dir}", "--resume-if-exists"])
        print(f"Not every seed finished. To continue them all, run:\n  {again}", file=sys.stderr)
    sys.exit(status)


def _reserve_folder(algo: str, config: Config) -> str:
    """A new folder under `runs/`. Only rank 0 makes it."""
    label = re.sub(r"[^\w.-]+", "-", f"{algo.rpartition(':')[2]}-{str(config.env or 'dataset').rpartition(':')[2]}")
    stem = f"runs/{label}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    names = (stem if attempt == 1 else f"{stem}-{attempt}" for attempt in itertools.count(1))
    return next(name for name in names if launched_rank() > 0 or RunFolder(name).reserve())


if __name__ == "__main__":
    run_command(main)
