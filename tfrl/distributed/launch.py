"""Starting ranks, and recognising that a launcher started this one."""

import contextlib
import os
import shutil
import subprocess
import sys
import sysconfig
from typing import NoReturn

from tfrl.config.errors import UsageError

NO_MPI = "Install one with `pip install mpich`, or load your cluster's MPI module."
#: The variables in which each launcher gives the number of ranks and this one's index.
LAUNCHERS = {
    "OMPI_COMM_WORLD_SIZE": "OMPI_COMM_WORLD_RANK",
    "PMI_SIZE": "PMI_RANK",
    "MV2_COMM_WORLD_SIZE": "MV2_COMM_WORLD_RANK",
    "SLURM_STEP_NUM_TASKS": "SLURM_PROCID",
}


def launched_size() -> int:
    return next((int(os.environ[size]) for size in LAUNCHERS if size in os.environ), 1)


def launched_rank() -> int:
    return next((int(os.environ.get(rank, 0)) for size, rank in LAUNCHERS.items() if size in os.environ), 0)


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def take_share_of_cores(usable: list[set[int]], rank: int) -> int:
    """How many cores fall to a `rank`, given those that each rank on its machine may use.

    Ranks that all may use the same ones each keep to a part, or one would wake on the core of another and wait there.
    """
    cores, ranks = sorted(usable[rank]), len(usable)
    if len(cores) >= ranks and usable.count(usable[rank]) == ranks and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):  # a sandbox may forbid it, and it is only for speed
            os.sched_setaffinity(0, cores[len(cores) * rank // ranks : len(cores) * (rank + 1) // ranks])
    return max(1, len(cores) // sum(bool(usable[rank] & theirs) for theirs in usable))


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
