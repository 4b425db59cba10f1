"""Memory budgets, the machine's limits, and the choice between threads and processes."""

import pickle
import subprocess
import sys
import threading
import time
from concurrent import futures

import numpy as np
import psutil
import pytest
from helpers import epiread, stored, tables_of, write

import streamfie
from streamfie.engine import cluster, estimate, tiles
from streamfie.engine.cluster import budget, threads
from streamfie.models import MODELS
from streamfie.store import Store


@pytest.mark.parametrize(
    ("own", "limits"),
    [
        (
            "0::/job/step",
            {
                "job/cpu.max": "250000 100000",
                "job/step/cpu.max": "max 100000",
                "job/memory.max": "8000000000",
            },
        ),
        (
            "4:cpu,cpuacct:/job\n3:memory:/job",
            {
                "cpu/cpu.cfs_quota_us": "300000",
                "cpu/cpu.cfs_period_us": "100000",
                "memory/job/memory.limit_in_bytes": "8000000000",
            },
        ),
    ],
)
def test_defaults_keep_within_the_cgroup(tmp_path, monkeypatch, own, limits):
    for name, text in {**limits, "own": own}.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(text + "\n")
    monkeypatch.setattr(budget, "CGROUPS", tmp_path)
    monkeypatch.setattr(budget, "OWN_CGROUPS", tmp_path / "own")
    monkeypatch.setattr("os.sched_getaffinity", lambda _: range(64), raising=False)
    monkeypatch.setattr("os.sysconf", lambda _: 1 << 20)
    assert budget.local_size(streamfie.Compute()) == (3, 2_000_000_000)
    assert budget.local_size(streamfie.Compute(memory="3GB")) == (2, 3_000_000_000)
    assert budget.local_size(streamfie.Compute(workers=8)) == (8, 850_000_000)


def test_too_little_memory_is_refused_with_a_figure_that_works(cohort, run, tmp_path):
    fit = (
        "fit",
        "--store",
        cohort / "store",
        "--atlas",
        cohort / "atlas.tsv",
        "--out",
        tmp_path,
        "--workers",
        1,
    )
    assert "Give --memory 260MB" in run(*fit, "--memory", "128MB", status=2).err
    needed = run(*fit, "--memory", "260MB", status=2).err.split("Give --memory ")[1].split()[0]
    assert not list(tmp_path.iterdir())
    run(*fit, "--memory", needed)


