"""What hurts users of other tools, each with its right outcome. Damaged files are in test_ingest."""

import gzip
import os
import random
import shutil
import subprocess
import sys
from pathlib import Path

import pysam
import pytest
from helpers import epiread, indexed, lines, proportions, stored, table, tables_of, write

import streamfie
from streamfie.engine import reading


@pytest.fixture
def job(cohort, tmp_path, run):
    """Ingest and fit, with the cohort's first sample, regions and atlas unless others are given."""
    folders = (tmp_path / f"job{number}" for number in range(99))

    def job(
        *reads,
        regions=cohort / "regions.bed",
        atlas=cohort / "atlas.tsv",
        model="celfie-ish",
        ingest=0,
        fit=0,
    ):
        job.out = next(folders)
        reads = reads or [cohort / "reads/sample1.epiread.gz"]
        job.said = run(
            "ingest", *reads, "--regions", regions, "--store", job.out / "store", status=ingest
        ).err
        if fit is not None:
            job.said += run(
                "fit",
                "--store",
                job.out / "store",
                "--atlas",
                atlas,
                "--model",
                model,
                "--out",
                job.out,
                status=fit,
            ).err
        return proportions(job.out) if fit in (0, 3) else job.said

    return job


@pytest.fixture
def rows(cohort):
    return lines(cohort / "reads/sample1.epiread.gz")


@pytest.fixture
def saved(tmp_path):
    return lambda rows: indexed(tmp_path / "sample1.epiread", rows)


def moved(rows, by):
    return [epiread(row[0], [int(site) + by for site in row[6].split(",")], row[7]) for row in rows]


EPISTATES = ("lambdas.txt", "--thetas", "thetas.txt")
INVERT = str.maketrans("CT", "TC")


def test_contig_spelling(job, rows, saved, cohort, tmp_path, both_ways):
    assert job(saved([[row[0][3:], *row[1:]] for row in rows])) == job()
    reads = write(tmp_path / "m.epiread", [epiread("MT", [5, 9], "CT")])
    job(reads, regions="chrM:0-20", fit=None)
    assert stored(job.out / "store") == {(0, (5, 9), "CT"): 1}


def test_no_contig_in_common(job, rows, saved, both_ways):
    said = job(saved([["NC_00000" + row[0][3:], *row[1:]] for row in rows]), ingest=1, fit=None)
    assert "no contig in common" in said and "NC_000001" in said and "chr1" in said


@pytest.mark.parametrize(
    ("by", "cause"), [(1, "shifted by -1"), (-1, "shifted by +1"), (137, "another genome build")]
)
def test_wrong_positions(job, rows, saved, cohort, by, cause):
    reads = saved(moved(rows, by))
    assert cause in job(reads, fit=1)
    assert cause in job(reads, "--cpgs", cohort / "cpgs.bed", ingest=1, fit=None)


@pytest.mark.parametrize(("by", "atlas"), [(-1, ("U_atlas.txt",)), (-1, EPISTATES), (57, EPISTATES)])
def test_wrong_positions_under_marker_tables(loyfer, saved, tmp_path, run, by, atlas):
    folder = loyfer[0]
    reads = saved(
        moved(
            sorted(
                (row for row in lines(folder / "mixture.epiread.gz") if row[6] != "."),
                key=lambda r: (r[0], min(map(int, r[6].split(",")))),
            ),
            by,
        )
    )
    run("ingest", reads, "--regions", folder / "regions.bed", "--store", tmp_path / "store")
    given = [name if name[0] == "-" else folder / name for name in atlas]
    said = run(
        "fit", "--store", tmp_path / "store", "--atlas", *given, "--out", tmp_path / "out", status=1
    ).err
    assert ("one base" if abs(by) == 1 else "genome build") in said


@pytest.mark.parametrize("renumber", [lambda index: index + 5000, lambda index: int(index * 1.03)])
def test_pat_on_another_cpg_list(shared, tmp_path, run, both_ways, renumber):
    folder = shared / "restricted/uxm"
    rows = [[row[0], renumber(int(row[1])), *row[2:]] for row in lines(folder / "Lung_STL001.pat.gz")]
    reads = indexed(tmp_path / "a.pat", rows, seq_col=0, start_col=1, end_col=1, csi=True)
    done = streamfie.ingest(reads, regions=folder / "Atlas.U25.l4.hg19.tsv", store=tmp_path / "store")
    results = streamfie.fit(store=done.store, atlas=folder / "Atlas.U25.l4.hg19.tsv")
    assert not results.fitted and "CpG" in results.failed[0].message


