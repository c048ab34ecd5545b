"""Write the generated parts of the docs: the settings reference, and the tables of measured results.

python -m docs.generate
"""

import re
from pathlib import Path

from benchmarks import tables
from tfrl.cli.flags import default_text
from tfrl.config.algorithms import ALGORITHMS
from tfrl.config.fields import settings_of
from tfrl.config.off_policy import OffPolicyConfig
from tfrl.config.on_policy import OnPolicyConfig
from tfrl.config.presets import PRESETS

DOCS = Path(__file__).parent


def algorithms_with(config_class):
    return [algo for algo, theirs in ALGORITHMS.items() if issubclass(theirs, config_class)]


FAMILIES = {
    "all": list(ALGORITHMS),
    "on-policy": algorithms_with(OnPolicyConfig),
    "off-policy": algorithms_with(OffPolicyConfig),
}


def who(algos):
    return next((family for family, members in FAMILIES.items() if members == algos), ", ".join(algos))


def by_algorithm(values):
    """One value, or each distinct one with the algorithms that have it."""
    groups = {}
    for algo, value in values.items():
        groups.setdefault(value, []).append(algo)
    usual = max(groups, key=lambda value: len(groups[value]))
    return "<br>".join([usual, *(f"{who(algos)}: {value}" for value, algos in groups.items() if value != usual)])


def settings():
    found = {}
    for algo, config_class in ALGORITHMS.items():
        for name, setting in settings_of(config_class).items():
            if not (setting.needs and setting.needs.words.startswith("another algorithm")):
                found.setdefault(name, {})[algo] = setting
    sections = {}
    for name, each in found.items():
        first = next(iter(each.values()))
        choices = (
            f" One of {', '.join(f'`{choice}`' for choice in first.choices)}."
            if first.choices and first.low is None
            else ""
        )
        meaning = by_algorithm({algo: setting.help + choices for algo, setting in each.items()})
        default = by_algorithm({algo: default_text(setting) or "unset" for algo, setting in each.items()})
        sections.setdefault(who(list(each)), []).append(f"| `{name}` | {default} | {meaning} |")
    header = "| Setting | Default | Meaning |\n|---|---|---|\n"
    return "\n\n".join(f"## For {title}\n\n{header}" + "\n".join(rows) for title, rows in sections.items())


def presets():
    rows = ["| Preset | For | Values |", "|---|---|---|"]
    for preset, recipe in PRESETS.items():
        for config_class, values in recipe.items():
            algos = algorithms_with(config_class)
            rows.append(f"| `{preset}` | {who(algos)} | {', '.join(f'`{k}={v}`' for k, v in values.items())} |")
    return "\n".join(rows)


def pages():
    """Each page's text, with what stands between `<!-- name -->` and `<!-- end -->` made afresh."""

    def fill(match):
        make = {"settings": settings, "presets": presets}.get(match[1]) or getattr(tables, match[1])
        return f"<!-- {match[1]} -->\n{make()}\n<!-- end -->"

    paths = [DOCS.parent / "README.md", *DOCS.glob("*.md")]
    return {path: re.sub(r"<!-- (\w+) -->\n.*?<!-- end -->", fill, path.read_text(), flags=re.DOTALL) for path in paths}


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text)
