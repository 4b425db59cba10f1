"""`streamfie run`: bring a cohort's store and results up to date, doing only what changed."""

import time
from dataclasses import dataclass, replace
from typing import Any

from streamfie import cluster, files
from streamfie.atlas.loading import read_regions
from streamfie.config import read_config
from streamfie.errors import InputError, StreamfieError, some
from streamfie.options import Config, ReadOptions
from streamfie.progress import log
from streamfie.readers import index, sheet
from streamfie.readers.sheet import Sample
from streamfie.regions import Regions
from streamfie.results import Results, earlier_results
from streamfie.store import Store
from streamfie.workflows import fit, history, ingest
from streamfie.workflows.report import compared_columns, report_contents

# Files that show by their own ending whether they are whole.
SELF_CHECKING = (b"\x1f\x8b", b"CR")


@dataclass(frozen=True)
class _Inputs:
    cohort: list[Sample]
    regions: Regions
    options: ReadOptions
    reference: fit.Reference
    previous: Results | None

    @staticmethod
    def of(config: Config) -> "_Inputs":
        paths = sheet.without_companions(files.matching(config.watch)) if config.watch else []
        if not paths and not config.samples:
            raise InputError(
                f"No file matches {config.watch}. Check the pattern, and that its storage is mounted."
            )
        regions = read_regions(config.regions or config.atlas)
        return _Inputs(
            sheet.gather(paths, config.samples),
            regions,
            ingest.checked(config.read, regions),
            fit.Reference.load(config.atlas, config.thetas, config.fit),
            earlier_results(config.out),
        )


def _arriving(jobs: list[ingest.Job], settle_seconds: float) -> tuple[set[str], set[str]]:
    """The samples with a file so new that it may be incomplete, and those of them where reading could not tell."""
    recent, unverifiable = set(), set()
    for job in (job for job in jobs if job.reason and job.inputs["files"]):
        for path in job.sample.paths:
            if time.time() - max(map(files.modified, (path, *index.find_indexes(path)))) < settle_seconds:
                recent.add(job.sample.name)
                with files.open_input(path) as file:
                    if file.read_at(2, 0) not in SELF_CHECKING:
                        unverifiable.add(job.sample.name)
    return recent, unverifiable


def preview(config: Config) -> list[tuple[str, str, str]]:
    """For each sample, whether and why it would be ingested and fitted. Nothing is written."""
    inputs, store = _Inputs.of(config), Store(config.store)
    entries = Store.open(store.path).entries() if files.exists(store.manifest_path) else {}
    if config.samples and not config.report.samples:
        compared_columns({sample.name: sample.metadata for sample in inputs.cohort}, config.report.group_by)
    jobs = ingest.plan(inputs.cohort, inputs.regions, inputs.options, entries)
    recent, unverifiable = _arriving(jobs, config.settle_seconds)
    stored = [entry.stored for job in jobs if (entry := entries.get(job.sample.name)) and entry.stored]
    fit.require_usable(inputs.reference.atlas, config.fit, stored)
    samples = {job.sample.name: files.digest(job.inputs) for job in jobs}
    reasons = history.reasons_to_fit(
        inputs.previous, fit.shared_inputs(inputs.reference, config.fit), samples, config.fit.is_joint
    )
    rows = []
    for job in jobs:
        name = job.sample.name
        if name in unverifiable or not job.inputs["files"]:
            rows.append(
                (
                    name,
                    "waits: it may still be arriving" if name in recent else "fails: a file is missing",
                    "no",
                )
            )
        else:
            reading = (
                f"yes: {job.reason}" + ", if it has fully arrived" * (name in recent) if job.reason else "no"
            )
            rows.append((name, reading, f"yes: {reasons[name]}" if name in reasons else "no"))
    before = inputs.previous.estimates if inputs.previous else []
    return rows + [
        (estimate.sample, "no", "leaves the results") for estimate in before if estimate.sample not in samples
    ]


def run(config: Config | files.PathLike, client: Any = None) -> Results | None:
    """Ingest, fit and report as a config says. Returns None if every sample is still arriving.

    Samples that the config no longer lists leave the results, and stay in the store.
    """
    began, config = time.monotonic(), config if isinstance(config, Config) else read_config(config)
    inputs, store = _Inputs.of(config), Store.open(config.store, create=True)
    recent, unverifiable = _arriving(
        ingest.plan(inputs.cohort, inputs.regions, inputs.options, store.entries()), config.settle_seconds
    )
    with cluster.connect(config.compute, client) as workers:
        ready = [sample for sample in inputs.cohort if sample.name not in unverifiable]
        done = ingest.update(store, ready, inputs.regions, inputs.options, workers, recent)
        ingest_seconds, waiting = time.monotonic() - began, sorted({*done.waiting, *unverifiable})
        if waiting:
            log.warning(
                "Left for the next run, since their files are new and may be incomplete: %s",
                some(waiting, 10),
            )
        listed = {sample.name for sample in inputs.cohort}
        if listed.isdisjoint(store.entries()):
            return None
        results = fit.fit_store(
            store, inputs.reference, config.fit, workers, inputs.previous, config.out, listed
        )
    timings = {
        "ingest": round(ingest_seconds, 3),
        **results.run.timings,
        "total": round(time.monotonic() - began, 3),
    }
    results = replace(
        results,
        run=replace(results.run, timings=timings, changes=replace(results.run.changes, waiting=waiting)),
    )
    try:
        page = report_contents(results, config.report)
    except StreamfieError:  # a misspelt column must not cost the night's estimates
        fit.publish_results(results, inputs.previous, config.out)
        raise
    fit.publish_results(results, inputs.previous, config.out, page)
    return results
