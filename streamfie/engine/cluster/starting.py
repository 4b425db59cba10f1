"""Start a Dask cluster, or connect to one."""

import contextlib
import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from typing import Any

from streamfie.errors import ClusterError
from streamfie.io.progress import log
from streamfie.options import Compute, Slurm

LOOPBACK = "127.0.0.1"
# Dask has glibc hand back each freed array at once, and the page faults make a fit 1.3 times as slow.
# These go only to the workers that streamfie starts.
MALLOC_SETTINGS = {"MALLOC_MMAP_THRESHOLD_": 1 << 25, "MALLOC_TRIM_THRESHOLD_": 1 << 26}
# Dask always starts its web servers, which ask for no key. These leave them nothing to serve.
NO_PAGES: dict[str, list[str]] = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
}


def _quietly(stack: contextlib.ExitStack) -> None:
    from distributed.utils import silence_logging_cmgr

    if not log.isEnabledFor(logging.DEBUG):  # streamfie says in one line what went wrong
        stack.enter_context(silence_logging_cmgr(logging.CRITICAL))


def remote_client(compute: Compute, memory: int, stack: contextlib.ExitStack) -> Any:
    from distributed import Client

    _quietly(stack)
    if compute.slurm:
        return stack.enter_context(Client(_slurm_cluster(compute.slurm, memory, stack), set_as_default=False))
    try:
        security = _security(compute) if compute.tls_ca else None
        client = Client(compute.scheduler, timeout=10, set_as_default=False, security=security)
    except (OSError, TypeError, ValueError) as error:
        raise ClusterError(
            f"No Dask scheduler answers at {compute.scheduler} ({error}). "
            "Check the address, and for tls:// the certificates."
        ) from error
    stack.callback(_leave, client)
    return client


def local_client(count: int, stack: contextlib.ExitStack) -> Any:
    import dask
    from distributed import Client, LocalCluster

    _quietly(stack)
    stack.enter_context(_malloc_settings())
    stack.enter_context(dask.config.set(NO_PAGES))
    cluster = LocalCluster(
        n_workers=count,
        threads_per_worker=1,
        memory_limit=0,  # tiles keep to the budget themselves; Dask would pause or spill them
        host=LOOPBACK,
        # The machine's other users can reach loopback too, and a Dask port runs any code. So each run makes keys.
        security=True,
        protocol="tls://",
        dashboard_address=f"{LOOPBACK}:0",  # left unset, it listens on every interface
        worker_dashboard_address=None,
        scheduler_kwargs={"dashboard": False},
        silence_logs=logging.CRITICAL,
        # Ctrl-C reaches the workers too, and each would print a traceback.
        preload="import signal; signal.signal(signal.SIGINT, signal.SIG_IGN)",
    )
    return stack.enter_context(Client(stack.enter_context(cluster), set_as_default=False))


@contextlib.contextmanager
def _malloc_settings() -> Iterator[None]:
    """For child processes, unless the user has set them. glibc reads them only as a process starts."""
    added = {name: str(value) for name, value in MALLOC_SETTINGS.items() if name not in os.environ}
    os.environ.update(added)
    try:
        yield
    finally:
        for name in added:
            os.environ.pop(name, None)


def _leave(client: Any) -> None:
    with contextlib.suppress(OSError):  # a scheduler that is stuck does not say goodbye
        client.close(timeout=2)


def _security(compute: Compute) -> Any:
    from distributed import Security

    return Security(
        tls_ca_file=compute.tls_ca,
        tls_client_cert=compute.tls_cert,
        tls_client_key=compute.tls_key,
        require_encryption=True,
    )


def _slurm_cluster(slurm: Slurm, memory: int, stack: contextlib.ExitStack) -> Any:
    try:
        from dask_jobqueue import SLURMCluster
    except ImportError as error:
        raise ClusterError("SLURM needs dask-jobqueue. Install streamfie with its slurm extra.") from error
    os.makedirs(slurm.logs, exist_ok=True)
    where = {"interface": slurm.interface} if slurm.interface else {"host": LOOPBACK}
    cluster = SLURMCluster(
        cores=1,
        processes=1,
        memory=memory,
        queue=slurm.partition,
        account=slurm.account,
        walltime=slurm.walltime,
        job_extra_directives=list(slurm.directives),
        job_script_prologue=[
            *(f"export {name}={value}" for name, value in MALLOC_SETTINGS.items()),
            *slurm.prologue,
        ],
        log_directory=slurm.logs,
        python=sys.executable,
        # Anyone who can reach a Dask port can run code there, so every run makes keys of its own.
        security=True,
        protocol="tls://",
        shared_temp_directory=stack.enter_context(tempfile.TemporaryDirectory(dir=slurm.logs)),
        scheduler_options={**where, "dashboard_address": f"{LOOPBACK}:0"},
        worker_extra_args=[
            *(f"--{name}={value}" for name, value in where.items()),
            "--memory-limit=0",  # SLURM enforces it; Dask would pause the worker well short of it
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
