"""Train a policy, evaluate it, and leave a run folder with a SavedModel.

  python -m tfrl.train --algo trpo
  python -m tfrl.train --algo ppo --env Hopper-v5 --preset mujoco --seed 0 1 2 --run-dir runs/hopper
  python -m tfrl.train --resume runs/hopper/seed-0 --total-steps 2e6

Flags override --config, which overrides --preset, which overrides the defaults shown in brackets.
With --algo, --help lists that algorithm's settings.
"""

import argparse
import contextlib
import datetime
import itertools
import re
import shlex
import sys
from pathlib import Path
from typing import Any

import tfrl
from tfrl.cli.config_file import read_config_file
from tfrl.cli.flags import add_settings, given_settings, normalized
from tfrl.cli.running import Parser, run_command, start_tensorflow
from tfrl.cli.seeds import train_seeds
from tfrl.common.errors import UsageError, suggestion
from tfrl.common.streams import GlobalGenerators
from tfrl.config.base import Config
from tfrl.config.code import is_unimportable
from tfrl.config.fields import Setting, canonical, settings_of
from tfrl.config.limits import MAX_ENVS
from tfrl.config.presets import PRESETS
from tfrl.config.resolve import ALGORITHMS, read_settings, resolve, unknown_setting
from tfrl.config.trust import untrusted_names
from tfrl.distributed.communicator import world
from tfrl.distributed.launch import is_slurm_task, launched_rank, launched_size, relaunch, run_alone
from tfrl.envs.make import look_up
from tfrl.loading import check_may_open, trainer_class
from tfrl.run.folder import RunFolder

_SEEDS = Setting("seed", tuple[int, ...], False, (), low=0)
_WORKERS = Setting("workers", int, True, None, low=1, high=MAX_ENVS)


def main(arguments: list[str]) -> None:
    arguments = normalized(arguments)
    options, config_class, settings = _parse(arguments)
    workers = launched_size() if options.workers is None else options.workers
    if launched_size() not in (1, workers):
        raise UsageError(f"--workers {workers} contradicts the launcher's {launched_size()} ranks. Remove it.")
    seeds = _SEEDS.read(settings.pop("seed")) if "seed" in settings else None
    if seeds is not None and (not seeds or len(set(seeds)) < len(seeds)):
        raise UsageError("seed needs one number, or several different ones.")
    settings = read_settings(config_class, settings | ({"seed": seeds[0]} if seeds else {}))
    if options.resume:
        if options.preset or options.resume_if_exists or "run_dir" in settings or len(seeds or ()) > 1:
            raise UsageError(
                "--resume continues one run as it was set up, so it takes no --preset, --run-dir, "
                "--resume-if-exists or list of seeds."
            )
        stored = RunFolder(options.resume).read_config()
        check_may_open(stored, options.resume, options.trust, given=[*settings, "algo"])
    else:
        config = resolve(config_class, settings, options.preset, workers)
        if not isinstance(config.env, str):
            raise UsageError(f"env must be text, not {config.env!r}.")
        if ":" not in config.env:  # a user's module may import TensorFlow, which has to wait
            look_up(config.env.strip())
        if options.resume_if_exists and config.run_dir is None:
            raise UsageError("--resume-if-exists needs --run-dir, so that each attempt looks in the same folder.")
        if seeds and len(seeds) > 1:
            return _train_seeds(
                arguments, list(seeds), Path(config.run_dir or _new_folder(options.algo, config)), workers
            )
    if launched_size() < workers:
        relaunch(workers, ["-m", "tfrl.train", *arguments])

    if options.resume:
        start_tensorflow()
        GlobalGenerators.own(stored.settings["seed"], world().rank)
        trainer = tfrl.load(options.resume, trust=options.trust, algo=options.algo, **settings)
    else:
        settings["run_dir"] = config.run_dir or world().broadcast(_new_folder(options.algo, config))
        world().on_root(lambda: RunFolder(settings["run_dir"]).check_free(options.resume_if_exists))
        try:
            cls = _trainer_class(options.algo)
            GlobalGenerators.own(config.seed, world().rank)
            trainer = cls(preset=options.preset, resume_if_exists=options.resume_if_exists, **settings)
        except BaseException:
            if config.run_dir is None:
                with contextlib.suppress(OSError):
                    Path(settings["run_dir"]).rmdir()
            raise
    _train(trainer, workers if workers > 1 else options.workers)


def _train(trainer: Any, workers: int | None) -> None:
    folder, speaks = trainer.config.run_dir, trainer.communicator.rank == 0
    if folder is None:
        raise UsageError(
            "This is a snapshot, which has no logs to continue. In Python, use tfrl.load(path, run_dir=...)."
        )
    try:
        trainer.train()
    except BaseException as error:
        was_stopped = isinstance(error, KeyboardInterrupt | SystemExit)
        if speaks and (was_stopped or RunFolder(folder).checkpoints()):
            state = f"Stopped at step {trainer.steps:,}" if was_stopped else "The run has a checkpoint"
            with contextlib.suppress(OSError):  # after SIGHUP there is no terminal
                advice = f"{state}. To go on, run:\n  {_resume_command(trainer, workers)}"
                print(advice, file=sys.stderr if was_stopped else sys.stdout, flush=True)
        if isinstance(error, SystemExit) and not error.code:
            raise RuntimeError("An environment or a hook called sys.exit before the run was finished.") from error
        raise
    with trainer.communicator.together():  # a simulator may allow no more copies than those of training
        trainer.close()
    if speaks:
        print(trainer.evaluate())
        print(f"The run is in {folder}, and its SavedModel in {Path(folder, 'policy')}")
    trainer.close()


