"""Indexed reading skips the blocks before each region, and must still equal a scan of the whole file."""

import re
import shutil
from collections import Counter

import numpy as np
import pysam
import pytest
from helpers import stored, write

import streamfie
from streamfie.io import bgzf
from streamfie.readers.scan import TOO_LONG
from streamfie.store import Store

LENGTH = 120_000
CONTIGS = ("chr1", "chr2")


@pytest.fixture(autouse=True)
def small_files_are_large(monkeypatch):
    monkeypatch.setattr("streamfie.readers.scan.WHOLE_SCAN_BYTES", 0)
    monkeypatch.setattr("streamfie.readers.scan.SAMPLED_BYTES", 20_000)


def draw(random, gaps):
    """(contig, start, bases skipped in the middle, two calls), with deserts and deep piles. gaps: of one read in 400."""
    reads = []
    for contig in CONTIGS:
        starts = random.integers(0, LENGTH - 40_000, 2500)
        desert = random.integers(0, LENGTH // 2)
        piles = [
            random.integers(place, place + width, 700)
            for place, width in zip(starts, (1, 30, 2000), strict=False)
        ]
        starts = np.sort(np.concatenate([starts[(starts < desert) | (starts > desert + 20_000)], *piles]))
        skipped = np.where(random.random(len(starts)) < 1 / 400, random.choice(gaps, len(starts)), 1)
        calls = random.choice(["CC", "CT", "TC", "TT"], len(starts))
        reads += zip([contig] * len(starts), starts.tolist(), skipped.tolist(), calls, strict=True)
    return reads


def sites_of(start, skipped):
    return start + 5, start + 35 + skipped


def as_epireads(path, reads):
    rows = []
    for number, (contig, start, skipped, calls) in enumerate(reads):
        first, last = sites_of(start, skipped)
        rows.append([contig, first, last, f"r{number}", 1, "+", f"{first},{last}", calls, ".", "."])
    return write(path, rows).read_bytes()


def as_bam(path, reads):
    header = pysam.AlignmentHeader.from_references(CONTIGS, [LENGTH] * 2)
    with pysam.AlignmentFile(path, "wb", header=header) as file:
        for number, (contig, start, skipped, calls) in enumerate(reads):
            bases = "".join(f"AATTA{call}G{'AT' * 11}A" for call in calls)
            marks = "".join(f".....{'Z' if call == 'C' else 'z'}{'.' * 24}" for call in calls)
            fields = [f"r{number}", 0, contig, start + 1, 60, f"30M{skipped}D30M", "*", 0, 0, bases, "I" * 60]
            line = "\t".join(map(str, [*fields, f"XM:Z:{marks}", "XR:Z:CT", "XG:Z:CT"]))
            file.write(pysam.AlignedSegment.fromstring(line, header))
    return b"".join(bgzf.stream(str(path)))


def both_ways(folder, reads, regions, kind, block_bytes=3000, csi=False):
    """The samples `indexed` and `whole`, of one file whose records straddle its small blocks."""
    content = {"bam": as_bam, "epiread.gz": as_epireads}[kind](folder / "plain", reads)
    path = folder / f"indexed.{kind}"
    with open(path, "wb") as file:
        bgzf.write(file, (content[at : at + block_bytes] for at in range(0, len(content), block_bytes)))
    shutil.copy(path, folder / f"whole.{kind}")
    if kind == "bam":
        pysam.index(*["-c"] * csi, str(path))
    else:
        pysam.tabix_index(str(path), preset="bed", csi=csi)
    paths = [path, folder / f"whole.{kind}"]
    done = streamfie.ingest(paths, regions=write(folder / "regions.bed", regions), store=folder / "store")
    assert not done.failed
    return [Store.open(folder / "store").entries()[name].stored.receipt for name in ("indexed", "whole")]


def plainly(reads, regions):
    found = Counter()
    for contig, first, stop in regions:
        for own_contig, start, skipped, calls in reads:
            inside = [
                (site, call)
                for site, call in zip(sites_of(start, skipped), calls, strict=True)
                if first <= site < stop
            ]
            if own_contig == contig and inside:
                found[first, tuple(site for site, _ in inside), "".join(call for _, call in inside)] += 1
    return found


@pytest.mark.parametrize("kind", ["bam", "epiread.gz"])
@pytest.mark.parametrize("seed", range(8))
def test_indexed_reading_equals_a_whole_scan(tmp_path, kind, seed):
    random = np.random.default_rng(seed)
    reads = draw(random, [[1], [50, 150], [400, 3000], [20_000, 35_000]][seed % 4])
    starts = random.integers(0, LENGTH - 30_000, 14)
    regions = {
        (CONTIGS[n % 2], int(start), int(start + random.choice([1, 60, 600])))
        for n, start in enumerate(starts)
    }
    regions |= {(contig, start, start + 40) for contig, start, _, _ in reads[:: len(reads) // 5]}
    indexed, whole = both_ways(tmp_path, reads, regions, kind, int(random.choice([90, 1000, 8000])), seed > 3)
    assert (indexed.rows, indexed.kept) == (whole.rows, whole.kept)
    missed = plainly(reads, regions) - stored(tmp_path / "store", "indexed")
    assert not stored(tmp_path / "store", "indexed") - plainly(reads, regions)
    assert missed.total() <= whole.dropped.get(TOO_LONG, 0) * (seed % 4 > 1)


@pytest.mark.parametrize("kind", ["bam", "epiread.gz"])
def test_what_is_skipped_and_what_ends_the_skipping(tmp_path, kind):
    reads = [("chr1", start, 1, "CT") for start in range(0, 60_000, 5)]
    regions = [("chr1", 31_000, 31_100), ("chr1", 47_000, 47_100)]

    def read(name, *more):
        (tmp_path / name).mkdir()
        every = sorted([*reads, *more])
        receipts = both_ways(tmp_path / name, every, regions, kind)
        assert receipts[0].rows == receipts[1].rows
        return (plainly(every, regions) - stored(tmp_path / name / "store", "indexed")).total(), *receipts

    missed, indexed, _ = read("short")
    assert missed == 0 and indexed.dropped["outside the regions"] < 400  # the index alone leads to 5,000
    lone = ("chr1", 44_000, 3000, "TT")
    missed, _, whole = read("lone", lone)
    assert missed == whole.dropped[TOO_LONG] == 1
    for name, start in (("at the head", 10), ("in a region", 31_010)):
        missed, _, whole = read(re.sub(" ", "_", name), lone, ("chr1", start, 2000, "CC"))
        assert missed == 0 and TOO_LONG not in whole.dropped
