"""Time every command, input format and model at three sizes, ten times apart, and on unusual shapes.

    python scripts/benchmark_all.py WORK_DIR [formats] [models] [commands] [shapes] [--seed N]

Each cell is: command line seconds / Python API seconds / peak MiB. The command line is a whole process;
the API is timed in this one, after imports. Another seed gives fresh inputs.
"""

import argparse
import contextlib
import io
import os
import time
from pathlib import Path

from inputs import write_formats
from timing import STREAMFIE, fresh, in_parallel, sheet_of, simulated, streamfie, timed

import streamfie as api
from streamfie.api import upkeep
from streamfie.atlas.summary import overview
from streamfie.io import bgzf
from streamfie.models import MODELS
from streamfie.store import Store

SIZES = (1, 10, 100)
SAMPLES = 4


def show(*cells):
    print("|", " | ".join(map(str, cells)), "|", flush=True)


def both(arguments, call, output=None):
    """A command and its function, each starting without `output`."""
    if output:
        fresh(output)
    cost = streamfie(*arguments)
    if output:
        fresh(output)
    began = time.perf_counter()
    with contextlib.redirect_stderr(io.StringIO()):
        call()
    return f"{cost.seconds:.2f} / {time.perf_counter() - began:.2f} / {cost.peak_mib:.0f}"


def flags(**options):
    return [part for name, value in options.items() for part in (f"--{name.replace('_', '-')}", value)]


def ingest(work, sheet, regions, **reading):
    places = {"samples": sheet, "regions": regions, "store": work / "store"}
    return both(
        ["ingest", *flags(**places, **reading)],
        lambda: api.ingest(**places, options=api.ReadOptions(**reading)),
        work / "store",
    )


def fit(work, store, atlas, **options):
    places = {"store": store, "atlas": atlas, "out": work / "out"}
    return both(
        ["fit", *flags(**places, **options)],
        lambda: api.fit(**places, options=api.FitOptions(**options)),
        work / "out",
    )


def inflating(path):
    """One core, the whole file."""
    began = time.perf_counter()
    for _ in bgzf.stream(str(path)):
        pass
    return f"{time.perf_counter() - began:.2f}"


def formats(work, seed):
    """Four genome-wide 30x samples, of 0.15, 1.5 and 15 megabases."""
    folders = []
    for size in SIZES:
        options = {"samples": 1, "cell_types": 31, "markers": 4 * size, "spacing": 37000, "seed": seed}
        folder = write_formats(
            work / f"formats{size}-{seed}", api.SimulationOptions(**options, genome_wide=True)
        )
        folders.append((folder, simulated(folder / "epiread", *flags(**options), "--genome-wide")))
    show("format", *(f"{size}×" for size in SIZES), "peer at 100×", "inflating one file whole")
    for name in ("epiread.gz", "epibed.gz", "pat.gz", "bam", "cram", "cov.gz", "beta"):
        cells = []
        for folder, epireads in folders:
            file = (
                epireads / "reads/sample1.epiread.gz" if name == "epiread.gz" else folder / f"sample.{name}"
            )
            regions = folder / ("blocks.bed" if name in ("pat.gz", "beta") else "regions.bed")
            reading = {"fasta": folder / "ref.fa"} if name in ("bam", "cram", "cov.gz") else {}
            cells.append(ingest(work, sheet_of(work / "sheet.tsv", [file], SAMPLES), regions, **reading))
        peer = ["tabix", "-R", folder / "indices.bed" if name == "pat.gz" else regions]
        peer = ["samtools", "view", "-M", "-L", regions, "-T", folder / "ref.fa"] if "am" in name else peer
        theirs = (
            "" if name == "beta" else f"{peer[0]} {in_parallel(peer, [file] * SAMPLES, work).seconds:.2f}"
        )
        show(name, *cells, theirs, "" if name in ("beta", "cram") else inflating(file))


