"""Real files of every format, against each other and against their writers' own outputs."""

import gzip
import re
from collections import Counter

import numpy as np
import pysam
import pytest
from helpers import lines, proportions, stored, table, write

import streamfie
from streamfie.kernels import bam_record, modifications
from streamfie.models.uxm import class_counts
from streamfie.quality.qc import qc_flags
from streamfie.quality.qc.conversion import Conversion
from streamfie.store import Store

UNFILTERED = {"min_mapq": 0, "min_base_quality": 0, "trim": "0"}


@pytest.fixture
def read(tmp_path):
    """Ingest one file, over whole contigs or given regions."""
    stores = (tmp_path / f"store{number}" for number in range(99))

    def read(path, regions, **options):
        read.store = next(stores)
        done = streamfie.ingest(
            path, regions=regions, store=read.store, options=streamfie.ReadOptions(**options)
        )
        assert not done.failed, done.failed
        return stored(read.store)

    return read


def site_counts(found):
    counts = Counter()
    for (_, sites, pattern), count in found.items():
        for call in zip(sites, pattern, strict=True):
            counts[call] += count
    return counts


def counted(rows):
    """(site, methylated, unmethylated) rows, in the form of `site_counts`."""
    counts = Counter()
    for site, methylated, unmethylated in rows:
        counts += Counter({(site, "C"): int(methylated), (site, "T"): int(unmethylated)})
    return counts


@pytest.fixture
def same(shared):
    return shared / "same_reads"


WHOLE = "chrREF:0-900000"


@pytest.mark.parametrize(
    "name",
    [
        "old_A.epiread.gz",
        "old_A.snps.epiread.gz",
        "reads.bam",
        pytest.param("reads.cram", marks=pytest.mark.slow),
    ],
)
def test_biscuit_formats_give_the_same_fragments(same, read, both_ways, name):
    for regions in (same / "blocks.bed", WHOLE):
        expected = read(same / "v2.epibed.gz", regions)
        assert read(same / name, regions, fasta=same / "ref.fa") == expected
    assert site_counts(expected).total() == 9543


def test_lossy_biscuit_formats_nearly_agree(same, read):
    exact = read(same / "v2.epibed.gz", WHOLE)
    assert 0 < (exact - read(same / "old.epiread.gz", WHOLE, cpgs=same / "cpgs.bed.gz")).total() <= 12
    first_version = read(same / "v1.epibed.gz", WHOLE)
    assert (exact - first_version).total() <= 44
    listed = {int(row[1]) for row in lines(same / "cpgs.bed.gz")}
    assert {site for site, _ in site_counts(first_version)} <= listed
    for name in ("v1.nome.epibed.gz", "v2.nome.epibed.gz", "v1.snps.epibed.gz", "v2.snps.epibed.gz"):
        assert {site for site, _ in site_counts(read(same / name, WHOLE))} <= listed


def test_merged_rows_follow_the_cpg_list(same, read):
    sites = [int(row[1]) for row in lines(same / "cpgs.bed.gz")]
    rows = lines(same / "merged.old_epiread.gz")
    expected = Counter(
        call
        for row in rows
        for call in zip(sites[sites.index(int(row[6])) :], row[7], strict=False)
        if call[1] in "CT"
    )
    assert site_counts(read(same / "merged.old_epiread.gz", WHOLE, cpgs=same / "cpgs.bed.gz")) == expected


@pytest.mark.parametrize(
    ("option", "name"), [("cpgs", "wgbstools.CpG.bed.gz"), ("cpgs", "cpgs.bed.gz"), ("fasta", "ref.fa")]
)
def test_wgbstools_formats_agree(same, read, both_ways, option, name):
    reference = {option: same / name}
    pat = read(same / "reads.pat.gz", WHOLE, **reference)
    assert pat.total() == 3761 and (0, (1782, 1791, 1808, 1832, 1867), "CTCTC") in pat
    assert read(same / "reads.long.pat.gz", WHOLE, **reference) == pat
    for beta in ("reads.beta", "reads.lbeta"):
        assert site_counts(read(same / beta, WHOLE, **reference)) == site_counts(pat)


@pytest.mark.parametrize("least", [3, 4])
@pytest.mark.parametrize("dictionary", [None, "wgbstools.CpG.bed.gz"])
def test_uxm_counts_equal_wgbstools(same, read, both_ways, least, dictionary):
    read(same / "reads.pat.gz", same / "blocks.bed", cpgs=dictionary and same / dictionary)
    expected = np.array([row[5:] for row in lines(same / f"blocks.uxm.l{least}.bed")], float)
    rows = Store.open(read.store).entries()["reads"].stored.between(0, len(expected))
    assert (class_counts(rows, 0, len(expected), least) == expected).all()


