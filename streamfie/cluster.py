"""Workers: threads of this process, or a Dask cluster. The only module that imports Dask.

Tasks are pure functions of their arguments, so Dask can repeat any of them after a worker dies.
"""

import contextlib
import functools
import logging
import os
import queue
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent import futures
from typing import Any, TypeVar

from threadpoolctl import threadpool_limits

from streamfie import files
from streamfie.allocator import keep_freed_memory
from streamfie.errors import ClusterError, InputError, describe, some
from streamfie.options import Compute, Slurm
from streamfie.version import __version__

Item = TypeVar("Item")
Handle = Any  # a value that stays on its worker until it is gathered
SCHEDULER_GONE = "The Dask scheduler went away. Start it, and run the command again."
LOOPBACK = "127.0.0.1"


class Workers:
    """Runs tasks on the calling thread. Subclasses spread the same calls over threads or a cluster."""

    count = 1

    def __init__(self, memory: int = 0) -> None:
        self.memory = memory

    def require_visible(self, paths: Sequence[str]) -> None:
        """Refuse to go on if some worker cannot see these files."""

    def share(self, value: Any) -> Handle:
        """Send a value once, for many tasks to use."""
        return value

    def start(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        """Like `map`. Arguments may be handles; a task runs where its largest handle lives."""
        return list(map(function, *arguments))

    def gather(self, handles: list[Handle]) -> list[Any]:
        return handles

    def each(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any
    ) -> Iterator[tuple[Item, Any]]:
        """Yield (item, function(item, *shared)) as they finish. A task that fails yields a `Failure`."""
        return ((item, _guarded(function, item, *shared)) for item in items)


class Failure:
    """What is left of a task's exception."""

    def __init__(self, error: BaseException) -> None:
        self.is_bad_data = type(error) is not files.MissingFileError and isinstance(error, InputError)
        self.message = describe(error)


def _guarded(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except Exception as error:
        logging.getLogger("streamfie").debug("A task failed", exc_info=True)
        return Failure(error)


class _Threads(Workers):
    """Kernels, inflating, BLAS and Parquet all release the interpreter lock."""

    def __init__(self, memory: int, pool: futures.ThreadPoolExecutor, count: int) -> None:
        super().__init__(memory)
        self.pool, self.count = pool, count

    def start(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        return list((self.pool.map if len(arguments[0]) > 1 else map)(function, *arguments))

    def each(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any
    ) -> Iterator[tuple[Item, Any]]:
        running = {self.pool.submit(_guarded, function, item, *shared): item for item in items}
        return ((running.pop(future), future.result()) for future in futures.as_completed(list(running)))


@functools.cache
def _prepare_worker() -> None:
    import numpy  # noqa: F401  (only libraries that are loaded can be limited)

    threadpool_limits(1, "blas")
    keep_freed_memory()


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
        self.function, self.version = function, __version__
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


class _Dask(Workers):
    POLL_SECONDS = 1.0

    def __init__(self, compute: Compute, client: Any) -> None:
        super().__init__(compute.memory_bytes)
        self.client, self.patience = client, compute.slurm.wait if compute.slurm else compute.wait
        self.last_seen = time.monotonic()
        while not self._live_threads():
            time.sleep(0.1)
        self.count = self._live_threads()
        self._require_same_release()

    def _require_same_release(self) -> None:
        def installed() -> str:  # local, so that it is sent whole to a process that lacks streamfie
            import importlib

            try:
                return str(importlib.import_module("streamfie.version").__version__)
            except ImportError:
                return "not installed"

        found = {
            f"The worker {address}": version
            for address, version in self.client.run(installed, on_error="ignore").items()
        }
        for who, version in (found | {"The scheduler": self.client.run_on_scheduler(installed)}).items():
            _require_version(who, version, __version__)

    def require_visible(self, paths: Sequence[str]) -> None:
        for address, unseen in self.client.run(_unseen, paths, on_error="return").items():
            if isinstance(unseen, list) and unseen:
                raise ClusterError(
                    f"The worker {address} cannot see {some(unseen)}. Use storage that all workers share, at the same path."
                )

    def _live_threads(self) -> int:
        if self.client.status != "running":
            raise ClusterError(SCHEDULER_GONE)
        threads = sum(self.client.nthreads().values())
        if threads:
            self.last_seen = time.monotonic()
        elif time.monotonic() - self.last_seen > self.patience:
            raise ClusterError(
                f"The Dask cluster has had no workers for {self.patience:g} s. Start some, or raise --wait."
            )
        return threads

    def share(self, value: Any) -> Handle:
        # Unlike scattered data, a task's result is rebuilt when its worker dies.
        return self.start(_same, [value])[0]

    def start(self, function: Callable[..., Any], *arguments: Sequence[Any]) -> list[Handle]:
        from distributed import Future

        hidden = [
            [value if isinstance(value, Future) else _Plain(value) for value in column]
            for column in arguments
        ]
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            return self.client.map(_Task(function), *hidden, pure=False) if hidden[0] else []

    def _as_finished(self, handles: list[Handle]) -> Iterator[Handle]:
        finished: queue.SimpleQueue[Handle] = queue.SimpleQueue()
        for handle in handles:
            handle.add_done_callback(finished.put)
        for _ in handles:
            self.last_seen = time.monotonic()
            while True:
                try:
                    yield finished.get(timeout=self.POLL_SECONDS)
                    break
                except queue.Empty:
                    self._live_threads()

    def _result(self, handle: Handle) -> Any:
        from distributed import KilledWorker

        while True:
            try:
                return handle.result(timeout=self.POLL_SECONDS * 5)
            except TimeoutError:  # the result was lost with its worker, and is being made again
                self._live_threads()
            except KilledWorker as error:
                raise ClusterError(
                    "workers died each time they ran this task. Give them more --memory."
                ) from error
            except futures.CancelledError as error:
                raise ClusterError(SCHEDULER_GONE) from error

    def gather(self, handles: list[Handle]) -> list[Any]:
        for handle in self._as_finished(handles):
            if handle.status != "finished":
                self._result(handle)
        return (
            [self._result(handle) for handle in handles]
            if any(h.status != "finished" for h in handles)
            else self.client.gather(handles)
        )

    def each(
        self, function: Callable[..., Any], items: Sequence[Item], *shared: Any
    ) -> Iterator[tuple[Item, Any]]:
        from distributed import KilledWorker

        columns = [[self.share(value)] * len(items) for value in shared]
        handles = self.start(functools.partial(_guarded, function), items, *columns)
        running = {handle.key: item for handle, item in zip(handles, items, strict=True)}
        for handle in self._as_finished(handles):
            try:
                result = self._result(handle)
            except ClusterError as error:
                if not isinstance(error.__cause__, KilledWorker):
                    raise
                result = Failure(error)
            handle.release()
            yield running.pop(handle.key), result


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
            yield _Threads(compute.memory_bytes, pool, count)
        else:
            yield _Dask(compute, client or _new_client(compute, stack))


def _new_client(compute: Compute, stack: contextlib.ExitStack) -> Any:
    from distributed import Client, LocalCluster

    if compute.slurm:
        return stack.enter_context(
            Client(_slurm_cluster(compute, compute.slurm, stack), set_as_default=False)
        )
    if compute.scheduler:
        try:
            security = _security(compute) if compute.tls_ca else None
            return stack.enter_context(
                Client(compute.scheduler, timeout=10, set_as_default=False, security=security)
            )
        except (OSError, TypeError, ValueError) as error:
            raise ClusterError(
                f"No Dask scheduler answers at {compute.scheduler} ({error}). "
                "Check the address, and for tls:// the certificates."
            ) from error
    cluster = LocalCluster(
        n_workers=compute.local_workers,
        threads_per_worker=1,
        memory_limit=0,  # tiles keep to the budget themselves; Dask would pause or spill them
        host=LOOPBACK,
        dashboard_address=f"{LOOPBACK}:0",  # left unset, it listens on every interface
        worker_dashboard_address=f"{LOOPBACK}:0",
        silence_logs=logging.CRITICAL,
        # Ctrl-C reaches the workers too, and each would print a traceback.
        preload="import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


def _security(compute: Compute) -> Any:
    from distributed import Security

    return Security(
        tls_ca_file=compute.tls_ca,
        tls_client_cert=compute.tls_cert,
        tls_client_key=compute.tls_key,
        require_encryption=True,
    )


def _slurm_cluster(compute: Compute, slurm: Slurm, stack: contextlib.ExitStack) -> Any:
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError as error:
        raise ClusterError("SLURM needs dask-jobqueue. Install streamfie with its slurm extra.") from error
    os.makedirs(slurm.logs, exist_ok=True)
    where = {"interface": slurm.interface} if slurm.interface else {"host": LOOPBACK}
    cluster = SLURMCluster(
        cores=1,
        processes=1,
        memory=compute.memory_bytes,
        queue=slurm.partition,
        account=slurm.account,
        walltime=slurm.walltime,
        job_extra_directives=list(slurm.directives),
        job_script_prologue=list(slurm.prologue),
        log_directory=slurm.logs,
        python=sys.executable,
        # Anyone who can reach a Dask port can run code there, so every run makes keys of its own.
        security=True,
        protocol="tls://",
        shared_temp_directory=stack.enter_context(tempfile.TemporaryDirectory(dir=slurm.logs)),
        scheduler_options={**where, "dashboard_address": f"{LOOPBACK}:0"},
        worker_extra_args=[
            *(f"--{name}={value}" for name, value in where.items()),
            "--dashboard-address",
            f"{LOOPBACK}:0",
        ],
        silence_logs=logging.CRITICAL,
    )
    stack.enter_context(cluster)
    trial = subprocess.run(
        ["sbatch", "--test-only"], input=cluster.job_script(), capture_output=True, text=True
    )
    if trial.returncode:
        raise ClusterError(f"SLURM refuses the workers' job: {trial.stderr.strip()} Check [compute.slurm].")
    cluster.scale(jobs=slurm.jobs)
    return cluster
