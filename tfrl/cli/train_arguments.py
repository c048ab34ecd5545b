"""The arguments of the train command."""

import dataclasses
from typing import Any

from tfrl.cli.algorithm_flags import add_algorithm_arguments, settings_in_config_file, settings_in_flags
from tfrl.cli.parser import Parser
from tfrl.common.errors import UsageError
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config
from tfrl.config.fields import Setting, read_optional_count
from tfrl.config.limits import MAX_ENVS
from tfrl.config.resolve import read_settings
from tfrl.config.stored.encoding import is_unimportable
from tfrl.config.stored.rebuild import check_may_open
from tfrl.config.stored.trust import untrusted_names
from tfrl.distributed.launch import is_slurm_task, run_alone
from tfrl.run.folder import RunFolder

_SEEDS = Setting("seed", tuple[int, ...], optional=False, default=(), low=0)


@dataclasses.dataclass(frozen=True)
class TrainArguments:
    algo: str
    config_class: type[Config]
    #: From the config file and the flags, each in the type of its field. Of several seeds, `seed` is the first.
    settings: dict[str, Any]
    #: All that were given, if any.
    seeds: tuple[int, ...]
    preset: str | None
    workers: int | None
    #: The folder of the run to continue.
    resume: str | None
    resume_if_exists: bool
    trust: bool
    callbacks: list[str]


def parse_train_arguments(arguments: list[str], description: str | None) -> TrainArguments:
    options, setting_flags = _parser(description, add_help=False).parse_some(arguments)
    settings = settings_in_config_file(options)
    workers = read_optional_count("workers", options.workers, high=MAX_ENVS)
    if workers == 1 and is_slurm_task():
        run_alone()
    algo = options.algo
    if options.resume is not None:
        algo = _stored_algorithm(options.resume, algo, options.trust)

    parser = _parser(description, add_help=True)
    config_class, from_flags = settings_in_flags(parser, setting_flags, algo)
    if algo is None:
        raise UsageError(f"Give --algo, one of {', '.join(ALGORITHMS)}, or --resume. See {parser.prog} --help.")
    settings |= from_flags
    seeds = _read_seeds(settings["seed"]) if "seed" in settings else ()
    if seeds:
        settings["seed"] = seeds[0]
    return TrainArguments(
        algo=algo,
        config_class=config_class,
        settings=read_settings(config_class, settings),
        seeds=seeds,
        preset=options.preset,
        workers=workers,
        resume=options.resume,
        resume_if_exists=options.resume_if_exists,
        trust=options.trust,
        callbacks=options.callbacks or [],
    )


def _parser(description: str | None, add_help: bool) -> Parser:
    parser = Parser("train", description, "%(prog)s (--algo NAME | --resume RUN) [settings]", add_help)
    add_algorithm_arguments(parser)
    parser.add_argument("--workers", metavar="N", help="Train on this many MPI ranks.")
    parser.add_argument("--resume", metavar="RUN", help="Continue the run in this folder.")
    parser.add_argument(
        "--resume-if-exists", action="store_true", help="Continue the run in --run-dir if there is one."
    )
    return parser


def _stored_algorithm(run: str, given: str | None, trust: bool) -> str:
    """The algorithm of the run to resume. Its settings are flags, so it is imported before they are read."""
    stored = RunFolder(run).read_config()
    if is_unimportable(stored.algo):
        raise UsageError(f"The class that trained {run} cannot be imported. In Python, construct it and call restore.")
    if given not in (None, stored.algo):
        raise UsageError(f"--algo {given} contradicts the run in {run}, which is of {stored.algo}. Remove it.")
    if given is None and untrusted_names({"algo": stored.algo}):
        check_may_open(stored, run, trust)
    return str(stored.algo)


def _read_seeds(value: object) -> tuple[int, ...]:
    seeds: tuple[int, ...] = _SEEDS.read(value)
    if not seeds or len(set(seeds)) < len(seeds):
        raise UsageError("seed needs one number, or several different ones.")
    return seeds
