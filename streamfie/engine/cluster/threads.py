"""Threads of this process. They start at once and share one atlas, but also one interpreter lock."""

import time
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any

from streamfie.engine.cluster.budget import Budget
from streamfie.engine.cluster.workers import Handle, Item, Workers, guarded
from streamfie.io.progress import log

# The pace is judged after so long. Processes must then save more than they take to start.
SECONDS_TO_JUDGE = 2.0
SECONDS_TO_START = 10.0
SECONDS_TO_SCHEDULE = 0.003
# With less than this many cores busy, the threads are waiting for storage, and not for the lock.
LEAST_BUSY = 0.9


class Pace:
    """How fast tasks have finished since the first, which also loaded the kernels."""

    def __init__(self) -> None:
        self.began = time.monotonic()
        self.cpu_before = time.process_time()

    def processes_pay(self, done: int, left: int, count: int) -> bool:
        seconds = time.monotonic() - self.began
        cpu = time.process_time() - self.cpu_before
        if seconds < SECONDS_TO_JUDGE or cpu < LEAST_BUSY * seconds or done < count:
            return False
        saved = seconds / done - max(cpu / done / count, SECONDS_TO_SCHEDULE)
        return saved > seconds / done / 3 and left * saved > SECONDS_TO_START


class Threads(Workers):
    """Kernels, inflating, BLAS and Parquet all release the lock.

    processes: starts as many of those, which then take the rest of a long job that the lock holds back.
    """

    def __init__(
        self, budget: Budget, pool: futures.ThreadPoolExecutor, processes: Callable[[], Workers] | None
    ) -> None:
        super().__init__(budget, budget.sharers)
        self.pool = pool
        self.processes = processes

    def start(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        return list((self.pool.map if len(arguments[0]) > 1 else map)(function, *arguments))

    def each(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any
    ) -> Iterator[tuple[Item, Any]]:
        running = {self.pool.submit(guarded, function, item, *shared): item for item in items}
        may_move = self.processes is not None and self.budget.suits_processes
        pace = None
        for done, future in enumerate(futures.as_completed(list(running))):
            pace = pace or Pace()
            if not future.cancelled():
                yield running.pop(future), future.result()
            if may_move and pace.processes_pay(done, len(running), self.count):
                may_move = False
                for waiting in running:
                    waiting.cancel()
        if running and self.processes:
            log.info("Threads cannot keep %d cores busy, so the rest goes to as many processes", self.count)
            yield from self.processes().each(function, list(running.values()), *shared)