def test_a_region_deeper_than_the_budget_is_stored_the_same(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    rows = []
    for start, depth in ((1000, 20), (5000, 6000), (9000, 20)):
        for read in range(depth):
            for mate in (1, 2):
                sites = [start + 10 * (mate + step) for step in range(6)]
                rows.append(epiread("chr1", sites, "".join(random.choice(["C", "T"], 6)), f"r{start}_{read}"))
                rows[-1][4] = mate
    raw = [[row[0], row[3], row[4], "+", *row[6:8], ".", "."] for row in rows]
    inputs = {
        "paths": write(tmp_path / "a.epiread", raw),
        "regions": "chr1:1000-1100,chr1:5000-5100,chr1:9000-9100",
    }
    streamfie.ingest(**inputs, store=tmp_path / "whole")
    monkeypatch.setattr("streamfie.readers.sample.COPIES_OF_A_BATCH", 50_000)
    monkeypatch.setattr("streamfie.readers.scan.BATCH_RECORDS", 500)
    streamfie.ingest(**inputs, store=tmp_path / "parts")
    assert stored(tmp_path / "parts").total() == 6040
    assert (
        len({Store.open(tmp_path / name).entries()["a"].stored.receipt.rows for name in ("whole", "parts")})
        == 1
    )


def peak_bytes(*arguments):
    """Of a fresh process, whose kernels an earlier one has compiled."""
    report = "print([line for line in open('/proc/self/status') if 'VmHWM' in line][0].split()[1])"
    code = f"import atexit; atexit.register(lambda: {report}); from streamfie.cli import main; main()"
    done = subprocess.run(
        [sys.executable, "-c", code, *map(str, arguments), "--quiet"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return 1024 * int(done.stdout.split()[-1])


@pytest.mark.slow
def test_a_very_deep_amplicon_keeps_to_its_budget(tmp_path, need):
    need(sys.platform == "linux", "the peak is read from /proc")
    random = np.random.default_rng(0)
    sites = list(range(1000, 1200, 10))
    rates = np.where(random.random((500_000, 1)) < 0.2, 0.1, 0.9)
    patterns = (
        np.where(random.random((500_000, 20)) < rates, 67, 84).astype(np.uint8).view("S20")[:, 0].astype(str)
    )
    write(tmp_path / "deep.epiread", (epiread("chr1", sites, pattern) for pattern in patterns))
    write(tmp_path / "warm.epiread", (epiread("chr1", sites, pattern) for pattern in patterns[:50]))
    header = "chr start end a_meth a_cov b_meth b_cov".split()
    atlas = write(
        tmp_path / "atlas.tsv", (["chr1", site, site + 1, 90, 100, 10, 100] for site in sites), header
    )
    for name in ("warm", "deep"):
        within = ("--store", tmp_path / name, "--memory", "300MB", "--workers", 1)
        peaks = [
            peak_bytes("ingest", tmp_path / f"{name}.epiread", "--regions", atlas, *within),
            peak_bytes("fit", "--atlas", atlas, "--out", tmp_path / f"{name}.out", *within),
        ]
    assert max(peaks) < 300e6


def test_a_compact_atlas_is_the_same_atlas(cohort, tmp_path):
    atlas = streamfie.read_atlas(cohort / "atlas.tsv")
    wide = streamfie.Atlas(
        atlas.cell_types, atlas.markers, atlas.counts.take(np.arange(len(atlas.counts.loci)))
    )
    assert atlas.counts.depth.nbytes * 2 == wide.counts.depth.nbytes and atlas.digest() == wide.digest()
    fits = [streamfie.fit(store=cohort / "store", atlas=own).shares for own in (atlas, wide)]
    assert fits[0].equals(fits[1])
    wide.counts.methylated[-1] /= 3
    streamfie.write_atlas(wide, tmp_path / "a")
    assert np.array_equal(streamfie.read_atlas(tmp_path / "a").counts.methylated, wide.counts.methylated)


@pytest.mark.parametrize(
    "name", ["fragment-states", "marker-rates", "celfie-ish", "celfie", "sum-celfie", "nnls"]
)
def test_a_tile_is_sent_only_its_part_of_the_model(cohort, name):
    store = Store.open(cohort / "store")
    model = MODELS[name](
        streamfie.read_atlas(cohort / "atlas.tsv"), store.regions(), "positions", streamfie.FitOptions()
    )
    sent = pickle.dumps(tiles.Portion(model, tiles.TilePlan((), (tiles.Span(100, 130, 0),), True)))
    assert len(sent) < 0.7 * len(pickle.dumps(model))
    rows = store.entries()["sample1"].stored.between(100, 130)
    blocks = [own.block([rows], 100, 130) for own in (model, pickle.loads(sent))]
    rates = blocks[1].prior.rates if model.learns_atlas else None
    whole, part = (block.statistics(model.uniform(1), rates, True) for block in blocks)
    assert np.array_equal(whole.gradient, part.gradient) and whole.log_prior == part.log_prior


def test_samples_that_need_several_workers_are_fitted_side_by_side(cohort, tmp_path, monkeypatch):
    inputs = {"store": cohort / "store", "atlas": cohort / "atlas.tsv"}
    streamfie.fit(**inputs, out=tmp_path / "plain")
    two_at_once = threading.Barrier(2, timeout=30)
    solve = estimate._most_likely
    monkeypatch.setattr(tiles, "workers_needed", lambda *_: 2)
    monkeypatch.setattr(estimate, "_most_likely", lambda *given: (two_at_once.wait(), solve(*given))[1])
    streamfie.fit(**inputs, out=tmp_path / "shared", compute=streamfie.Compute(workers=4))
    assert tables_of(tmp_path / "shared") == tables_of(tmp_path / "plain")


@pytest.mark.parametrize(
    ("busy_cores", "done", "left", "pays"),
    [
        (3, 100, 5000, True),
        (3, 100, 100, False),
        (60, 100, 5000, False),
        (0.3, 100, 5000, False),
        (1.5, 2000, 50_000, False),
    ],
)
def test_processes_pay_only_for_a_long_job_that_the_lock_holds_back(
    monkeypatch, busy_cores, done, left, pays
):
    pace = threads.Pace()
    pace.began -= 4
    pace.cpu_before -= 4 * busy_cores
    assert pace.processes_pay(done, left, 64) == pays


def slowly(item):
    time.sleep(0.01)
    return item, psutil.Process().pid


@pytest.mark.slow
def test_the_rest_of_a_job_moves_to_processes(monkeypatch):
    monkeypatch.setattr(threads.Pace, "processes_pay", lambda _, done, *rest: done >= 3)
    with cluster.connect(streamfie.Compute(workers=3)) as workers:
        assert workers.processes is None  # a script might not survive being imported again
    with (
        cluster.connect(streamfie.Compute(workers=2, processes=True)) as processes,
        futures.ThreadPoolExecutor(2) as pool,
    ):
        found = dict(threads.Threads(processes.budget, pool, lambda: processes).each(slowly, range(60)))
    assert {item: echo for item, (echo, _) in found.items()} == {item: item for item in range(60)}
    assert 4 <= sum(pid == psutil.Process().pid for _, pid in found.values()) < 30
