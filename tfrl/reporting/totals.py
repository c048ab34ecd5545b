"""Running totals of metrics, which merge across steps and ranks."""

from typing import NamedTuple


class Total(NamedTuple):
    """The values of one metric so far."""

    #: Their sum or, for a name that starts with `max_` or `min_`, their extreme.
    value: float
    samples: float

    @property
    def mean(self) -> float:
        return self.value / self.samples


Totals = dict[str, Total]


def merge_totals(*many: Totals) -> Totals:
    merged: Totals = {}
    for totals in many:
        for name, total in totals.items():
            merged[name] = _merge(name, merged[name], total) if name in merged else total
    return merged


def logged_values(totals: Totals) -> dict[str, float]:
    """The mean or the extreme of each name."""
    return {name: total.value if name.startswith(("max_", "min_")) else total.mean for name, total in totals.items()}


def _merge(name: str, first: Total, second: Total) -> Total:
    samples = first.samples + second.samples
    if name.startswith("max_"):
        return Total(max(first.value, second.value), samples)
    if name.startswith("min_"):
        return Total(min(first.value, second.value), samples)
    return Total(first.value + second.value, samples)