def test_wgbstools_files_against_another_dictionary(shared, tmp_path, run):
    same = shared / "same_reads"
    thinned = [row for number, row in enumerate(lines(same / "wgbstools.CpG.bed.gz")) if number % 10]
    other = write(tmp_path / "CpG.bed", [[*row[:2], number + 1] for number, row in enumerate(thinned)])
    for name, regions in (("reads.beta", "chrREF:0-900000"), ("reads.pat.gz", same / "blocks.bed")):
        said = run(
            "ingest", same / name, "--regions", regions, "--cpgs", other, "--store", tmp_path / name, status=1
        ).err
        assert "numbered on another" in said or "its numbering" in said


def test_absent_contigs_are_counted(job, rows, saved):
    assert job(saved([row for row in rows if row[0] != "chr2"]))
    assert "chr2" in job.said and "225 regions" in table(job.out / "samples.tsv")[0]["message"]


def test_any_container_gives_the_same_result(job, rows, saved, tmp_path, both_ways):
    expected, reads = job(), saved(rows)
    os.utime(f"{reads}.tbi", (0, 0))
    assert job(reads) == expected and "scanned" not in job.said
    os.remove(f"{reads}.tbi")
    assert job(reads) == expected and "scanned" in job.said
    assert job(indexed(tmp_path / "sample1.epiread", rows, preset="bed", csi=True)) == expected
    os.remove(f"{reads}.csi")
    text = write(
        tmp_path / "sample1.epiread", random.Random(0).sample(rows, len(rows)), ["chrom", "start", "end"]
    )
    assert job(text) == expected
    reads.write_bytes(gzip.compress(b"\xef\xbb\xbf" + text.read_bytes().replace(b"\n", b"\r\n\r\n").rstrip()))
    assert job(reads) == expected


def test_empty_samples_among_good_ones(job, cohort, tmp_path):
    empty, far = (
        indexed(tmp_path / "empty.epiread", []),
        indexed(tmp_path / "far.epiread", [epiread("chr1", [1], "C")]),
    )
    assert list(job(cohort / "reads/sample1.epiread.gz", empty, far, ingest=3, fit=3)) == ["sample1"]
    assert [
        "empty" in row["message"] or "no reads" in row["message"] for row in table(job.out / "samples.tsv")
    ] == [True, True, False]


def test_a_worker_that_raises_names_its_sample(cohort, tmp_path, monkeypatch):
    read = reading.read_sample
    monkeypatch.setattr(
        reading, "read_sample", lambda sample, *a: 1 / 0 if sample.name == "sample2" else read(sample, *a)
    )
    done = streamfie.ingest(samples=cohort / "samples.tsv", regions=cohort / "regions.bed", store=tmp_path)
    assert len(done.read) == 3 and "ZeroDivisionError" in done.failed["sample2"]


