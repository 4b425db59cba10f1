"""Atlases, genomes, indexes and variants as other tools write them, and samples that do not belong with them."""

import gzip
import random
import shutil

import pysam
import pytest
from helpers import epiread, indexed, lines, stored, table, vector, write
from molecules import MIXTURE, TYPES

import streamfie
from streamfie.atlas.loading import read_regions

TRUTH = list(MIXTURE.values())


@pytest.fixture(scope="module")
def molecules(genome):
    return genome.molecules(depth=40)


@pytest.fixture
def pat(genome, molecules, tmp_path):
    return genome.pat(tmp_path / "a.pat", molecules)


@pytest.mark.parametrize("shift", [1, -2, 5])
def test_shifted_numbering(genome, molecules, study, tmp_path, shift):
    inner = [own for own in molecules if 5000 < own.start < 115_000]
    path = genome.pat(tmp_path / "a.pat", inner, shift)
    study(path, "--cpgs", genome.folder / "cpgs.bed", status=1)
    assert f"only if {-shift:+d} is added" in study.said
    (row,) = table(study(path, atlas="uxm.l4.tsv") / "samples.tsv")
    assert (
        f"shifted CpG numbering: the methylation fits the markers best if {-shift:+d} is added"
        in row["flags"]
    )


def test_padded_regions_are_no_shift(genome, pat, study, tmp_path):
    rows = [[*row[:3], max(row[3] - 2, 1), row[4] + 2] for row in genome.uxm_rows()]
    study(pat, regions=write(tmp_path / "padded.bed", rows, genome.uxm_header[:5]))
    assert "shifted CpG" not in study.said


@pytest.mark.parametrize("name", ["Liver_STL011", "Lung_STL001"])
@pytest.mark.parametrize("shift", [0, 1, -3])
def test_shifted_numbering_in_real_samples(shared, run, tmp_path, name, shift):
    folder = shared / "restricted/uxm"
    rows = [[row[0], int(row[1]) + shift, *row[2:]] for row in lines(folder / f"{name}.pat.gz")]
    regions = folder / "Atlas.U25.l4.hg19.tsv"
    said = run(
        "ingest", write(tmp_path / "a.pat", rows), "--regions", regions, "--store", tmp_path / "store"
    ).err
    assert (f"best if {-shift:+d} is added" in said) == ("shifted CpG" in said) == (shift != 0)


@pytest.mark.parametrize("depth", [1, 3])
def test_another_build_is_flagged_in_a_shallow_sample(genome, study, tmp_path, depth):
    moved = [[row[0], row[1] - 500, row[2] - 500, *row[3:]] for row in genome.uxm_rows()]
    other_build = write(tmp_path / "other.l4.tsv", moved, genome.uxm_header)
    for aside, atlas in ((-500, other_build), (0, "uxm.l4.tsv")):
        path = genome.sam(tmp_path / "a.sam", map(genome.modified, genome.molecules(depth, aside=aside)))
        (row,) = table(study(path, regions=atlas, atlas=atlas) / "samples.tsv")
        assert ("another genome build" in row["flags"]) == (aside != 0)


@pytest.mark.parametrize("n_cpgs", [2600, 4000])
def test_a_lone_long_pat_row_is_found_through_the_index(run, tmp_path, both_ways, n_cpgs):
    rows = [["chr1", index, "T", 1] for index in range(1, 40_000)]
    rows.insert(28_700 - n_cpgs, ["chr1", 28_700 - n_cpgs, "C" * n_cpgs, 1])
    path = indexed(tmp_path / "a.pat", rows, seq_col=0, start_col=1, end_col=1, csi=True, min_shift=8)
    blocks = write(
        tmp_path / "b.bed",
        [["chr1", 900_001, 900_100, 28_690, 28_691]],
        "chr start end startCpG endCpG".split(),
    )
    run("ingest", path, "--regions", blocks, "--store", tmp_path / "store")
    assert {pattern for _, _, pattern in stored(tmp_path / "store")} == {"C", "T"}


