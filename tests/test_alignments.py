"""BAM records made to order."""

import random
from collections import Counter

import pysam
import pytest
from helpers import stored, write

from streamfie.io import bgzf

LENGTH = 120_000
GENOME = "".join(random.Random(0).choices("ACGT", k=LENGTH))
SITES = [at for at in range(LENGTH - 1) if GENOME[at : at + 2] == "CG"]
HEADER = {"HD": {"VN": "1.6"}, "SQ": [{"SN": "chr1", "LN": LENGTH}]}
REGIONS = [("chr1", start, start + 300) for start in range(1000, LENGTH - 2000, 9000)]


def is_methylated(site):
    return site % 3 > 0


def record(start, length=100, minus=False, chemistry="bisulfite", cigar=None, tags=None):
    own, converted = "GA" if minus else "CT"
    bases = list(GENOME[start : start + length])
    for place, base in enumerate(bases):
        site = start + place - minus
        is_kept = GENOME[site : site + 2] == "CG" and is_methylated(site)
        if base == own and {"bisulfite": not is_kept, "taps": is_kept, "none": False}[chemistry]:
            bases[place] = converted
    read = pysam.AlignedSegment()
    read.query_name, read.flag, read.reference_id, read.reference_start = f"r{start}", 16 * minus, 0, start
    read.mapping_quality, read.cigarstring, read.query_sequence = 60, cigar or f"{length}M", "".join(bases)
    read.set_tags(list((tags or {}).items()))
    return read


def expected(reads, trim=3):
    found = Counter()
    for read in reads:
        for _, start, end in REGIONS:
            low, high = (
                max(start, read.reference_start + trim - read.is_reverse),
                min(end, read.reference_end - trim - read.is_reverse),
            )
            if low < high and (sites := tuple(site for site in SITES if low <= site < high)):
                found[start, sites, "".join("TC"[is_methylated(site)] for site in sites)] += 1
    return found


def cohort_of(**how):
    return [record(start, minus=start % 2 == 1, **how) for start in range(1, LENGTH - 200, 37)]


@pytest.fixture
def ingest(tmp_path, run):
    (tmp_path / "ref.fa").write_text(f">chr1\n{GENOME}\n")

    def ingest(reads, *options, header=HEADER, status=0, damage=None, suffix="bam"):
        path = tmp_path / f"a.{suffix}"
        with pysam.AlignmentFile(
            path, "w" + suffix[0], header=header, reference_filename=str(tmp_path / "ref.fa")
        ) as file:
            for read in reads:
                file.write(read)
        if "SQ" in header and damage != "stale":
            pysam.index(str(path))
        if callable(damage):
            path.write_bytes(damage(path.read_bytes()))
        reference = () if "--cpgs" in options else ("--fasta", tmp_path / "ref.fa")
        regions = write(tmp_path / "r.bed", REGIONS)
        said = run(
            "ingest",
            path,
            "--regions",
            regions,
            "--store",
            tmp_path / "store",
            *reference,
            *options,
            status=status,
        ).err
        return said if status else stored(tmp_path / "store")

    return ingest


@pytest.mark.parametrize("cigar", ["100M", "5H40=1X59=7H"])
def test_cigar_operations(ingest, both_ways, cigar):
    reads = cohort_of(cigar=cigar)
    assert ingest(reads) == expected(reads)


def test_trimming_follows_the_direction_of_the_read(ingest):
    reads = [read for read in cohort_of() if read.is_reverse]
    shortened = [record(read.reference_start, 80, minus=True) for read in reads]
    assert ingest(reads, "--trim", "20,0,0,0") == expected(shortened, trim=0)


@pytest.mark.parametrize("suffix", ["bam", "cram"])
def test_a_50_kb_read_gives_all_its_calls(ingest, both_ways, suffix):
    cs = [at for at in range(500, 50_500) if GENOME[at] == "C"]
    tags = {"MM": "C+m" + ",0" * len(cs) + ";", "ML": [255 * is_methylated(at) for at in cs]}
    reads = [record(500, 50_000, chemistry="none", tags=tags)]
    assert ingest(reads, suffix=suffix) == expected(reads, trim=0) and len(expected(reads)) == 6


def test_chemistry(ingest):
    taps = cohort_of(chemistry="taps")
    assert "--taps" in ingest(taps, status=1)
    assert ingest(taps, "--taps") == expected(taps)
    assert "not bisulfite-converted" in ingest(cohort_of(chemistry="none"), status=1)
    assert "not TAPS" in ingest(cohort_of(), "--taps", status=1)


def test_files_without_alignments(ingest):
    read = pysam.AlignedSegment()
    read.query_name, read.flag, read.query_sequence = "r", 4, "ACGT" * 9
    assert "header and no reads" in ingest([], status=1)
    assert "unaligned" in ingest([read], status=1)


def test_a_header_without_contigs(ingest):
    assert "unaligned" in ingest([], header={"HD": {"VN": "1.6"}}, status=1)


def test_wrong_references(ingest, tmp_path):
    shifted = write(tmp_path / "cpgs.bed", [("chr1", site + 1, site + 2) for site in SITES])
    assert "shifted by one base" in ingest(cohort_of(), "--cpgs", shifted, status=1)
    assert "hg38" in ingest(cohort_of(), header={"SQ": [{"SN": "chr1", "LN": 248_956_422}]}, status=1)


@pytest.mark.parametrize("suffix", ["bam", "cram"])
def test_damage(ingest, both_ways, suffix):
    reads = cohort_of()
    assert "truncated" in ingest(reads, damage=lambda data: data[: len(data) // 2], status=1, suffix=suffix)
    assert "corrupt" in ingest(
        reads,
        damage=lambda data: data[:1500] + bytes([data[1500] ^ 8]) + data[1501:],
        status=1,
        suffix=suffix,
    )
    assert "stale" in ingest(reads[::2], damage="stale", status=1, suffix=suffix)


def test_a_record_cut_short(ingest, tmp_path):
    def cut(data):
        (tmp_path / "a.bam.bai").unlink()
        with open(tmp_path / "cut", "wb") as file:
            bgzf.write(file, [b"".join(bgzf.stream(str(tmp_path / "a.bam")))[:-10]])
        return (tmp_path / "cut").read_bytes()

    assert "truncated" in ingest(cohort_of(), damage=cut, status=1)
