"""Real Dask processes that are paused, too small or gone. Every run ends, with a true message."""

import contextlib
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest
import yaml
from distributed import Client
from helpers import proportions, unused_port

import streamfie
from streamfie.engine import cluster

DASK = [sys.executable, "-m", "dask"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL, "start_new_session": True}
# Far above --wait: a run that needs this long has hung.
HUNG = 60


class Cluster:
    def __init__(self, stack):
        self.stack, port = stack, unused_port()
        self.address = f"tcp://127.0.0.1:{port}"
        self.scheduler = self.start(
            *DASK, "scheduler", "--host=127.0.0.1", f"--port={port}", "--dashboard-address=127.0.0.1:0"
        )
        self.client = stack.enter_context(Client(self.address, set_as_default=False))

    def start(self, *command):
        process = self.stack.enter_context(subprocess.Popen(command, **QUIET))
        self.stack.callback(self.end, process)
        return process

    @staticmethod
    def end(process):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)

    def worker(self, *options, launcher=DASK):
        known = len(self.client.nthreads())
        local = ("--host=127.0.0.1", "--dashboard-address=127.0.0.1:0", "--nthreads=1")
        process = self.start(*launcher, "worker", self.address, *local, *options)
        self.client.wait_for_workers(known + 1, timeout=HUNG)
        return process


@pytest.fixture
def dask():
    with contextlib.ExitStack() as stack:
        yield Cluster(stack)


@pytest.fixture
def fit(cohort, tmp_path, dask):
    def fit(*more, folder=cohort):
        inputs = ("--store", folder / "store", "--atlas", folder / "atlas.tsv", "--out", tmp_path / "out")
        command = [
            sys.executable,
            "-m",
            "streamfie",
            "fit",
            *inputs,
            "--scheduler",
            dask.address,
            "--wait",
            "2",
        ]
        done = subprocess.run([*command, *more], capture_output=True, text=True, timeout=HUNG)
        assert "Traceback" not in done.stderr, done.stderr
        return done

    return fit


def test_a_worker_that_dask_has_paused(dask, fit):
    def pause(dask_worker):  # local, so that it is sent whole
        dask_worker.memory_manager.memory_pause_fraction = 0.01

    dask.worker("--no-nanny", "--memory-limit=1GiB")
    dask.client.run(pause)
    done = fit()
    assert done.returncode == 1 and "is paused" in done.stderr and "1,024 MiB" in done.stderr


def test_a_worker_whose_process_is_stopped(dask, fit):
    dask.worker("--no-nanny").send_signal(signal.SIGSTOP)
    done = fit()
    assert done.returncode == 1 and "has not answered" in done.stderr


def test_a_worker_that_is_too_small(dask, fit):
    dask.worker("--no-nanny", "--memory-limit=32MiB")
    done = fit("--wait", "600")
    assert done.returncode == 1 and "memory limit of 32 MiB" in done.stderr


def test_workers_that_die_of_every_task(dask):
    dask.worker("--memory-limit=400MiB")
    with cluster.connect(streamfie.Compute(wait=2), dask.client) as workers:
        outcomes = dict(workers.each(lambda _: (bytearray(b"x") * 10**9, time.sleep(5)), range(50)))
    assert len(outcomes) == 50 and all("more memory" in outcome.message for outcome in outcomes.values())


def test_a_stopped_workers_samples_go_to_the_others(dask):
    stopped = dask.worker("--no-nanny").pid
    dask.worker("--no-nanny")

    def work(item):
        if os.getpid() == stopped:
            os.kill(stopped, signal.SIGSTOP)
        return item

    with cluster.connect(streamfie.Compute(wait=1), dask.client) as workers:
        assert dict(workers.each(work, range(8))) == {item: item for item in range(8)}
        assert len(workers.health.usable) == 1


@pytest.mark.parametrize("fate", ["SIGKILL", "SIGSTOP"])
@pytest.mark.slow
def test_a_lost_scheduler_is_one_message(dask, cohort, tmp_path, fate):
    """It is lost in the first round of the first of four tiled samples."""
    for _ in range(2):  # a lone worker would be given the samples whole
        dask.worker("--no-nanny")
    code = (
        "import os, signal; from streamfie import cli; from streamfie.models.solver import Ascent\n"
        "from streamfie.engine import tiles; tiles.workers_needed = lambda *_: 2; step = Ascent.step\n"
        f"Ascent.step = lambda own: os.kill({dask.scheduler.pid}, signal.{fate}) or step(own); cli.main()"
    )
    inputs = ("--store", cohort / "store", "--atlas", cohort / "atlas.tsv", "--out", tmp_path / "out")
    command = [sys.executable, "-c", code, "fit", *inputs, "--scheduler", dask.address, "--wait", "2"]
    dask.client.close()
    done = subprocess.run(command, capture_output=True, text=True, timeout=HUNG)
    assert (
        done.returncode == 1 and len(done.stderr.splitlines()) == 1 and "scheduler went away" in done.stderr
    )


@pytest.mark.slow
def test_the_kubernetes_worker_on_a_node_of_64_cores(dask, fit, tmp_path):
    deploy = Path(__file__).parent.parent / "deploy/kubernetes"
    *_, workers = yaml.safe_load_all((deploy / "dask.yaml").read_text())
    (container,) = workers["spec"]["template"]["spec"]["containers"]
    options = [own for own in container["command"][3:] + container["args"] if "--tls" not in own]
    limit = int(container["resources"]["limits"]["memory"].removesuffix("Gi")) << 30
    node = (
        "import dask.system; dask.system.CPU_COUNT = 64\n"
        f"import distributed.system; distributed.system.MEMORY_LIMIT = {limit}\n"
        "from dask.__main__ import main; main()"
    )
    dask.worker(*options, launcher=[sys.executable, "-c", node])
    streamfie.simulate(
        tmp_path, streamfie.SimulationOptions(samples=1, cell_types=31, markers=7500, correlation=0.8)
    )
    streamfie.ingest(
        samples=tmp_path / "samples.tsv", regions=tmp_path / "regions.bed", store=tmp_path / "store"
    )
    assert fit("--wait", "20", folder=tmp_path).returncode == 0 and len(proportions(tmp_path / "out")) == 1
    assert (
        yaml.safe_load((deploy / "cronjob.yaml").read_text())["spec"]["jobTemplate"]["spec"][
            "activeDeadlineSeconds"
        ]
        < 86400
    )