def test_variants_as_their_callers_write_them(run, tmp_path):
    sites = list(range(100, 190, 10))
    variants = [
        (101, "C", "N", "PASS", "AB=Y", "0/1"),
        (112, "G", "N", "PASS", "AB=R", "1/1"),
        (121, "C", "CA", "PASS", ".", "0/1"),  # between the C and the G
        (132, "G", "GT", "PASS", ".", "0/1"),  # after them
        (140, "A", "AT", "PASS", ".", "0/1"),  # before them
        (151, "C", "T", "LowQual", ".", "0/1"),
        (161, "C", "T", ".", ".", "|0|1"),
        (171, "C", "<NON_REF>", "PASS", ".", "0/1"),
        (179, "AACG", "ACG", "PASS", ".", "1/1"),
    ]
    rows = [
        ["chr1", at, ".", ref, alt, 99, passed, info, "GT:GQ", f"{gt}:99"]
        for at, ref, alt, passed, info, gt in variants
    ]
    vcf = write(tmp_path / "a.vcf", rows, "#CHROM POS ID REF ALT QUAL FILTER INFO FORMAT a".split())
    atlas = write(
        tmp_path / "t.tsv",
        [["chr1", at, at + 1, 1, 9, 8, 9] for at in sites],
        "chr start end a_meth a_cov b_meth b_cov".split(),
    )
    reads = write(tmp_path / "a.epiread", [epiread("chr1", sites, "T" * 9)])
    run("ingest", reads, "--snps", vcf, "--regions", atlas, "--store", tmp_path / "store")
    assert [own for _, own, _ in stored(tmp_path / "store")] == [(130, 140, 150, 170, 180)]
    assert streamfie.fit(store=tmp_path / "store", atlas=atlas).qc["masked_cpgs"].to_list() == [4]


@pytest.mark.parametrize("names", [TYPES, ("Blood-B", "Blood-T", "Lung-Ep", "Lung-Alveo")])
@pytest.mark.parametrize("is_per_cpg", [False, True])
def test_an_atlas_of_plain_fractions(genome, molecules, study, tmp_path, names, is_per_cpg):
    rows = [
        [contig, start, end, *(0.12 if name == target else 0.91 for name in TYPES)]
        for contig, own, target in genome.markers
        for start, end in ([(site, site + 1) for site in own] if is_per_cpg else [(own[0], own[-1] + 2)])
    ]
    rows[3][4] = "NA"
    atlas = write(tmp_path / "fractions.tsv", rows, ["chr", "start", "end", *names])
    path = genome.sam(tmp_path / "a.sam", map(genome.modified, molecules))
    assert vector(study(path, regions=atlas, atlas=atlas)) == pytest.approx(TRUTH, abs=0.04)
    assert len(read_regions(atlas)) == len(genome.markers) and streamfie.read_atlas(atlas).cell_types == names


def test_a_block_in_both_directions(genome, pat, study, tmp_path):
    rows = genome.uxm_rows()
    as_m = [[*row[:7], "M", *(round(0.95 - value, 2) for value in row[8:])] for row in rows]
    only_m, both = (
        write(tmp_path / f"{n}.tsv", own, genome.uxm_header) for n, own in enumerate([as_m, rows + as_m])
    )
    assert list(vector(study(pat, regions=both, atlas=both))) == list(vector(study(pat, atlas="uxm.l4.tsv")))
    u, m, joint = (
        vector(study(pat, atlas=own, fit=("--model", "uxm")))[0] for own in ("uxm.l4.tsv", only_m, both)
    )
    assert min(u, m) < joint < max(u, m)
    streamfie.export_atlas(streamfie.read_atlas(both), tmp_path / "out")
    assert len(lines(tmp_path / "out/uxm.l4.tsv")) == 1 + 2 * len(rows)


