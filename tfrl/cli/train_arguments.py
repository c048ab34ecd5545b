"""The arguments of the train command. Its flags depend on the algorithm, so they are parsed in two stages."""

import argparse
import dataclasses
from typing import Any

from tfrl.cli.config_file import read_config_file
from tfrl.cli.flags import add_settings, given_settings
from tfrl.cli.parser import Parser
from tfrl.cli.running import start_tensorflow_quietly
from tfrl.common.errors import UsageError, suggestion
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config
from tfrl.config.fields import Setting, canonical, read_optional_count, settings_of
from tfrl.config.limits import MAX_ENVS
from tfrl.config.presets import PRESETS
from tfrl.config.resolve import read_settings, unknown_setting
from tfrl.config.stored.encoding import is_unimportable
from tfrl.config.stored.rebuild import check_may_open
from tfrl.config.stored.trust import untrusted_names
from tfrl.distributed.launch import is_slurm_task, run_alone
from tfrl.loading import find_trainer_class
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


def parse_train_arguments(arguments: list[str], description: str | None) -> TrainArguments:
    options, setting_flags = _parser(description, add_help=False).parse_some(arguments)
    settings = {} if options.config is None else read_config_file(options.config)
    for name in ("algo", "preset", "workers"):
        from_file = settings.pop(name, None)
        if from_file is not None and getattr(options, name) is None:
            setattr(options, name, str(from_file))
    workers = read_optional_count("workers", options.workers, high=MAX_ENVS)
    if workers == 1 and is_slurm_task():
        run_alone()
    algo = None if options.algo is None else _checked_algorithm(options.algo)
    if options.resume is not None:
        algo = _stored_algorithm(options.resume, algo, options.trust)

    config_class = _config_class(algo)
    parser = _parser(description, add_help=True)
    add_settings(parser, config_class)
    flags = _parse_setting_flags(parser, setting_flags, config_class, has_algorithm=algo is not None)
    if algo is None:
        raise UsageError(f"Give --algo, one of {', '.join(ALGORITHMS)}, or --resume. See {parser.prog} --help.")
    settings |= given_settings(flags, config_class)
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
    )


def _parser(description: str | None, add_help: bool) -> Parser:
    parser = Parser("train", description, "%(prog)s (--algo NAME | --resume RUN) [settings]", add_help)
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


def _parse_setting_flags(
    parser: Parser, arguments: list[str], config_class: type[Config], has_algorithm: bool
) -> argparse.Namespace:
    flags, unknown = parser.parse_some(arguments)
    if not unknown:
        return flags
    name = canonical(unknown[0].partition("=")[0]).removeprefix("no_")
    is_a_setting = unknown[0].startswith("--") and any(name in settings_of(other) for other in ALGORITHMS.values())
    if is_a_setting and not has_algorithm:  # the mistake to report is the missing --algo
        return flags
    if is_a_setting and name not in settings_of(config_class):
        raise unknown_setting(name, (), as_flag=True)
    raise parser.unknown_argument(unknown[0])


def _checked_algorithm(name: str) -> str:
    if ":" in name:
        return name
    if canonical(name) not in ALGORITHMS:
        raise UsageError(f"There is no algorithm {name!r}.{suggestion(name, ALGORITHMS)}")
    return canonical(name)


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


def _config_class(algo: str | None) -> type[Config]:
    if algo is None:
        return Config
    if algo in ALGORITHMS:
        return ALGORITHMS[algo]
    start_tensorflow_quietly()
    return find_trainer_class(algo).Config


def _read_seeds(value: object) -> tuple[int, ...]:
    seeds: tuple[int, ...] = _SEEDS.read(value)
    if not seeds or len(set(seeds)) < len(seeds):
        raise UsageError("seed needs one number, or several different ones.")
    return seeds