def _resume_command(trainer: Any, workers: int | None) -> str:
    folder = trainer.config.run_dir
    words = ["python", "-m", "tfrl.train"]
    words += [f"--resume={folder}"] if folder.startswith("-") else ["--resume", folder]
    if workers is not None:
        words += ["--workers", str(workers)]
    if untrusted_names(RunFolder(folder).read_config().values_to_run()):
        words.append("--trust")
    return shlex.join(words)


def _train_seeds(arguments: list[str], seeds: list[int], run_dir: Path, workers: int) -> None:
    if launched_size() > 1:
        raise UsageError("Several seeds cannot share one MPI job. Start one job for each, or use --workers.")
    if status := train_seeds(arguments, seeds, run_dir, workers):
        again = shlex.join(["python", "-m", "tfrl.train", *arguments, f"--run-dir={run_dir}", "--resume-if-exists"])
        print(f"Not every seed finished. To go on with them all, run:\n  {again}" * (status != 2), file=sys.stderr)
        sys.exit(status)
    print(f"To compare them, run: {shlex.join(['python', '-m', 'tfrl.plot', str(run_dir), '--out', 'curves.png'])}")


def _parser(with_help: bool) -> Parser:
    parser = Parser("train", __doc__, add_help=with_help, usage="%(prog)s (--algo NAME | --resume RUN) [settings]")
    parser.add_argument("--algo", metavar="NAME", help=f"{', '.join(ALGORITHMS)}, or module:Class.")
    parser.add_argument("--preset", metavar="NAME", help=f"A recipe of settings: {', '.join(PRESETS)}.")
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings.")
    parser.add_argument("--workers", metavar="N", help="Train on this many MPI ranks.")
    parser.add_argument("--resume", metavar="RUN", help="Continue the run in this folder.")
    parser.add_argument(
        "--resume-if-exists", action="store_true", help="Continue the run in --run-dir if there is one."
    )
    parser.add_trust()
    return parser


def _parse(arguments: list[str]) -> tuple[argparse.Namespace, type[Config], dict[str, Any]]:
    """The command's own options, the algorithm's config class, and the settings from the file and the flags."""
    options, rest = _parser(with_help=False).parse_known_args(arguments)
    settings = read_config_file(options.config) if options.config is not None else {}
    for name in ("algo", "preset", "workers"):
        if (from_file := settings.pop(name, None)) is not None and getattr(options, name) is None:
            setattr(options, name, str(from_file))
    options.workers = _WORKERS.read(options.workers)
    if options.workers == 1 and is_slurm_task():
        run_alone()
    options.algo = None if options.algo is None else _algorithm(options.algo)
    if options.resume is not None:
        options.algo = _stored_algorithm(options)

    config_class = (
        Config if options.algo is None else ALGORITHMS.get(options.algo) or _trainer_class(options.algo).Config
    )
    parser = _parser(with_help=True)
    add_settings(parser, config_class)
    flags, extra = parser.parse_known_args(rest)
    if extra:
        word = extra[0].partition("=")[0]
        name = canonical(word).removeprefix("no_")
        elsewhere = word.startswith("--") and any(name in settings_of(other) for other in ALGORITHMS.values())
        if options.algo or not elsewhere:
            raise (
                unknown_setting(name, (), as_flag=True)
                if elsewhere and name not in settings_of(config_class)
                else parser.unknown(word)
            )
    if options.algo is None:
        raise UsageError(f"Give --algo, one of {', '.join(ALGORITHMS)}, or --resume. See {parser.prog} --help.")
    return options, config_class, settings | given_settings(flags, config_class)


def _stored_algorithm(options: argparse.Namespace) -> str:
    """The algorithm of the run to resume. Its settings are flags, so it is imported before they are read."""
    stored = RunFolder(options.resume).read_config()
    if is_unimportable(stored.algo):
        raise UsageError(
            f"The class that trained {options.resume} cannot be imported. In Python, construct it and call restore."
        )
    if options.algo not in (None, stored.algo):
        raise UsageError(
            f"--algo {options.algo} contradicts the run in {options.resume}, which is of {stored.algo}. Remove it."
        )
    if options.algo is None and untrusted_names({"algo": stored.algo}):
        check_may_open(stored, options.resume, options.trust)
    return str(stored.algo)


def _algorithm(name: str) -> str:
    if ":" not in name and canonical(name) not in ALGORITHMS:
        raise UsageError(f"There is no algorithm {name!r}.{suggestion(name, ALGORITHMS)}")
    return name if ":" in name else canonical(name)


def _trainer_class(algo: str) -> Any:
    start_tensorflow()
    return trainer_class(algo)


def _new_folder(algo: str, config: Config) -> str:
    label = re.sub(r"[^\w.-]+", "-", f"{algo.rpartition(':')[2]}-{config.env.rpartition(':')[2]}")
    stem = f"runs/{label}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    names = (stem if attempt == 1 else f"{stem}-{attempt}" for attempt in itertools.count(1))
    return next(name for name in names if launched_rank() or RunFolder(name).reserve())


if __name__ == "__main__":
    run_command(main)