def cohorts(work, seed):
    """Four 30x samples and two donors of 31 types, over 75, 750 and 7,500 markers."""
    for size in SIZES:
        options = {
            "samples": SAMPLES,
            "donors": 2,
            "cell_types": 31,
            "markers": 75 * size,
            "correlation": 0.7,
            "seed": seed,
        }
        folder = simulated(work / f"cohort{size}-{seed}", *flags(**options))
        api.ingest(samples=folder / "samples.tsv", regions=folder / "regions.bed", store=folder / "store")
        if not (folder / "atlas.parquet").exists():
            api.build_atlas(
                samples=folder / "references.tsv",
                regions=folder / "regions.bed",
                out=folder / "atlas.parquet",
            )
        yield folder


def models(work, seed):
    folders = list(cohorts(work, seed))
    show("model", *(f"{size}×" for size in SIZES))
    for model in MODELS:
        show(
            model, *(fit(work, folder / "store", folder / "atlas.parquet", model=model) for folder in folders)
        )
    show(
        "celfie, joint",
        *(
            fit(work, folder / "store", folder / "atlas.parquet", model="celfie", unknowns=1, max_rounds=100)
            for folder in folders
        ),
    )


def commands_of(folder, work):
    """name: (arguments, the same through the API)"""
    made = work / "made"
    results = work / "results"
    atlas = folder / "atlas.parquet"
    regions = folder / "regions.bed"
    references = {"samples": folder / "references.tsv", "regions": regions}
    markers = len(regions.read_text().splitlines())
    api.fit(store=folder / "store", atlas=atlas, out=fresh(results))
    api.export_atlas(api.read_atlas(atlas), work / "tables")
    (work / "run.toml").write_text(
        f'samples = "{folder}/samples.tsv"\natlas = "{atlas}"\nstore = "made/store"\nout = "made/out"\n'
    )
    (work / "new.tsv").write_text(
        f"sample\tpath\tcell_type\nnew\t{folder}/reads/type01_donor1.epiread.gz\tnew\n"
    )
    controls = {"store": folder / "store", "atlas": atlas, "controls": folder / "samples.tsv"}
    api.build_baseline(**controls, out=work / "baseline")
    compared = {"store": folder / "store", "atlas": atlas, "baseline": work / "baseline", "out": made}
    genome = {"samples": references["samples"], "include": regions, "out": made}
    return {
        "simulate": (
            ["simulate", *flags(out=made, markers=markers)],
            lambda: api.simulate(made, api.SimulationOptions(markers=markers)),
        ),
        "run": (["run", work / "run.toml"], lambda: api.run(work / "run.toml")),
        "report": (["report", results], lambda: api.report(results)),
        "evaluate": (
            ["evaluate", results, "--truth", folder / "truth.tsv"],
            lambda: api.evaluate(results, folder / "truth.tsv"),
        ),
        "origin": (["origin", results, "sample1"], lambda: sum(map(len, api.origin(results, "sample1")))),
        "residuals": (
            ["residuals", results, "sample1"],
            lambda: sum(map(len, api.residuals(results, "sample1"))),
        ),
        "mix": (
            ["mix", *flags(**references, out=made, mixtures=1)],
            lambda: api.mix(**references, out=made, options=api.MixOptions(mixtures=1)),
        ),
        "atlas build": (
            ["atlas", "build", *flags(**references, out=made / "a")],
            lambda: api.build_atlas(**references, out=made / "a"),
        ),
        "atlas validate": (
            ["atlas", "validate", *flags(**references, out=made)],
            lambda: api.validate_atlas(**references, out=made),
        ),
        "atlas add": (
            ["atlas", "add", folder / "atlas.tsv", *flags(samples=work / "new.tsv", out=made / "a")],
            lambda: api.add_to_atlas(atlas=folder / "atlas.tsv", samples=work / "new.tsv", out=made / "a"),
        ),
        "baseline": (
            ["baseline", *flags(**controls, out=made / "b")],
            lambda: api.build_baseline(**controls, out=made / "b"),
        ),
        "fit --baseline": (["fit", *flags(**compared)], lambda: api.fit(**compared)),
        "atlas markers": (["atlas", "markers", *flags(**genome)], lambda: api.select_markers(**genome)),
        "atlas export": (
            ["atlas", "export", atlas, "--out", made],
            lambda: api.export_atlas(api.read_atlas(atlas), made),
        ),
        "atlas import": (
            ["atlas", "import", work / "tables", "--out", made / "a"],
            lambda: api.import_atlas([work / "tables"]),
        ),
        "atlas subset": (
            ["atlas", "subset", atlas, "--exclude", "type01", "--out", made / "a"],
            lambda: api.subset_atlas(api.read_atlas(atlas), (), ["type01"]),
        ),
        "atlas convert": (
            ["atlas", "convert", atlas, *flags(to="cpg_indices", cpgs=folder / "cpgs.bed", out=made / "a")],
            lambda: api.convert_atlas(api.read_atlas(atlas), "cpg_indices", str(folder / "cpgs.bed")),
        ),
        "atlas summary": (["atlas", "summary", atlas], lambda: overview(api.read_atlas(atlas))),
        "store verify": (
            ["store", "verify", folder / "store"],
            lambda: upkeep.verify(Store.open(folder / "store"), api.Compute()),
        ),
    }


