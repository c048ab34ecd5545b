"""Parsing a command's arguments, however they were typed."""

import argparse
import re
from collections.abc import Sequence
from typing import NoReturn

from tfrl.common.errors import UsageError, suggestion
from tfrl.config.fields import Setting

_FLAG = re.compile(r"--[\w-]+")
#: Values such as -1e3, -inf and -1,1, which argparse would take for flags.
_NEGATIVE_NUMBER = re.compile(r"-(\.?\d|inf)")


class Parser(argparse.ArgumentParser):
    """Takes flags in any letter case, with dashes or underscores. A mistake is one line, with the nearest flag."""

    def __init__(self, command: str, description: str | None, usage: str | None = None, add_help: bool = True) -> None:
        super().__init__(
            f"python -m tfrl.{command}",
            usage,
            description,
            formatter_class=argparse.RawDescriptionHelpFormatter,
            add_help=add_help,
            allow_abbrev=False,
        )

    def add_trust(self) -> None:
        self.add_argument("--trust", action="store_true", help="Import and run the code that the run's files name.")

    def parse_all(self, arguments: Sequence[str]) -> argparse.Namespace:
        options, unknown = self.parse_some(arguments)
        if unknown:
            raise self.unknown_argument(unknown[0])
        return options

    def parse_some(self, arguments: Sequence[str]) -> tuple[argparse.Namespace, list[str]]:
        """The options that this parser knows, and the other arguments."""
        # A space in front makes argparse take a number for a value.
        padded = {argument: f" {argument}" for argument in arguments if _NEGATIVE_NUMBER.match(argument)}
        originals = {with_space: argument for argument, with_space in padded.items()}

        def unpad(value: object) -> object:
            if isinstance(value, list):
                return [unpad(item) for item in value]
            return originals.get(value, value) if isinstance(value, str) else value

        options, others = self.parse_known_args([padded.get(each, _normalized(each)) for each in arguments])
        options = argparse.Namespace(**{name: unpad(value) for name, value in vars(options).items()})
        return options, [originals.get(other, other) for other in others]

    def unknown_argument(self, argument: str) -> UsageError:
        word = argument.partition("=")[0]
        if not word.startswith("-"):
            return UsageError(f"{word!r} belongs to no flag. See {self.prog} --help.")
        return UsageError(f"There is no flag {word}.{suggestion(word, _FLAG.findall(self.format_help()))}")

    def error(self, message: str) -> NoReturn:
        raise UsageError(f"{message}. See {self.prog} --help.")


def named_numbers(arguments: Sequence[str]) -> dict[str, float]:
    """From arguments such as `heuristic=180`."""
    numbers = {}
    for argument in arguments:
        name, _, number = argument.rpartition("=")
        if not name:
            raise UsageError(f"{argument!r} must be a name and a number, as in heuristic=180.")
        numbers[name] = Setting(name, float, optional=False, default=None).read(number)
    return numbers


def _normalized(argument: str) -> str:
    """A flag in lower case with dashes. Its value, and any other argument, stay as they are."""
    flag = _FLAG.match(argument)
    if flag is None:
        return argument
    return flag[0].lower().replace("_", "-") + argument[flag.end() :]
