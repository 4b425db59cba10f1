"""`streamfie run`: bring a cohort's store and results up to date, doing only what changed."""

import time
from dataclasses import dataclass, replace
from typing import Any

from streamfie.api import fit
from streamfie.api.config import read_config
from streamfie.atlas.loading import read_regions
from streamfie.engine import cluster
from streamfie.engine.batches import require_usable
from streamfie.engine.planning import Job, Plan
from streamfie.engine.reading import Ingested, carry_out, checked
from streamfie.errors import InputError, some
from streamfie.io import files
from streamfie.io.progress import log
from streamfie.options import Config
from streamfie.readers import index
from streamfie.readers.cohort import gather, without_companions
from streamfie.readers.sheet import Sheet
from streamfie.results import history
from streamfie.results.cohort import as_spelt_in
from streamfie.results.cohort.sheets import added_sheet_path
from streamfie.results.folder import ReportRecord, ResultsFolder
from streamfie.results.report.drawing import draw_report
from streamfie.results.tables import Results
from streamfie.store import Entry, Store, natural_order
from streamfie.store.schema import Record

# Files that show by their own ending whether they are whole.
SELF_CHECKING = (b"\x1f\x8b", b"CR")


@dataclass(frozen=True)
class _Night:
    """All that is known before any work. Making it writes nothing."""

    plan: Plan
    chosen: fit.ChosenAtlas
    folder: ResultsFolder
    previous: Results | None
    recent: set[str]  # samples with a file so new that it may be incomplete
    unverifiable: set[str]  # those of them where reading could not tell

    @staticmethod
    def of(config: Config) -> "_Night":
        paths = without_companions(files.matching(config.watch)) if config.watch else []
        if not paths and not config.samples:
            raise InputError(
                f"No file matches {config.watch}. Check the pattern, and that its storage is mounted."
            )
        inputs = (
            config.atlas,
            config.thetas,
            config.baseline,
            config.regions,
            config.samples,
            added_sheet_path(config.report),
            *paths,
        )
        folder = ResultsFolder(files.absolute(config.out), inputs)
        folder.require_room(for_tables=True, is_joint=config.fit.is_joint, for_report=True)
        regions = read_regions(config.regions or config.atlas)
        cohort = gather(
            list(map(files.absolute, paths)), Sheet.of(config.samples) if config.samples else None
        )
        options = checked(config.read, regions)
        chosen = fit.ChosenAtlas.load(config.atlas, config.thetas, config.fit, config.baseline)
        store = Store(files.absolute(config.store))
        if files.exists(store.manifest_path):
            store = Store.open(store.path)
        plan = Plan.of(store, cohort, regions, options)
        recent, unverifiable = _arriving(plan.jobs, config.settle_seconds)
        return _Night(plan, chosen, folder, folder.previous(), recent, unverifiable)


def _arriving(jobs: list[Job], settle_seconds: float) -> tuple[set[str], set[str]]:
    recent = set()
    unverifiable = set()
    for job in (job for job in jobs if job.reason and job.probes and not job.sample.fault):
        for path in job.sample.paths:
            if time.time() - max(map(files.modified, (path, *index.find_indexes(path)))) < settle_seconds:
                recent.add(job.sample.name)
                with files.open_input(path) as file:
                    if file.read_at(2, 0) not in SELF_CHECKING:
                        unverifiable.add(job.sample.name)
    return recent, unverifiable