def commands(work, seed):
    rows = {}
    for folder in cohorts(work, seed):
        for name, (arguments, call) in commands_of(folder, work).items():
            rows.setdefault(name, []).append(both(arguments, call, work / "made"))
    show("command", *(f"{size}×" for size in SIZES))
    for name, cells in rows.items():
        show(name, *cells)


SHAPES = {
    "2,000x panel of 300 markers": (4, {"markers": 300, "depth": 2000}),
    "0.3x plasma": (100, {"depth": 0.3, "mixture": "plasma"}),
    "20 kb reads": (4, {"fragment_length": 20_000, "markers": 2000, "spacing": 20_000}),
    "100,000 markers": (2, {"markers": 100_000, "depth": 10, "spacing": 1000}),
    "100 cell types": (4, {"cell_types": 100}),
    "2,000 tiny samples": (2000, {"markers": 100, "cell_types": 8, "depth": 3}),
}


def shapes(work, seed):
    """With the default 2GB a worker."""
    show("shape", "samples", "ingest", "tabix", "fit celfie-ish", "fit by default")
    for number, (name, (samples, shape)) in enumerate(SHAPES.items()):
        options = {
            "samples": 2,
            "cell_types": 31,
            "markers": 7500,
            "correlation": 0.7,
            "atlas_depth": 60,
            "seed": seed,
        } | shape
        folder = simulated(work / f"shape{number}-{seed}", *flags(**options))
        files = sorted(folder.glob("reads/*.gz"))
        store = fresh(work / "store")
        reading = streamfie(
            "ingest",
            "--samples",
            sheet_of(work / "sheet.tsv", files, samples),
            "--regions",
            folder / "regions.bed",
            "--store",
            store,
        )
        # tabix is slow enough on some of these that two files must stand for all.
        theirs = in_parallel(["tabix", "-R", folder / "regions.bed"], files, work).seconds * samples / 2
        fits = (
            streamfie(
                "fit", "--store", store, "--atlas", folder / "atlas.tsv", "--out", fresh(work / "out"), *model
            )
            for model in (("--model", "celfie-ish"), ())
        )
        show(name, samples, reading, f"{theirs:.1f} s", *fits)
    os.environ["XDG_CACHE_HOME"] = str(fresh(work / "cache"))
    show("demo, first run and second", *(streamfie("demo", fresh(work / "demo")) for _ in range(2)))
    show("--help", min(timed(*STREAMFIE, "--help").seconds for _ in range(5)))


if __name__ == "__main__":
    parts = {part.__name__: part for part in (formats, models, commands, shapes)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("work", type=lambda path: Path(path).resolve())
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--seed", type=int, default=1)
    arguments = parser.parse_args()
    arguments.work.mkdir(exist_ok=True)
    for name in arguments.parts or parts:
        print(f"\n{name}")
        parts[name](arguments.work, arguments.seed)
