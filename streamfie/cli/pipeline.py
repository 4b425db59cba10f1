"""The commands of the main job."""

import shlex
from dataclasses import replace
from typing import Any

import click
from click.core import ParameterSource

import streamfie
from streamfie.cli import show
from streamfie.cli.flags import exit_status, path, with_options
from streamfie.io.progress import log
from streamfie.options import Compute, FitOptions, ReadOptions, ReportOptions


@click.command()
@click.argument("paths", nargs=-1, metavar="[FILE]...")
@path("--samples", "Sample sheet with the columns sample and path.", "SHEET", required=False)
@path("--regions", "BED file, marker table or atlas.", "FILE")
@path("--store", "Store to make or add to.")
@with_options(options=ReadOptions, compute=Compute)
def ingest(**given: Any) -> int:
    """Read the samples' marker regions into a store."""
    done = streamfie.ingest(**given)
    show.ingested(done)
    return exit_status(len(done.read) + len(done.unchanged), len(done.failed))


# Written out, since importing the models would make --help wait for numba. A test keeps it whole.
MODELS_HELP = """\b
Models, with * on those that need reads:
  fragment-states *   The default for reads and an atlas of counts
  uxm-states *        The default for reads and an atlas of U fractions
  epistate *          Epistate; the default for an atlas of epistates
  marker-rates        The default for counts
  celfie-ish *        CelFiE-ISH
  reatlas *           CelFiE-ISH, which also re-estimates the atlas
  celfie              CelFiE; the default for --joint and --unknowns
  sum-celfie          CelFiE on counts summed over each marker
  l1-projection       CelFiE with the atlas fixed
  uxm *               UXM
  nnls                Non-negative least squares
  lstsq               Plain least squares
"""


@click.command(epilog=MODELS_HELP)
@path("--store", "Store made by ingest.")
@path("--atlas", "streamfie's own atlas, or a published table.")
@path("--thetas", "Thetas, with an Epistate lambdas table as the atlas.", "FILE", required=False)
@path("--baseline", "Healthy controls to compare each sample with.", required=False)
@path("--out", "Folder for the results.", "DIR")
@with_options(options=FitOptions, compute=Compute)
def fit(**given: Any) -> int:
    """Estimate the proportions of every sample in a store."""
    results = streamfie.fit(**given)
    show.fitted(results, given["out"])
    log.info("Next: streamfie report %s", shlex.quote(given["out"]))
    return exit_status(len(results.fitted), len(results.failed))


@click.command()
@path("--store", "Store that holds the controls.")
@path("--atlas", "streamfie's own atlas, or a published table.")
@path("--thetas", "Thetas, with an Epistate lambdas table as the atlas.", "FILE", required=False)
@path("--controls", "Table whose sample column names the healthy samples.", "FILE")
@path("--out", "Baseline file to write.")
@with_options(options=FitOptions, compute=Compute)
def baseline(**given: Any) -> int:
    """Learn how healthy samples look and vary, for fit --baseline."""
    record = streamfie.build_baseline(**given).record
    log.info("Model %s: a baseline of %d controls is in %s", record.model, len(record.controls), given["out"])
    return exit_status(len(record.controls), len(record.failed))


@click.command()
@click.argument("config", metavar="CONFIG.toml")
@click.option("--dry-run", is_flag=True, help="Say what would be done, and why, and change nothing.")
@with_options(compute=Compute)
def run(config: str, dry_run: bool, compute: Compute) -> int:
    """Bring a cohort's store, results and report up to date. Options here override the config's."""
    from streamfie.api import nightly
    from streamfie.api.config import read_config

    settings = read_config(config)
    source = click.get_current_context().get_parameter_source
    given = {
        name: value for name, value in vars(compute).items() if source(name) == ParameterSource.COMMANDLINE
    }
    settings = replace(settings, compute=replace(settings.compute, **given))
    if dry_run:
        show.table(["sample", "ingest", "fit"], nightly.preview(settings))
        return 0
    results = nightly.run(settings)
    if results is None:
        return 0
    show.fitted(results, settings.out)
    return exit_status(len(results.fitted), len(results.failed))


@click.command()
@click.argument("results", metavar="RESULTS_DIR")
@with_options(options=ReportOptions)
def report(results: str, options: ReportOptions) -> None:
    """Write report.html, its figures and the group comparisons."""
    log.info("Wrote %s", streamfie.report(results, options))


COMMANDS = (ingest, fit, baseline, report, run)
