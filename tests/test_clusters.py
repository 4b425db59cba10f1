"""Real Dask clusters, on loopback, going wrong."""

import os
import signal
import time

import pytest
from distributed import Client, LocalCluster, Security
from helpers import tables_of

import streamfie
from streamfie.engine import cluster, tiles
from streamfie.models.solver import Ascent

LOOPBACK = {
    "host": "127.0.0.1",
    "dashboard_address": "127.0.0.1:0",
    "threads_per_worker": 1,
    "silence_logs": 50,
}


@pytest.fixture(scope="module")
def client():
    with LocalCluster(n_workers=2, **LOOPBACK) as local, Client(local, set_as_default=False) as connected:
        yield connected


@pytest.fixture
def fit(cohort, tmp_path):
    def fit(out, options=None, **where):
        streamfie.fit(
            store=cohort / "store", atlas=cohort / "atlas.tsv", out=tmp_path / out, options=options, **where
        )
        return tables_of(tmp_path / out)

    return fit


@pytest.mark.parametrize(
    "options", [{"model": "celfie-ish"}, {"model": "celfie", "unknowns": 1, "restarts": 1, "max_rounds": 8}]
)
def test_a_worker_is_killed_in_mid_fit(fit, client, monkeypatch, options):
    monkeypatch.setattr(tiles, "JOINT_BLOCK_CPGS", 500)
    options = streamfie.FitOptions(**options)
    expected, step, killed = fit("calm", options), Ascent.step, []

    def deadly_step(ascent):
        if ascent.rounds == 2 and not killed:
            (holder, *_) = client.who_has(ascent.problem.tiles[:1])[ascent.problem.tiles[0].key]
            killed.append(client.run(os.getpid, workers=[holder])[holder])
            os.kill(killed[0], signal.SIGKILL)
        step(ascent)

    client.wait_for_workers(2)
    monkeypatch.setattr(Ascent, "step", deadly_step)
    monkeypatch.setattr(tiles, "workers_needed", lambda *_: 2)
    assert fit("stormy", options, client=client) == expected and killed


def test_a_task_that_kills_its_workers_fails_alone(client):
    def work(item):
        return os._exit(1) if item == "fatal" else item

    client.wait_for_workers(2)
    with cluster.connect(streamfie.Compute(), client) as workers:
        assert dict(workers.each(work, ["fine"])) == {"fine": "fine"}
        assert "workers died" in dict(workers.each(work, ["fatal"]))["fatal"].message


def test_another_release_on_a_worker(fit, client):
    def pretend(version):
        import streamfie.version

        streamfie.version.__version__ = version

    client.wait_for_workers(2)
    client.run(pretend, "0.0.1")
    try:
        with pytest.raises(streamfie.StreamfieError, match=r"has streamfie 0\.0\.1"):
            fit("out", client=client)
    finally:
        client.run(pretend, streamfie.__version__)


def test_a_path_that_workers_cannot_see(client):
    mine = f"/proc/self/task/{os.getpid()}"
    assert os.path.exists(mine)
    with (
        cluster.connect(streamfie.Compute(), client) as workers,
        pytest.raises(streamfie.StreamfieError, match="cannot see"),
    ):
        workers.require_visible([mine])


def test_workers_may_be_absent_or_join_late(fit):
    with LocalCluster(n_workers=0, **LOOPBACK) as local:
        with pytest.raises(streamfie.StreamfieError, match="no workers"):
            fit("out", compute=streamfie.Compute(scheduler=local.scheduler_address, wait=0.2))
        local.scale(1)
        assert fit("out", compute=streamfie.Compute(scheduler=local.scheduler_address, wait=60)) == fit(
            "alone"
        )


def test_the_last_worker_leaves_in_mid_run():
    with (
        LocalCluster(n_workers=1, **LOOPBACK) as local,
        cluster.connect(streamfie.Compute(scheduler=local.scheduler_address, wait=1)) as workers,
    ):
        handles = workers.start(time.sleep, [3])
        local.scale(0)
        with pytest.raises(streamfie.StreamfieError, match="no workers"):
            workers.gather(handles)


def test_tls(fit, tmp_path):
    security = Security.temporary()
    paths = {name: tmp_path / name for name in ("tls_ca", "tls_cert", "tls_key")}
    for path, text in zip(
        paths.values(), (security.tls_ca_file, security.tls_client_cert, security.tls_client_key), strict=True
    ):
        path.write_text(text)
    with LocalCluster(n_workers=1, security=security, protocol="tls://", **LOOPBACK) as local:
        assert fit("tls", compute=streamfie.Compute(scheduler=local.scheduler_address, **paths)) == fit(
            "alone"
        )
        with pytest.raises(streamfie.StreamfieError, match="certificates"):
            fit("plain", compute=streamfie.Compute(scheduler=local.scheduler_address))
