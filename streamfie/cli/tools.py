"""Commands around the main job."""

import csv
import os
from typing import Any

import click

import streamfie
from streamfie.cli import show
from streamfie.cli.flags import path, with_options
from streamfie.io.progress import log
from streamfie.options import Compute, MixOptions, ReadOptions, SimulationOptions


@click.command()
@path("--out", "Folder for the cohort.", "DIR")
@with_options(options=SimulationOptions, compute=Compute)
def simulate(**given: Any) -> None:
    """Write a cohort of indexed epireads, with its atlas and truth."""
    streamfie.simulate(**given)
    sheets = "samples.tsv, references.tsv" if given["options"].donors else "samples.tsv"
    log.info("Wrote %s, reads/, regions.bed, cpgs.bed, atlas.tsv and truth.tsv to %s", sheets, given["out"])


@click.command()
@click.argument("folder", default="demo")
@with_options(compute=Compute)
def demo(folder: str, compute: Compute) -> None:
    """Simulate, ingest, fit and report a small cohort in FOLDER, and show estimate beside truth."""
    sheet, regions, atlas, truth, store, out = (
        os.path.join(folder, name)
        for name in ("samples.tsv", "regions.bed", "atlas.tsv", "truth.tsv", "store", "results")
    )
    # The calls of a real fragment are correlated.
    streamfie.simulate(folder, SimulationOptions(correlation=0.8), compute=compute)
    streamfie.ingest(samples=sheet, regions=regions, store=store, compute=compute)
    results = streamfie.fit(store=store, atlas=atlas, out=out, compute=compute)
    page = streamfie.report(out)
    first = results.fitted[0]
    with open(truth, encoding="utf-8") as file:
        shares = [
            float(row["proportion"])
            for row in csv.DictReader(file, delimiter="\t")
            if row["sample"] == first.sample
        ]
    rows = zip(results.run.cell_types, first.proportion, first.ci_low, first.ci_high, shares, strict=True)
    show.table(
        [first.sample, "estimate", "95% interval", "truth"],
        [
            (name, f"{share:.4f}", f"{low:.4f}-{high:.4f}", f"{true:.4f}")
            for name, share, low, high, true in rows
        ],
    )
    log.info("All %d samples are in %s", len(results.fitted), page)


@click.command()
@click.argument("results", metavar="RESULTS_DIR")
@path("--truth", "Table of cell_type and proportion, with a sample column or one column a sample.", "FILE")
@with_options()
def evaluate(results: str, truth: str) -> None:
    """Score results against known proportions."""
    from streamfie.io.tsv import to_tsv

    scores = streamfie.evaluate(results, truth)
    click.echo(to_tsv(["sample", "rmse", "worst_rmse", "correlation"], scores.samples).decode())
    header = ["cell_type", "mean_truth", "bias", "rmse", "coverage", "false_detections"]
    rows = ((*errors, *rates[1:]) for errors, rates in zip(scores.cell_types, scores.intervals, strict=True))
    click.echo(to_tsv(header, rows).decode(), nl=False)


@click.command()
@click.argument("results", metavar="RESULTS_DIR")
@click.argument("sample")
@with_options()
def origin(results: str, sample: str) -> None:
    """Print a fitted sample's reads, each with its posterior for every cell type."""
    for text in streamfie.origin(results, sample):
        click.echo(text.decode(), nl=False)


@click.command()
@click.argument("results", metavar="RESULTS_DIR")
@click.argument("sample")
@with_options()
def residuals(results: str, sample: str) -> None:
    """Print a fitted sample's markers, each with its observed and predicted methylation."""
    for text in streamfie.residuals(results, sample):
        click.echo(text.decode(), nl=False)


@click.command()
@path("--labelled", "Merged epireads with the cell type in column 11.", "FILE", required=False)
@path("--samples", "Or a sheet of pure samples: sample, path and cell_type.", "SHEET", required=False)
@path("--regions", "BED file, marker table or atlas.", "FILE")
@path("--proportions", "Mix in these shares, given as a truth table, and draw none.", "FILE", required=False)
@path("--out", "Folder for the cohort.", "DIR")
@with_options(options=MixOptions, reading=ReadOptions)
def mix(**given: Any) -> None:
    """Draw mixtures of known make-up from real fragments."""
    streamfie.mix(**given)
    log.info("Wrote samples.tsv, reads/ and truth.tsv to %s", given["out"])


COMMANDS = (simulate, demo, mix, evaluate, origin, residuals)
