"""The real test sets, A to J, laid out as a user would have them: a store, an atlas and what is known to be true."""

import contextlib
import csv
import gzip
import io
from collections import Counter
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import polars as pl
from timing import SHARED

import streamfie
from streamfie import cli

MOUSE = SHARED / "restricted/markov"
MOUSE_MARKERS = MOUSE / "cardio_testmarkers.bed"
LOYFER = SHARED / "loyfer_odd"
METDECODE = SHARED / "metdecode"
PREGNANCY = SHARED / "restricted/celfie/sample_data.txt.gz"
UXM = SHARED / "restricted/uxm"

SOME_FAILED = 3
HEART_SPIKES = (0, 0.003, 0.01, 0.03, 0.1)
SPIKED_TISSUES = ("hepatocyte", "lung", "brain", "heart")
TUMOUR_TYPES = {
    "BRCA": "Breast",
    "CEAD": "Cervical",
    "CESC": "Cervical",
    "COAD": "Colorectal",
    "READ": "Colorectal",
    "OV": "Ovarian",
}


@dataclass(frozen=True)
class Trial:
    """One fit. `truth` has, for each sample, the shares that are known."""

    store: Path
    atlas: Path
    truth: dict[str, dict[str, float]] = field(default_factory=dict)


def command(*arguments):
    """Run the command line in this process. Some samples may fail."""
    with contextlib.redirect_stderr(io.StringIO()) as messages, contextlib.redirect_stdout(io.StringIO()):
        status = cli.run([*map(str, arguments), "--quiet"])
    if status not in (0, SOME_FAILED):
        raise RuntimeError(messages.getvalue())


def read_rows(path):
    with (gzip.open if path.suffix == ".gz" else open)(path, "rt") as file:
        return [line.rstrip("\n").split("\t") for line in file]


def write_rows(path, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join("\t".join(map(str, row)) + "\n" for row in rows))
    return path


def read_sheet(path):
    with open(path) as file:
        return list(csv.DictReader(file, delimiter="\t"))


def ingested(folder, paths, regions):
    command("ingest", *paths, "--regions", regions, "--store", folder / "store")
    return folder / "store"


def pat_fragments(path):
    """A (contig, first CpG, pattern) for each fragment."""
    return [(row[0], int(row[1]), row[2]) for row in read_rows(path) for _ in range(int(row[3]))]


def write_pat(path, fragments):
    counted = sorted(Counter(fragments).items(), key=lambda item: item[0][1:])
    return write_rows(path, ((*fragment, count) for fragment, count in counted))


def mouse_atlas(folder, references, store):
    rows = [(row["sample"], MOUSE / row["path"], row["cell_type"]) for row in references]
    sheet = write_rows(folder / "references.tsv", [("sample", "path", "cell_type"), *rows])
    atlas = folder / "atlas.parquet"
    command(
        "atlas", "build", "--samples", sheet, "--regions", MOUSE_MARKERS, "--out", atlas, "--store", store
    )
    return atlas


def heart_in_blood(folder, random):
    """A: the published mixtures, under an atlas built from the references."""
    mixtures = read_sheet(MOUSE / "mixtures.tsv")
    atlas = mouse_atlas(folder, read_sheet(MOUSE / "references.tsv"), folder / "references")
    store = ingested(folder, [MOUSE / row["path"] for row in mixtures], MOUSE_MARKERS)
    return [Trial(store, atlas, {row["sample"]: {"cardio": float(row["cardio_share"])} for row in mixtures})]


def heart_in_new_donors(folder, random):
    """B: heart reads added to each other donor in turn, under an atlas built without that donor."""
    references = read_sheet(MOUSE / "references.tsv")
    heart = pat_fragments(MOUSE / "pure/mcardio_mergesplt05_cardiotestmarkers.pat.gz")
    trials = []
    for donor in (row for row in references if row["cell_type"] != "cardio"):
        own = folder / donor["sample"]
        background = pat_fragments(MOUSE / donor["path"])
        paths = []
        truth = {}
        for share in HEART_SPIKES:
            wanted = min(round(len(background) * share / (1 - share)), len(heart))
            added = [heart[row] for row in random.choice(len(heart), wanted, replace=False)]
            name = f"{donor['sample']}_{share}"
            paths.append(write_pat(own / f"{name}.pat", background + added))
            truth[name] = {"cardio": wanted / (wanted + len(background))}
        atlas = mouse_atlas(own, [row for row in references if row is not donor], folder / "references")
        trials.append(Trial(ingested(own, paths, MOUSE_MARKERS), atlas, truth))
    return trials


