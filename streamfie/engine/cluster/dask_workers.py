"""Workers of a Dask cluster."""

import functools
import queue
import time
import uuid
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from dataclasses import replace
from typing import Any

from threadpoolctl import threadpool_limits

from streamfie.engine.cluster.budget import Budget
from streamfie.engine.cluster.health import (
    POLL_SECONDS,
    SCHEDULER_GONE,
    Health,
    StuckWorkerError,
    in_background,
)
from streamfie.engine.cluster.workers import Failure, Handle, Item, Workers, guarded
from streamfie.errors import ClusterError, TaskKillsWorkersError, some
from streamfie.io import files
from streamfie.io.progress import log
from streamfie.options import Compute
from streamfie.version import __version__

# Dask pauses a worker at 80% of its memory limit.
USABLE_SHARE_OF_LIMIT = 0.7


@functools.cache
def _prepare_worker() -> None:
    import numpy  # noqa: F401  (only libraries that are loaded can be limited)

    threadpool_limits(1, "blas")


def _require_version(who: str, theirs: str, ours: str) -> None:
    if theirs != ours:
        raise ClusterError(
            f"{who} has streamfie {theirs}, and this is {ours}. Install the same release everywhere."
        )


def _unseen(paths: Sequence[str]) -> list[str]:
    return [path for path in paths if not files.exists(path)]


class _Task:
    """Hides arguments from Dask, which would otherwise search them for keys of its own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self.function = function
        self.version = __version__
        self.__name__ = getattr(function, "__name__", "streamfie")

    def __call__(self, *arguments: Any) -> Any:
        _require_version("A worker", __version__, self.version)  # it may have joined after the first check
        _prepare_worker()
        return self.function(*(value.value if isinstance(value, _Plain) else value for value in arguments))


class _Plain:
    def __init__(self, value: Any) -> None:
        self.value = value


def _same(value: Any) -> Any:
    return value


class DaskWorkers(Workers):
    are_elsewhere = True

    def __init__(self, compute: Compute, budget: Budget, client: Any) -> None:
        self.client = client
        self.prefix = f"streamfie-{uuid.uuid4().hex[:8]}"
        self.health = Health(client, compute.slurm.wait if compute.slurm else compute.wait, self.prefix)
        self.health.check()
        while not self.health.usable:
            time.sleep(POLL_SECONDS / 2)
            self.health.check()
        usable = self.health.usable
        limits = [
            USABLE_SHARE_OF_LIMIT * own.memory_limit / own.threads for own in usable if own.memory_limit
        ]
        super().__init__(replace(budget, per_worker=int(min([budget.per_worker, *limits]))))
        self._require_same_release()

    @property
    def count(self) -> int:
        self.health.refresh()
        return max(sum(worker.threads for worker in self.health.usable), 1)

    @property
    def lost(self) -> frozenset[str]:
        return frozenset(self.health.shunned)

    def _require_same_release(self) -> None:
        def installed() -> str:  # local, so that it is sent whole to a process that lacks streamfie
            import importlib

            try:
                return str(importlib.import_module("streamfie.version").__version__)
            except ImportError:
                return "not installed"

        for address, version in self._on_each_worker(installed).items():
            _require_version(f"The worker {address}", version, __version__)
        version = self.health.wait_for(in_background(lambda: self.client.run_on_scheduler(installed)))
        _require_version("The scheduler", version, __version__)

    def require_visible(self, paths: Sequence[str]) -> None:
        for address, unseen in self._on_each_worker(functools.partial(_unseen, paths)).items():
            if unseen:
                raise ClusterError(
                    f"The worker {address} cannot see {some(unseen)}. Use storage that all workers share, at the same path."
                )

    def _on_each_worker(self, function: Callable[[], Any]) -> dict[str, Any]:
        """What those that answer return."""
        while True:
            asked = {worker.address for worker in self.health.usable}
            call = functools.partial(self.client.run, function, workers=list(asked), on_error="ignore")
            answers: futures.Future[dict[str, Any]] = in_background(call if asked else dict)
            while asked.isdisjoint(self.health.faults):
                if futures.wait([answers], POLL_SECONDS).done:
                    return dict(self.health.wait_for(answers))
                self.health.check()

    def share(self, value: Any) -> Handle:
        # Unlike scattered data, a task's result is rebuilt when its worker dies.
        return self.start(_same, [value])[0]

    def start(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        from distributed import Future

        if not arguments[0]:
            return []
        hidden = [
            [value if isinstance(value, Future) else _Plain(value) for value in column]
            for column in arguments
        ]
        usable = [worker.address for worker in self.health.usable]
        placing = {"workers": usable, "allow_other_workers": True} if usable and self.health.faults else {}
        try:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", "Sending large graph")
                handles = self.client.map(_Task(function), *hidden, key=self.prefix, pure=False, **placing)
        except Exception:
            self.health.check()  # the scheduler may have gone
            raise
        return list(handles)

    def _as_finished(self, handles: list[Handle]) -> Iterator[Handle]:
        finished: queue.SimpleQueue[Handle] = queue.SimpleQueue()
        for handle in handles:
            handle.add_done_callback(finished.put)
        self.health.note_progress()
        for _ in handles:
            while True:
                try:
                    handle = finished.get(timeout=POLL_SECONDS)
                    break
                except queue.Empty:
                    self.health.check()
            if handle.status == "finished":
                self.health.note_progress()
            yield handle

    def _fetch(self, handles: list[Handle]) -> list[Any]:
        from distributed import KilledWorker

        try:
            return list(self.health.wait_for(in_background(lambda: self.client.gather(handles))))
        except KilledWorker as error:
            raise TaskKillsWorkersError(
                "workers died each time they ran this task. Give them more memory."
            ) from error
        except Exception:
            if self.client.status != "running":
                raise ClusterError(SCHEDULER_GONE) from None
            raise

    def gather(self, handles: list[Handle]) -> list[Any]:
        for handle in self._as_finished(handles):
            if handle.status != "finished":
                self._fetch([handle])
        return self._fetch(handles)

    def each(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any
    ) -> Iterator[tuple[Item, Any]]:
        left = dict(enumerate(items))
        while left:
            columns = [[self.share(value)] * len(left) for value in shared]
            handles = self.start(functools.partial(guarded, function), list(left.values()), *columns)
            numbers = {handle.key: number for handle, number in zip(handles, left, strict=True)}
            try:
                for handle in self._as_finished(handles):
                    outcome = self._outcome(handle)
                    handle.release()
                    yield left.pop(numbers[handle.key]), outcome
            except StuckWorkerError as error:
                log.warning("%s Its samples go to the other workers.", error)
            except TaskKillsWorkersError as error:
                yield from ((left.pop(number), Failure(error)) for number in list(left))
            finally:
                for handle in handles:
                    handle.release()

    def _outcome(self, handle: Handle) -> Any:
        try:
            return self._fetch([handle])[0]
        except TaskKillsWorkersError as error:
            return Failure(error)
