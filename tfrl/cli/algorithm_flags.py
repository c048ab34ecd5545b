"""The arguments of a command that trains. Its flags depend on the algorithm, so they are parsed in two stages."""

import argparse

from tfrl.cli.flags import add_settings, given_settings
from tfrl.cli.parser import Parser
from tfrl.cli.running import start_tensorflow_quietly
from tfrl.common.errors import UsageError, suggestion
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.base import Config
from tfrl.config.fields import Setting, canonical, settings_of
from tfrl.config.habits import KEYWORDS
from tfrl.config.presets import AS_PRESETS, PRESETS
from tfrl.config.resolve import unknown_setting
from tfrl.config.toml_file import read_config_file
from tfrl.loading import find_trainer_class

_NAMES = Setting("callbacks", tuple[str, ...], optional=False, default=())


def add_algorithm_arguments(parser: Parser) -> None:
    parser.add_argument("--algo", metavar="NAME", help=f"{', '.join(ALGORITHMS)}, or module:Class.")
    parser.add_argument(
        "--preset", metavar="NAME", action=_JoinNames, help=f"A recipe of settings, or several: {', '.join(PRESETS)}."
    )
    parser.add_argument("--config", metavar="FILE", help="A TOML file of settings.")
    parser.add_argument(
        "--callbacks", metavar="NAME", nargs="+", help="Each is the module:name of a tfrl.Callback, or of its class."
    )
    parser.add_trust()


def settings_in_config_file(options: argparse.Namespace) -> dict[str, object]:
    """The first stage. Keys of the file that are the command's own go into `options`, unless flags have given them."""
    settings = {} if options.config is None else read_config_file(options.config)
    for name in vars(options).keys() & {"algo", "preset", "workers", "callbacks"}:
        from_file = settings.pop(name, None)
        if from_file is not None and getattr(options, name) is None:
            is_list = name == "callbacks"
            setattr(options, name, list(map(str, _NAMES.read(from_file))) if is_list else str(from_file))
    if options.algo is not None:
        options.algo = _checked_algorithm(options.algo)
    return settings


def settings_in_flags(parser: Parser, arguments: list[str], algo: str | None) -> tuple[type[Config], dict[str, object]]:
    """The second stage: the algorithm's config class, and those of its settings that the `arguments` give."""
    config_class = _config_class(algo)
    add_settings(parser, config_class)
    flags = _parse_setting_flags(parser, arguments, config_class, has_algorithm=algo is not None)
    return config_class, given_settings(flags, config_class)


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
    if name in KEYWORDS or (is_a_setting and name not in settings_of(config_class)):
        raise unknown_setting(name, (), as_flag=True)
    raise parser.unknown_argument(unknown[0])


def _checked_algorithm(name: str) -> str:
    if ":" in name:
        return name
    if algo := AS_PRESETS.get(canonical(name)):
        raise UsageError(f"{name} is a preset. Use --algo {algo} --preset {canonical(name)}.")
    if canonical(name) not in ALGORITHMS:
        raise UsageError(f"There is no algorithm {name!r}.{suggestion(name, ALGORITHMS)}")
    return canonical(name)


def _config_class(algo: str | None) -> type[Config]:
    if algo is None:
        return Config
    if algo in ALGORITHMS:
        return ALGORITHMS[algo]
    start_tensorflow_quietly()
    return find_trainer_class(algo).Config


class _JoinNames(argparse.Action):
    """A flag that is given again adds to its earlier value, after a comma."""

    def __call__(
        self, parser: argparse.ArgumentParser, options: argparse.Namespace, name: object, flag: str | None = None
    ) -> None:
        earlier = getattr(options, self.dest, None)
        setattr(options, self.dest, f"{earlier},{name}" if earlier else name)