SAVINGS = {
    "comments": lambda text: (
        "track name=x\n# made today\n\n" + text.replace("\n", "\n\n# note\n", 3) + "\n\n"
    ),
    "title": lambda text: "Cohort export, January\n\n" + text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "old mac": lambda text: text.replace("\n", "\r").rstrip(),
    "commas": lambda text: text.replace("\t", ",") + ",,,\n",
    "semicolons": lambda text: text.replace("\t", ";"),
    "spaces": lambda text: text.replace("\t", "   "),
    "padded": lambda text: text.replace("\t", " \t ").replace("\n", "\t\n"),
    "quoted": lambda text: "".join('"' + line.replace("\t", '","') + '"\n' for line in text.splitlines()),
    "case": lambda text: (
        text.replace("sample\tpath", "SAMPLE\tPath")
        .replace("CHROM\tSTART", "#chrom\tStart")
        .replace("_METH", "_meth")
    ),
    "gzip": lambda text: text,
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_tables_as_people_save_them(job, cohort, tmp_path, saving):
    reads = cohort / "reads/sample1.epiread.gz"
    texts = {name: (cohort / name).read_text() for name in ("regions.bed", "atlas.tsv", "cpgs.bed")} | {
        "sheet": f"sample\tpath\nsample1\t{reads}\n"
    }
    for name, text in texts.items():
        data = SAVINGS[saving](text).encode()
        (tmp_path / name).write_bytes(gzip.compress(data) if saving == "gzip" else data)
    inputs = ("--samples", tmp_path / "sheet", "--cpgs", tmp_path / "cpgs.bed")
    assert job(*inputs, regions=tmp_path / "regions.bed", atlas=tmp_path / "atlas.tsv") == job()


@pytest.mark.parametrize(
    ("row", "words"),
    [
        ("chr1\t10\tx", "'x'"),
        ("chr1\t30\t20", "not before"),
        ("chr1\t1.5\t20", "1.5"),
        ("chr1\t-4\t20", "-4"),
        ("chr1\t7", "column 3"),
    ],
)
@pytest.mark.parametrize("place", [0, 1])
def test_bad_regions_name_their_line(job, tmp_path, row, words, place):
    rows = ["chr1\t100\t200"]
    rows.insert(place, row)
    (tmp_path / "r.bed").write_text("\n".join(rows))
    said = job(regions=tmp_path / "r.bed", ingest=1, fit=None)
    assert f"r.bed, line {place + 1}" in said and words in said


def test_atlases_are_joined_by_coordinate_and_name(job, cohort, tmp_path):
    header, *rows = lines(cohort / "atlas.tsv")
    rows[5][3:5] = 0, 0
    expected = job(atlas=write(tmp_path / "a.tsv", rows[:-20], header))["sample1"]
    rows[5][3:5] = "NA", "nan"
    order = [0, 1, 2, *random.Random(0).sample(range(3, 13), 10)]
    changed = [[row[column] for column in order] for row in [*rows[-21::-1], ["chr9", 5, 6, *[1] * 10]]]
    assert job(atlas=write(tmp_path / "a.tsv", changed, [header[column] for column in order]))[
        "sample1"
    ] == pytest.approx(expected)
    assert "1 of the atlas's" in job.said and "of the store's 450 regions" in job.said


def test_more_methylated_than_total(job, cohort, tmp_path):
    header, *rows = lines(cohort / "atlas.tsv")
    rows[7][3:5] = 99, 12
    said = job(atlas=write(tmp_path / "a.tsv", rows, header), fit=1)
    assert "a.tsv, line 9" in said and "99" in said


NAMES = [
    "case_01",
    "small_intestine",
    "Ovary+Endom-Ep",
    "001",
    "NA",
    "Müller 7",
    "a/b",
    "=1+1",
    "<b>",
    "..",
    'say "x"',
    "A",
    "a",
]


def test_names_stay_whole(job, cohort, tmp_path):
    header, *rows = lines(cohort / "atlas.tsv")
    header[3:] = [f"{name}_{role}" for name in NAMES[1:6] for role in ("METH", "COV")]
    sheet = write(
        tmp_path / "sheet.tsv",
        [(name, cohort / "reads/sample1.epiread.gz") for name in NAMES],
        ["sample", "path"],
    )
    found = job("--samples", sheet, atlas=write(tmp_path / "a.tsv", rows, header))
    assert sorted(found) == sorted(NAMES) and list(found["a/b"]) == NAMES[1:6]
    assert len(os.listdir(job.out / "store/fragments")) == len(NAMES)


def test_one_name_for_two_files_needs_a_sheet(job, rows, tmp_path):
    for lane in (0, 1):
        (tmp_path / str(lane)).mkdir()
        write(tmp_path / f"{lane}/sample1.epiread", rows[lane::2])
    assert "both give the sample name" in job(*tmp_path.glob("[01]/*"), ingest=1, fit=None)
    sheet = write(
        tmp_path / "sheet.tsv",
        [("sample1", f"{lane}/sample1.epiread") for lane in (0, 1)],
        ["sample", "path"],
    )
    assert job("--samples", sheet) == job()
    write(sheet, [("sample1", "0/sample1.epiread")] * 2, ["sample", "path"])
    assert "twice" in job("--samples", sheet, ingest=1, fit=None)


def test_untidy_regions(job, cohort, tmp_path):
    regions = lines(cohort / "regions.bed")
    inner = [[row[0], int(row[1]) + 5, int(row[2])] for row in regions]
    untidy = write(tmp_path / "r.bed", [*regions[::-1], *regions[:9], *inner, ["chr1", 0, 1]])
    assert job(regions=untidy)["sample1"] == pytest.approx(job()["sample1"], abs=1e-9)


def test_mates_are_one_fragment(job, tmp_path):
    reads = [
        ("p", 2, "14,18,22", "CTC"),
        ("alone", 2, "10", "T"),
        ("p", 1, "10,14,18", "C-C"),
        (".", 1, "10", "C"),
        (".", 2, "14", "C"),
    ]
    job(
        write(
            tmp_path / "a.epiread", [["chr1", name, mate, "+", *rest, "", ""] for name, mate, *rest in reads]
        ),
        regions="chr1:0-99",
        fit=None,
    )
    assert stored(job.out / "store") == {
        (0, (10, 14, 18, 22), "CCCC"): 1,
        (0, (10,), "T"): 1,
        (0, (10,), "C"): 1,
        (0, (14,), "C"): 1,
    }


def test_a_long_pat_row_widens_the_look_back(job, tmp_path, both_ways):
    rows = sorted(
        [
            *(["chr1", at, "C" * 12_000, 1] for at in (20_000, 28_900)),
            *(["chr1", index, "T", 1] for index in range(1, 40_000)),
        ],
        key=lambda row: row[1],
    )
    blocks = write(
        tmp_path / "blocks.bed",
        [["chr1", 900_001, 900_100, 29_000, 29_002]],
        ["chr", "start", "end", "startCpG", "endCpG"],
    )
    job(
        indexed(tmp_path / "a.pat", rows, seq_col=0, start_col=1, end_col=1, csi=True, min_shift=12),
        regions=blocks,
        fit=None,
    )
    assert stored(job.out / "store")[900_000, (29_000, 29_001), "CC"] == 2


def test_inverted_calls(job, rows, saved):
    reads = saved([[*row[:7], row[7].translate(INVERT), *row[8:]] for row in rows])
    assert "--taps" in job(reads, fit=1)
    assert job(reads, "--taps") == job()


def test_counts_given_to_a_read_level_model(job, cohort, tmp_path):
    rows = [
        [row[0], int(row[1]) + 1, "+", row[3], int(row[4]) - int(row[3]), "CG", "CGA"]
        for row in lines(cohort / "atlas.tsv")[1:]
    ]
    counts = write(tmp_path / "pure.CpG_report.txt", rows)
    assert "l1-projection, celfie, sum-celfie, nnls, lstsq" in job(counts, fit=1)
    reads = cohort / "reads/sample1.epiread.gz"
    assert list(job(counts, reads, fit=3)) == ["sample1"] and "nnls" in job.said
    assert job(counts, reads, model="nnls")["pure"]["type1"] == pytest.approx(1)


def test_identical_columns_are_flagged(job, cohort, tmp_path):
    header, *rows = lines(cohort / "atlas.tsv")
    whole = job()["sample1"]["type1"]
    assert "separable" not in table(job.out / "samples.tsv")[0]["flags"]
    found = job(
        atlas=write(tmp_path / "a.tsv", [row + row[3:5] for row in rows], [*header, "twin_METH", "twin_COV"])
    )["sample1"]
    assert "type1 and twin are not separable" in table(job.out / "samples.tsv")[0]["flags"]
    assert found["twin"] == pytest.approx(found["type1"], abs=1e-4) == pytest.approx(whole / 2, abs=1e-3)


def test_the_same_command_twice(job):
    job()
    first = tables_of(job.out)
    job()
    assert tables_of(job.out) == first


@pytest.mark.slow
def test_jobs_that_share_a_home_write_nothing_into_the_install(tmp_path):
    install = shutil.copytree(
        Path(streamfie.__file__).parent,
        tmp_path / "lib/streamfie",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    before = sorted(install.rglob("*"))
    environment = {"HOME": str(tmp_path), "PYTHONPATH": str(install.parent), "PYTHONDONTWRITEBYTECODE": "1"}
    jobs = [
        subprocess.Popen(
            [sys.executable, "-m", "streamfie", "demo", name, "--quiet"], cwd=tmp_path, env=environment
        )
        for name in "ab"
    ]
    assert [job.wait() for job in jobs] == [0, 0]
    assert sorted(install.rglob("*")) == before and any((tmp_path / ".cache/streamfie").rglob("*.nbi"))
    assert tables_of(tmp_path / "a/results") == tables_of(tmp_path / "b/results")


def test_variants_mask_the_cpgs_that_they_break(job, tmp_path):
    sites = list(range(100, 190, 10))
    reads = write(tmp_path / "a.epiread", [epiread("chr1", sites, "T" * 9)])
    variants = [
        (101, "C", "T", ".", "0/1:60"),
        (112, "G", "A", ".", "1/1:99"),
        (121, "C", "T", ".", "0/1:59"),
        (131, "C", "T", "COMMON", "0|1:15"),
        (141, "C", "T", "COMMON", "0/1:14"),
        (151, "C", "T", ".", "0/0:99"),
        (161, "C", "T", ".", "0/1:20"),
        (170, "AC", "A", ".", "0/1:99"),
        (183, "A", "T", ".", "0/1:99"),
    ]
    header = [
        "##fileformat=VCFv4.2\n#CHROM",
        "POS",
        "ID",
        "REF",
        "ALT",
        "QUAL",
        "FILTER",
        "INFO",
        "FORMAT",
        "b",
        "a",
    ]
    records = [
        ["1", at, ".", ref, alt, 50, "PASS", info, "GT:GQ", "0/0:99", call]
        for at, ref, alt, info, call in variants
    ]
    vcf = pysam.tabix_index(str(write(tmp_path / "v.vcf", records, header)), preset="vcf")
    bed = write(tmp_path / "common.bed", [["chr1", 160, 161]])

    def kept(*arguments):
        job(*arguments, regions="chr1:0-999", fit=None)
        return next(iter(stored(job.out / "store")))[1]

    assert kept(reads, "--snps", vcf) == (120, 140, 150, 160, 180)
    sheet = write(tmp_path / "sheet.tsv", [["a", reads.name, vcf]], ["sample", "path", "snps"])
    assert kept("--samples", sheet, "--common-snps", bed) == (120, 140, 150, 180)
    assert set(sites) - set(kept(reads, "--snps", bed)) == {160}


def test_an_atlas_as_regions_whatever_its_other_columns(job, cohort, tmp_path):
    header, *rows = lines(cohort / "atlas.tsv")
    expected = job(regions=cohort / "atlas.tsv")
    renamed = [name.replace("_METH", "_M").replace("_COV", "_N") for name in header]
    for names, cells in (
        ([*header, "gene"], [[*row, "TP53"] for row in rows]),
        (renamed, rows),
        (header[3:] + header[:3], [r[3:] + r[:3] for r in rows]),
    ):
        atlas = write(tmp_path / "a.tsv", cells, names)
        assert job(regions=atlas, atlas=atlas) == expected


def test_another_file_of_the_same_name_replaces_nothing(cohort, tmp_path, run):
    usual = ("--regions", cohort / "regions.bed", "--store", tmp_path / "store")
    run("ingest", cohort / "reads/sample1.epiread.gz", *usual)
    run("ingest", shutil.copy(cohort / "reads/sample1.epiread.gz", tmp_path), *usual)
    (tmp_path / "later").mkdir()
    other = shutil.copy(cohort / "reads/sample2.epiread.gz", tmp_path / "later/sample1.epiread.gz")
    assert "store remove" in run("ingest", other, *usual, status=1).err
    assert stored(tmp_path / "store") == stored(cohort / "store", "sample1")


def test_tables_that_hold_something_else(job, cohort, tmp_path):
    header, *rows = lines(cohort / "atlas.tsv")
    fractions = [
        [*row[:3], *(v for m, d in zip(row[3::2], row[4::2], strict=True) for v in (int(m) / int(d), d))]
        for row in rows
    ]
    assert "look like fractions" in job(atlas=write(tmp_path / "a.tsv", fractions, header), fit=1)
    two = write(
        tmp_path / "lambdas.txt",
        [[*row[:3] * 2, 0.1, 0.9] for row in lines(cohort / "regions.bed")],
        [*header[:3] * 2, "a", "b"],
    )
    assert "--thetas" in job(atlas=two, fit=1)
    counts = write(
        tmp_path / "c.bed", [[*row[:3], 1, 4] for row in rows], ["chr", "start", "end", "meth", "depth"]
    )
    assert "seems to hold counts" in job(counts, "--cpgs", cohort / "cpgs.bed", ingest=1, fit=None)


def test_sparse_calls_and_numbered_names_raise_no_false_alarm(job, cohort, rows, saved, tmp_path):
    gapped = [
        [*row[:7], row[7][0] + "." * (len(row[7]) - 2) + row[7][-1], *row[8:]]
        for row in rows[::25]
        if len(row[7]) > 4
    ]
    assert job(saved(gapped))
    bed5 = write(
        tmp_path / "r.bed",
        [[*row[:3], number + 1, 500] for number, row in enumerate(lines(cohort / "regions.bed"))],
    )
    assert streamfie.atlas.loading.read_regions(bed5).start.tolist() == [
        int(row[1]) for row in lines(cohort / "regions.bed")
    ]
