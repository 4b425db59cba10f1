"""Watch a Dask cluster, so that every wait for it has an end."""

import threading
import time
from collections.abc import Callable
from concurrent import futures
from dataclasses import dataclass
from typing import Any, TypeVar

from streamfie.errors import ClusterError, TaskKillsWorkersError

Value = TypeVar("Value")
POLL_SECONDS = 0.25
SECONDS_BETWEEN_LOOKS = 1.0
# Workers report every half second, or every five in a large cluster. A scheduler answers at once.
LEAST_SILENCE = 3.0
MANY_WORKERS = 50
# The libraries alone take this much, and Dask pauses a worker at 80% of its limit.
LEAST_WORKER_BYTES = 320_000_000
SCHEDULER_GONE = "The Dask scheduler went away, or does not answer. Start it, and run the command again."


class StuckWorkerError(ClusterError):
    """A worker holds some of the work and does nothing, while others could do it."""


@dataclass(frozen=True)
class WorkerState:
    address: str
    threads: int
    memory_limit: int  # 0 for none
    is_paused: bool
    silence: float  # seconds since it last reported
    # These two are looked up only for a worker that is paused or silent.
    holds_our_work: bool
    has_our_tasks: bool


def in_background(call: Callable[[], Value]) -> "futures.Future[Value]":
    """Most calls of a Dask client take no timeout. A daemon thread can be left waiting."""
    outcome: futures.Future[Value] = futures.Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return outcome


class Health:
    def __init__(self, client: Any, patience: float, prefix: str) -> None:
        """prefix: of the keys of this run's tasks."""
        self.client = client
        self.patience = patience
        self.prefix = prefix
        self.workers: list[WorkerState] = []
        self.faults: dict[str, str] = {}  # by address
        self.shunned: set[str] = set()
        self.faulty_since: dict[str, float] = {}
        self.deaths = 0
        self.told = threading.local()
        self.looked_at = 0.0
        self.note_progress()

    @property
    def usable(self) -> list[WorkerState]:
        return [worker for worker in self.workers if worker.address not in {*self.faults, *self.shunned}]

    def note_progress(self) -> None:
        self.last_progress = self.last_usable = time.monotonic()
        self.deaths = 0

    def wait_for(self, outcome: "futures.Future[Value]") -> Value:
        while not futures.wait([outcome], POLL_SECONDS).done:
            self.check()
        try:
            return outcome.result()
        except futures.CancelledError as error:
            raise ClusterError(SCHEDULER_GONE) from error

    def refresh(self) -> None:
        """Notice workers that have come or gone, while all goes well."""
        if time.monotonic() - self.looked_at > SECONDS_BETWEEN_LOOKS:
            self._look()

    def check(self) -> None:
        """Raise if the work cannot go on."""
        self._look()
        now = time.monotonic()
        if self.usable:
            self.last_usable = now
        silence = min((worker.silence for worker in self.workers), default=0)
        is_hopeless = bool(self.workers) and all(map(_is_too_small, self.workers))
        if not self.usable and (is_hopeless or max(now - self.last_usable, silence) >= self.patience):
            raise ClusterError(self._why_none_is_usable())
        for worker in self.workers:
            since = self.faulty_since.get(worker.address, now)
            is_stuck = max(now - since, worker.silence * (worker.address in self.faults)) >= self.patience
            # Each waiting thread is told once, and again only if tasks still end up there.
            told = vars(self.told).setdefault("addresses", set())
            is_news = worker.address not in told or (
                worker.has_our_tasks and now - self.last_progress >= self.patience
            )
            if (
                self.usable
                and is_stuck
                and worker.address in self.faults
                and worker.holds_our_work
                and is_news
            ):
                self.shunned.add(worker.address)
                told.add(worker.address)
                self.note_progress()
                raise StuckWorkerError(f"The Dask worker {worker.address} {self.faults[worker.address]}")
        if self.deaths >= 2 * max(len(self.workers), 1) and now - self.last_progress >= self.patience:
            raise TaskKillsWorkersError("workers keep dying, and finish no task. Give them more memory.")

    def _look(self) -> None:
        prefix = self.prefix
        least_silence = LEAST_SILENCE

        def states(dask_scheduler: Any) -> list[tuple[Any, ...]]:  # local, so that it is sent whole
            found = []
            for address, worker in dask_scheduler.workers.items():
                is_paused = worker.status.name == "paused"
                silence = time.time() - worker.last_seen
                is_doubtful = is_paused or silence > least_silence
                has_tasks, has_results = (
                    is_doubtful and any(str(task.key).startswith(prefix) for task in tasks)
                    for tasks in (worker.processing, worker.has_what)
                )
                size = (worker.nthreads, worker.memory_limit or 0)
                found.append((address, *size, is_paused, silence, has_tasks or has_results, has_tasks))
            return found

        if self.client.status != "running":
            raise ClusterError(SCHEDULER_GONE)
        try:
            found = in_background(lambda: self.client.run_on_scheduler(states)).result(
                max(self.patience, LEAST_SILENCE)
            )
        except Exception as error:
            raise ClusterError(SCHEDULER_GONE) from error
        self.looked_at = time.monotonic()
        workers = [WorkerState(*state) for state in found]
        self.deaths += len(
            {worker.address for worker in self.workers} - {worker.address for worker in workers}
        )
        self.workers = workers
        longest_silence = LEAST_SILENCE * (1 + len(workers) / MANY_WORKERS)
        self.faults = {
            worker.address: fault for worker in workers if (fault := _fault(worker, longest_silence))
        }
        self.faulty_since = {
            address: self.faulty_since.get(address, time.monotonic()) for address in self.faults
        }
        self.shunned &= set(self.faults)

    def _why_none_is_usable(self) -> str:
        if not self.faults:
            return (
                f"The Dask cluster has had no workers for {self.patience:g} s. Start some, or raise --wait."
            )
        address, fault = next(iter(self.faults.items()))
        return f"No worker of the Dask cluster can work. The worker {address} {fault}"


def _is_too_small(worker: WorkerState) -> bool:
    return 0 < worker.memory_limit < LEAST_WORKER_BYTES


def _fault(worker: WorkerState, longest_silence: float) -> str:
    limit = f"{worker.memory_limit / 2**20:,.0f} MiB"
    if _is_too_small(worker):
        return f"has a memory limit of {limit}, which is too small. Start it with a --memory-limit of 3GiB."
    if worker.silence > longest_silence:
        return f"has not answered for {worker.silence:.0f} s: it may be paused or cut off. Restart it."
    if worker.is_paused and worker.memory_limit:
        return (
            f"is paused, as Dask does near a worker's memory limit ({limit}). Raise that, or lower --memory."
        )
    return "is paused. Restart it." if worker.is_paused else ""