def test_count_tables_merge_their_strands(same, read):
    merged = counted((int(row[1]), *row[4:]) for row in lines(same / "methyldackel.merged_CpG.bedGraph")[1:])
    assert site_counts(read(same / "methyldackel.merged_CpG.bedGraph", WHOLE)) == merged
    assert site_counts(read(same / "methyldackel_CpG.bedGraph", WHOLE, fasta=same / "ref.fa")) == merged
    rows = [
        (int(row[1]), round(float(row[3]) * int(row[4])), int(row[4]))
        for row in lines(same / "biscuit.mergecg.bed")
    ]
    merged = counted((site, methylated, depth - methylated) for site, methylated, depth in rows)
    assert site_counts(read(same / "biscuit.mergecg.bed", WHOLE)) == merged
    assert site_counts(read(same / "biscuit.vcf2bed.bed", WHOLE, cpgs=same / "cpgs.bed.gz")) == merged


def test_roadmap_samples_match_uxm(shared, tmp_path, run, both_ways):
    folder = shared / "restricted/uxm"
    atlas = folder / "Atlas.U25.l4.hg19.tsv"
    run("ingest", *folder.glob("*.pat.gz"), "--regions", atlas, "--store", tmp_path / "store")
    run("fit", "--store", tmp_path / "store", "--atlas", atlas, "--model", "uxm", "--out", tmp_path / "out")
    for sample in ("Liver_STL011", "Lung_STL001"):
        expected = {row["cell_type"]: float(row[sample]) for row in table(folder / "expected.tsv")}
        assert proportions(tmp_path / "out")[sample] == pytest.approx(expected, abs=1e-6)


def test_bismark(shared, read, tmp_path):
    folder = shared / "bismark"
    fasta, whole = folder / "Ecoli_K12.fa.gz", "Ecoli_K12:0-5000000"
    expected = counted(
        (int(row[1]) - 1 - (row[2] == "-"), *row[3:5]) for row in lines(folder / "tiny202.CpG_report.txt")
    )
    assert expected.total() == 1362
    assert site_counts(read(folder / "tiny202.CpG_report.txt", whole)) == expected
    assert site_counts(read(folder / "tiny202.bismark.cov.gz", whole, fasta=fasta)) == expected
    with (
        pysam.AlignmentFile(folder / "tiny_pe_bismark.bam") as file,
        pysam.AlignmentFile(tmp_path / "a.sam", "w", template=file) as out,
    ):
        for record in list(file)[:202]:
            out.write(record)
    assert site_counts(read(tmp_path / "a.sam", whole, **UNFILTERED)) == expected


def xm_calls(path):
    calls = {}
    for record in pysam.AlignmentFile(path):
        if not record.flag & 0x704 and record.flag & 3 != 1:
            for place, position in record.get_aligned_pairs(matches_only=True):
                if (letter := record.get_tag("XM")[place]) in "Zz":
                    key = record.query_name, record.reference_name, position - (record.get_tag("XG") == "GA")
                    is_behind = (
                        (position < record.next_reference_start) == record.is_reverse
                        and not record.has_tag("AS")
                        and not record.has_tag("MC")
                    )
                    is_behind |= (
                        record.has_tag("AS")
                        and not record.is_reverse
                        and record.reference_start < record.next_reference_start <= position
                    )
                    if not (record.is_paired and record.is_read2 and (key in calls or is_behind)):
                        calls[key] = "C" if letter == "Z" else "T"
    return Counter((key[2], call) for key, call in calls.items())


def contigs_of(path, tmp_path):
    with pysam.AlignmentFile(path) as file:
        used = {record.reference_name for record in file} - {None}
        return write(tmp_path / "contigs.bed", [(name, 0, file.get_reference_length(name)) for name in used])


@pytest.mark.parametrize(
    "name", ["aligners/capture.bam", "aligners/dragen-pe-unsort-xg-xm.bam", "bismark/nondir_pe_1030.bam"]
)
def test_xm_tags(shared, read, tmp_path, name):
    assert site_counts(read(shared / name, contigs_of(shared / name, tmp_path), **UNFILTERED)) == xm_calls(
        shared / name
    )


def test_dragen_without_xm_equals_its_own_report(shared, read, tmp_path):
    folder = shared / "aligners"
    regions = contigs_of(folder / "dragen-pe-unsort-xg.bam", tmp_path)
    ours = read(
        folder / "dragen-pe-unsort-xg.bam", regions, fasta=folder / "reference.fasta.gz", **UNFILTERED
    )
    theirs = site_counts(read(folder / "dragen-pe.CX_report.txt.gz", regions))
    # DRAGEN drops one call of a mate 2, where mate 1 overlaps it without a call.
    assert site_counts(ours) == theirs + Counter({(4503, "C"): 1})


