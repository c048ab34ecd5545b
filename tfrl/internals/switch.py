"""The switch that turns every probe off."""

import os


def internals_allowed() -> bool:
    return "TFRL_NO_INTERNALS" not in os.environ
