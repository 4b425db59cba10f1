"""streamfie beside its peers and floors, as whole processes in one run.

    python scripts/benchmark_peers.py WORK_DIR [CHECK ...] [--deconvolution PROGRAM]

Peers are installed by you, outside this project. A check whose peer is not given times streamfie alone.
"""

import argparse
import gzip
import time
from pathlib import Path

import numpy as np
from inputs import write_formats
from threadpoolctl import threadpool_limits
from timing import SHARED, fresh, in_parallel, serving, sheet_of, simulated, streamfie, timed

from streamfie import Compute, SimulationOptions
from streamfie.engine import cluster
from streamfie.io import tsv
from streamfie.models import MODELS

LOYFER = SHARED / "loyfer_odd"
COHORT = ("--samples", 4, "--cell-types", 31, "--markers", 7500, "--depth", 30.8, "--atlas-depth", 60)
GENOME = ("--samples", 4, "--cell-types", 31, "--markers", 800, "--spacing", 37000, "--genome-wide")
REFERENCES = (*COHORT, "--donors", 3, "--correlation", 0.7, "--donor-variation", 0.5)
FORMATS = SimulationOptions(cell_types=31, markers=400, spacing=37000, genome_wide=True)


def reads_of(folder):
    return sorted((folder / "reads").glob("*.gz"))


def run_deconvolution(program, work, model, updates, *atlas):
    return timed(
        program, "--model", model, *atlas, "-m", LOYFER / "mixture.epiread.gz", "--cpg_coordinates", LOYFER / "cpgs.bed.gz",
        "-i", LOYFER / "regions.bed", "-b", "--epiformat", "old_epiread_A", "--num_iterations", updates,
        "--stop_criterion", 1e-7, "--random_restarts", 1, "--outfile", work / "peer.txt",
    ).seconds  # fmt: skip


def ingest_loyfer(work, copies=1):
    sheet = sheet_of(work / "sheet.tsv", [LOYFER / "mixture.epiread.gz"], copies)
    inputs = ("--samples", sheet, "--regions", LOYFER / "regions.bed", "--store", fresh(work / "loyfer"))
    return streamfie("ingest", *inputs, "--workers", 1)


def fit(store, atlas, *options):
    return streamfie(
        "fit", "--store", store, "--atlas", atlas, "--out", fresh(store.parent / "out"), *options
    )


def real_sample(work, peers):
    """Ingest and fit of the real sample on one worker, alone and as 100 copies, against deconvolution_models."""

    def seconds(copies):
        reading = ingest_loyfer(work, copies)
        fitting = fit(work / "loyfer", LOYFER / "atlas.tsv", "--model", "celfie-ish", "--workers", 1)
        return (reading.seconds + fitting.seconds) / copies

    before = [(seconds(1), seconds(100)) for _ in range(2)]
    theirs = np.nan
    if peers.deconvolution:
        theirs = run_deconvolution(peers.deconvolution, work, "celfie-ish", 10000, "-a", LOYFER / "atlas.tsv")
    alone, in_cohort = np.median([*before, *((seconds(1), seconds(100)) for _ in range(2))], axis=0)
    print(f"deconvolution_models {theirs:.1f} s; streamfie {alone:.2f} s: {theirs / alone:.0f} times")
    print(f"in a cohort, {in_cohort * 1000:.1f} ms a sample: {theirs / in_cohort:.0f} times")


def ingest(work, _):
    """100 genome-wide 30x epireads, against tabix printing the same regions."""
    cohort = simulated(work / "genome", *GENOME)
    for count in (1, 100):  # the first compiles the kernels
        sheet = sheet_of(work / "sheet.tsv", reads_of(cohort), count)
        ours = streamfie(
            "ingest",
            "--samples",
            sheet,
            "--regions",
            cohort / "regions.bed",
            "--store",
            fresh(work / "store"),
        )
    theirs = in_parallel(["tabix", "-R", cohort / "regions.bed"], reads_of(cohort) * 25, work)
    print(f"streamfie {ours}; tabix {theirs.seconds:.2f} s: {theirs.seconds / ours.seconds:.2f} times")


