"""One set of molecules, as every supported writer has it, gives the same stored calls."""

import itertools
import struct
from collections import Counter
from dataclasses import replace

import pysam
import pytest
from helpers import indexed, stored, table, write
from molecules import by_strand, merged, reverse_complement

from streamfie.readers import name_of

PBAT = ["@PG", "ID:Bismark", 'CL:"bismark --pbat --genome g -1 a.fq -2 b.fq"']


@pytest.fixture(scope="module")
def molecules(genome):
    """With no CpG on an end base, where some formats can show it and others cannot."""
    drawn = genome.molecules(depth=6)
    return [own for own in drawn if own.calls and own.start <= min(own.calls) <= max(own.calls) < own.end - 1]


def strand(read, plus, minus):
    return minus if read.molecule.is_minus else plus


def old_flags(read):
    return 3 + 48 * read.molecule.is_minus + (128 if read.is_second else 64)


def as_bs_seeker(read, kind, **changes):
    xm = read.xm.translate(str.maketrans("ZzHh.", "XxZz-"))[:: strand(read, 1, -1)]
    return read.row(
        f"XO:Z:{strand(read, '+', '-')}{kind}", f"XM:Z:{xm}", "XG:Z:GC_ACGT_TA", mapq=255, **changes
    )


def as_abismal(read, is_reversed):
    bases = read.bases if is_reversed or not read.flag & 16 else reverse_complement(read.bases)
    return read.row(f"CV:A:{'TA'[read.is_second]}", bases=bases, mapq=255)


# How a read is written, and whether the genome must be given.
PAIRED = {
    "bismark": (lambda read: read.bismark(mapq=23), False),
    "bismark --old_flag": (
        lambda read: read.bismark(flag=old_flags(read), name=f"{read.molecule.name}/{1 + read.is_second}"),
        False,
    ),
    "dragen": (lambda read: [*read.bismark(), "AS:i:-3"], False),
    "biscuit": (lambda read: read.row(f"YD:A:{strand(read, 'f', 'r')}", "MC:Z:90M", "AS:i:90"), True),
    "bwa-meth": (lambda read: read.row(f"YD:Z:{strand(read, 'f', 'r')}", "XO:i:0", "XM:i:1", "XG:i:0"), True),
    "bsmap": (lambda read: read.row(f"ZS:Z:{strand(read, '+', '-')}{'+-'[read.is_second]}"), True),
    "hisat-3n": (lambda read: read.row(f"YZ:A:{strand(read, '+', '-')}"), True),
    "gembs": (lambda read: read.row(f"XB:A:{strand(read, 'C', 'G')}"), True),
    "bs-seeker2": (lambda read: as_bs_seeker(read, "FR", flag=old_flags(read)), True),
    "abismal 3.3": (lambda read: as_abismal(read, is_reversed=False), True),
    "abismal": (lambda read: as_abismal(read, is_reversed=True), True),
    "untagged": (lambda read: read.row(), True),
}


@pytest.mark.parametrize("aligner", PAIRED)
def test_pairs(genome, molecules, study, tmp_path, aligner):
    row_of, needs_genome = PAIRED[aligner]
    path = genome.sam(tmp_path / "a.sam", map(row_of, genome.pairs(molecules)))
    lists = [("--fasta", genome.folder / "genome.fa"), ("--cpgs", genome.folder / "cpgs.bed")]
    for given in lists if needs_genome else [*lists, ()]:
        assert stored(study(path, "--trim", 0, *given) / "store") == genome.expected(molecules)
    if needs_genome:
        study(path, status=1)
        assert "--cpgs or --fasta" in study.said and ("BS-Seeker2" in study.said) == (aligner == "bs-seeker2")


