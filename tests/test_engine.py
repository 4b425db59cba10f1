"""Where and how the work runs changes no table."""

import ipaddress

import psutil
import pytest
from distributed import Client, LocalCluster
from helpers import tables_of

import streamfie
from streamfie.engine import cluster, tiles


@pytest.fixture(scope="module")
def many_blocks(cohort, tmp_path_factory):
    store = tmp_path_factory.mktemp("blocks")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("streamfie.store.parquet.ROW_GROUP_ROWS", 300)
        streamfie.ingest(samples=cohort / "samples.tsv", regions=cohort / "regions.bed", store=store)
    return store


@pytest.fixture(scope="module")
def scheduler():
    with (
        LocalCluster(
            n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0"
        ) as local,
        Client(local, set_as_default=False),
    ):
        yield local.scheduler_address


@pytest.mark.parametrize(
    "model",
    [
        ("--model", "celfie-ish"),
        ("--model", "reatlas"),
        ("--model", "nnls"),
        (),
        ("--model", "celfie", "--unknowns", 1, "--max-rounds", 4, "--restarts", 2),
    ],
)
def test_tables_are_equal_everywhere(cohort, many_blocks, scheduler, tmp_path, run, monkeypatch, model):
    def fit(name, *options):
        run(
            "fit",
            "--store",
            many_blocks,
            "--atlas",
            cohort / "atlas.tsv",
            "--out",
            tmp_path / name,
            *model,
            *options,
        )
        return tables_of(tmp_path / name)

    monkeypatch.setattr(tiles, "JOINT_BLOCK_CPGS", 200)
    alone = fit("alone", "--workers", 1)
    assert fit("threads", "--workers", 3) == alone
    assert fit("dask", "--scheduler", scheduler) == alone

    plans, plan_tiles = [], tiles.plan_tiles
    monkeypatch.setattr(tiles, "RESIDENT_SHARE", 3e-5)
    monkeypatch.setattr(
        "streamfie.engine.problems.plan_tiles", lambda *a: plans.append(plan_tiles(*a)) or plans[-1]
    )
    assert fit("tiled", "--workers", 2) == alone
    assert {plan.is_resident for own in plans for plan in own} == {True, False}
    assert fit("tiled on dask", "--scheduler", scheduler) == alone


def test_ingest_on_a_cluster(cohort, scheduler, tmp_path, run):
    inputs = ("--samples", cohort / "samples.tsv", "--regions", cohort / "regions.bed")
    run("ingest", *inputs, "--store", tmp_path, "--scheduler", scheduler)
    for path in (cohort / "store/fragments").iterdir():
        assert (tmp_path / "fragments" / path.name).read_bytes() == path.read_bytes()


def listeners():
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return {c.laddr for member in family for c in member.net_connections("tcp") if c.status == "LISTEN"}


def test_threads_open_no_port_and_processes_only_loopback():
    before = listeners()
    with cluster.connect(streamfie.Compute(workers=2)):
        assert listeners() == before
    with cluster.connect(streamfie.Compute(workers=2, processes=True)) as workers:
        assert sorted(workers.each(abs, [-1, -2])) == [(-2, 2), (-1, 1)]
        opened = listeners() - before
    assert opened and all(ipaddress.ip_address(address.ip).is_loopback for address in opened)
