"""The communicator of the job that this process belongs to."""

import functools

from tfrl.distributed.communicator import Communicator
from tfrl.distributed.launch import launched_size
from tfrl.distributed.mpi import MpiCommunicator


@functools.cache
def world() -> Communicator:
    """The communicator of all ranks of this job. MPI is loaded only if a launcher started more than one."""
    return Communicator() if launched_size() == 1 else MpiCommunicator()
