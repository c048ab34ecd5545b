"""Starting ranks, and recognising that a launcher started this one."""

import os
import shutil
import subprocess
import sys
import sysconfig
from typing import NamedTuple, NoReturn

from tfrl.common.errors import UsageError

NO_MPI = "Install one with `pip install mpich`, or load your cluster's MPI module."
#: The variables in which each launcher gives the number of ranks and this one's index.
LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "MV2_COMM_WORLD_SIZE": "MV2_COMM_WORLD_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}
#: Launchers that give only the rank's index, so that MPI has to be asked for the number.
RANK_ONLY_LAUNCHERS = ("PMI_ID", "PMIX_RANK", "PALS_RANKID")
#: Set for a process, and so for its children, that is no rank whatever else its variables say.
ALONE = "TFRL_ALONE"


class Launch(NamedTuple):
    size: int
    rank: int


def launched_size() -> int:
    return _launch().size


def launched_rank() -> int:
    return _launch().rank


def is_slurm_task() -> bool:
    return "SLURM_STEP_NUM_TASKS" in os.environ


def run_alone() -> None:
    """Ignore any launcher, and load no MPI."""
    os.environ[ALONE] = "1"


def _launch() -> Launch:
    """The number of ranks, and this one's index."""
    if ALONE in os.environ:
        return Launch(1, 0)
    # In the shell of `srun --pty`, Slurm states a number of tasks though only one runs.
    in_slurm_shell = "SLURM_PTY_PORT" in os.environ
    for size, rank in LAUNCHERS.items():
        if size in os.environ and not (in_slurm_shell and size.startswith("SLURM")):
            return Launch(int(os.environ[size]), int(os.environ.get(rank, 0)))
    if in_slurm_shell or not any(name in os.environ for name in RANK_ONLY_LAUNCHERS):
        return Launch(1, 0)
    try:
        from mpi4py import MPI
    except (ImportError, RuntimeError):
        raise UsageError(f"An MPI launcher started this process, but no MPI library loads. {NO_MPI}") from None
    if MPI.COMM_WORLD.size == 1 and any(os.environ.get(name, "0") != "0" for name in RANK_ONLY_LAUNCHERS):
        raise UsageError("The launcher and the MPI library do not match. Use the mpiexec that came with the library.")
    return Launch(MPI.COMM_WORLD.size, MPI.COMM_WORLD.rank)


def relaunch(workers: int, arguments: list[str]) -> NoReturn:
    """Replace this process by `workers` ranks of Python with these arguments."""
    probe = "import mpi4py; mpi4py.rc.initialize = False; import mpi4py.MPI"
    if subprocess.run([sys.executable, "-c", probe], capture_output=True).returncode:
        raise UsageError(f"--workers needs an MPI library, and none loads. {NO_MPI}")
    # The launcher beside this Python comes with the library that mpi4py finds first.
    launcher = shutil.which("mpiexec", path=sysconfig.get_path("scripts")) or shutil.which("mpiexec")
    if launcher is None:
        raise UsageError(f"--workers needs the mpiexec of an MPI library, and there is none on PATH. {NO_MPI}")
    os.execv(launcher, [launcher, "-n", str(workers), sys.executable, *arguments])


def variables_without_launcher() -> dict[str, str]:
    """The environment variables for a child process that must not take itself for a rank."""
    prefixes = ("OMPI_", "PMI_", "PMIX_", "MV2_COMM_", "PALS_", "HYDI_")
    return {name: value for name, value in os.environ.items() if not name.startswith(prefixes)} | {ALONE: "1"}