def formats(work, _):
    """Genome-wide 30x epiBED, pat, BAM and CRAM, against tabix or samtools printing the same regions."""
    folder = write_formats(work / "formats", FORMATS)
    regions = folder / "regions.bed"
    fasta = ("--fasta", folder / "ref.fa")
    samtools = ["samtools", "view", "-M", "-L", regions, "-T", folder / "ref.fa"]
    for suffix, samples, options, peer in (
        ("epibed.gz", 100, ("--regions", regions), ["tabix", "-R", regions]),
        ("pat.gz", 100, ("--regions", folder / "blocks.bed"), ["tabix", "-R", folder / "indices.bed"]),
        ("bam", 100, ("--regions", regions, *fasta), samtools),
        ("cram", 4, ("--regions", regions, *fasta), samtools),
    ):
        file = folder / f"sample.{suffix}"
        for count in (1, samples):  # the first compiles this format's kernels
            sheet = sheet_of(work / "sheet.tsv", [file], count)
            ours = streamfie("ingest", "--samples", sheet, *options, "--store", fresh(work / "store"))
        theirs = in_parallel(peer, [file] * samples, work).seconds
        print(
            f"{samples} {suffix}: streamfie {ours}; {peer[0]} {theirs:.2f} s: {theirs / ours.seconds:.2f} times"
        )


def bytes_read(work, _):
    """What an ingest asks of a server, which is the same over S3 and HTTP, for a genome-wide 30x file."""
    folder = write_formats(work / "formats", FORMATS)
    epireads = simulated(work / "genome", *GENOME)
    for file, options in (
        (folder / "sample.bam", ("--regions", folder / "regions.bed", "--fasta", folder / "ref.fa")),
        (folder / "sample.epibed.gz", ("--regions", folder / "regions.bed")),
        (reads_of(epireads)[0], ("--regions", epireads / "regions.bed")),
    ):
        with serving(file.parent) as (address, sizes):
            streamfie("ingest", f"{address}/{file.name}", *options, "--store", fresh(work / "store"))
        print(
            f"{file.name}: {sum(sizes) / 1e6:.1f} of {file.stat().st_size / 1e6:.1f} MB, in {len(sizes)} requests"
        )


def counting(work, peers):
    """Ingest of 20 pat files, against wgbstools' homog counting their U, X and M fragments for UXM."""
    folder = write_formats(work / "formats", FORMATS)
    pats = [folder / "sample.pat.gz"] * 20
    blocks = work / "blocks.bed"
    lines = (folder / "blocks.bed").read_text().splitlines(keepends=True)
    blocks.write_text("".join(line for line in lines if "startCpG" not in line))
    sheet = sheet_of(work / "sheet.tsv", pats, len(pats))
    ours = streamfie(
        "ingest", "--samples", sheet, "--regions", folder / "blocks.bed", "--store", fresh(work / "store")
    )
    print(f"streamfie {ours}")
    if peers.homog:
        pipe = 'tabix -R "$0" "$3" | "$1" -b "$2" -l 4 -r 0,0.251,0.75,1'
        theirs = in_parallel(
            ["sh", "-c", pipe, folder / "indices.bed", peers.homog, blocks], pats, work
        ).seconds
        print(f"tabix into homog {theirs:.2f} s: {theirs / ours.seconds:.2f} times")


def plain_em_update():
    likelihoods = np.random.default_rng(0).random((600_000, 31))
    proportions = np.full(31, 1 / 31)
    seconds = []
    with threadpool_limits(1):
        for _ in range(20):
            began = time.perf_counter()
            proportions = proportions * (likelihoods.T @ (1 / (likelihoods @ proportions))) / len(likelihoods)
            seconds.append(time.perf_counter() - began)
    return np.median(seconds)


def stored_cohort(work, samples):
    cohort = simulated(work / "cohort", *COHORT)
    store = work / f"store{samples}"
    sheet = sheet_of(work / "sheet.tsv", reads_of(cohort), samples)
    streamfie("ingest", "--samples", sheet, "--regions", cohort / "regions.bed", "--store", store)
    return store, cohort / "atlas.tsv"


