"""Workers: threads of this process, or a Dask cluster.

Tasks are pure functions of their arguments, so Dask can repeat any of them after a worker dies.
"""

import contextlib
from collections.abc import Iterator
from concurrent import futures
from typing import Any

from threadpoolctl import threadpool_limits

from streamfie.engine.cluster.dask_workers import DaskWorkers
from streamfie.engine.cluster.starting import new_client
from streamfie.engine.cluster.workers import Failure, Handle, Threads, Workers
from streamfie.options import Compute

__all__ = ["Failure", "Handle", "Workers", "connect"]


@contextlib.contextmanager
def connect(compute: Compute, client: Any = None) -> Iterator[Workers]:
    """Workers for the length of a `with` block. A Dask client of the caller's is left open."""
    count = compute.local_workers
    with contextlib.ExitStack() as stack:
        # One BLAS thread a worker is quicker, and makes sums the same everywhere.
        stack.enter_context(threadpool_limits(1, "blas"))
        if client is None and not (compute.scheduler or compute.processes or compute.slurm):
            pool = futures.ThreadPoolExecutor(count, "streamfie")
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            yield Threads(compute.memory_bytes, pool, count)
        else:
            yield DaskWorkers(compute, client or new_client(compute, stack))
