"""Planted faults of a library are measured and named, and sound libraries are left alone."""

import json
import random
import subprocess
from dataclasses import replace

import numpy as np
import pysam
import pytest
from helpers import epiread, indexed, stored, table, vector, write
from molecules import MIXTURE, READ

import streamfie
from streamfie.quality.qc import m_bias

TRUTH = np.array(list(MIXTURE.values()))


def one(folder, name="qc.tsv"):
    (row,) = table(folder / name)
    return row


def flags(folder):
    return one(folder, "samples.tsv")["flags"]


@pytest.fixture(scope="module")
def molecules(genome):
    return genome.molecules(depth=50)


@pytest.fixture
def bismark(genome, tmp_path):
    def bismark(molecules, name="a"):
        return genome.sam(tmp_path / f"{name}.sam", (read.bismark() for read in genome.pairs(molecules)))

    return bismark


@pytest.mark.parametrize("rate", [0.003, 0.01, 0.05, 0.3])
def test_failed_conversion_is_measured_by_tags_by_genome_and_by_neither(
    genome, molecules, study, tmp_path, rate
):
    reads = genome.single_reads(genome.with_retained(molecules, lambda *_: rate))
    tagged = genome.sam(tmp_path / "a.sam", (read.bismark() for read in reads))
    plain = genome.sam(
        tmp_path / "b.sam", (read.row(f"YD:A:{'fr'[read.molecule.is_minus]}") for read in reads)
    )
    for given in (
        [tagged],
        [plain, "--fasta", genome.folder / "genome.fa"],
        [plain, "--cpgs", genome.folder / "cpgs.bed"],
    ):
        folder = study(*given, atlas="uxm.l4.tsv")
        assert float(one(folder)["conversion_failure"]) == pytest.approx(rate, rel=0.1, abs=0.0005)
        assert [flag.partition(":")[0] for flag in flags(folder).split("; ")] == [
            "failed conversion" * (rate >= 0.01)
        ]


@pytest.mark.parametrize(
    ("atlas", "how"), [("uxm.l4.tsv", ()), ("counts.tsv", ()), ("counts.tsv", ("--as-counts",))]
)
def test_the_default_allows_for_failed_conversion(genome, molecules, bismark, study, monkeypatch, atlas, how):
    failed = bismark(genome.with_retained(molecules, lambda *_: 0.25), "failed")
    clean = vector(study(bismark(molecules), *how, regions=atlas, atlas=atlas))
    folder = study(failed, *how, regions=atlas, atlas=atlas)
    assert vector(folder) == pytest.approx(clean, abs=0.015) and "missing" not in flags(folder)
    monkeypatch.setattr("streamfie.quality.qc.conversion.MOST_ALLOWED_FOR", 0)
    assert "missing cell type" in flags(study(failed, *how, regions=atlas, atlas=atlas))


def test_unconverted_reads_are_dropped_and_neurons_are_not(genome, molecules, study, tmp_path):
    spoilt = {own.name for own in molecules[::10]}
    of_neurons = {"A": 0.15, "T": 0.03, "C": 0.002, "G": 0}
    drawn = genome.with_retained(molecules, lambda own, after: 1 if own.name in spoilt else of_neurons[after])
    path = genome.sam(tmp_path / "a.sam", (read.bismark() for read in genome.single_reads(drawn)))
    folder = study(path, "--trim", 0, atlas="uxm.l4.tsv")
    assert float(one(folder)["dropped_unconverted"]) == 0.1 and "10.0% of the reads were dropped" in flags(
        folder
    )
    assert float(one(folder)["conversion_failure"]) == pytest.approx(0.1, rel=0.1)

    sound = [own for own in drawn if own.name not in spoilt]
    neurons = genome.sam(tmp_path / "b.sam", (read.bismark() for read in genome.single_reads(sound)))
    other = study(neurons, "--trim", 0, atlas="uxm.l4.tsv")
    assert stored(other / "store") == stored(folder / "store") and not flags(other)
    assert float(one(other)["conversion_failure"]) == pytest.approx(0.002, abs=0.001)


def test_a_table_of_all_cytosines_shows_conversion(genome, study, tmp_path):
    rows = []
    for contig, own, _ in genome.markers:
        rows += [[contig, own[0] + 1, "+", 9, 1, "CG", "CGA"], [contig, own[0] + 3, "+", 1, 24, "CHH", "CTA"]]
    folder = study(write(tmp_path / "a.CX_report.txt", rows), atlas="counts.tsv")
    assert one(folder)["conversion_failure"] == "0.04" and "failed conversion: 4.0%" in flags(folder)