def preview(config: Config) -> list[tuple[str, str, str]]:
    """For each sample, whether and why it would be ingested and fitted. Nothing is written."""
    night = _Night.of(config)
    jobs = night.plan.jobs
    entries = night.plan.entries
    if config.samples and config.report.samples is None:
        as_spelt_in({job.sample.name: job.sample.metadata for job in jobs}, config.report)
    stored = {
        job.sample.name: Entry(
            replace(entry.record, metadata=job.sample.metadata or entry.record.metadata), entry.stored
        )
        for job in sorted(jobs, key=lambda job: natural_order(job.sample.name))
        if (entry := entries.get(job.sample.name)) and entry.stored and not job.refusal
    }
    require_usable(
        night.chosen.atlas, config.fit, [entry.stored for entry in stored.values() if entry.stored]
    )
    samples = history.fingerprints(stored)
    samples |= {job.sample.name: "to be read" for job in jobs if job.reason and job.is_readable}
    inputs = fit.shared_inputs(night.chosen, config.fit)
    reasons = history.reasons_to_fit(night.previous, inputs, samples, config.fit.is_joint)
    rows = []
    for job in jobs:
        name = job.sample.name
        if name in night.unverifiable:
            reading = "waits: it may still be arriving"
        elif not job.is_readable:
            reading = f"fails: {job.refusal or 'a file is missing'}"
        elif job.reason:
            reading = f"yes: {job.reason}" + ", if it has fully arrived" * (name in night.recent)
        else:
            reading = "no"
        is_fitted = name in reasons and (name in stored or name not in night.unverifiable)
        rows.append((name, reading, f"yes: {reasons[name]}" if is_fitted else "no"))
    listed = {job.sample.name for job in jobs}
    before = night.previous.estimates if night.previous else []
    return rows + [(own.sample, "no", "leaves the results") for own in before if own.sample not in listed]


def run(config: Config | files.PathLike, client: Any = None) -> Results | None:
    """Ingest, fit and report as a config says. Returns None if every sample is still arriving.

    Samples that the config no longer lists leave the results, and stay in the store.
    """
    began = time.monotonic()
    config = config if isinstance(config, Config) else read_config(config)
    night = _Night.of(config)
    store = Store.open(config.store, create=True)
    _note_archived(night.plan)
    with cluster.connect(config.compute, client) as workers:
        ready = [job for job in night.plan.jobs if job.sample.name not in night.unverifiable]
        done = carry_out(replace(night.plan, jobs=ready), workers, night.recent)
        ingest_seconds = time.monotonic() - began
        waiting = sorted({*done.waiting, *night.unverifiable})
        if waiting:
            log.warning(
                "Left for the next run, since their files are new and may be incomplete: %s",
                some(waiting, 10),
            )
        entries = _cohort_entries(night.plan, done)
        if not entries:
            return None
        results = fit.fit_store(
            store, entries, night.chosen, config.fit, workers, night.previous, night.folder.folder
        )
    timings = {
        "ingest": round(ingest_seconds, 3),
        **results.run.timings,
        "total": round(time.monotonic() - began, 3),
    }
    changes = replace(results.run.changes, waiting=waiting)
    results = replace(results, run=replace(results.run, timings=timings, changes=changes))
    try:
        report = draw_report(results, config.report, ReportRecord())
    except Exception:  # a misspelt column must not cost the night's estimates
        fit.publish_results(results, night.previous, night.folder, store)
        raise
    return fit.publish_results(results, night.previous, night.folder, store, report)


def _note_archived(plan: Plan) -> None:
    """So that another file, which later comes to the same place, is not taken for a new version of a stored one."""
    listed = {job.sample.name for job in plan.jobs}
    for name, entry in plan.entries.items():
        if name in listed or not entry.stored or entry.record.is_archived:
            continue
        paths = entry.record.paths or entry.stored.receipt.paths
        if not any(map(files.is_http, paths)) and not any(map(files.exists, paths)):
            plan.store.write_record(replace(entry.record, is_archived=True))


def _cohort_entries(plan: Plan, done: Ingested) -> dict[str, Entry]:
    """The listed samples. One that was refused fails tonight, whatever the store has under its name."""
    listed = {job.sample.name for job in plan.jobs}
    entries = {name: entry for name, entry in plan.store.entries().items() if name in listed}
    entries |= {name: Entry(Record(name, failure=done.failed[name]), None) for name in done.refused}
    return {name: entries[name] for name in sorted(entries, key=natural_order)}
