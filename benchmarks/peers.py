"""The other libraries, in a virtual environment of their own."""

import os
import subprocess
import venv
from pathlib import Path

HERE = Path(__file__).parent


def python():
    """The peers' interpreter: that of $TFRL_PEERS, or of .venv-peers, which is installed on first use."""
    folder = Path(os.environ.get("TFRL_PEERS", HERE.parent / ".venv-peers"))
    interpreter = str(folder / "bin" / "python")
    if not list(folder.glob("lib/*/site-packages/sbx")):
        venv.create(folder, with_pip=True)
        subprocess.run([interpreter, "-m", "pip", "install", "-r", HERE / "peers-requirements.txt"], check=True)
    return interpreter