def with_bias(molecules, bases, chance):
    """End repair: the first bases of read 2 lose their methylation."""
    draw = random.Random(1)

    def is_lost(own, site):
        distance = site + 1 - own.start if own.is_minus else own.end - 1 - site
        return distance < bases and draw.random() < chance

    return [
        replace(own, calls={at: call and not is_lost(own, at) for at, call in own.calls.items()})
        for own in molecules
    ]


@pytest.mark.parametrize(("bases", "chance"), [(12, 1), (20, 0.4)])
def test_m_bias_is_named_with_a_trim_that_removes_it(molecules, bismark, study, bases, chance):
    path = bismark(with_bias(molecules, bases, chance))
    folder = study(path, atlas="uxm.l4.tsv")
    trim = one(folder)["suggested_trim"]
    assert trim in {f"3,3,{bases + more},3" for more in (0, 1)}
    assert f"5' end of read 2. Ingest again with --trim {trim}" in flags(folder)
    profile = {
        (row["mate"], int(row["position"])): float(row["methylation"]) for row in table(folder / "m_bias.tsv")
    }
    assert profile["2", 8] == pytest.approx((1 - chance) * profile["1", 8], abs=0.1)
    assert not flags(study(path, "--trim", trim, atlas="uxm.l4.tsv"))


def test_amplicons_are_not_taken_for_m_bias(genome, bismark, study):
    """All of a marker's reads begin on its first CpG, which alone is unmethylated."""
    drawn = genome.molecules(depth=20)
    amplicons = []
    for own, (contig, sites, _) in zip(
        drawn, (marker for marker in genome.markers for _ in range(20)), strict=True
    ):
        calls = {
            site: site != sites[0] for site in genome.sites[contig] if sites[0] - 6 <= site < sites[0] + 165
        }
        amplicons.append(replace(own, start=sites[0] - 5, end=sites[0] + 165, calls=calls))
    study(bismark(amplicons))
    assert "M-bias" not in study.said


@pytest.mark.parametrize(
    ("length", "is_flagged"),
    [
        (lambda draw: round(draw.gauss(330, 20) if draw.random() < 0.12 else draw.gauss(167, 15)), False),
        (lambda draw: draw.randint(300, 700) if draw.random() < 0.3 else round(draw.gauss(167, 15)), True),
        (lambda draw: max(round(draw.gauss(300, 80)), READ), False),
    ],
    ids=["plasma", "plasma with white cells", "sheared tissue"],
)
def test_fragment_lengths(genome, bismark, study, length, is_flagged):
    drawn = genome.molecules(length=length)
    folder = study(
        bismark(drawn), regions=write(genome.folder / "whole.bed", [(c, 0, 10**5 * 2) for c in genome.bases])
    )
    lengths = np.array([own.end - own.start for own in drawn])
    qc = streamfie.fit(store=folder / "store", atlas=genome.folder / "counts.tsv").qc.row(0, named=True)
    assert qc["fragment_length"] == pytest.approx(np.median(lengths), abs=1)
    assert qc["long_fragment_share"] == pytest.approx(np.mean(lengths >= 250), abs=1e-4)
    assert ("white-cell DNA" in study.said) == is_flagged


def test_a_large_loss_names_its_option(genome, molecules, study, tmp_path):
    reads = genome.single_reads(molecules[::5])
    marked = genome.sam(
        tmp_path / "a.sam", (r.bismark(flag=r.flag + 1024 * (n % 10 > 0)) for n, r in enumerate(reads))
    )
    folder = study(marked, atlas="uxm.l4.tsv")
    assert one(folder)["dropped_share"] == one(folder)["dropped_duplicate"] == "0.9"
    assert "most reads dropped: 90%" in flags(folder) and "--keep-duplicates" in flags(folder)
    assert one(study(marked, "--keep-duplicates", atlas="uxm.l4.tsv"))["dropped_share"] == "0"
    study(genome.sam(tmp_path / "b.sam", (read.bismark(mapq=3) for read in reads)), status=1)
    assert "--min-mapq" in study.said and "genome build" not in study.said