def heart_from_cpg_counts(folder, random):
    """C: as A, but the atlas keeps only what a published table of per-CpG counts has."""
    (trial,) = heart_in_blood(folder, random)
    built = streamfie.read_atlas(trial.atlas)
    counts = streamfie.Atlas(built.cell_types, built.markers, built.counts, coordinates=built.coordinates)
    streamfie.write_atlas(counts, folder / "counts.parquet")
    return [replace(trial, atlas=folder / "counts.parquet")]


def sorted_human_cells(folder, random):
    """D: all the labelled fragments of some cell types, under the published U fractions."""
    rows = read_rows(LOYFER / "mixture.epiread.gz")
    cell_types = sorted({row[10] for row in rows})
    paths = []
    truth = {}
    for number, size in enumerate([4, 8, 16] * 12 + [len(cell_types)]):
        chosen = set(random.choice(cell_types, size, replace=False))
        kept = [row for row in rows if row[10] in chosen]
        counts = Counter(row[10] for row in kept)
        paths.append(write_rows(folder / f"mixture{number}.epiread", (row[:10] for row in kept)))
        truth[f"mixture{number}"] = {name: counts[name] / len(kept) for name in cell_types}
    return [Trial(ingested(folder, paths, LOYFER / "U_atlas.txt"), LOYFER / "U_atlas.txt", truth)]


def read_counts(path):
    """The first three columns, and each name's (methylated, depth)."""
    table = pl.read_csv(path, separator="\t", infer_schema_length=None)
    names = [name.removesuffix("_METH") for name in table.columns[3::2]]
    values = table[:, 3:].to_numpy()
    return table[:, :3], {name: values[:, 2 * place : 2 * place + 2] for place, name in enumerate(names)}


def write_counts(path, places, counts):
    columns = {
        f"{name}_{role}": values[:, column]
        for name, values in counts.items()
        for column, role in enumerate(("METH", "DEPTH"))
    }
    path.parent.mkdir(parents=True, exist_ok=True)
    places.hstack(pl.DataFrame(columns)).write_csv(path, separator="\t")
    return path


def new_blood_donors(folder, random):
    """E: mixtures of one donor of each blood type, under the pooled counts of the other donors."""
    return blood_folds(folder, random, pooled_atlas)


def new_blood_donors_built(folder, random):
    """E2: as E, but `atlas build` is given the other donors one by one."""
    return blood_folds(folder, random, built_atlas)


def pooled_atlas(folder, places, donors, samples):
    pooled = {}
    for name, counts in donors.items():
        pooled[name.split("-")[0]] = pooled.get(name.split("-")[0], 0) + counts
    atlas = write_counts(folder / "atlas.tsv", places, pooled)
    return ingested(folder, [write_counts(folder / "samples.tsv", places, samples)], atlas), atlas


