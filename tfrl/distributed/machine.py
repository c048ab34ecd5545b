"""The cores and the memory that this process may use, within its container or job."""

import contextlib
import math
import os
from collections.abc import Iterator
from pathlib import Path

import psutil

CGROUP_ROOT = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


def memory_limit() -> int:
    """The bytes of this machine's memory, or the lower limit of a control group."""
    files = [*_cgroup_files("", "memory.max"), *_cgroup_files("memory", "memory.limit_in_bytes")]
    limits = [int(limit) for (limit,) in files if limit != "max"]
    return min([psutil.virtual_memory().total, *limits])


def core_count() -> int:
    """How many cores this process can keep busy. A CPU quota can allow fewer than it may run on."""
    quotas = list(_cgroup_files("", "cpu.max"))
    version_1 = zip(_cgroup_files("cpu", "cpu.cfs_quota_us"), _cgroup_files("cpu", "cpu.cfs_period_us"), strict=True)
    quotas += [[quota, period] for (quota,), (period,) in version_1]
    limits = [math.ceil(int(quota) / int(period)) for quota, period in quotas if quota not in ("max", "-1")]
    return min([len(usable_cores()), *limits])


def _cgroup_files(controller: str, name: str) -> Iterator[list[str]]:
    """The words in a file of this process's control group, and of each above it. Version 2 names no controller."""
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            below_root = Path(group.lstrip("/"))
            for folder in (below_root, *below_root.parents):
                with contextlib.suppress(OSError):  # a container shows only the lowest groups
                    yield (CGROUP_ROOT / controller / folder / name).read_text().split()


def usable_cores() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def take_share_of_cores(usable: list[set[int]], rank: int) -> int:
    """How many cores fall to a `rank`, given those that each rank on its machine may use.

    If all may use the same cores, each is pinned to its share. Otherwise one could wake on another's core, and wait.
    """
    cores = sorted(usable[rank])
    ranks = len(usable)
    allowed = min(len(cores), core_count())
    all_have_the_same = usable.count(usable[rank]) == ranks
    if all_have_the_same and len(cores) >= ranks and hasattr(os, "sched_setaffinity"):
        with contextlib.suppress(OSError):  # a sandbox may forbid it, and it is only for speed
            os.sched_setaffinity(0, cores[len(cores) * rank // ranks : len(cores) * (rank + 1) // ranks])
    overlapping = [theirs for theirs in usable if usable[rank] & theirs]
    return max(1, allowed // len(overlapping))