@pytest.mark.parametrize(
    ("name", "least"), [("Atlas.U25l3.tsv", 3), ("a.l5hg19.tsv", 5), ("panel3.tsv", 4), ("l1.tsv", 4)]
)
def test_the_least_calls_in_a_uxm_tables_name(genome, tmp_path, name, least):
    assert (
        streamfie.read_atlas(shutil.copy(genome.folder / "uxm.l4.tsv", tmp_path / name)).classes.min_cpgs
        == least
    )


def test_a_smoothed_count_above_its_depth_is_capped(tmp_path):
    header = "chr start end a_meth a_cov b_meth b_cov".split()
    atlas = streamfie.read_atlas(write(tmp_path / "a.tsv", [["chr1", 0, 99, 20.4, 20, 3, 20]], header))
    assert atlas.counts.methylated.tolist() == [[20, 3]]
    with pytest.raises(streamfie.InputError, match="order of the columns"):
        streamfie.read_atlas(write(tmp_path / "b.tsv", [["chr1", 0, 99, 21, 20, 3, 20]], header))


@pytest.mark.parametrize(("name", "score", "start"), [(1, 10, 1000), (18_494, 18_500, 999)])
def test_a_bed5_row_is_not_a_block(tmp_path, name, score, start):
    assert read_regions(write(tmp_path / "a.bed", [["chr1", 1000, 1200, name, score]])).start.tolist() == [
        start
    ]


def test_an_option_that_cannot_act_is_refused_or_named(genome, pat, study, run, tmp_path):
    folder = study(
        pat, "--trim", 20, "--snp-quality", 5, atlas="uxm.l4.tsv", fit=("--model", "uxm", "--solver", "em")
    )
    assert all(f"--{name} is not used" in study.said for name in ("trim", "snp-quality", "solver"))
    usual = (
        "fit",
        "--store",
        folder / "store",
        "--atlas",
        genome.folder / "uxm.l4.tsv",
        "--out",
        tmp_path / "out",
    )
    assert "--min-cpgs of 2 or more" in run(*usual, "--model", "uxm", "--min-cpgs", 1, status=2).err


@pytest.mark.parametrize(
    ("before", "after"), [(">chr1 as assembled", ">chr1"), (">chr1", ">chr1 as assembled")]
)
def test_a_stale_fasta_index(genome, pat, study, tmp_path, before, after):
    text = (genome.folder / "genome.fa").read_text()
    (tmp_path / "g.fa").write_text(text.replace(">chr1", before))
    pysam.faidx(str(tmp_path / "g.fa"))
    (tmp_path / "g.fa").write_text(text.replace(">chr1", after))
    study(pat, "--fasta", tmp_path / "g.fa", status=1)
    assert "g.fa.fai does not match" in study.said and "samtools faidx" in study.said


def test_a_stale_index_does_not_hide_a_sound_one(run, tmp_path, both_ways):
    draw = random.Random(0)
    rows = [epiread("chr1", [at], draw.choice("CT")) for at in range(0, 9000, 3)]
    indexed(tmp_path / "a.epiread", rows[:100])
    path = indexed(tmp_path / "a.epiread", rows, preset="bed", csi=True)
    assert (tmp_path / "a.epiread.gz.tbi").exists() and gzip.decompress(path.read_bytes()).count(
        b"\n"
    ) == 3000
    run("ingest", path, "--regions", "chr1:6000-6300", "--store", tmp_path / "store")
    assert stored(tmp_path / "store").total() == 100


def test_the_name_that_a_slip_begins_is_offered(shared):
    atlas = streamfie.read_atlas(shared / "restricted/uxm/Atlas.U25.l4.hg19.tsv")
    with pytest.raises(streamfie.UsageError, match=r"Did you mean 'Blood-Mono\+Macro'"):
        streamfie.subset_atlas(atlas, exclude=["Blood-Mono"])
