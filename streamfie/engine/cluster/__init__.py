"""Workers: threads of this process, or a Dask cluster.

Tasks are pure functions of their arguments, so Dask can repeat any of them after a worker dies.
"""

import contextlib
import functools
import sys
from collections.abc import Iterator
from concurrent import futures
from typing import Any

from threadpoolctl import threadpool_limits

from streamfie.engine.cluster.budget import budget_of, bytes_of, local_size
from streamfie.engine.cluster.dask_workers import DaskWorkers
from streamfie.engine.cluster.health import StuckWorkerError
from streamfie.engine.cluster.starting import local_client, remote_client
from streamfie.engine.cluster.threads import Threads
from streamfie.engine.cluster.workers import Failure, Handle, Workers, guarded
from streamfie.options import USUAL_MEMORY, Compute

__all__ = ["Failure", "Handle", "StuckWorkerError", "Workers", "bytes_of", "connect", "guarded"]
# With fewer, the interpreter lock costs less than processes do.
LEAST_PROCESSES = 3


@contextlib.contextmanager
def connect(compute: Compute, client: Any = None) -> Iterator[Workers]:
    """Workers for the length of a `with` block. A Dask client of the caller's is left open."""
    with contextlib.ExitStack() as stack:
        # One BLAS thread a worker is quicker, and makes sums the same everywhere.
        stack.enter_context(threadpool_limits(1, "blas"))
        if client is not None or compute.scheduler or compute.slurm:
            budget = budget_of(compute, compute.memory_bytes or USUAL_MEMORY, sharers=1)
            yield DaskWorkers(compute, budget, client or remote_client(compute, budget.per_worker, stack))
            return
        count, memory = local_size(compute)

        @functools.cache
        def processes() -> Workers:
            budget = budget_of(compute, memory, sharers=1)
            return DaskWorkers(compute, budget, local_client(count, stack))

        if compute.processes:
            yield processes()
            return
        pool = futures.ThreadPoolExecutor(count, "streamfie")
        stack.callback(pool.shutdown, wait=False, cancel_futures=True)
        may_move = count >= LEAST_PROCESSES and not compute.threads and _is_the_command_line()
        yield Threads(budget_of(compute, memory, count), pool, processes if may_move else None)


def _is_the_command_line() -> bool:
    """A new process imports the main module again, which would run a user's script a second time."""
    return getattr(getattr(sys.modules["__main__"], "main", None), "__module__", "") == "streamfie.cli"