def test_single_reads(genome, molecules, study, tmp_path):
    reads = genome.single_reads(molecules)
    duplex = [
        row
        for own in molecules
        for row in (
            genome.modified(own, "dx:i:1", is_duplex=True),
            *(genome.modified(own, "dx:i:-1", name=f"{own.name}{parent}") for parent in "tc"),
        )
    ]
    files = {
        "bismark": [read.bismark() for read in reads],
        "seeker": [as_bs_seeker(read, "FW") for read in reads],
        "nanopore": [genome.modified(own) for own in molecules],
        "duplex": duplex,
    }
    paths = [genome.sam(tmp_path / f"{name}.sam", rows) for name, rows in files.items()]
    paths.append(genome.pat(tmp_path / "pat.pat", molecules))
    store = study(*paths, "--trim", 0, "--fasta", genome.folder / "genome.fa") / "store"
    for name in [*files, "pat"]:
        assert stored(store, name) == genome.expected(molecules), name


@pytest.mark.parametrize("has_genome", [False, True])
def test_inverted_chemistries(genome, molecules, study, tmp_path, has_genome):
    given = ("--trim", 0, *(("--fasta", genome.folder / "genome.fa") if has_genome else ()))
    reads = genome.pairs(molecules, is_taps=True)
    five_base = genome.sam(tmp_path / "a.sam", (read.bismark() for read in reads))
    for chemistry in ((), ("--taps",)):
        assert stored(study(five_base, *given, *chemistry) / "store") == genome.expected(molecules)
    # A bisulfite aligner's XM follows the bases, and so is inverted too.
    taps = genome.sam(tmp_path / "b.sam", (replace(read, xm=read.xm.swapcase()).bismark() for read in reads))
    study(taps, *given, status=1)
    assert "Give --taps" in study.said
    assert stored(study(taps, *given, "--taps") / "store") == genome.expected(molecules)


def epibed_row(own):
    """As `biscuit epiread -M` writes it."""
    letters = ["x"] * (own.end - own.start)
    for site, call in own.calls.items():
        letters[site + own.is_minus - own.start] = "UM"[call]
    runs = "".join(f"{letter}{len(list(run))}" for letter, run in itertools.groupby(letters))
    return [own.contig, own.start, own.end, own.name, 1, "+", runs, ".", f"x{own.end - own.start}"]


def test_epibed_of_short_modified_reads(genome, molecules, study, tmp_path):
    path = write(tmp_path / "a.epibed", map(epibed_row, molecules))
    study(path, status=1)
    assert "--cpgs or --fasta" in study.said
    assert stored(study(path, "--cpgs", genome.folder / "cpgs.bed") / "store") == genome.expected(molecules)


def percent(m, u):
    return round(100 * m / (m + u), 2)


def bed9(contig, at, code, score, is_minus):
    return [contig, at, at + 1, code, score, "+-"[is_minus], at, at + 1, "0,0,0"]