@pytest.mark.parametrize(
    "name", ["bsmap-pe-unsort-zs", "bsmap-se-unsort-zs", "bwameth-pe-unsort-yd", "bwameth-se-unsort-yd"]
)
def test_strand_tags(shared, read, tmp_path, name):
    path, fasta = shared / f"aligners/{name}.bam", shared / "aligners/reference.fasta.gz"
    genome, calls = pysam.FastaFile(fasta), {}
    for record in pysam.AlignmentFile(path):
        if not record.flag & 0x704 and record.flag & 3 != 1:
            is_minus = (record.get_tag("ZS")[0] if "zs" in name else record.get_tag("YD")) in "-r"
            for place, position in record.get_aligned_pairs(matches_only=True):
                key = record.query_name, record.reference_name, position - is_minus
                call = ({"G": "C", "A": "T"} if is_minus else {"C": "C", "T": "T"}).get(
                    record.query_sequence[place]
                )
                if (
                    call
                    and key[2] >= 0
                    and genome.fetch(key[1], key[2], key[2] + 2).upper() == "CG"
                    and (record.is_read1 or key not in calls)
                ):
                    calls[key] = call
    found = site_counts(read(path, contigs_of(path, tmp_path), fasta=fasta, **UNFILTERED))
    expected = Counter((key[2], call) for key, call in calls.items())
    # With an MC tag, mate 2 is silent wherever mate 1 is aligned. A quarter of bwa-meth's tags contradict the bases.
    assert not found - expected and found.total() > (0.95 if "zs" in name else 0.6) * expected.total() > 50


@pytest.mark.parametrize("suffix", ["sorted.bam", "sorted.cram"])
def test_long_reads_match_modkit(shared, read, tmp_path, suffix):
    folder = shared / "restricted/modkit"
    fasta, chances = folder / "CGI_ladder_3.6kb_ref.fa", Counter()
    for row in table(folder / "bc_anchored_10_reads.sorted.methylprofile_ref.tsv"):
        chances[row["read_id"], int(row["ref_position"]) - (row["ref_strand"] == "-")] += float(
            row["mod_qual"]
        )
    bases = pysam.FastaFile(fasta).fetch("oligo_1512_adapters").upper()
    expected = Counter(
        (site, "C" if chance > 0.5 else "T")
        for (_, site), chance in chances.items()
        if site >= 0 and bases[site : site + 2] == "CG" and abs(chance - 0.5) >= 0.17
    )
    found = read(
        folder / f"bc_anchored_10_reads.{suffix}", "oligo_1512_adapters:0-150", fasta=fasta, min_mapq=0
    )
    assert site_counts(found) == expected and expected.total() > 30


@pytest.mark.parametrize("name", ["bc_anchored_10_reads_old_tags.bam", "implicit_mod_tags.bam"])
def test_other_modification_tags(shared, read, tmp_path, name):
    path = shared / "restricted/modkit" / name
    assert {call for _, call in site_counts(read(path, contigs_of(path, tmp_path), min_mapq=0))} == {"C", "T"}


@pytest.mark.parametrize("name", ["chebi", "double", "explicit", "multi", "orient"])
def test_the_specifications_mm_vectors(shared, tmp_path, name):

    with pysam.AlignmentFile(shared / f"hts_specs/MM-{name}.sam", check_sq=False) as file:
        records = [
            pysam.AlignedSegment.fromstring("\t".join(row), file.header)
            for row in lines(file.filename.decode())
            if row[0][0] != "@"
        ]
        flags = [int(row[1]) for row in lines(file.filename.decode()) if row[0][0] != "@"]
    for record, flag, text in zip(
        records, flags, (shared / f"hts_specs/MM-{name}.txt").read_text().split("\n\n"), strict=True
    ):
        with pysam.AlignmentFile(tmp_path / "a.bam", "wb", header={"HD": {}}) as out:
            out.write(record)
        data = gzip.decompress((tmp_path / "a.bam").read_bytes())
        data = np.frombuffer(bytearray(data[16 + int.from_bytes(data[4:8], "little") :]), np.uint8)
        tags, chances = np.zeros((len(bam_record.TAGS), 2), np.int64), np.empty(record.query_length, np.int16)
        _, sequence, _, tags_at = bam_record.parts(data)
        assert bam_record.find_tags(data, tags_at, tags) and modifications.decode(
            data, sequence, flag == 16, tags, chances
        )
        percent = (chances & ~modifications.KNOWN)[:: -1 if flag else 1] / 5.12
        expected = [sum(map(int, re.findall(r"(?:[mh]|\(76792\))(\d+)", row))) for row in text.splitlines()]
        assert percent == pytest.approx(expected, abs=2)