def built_atlas(folder, places, donors, samples):
    """An atlas is built from CpGs, so each region stands as one."""
    sites = [(contig, start, start + 1) for contig, start, _ in sorted(places.rows())]
    order = places.with_row_index().sort(places.columns)["index"].to_numpy()
    regions = write_rows(folder / "regions.bed", sites)

    def bedgraph(name, counts):
        rows = zip(sites, counts[order].tolist(), strict=True)
        return write_rows(
            folder / f"{name}.bedGraph", ((*site, 100 * m // n, m, n - m) for site, (m, n) in rows if n)
        )

    rows = [(name, bedgraph(name, counts), name.split("-")[0]) for name, counts in donors.items()]
    sheet = write_rows(folder / "references.tsv", [("sample", "path", "cell_type"), *rows])
    command("atlas", "build", "--samples", sheet, "--regions", regions, "--out", folder / "atlas.parquet")
    return ingested(folder, [bedgraph(*item) for item in samples.items()], regions), folder / "atlas.parquet"


def blood_folds(folder, random, make_atlas, folds=8, mixtures=12, calls=60):
    places, donors = read_counts(METDECODE / "significant/atlas-with-rep.tsv.gz")
    by_type = {}
    for donor in donors:
        by_type.setdefault(donor.split("-")[0], []).append(donor)
    blood = [name for name in by_type if name not in TUMOUR_TYPES]
    trials = []
    for fold in range(folds):
        own = folder / f"fold{fold}"
        left_out = [random.choice(by_type[name]) for name in blood]
        others = {d: donors[d] for name in blood for d in by_type[name] if d not in left_out}
        rates = np.column_stack([(donors[d][:, 0] + 0.5) / (donors[d][:, 1] + 1) for d in left_out])
        counts = {}
        truth = {}
        for number in range(mixtures):
            shares = random.dirichlet(np.full(len(blood), 0.4))
            name = f"fold{fold}-{number}"
            counts[name] = np.column_stack(
                [random.binomial(calls, rates @ shares), np.full(len(rates), calls)]
            )
            truth[name] = dict(zip(blood, shares, strict=True))
        trials.append(Trial(*make_atlas(own, places, others, counts), truth))
    return trials


def cancer_plasma(folder, random):
    """F: plasma of healthy people and of people with cancer."""
    atlas = METDECODE / "balanced/atlas.tsv.gz"
    return [Trial(ingested(folder, [METDECODE / "balanced/cfdna.tsv.gz"], atlas), atlas)]


def pregnancy_plasma(folder, random):
    """G: plasma of women who are pregnant, and of women who are not."""
    return [Trial(ingested(folder, [PREGNANCY], PREGNANCY), PREGNANCY)]


def spiked_plasma(folder, random):
    """H: as G, with 3 to 5% of each sample's calls drawn again from a tissue's column of the atlas."""
    header, *rows = read_rows(PREGNANCY)
    places = pl.DataFrame([row[:3] for row in rows], schema=header[:3], orient="row")

    def pair(name):
        column = header.index(f"{name}_meth")
        return np.nan_to_num(np.array([row[column : column + 2] for row in rows], float))

    counts = {}
    truth = {}
    for sample in (name.removesuffix("_meth") for name in header if "preg" in name and "_meth" in name):
        methylated, depth = pair(sample).round().astype(int).T
        for tissue in SPIKED_TISSUES:
            share = random.uniform(0.03, 0.05)
            reference = pair(tissue)
            kept = random.binomial([methylated, depth - methylated], 1 - share)
            added = random.binomial(depth - kept.sum(axis=0), (reference[:, 0] + 0.5) / (reference[:, 1] + 1))
            counts[f"{sample}-{tissue}"] = np.column_stack([kept[0] + added, depth])
            truth[f"{sample}-{tissue}"] = {tissue: share}
    samples = write_counts(folder / "samples.tsv", places, counts)
    return [Trial(ingested(folder, [samples], PREGNANCY), PREGNANCY, truth)]


def tumour_tissue(folder, random):
    """I: tumours, named for their organ, and white cells."""
    atlas = METDECODE / "balanced/atlas.tsv.gz"
    return [Trial(ingested(folder, [METDECODE / "balanced/gdna-for-cbc-and-too.tsv.gz"], atlas), atlas)]


def demethylated_tissue(folder, random, repeats=4):
    """J: lung and liver as they are, and with 10 to 20% of the fragments at 30% of the loci wholly unmethylated."""
    paths = []
    for tissue in ("Lung_STL001", "Liver_STL011"):
        fragments = pat_fragments(UXM / f"{tissue}.pat.gz")
        paths.append(write_pat(folder / f"{tissue}.pat", fragments))
        starts = np.array([start for _, start, _ in fragments])
        # The files hold only the markers' surroundings, so a gap of 100 CpGs begins a new locus.
        loci = np.cumsum(abs(np.diff(starts, prepend=starts[0])) > 100)
        for share in np.linspace(0.1, 0.2, repeats):
            is_lost = (random.random(loci[-1] + 1) < 0.3)[loci] & (random.random(len(loci)) < share)
            changed = [
                (contig, start, pattern.replace("C", "T") if lost else pattern)
                for (contig, start, pattern), lost in zip(fragments, is_lost, strict=True)
            ]
            paths.append(write_pat(folder / f"{tissue}-{share:.2f}.pat", changed))
    atlas = UXM / "Atlas.U25.l4.hg19.tsv"
    return [Trial(ingested(folder, paths, atlas), atlas)]


SETS = {
    "A": heart_in_blood,
    "B": heart_in_new_donors,
    "C": heart_from_cpg_counts,
    "D": sorted_human_cells,
    "E": new_blood_donors,
    "E2": new_blood_donors_built,
    "F": cancer_plasma,
    "G": pregnancy_plasma,
    "H": spiked_plasma,
    "I": tumour_tissue,
    "J": demethylated_tissue,
}


def lay_out(letter, folder, seed=0):
    """The trials of one set, written under `folder`."""
    return SETS[letter](folder / letter, np.random.default_rng([seed, ord(letter[0])]))
