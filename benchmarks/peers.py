"""The other libraries, in a virtual environment of their own."""

import importlib
import os
import subprocess
import venv
from pathlib import Path

HERE = Path(__file__).parent
#: Stable-Baselines3 on one thread and on two.
SB3 = ("sb3-1", "sb3-2")


def python():
    """The peers' interpreter: that of $TFRL_PEERS, or of .venv-peers, which is installed on first use."""
    folder = Path(os.environ.get("TFRL_PEERS", HERE.parent / ".venv-peers"))
    interpreter = str(folder / "bin" / "python")
    if not list(folder.glob("lib/*/site-packages/sbx")):
        venv.create(folder, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-r", HERE / "peers-requirements.txt"], check=True)
    return interpreter


def import_library(name):
    """The package for `sbx`, or for one of `SB3`. Only the peers' Python can call this."""
    if name == "sbx":
        return importlib.import_module("sbx")
    importlib.import_module("torch").set_num_threads(int(name.removeprefix("sb3-")))
    return importlib.import_module("stable_baselines3")