def cohort(work, _):
    """Converged fits of 120 and 12 samples of 600,000 fragments, against plain EM updates."""
    large = fit(*stored_cohort(work, 120), "--model", "celfie-ish")
    small = fit(*stored_cohort(work, 12), "--model", "celfie-ish")
    update = plain_em_update()
    print(
        f"120 samples {large}: {large.seconds / 120 / update:.1f} updates of {update * 1000:.1f} ms a sample"
    )
    print(f"12 samples {small}: the peak grows {large.peak_mib / small.peak_mib:.2f} times")


def models(work, _):
    """Each model on 48 samples of 30x against celfie-ish, with a built atlas; and the default with a table."""
    folder = simulated(work / "references", *REFERENCES)
    built = folder / "atlas.parquet"
    if not built.exists():
        streamfie(
            "atlas",
            "build",
            "--samples",
            folder / "references.tsv",
            "--regions",
            folder / "regions.bed",
            "--out",
            built,
        )
    sheet = sheet_of(work / "sheet.tsv", sorted(folder.glob("reads/sample*.gz")), 48)
    streamfie("ingest", "--samples", sheet, "--regions", built, "--store", fresh(work / "store"))
    for atlas, names in ((built, MODELS), (folder / "atlas.tsv", ["fragment-states"])):
        plain = min(fit(work / "store", atlas, "--model", "celfie-ish").seconds for _ in range(2))
        for name in names:
            cost = fit(work / "store", atlas, "--model", name)
            print(f"{atlas.name}, {name}: {cost}: {cost.seconds / plain:.2f} times")


def budgets(work, _):
    """The peak memory of a default fit over 100,000 markers, under --memory 1GB."""
    shape = (
        "--markers",
        100_000,
        "--depth",
        10,
        "--spacing",
        1000,
        "--correlation",
        0.7,
        "--atlas-depth",
        60,
    )
    cohort = simulated(work / "wide", "--samples", 2, "--cell-types", 31, *shape)
    for workers in (1, 2):
        within = ("--memory", "1GB", "--workers", workers)
        inputs = ("--regions", cohort / "regions.bed", "--store", fresh(work / "store"))
        reading = streamfie("ingest", *reads_of(cohort), *inputs, *within)
        print(
            f"{workers} workers: ingest {reading}; fit {fit(work / 'store', cohort / 'atlas.tsv', *within)}"
        )


def deep(work, _):
    """One sample of 20 million fragments with --memory 1GB."""
    options = (
        "--samples",
        1,
        "--cell-types",
        31,
        "--markers",
        7500,
        "--depth",
        1000,
        "--marker-cpgs",
        16,
        "--cpg-gap",
        20,
    )
    cohort = simulated(work / "deep", *options)
    store = fresh(work / "store")
    print(
        "ingest",
        streamfie(
            "ingest",
            *reads_of(cohort),
            "--regions",
            cohort / "regions.bed",
            "--store",
            store,
            "--memory",
            "1GB",
        ),
    )
    print("fit", fit(store, cohort / "atlas.tsv", "--model", "celfie-ish", "--memory", "1GB"))
    print((work / "out" / "samples.tsv").read_text())


def per_update(work, peers):
    """Epistate and ReAtlas per EM update."""
    ingest_loyfer(work)
    states = (LOYFER / "lambdas.txt", "--thetas", LOYFER / "thetas.txt")
    counts = (LOYFER / "atlas.tsv",)
    for model, atlas, flag in (("epistate", states, "--lambdas"), ("reatlas", counts, "-a")):
        updates = [
            ("--model", model, "--solver", "em", "--tolerance", 0, "--max-rounds", n) for n in (25, 525)
        ]
        fit(work / "loyfer", *atlas, *updates[0])
        few, many = (fit(work / "loyfer", *atlas, *options).seconds for options in updates)
        ours = (many - few) / 500
        print(f"{model}: {ours * 1000:.2f} ms an update; {few:.2f} s for a 25-update run")
        if peers.deconvolution:
            one, all_25 = (
                run_deconvolution(peers.deconvolution, work, model, n, flag, *atlas) for n in (1, 25)
            )
            theirs = (all_25 - one) / 24
            print(
                f"  deconvolution_models {theirs:.2f} s an update ({theirs / ours:.0f} times); {all_25:.1f} s a run"
            )