def test_bedmethyl(shared, read, tmp_path):
    folder, whole = shared / "restricted/modkit", "oligo_1512_adapters:0-150"
    combined = folder / "bc_anchored_10_reads_nofilt_cg_motif_strand_combine.bed"
    for path, regions in ((combined, whole), (shared / "bsseq/Hypo1.first50Bed.txt", "chr1:0-4000000")):
        rows = [" ".join(row).split() for row in lines(path)]
        expected = counted((int(row[1]), row[11], int(row[12]) * (row[3] == "m")) for row in rows)
        assert site_counts(read(path, regions)) == expected
    assert read(folder / "bc_anchored_10_reads_nofilt_cg_motif.bed", whole) == read(combined, whole)
    assert read(
        folder / "modbam.modpileup_nofilt.methyl.bed", whole, fasta=folder / "CGI_ladder_3.6kb_ref.fa"
    ) == read(combined, whole)
    path = shared / "bsseq/chr21.chr22.HG002.top1000.bed.gz"
    assert site_counts(read(path, "chr21:0-50000000,chr22:0-50000000")) == counted(
        (int(r[1]), *r[11:13]) for r in lines(path)
    )


@pytest.mark.parametrize("kind", ["bsseq", "nome"])
def test_human_epibed_versions_agree(shared, read, kind):
    v1, v2 = (
        site_counts(read(shared / f"biscuiteer/hct116.{kind}.{s}.gz", "chr1:999000-1002000"))
        for s in ("epiread", "epibed")
    )
    assert (v1 & v2).total() > 0.9 * v1.total() > 50


def test_epiread_tools_files(shared, read):
    folder = shared / "epiread_tools"
    regions = "chr1:205499000-205501000"
    listed = read(folder / "old_epiread_A.epiread.gz", regions)
    laid = read(folder / "old_epiread.epiread.gz", regions, cpgs=folder / "epiread_cpg_file.bed.gz")
    first_row = 205499000, (205499593, 205499659, 205499667, 205499888), "TCCC"
    assert listed[first_row] == laid[first_row] == 1 and laid.total() == sum(
        int(row[1]) < 205501000 and row[0] == "chr1" for row in lines(folder / "old_epiread.epiread.gz")
    )
    pat = read(folder / "pat.pat.gz", "chr1:1849460-1849500", cpgs=folder / "pat_cpg_file.bed.gz")
    assert pat[1849460, (1849472, 1849473), "CC"] == 5 and pat.total() == sum(
        int(row[3]) for row in lines(folder / "pat.pat.gz") if row[0] == "chr1"
    )


@pytest.mark.parametrize(
    "name", ["biscuiteer/MCF7.head5000.bed.gz", "restricted/wgbs_tools/Pancreas_STL002.small.bam"]
)
def test_files_that_need_a_reference_say_so(shared, tmp_path, run, name):
    regions = "chr1:0-249000000,chr3:0-190000000,chr11:0-135000000"
    assert (
        "--cpgs or --fasta"
        in run("ingest", shared / name, "--regions", regions, "--store", tmp_path, status=1).err
    )


def test_a_coverage_file_of_all_contexts(shared, read, tmp_path):
    folder = shared / "aligners"
    regions, report = (
        contigs_of(folder / "dragen-pe-unsort-xg.bam", tmp_path),
        folder / "dragen-pe.CX_report.txt.gz",
    )
    rows = [
        [name, at, at, 100 * int(m) / (int(m) + int(u)), m, u]
        for name, at, _, m, u, *_ in lines(report)
        if int(m) + int(u)
    ]
    assert read(write(tmp_path / "a.cov", rows), regions, fasta=folder / "reference.fasta.gz") == read(
        report, regions
    )


@pytest.mark.parametrize(
    ("name", "fasta", "failure", "length"),
    [("same_reads/reads.bam", "same_reads/ref.fa", 0.0037, 137), ("aligners/capture.bam", None, 0.0031, 208)],
)
def test_sound_real_libraries_get_no_qc_flag(shared, read, tmp_path, name, fasta, failure, length):
    read(shared / name, contigs_of(shared / name, tmp_path), fasta=fasta and shared / fasta)
    (entry,) = Store.open(read.store).entries().values()
    qc = entry.stored.receipt.qc
    assert Conversion.of(qc).failure == pytest.approx(failure, abs=1e-4) and qc.median_length == length
    assert qc_flags(qc, {"sex": "male"}) == []
