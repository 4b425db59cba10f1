"""How many workers the machine allows, and how much of each one's memory is left to work in."""

import os
from collections.abc import Iterator
from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path

import numpy as np

from streamfie.errors import UsageError
from streamfie.options import USUAL_MEMORY, Compute

# Python, numba and Arrow, once they have run.
INTERPRETER_BYTES = 240_000_000
LEAST_WORKING_BYTES = 20_000_000
# With no --memory, a worker on a small machine may get as little as this.
FEWEST_BYTES = 750_000_000
SHARE_OF_MACHINE = 0.85
CGROUPS = Path("/sys/fs/cgroup")
OWN_CGROUPS = Path("/proc/self/cgroup")


@dataclass(frozen=True)
class Budget:
    per_worker: int
    is_binding: bool = False  # the user set it; any other gives way to a job that needs more
    sharers: int = 1  # the workers in one process
    held: int = 0  # in each process, whatever its task
    least: int = LEAST_WORKING_BYTES  # that one task needs; all but LEAST_WORKING_BYTES of it is spoken for

    @property
    def working(self) -> int:
        """Every worker is charged all that its process holds, so one alone also keeps to the budget."""
        return max(self.per_worker - self.held - self.least, 0) + LEAST_WORKING_BYTES

    @property
    def suits_processes(self) -> bool:
        return self.held + self.least <= self.per_worker

    def beside(self, held: int, least: int, what: str) -> "Budget":
        """With more that each process holds, and that a task needs. Refuses if that is more than there is."""
        tighter = replace(self, held=self.held + held, least=max(self.least, LEAST_WORKING_BYTES + least))
        if self.is_binding and tighter.held / self.sharers + tighter.least > self.per_worker:
            needed = -(-(tighter.held + tighter.least) // 10**7) * 10
            raise UsageError(f"--memory is too little for {what}. Give --memory {needed}MB or more.")
        return tighter


def budget_of(compute: Compute, per_worker: int, sharers: int) -> Budget:
    return Budget(per_worker, compute.memory is not None, sharers).beside(
        INTERPRETER_BYTES, 0, "Python and its libraries"
    )


def local_size(compute: Compute) -> tuple[int, int]:
    """The workers, and each one's bytes. What the user has not set is kept within the machine."""
    room = int(SHARE_OF_MACHINE * machine_bytes())
    count = compute.workers or max(min(machine_cores(), room // (compute.memory_bytes or FEWEST_BYTES)), 1)
    return count, compute.memory_bytes or min(max(room // count, FEWEST_BYTES), USUAL_MEMORY)


def machine_cores() -> int:
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    quotas = [*_limits("", "cpu.max"), *_limits("cpu", "cpu.cfs_quota_us", "cpu.cfs_period_us")]
    return min([cores, *(-(-quota // period) for quota, period in quotas)])


def machine_bytes() -> int:
    limits = [*_limits("", "memory.max"), *_limits("memory", "memory.limit_in_bytes")]
    return min([os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES"), *(limit for (limit,) in limits)])


def _limits(controller: str, *names: str) -> Iterator[list[int]]:
    """The numbers in these files, for this process's cgroup and each above it that sets them.

    controller: '' for version 2 of cgroups. Dask reads these too, but takes a tenth of a second to import.
    """
    for line in OWN_CGROUPS.read_text().splitlines() if OWN_CGROUPS.exists() else ():
        _, controllers, own = line.split(":", 2)
        if controller not in controllers.split(","):
            continue
        for group in (Path(own.lstrip("/")), *Path(own.lstrip("/")).parents):
            paths = [CGROUPS / controller / group / name for name in names]
            words = [word for path in paths if os.access(path, os.R_OK) for word in path.read_text().split()]
            if words and all(word.isdigit() for word in words):  # no limit is written as max, or as -1
                yield list(map(int, words))


def bytes_of(value: object) -> int:
    """Of the arrays in an atlas, a model or the like."""
    if isinstance(value, np.ndarray):
        return value.nbytes
    if is_dataclass(value):
        return sum(bytes_of(getattr(value, own.name)) for own in fields(value))
    return sum(map(bytes_of, vars(value).values())) if hasattr(value, "by_locus") else 0