def plasma(work, peers):
    """The pregnancy cohort with one unknown, against CelFiE's script."""
    matrix = SHARED / "restricted/celfie/sample_data.txt.gz"
    store = fresh(work / "store")
    ours = streamfie("ingest", matrix, "--regions", matrix, "--store", store).seconds
    ours += fit(store, matrix, "--model", "celfie", "--unknowns", 1, "--atlas-prior", 0).seconds
    print(f"streamfie {ours:.2f} s")
    if peers.celfie:
        (work / "matrix.txt").write_bytes(gzip.decompress(matrix.read_bytes()))
        theirs = timed(*peers.celfie.split(), work / "matrix.txt", fresh(work / "celfie"), 15).seconds
        print(f"CelFiE {theirs:.1f} s: {theirs / ours:.0f} times")


def joint(work, _):
    """A joint celfie fit of 500 samples, 60,000 CpGs and 31 types with one unknown, in 2GB a worker."""
    options = (
        "--samples",
        500,
        "--cell-types",
        32,
        "--missing-share",
        0.1,
        "--markers",
        7500,
        "--depth",
        10,
        "--atlas-depth",
        60,
    )
    cohort = simulated(work / "joint", *options)
    streamfie(
        "ingest",
        "--samples",
        cohort / "samples.tsv",
        "--regions",
        cohort / "regions.bed",
        "--store",
        cohort / "store",
    )
    print(
        fit(
            cohort / "store",
            cohort / "atlas.tsv",
            "--model",
            "celfie",
            "--unknowns",
            1,
            "--workers",
            2,
            "--memory",
            "2GB",
        )
    )
    print(*(cohort / "out" / "samples.tsv").read_text().splitlines()[:2], sep="\n")


def atlas(work, _):
    """Building and validating an atlas of 31 types, 3 donors and 7,500 markers at 30x."""
    folder = simulated(work / "references", *REFERENCES)
    inputs = ("--samples", folder / "references.tsv", "--regions", folder / "regions.bed")
    floor = streamfie("ingest", *inputs, "--store", fresh(work / "store"))
    ours = streamfie("atlas", "build", *inputs, "--out", folder / "atlas.parquet", "--memory", "750MB")
    print(f"build {ours}; ingest {floor}: {ours.seconds / floor.seconds:.2f} times")
    tried = streamfie("atlas", "validate", *inputs, "--out", folder / "validation", "--memory", "750MB")
    print(f"validate in 750MB a worker {tried}: {tried.seconds / ours.seconds:.2f} times the build")