def modbam2bed(c, at, s, m, u):
    return [*bed9(c, at, "5mC", 1000 * (m + u) // (m + u + 2), s), m + u + 2, percent(m, u), u, m, 2, 0, 0]


# Each takes the contig, the cytosine's own 0-based position, whether it is on the minus strand, and its counts.
STRANDED = {
    "bismark_report": lambda c, at, s, m, u: [c, at + 1, "+-"[s], m, u, "CG", "CGA"],
    "bismark_cov": lambda c, at, s, m, u: [c, at + 1, at + 1, percent(m, u), m, u],
    "bedgraph": lambda c, at, s, m, u: [c, at, at + 1, int(percent(m, u)), m, u],
    "biscuit_bed": lambda c, at, s, m, u: [c, at, at + 1, round(m / (m + u), 3), m + u],
    "allc": lambda c, at, s, m, u: [c, at + 1, "+-"[s], "CGT", m, m + u, 1],
    "allc nome": lambda c, at, s, m, u: [c, at + 1, "+-"[s], "ACGT", m, m + u, 1],
    "dnmtools": lambda c, at, s, m, u: [c, at, "+-"[s], "CpG", f"{m / (m + u):g}", m + u],
    "methylkit": lambda c, at, s, m, u: [
        f"{c}.{at + 1}",
        c,
        at + 1,
        "FR"[s],
        m + u,
        percent(m, u),
        percent(u, m),
    ],
    "methylkit_table": lambda c, at, s, m, u: [c, at + 1, at + 1, "+-"[s], m + u, m, u],
    "cgmap": lambda c, at, s, m, u: [c, "CG"[s], at + 1, "CG", "CG", round(m / (m + u), 2), m, m + u],
    "atcgmap": lambda c, at, s, m, u: (
        [c, "CG"[s], at + 1, "CG", "CG"]
        + ([0, 0, 0, 4, 0, u, 0, 0, m, 0] if s else [0, u, m, 0, 0, 0, 0, 4, 0, 0])
        + ["na"]
    ),
    "gembs": lambda c, at, s, m, u: [c, at, at + 1, "CG"[s], "CG"[s], "GQ=40;MQ=60", 0.5, m, u, m + u, m + u],
    "bedmethyl modkit": lambda c, at, s, m, u: (
        [
            *bed9(c, at, "m", m + u, s),
            m + u,
            percent(m - m // 2, u + m // 2),
            m - m // 2,
            u,
            m // 2,
            0,
            0,
            0,
            0,
        ]
    ),
    "bedmethyl modbam2bed": modbam2bed,
    "bedmethyl modbam2bed 14": lambda *row: modbam2bed(*row)[:14],
    "bedmethyl modbam2bed 11": lambda *row: modbam2bed(*row)[:11],
    "bedmethyl encode": lambda c, at, s, m, u: [*bed9(c, at, ".", m + u, s), m + u, round(percent(m, u))],
    "bedmethyl gembs": lambda c, at, s, m, u: (
        [*bed9(c, at, '"a lung"', m + u, s), m + u, int(percent(m, u)), "CG", "CG", 35]
    ),
}
MERGED = {
    "bismark_cov": lambda c, at, _, m, u: [c, at + 1, at + 2, percent(m, u), m, u],
    "bedgraph": lambda c, at, _, m, u: [c, at, at + 2, percent(m, u), m, u],
    "pb_cpg model": lambda c, at, _, m, u: [c, at, at + 1, 55.5, "Total", m + u, m, u, percent(m, u)],
    "pb_cpg count": lambda c, at, _, m, u: [c, at, at + 1, percent(m, u), "hap1", m + u, m, u, 0.9, 0.1],
    "gembs": lambda c, at, _, m, u: [c, at, at + 2, "CG", "CG", "GQ=40;MQ=60", 0.5, m, u, m + u, m + u],
    "dnmtools": STRANDED["dnmtools"],
}
HEADERS = {
    "methylkit": ["chrBase", "chr", "base", "strand", "coverage", "freqC", "freqT"],
    "gembs": [
        "Contig",
        "Pos0",
        "Pos1",
        "Ref",
        *(f"a:{name}" for name in "Call Flags Meth non_conv conv s total".split()),
    ],
    "bedmethyl gembs": ['track name = "a" description="a lung" visibility=2 itemRgb="On"'],
    "pb_cpg model": [
        "#chrom",
        "begin",
        "end",
        "mod_score",
        "type",
        "cov",
        "est_mod_count",
        "est_unmod_count",
        "score",
    ],
}


def single_calls(found):
    counts = Counter()
    for (region, sites, pattern), count in found.items():
        for site, call in zip(sites, pattern, strict=True):
            counts[region, (site,), call] += count
    return counts


@pytest.mark.parametrize(
    ("name", "is_merged"), [*((name, False) for name in STRANDED), *((name, True) for name in MERGED)]
)
def test_counts(genome, molecules, study, run, tmp_path, name, is_merged):
    row_of = (MERGED if is_merged else STRANDED)[name]
    rows = [
        row_of(c, site + s, s, m, u) for c, site, s, m, u in (merged if is_merged else by_strand)(molecules)
    ]
    path = write(tmp_path / ("a.merged_CpG_evidence.cov" if is_merged else "a.txt"), rows, HEADERS.get(name))
    must_guess_strand = not is_merged and name in ("bismark_cov", "bedgraph", "biscuit_bed")
    store = study(path, *(("--cpgs", genome.folder / "cpgs.bed") if must_guess_strand else ())) / "store"
    assert stored(store) == single_calls(genome.expected(molecules))
    assert f"\t{name.split()[0]}\t" in run("store", "list", store).out


def test_a_bad_first_position_is_no_title(genome, molecules, run, tmp_path):
    rows = [STRANDED["allc"](c, site + s, s, m, u) for c, site, s, m, u in by_strand(molecules)]
    rows[0][1] = "abc"
    path = write(tmp_path / "a.txt", rows)
    outcome = run(
        "ingest", path, "--regions", genome.folder / "uxm.l4.tsv", "--store", tmp_path / "s", status=1
    )
    assert "line 1" in outcome.err and "abc" in outcome.err


def test_methylkit_with_a_column_of_notes(genome, molecules, study, tmp_path):
    rows = [[*STRANDED["methylkit"](c, site + s, s, m, u), "x"] for c, site, s, m, u in by_strand(molecules)]
    store = study(write(tmp_path / "a.txt", rows, [*HEADERS["methylkit"], "notes"])) / "store"
    assert stored(store) == single_calls(genome.expected(molecules))


def test_an_ordinary_word_is_a_suffix_only_of_its_own_format(tmp_path):
    assert name_of(str(write(tmp_path / "a.meth", [STRANDED["dnmtools"]("chr1", 5, 0, 1, 1)]))) == "a"
    assert (
        name_of(str(write(tmp_path / "a.meth.bed", [STRANDED["bedgraph"]("chr1", 5, 0, 1, 1)]))) == "a.meth"
    )


def test_beta_and_indexed_cgmap(genome, molecules, study, tmp_path, both_ways):
    counts = {genome.index[contig, site]: (m, m + u) for contig, site, _, m, u in merged(molecules)}
    (tmp_path / "a.beta").write_bytes(
        b"".join(struct.pack("BB", *counts.get(n, (0, 0))) for n in genome.index.values())
    )
    rows = [STRANDED["cgmap"](c, site + s, s, m, u) for c, site, s, m, u in by_strand(molecules)]
    cgmap = indexed(tmp_path / "b.CGmap", rows, seq_col=0, start_col=2, end_col=2)
    store = study(tmp_path / "a.beta", cgmap, "--cpgs", genome.folder / "cpgs.bed") / "store"
    assert stored(store, "a") == stored(store, "b") == single_calls(genome.expected(molecules))


@pytest.mark.parametrize(
    ("row_of", "words"),
    [
        (lambda c, at, s, m, u: [*bed9(c, at, "h", 9, s), m + u, 0, 0, u, m, 0, 0, 0, 0], "no 5mC rows"),
        (
            lambda c, at, s, m, u: [c, at, at + 499, *[3.0] * 10, c, at, at + 499, *[9.0] * 10],
            "does not read",
        ),
        (lambda c, at, s, m, u: [c, at, "+", "CG", 0.5, 4, 2, 4, 2, 2, 0.1, 0.9], "does not read"),
        (lambda c, at, s, m, u: [*bed9(c, at, "m", 9, s), m + u, 37, m, u, 0, 0, 0, 0, 0], "are not 37%"),
        (lambda *row: STRANDED["gembs"](*row) + STRANDED["gembs"](*row)[4:], "several samples"),
        (lambda c, at, s, m, u: [c, at + 1, "+", "CGT", m + u + 1, m, 1], "exceed the depth"),
    ],
)
def test_other_tables_are_refused_for_what_they_are(molecules, study, tmp_path, row_of, words):
    study(write(tmp_path / "a.txt", [row_of(*row) for row in merged(molecules)]), status=1)
    assert words in study.said


def biased(genome, molecules, is_bad):
    """All methylated, except where is_bad(molecule, position)."""
    return [
        replace(own, calls={site: not is_bad(own, site + own.is_minus) for site in own.calls})
        for own in molecules
    ]


def calls_in(folder):
    return set("".join(pattern for _, _, pattern in stored(folder / "store")))


def test_trim_finds_read_1_of_a_pbat_library(genome, molecules, study, tmp_path):
    """It is a copy of the converted strand, so it begins at that strand's 3' end."""
    damaged = biased(
        genome, molecules, lambda own, at: at < own.start + 12 if own.is_minus else at >= own.end - 12
    )
    pairs = genome.sam(tmp_path / "a.sam", (read.bismark() for read in genome.pairs(damaged)), PBAT)
    rows = [read.bismark() for read in genome.single_reads(damaged)]
    singles = genome.sam(tmp_path / "b.sam", ([*row[:-2], "XR:Z:GA", row[-1]] for row in rows), PBAT)
    for path in (pairs, singles):
        assert calls_in(study(path, "--trim", "12,0,0,0")) == {"C"}
        assert calls_in(study(path, "--trim", "0,12,12,12")) == {"C", "T"}
    either = ["@PG", "ID:Bismark", "CL:bismark --non_directional"]
    unknown = genome.sam(tmp_path / "c.sam", (read.bismark() for read in genome.pairs(damaged)), either)
    assert calls_in(study(unknown, "--trim", "12,0,0,0")) == {"C"} and "both get the longer" in study.said


def test_tags_that_contradict_the_bases(genome, molecules, study, tmp_path):
    reads = genome.single_reads(molecules)
    fasta = ("--fasta", genome.folder / "genome.fa")
    rows = [read.row(f"YD:A:{'fr'[read.molecule.is_minus != (n % 10 == 0)]}") for n, read in enumerate(reads)]
    folder = study(genome.sam(tmp_path / "a.sam", rows), "--trim", 0, *fasta, atlas="uxm.l4.tsv")
    assert stored(folder / "store") == genome.expected([own for n, own in enumerate(molecules) if n % 10])
    (qc,) = table(folder / "qc.tsv")
    assert (
        float(qc["dropped_wrong_strand_tag"]) == pytest.approx(0.1, abs=0.002)
        and qc["conversion_failure"] == "0"
    )

    rows = [replace(read, xm=read.xm.swapcase() if read.flag else read.xm).bismark() for read in reads]
    study(genome.sam(tmp_path / "b.sam", rows), status=1)
    assert "not as Bismark writes them" in study.said
    rows = [read.row(bases=reverse_complement(read.bases) if read.flag else None) for read in reads]
    study(genome.sam(tmp_path / "c.sam", rows), *fasta, status=1)
    assert "its reverse reads show a CpG at only" in study.said


def test_a_bad_mm_tag_costs_only_its_read(genome, molecules, study, run, tmp_path):
    rows = [genome.modified(own) for own in molecules]
    rows[5][11] = "MM:Z:C+m?,900;"
    store = study(genome.sam(tmp_path / "a.sam", rows)) / "store"
    assert stored(store) == genome.expected(molecules[:5] + molecules[6:])
    assert "1 no usable MM tag" in run("store", "list", store).out


def test_a_read_with_no_qualities_may_have_anything_after_the_first(genome, molecules, study, tmp_path):
    """So BS-Seeker2 writes them, through an old pysam."""
    sam = genome.sam(tmp_path / "a.sam", (read.bismark() for read in genome.single_reads(molecules)))
    with (
        pysam.AlignmentFile(sam) as source,
        pysam.AlignmentFile(tmp_path / "a.bam", "wb", template=source) as out,
    ):
        for read in source:
            read.query_qualities = [255] + [0] * (read.query_length - 1)
            out.write(read)
    assert stored(study(tmp_path / "a.bam", "--trim", 0) / "store") == genome.expected(molecules)
