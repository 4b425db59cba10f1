"""Carry out an ingest's plan: stream each sample's marker regions into the store."""

from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial

from streamfie import readers
from streamfie.core.regions import Regions
from streamfie.engine import cluster
from streamfie.engine.planning import FILE_OPTIONS, Job, Plan, stamp_files
from streamfie.errors import InputError, redacted, some
from streamfie.io import files
from streamfie.io.progress import log, track
from streamfie.options import ReadOptions
from streamfie.quality.qc import m_bias, qc_flags
from streamfie.readers import cpgs
from streamfie.readers.cohort import Sample
from streamfie.readers.pieces import collapse_each
from streamfie.readers.sample import read_sample
from streamfie.store import Store, parquet
from streamfie.store.schema import Receipt, Record


@dataclass(frozen=True)
class Ingested:
    """What an ingest did, by sample name."""

    store: str
    read: list[str]
    unchanged: list[str]
    failed: dict[str, str]
    waiting: list[str] = field(default_factory=list)
    refused: list[str] = field(default_factory=list)  # those of the failed that left no trace in the store


def checked(options: ReadOptions, regions: Regions) -> ReadOptions:
    """The options with absolute paths, after the checks that need no sample and no worker."""
    if options.format:
        options = replace(options, format=readers.format_named(options.format).name)
    paths = {name: files.absolute(path) for name in FILE_OPTIONS if (path := getattr(options, name))}
    for path in paths.values():
        files.open_input(path).close()
    options = replace(options, **paths)  # type: ignore[arg-type]
    cpgs.check_genome(regions, options)
    return options


def carry_out(plan: Plan, workers: cluster.Workers, arriving: Collection[str] = ()) -> Ingested:
    """Samples that are `arriving` may be incomplete: if they cannot be read, they wait and do not fail."""
    store = plan.store
    options = plan.options
    result = Ingested(store.path, [], [], {})
    for job in plan.jobs:
        if job.refusal:
            result.refused.append(job.sample.name)
            result.failed[job.sample.name] = job.refusal
            log.error("%s is refused: %s", job.sample.name, job.refusal)
        elif not job.reason:
            result.unchanged.append(job.sample.name)
            _record(plan, job.sample)
    due = [job for job in plan.jobs if job.reason and not job.refusal]
    _say_what_changed(due)
    if due:
        readable = [path for job in due if job.is_readable for path in job.sample.paths]
        references = filter(None, (getattr(options, name) for name in FILE_OPTIONS))
        workers.require_visible([store.manifest_path, *readable[:20], *references])
    if plan.has_new_regions:
        store.write_regions(plan.regions)
    outcomes = workers.each(_ingest_sample, due, (store, plan.regions, options, workers.memory))
    trims = []
    for job, outcome in track(outcomes, len(due), "Ingesting"):
        name = job.sample.name
        if isinstance(outcome, cluster.Failure) and name in arriving:
            result.waiting.append(name)
        elif isinstance(outcome, cluster.Failure):
            _record(plan, job.sample, outcome)
            result.failed[name] = outcome.message
            log.error("%s failed: %s", name, outcome.message)
        else:
            _record(plan, job.sample)
            result.read.append(name)
            for note in outcome.notes:
                log.info("%s: %s", name, note)
            for flag in qc_flags(outcome.qc, job.sample.metadata):
                log.warning("%s: %s", name, flag)
            trims.append(m_bias.more_trims(outcome.qc))
    if trim := m_bias.common_trim(trims):
        log.warning("To keep the samples comparable, ingest them all with --trim %s", trim)
    result.read.sort()
    return result


def _say_what_changed(due: Sequence[Job]) -> None:
    by_reason: dict[str, list[str]] = {}
    for job in due:
        if job.is_readable and job.reason.endswith("changed"):
            by_reason.setdefault(job.reason, []).append(job.sample.name)
    for reason, names in by_reason.items():
        log.warning("Reading %s again, since the %s", some(names), reason)


def _record(plan: Plan, sample: Sample, failure: cluster.Failure | None = None) -> None:
    entry = plan.entries.get(sample.name)
    known = entry.record if entry else Record(sample.name)
    # A loose file brings no metadata, and leaves what a sheet gave.
    metadata = sample.metadata if sample.sheet else known.metadata
    if failure:
        record = replace(
            known, metadata=metadata, failure=failure.message, keeps_data=not failure.is_bad_data
        )
    else:
        record = Record(sample.name, metadata, paths=redacted(sample.paths), sheet=redacted(sample.sheet))
    if not entry or record != known or not files.exists(plan.store.record_path(sample.name)):
        plan.store.write_record(record)


def _ingest_sample(job: Job, shared: tuple[Store, Regions, ReadOptions, int]) -> Receipt:
    store, regions, options, memory = shared
    sample = job.sample
    Store.open(store.path)  # a worker that joined later may not see it
    reading = read_sample(sample, regions, options, memory)
    if stamp_files(sample)[0] != job.inputs["files"]:
        raise InputError(
            f"{', '.join(sample.paths)} changed while being read. Run again when it is complete."
        )
    receipt = partial(
        Receipt,
        sample=sample.name,
        inputs=job.inputs,
        paths=redacted(sample.paths),
        probes=job.probes,
        options=redacted(asdict(replace(options, snps=sample.snps or options.snps))),
        formats=reading.formats,
        kind=reading.kind,
        coordinates=reading.coordinates,
        kept=reading.account.kept,
        dropped=dict(sorted(reading.account.dropped.items())),
        absent_contigs=reading.absent_contigs,
        qc=reading.qc,
        notes=redacted(reading.account.notes),
    )
    batches = collapse_each(reading.batches, reading.regions)
    return parquet.write_sample(store.data_path(sample.name), sample.name, batches, receipt)