def with_sex(genome, path, molecules, x_reads, y_reads):
    rows = [read.bismark() for read in genome.single_reads(molecules)]
    for contig, count in (("chrX", x_reads), ("chrY", y_reads)):
        rows += [[f"{contig}{n}", 0, contig, 1 + 99_000 * n // count, *rows[n][4:]] for n in range(count)]
    return genome.sam(path, rows, ["@SQ", "SN:chrX", "LN:100000"], ["@SQ", "SN:chrY", "LN:100000"])


@pytest.mark.parametrize("suffix", ["sam", "bam"])
def test_sex_is_checked_against_the_sheet(genome, molecules, run, tmp_path, suffix, both_ways):
    for number, (name, y_reads) in enumerate({"he": 200, "she": 4, "unclear": 50}.items()):
        sam = with_sex(genome, tmp_path / f"{name}.sam", molecules[number::5], 500, y_reads)
        pysam.sort("-o", str(tmp_path / f"{name}.bam"), str(sam))
        pysam.index(str(tmp_path / f"{name}.bam"))

    def flagged(*stated):
        rows = [
            (name, f"{name}.{suffix}", sex)
            for name, sex in zip(("he", "she", "unclear"), stated, strict=True)
        ]
        atlas = genome.folder / "uxm.l4.tsv"
        sheet = write(tmp_path / "sheet.tsv", rows, ["sample", "path", "Sex"])
        run("ingest", "--samples", sheet, "--regions", atlas, "--store", tmp_path / "store")
        run("fit", "--store", tmp_path / "store", "--atlas", atlas, "--out", tmp_path / "out")
        return [
            row["sample"] for row in table(tmp_path / "out/samples.tsv") if "sex mismatch" in row["flags"]
        ]

    assert flagged("F", "Male", "m") == ["he", "she"]
    assert flagged("M", "female", "") == []
    assert [row["sex"] for row in table(tmp_path / "out/qc.tsv")] == ["male", "female", ""]


@pytest.mark.parametrize(
    ("x_step", "y_step", "sex"), [(100, None, "female"), (200, 500, "male"), (200, None, "")]
)
def test_sex_from_an_index_of_epireads(run, tmp_path, both_ways, x_step, y_step, sex):
    steps = {"chr1": 100, "chrX": x_step, "chrY": y_step}
    rows = [
        epiread(name, [at], "CT"[at % 3 == 0])
        for name, step in steps.items()
        if step
        for at in range(0, 300_000, step)
    ]
    path = indexed(tmp_path / "a.epiread", rows)
    atlas = write(
        tmp_path / "t.tsv",
        [["chr1", 100, 101, 1, 9, 8, 9]],
        "chr start end a_meth a_cov b_meth b_cov".split(),
    )
    run("ingest", path, "--regions", atlas, "--store", tmp_path / "store")
    run("fit", "--store", tmp_path / "store", "--atlas", atlas, "--out", tmp_path / "out")
    assert one(tmp_path / "out")["sex"] == sex


def test_a_format_that_cannot_tell_leaves_its_cells_empty(genome, molecules, study, tmp_path):
    folder = study(genome.pat(tmp_path / "a.pat", molecules), atlas="uxm.l4.tsv")
    assert set(one(folder).values()) == {"a", ""}
    assert not (folder / "m_bias.tsv").exists() and len(list(folder.glob("*_mqc.json"))) == 1


def test_qc_reaches_python_and_multiqc(genome, molecules, bismark, study, need_program):
    folder = study(bismark(genome.with_retained(molecules[::4], lambda *_: 0.02)), atlas="uxm.l4.tsv")
    failure = float(one(folder)["conversion_failure"])
    assert streamfie.read_results(folder).qc["conversion_failure"].to_list() == [failure]
    need_program("multiqc")
    subprocess.run(
        ["multiqc", "--no-version-check", "--no-ai", "--strict", "--quiet", "."], cwd=folder, check=True
    )
    parsed = json.loads((folder / "multiqc_data/multiqc_data.json").read_text())["report_saved_raw_data"]
    assert len(parsed) == 4 and failure in [
        own.get("a", {}).get("conversion_failure") for own in parsed.values()
    ]


def test_one_trim_serves_the_whole_cohort():
    assert m_bias.common_trim([[9, 3, 3, 5], [], [4, 3, 12, 3]]) == "9,3,12,5"
    assert m_bias.common_trim([[], []]) is None