def count_matrix(path, cpgs):
    """Random counts for 31 types. Contigs repeat one block of rows, which is quick to write."""
    random = np.random.default_rng(0)
    rows = min(cpgs, 250_000)
    depth = random.poisson(30, (rows, 31))
    pairs = np.stack([random.binomial(depth, random.beta(4, 1, depth.shape)), depth], axis=2).reshape(
        rows, -1
    )
    sites = 100 * np.arange(rows)
    block = tsv.exact_rows([np.full(rows, "@"), sites, sites + 1, *pairs.T])
    with open(path, "wb") as file:
        for contig in range(cpgs // rows):
            file.write(block.replace(b"@", b"chr%d" % contig))
    return path


def tims(work, peers):
    """TIMs from 28 million CpGs and 31 types, against CelFiE's tim.py on 100,000."""
    matrix = count_matrix(work / "matrix.tsv", 28_000_000)
    ours = streamfie("atlas", "markers", "--matrix", matrix, "--method", "tim", "--out", work / "tims")
    print(f"streamfie {ours}: {28e6 / ours.seconds:,.0f} CpGs a second")
    count_matrix(matrix, 100_000)
    if peers.tim:
        theirs = 1e5 / timed(*peers.tim.split(), matrix, work / "tims.txt", 100, 31, 15, 2).seconds
        print(f"tim.py {theirs:,.0f} CpGs a second: {28e6 / ours.seconds / theirs:.0f} times")


def nightly(work, _):
    """Adding one good and one broken sample to 100 of 30x, against the first run."""
    cohort = simulated(work / "cohort", *COHORT)
    store = fresh(work / "store")
    sheet = sheet_of(work / "sheet.tsv", reads_of(cohort), 100)
    out = fresh(work / "out")

    def run(status):
        reading = streamfie(
            "ingest",
            "--samples",
            sheet,
            "--regions",
            cohort / "regions.bed",
            "--store",
            store,
            allow=(status,),
        )
        fitting = streamfie(
            "fit", "--store", store, "--atlas", cohort / "atlas.tsv", "--out", out, allow=(status,)
        )
        return reading.seconds + fitting.seconds, set((out / "proportions.tsv").read_text().splitlines())

    first, old = run(0)
    (work / "broken.gz").write_bytes(reads_of(cohort)[0].read_bytes()[:3_000_000])
    sheet.write_text(sheet.read_text() + f"good\t{reads_of(cohort)[0]}\nbroken\tbroken.gz\n")
    second, new = run(3)
    print(
        f"first {first:.1f} s, second {second:.1f} s: {second / first:.2f}; old rows unchanged: {old < new}"
    )


def scaling(work, _):
    """Ingest and fit on one worker and on two; then 250 and 1,000 samples of 5x."""

    def run(cohort, samples, *options, model=()):
        inputs = (
            "--samples",
            sheet_of(work / "sheet.tsv", reads_of(cohort), samples),
            "--regions",
            cohort / "regions.bed",
        )
        return streamfie("ingest", *inputs, "--store", fresh(work / "store"), *options), fit(
            work / "store", cohort / "atlas.tsv", *options, *model
        )

    cohort = simulated(work / "cohort", *COHORT)
    one, two, dask = (run(cohort, 40, "--workers", *options) for options in ((1,), (2,), (2, "--processes")))
    for step, name in enumerate(("ingest", "fit")):
        print(
            f"{name}: one {one[step]}; two {two[step]}: {one[step].seconds / two[step].seconds:.2f} times; "
            f"on Dask {dask[step]}"
        )
    print(
        f"a stored sample: {sum(path.stat().st_size for path in (work / 'store').rglob('*')) / 40e6:.2f} MB"
    )
    shallow = simulated(work / "shallow", *COHORT, "--depth", 5)
    for samples in (250, 1000):
        print(
            "{} samples: ingest {}; fit {}".format(
                samples, *run(shallow, samples, model=("--model", "celfie-ish"))
            )
        )
    with cluster.connect(Compute(processes=True)) as workers:
        began = time.perf_counter()
        list(workers.each(abs, range(2000)))
        print(f"a Dask task: {(time.perf_counter() - began) / 2:.2f} ms")


CHECKS = {
    check.__name__: check
    for check in (
        real_sample,
        ingest,
        formats,
        bytes_read,
        counting,
        models,
        budgets,
        cohort,
        deep,
        per_update,
        plasma,
        joint,
        atlas,
        tims,
        nightly,
        scaling,
    )
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=lambda path: Path(path).resolve())
    parser.add_argument("checks", nargs="*", help=", ".join(CHECKS))
    parser.add_argument("--deconvolution", help="deconvolution_models' program")
    parser.add_argument("--celfie", help="the command that runs CelFiE's celfie.py")
    parser.add_argument("--tim", help="the command that runs CelFiE's tim.py")
    parser.add_argument("--homog", help="wgbstools' homog program")
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    streamfie("demo", fresh(arguments.work / "demo"))  # compiles the kernels
    for name in arguments.checks or CHECKS:
        print(f"== {name}: {CHECKS[name].__doc__}", flush=True)
        CHECKS[name](arguments.work, arguments)
