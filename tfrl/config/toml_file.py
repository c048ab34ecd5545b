"""Reading a TOML file of settings, as for `--config` and `--search`."""

import tomllib
from pathlib import Path

from tfrl.common.errors import UsageError
from tfrl.config.fields import canonical, check_nesting, too_deep


def read_config_file(path: str) -> dict[str, object]:
    """The file's settings, under their names in lower case with underscores."""
    try:
        text = Path(path).expanduser().read_text(encoding="utf-8-sig")
        table = tomllib.loads(text)
    except OSError as error:
        raise UsageError(f"Cannot read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise UsageError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise too_deep(path) from None
    except tomllib.TOMLDecodeError as error:
        raise UsageError(
            f"{path} is not valid TOML: {error}. Write one `name = value` on each line, with text in "
            'straight quotes ("CartPole-v1"), true and false in lower case, and numbers like 0.5 or 1e6.'
        ) from None
    check_nesting(table, path)
    settings: dict[str, object] = {}
    for key, value in table.items():
        if canonical(key) in settings:
            raise UsageError(f"{path} sets {canonical(key)} twice, the second time as {key!r}. Remove one.")
        settings[canonical(key)] = value
    return settings
